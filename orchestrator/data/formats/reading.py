"""The one way into corpus files: picks a reader by the file's extension, and aligns separate sides."""

import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, zip_longest
from pathlib import Path

from orchestrator.config.languages import fits
from orchestrator.data.formats import labels, markup, tables
from orchestrator.data.formats.archives import open_members
from orchestrator.data.formats.arrow import read_arrow
from orchestrator.data.formats.columns import SAMPLE_LINES
from orchestrator.data.formats.lines import ending, read_lines
from orchestrator.data.formats.records import read_json
from orchestrator.data.formats.rows import (
    ANY_LANGUAGE,
    Entry,
    File,
    OneLanguageError,
    OneTextPerRowError,
    ReadRequest,
    Row,
    annotate_row,
    get_references,
    get_row_id,
)
from orchestrator.data.formats.selection import select_rows
from orchestrator.data.formats.workbooks import read_workbook
from orchestrator.errors import UserError

Reader = Callable[[File, ReadRequest], Iterable[Row | Entry]]
READERS: dict[str, Reader] = {
    ".tsv": tables.read_tsv,
    ".csv": tables.read_csv,
    **dict.fromkeys((".parquet", ".arrow", ".feather"), read_arrow),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), read_workbook),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), read_json),
    **dict.fromkeys((".xml", ".tmx", ".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff"), markup.read_xml),
    **dict.fromkeys((".sgm", ".sgml"), markup.read_sgml),
}
UNSUPPORTED = {
    "an archive": ".tgz .7z .rar",
    "a document": ".pdf .docx .odt .rtf .html .htm .epub",
    "subtitles": ".srt .vtt",
    "a localisation file": ".po .pot .properties .resx .strings .tbx .yaml .yml",
    "a program's own data": ".pkl .pickle .npy .sqlite .db .sdltm",
    "a treebank": ".conll .conllu",
}


def is_plain_text(path: File) -> bool:
    return ending(path) not in (*READERS, ".zip")


def is_tab_separated(path: File, fraction: float) -> bool:
    """Whether that fraction of a text file's first lines has a tab between two texts."""
    lines = [line.strip() for line in islice(read_lines(path), SAMPLE_LINES) if line.strip()]
    return bool(lines) and sum("\t" in line for line in lines) >= fraction * len(lines)


def read_file(path: File, request: ReadRequest, detect_tabs: bool = False) -> Iterator[Row]:
    """A file that holds all requested languages. Plain text is one side, or TSV if two are requested.

    With `detect_tabs` or the user's columns, plain text that has a tab in every line is TSV too.
    """
    check_supported(path)
    request = _apply_direction_in_name(path.name, request)
    if ending(path) == ".zip":
        return _read_archive(path, request)
    if reader := READERS.get(ending(path)):
        return _read_structured(reader, path, request)
    if request.languages[1:] or ((detect_tabs or request.columns) and is_tab_separated(path, 1)):
        return _read_structured(tables.read_tsv, path, request)
    return markup.read_tagged_talks(path) if path.name.startswith("train.tags.") else zip(read_lines(path))


def check_supported(path: File) -> None:
    extension = ending(path)
    kinds = [kind for kind, extensions in UNSUPPORTED.items() if extension in extensions.split()]
    if extension == ".tar" and isinstance(path, Path) and path.is_file() and tarfile.is_tarfile(path):
        kinds = ["an archive"]  # `tar` is also a language
    if kinds:
        raise UserError(
            f"{path} is {kinds[0]} ({extension}), which raymt does not read; "
            "save its text as lines, CSV or TMX"
        )


def _apply_direction_in_name(name: str, request: ReadRequest) -> ReadRequest:
    """The direction in `corpus.de-en.tsv` overrides the order in which the user named the languages."""
    orders = (tuple(dict.fromkeys(part)) for part in labels.languages_in_name(name, request.direction))
    if order := next((order for order in orders if order[1:]), None):
        return request._replace(written_order=order)
    if ANY_LANGUAGE in request.direction and (
        codes := labels.find_direction_in_name(name, request.direction)
    ):
        index = 1 - request.direction.index(ANY_LANGUAGE)
        if fits(request.direction[index], codes[1 - index]):
            return request._replace(written_order=request.direction[::-1])
    return request


def _read_structured(reader: Reader, path: File, request: ReadRequest) -> Iterator[Row]:
    try:
        yield from select_rows(partial(reader, path, request), request, str(path))
    except OneTextPerRowError:
        try:
            yield from _align_sides([path, path], request)
        except UserError as error:
            raise OneLanguageError(str(error)) from None


def _read_archive(path: File, request: ReadRequest) -> Iterator[Row]:
    with open_members(path, request) as members:
        yield from _align_sides(members, request) if members[1:] else read_file(members[0], request)


def read_side(path: File, language: str) -> Iterator[Row]:
    """Monolingual text."""
    return read_file(path, ReadRequest((language,), (language,)))


def read_sides(files: Sequence[Sequence[File]], request: ReadRequest) -> Iterator[Row]:
    """One list of files for each language. They pair up in order, and each pair must align."""
    return chain.from_iterable(_align_sides(paths, request) for paths in zip(*files, strict=True))


def _align_sides(paths: Sequence[File], request: ReadRequest) -> Iterator[Row]:
    sides, id_samples = [], []
    for index, (path, language) in enumerate(zip(paths, request.languages, strict=True)):
        rows = read_file(
            path, ReadRequest((language,), request.written_order, request.columns[index : index + 1])
        )
        sample = list(islice(rows, SAMPLE_LINES))
        sides.append(chain(sample, rows))
        id_samples.append(set(filter(None, map(get_row_id, sample))))
    # A table may number each language's sentences separately, but WMT's and IWSLT's files never do.
    is_markup = all(READERS.get(ending(path)) in (markup.read_sgml, markup.read_xml) for path in paths)
    compare_ids = is_markup or not id_samples[0].isdisjoint(id_samples[1])
    for count, (first, second) in enumerate(zip_longest(*sides)):
        if type(first) is tuple and type(second) is tuple:
            yield first + second
        elif first is None or second is None:
            _check_remainder_is_blank((first, second), sides, paths, count)
            return
        else:
            yield _merge_rows(first, second, paths if compare_ids else ())


def _check_remainder_is_blank(
    rows: Sequence[Row | None], sides: Sequence[Iterator[Row]], paths: Sequence[File], count: int
) -> None:
    """Blank lines at the end of one side cannot shift anything."""
    counts, has_text = [], False
    for row, side in zip(rows, sides, strict=True):
        counts.append(count)
        for (line,) in chain([row], side) if row else ():
            counts[-1] += 1
            has_text = has_text or bool(line.strip())
    if has_text:
        sizes = " but ".join(f"{path} has {size:,} lines" for path, size in zip(paths, counts, strict=True))
        raise UserError(f"{sizes}; each line must have its counterpart")


def _merge_rows(first: Row, second: Row, paths: Sequence[File]) -> Row:
    """With `paths`, rows with different ids raise an error that names these files."""
    first_id, second_id = get_row_id(first), get_row_id(second)
    if paths and first_id and second_id and first_id != second_id:
        raise UserError(
            f"{paths[0]} has {first_id} where {paths[1]} has {second_id}; they do not belong together"
        )
    origin = getattr(first if hasattr(first, "origin") else second, "origin", None)
    return annotate_row(first + second, origin, get_references(second)[1:], second_id or first_id)
