"""Parquet and Arrow files. Plain text columns are converted in bulk, and other rows as records."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO, Any

import pyarrow as pa

from orchestrator.data.formats.columns import SAMPLE_LINES
from orchestrator.data.formats.lines import ending, open_bytes
from orchestrator.data.formats.records import create_finder, flatten_record, read_records
from orchestrator.data.formats.rows import Entry, File, ReadRequest, Row
from orchestrator.errors import UserError

BATCH_ROWS = 20_000
ReadBatches = Callable[[list[str] | None], Iterator[pa.RecordBatch]]  # takes the columns that are needed


def read_arrow(path: File, request: ReadRequest) -> Iterator[Row | Entry]:
    is_parquet = ending(path) == ".parquet"
    with open_bytes(path) as stream:
        try:
            yield from _read_rows((_open_parquet if is_parquet else _open_ipc)(stream), path, request)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            name = "Parquet" if is_parquet else "Arrow"
            raise UserError(f"cannot read {path} as {name} with text columns: {error}") from None


def _open_parquet(stream: IO[bytes]) -> ReadBatches:
    from pyarrow import parquet

    file = parquet.ParquetFile(stream)
    return lambda columns: file.iter_batches(BATCH_ROWS, columns=columns, use_threads=False)


def _open_ipc(stream: IO[bytes]) -> ReadBatches:
    """Feather is Arrow's file format, and Hugging Face's `datasets` writes its stream format."""
    is_file_format = stream.read(6) == b"ARROW1"

    def read_batches(_: list[str] | None) -> Iterator[pa.RecordBatch]:
        stream.seek(0)
        if not is_file_format:
            return iter(pa.ipc.open_stream(stream))
        file = pa.ipc.open_file(stream)
        return map(file.get_batch, range(file.num_record_batches))

    return read_batches


def _read_rows(read_batches: ReadBatches, path: File, request: ReadRequest) -> Iterator[Row | Entry]:
    first_batch = next(filter(len, read_batches(None)), None)
    if first_batch is None:
        return
    if names := _find_plain_columns(_flatten_structs(first_batch[:SAMPLE_LINES]), path, request):
        for table in map(_flatten_structs, read_batches(names)):
            columns = (table[name].cast(pa.large_string()).fill_null("").to_pylist() for name in names)
            yield from zip(*columns, strict=True)
    else:
        has_expression = any("[" in str(column) for column in request.columns)
        tables = (batch if has_expression else _flatten_structs(batch) for batch in read_batches(None))
        records = chain.from_iterable(map(_convert_to_records, tables))
        yield from read_records(enumerate(records, 1), f"{path}, row", request)


def _find_plain_columns(table: pa.Table, path: File, request: ReadRequest) -> list[str] | None:
    sample = list(enumerate(map(flatten_record, _convert_to_records(table))))
    try:
        layout = create_finder(sample[0][1], sample, request, str(path)).find_layout()
    except UserError:
        return None  # `read_records` decides, since later rows may have other keys
    names = [layout.names[index] for index in layout.plain_columns or ()]
    is_plain = all(name in table.column_names and not pa.types.is_nested(table[name].type) for name in names)
    return names if is_plain else None


def _flatten_structs(batch: pa.RecordBatch) -> pa.Table:
    table = pa.table(batch)
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


def _convert_to_records(table: pa.Table) -> list[dict[str, Any]]:
    return table.to_pylist(maps_as_pydicts="lossy")
