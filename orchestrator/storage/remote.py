"""A folder on any pyarrow file system, and this machine's copy of it.

A copied file gets the original's modification time, so size and time tell whether the two still agree.
"""

import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, urlsplit

from filelock import FileLock
from platformdirs import user_cache_path

from orchestrator.data.cache import fingerprint
from orchestrator.errors import UserError
from orchestrator.files import atomically

OBJECT_STORES = ("s3", "gcs", "abfs")  # where a file appears only when it is complete
# A file that vouches for others travels after them.
LATE = ("state-", "journal.jsonl", "manifest.json", "results.json")
BLOCK = 1 << 23
OUTAGE_SECONDS = 360  # how long a store that has answered before is waited for
REFUSALS = re.compile("ACCESS_DENIED|PERMISSION_DENIED|NO_SUCH_BUCKET|INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT")
SETTLED_SECONDS = 5  # a store's times are whole seconds, so a record fetched sooner may have changed unseen
_reached: set[str] = set()


@dataclass(frozen=True)
class Remote:
    uri: str  # of the file system, with its options
    path: str
    deed: "Remote | None" = None  # of a lease; without it, nothing here may be changed
    is_patient: bool = True

    @classmethod
    def at(cls, uri: str) -> "Remote":
        parts = urlsplit(uri)
        if ":" in uri.partition("://")[2].rpartition("@")[0] or re.search("(^|&)sig=", parts.query):
            raise UserError(
                "a storage URI would put its secret in logs; use the provider's variables instead"
            )
        return cls(uri, _connect(uri)[1].rstrip("/"))

    def __truediv__(self, name: str) -> "Remote":
        return replace(self, path=f"{self.path}/{name}")

    def __str__(self) -> str:
        parts = urlsplit(self.uri)
        host = parts.netloc if self.path.startswith("/") else ""
        return f"{parts.scheme}://{host}{self.path}"

    def address(self, name: str) -> str:
        """The URI of something in this folder, which must be the one that `uri` names."""
        parts = urlsplit(self.uri)
        return parts._replace(path=f"{parts.path.rstrip('/')}/{quote(name)}").geturl()

    def fenced(self, deed: "Remote") -> "Remote":
        return replace(self, deed=deed)

    def hasty(self) -> "Remote":
        """Fails at once in an outage."""
        return replace(self, deed=self.deed and self.deed.hasty(), is_patient=False)

    def trust(self) -> None:
        """The address is known to be right, so even a first failure is an outage."""
        _reached.add(self.uri)

    @property
    def local_copy(self) -> Path:
        parts = urlsplit(self.uri)
        if ".." in PurePosixPath(self.path).parts:
            raise UserError(f"{self} has `..` in it; write the path out")
        return _copies() / fingerprint([parts.scheme, parts.netloc, parts.query])[:8] / self.path.lstrip("/")

    @property
    def system(self) -> Any:
        return _connect(self.uri)[0]

    def files(self) -> dict[str, Any]:
        """pyarrow's `FileInfo` of everything under it that is not hidden, by relative name."""
        from pyarrow.fs import FileSelector

        selector = FileSelector(self.path, allow_not_found=True, recursive=True)
        found = self._call(lambda: self.system.get_file_info(selector))
        named = {info.path[len(self.path) + 1 :]: info for info in found if info.is_file}
        return {name: info for name, info in named.items() if _is_visible(name)}

    def exists(self) -> bool:
        return self._call(lambda: self.system.get_file_info(self.path).is_file)

    def check_lease(self) -> None:
        if self.deed and not self.deed.exists():
            raise UserError(f"another command has taken over {self}, while this one could not reach it")

    def touch(self) -> None:
        self._write(lambda path: self.system.open_output_stream(path, None).close())

    def unlink(self) -> None:
        def delete() -> None:
            self.check_lease()
            with suppress(FileNotFoundError):
                self.system.delete_file(self.path)

        self._call(delete)

    def delete_folder(self) -> None:
        with suppress(OSError):  # as when it was never made
            self.system.delete_dir(self.path)

    def clear(self) -> None:
        """Deletes the files that vouch for others first."""
        for name in reversed(_in_order(self.files())):
            (self / name).unlink()
        self.delete_folder()

    def copy_to(self, other: "Remote") -> None:
        for name in _in_order(self.files()):
            (other / name)._write(partial(self.system.copy_file, (self / name).path))

    def upload(self, file: Path) -> None:
        from pyarrow.fs import LocalFileSystem, copy_files

        # One native call: Ctrl-C between the blocks of a Python loop would close, and so commit, half a file.
        self._write(
            lambda path: copy_files(str(file), path, LocalFileSystem(), self.system, chunk_size=BLOCK)
        )
        _stamp(file, self._call(lambda: self.system.get_file_info(self.path)))

    def push(self, folder: Path, prune: tuple[str, ...] = ()) -> None:
        """Uploads what differs. Then deletes the files under `prune` that `folder` no longer has."""
        there, here = self.files(), _local_files(folder)
        for name in _in_order(here):
            if not _agrees(folder / name, there.get(name)):
                (self / name).upload(folder / name)
        for name in there.keys() - here:
            if name.partition("/")[0] in prune:
                (self / name).unlink()

    def pull(self, folder: Path, wanted: Callable[[str], object] = bool, kept: tuple[str, ...] = ()) -> None:
        """Fetches the wanted files that differ. Deletes those that are gone, unless they begin as `kept`."""
        there = self.files()
        for name in _local_files(folder) - there.keys():
            if not name.startswith(kept):
                (folder / name).unlink()
                with suppress(OSError):
                    for parent in Path(name).parents[:-1]:
                        (folder / parent).rmdir()
        for name in _in_order(filter(wanted, there)):
            if not _agrees(folder / name, there[name]) or _is_unsettled(folder / name):
                self._call(partial(self._download, there[name], folder / name))

    def _download(self, info: Any, file: Path) -> None:
        with suppress(FileNotFoundError), atomically(file) as scratch:  # a run may have pruned it since
            with self.system.open_input_stream(info.path, None) as source, scratch.open("wb") as stream:
                shutil.copyfileobj(source, stream, BLOCK)
            _stamp(scratch, info)

    def _write(self, fill: Callable[[str], object]) -> None:
        def write() -> None:
            self.check_lease()
            if self.system.type_name in OBJECT_STORES:
                fill(self.path)
                return
            self.system.create_dir(parent := self.path.rpartition("/")[0])
            fill(scratch := f"{parent}/.{uuid.uuid4().hex}.partial")
            self.system.move(scratch, self.path)

        self._call(write)

    def _call[Result](self, action: Callable[[], Result]) -> Result:
        deadline, pause = time.monotonic() + OUTAGE_SECONDS, 0.5
        while True:
            try:
                result = action()
            except OSError as error:
                # An error with a number comes from a disk, not from the network.
                is_outage = self.uri in _reached and not error.errno and not REFUSALS.search(str(error))
                if not (is_outage and self.is_patient and time.monotonic() < deadline):
                    raise UserError(f"cannot use {self}: {str(error).splitlines()[0]}") from None
                time.sleep(pause := min(2 * pause, 10))
            else:
                self.trust()
                return result


def copies_lock() -> FileLock:
    """Held while a local copy changes, since several threads and commands may refresh one."""
    _copies().mkdir(parents=True, exist_ok=True)
    return FileLock(_copies() / ".lock")


def refreshed_copy(remote: Remote, wanted: Callable[[str], object] | None = None) -> Path:
    """Unless they are wanted, checkpoints stay where they are."""
    with copies_lock():
        remote.pull(remote.local_copy, wanted or (lambda name: "checkpoints" not in name.split("/")[:-1]))
    return remote.local_copy


def _copies() -> Path:
    return user_cache_path("raymt") / "copies"


@cache
def _connect(uri: str) -> tuple[Any, str]:
    from pyarrow.fs import FileSystem

    try:
        return FileSystem.from_uri(uri)
    except (OSError, ValueError, ImportError) as error:
        raise UserError(f"cannot use {uri}: {str(error).splitlines()[0]}") from None


def _is_visible(name: str) -> bool:
    """This also keeps a key with `..` in it from being written outside the copy."""
    return all(part and not part.startswith(".") for part in name.split("/"))


def _local_files(folder: Path) -> set[str]:
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return set(filter(_is_visible, names))


def _in_order(names: Iterable[str]) -> list[str]:
    def lateness(name: str) -> int:
        return max((rank for rank, late in enumerate(LATE) if Path(name).name.startswith(late)), default=-1)

    return sorted(names, key=lateness)


def _agrees(file: Path, info: Any) -> bool:
    status = file.stat() if info and file.exists() else None
    return bool(status and (status.st_size, status.st_mtime_ns) == (info.size, info.mtime_ns or 0))


def _is_unsettled(file: Path) -> bool:
    status = file.stat()
    return status.st_size < BLOCK and status.st_ctime - status.st_mtime < SETTLED_SECONDS


def _stamp(file: Path, info: Any) -> None:
    os.utime(file, ns=(info.mtime_ns or 0, info.mtime_ns or 0))
