"""Excel and OpenDocument spreadsheets."""

import io
from collections.abc import Iterator
from typing import Any

from orchestrator.data.formats.columns import TableRow, has_named_header, read_table
from orchestrator.data.formats.lines import open_bytes
from orchestrator.data.formats.rows import Entry, File, ReadRequest, Row
from orchestrator.errors import UserError


def read_workbook(path: File, request: ReadRequest) -> Iterator[Row | Entry]:
    """Reads the one visible sheet whose header names the languages, or else the only table."""
    sheets = _read_sheets(path)
    names = [name for name, rows in sheets.items() if has_named_header(rows, request)]
    for min_width in (2, 1):
        names = names or [
            name for name, rows in sheets.items() if any(len(cells) >= min_width for _, cells in rows)
        ]
    if len(names) > 1:
        raise UserError(
            f"{path}: the sheets {names[0]!r} and {names[1]!r} could both be the corpus; "
            "save the one you mean as a file of its own"
        )
    for name in names:
        yield from read_table(iter(sheets[name]), f"{path}, sheet {name!r}", request)


def _read_sheets(path: File) -> dict[str, list[TableRow]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with open_bytes(path) as stream:
        content = io.BytesIO(stream.read())
    try:
        workbook = CalamineWorkbook.from_filelike(content)
        sheets = {
            sheet.name: workbook.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for sheet in workbook.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        }
    except CalamineError as error:
        raise UserError(f"cannot read {path} as a workbook: {error}") from None
    return {name: list(enumerate(map(_format_row, rows), 1)) for name, rows in sheets.items()}


def _format_row(values: list[Any]) -> list[str]:
    """A spreadsheet stores 12 as 12.0. An empty row has no cells."""
    cells = [
        str(int(value) if isinstance(value, float) and value.is_integer() else value) for value in values
    ]
    return cells if "".join(cells).strip() else []
