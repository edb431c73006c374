"""The folder given by `--runs`."""

import fcntl
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from orchestrator.config.values import is_storage_uri
from orchestrator.data.cache import fingerprint
from orchestrator.errors import Busy, UserError
from orchestrator.files import listing, write_text
from orchestrator.storage.folder import Folder
from orchestrator.storage.lease import holders, leased
from orchestrator.storage.remote import Remote, copies_lock, refreshed_copy
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.sweep_folder import SweepFolder

RECORDS = re.compile(r"[^_].*/(run|sweep|results|model/model)\.json|[^_].*/journal\.jsonl")
SECONDS_TO_CLAIM = 0.5  # `raymt runs` holds a lock for an instant, to see whether it is free


class RunsFolder(Folder):
    @classmethod
    def at(cls, place: str | Path) -> "RunsFolder":
        if str(place).startswith("file://"):
            place = unquote(urlsplit(str(place)).path)
        if is_storage_uri(str(place)):
            remote = Remote.at(str(place))
            return cls(remote.local_copy, remote)
        return cls(Path(place).expanduser().resolve())

    @classmethod
    def around(cls, run: Path) -> "RunsFolder":
        """The one that holds a run, a sweep or a trial."""
        return cls(run.parent.parent if SweepFolder(run.parent).record_file.exists() else run.parent)

    @property
    def writable(self) -> "RunsFolder":
        """Where MLflow's files and reports go: here, or in the user's cache if this is read-only."""
        if not self.path.exists() or os.access(self.path, os.W_OK):
            return self
        return RunsFolder(user_cache_path("raymt") / "views" / fingerprint(str(self.path)))

    @property
    def place(self) -> str:
        """As `--runs` would give it."""
        return self.remote.uri if self.remote else str(self.path)

    @property
    def comparisons(self) -> Path:
        return self.path / "_comparisons"

    @property
    def prepared(self) -> Path:
        return self.path / "_prepared"

    @property
    def artifacts(self) -> Path:
        return self.path / "_artifacts"

    @property
    def database(self) -> Path:
        return self.path / "mlflow.db"

    def log(self, name: str) -> Path:
        return self.path / "_logs" / f"{name}.log"

    def folder(self, name: str) -> Path:
        return self.path / checked_name(name)

    def run(self, name: str) -> RunFolder:
        return RunFolder(self.path / name, self.remote and self.remote / name)

    def sweep(self, name: str) -> SweepFolder:
        return SweepFolder(self.path / name, self.remote and self.remote / name)

    def names(self) -> list[str]:
        """Of its runs, evaluations and sweeps. A remote folder's small records are fetched first."""
        if self.remote:
            with copies_lock():
                self.remote.pull(self.path, RECORDS.fullmatch, kept=("_", self.database.name))
        return [name for name in listing(self.path) if name[0] not in "._" and self._holds(name)]

    def _holds(self, name: str) -> bool:
        return os.path.isfile(self.run(name).record_file) or os.path.isfile(self.sweep(name).record_file)  # noqa: PTH113

    def find(self, reference: str) -> str | None:
        """The name of a run, sweep or `SWEEP/TRIAL` here. `multi30k/depth` finds `multi30k-depth`."""
        is_inside = not Path(reference).is_absolute() and not re.search(r"(^|/)[._]|://", reference)
        for name in (reference.strip("/"), reference.replace("/", "-")) if is_inside and reference else ():
            if self.remote and any(
                (self.remote / name / file).exists() for file in ("run.json", "sweep.json")
            ):
                return name
            if not self.remote and self._holds(name):
                return name
        return None

    def address(self, name: str) -> str:
        return self.remote.address(name) if self.remote else str(self.path / name)

    def lock(self, name: str, timeout: float) -> FileLock:
        path = self.log(name).with_suffix(".lock")
        path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(path, timeout=timeout)

    def is_locked(self, name: str) -> bool:
        """Needs no right to write."""
        try:
            with self.log(name).with_suffix(".lock").open("rb") as stream:
                fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def claimed(self, names: list[str]) -> set[str]:
        """Those that a live command has, on any machine."""
        held = holders(self.remote / "_leases") if self.remote else set()
        elsewhere = {name for name, machine in held if name in names and machine != self._machine(name)}
        return elsewhere | set(filter(self.is_locked, names))

    @contextmanager
    def claim(self, name: str) -> Iterator["RunsFolder"]:
        """Keeps other commands out of a run or sweep. Yields this folder, with the right to write."""
        refusal = f"another command is running {self.run(name)}; wait for it, or choose a --name"
        with ExitStack() as held:
            try:
                held.enter_context(self.lock(name, SECONDS_TO_CLAIM))
            except Timeout:
                raise Busy(refusal) from None
            if not self.remote:
                yield self
                return
            deed = held.enter_context(leased(self.remote / "_leases" / name, self._machine(name), refusal))
            refreshed_copy(self.remote / name)
            yield RunsFolder(self.path, self.remote.fenced(deed))

    def _machine(self, name: str) -> str:
        if not (path := self.log(name).with_suffix(".holder")).exists():
            write_text(path, uuid.uuid4().hex)
        return path.read_text()

    def delete(self, name: str) -> None:
        if self.remote:
            (self.remote / name).clear()
        if (path := self.path / name).is_symlink():  # the run itself lies elsewhere
            path.unlink()
        elif path.exists():  # hidden first, so that a kill leaves no half of a run
            shutil.rmtree(path.rename(path.with_name(f".{uuid.uuid4().hex}.deleted")))

    def rename(self, name: str, new: str) -> None:
        if self.remote:
            (self.remote / name).copy_to(self.remote / new)
            self.delete(name)
        else:
            (self.path / name).rename(self.path / new)
        if self.log(name).exists() and not self.log(new).exists():
            self.log(name).rename(self.log(new))


def checked_name(name: str) -> str:
    if not re.fullmatch(r"[^\W_][\w .,=+-]{0,99}", name) or name.startswith("mlflow.db"):
        raise UserError(f"{name!r} cannot name a run; use up to 100 letters, digits, spaces and . , = + - _")
    return name


def locate(reference: str, runs: str | Path) -> str:
    """The path or URI of a run that is given by its bare name. A path that exists comes first."""
    if "://" in reference or Path(reference).is_absolute():
        return reference
    if (path := Path(reference).expanduser()).exists():
        return str(path.absolute())
    folder = RunsFolder.at(runs)
    return folder.address(name) if (name := folder.find(reference)) else reference
