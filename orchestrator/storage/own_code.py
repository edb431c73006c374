"""Classes from a researcher's own files: model families and metrics.

One is named `Class@digest`, so edited code counts as other settings. Its source travels in run and model
folders. A folder may come from anyone, so its code runs only if this user has run it before.
"""

import hashlib
import os
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from platformdirs import user_data_path

from orchestrator.errors import UserError
from orchestrator.files import atomically

TRUST = "RAYMT_TRUST_CODE"
_sources: dict[str, tuple[bytes, Path]] = {}  # of what may be run
_references: dict[str, str] = {}


def adopt(reference: str, setting: str, trusted: bool = True) -> str:
    """Takes `FILE.py:Class`, as the user names it, and returns its name. Runs nothing."""
    path, _, kind = reference.rpartition(":")
    if not Path(path).is_file():
        raise UserError(f"{setting} names {path}, which is not a file")
    source = Path(path).read_bytes()
    _references[name := f"{kind}@{_digest(source)[:8]}"] = reference
    if trusted or _is_trusted(source):
        _sources[name] = source, Path(path)
    return name


def restore(name: str, file: Path, trusted: bool = False) -> None:
    """From a stored folder."""
    if name in _sources:
        return
    source = file.read_bytes() if file.is_file() else b""
    if _digest(source)[:8] != name.partition("@")[2]:
        raise UserError(f"{file} is not the code that {name} was run with; restore it")
    if not (trusted or _is_trusted(source)):
        raise UserError(f"this run or model brings its own code; read {file}, then set {TRUST}=1 to run it")
    _sources[name] = source, file


def reference_to(name: str) -> str:
    """As an experiment file would name it."""
    return _references.get(name, name)


def save(name: str, file: Path) -> None:
    if name in _sources:
        with atomically(file) as scratch:
            scratch.write_bytes(_sources[name][0])


def trust(name: str) -> None:
    if name in _sources:
        (mark := _trust_mark(_sources[name][0])).parent.mkdir(parents=True, exist_ok=True)
        mark.touch()


def may_run(name: str) -> bool:
    return name in _sources


@cache
def class_of(name: str, base: type, called: str) -> Any:
    """Runs its file. `called` is how users know `base`."""
    if name not in _sources:
        raise UserError(f"the code of {name} is not here; name its file, as in FILE.py:Class")
    (source, path), (kind_name, _, digest) = _sources[name], name.partition("@")
    module = sys.modules[f"raymt_own_{digest}"] = ModuleType(f"raymt_own_{digest}")
    module.__file__ = str(path)
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        raise UserError(f"{path} failed to load: {type(error).__name__}: {error}") from error
    kind: Any = getattr(module, kind_name, None)
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise UserError(f"{path} has no class {kind_name} that derives from {called}")
    if missing := sorted(getattr(kind, "__abstractmethods__", ())):
        raise UserError(f"{kind_name} in {path} lacks the methods {', '.join(missing)}")
    return kind


def _is_trusted(source: bytes) -> bool:
    return os.environ.get(TRUST) == "1" or _trust_mark(source).exists()


def _digest(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()


def _trust_mark(source: bytes) -> Path:
    return user_data_path("raymt") / "trusted" / _digest(source)
