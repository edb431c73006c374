"""Which rows and columns of a table hold the sentences. An ambiguous table raises an error."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter

from orchestrator.config.languages import CODE
from orchestrator.data.detection import is_in
from orchestrator.data.formats import labels
from orchestrator.data.formats.entries import Layout
from orchestrator.data.formats.layout import LayoutFinder
from orchestrator.data.formats.roles import Role, get_metadata_role, get_text_roles
from orchestrator.data.formats.rows import EMPTY_ENTRY, Entry, OneLanguageError, ReadRequest, Row
from orchestrator.errors import UserError

SAMPLE_LINES = 200
MAX_TITLE_ROWS = 20
TableRow = tuple[int, list[str]]  # with its line number; an empty row has no cells
IDS, CODES, URLS = "ids or numbers", "language codes", "URLs"
KINDS = {
    URLS: re.compile(r"(\w+://|www\.)\S+"),
    IDS: re.compile(r"[\d\W_]+|(?=.*\d)[!-~]+|[A-Za-z]+([_.:/][A-Za-z]+)+"),
}
MIN_BOILERPLATE_LENGTH = 12  # characters that open every cell, as in a column of licences


def classify_cells(cells: Sequence[str], fraction: float = 0.75) -> str | None:
    """What that fraction of a column holds, if it is not sentences."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    if len(filled) > 1 and all(map(_is_code, filled)) and 2 * len(set(filled)) <= max(2, len(filled)):
        return CODES
    counts = {kind: sum(map(bool, map(form.fullmatch, filled))) for kind, form in KINDS.items()}
    return next((kind for kind, count in counts.items() if count and count >= fraction * len(filled)), None)


def _is_code(cell: str) -> bool:
    return bool(re.fullmatch(r"[a-z]{2,3}([-_]\w{2,4})*", cell)) or labels.is_language_label(cell)


def read_table(rows: Iterator[TableRow], name: str, request: ReadRequest) -> Iterator[Row | Entry]:
    head = _read_head(rows)
    if not (sample := [row for row in head if row[1]]):
        return
    title_count = _count_title_rows(sample, request)
    sample = sample[title_count:]
    first_line, first = sample[0]
    layout, has_header = _find_layout([cells for _, cells in sample], name, request, first_line)
    if has_header or title_count:
        head = [row for row in head if row[0] >= first_line + has_header]
    columns, width = layout.plain_columns, len(first)
    min_width = 1 + max(chain(columns or chain(*layout.sides), layout.language_columns.values()))
    get_row = itemgetter(*columns) if columns and columns[1:] else None
    for number, cells in chain(head, rows):
        if len(cells) != width:
            if not cells and width > 1:  # in a single column, an empty row is an empty line
                yield EMPTY_ENTRY
                continue
            if cells and (len(cells) < min_width or "".join(cells[width:]).strip()):
                raise UserError(
                    f"{name}, line {number:,} has {len(cells)} cell(s), but line {first_line} has {width}; "
                    "look for a stray separator or line break"
                )
            cells += [""] * (width - len(cells))
        if get_row:
            yield get_row(cells)
        elif columns:
            yield (cells[columns[0]],)
        else:
            yield from layout.read_entries(cells)


def has_named_header(rows: Iterable[TableRow], request: ReadRequest) -> bool:
    return _find_named_header([row for row in _read_head(rows) if row[1]], request) is not None


def _read_head(rows: Iterable[TableRow]) -> list[TableRow]:
    """The rows up to `SAMPLE_LINES` that are not empty."""
    head, filled_count = [], 0
    for row in rows:
        head.append(row)
        if (filled_count := filled_count + bool(row[1])) == SAMPLE_LINES:
            break
    return head


def _create_finder(
    names: Sequence[str], rows: Sequence[list[str]], request: ReadRequest, location: str = ""
) -> LayoutFinder:
    # A dot in a header, as in `No.`, marks no nested key.
    names = [name if name in request.columns else name.replace(".", " ") for name in names]
    return LayoutFinder(names, lambda index: _get_column(rows, index), request, location)


def _get_column(rows: Sequence[list[str]], index: int) -> list[str]:
    return [row[index] for row in rows if row[index:] and row[index].strip()]


def _count_filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _find_named_header(sample: list[TableRow], request: ReadRequest) -> int | None:
    """The first row that names the columns and is near the top, or below an empty row or narrower rows."""
    rows = [cells for _, cells in sample]
    for index, cells in enumerate(rows[:MAX_TITLE_ROWS]):
        is_near_top = index < 4 or sample[index][0] > sample[index - 1][0] + 1
        if not is_near_top and max(map(_count_filled, rows[:index])) >= _count_filled(cells):
            continue
        # In rows like `eng, swa, A sentence., …` the codes are data.
        code_columns = _find_code_columns(rows[index:], request)
        names = ["" if column in code_columns else cell for column, cell in enumerate(cells)]
        if _create_finder(names, rows[index + 1 :], request).is_header() or _is_single_text_header(names):
            return index
    return None


def _is_single_text_header(cells: list[str]) -> bool:
    """As `id, text` does."""
    filled = [cell for cell in cells if cell.strip()]
    is_distinct = len(set(filled)) == len(filled)
    return is_distinct and all(map(_is_column_name, filled)) and Role.TEXT in get_text_roles(filled)


def _count_title_rows(sample: list[TableRow], request: ReadRequest) -> int:
    """Those above a named header, or else the leading rows that have one cell in a wider table."""
    if (index := _find_named_header(sample, request)) is not None:
        return index
    rows = [cells for _, cells in sample[:10]]
    left = min(next(i for i, cell in enumerate(cells) if cell.strip()) for cells in rows)
    return next((index for index, cells in enumerate(rows) if "".join(cells[left + 1 :]).strip()), 0)


def _is_short(cell: str) -> bool:
    return len(cell.split()) <= 3 and not cell.rstrip().endswith((".", "!", "?"))


def _find_layout(sample: list[list[str]], name: str, request: ReadRequest, line: int) -> tuple[Layout, bool]:
    """Also returns whether the first row is a header."""
    (first, *below), location = sample, f"{name}, line {line}"
    kinds = [classify_cells(_get_column(below, index)) for index in range(len(first))]
    is_numbered = bool(request.columns) and all(
        isinstance(column, int) and 0 < column <= len(first) for column in request.columns
    )
    is_named = _find_named_header(list(enumerate(sample)), request) == 0
    if is_named or _is_header(first, kinds) or (request.columns and not is_numbered):
        layout = _create_finder(first, below, request, location).find_layout()
        columns = [_get_column(below, index) for index in layout.plain_columns or ()]
        if columns and not request.columns and all(cells and all(map(_is_code, cells)) for cells in columns):
            raise UserError(f"{location} has language codes below it, not sentences; give --columns")
        return layout, True
    if not is_numbered and _could_be_header(sample):
        raise UserError(
            f"{location} could be a header; give --columns by name if it is, and by number if it is not"
        )
    names = _infer_code_column_names(sample, request)
    if not is_numbered:
        names |= _infer_text_column_names(sample, names, name, request, location)
    header = [names.get(index, "") for index in range(len(first))]
    return _create_finder(header, sample, request, location).find_layout(), False


def _is_header(first: list[str], kinds: list[str | None]) -> bool:
    """Each cell is a column's name, or a word stands above a column of ids."""
    filled = [cell for cell in first if cell.strip()]
    is_numbered = filled[1:] and filled == [str(index) for index in range(len(filled))]  # as pandas does it
    above_ids = (cell for cell, kind in zip(first, kinds, strict=True) if kind in (IDS, URLS))
    is_named = all(_is_short(cell) and _is_column_name(cell) for cell in filled)
    is_above_ids = any(_is_short(cell) and not classify_cells([cell]) for cell in above_ids)
    return bool(is_numbered) or is_named or is_above_ids


def _is_column_name(cell: str) -> bool:
    return labels.is_label(cell) or bool(get_metadata_role(cell) or get_text_roles([cell])[0])


def _could_be_header(sample: list[list[str]]) -> bool:
    """Some cell is a column's name, or no other row is made of single words."""

    def is_single_words(row: list[str]) -> bool:
        return all(re.fullmatch(r"\s*[\w-]*\s*", cell) for cell in row)

    first, *rest = sample
    if all(map(_is_short, first)) and any(labels.is_label(c) and not classify_cells([c]) for c in first):
        return True
    return is_single_words(first) and len(rest) > 1 and not any(map(is_single_words, rest))


def _find_code_columns(sample: list[list[str]], request: ReadRequest) -> list[int]:
    """Those in which every cell is a language code or a direction, if there are other columns too."""

    def is_code(cell: str) -> bool:
        is_requested = any(labels.names_language(cell, language) for language in request.direction)
        is_language = re.fullmatch(CODE, cell) and (is_requested or labels.is_language_label(cell))
        return bool(is_language) or labels.is_direction(cell, request.direction)

    columns = {i: cells for i in range(len(sample[0])) if (cells := _get_column(sample, i))}
    indexes = [index for index, cells in columns.items() if all(is_code(cell.strip()) for cell in cells)]
    return indexes if len(indexes) < len(columns) else []


def _infer_code_column_names(sample: list[list[str]], request: ReadRequest) -> dict[int, str]:
    """One column has each row's language or direction, and two have its source's and target's languages."""
    indexes = _find_code_columns(sample, request)
    return dict(zip(indexes, {1: ["lang"], 2: ["src_lang", "tgt_lang"]}.get(len(indexes), []), strict=False))


def _infer_text_column_names(
    sample: list[list[str]], code_columns: dict[int, str], name: str, request: ReadRequest, location: str
) -> dict[int, str]:
    """A name for each column of sentences in a table without a header, by index."""
    columns = {
        i: cells for i in range(len(sample[0])) if i not in code_columns and (cells := _get_column(sample, i))
    }
    languages, described = request.languages, labels.describe_languages(request.languages)
    error = UserError(f"{name} has no header to say which columns are {described}; give --columns, by number")
    if len(columns) > len(languages):
        if CODES in map(classify_cells, columns.values()):  # its rows could be in any languages
            raise error
        columns = {
            i: cells
            for i, cells in columns.items()
            if not classify_cells(cells) and not _is_repetitive(cells)
        }
    if len(columns) == 1 and (code_columns or len(languages) == 1):
        return dict.fromkeys(columns, "text")
    if len(columns) == 1 == len(sample[0]):
        raise OneLanguageError(
            f"{location} has one column, not one for each of {described}; check its separator"
        )
    if len(columns) == 2 and (languages[1:] or code_columns):
        return dict(zip(columns, ("source", "target"), strict=True))
    matches = [
        [index for index, cells in columns.items() if is_in(cells, language)] for language in languages
    ]
    if len(columns) == 2 == len(request.written_order) and not matches[0]:
        return dict(zip(columns, ("source", "target"), strict=True))
    if any(len(indexes) != 1 for indexes in matches) or matches[1:] == matches[:1]:
        raise error
    return {
        index: ("source", "target")[side]
        for (index,), side in zip(matches, request.side_indexes, strict=True)
    }


def _is_repetitive(cells: list[str]) -> bool:
    """A few one-word categories, or the same opening in every row."""
    is_one_word = re.compile(r"[\w-]+", re.ASCII).fullmatch
    is_categories = 2 * len(set(cells)) <= len(cells) and all(map(is_one_word, cells))
    opening = os.path.commonprefix(cells)  # noqa: RUF071
    return is_categories or (len(cells) > 1 and len(opening) >= MIN_BOILERPLATE_LENGTH)
