"""What the folders of runs and sweeps have in common."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.files import listing, write_record
from orchestrator.storage.remote import Remote, copies_lock, refreshed_copy


@dataclass(frozen=True)
class Folder:
    path: Path
    remote: Remote | None = field(default=None, compare=False)  # the original, if `path` is a copy

    def __str__(self) -> str:
        return str(self.remote or self.path)

    def refresh(self, waits: bool = True) -> None:
        """Makes what other machines wrote visible. `waits` says whether to wait through an outage."""
        if self.remote:
            refreshed_copy(self.remote if waits else self.remote.hasty())
        else:
            listing(self.path)

    def upload(self, files: Iterable[Path]) -> None:
        if self.remote:
            for file in files:
                (self.remote / file.relative_to(self.path).as_posix()).upload(file)

    @contextmanager
    def changing(self, file: Path) -> Iterator[None]:
        """What the block does to the file, writing or deleting it, is done to the original too."""
        with copies_lock() if self.remote else nullcontext():  # or a refresh could undo it
            yield
            if file.exists():
                self.upload([file])
            elif self.remote:
                (self.remote / file.relative_to(self.path).as_posix()).unlink()

    def _write(self, file: Path, version: int, record: dict[str, Any]) -> None:
        with self.changing(file):
            write_record(file, version, record)
