"""Running the real command, with real Ray and MLflow, and watching what it does."""

import contextlib
import os
import socket
import subprocess
import time
from pathlib import Path

import psutil

from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.tracking.store import Store
from tests.support import RAYMT

GUARD = Path(__file__).with_name("guard")


class Command:
    """Runs in `folder`, with an empty home, and cannot reach beyond loopback."""

    def __init__(self, folder, *arguments, program=RAYMT, **variables):
        self.folder, self.processes, self.listeners = folder, set(), set()
        self.outbound_log = folder / ".outbound"
        (home := folder / ".home").mkdir(exist_ok=True)
        python_path = os.pathsep.join(filter(None, [str(GUARD), os.environ.get("PYTHONPATH")]))
        variables |= {"PYTHONPATH": python_path, "OUTBOUND_LOG": str(self.outbound_log), "HOME": str(home)}
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("MLFLOW_", "DO_NOT_TRACK", "PYTEST_"))
        }
        self._log = folder / ".output"
        with self._log.open("w") as log:
            self.process = psutil.Popen(
                [program, *map(str, arguments)],
                cwd=folder,
                env=inherited | variables,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    @property
    def output(self):
        return self._log.read_text()

    def until(self, condition):
        while not condition():
            assert self._look() or condition(), self.output
            time.sleep(0.1)
        self._look()

    def finish(self, status=0):
        while self._look():
            time.sleep(0.5)
        assert self.process.returncode == status, self.output
        assert not self.outbound_log.exists(), self.outbound_log.read_text()
        assert self.listeners <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
        alive, deadline = list(self.processes), time.monotonic() + 30
        while (alive := [each for each in alive if _is_running(each)]) and time.monotonic() < deadline:
            time.sleep(0.2)
        assert not alive
        return self

    def workers(self):
        titles = ("ray::RayTrainWorker", "ray::_train_alone")
        return [each for each in self.processes if _is_running(each) and each.cmdline()[0].startswith(titles)]

    def _look(self):
        with contextlib.suppress(psutil.Error):
            self.processes.update(self.process.children(recursive=True))
            ours = {self.process.pid, *(each.pid for each in self.processes)}
            sockets = psutil.net_connections("tcp")
            self.listeners |= {
                each.laddr.ip for each in sockets if each.status == "LISTEN" and each.pid in ours
            }
        return self.process.poll() is None


def _is_running(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def mlflow_runs(runs):
    """The client, and the runs by name."""
    store = Store(RunsFolder.at(runs))
    found = store.client.search_runs([store.experiment_id])
    by_name = {run.info.run_name: run for run in found}
    assert len(by_name) == len(found)
    return store.client, by_name


def artifact_paths(client, run, folder=None):
    files = client.list_artifacts(run.info.run_id, folder)
    return {path for f in files for path in (artifact_paths(client, run, f.path) if f.is_dir else [f.path])}


def logged_steps(client, run, key):
    return sorted(point.step for point in client.get_metric_history(run.info.run_id, key))
