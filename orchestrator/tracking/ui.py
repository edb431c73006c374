"""MLflow's own server on a runs folder, on loopback only."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection

from orchestrator.errors import UserError
from orchestrator.files import write_text
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.tracking.store import OFFLINE, Store

HOST, DEFAULT_PORT = "127.0.0.1", 5000
LANDING = "RAYMT_UI_LANDING"


def port_in_use(runs: RunsFolder) -> int | None:
    """That of a `raymt ui` that is serving this folder."""
    home = runs.writable
    with suppress(OSError, ValueError):
        return int(home.log("_ui").with_suffix(".port").read_text()) if home.is_locked("_ui") else None
    return None


def free_port() -> int:
    return next(
        (port for port in range(DEFAULT_PORT, DEFAULT_PORT + 100) if not _refusal(port)), DEFAULT_PORT
    )


def _refusal(port: int) -> str | None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        return os.strerror(error.errno or 0)
    return None


@contextmanager
def serving(
    store: Store, port: int, landing: str, meanwhile: Callable[[], None]
) -> Iterator[subprocess.Popen[bytes]]:
    """Enters once the server answers. `landing` is where its bare address leads."""
    if refusal := _refusal(port):
        raise UserError(f"cannot listen on port {port} ({refusal}); choose a --port")
    home = store.runs.writable
    log = home.log("_ui")
    command = [
        sys.executable,
        "-P",
        *f"-m mlflow server --app-name raymt --host {HOST} --port {port}".split(),
    ]
    command += ["--workers", "1", "--no-serve-artifacts", "--default-artifact-root", home.artifacts.as_uri()]
    # The URI may hold a password, which other users could read on a command line.
    variables = {
        "MLFLOW_BACKEND_STORE_URI": store.uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        LANDING: landing,
    }
    write_text(log.with_suffix(".port"), str(port))
    with log.open("wb") as output:
        server = subprocess.Popen(
            command, env=os.environ | OFFLINE | variables, cwd=log.parent, stdout=output, stderr=output
        )
    try:
        with home.lock("_ui", timeout=-1):
            meanwhile()
            while not _answers(port):
                if server.poll() is not None:
                    raise UserError(f"the MLflow server did not start; see {log}")
                time.sleep(0.2)
            yield server
    finally:
        server.terminate()
        server.wait()


def _answers(port: int) -> bool:
    connection = HTTPConnection(HOST, port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()
