"""Writing files so that a kill or a full disk never leaves half of one."""

import glob
import hashlib
import json
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from orchestrator.errors import UserError


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a scratch path to fill with a file or a folder, then renames it to `path`.

    A folder that is there already gets the new files one by one, and keeps any others. A file that is
    replaced keeps its mode, and its owner and group where this user may set them.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with naming(path):
            scratch.touch()
            new_file_status = scratch.stat()  # by the umask; some libraries write files with mode 600
            scratch.unlink()
            if path.is_file():
                scratch.touch(mode=0o600)  # the old file may be private, and writing may take hours
            yield scratch
            for file in scratch.rglob("*") if scratch.is_dir() else [scratch]:
                _flush(file)
                if file.is_file():
                    replaced = path / file.relative_to(scratch)
                    _set_permissions(file, replaced.stat() if replaced.is_file() else new_file_status)
            if scratch.is_dir() and path.is_dir():
                for file in sorted(
                    scratch.iterdir(), key=lambda file: file.suffix == ".json"
                ):  # records last
                    file.replace(path / file.name)
            else:
                scratch.replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        with suppress(OSError):
            scratch.unlink()


def _set_permissions(file: Path, expected: os.stat_result) -> None:
    """Sets only what differs, since some network file systems refuse `chmod` and `chown`."""
    actual = file.stat()
    if (actual.st_uid, actual.st_gid) != (expected.st_uid, expected.st_gid):
        with suppress(OSError):
            os.chown(file, -1, expected.st_gid)
            os.chown(file, expected.st_uid, -1)  # only root may
    if actual.st_mode != expected.st_mode:
        file.chmod(stat.S_IMODE(expected.st_mode))


def clear_abandoned(path: Path) -> None:
    """What `atomically` left when it was killed. No other process may be writing `path`."""
    for scratch in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        shutil.rmtree(scratch, ignore_errors=True) if scratch.is_dir() else scratch.unlink()


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """A full disk's error names no file, or only a scratch one."""
    try:
        yield
    except OSError as error:
        if error.errno and (not error.filename or ".partial" in str(error.filename)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


def listing(folder: Path) -> list[str]:
    """Listing a folder also makes a network file system forget which files it took to be missing."""
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with atomically(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_record(path: Path, version: int, record: dict[str, Any], indent: int | None = 2) -> None:
    write_text(path, json.dumps({"format": version, **record}, indent=indent, ensure_ascii=False) + "\n")


def read_record(path: Path, version: int) -> dict[str, Any]:
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}); restore it from a copy") from None
    return check_version(record, version, path)


def check_version(record: dict[str, Any], version: int, path: Path) -> dict[str, Any]:
    """Each format so far has only added to the one before, and readers fill in the defaults."""
    found = record.pop("format", None)
    if found not in range(1, version + 1):
        raise UserError(f"{path} has format {found}, but this raymt reads up to {version}; upgrade raymt")
    return record


def by_step(files: Iterable[Path], kind: str) -> dict[int, Path]:
    """Those named like `KIND-0000100.safetensors`, in order."""
    matches = ((re.fullmatch(rf"{kind}-(\d+)\.safetensors", path.name), path) for path in files)
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


def glob_expression(pattern: str) -> str:
    """As a regular expression. Only `**` crosses folders."""
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*?", "?": "[^/]"}
    return "".join(wildcards.get(part) or re.escape(part) for part in re.split(r"(\*\*/?|[*?])", pattern))


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
