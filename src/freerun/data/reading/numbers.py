"""A column's cells as numbers."""

import re
from collections.abc import Sequence
from dataclasses import replace
from numbers import Number

import numpy as np
import pandas as pd
import pyarrow as pa

from freerun.arrays import Array
from freerun.data.reading.spelling import ERROR_TEXT, GROUPING, MISSING, SWITCHES, UNIT, number_pattern
from freerun.data.reading.table import TEXT, Column, as_list

_ERROR_CODES = (-999.0, -999.9, -999.25, -9999.0, -9999.9, -99999.0, -32768.0, 9999.0, 99999.0, 9.9e37, 9.91e37)
_CODE_DISTANCE = 5  # in ranges of the other values


def signal_values(column: Column) -> Array:
    """The numbers in a column of inputs or outputs, with NaN where one is missing. Undeclared codes are refused."""
    values = to_numbers(column)
    if declared := as_list(column.options.missing):
        codes = pd.to_numeric(pd.Series(declared, dtype=object), errors="coerce").to_numpy(float)
        values = np.where(np.isin(values, codes), np.nan, values)
    for extreme in (np.fmin.reduce(values, initial=0), np.fmax.reduce(values, initial=0)):
        if extreme in _ERROR_CODES and "" not in declared:
            others = values[~np.isin(values, _ERROR_CODES) & ~np.isnan(values)]
            if len(others) and 0 < _CODE_DISTANCE * np.ptp(others) < np.abs(others - extreme).min():
                advice = f"Give missing={extreme:g} if it is one, or missing='' if it is a measurement"
                raise column.fault(values == extreme, f"looks like a logger's code for a missing value. {advice}")
    return values


def to_numbers(column: Column) -> Array:
    cells = column.cells
    if cells.dtype.kind in "biuf":
        values = cells.to_numpy(np.float64, na_value=np.nan)
    elif cells.dtype.kind in "mMc":
        raise column.fault(cells.index[0], "is not a real number")
    elif isinstance(cells.dtype, pd.StringDtype):
        values = _parse(column)
    else:  # a spreadsheet's column: numbers, among which some were typed as text
        cells = cells.astype(object)
        stored = np.array([isinstance(c, Number | np.bool_) and not isinstance(c, complex) for c in cells], bool)
        values = _parse(replace(column, cells=cells.mask(stored)))
        values[stored] = cells[stored].to_numpy(np.float64)
    if np.isinf(values).any():
        raise column.fault(np.isinf(values), "is infinite. If it marks a missing value, leave it blank")
    return values


def without_missing(column: Column) -> pd.Series:
    """Cells as stripped text, with NA for every spelling of a missing value."""
    text = column.cells.astype(TEXT).str.strip()
    spellings = MISSING | {str(word).strip().lower() for word in as_list(column.options.missing)}
    return text.mask(text.str.lower().isin(spellings) | matches(text, ERROR_TEXT))


def matches(text: pd.Series, pattern: str) -> np.ndarray:
    return text.str.match(pattern).to_numpy(bool, na_value=False)


def decimal_mark(cells: Sequence[str], in_doubt: bool) -> str | None:
    """The mark that some cell cannot be read without: 0,5 proves the comma; 1,500 proves nothing."""
    point, comma = (set(filter(re.compile(number_pattern(mark)).fullmatch, cells)) for mark in ".,")
    if bool(point - comma) != bool(comma - point):
        return "." if point - comma else ","
    return None if in_doubt or point != comma or any("," in cell for cell in comma) else "."


def _parse(column: Column) -> Array:
    text = without_missing(column).str.lower().str.replace("−", "-")
    filled = text.notna().to_numpy()
    fits = {mark: matches(text, number_pattern(mark) + "$") for mark in ".,"}
    if (filled & ~fits["."] & ~fits[","]).any():
        text = _without_unit(column, text.replace(SWITCHES).str.lstrip("'"))
        fits = {mark: matches(text, number_pattern(mark) + "$") for mark in ".,"}
    if (unreadable := filled & ~fits["."] & ~fits[","]).any():
        raise column.fault(unreadable, "is not a number. If it marks a missing value, name it in missing=")
    point, comma = (fits["."] & ~fits[","]).sum(), (fits[","] & ~fits["."]).sum()
    mark = column.options.decimal or ("," if comma > point else "." if point else column.table.decimal)
    if mark is None and (doubtful := matches(text, r".*[.,]")).any():
        raise column.fault(doubtful, "could hold a decimal mark or a thousands mark. Give decimal='.' or ','")
    mark = mark or "."
    if (misfit := filled & ~fits[mark]).any():
        raise column.fault(misfit, f"is not a number with the decimal mark {mark!r} (see decimal=)")
    text = text.str.replace(f"[{',' if mark == '.' else '.'}{GROUPING}]", "", regex=True)
    text = text.str.replace(",", ".").str.replace("d", "e")  # Fortran writes 1.5D+03
    return np.array(pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False))


def _without_unit(column: Column, text: pd.Series) -> pd.Series:
    """Drop a unit that every cell carries. Cells in different units stay unreadable."""
    units = text.dropna().str.extract(rf"\d\s*({UNIT})$", expand=False)
    if units.isna().any() or units.nunique() != 1:
        return text
    column.table.note(f"Dropped the unit after each number in {column.name!r}.")
    return text.str.removesuffix(units.iloc[0]).str.strip()
