"""Spreadsheets: one table for each sheet."""

import datetime
import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from freerun.data.channels import find_name, quoted
from freerun.data.reading.layout import Layout
from freerun.data.reading.numbers import decimal_mark
from freerun.data.reading.table import HEAD_ROWS, Options, Table, unreadable_as
from freerun.errors import DataError

Sheet = dict[int, Sequence[Any]]  # rows by number

_DAY_ZERO = datetime.datetime(1899, 12, 31)


def sheet_tables(path: Path, label: str, wanted: list[Any], options: Options) -> list[Table]:
    """The wanted sheets; if none is named, all the visible ones that hold numbers."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with unreadable_as("a workbook", label), path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
        visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        names = [_sheet_name(sheet, book.sheet_names, label) for sheet in wanted] or visible
        if _is_mostly_empty(path):
            sheets = {name: _sparse_sheet(path, name) for name in names}
        else:
            dense = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            sheets = {s.name: dict(enumerate(s.to_python(), (s.start or (0, 0))[0] + 1)) for s in dense}
    tables = {name: _table(f"{label}, sheet {name!r}", sheet, options) for name, sheet in sheets.items()}
    empty = [name for name, table in tables.items() if table is None]
    if len(empty) == len(tables) or (wanted and empty):
        raise DataError(f"{label} holds no rows of numbers in sheet {quoted(empty)}")
    return [table for table in tables.values() if table is not None]


def _sheet_name(wanted: Any, names: list[str], label: str) -> str:
    position = find_name(wanted, names) if isinstance(wanted, str) else None
    if position is None and not (str(wanted).isdecimal() and (position := int(wanted)) < len(names)):
        raise DataError(f"{label} has no sheet {wanted!r}. Its sheets, counted from 0, are {quoted(names)}")
    return names[position or 0]


def _is_mostly_empty(path: Path) -> bool:
    """Calamine fills a sheet's whole rectangle, and one stray cell can make that gigabytes."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        for member in (m for m in archive.infolist() if m.filename.startswith("xl/worksheets/")):
            with archive.open(member) as xml:
                corner = re.search(rb'dimension ref="\w+:([A-Z]+)(\d+)"', xml.read(4096))
            columns = sum((letter - 64) * 26**i for i, letter in enumerate(corner[1][::-1])) if corner else 0
            if corner and columns * int(corner[2]) > max(member.file_size, 1_000_000):
                return True
    return False


def _sparse_sheet(path: Path, name: str) -> Sheet:
    import openpyxl

    with path.open("rb") as file:
        sheet = openpyxl.load_workbook(file, read_only=True, data_only=True)[name]
        sheet.reset_dimensions()
        rows = {number: row for number, row in enumerate(sheet.values, 1) if row}
    left = min((c for row in rows.values() for c, cell in enumerate(row) if cell is not None), default=0)
    return {number: ["" if cell is None else cell for cell in row[left:]] for number, row in rows.items()}


def _stored(cell: Any) -> Any:
    """A clock that passes midnight is stored as a day in 1900."""
    return pd.Timestamp(cell) - _DAY_ZERO if isinstance(cell, datetime.date) and cell.year <= 1900 else cell


def _text(cell: Any) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else str(_stored(cell)).strip()


def _table(label: str, sheet: Sheet, options: Options) -> Table | None:
    numbers = list(sheet)
    header = options.header and max(sum(number <= options.header for number in numbers), 1)
    head = [list(map(_text, sheet[number])) for number in numbers[: HEAD_ROWS + (header or 0)]]
    if not (layout := Layout(head, header)).values:
        return None
    key, body = min(layout.values), numbers[layout.start :]

    def load(positions: Sequence[int]) -> pd.DataFrame:
        rows = {n: [*sheet[n], *[""] * len(table.names)][: len(table.names)] for n in body}
        doubtful = {n: list(map(_text, row)) for n, row in rows.items() if str in (type(row[0]), type(row[key]))}
        plain = [n for n in body if n not in doubtful]
        kept = sorted(plain + layout.data_rows(doubtful, max(plain, default=0), table))
        return pd.DataFrame({p: [_stored(rows[n][p]) for n in kept] for p in positions}, kept, dtype=object)

    names, units = layout.heading(layout.names), layout.heading(layout.units)
    typed = [cell for number in body[:HEAD_ROWS] for cell in sheet[number] if isinstance(cell, str)]
    table = layout.table(label, options, names, units, load, decimal_mark(typed, in_doubt=True))
    return table
