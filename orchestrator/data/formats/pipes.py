"""Pipes can be read only once and have no file extension, so readers get a temporary copy."""

import atexit
import re
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import IO

EXTENSIONS = {".json": rb'(\[\s*)?\{\s*"', ".xml": rb"<\?xml\s|<(tmx|xliff|dataset|mteval)\b"}


def is_pipe(path: Path) -> bool:
    return path.is_fifo() or path == Path("/dev/stdin")


def resolve_pipe(path: Path) -> Path:
    """The copy of a pipe, which is made once. Any other path is returned as it is."""
    return _copy_pipe(path, path.stat().st_ino) if is_pipe(path) else path


@cache
def _copy_pipe(path: Path, inode: int) -> Path:
    """`inode` tells apart the pipes that have had one path."""
    with path.open("rb") as stream:
        return _copy_stream(stream, path.name)


def copy_standard_input() -> Path:
    return _copy_stream(sys.stdin.buffer, "stdin")


def _copy_stream(stream: IO[bytes], name: str) -> Path:
    directory = tempfile.mkdtemp(prefix="raymt-pipe-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    head, path = stream.read(1024), Path(directory, name)
    for extension, pattern in EXTENSIONS.items():
        if not path.suffix and re.match(rb"(\xef\xbb\xbf)?\s*(%b)" % pattern, head):
            path = path.with_suffix(extension)
    with path.open("wb") as copy:
        copy.write(head)
        shutil.copyfileobj(stream, copy)
    return path
