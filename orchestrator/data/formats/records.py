"""JSON and JSON Lines, and the records of any format: objects that may nest objects and lists."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from orchestrator.config.languages import closest
from orchestrator.data.formats.columns import SAMPLE_LINES
from orchestrator.data.formats.entries import Layout
from orchestrator.data.formats.labels import parse_direction
from orchestrator.data.formats.layout import LayoutFinder
from orchestrator.data.formats.lines import open_bytes, read_lines
from orchestrator.data.formats.roles import Role, get_metadata_role
from orchestrator.data.formats.rows import EMPTY_ENTRY, Entry, File, ReadRequest, Row
from orchestrator.errors import UserError

MAX_DOCUMENT_BYTES = 1 << 28
MAX_CACHED_LAYOUTS = 1000
CHAT_KEYS = (("role", "content"), ("from", "value"))  # OpenAI's and ShareGPT's
# A number stays as it was written.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
Record = dict[str, Any]
NumberedRecord = tuple[int, Record | None]  # None for a blank line


def read_json(path: File, request: ReadRequest) -> Iterator[Row | Entry]:
    """One document or one record a line, whatever the extension says."""
    if _is_json_lines(path):
        lines = enumerate(read_lines(path), 1)
        values = (
            (number, _parse_json(line, path, number) if line.strip() else None) for number, line in lines
        )
        return read_records(values, f"{path}, line", request)
    return read_records(enumerate(_read_document(path), 1), f"{path}, record", request)


def _is_json_lines(path: File) -> bool:
    """Whether the first line is a whole value, and another line follows."""
    with open_bytes(path) as stream:
        head = stream.read(1 << 21).decode("utf-8-sig", errors="replace")
    first_line, *rest = re.split(r"[\r\n]+", head.strip(), maxsplit=1)
    return bool(rest) and first_line[:1] + first_line.rstrip()[-1:] in ("{}", "[]", '""')


def _read_document(path: File) -> list[Any]:
    with open_bytes(path) as stream:
        raw = stream.read(MAX_DOCUMENT_BYTES + 1)
    if len(raw) > MAX_DOCUMENT_BYTES:
        raise UserError(f"{path} is one JSON document of over 256 MB; convert it to JSON Lines")
    try:
        document = _parse_json(raw.decode("utf-8-sig").rstrip() or "[]", path, 1)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line:,} is not UTF-8 text; save the file as UTF-8") from None
    return document if isinstance(document, list) else [document]


def _parse_json(text: str, path: File, line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {line + error.lineno - 1:,} is not valid JSON: {error.msg}") from None
    except RecursionError:
        raise UserError(f"{path}, line {line:,} nests too deeply to be a corpus") from None


def flatten_record(record: Record, prefix: str = "", flat: Record | None = None) -> Record:
    """Joins nested keys with dots, into `flat`. A list of objects becomes one list for each of their keys."""
    flat = {} if flat is None else flat
    for key, value in record.items():
        if type(value) is dict and "0" in value and all(map(str.isdigit, value)):
            flat |= _flatten_list(list(value.values()), f"{prefix}{key}")  # a column, as pandas writes it
        elif type(value) is dict:
            flatten_record(value, f"{prefix}{key}.", flat)
        elif type(value) is list:
            flat |= _flatten_list(value, f"{prefix}{key}")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _flatten_list(items: list[Any], name: str) -> Record:
    if not items or not all(type(item) is dict for item in items):
        is_pair = len(items) == 2 and get_metadata_role(name) == Role.DIRECTION
        return {name: f"{items[0]}>{items[1]}" if is_pair and not parse_direction(str(items[0])) else items}
    for role_key, content_key in CHAT_KEYS:
        if any(role_key in item and content_key in item for item in items):
            turns = defaultdict(list)
            for item in items:
                turns[f"{name}.{str(item.get(role_key)).lower()}"].append(_join_parts(item.get(content_key)))
            return turns
    records = [flatten_record(item, f"{name}.") for item in items]
    return {key: [record.get(key) for record in records] for key in dict.fromkeys(chain(*records))}


def _join_parts(content: Any) -> Any:
    """A chat message's content is text, or a list of parts such as `{"type": "text", "text": ...}`."""
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        return "\n".join(str(part["text"]) for part in content if part.get("text"))
    return content


def read_records(values: Iterable[tuple[int, Any]], unit: str, request: ReadRequest) -> Iterator[Row | Entry]:
    """`unit` comes before a record's number in messages."""
    records = _flatten_records(values, unit, request)
    sample = list(islice(records, SAMPLE_LINES))
    layouts: dict[tuple[str, ...], Layout | Entry] = {}
    foreign_error, has_layout, previous_keys = None, False, None
    for number, record in chain(sample, records):
        if record is None:
            yield EMPTY_ENTRY
            continue
        if (keys := tuple(record)) != previous_keys:
            if keys not in layouts:
                finder = create_finder(record, sample, request, f"{unit} {number:,}")
                try:
                    layouts[keys], has_layout = finder.find_layout(), True
                except UserError as error:
                    layouts[keys], foreign_error = (
                        _skip_other_languages(finder, error),
                        foreign_error or error,
                    )
            layout, previous_keys = layouts[keys], keys
            plain_keys = [keys[i] for i in layout.plain_columns or ()] if isinstance(layout, Layout) else []
            if len(layouts) > MAX_CACHED_LAYOUTS:
                layouts.clear()
        if plain_keys:
            row = tuple([record[key] for key in plain_keys])
            try:
                "".join(row).encode()
            except (TypeError, UnicodeEncodeError):
                pass  # null, a list or invalid text
            else:
                yield row
                continue
        try:
            yield from layout.read_entries(list(record.values())) if isinstance(layout, Layout) else [layout]
        except ValueError as error:
            raise UserError(f"{unit} {number:,}: {error}") from None
    if foreign_error and not has_layout:
        raise foreign_error


def _skip_other_languages(finder: LayoutFinder, error: UserError) -> Entry:
    """A record such as `{"en": ..., "fr": ...}` is in another direction. Otherwise, raises `error`."""
    codes = finder.find_key_languages()
    is_requested = all(closest(language, codes) for language in finder.request.languages)
    if len(codes) < 2 or is_requested or finder.request.columns:
        raise error
    return Entry((), tuple(codes))


def _flatten_records(
    values: Iterable[tuple[int, Any]], unit: str, request: ReadRequest
) -> Iterator[NumberedRecord]:
    expressions = {
        str(column): _compile_expression(str(column)) for column in request.columns if "[" in str(column)
    }
    for number, value in values:
        if value is None:
            yield number, None
            continue
        if type(value) is not dict:
            value = _convert_to_record(value)
        try:
            record = flatten_record(value)
        except RecursionError:
            raise UserError(f"{unit} {number:,} nests too deeply to be a corpus") from None
        if expressions:
            record |= {column: search(value) for column, search in expressions.items()}
        yield number, record


def _convert_to_record(value: Any) -> Record:
    """A record for a value without keys: a text, a source and a target, or a list of objects."""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        keys = ["source", "target"] if len(value) == 2 else [f"item {n + 1}" for n in range(len(value))]
        return dict(zip(keys, value, strict=True))
    return {"items" if isinstance(value, list) else "text": value}


def _compile_expression(expression: str) -> Callable[[Record], Any]:
    import jmespath

    try:
        return jmespath.compile(expression).search
    except jmespath.exceptions.JMESPathError:
        return lambda record: record.get(expression)  # a key that has a bracket


def create_finder(
    record: Record, sample: Sequence[NumberedRecord], request: ReadRequest, location: str
) -> LayoutFinder:
    keys = list(record)

    def get_cells(index: int) -> list[str]:
        values = [other[keys[index]] for _, other in sample if other and keys[index] in other]
        return list(islice(_iterate_strings(values or [record[keys[index]]]), SAMPLE_LINES))

    return LayoutFinder(keys, get_cells, request, location)


def _iterate_strings(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        yield from chain.from_iterable(map(_iterate_strings, value))
    elif isinstance(value, str):
        yield value
