"""Folders of prepared data, named by a fingerprint of their inputs' content."""

import hashlib
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from orchestrator.files import atomically, clear_abandoned, file_digest, write_text

LARGE_FILE = 1 << 22
SETTLED_NANOSECONDS = 2e9  # a file changed more recently could change again within one tick of its clock


def fingerprint(identity: Any) -> str:
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]


class FolderCache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def digest(self, path: Path) -> str:
        """A large file is read again only if its status has changed. A change time cannot be set back."""
        status = path.stat()
        if status.st_size < LARGE_FILE or time.time_ns() - status.st_ctime_ns < SETTLED_NANOSECONDS:
            return file_digest(path)
        key = [str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        memo = self.folder / "digests" / fingerprint(key)
        if not memo.exists():
            write_text(memo, file_digest(path))
        return memo.read_text()

    def entry(self, name: str, fill: Callable[[Path], None]) -> Path:
        """The folder appears only when it is complete, and only one process fills it."""
        folder = self.folder / name
        if not folder.is_dir():
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / f".{name}.lock"):
                clear_abandoned(folder)
                if not folder.is_dir():
                    with atomically(folder) as scratch:
                        scratch.mkdir()
                        fill(scratch)
        return folder
