"""Files that must have a row for each row of a test set, such as a system's output."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from orchestrator.data.formats.pipes import copy_standard_input, resolve_pipe
from orchestrator.data.formats.rows import ReadRequest, Row, SkipReason, get_references, get_row_id
from orchestrator.errors import UserError

# The skipped rows of a test set for which another file may still have a line, from all to none.
TOLERATED_SKIPS = (
    set(SkipReason),
    {SkipReason.EMPTY, SkipReason.NO_REFERENCE},
    {SkipReason.NO_REFERENCE},
    {SkipReason.EMPTY},
)


def read_rows(name: str, request: ReadRequest) -> list[Row]:
    """One language of a file that the user named. `-` is standard input."""
    from orchestrator.data.formats.reading import read_file  # and so pyarrow

    path = copy_standard_input() if name == "-" else resolve_pipe(Path(name).expanduser())
    return list(read_file(path, request, detect_tabs=True))


def read_sources(path: Path, source: str, target: str) -> Iterator[str]:
    """The lines of a text file, or the sources of that direction in any other format."""
    from orchestrator.data.formats.lines import read_lines
    from orchestrator.data.formats.reading import is_plain_text, read_file

    if is_plain_text(path):
        return read_lines(path)
    rows = read_file(resolve_pipe(path), ReadRequest((source,), (source, target), keep_skipped_rows=True))
    return (row[0] for row in rows if get_skip_reason(row) != SkipReason.OTHER_DIRECTION)


def get_skip_reason(row: Row) -> SkipReason | None:
    return getattr(row, "reason", None)


def match_rows(rows: list[Row], name: str, test_rows: Sequence[Row]) -> list[Row]:
    """The rows that belong to those of `test_rows` that are not skipped: by id, or else by position."""
    expected = [row for row in test_rows if not get_skip_reason(row)]
    ids, expected_ids = ([get_row_id(row) for row in row_list] for row_list in (rows, expected))
    if all(ids) and all(expected_ids) and ids != expected_ids and not set(ids).isdisjoint(expected_ids):
        counts = Counter(ids)
        for row_id, expected_count in Counter(expected_ids).items():
            if counts[row_id] != expected_count:
                raise UserError(
                    f"{name} has {counts[row_id]} row(s) with {row_id}, "
                    f"but the references have {expected_count}"
                )
        rows_by_id: dict[str | None, list[Row]] = {}
        for row in reversed(rows):
            rows_by_id.setdefault(get_row_id(row), []).append(row)
        return [rows_by_id[row_id].pop() for row_id in expected_ids]
    for tolerated in TOLERATED_SKIPS:
        reasons = [reason for row in test_rows if not (reason := get_skip_reason(row)) or reason in tolerated]
        pairs = list(zip(rows, reasons, strict=False))
        has_shifted = any(reason == SkipReason.EMPTY and row[0].strip() for row, reason in pairs)
        if len(rows) == len(reasons) and not has_shifted:
            return [row for row, reason in pairs if not reason]
    return rows


def list_references(rows: Sequence[Row]) -> list[list[str]]:
    """One list of lines for each reference. A row with fewer references has empty strings."""
    return [list(lines) for lines in zip_longest(*map(get_references, rows), fillvalue="")] or [[]]


def as_lines(given: Iterable[str]) -> list[str]:
    """From a caller in Python."""
    lines = [given] if isinstance(given, str) else list(given)
    for index, line in enumerate(lines):
        if not isinstance(line, str):
            raise UserError(f"line {index + 1} is {line!r}, not text")
    return lines


def aligned(lines: list[str], name: str, others: list[str], their_name: str) -> list[str]:
    """As many as the others. Blank lines at the end of either shift nothing."""
    shared = min(len(lines), len(others))
    if not shared or any(line.strip() for line in lines[shared:] + others[shared:]):
        raise UserError(
            f"{name} has {len(lines):,} lines but {their_name} has {len(others):,}; they must align"
        )
    return lines[:shared] + others[shared:]
