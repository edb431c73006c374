"""A small process that ends a local cluster when its command dies without the chance to.

After SIGKILL, Ray's workers would go on training, and write to a run folder that is no longer locked.
"""

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil


@contextlib.contextmanager
def watching(home: Path) -> Iterator[None]:
    """When the block or this process ends, so does the cluster that was started in `home`."""
    command = [sys.executable, "-P", __file__, str(home)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


def reap(home: str) -> None:
    sys.stdin.read()  # returns when the other end closes, however that happens
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            # Ray's agents overwrite their environment with their title.
            if process.environ().get("HOME") == home or (
                process.name().startswith("ray::") and process.cwd() == home
            ):
                process.kill()
    shutil.rmtree(home, ignore_errors=True)


if __name__ == "__main__":
    reap(sys.argv[1])
