"""The error that the command shows as one line, without a traceback."""

import difflib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

REPORT_FILE = "RAYMT_REPORT_FILE"  # the variable by which the Python API asks a command how it ended


class UserError(Exception):
    """A mistake that the user can fix. The message names the cause and the fix."""


class Busy(UserError):
    """Another command has the folder."""


class OutOfMemory(UserError):
    """The work does not fit in the GPU memory that this process may use."""


def is_out_of_memory(error: BaseException | None) -> bool:
    """Includes the errors of CUDA, cuBLAS and Triton, which have no class of their own, and any cause."""
    if error is None:
        return False
    if isinstance(error, OutOfMemory) or re.search("out of memory|ALLOC_FAILED", str(error)):
        return True
    return is_out_of_memory(error.__context__)


def report(**facts: str) -> bool:
    """Returns whether anyone has asked."""
    if place := os.environ.get(REPORT_FILE):
        Path(place).write_text(json.dumps(facts))
    return bool(place)


def suggestion(typed: str, known: Iterable[str], otherwise: str) -> str:
    close = difflib.get_close_matches(typed, list(known), n=1)
    return f"did you mean {close[0]}?" if close else otherwise


def reason_for(error: BaseException) -> str:
    """In one line."""
    if isinstance(error, OSError) and error.errno and error.filename:
        return f"{os.strerror(error.errno)}: {error.filename}"
    text = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    return text.splitlines()[0]
