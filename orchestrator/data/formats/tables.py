"""TSV and CSV. In TSV a quotation mark is text, unless a program plainly put it there."""

import contextlib
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from orchestrator.data.formats.columns import (
    MAX_TITLE_ROWS,
    SAMPLE_LINES,
    TableRow,
    has_named_header,
    read_table,
)
from orchestrator.data.formats.lines import MAX_LINE_BYTES, ending, read_lines
from orchestrator.data.formats.rows import Entry, File, ReadRequest, Row
from orchestrator.errors import UserError

QUOTED = re.compile(r'"(?:[^"]|"")*+"')
QUOTED_OR_NUMBER = re.compile(rf"{QUOTED.pattern}|[\d.-]*")
MAX_LINES_PER_ROW = 100


def read_tsv(path: File, request: ReadRequest) -> Iterator[Row | Entry]:
    lines = read_lines(path)
    sample = list(islice(lines, SAMPLE_LINES))
    filled = [line.split("\t") for line in sample if line.strip()]
    if ending(path) == ".tsv" and (delimiter := _find_other_delimiter(sample)):
        if has_named_header(_csv_records(sample[:MAX_TITLE_ROWS], delimiter, sample, path), request):
            return read_csv(path, request)
        raise UserError(
            f"{path} has no tab, but every line has {delimiter!r}; "
            "give it the extension .csv if that separates its cells, and else .txt"
        )
    is_all_quoted = all(QUOTED_OR_NUMBER.fullmatch(cell) for cells in filled for cell in cells)
    # A few rows of direct speech may all be quoted, but a header is quoted only by a program.
    if is_all_quoted and (
        len(filled) > 5 or has_named_header(_csv_records(sample, "\t", sample, path), request)
    ):
        return read_table(_csv_records(chain(sample, lines), "\t", sample, path), str(path), request)
    widths = Counter(len(cells) for cells in filled if cells[1:])
    width = max(widths, key=widths.__getitem__, default=1)
    return read_table(_tsv_records(chain(sample, lines), width), str(path), request)


def _find_other_delimiter(sample: list[str]) -> str | None:
    """The one that splits every line into equally many cells, if there are several lines and no tab."""
    lines = [line for line in sample if line.strip()]
    for delimiter in ";,|" if len(lines) > 2 and not any("\t" in line for line in lines) else "":
        with contextlib.suppress(csv.Error):
            widths = {len(cells) for cells in csv.reader(lines, delimiter=delimiter)}
            if len(widths) == 1 and widths != {1}:
                return delimiter
    return None


def _tsv_records(lines: Iterator[str], width: int) -> Iterator[TableRow]:
    ahead: list[str] = []
    number = 1
    while (line := ahead.pop(0) if ahead else next(lines, None)) is not None:
        cells, count = line.split("\t"), 1
        if line.startswith('"') or '\t"' in line:
            ahead += islice(lines, MAX_LINES_PER_ROW - len(ahead))
            cells, count = _quoted_row([line, *ahead], width) or (list(map(_unquoted, cells)), 1)
            del ahead[: count - 1]
        yield number, cells if line.strip() else []
        number += count


def _quoted_row(lines: list[str], width: int) -> tuple[list[str], int] | None:
    """A row and its number of lines, if it has the table's width only when quotes hide tabs or breaks."""
    reader = csv.reader((f"{line}\n" for line in lines), delimiter="\t", strict=True)
    with contextlib.suppress(csv.Error):
        cells = next(reader)
        taken = lines[: reader.line_num]
        if len(cells) == width and any(line.count("\t") + 1 != width for line in taken if line.strip()):
            return cells, len(taken)
    return None


def _unquoted(cell: str) -> str:
    """Programs put a cell in quotation marks and double those inside it. People do not."""
    is_quoted = QUOTED.fullmatch(cell) and '""' in cell[1:-1] and any(map(str.isalnum, cell))
    return cell[1:-1].replace('""', '"') if is_quoted else cell


def read_csv(path: File, request: ReadRequest) -> Iterator[Row | Entry]:
    lines = read_lines(path)
    sample = list(islice(lines, SAMPLE_LINES))
    return read_table(
        _csv_records(chain(sample, lines), _delimiter(sample, path), sample, path), str(path), request
    )


def _csv_records(lines: Iterable[str], delimiter: str, sample: list[str], path: File) -> Iterator[TableRow]:
    # In a file typed as `a, "b"`, the space belongs to the separator.
    is_spaced = sum(f"{delimiter} " in line for line in sample) > len(sample) / 2
    is_spaced &= not any(re.search(f"[{delimiter}][^ ]", line) for line in sample[:1])
    csv.field_size_limit(MAX_LINE_BYTES)
    reader = csv.reader(
        (f"{line}\n" for line in lines), delimiter=delimiter, strict=True, skipinitialspace=is_spaced
    )
    start = 1
    try:
        for cells in reader:
            yield start, cells if "".join(cells).strip() else []
            start = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {start:,} is not valid CSV ({error}); check its quotation marks"
        ) from None


def _delimiter(sample: list[str], path: File) -> str:
    """The one that gives the most rows of one width."""
    if sample and (declared := re.fullmatch("sep=([,;\t|])", sample[0])):
        return declared[1]
    evenness = {}
    for delimiter in ",;\t|":
        widths = []
        try:
            for _, cells in _csv_records(sample, delimiter, sample, path):
                widths.append(len(cells))
        except UserError:
            pass  # the wrong delimiter, or the sample ends inside a quoted cell
        evenness[delimiter] = max((widths.count(width) for width in widths if width > 1), default=0)
    first, second, *_ = sorted(evenness, key=evenness.__getitem__, reverse=True)
    if evenness[first] == evenness[second] > 0:
        raise UserError(
            f"{path}, line 1: both {first!r} and {second!r} could separate its cells; add a header"
        )
    return first
