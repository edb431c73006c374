"""Starting or joining Ray. A cluster that we start listens on loopback only and contacts no other host."""

import contextlib
import os
import re
import secrets
import site
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from orchestrator.cluster import reaper
from orchestrator.cluster.resources import Allocation, Node, allocate, allocate_all, pack_trials, this_machine
from orchestrator.config.settings import ResourceSettings
from orchestrator.driver import MemoryEstimate, check_driver
from orchestrator.errors import UserError
from orchestrator.storage.remote import Remote
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.threads import spin_briefly
from orchestrator.training.job import USERS_HOME
from orchestrator.version import DRIVER_VERSION_VARIABLE, get_version_string

ALWAYS = spin_briefly() | {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the working folder
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_COLOR_PREFIX": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a trial may diverge before it reports anything
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it would abort us three seconds after SIGTERM, mid-cleanup
}
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
OWN_CLUSTER = {  # one that ends with the command, and so has no dashboard
    "RAYMT_OWN_CLUSTER": "1",
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",  # at Ray's 15, a worker gets 3% of a core that any other process wants
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # it asks the clouds' metadata addresses
}
LOCAL_ONLY = OWN_CLUSTER | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, binds Ray to 127.0.0.1 on Linux too
    "GLOO_SOCKET_IFNAME": LOOPBACK,
    "NCCL_SOCKET_IFNAME": LOOPBACK,
}
# Ray reads its token once a process, so every cluster that this process starts gets the same one.
_TOKEN = secrets.token_hex(32)

Scratch = Path | Remote


def storage_options(scratch: Scratch) -> dict[str, Any]:
    """For Ray Train's and Ray Tune's `RunConfig`."""
    if isinstance(scratch, Remote):
        return {"storage_path": scratch.path, "storage_filesystem": scratch.system}
    return {"storage_path": str(scratch)}


class Cluster:
    """Ray, from the first `connect` until `close`."""

    def __init__(self, address: str | None, runs: RunsFolder) -> None:
        self.address, self.runs = address, runs
        self._connection = contextlib.ExitStack()
        self._scratch: Scratch | None = None
        self._nodes: list[Node] = []
        self._session: Path | None = None  # of a joined cluster
        self.is_open = False  # whether there is anything to close, if only a failed start

    def close(self) -> None:
        self._connection.close()
        self._scratch, self.is_open = None, False

    def allocate(self, wanted: ResourceSettings, runs: int = 1, batch_tokens: int = 0) -> Allocation:
        return self._checked(allocate(wanted, self._known_nodes(), runs, batch_tokens))

    def allocate_all(self, wanted: ResourceSettings, workers: int | None = None) -> Allocation:
        return self._checked(allocate_all(wanted, self._known_nodes(), workers))

    def pack_trials(
        self,
        requested: ResourceSettings,
        trial_count: int,
        estimate_memory: Callable[[], MemoryEstimate],
        max_trials_per_gpu: int | None = None,
    ) -> Allocation:
        nodes = self._known_nodes()
        return self._checked(pack_trials(requested, nodes, trial_count, estimate_memory, max_trials_per_gpu))

    def _known_nodes(self) -> list[Node]:
        if self.address:
            self.connect()
        return self._nodes or [this_machine()]

    def _checked(self, allocation: Allocation) -> Allocation:
        if allocation.gpus and not self.address:
            check_driver()
        return allocation

    def awaited(self) -> str | None:
        """What keeps a joined cluster from starting more of our workers."""
        if not (self._session and self._scratch):
            return None
        from orchestrator.cluster.waiting import awaited

        return awaited(self._session)

    def connect(self) -> Scratch:
        """Returns a scratch folder for Ray's own bookkeeping, which all nodes can see."""
        if self._scratch is None:
            self.is_open = True
            # A local Ray's sockets live here too, and a socket's path may have about 100 characters.
            local_parent = None if len(tempfile.gettempdir()) < 20 else "/tmp"
            is_shared = self.address and not self.runs.remote
            prefix, parent = (".ray-", str(self.runs.path)) if is_shared else ("raymt-", local_parent)
            folder = tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True)
            scratch = Path(self._connection.enter_context(folder)).resolve()
            if not self.address:
                self._connection.enter_context(reaper.watching(scratch))
            local = {} if self.address else LOCAL_ONLY | {"RAY_AUTH_TOKEN": _TOKEN}
            self._connection.enter_context(environment(ALWAYS | local))
            import ray  # only now: it reads some of those variables on import

            self._connection.callback(ray.shutdown)
            # Ray puts the working folder on its workers' path, where a user's models.py would hide ours.
            with contextlib.chdir(scratch):
                self._join() if self.address else _start(scratch)
            self._scratch = (
                self._remote_scratch(scratch.name) if self.address and self.runs.remote else scratch
            )
        return self._scratch

    def _remote_scratch(self, name: str) -> Remote:
        assert self.runs.remote
        self._connection.callback((scratch := self.runs.remote / "_ray" / name).delete_folder)
        return scratch

    def _join(self) -> None:
        import ray

        from orchestrator.cluster import membership

        try:
            if match := re.fullmatch(r"([\w.-]+):(\d+)", str(self.address)):  # Ray would retry for minutes
                socket.create_connection((match[1], int(match[2])), timeout=10).close()
            variables = ALWAYS | {DRIVER_VERSION_VARIABLE: get_version_string()}
            context: Any = ray.init(self.address, runtime_env={"env_vars": variables})
        except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
            reason = str(error).splitlines()[0]
            raise UserError(f"cannot join the Ray cluster at {self.address}: {reason}") from None
        self._nodes, self._session = membership.nodes(), Path(context.address_info["session_dir"])
        membership.check_shared(self.runs.remote or self.runs.path)


def at_home_in(scratch: Path) -> dict[str, str]:
    """A head asks the clouds' metadata addresses where it runs unless its home folder has this file."""
    (scratch / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    # Packages installed with --user must be found before a job takes the user's own home folder back.
    return {"HOME": str(scratch), USERS_HOME: str(Path.home()), "PYTHONUSERBASE": site.getuserbase()}


def _start(scratch: Path) -> None:
    import ray
    from ray._private import ray_constants

    if ray_constants.ENABLE_RAY_CLUSTER:
        raise UserError("Ray was imported before raymt could confine it to loopback; import it later")
    node = this_machine()
    with environment(at_home_in(scratch)):
        try:
            ray.init(
                "local",
                num_cpus=node.cpus,
                num_gpus=node.gpus,
                include_dashboard=False,
                _temp_dir=str(scratch),
            )
        except Exception as error:  # its time-outs are plain Exceptions
            reason = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise UserError(
                f"Ray did not start ({reason}); if the machine is overloaded, try again"
            ) from None


@contextlib.contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
