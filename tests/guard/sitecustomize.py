"""Put on a command's PYTHONPATH: blocks and records any attempt by any of its processes to leave loopback."""

import os
import sys


def _guard(event, arguments):
    if event in ("socket.connect", "socket.sendto"):
        host = arguments[1][0] if isinstance(arguments[1], tuple) else None
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    else:
        return
    if host not in (None, "", "localhost", "127.0.0.1", "::1", "::ffff:127.0.0.1"):
        with open(os.environ["OUTBOUND_LOG"], "a") as log:  # noqa: PTH123
            log.write(f"{event} {host} {sys.argv}\n")
        raise OSError("blocked by the test")


sys.addaudithook(_guard)
