"""Opening files, and decoding them into lines."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import PurePath
from typing import IO

import pyarrow as pa

from orchestrator.data.formats.rows import File
from orchestrator.errors import UserError

MAX_LINE_BYTES = 1 << 20
ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
COMPRESSED = (*ARROW_CODECS, ".xz")


def ending(path: File) -> str:
    """`.tsv` for `corpus.TSV.gz`."""
    name = PurePath(path.name.lower())
    return PurePath(name.stem).suffix if name.suffix in COMPRESSED else name.suffix


@contextmanager
def open_bytes(path: File) -> Iterator[IO[bytes]]:
    suffix = path.suffix.lower()
    try:
        with path.open("rb") as stream:
            if suffix in ARROW_CODECS:
                yield io.BufferedReader(pa.CompressedInputStream(stream, ARROW_CODECS[suffix]), 1 << 16)
            else:
                yield lzma.open(stream) if suffix == ".xz" else stream  # noqa: SIM115
    except (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"cannot read {path}: {error if path.exists() else 'there is no such file'}"
        ) from None


def decode_lines(stream: IO[bytes], name: str) -> Iterator[str]:
    """Yields lines as they arrive. A stray CR ends no line, since that would misalign the sides."""
    # Invalid bytes become surrogates, so that the lines before them are still yielded.
    text = io.TextIOWrapper(stream, "utf-8-sig", errors="surrogateescape", newline="\n")
    first_line = text.readline()
    if first_line.endswith("\n"):
        lines: Iterable[str] = chain([first_line], text)
    else:  # the whole file, which has no LF
        lines = io.StringIO(first_line, newline=None)
    for number, line in enumerate(lines, 1):
        try:
            byte_count = len(line.encode())
        except UnicodeEncodeError:
            raise UserError(f"{name}, line {number:,} is not UTF-8 text; save the file as UTF-8") from None
        if "\0" in line:
            raise UserError(f"{name}, line {number:,} has a zero byte; save the file as UTF-8 text")
        if byte_count > MAX_LINE_BYTES:
            raise UserError(f"{name}, line {number:,} is over 1 MB; put one sentence on each line")
        yield line.removesuffix("\n").removesuffix("\r")


def read_lines(path: File) -> Iterator[str]:
    with open_bytes(path) as stream:
        yield from decode_lines(stream, str(path))
