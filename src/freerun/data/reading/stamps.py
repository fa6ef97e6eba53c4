"""A clock's cells as an index."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from freerun.arrays import Array
from freerun.data.reading.dates import DAY, counted_on, parse_clock, parse_dates
from freerun.data.reading.numbers import to_numbers, without_missing
from freerun.data.reading.spelling import SECONDS_PER, Kind, kind_of, name_words, unit_in_name, usual_kind
from freerun.data.reading.table import PREVIEW_ROWS, Options, preview_of
from freerun.data.timing.samples import Column, in_seconds, usual_step
from freerun.errors import DataError

UNIX_SECONDS = (1e9, 4e9)  # the years 2001 to 2096
_WILDEST = 1e100  # leaves room to compute with a garbled stamp
_DAY_COUNTS = ((30_000, 60_000), (720_000, 760_000))  # of Excel and of MATLAB, from about 1980
_COMPACT_DATES = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def read_stamps(columns: list[Column], options: Options, usual_mark: str | None) -> tuple[pd.Index, float]:
    """The time as the file gives it and, if that is numbers, how many seconds one of them is."""
    column, unit = columns[-1], 1.0
    if len(columns) > 1:
        index = _from_parts(columns, options)
    elif column.cells.dtype.kind in "mM":
        index = pd.Index(column.cells)
    elif _kind(column) in (Kind.DATE, Kind.CLOCK):
        index = (parse_dates if _kind(column) is Kind.DATE else parse_clock)(column, options)
    else:
        values = to_numbers(column, options, usual_mark).clip(-_WILDEST, _WILDEST)
        if (index := _without_separators(column, values, options)) is None:
            index, unit = pd.Index(values, copy=False), _unit(column, values, options)
    if isinstance(index, pd.DatetimeIndex):
        index = _in_zone(column, index, options)
    return index.rename(None if re.fullmatch(r"(column \d+)?", column.name) else column.name), unit


def _kind(column: Column) -> Kind:
    return usual_kind(map(kind_of, preview_of([column.cells.iloc[:PREVIEW_ROWS].tolist()])[0]))


def _from_parts(columns: list[Column], options: Options) -> pd.Index:
    """A date, or a year, a month and a day; then a time of day, or an hour, a minute and a second."""
    columns = sorted(columns, key=lambda column: _kind(column) is Kind.CLOCK)
    texts = [without_missing(c.cells, options).str.replace(r"^0 days |\.0$", "", regex=True) for c in columns]
    if len(texts) == 2:
        day, times = texts[0].ffill().str.replace(r"[ T]+\d+:\d.*", "", regex=True), texts[1:]
    else:
        year = texts[0].str.replace(r"^([7-9]\d)$", r"19\1", regex=True).str.replace(r"^(\d\d)$", r"20\1", regex=True)
        day, times = year + "-" + texts[1] + "-" + texts[2], texts[3:]
    if times and _kind(columns[-1]) is not Kind.CLOCK:
        hour, minute, second = [*times, "0", "0"][:3]
        times = [hour + ":" + minute + ":" + second]
    try:
        return parse_dates(replace(columns[0], cells=day + " " + times[0] if times else day), options)
    except DataError:
        if options.dayfirst is not None or day.nunique() > 1 or _kind(columns[-1]) is not Kind.CLOCK:
            raise
    columns[0].source.note(f"The one date, {day.iloc[-1]}, is unclear without dayfirst=; only the clock was read.")
    return parse_clock(columns[-1], options)


def _without_separators(column: Column, values: Array, options: Options) -> pd.Index | None:
    """Numbers such as 20240131 if every one is a date, and such as 83059 if the next minute starts at 83100."""
    first = f"{values[0]:.0f}"
    if (form := _COMPACT_DATES.get(len(first))) and first[:2] in ("19", "20") and (values % 1 == 0).all():
        dates = pd.to_datetime(values.astype(np.int64).astype(str), format=form, errors="coerce")
        return None if dates.hasnans or options.time_unit or unit_in_name(column.name) else dates
    if not all(((v % 100 < 60) & (v % 10_000 < 6000) & (v <= 240_000)).all() for v in (values[:1000], values[::97])):
        return None
    seconds = 3600 * (values // 10_000) + 60 * (values // 100 % 100) + values % 100
    as_numbers, as_clock = (np.abs(np.diff(v)) for v in (values, seconds))
    step = usual_step(as_clock)
    if np.sum(np.abs(as_clock - step) < step / 4) <= np.sum(np.abs(as_numbers - usual_step(as_numbers)) < step / 4):
        return None
    if np.nanmax(values) > 2400:
        column.source.note(f"Took {column.name!r} as hours, minutes and seconds without colons.")
        return counted_on(column, seconds, DAY)
    if options.time_unit is None:
        raise column.fault(values >= 100, "could be hhmm or mmss, without a colon. Give time_unit='h' or 'min'")
    scale = 60 if SECONDS_PER[options.time_unit.lower()] >= 3600 else 1
    return counted_on(column, seconds * scale, DAY)


def _unit(column: Column, values: Array, options: Options) -> float:
    if options.time_unit is not None:
        return SECONDS_PER[options.time_unit.lower()]
    known, top = values[~np.isnan(values)][:PREVIEW_ROWS], column.cells.index[0]
    stated = unit_in_name(column.name) or unit_in_name(str(column.cells[top]).lstrip("-+.,0123456789"))
    if stated or not len(known):
        return stated or 1.0
    if "m" in name_words(column.name):
        raise column.fault(top, "could be in minutes or in milliseconds. Give time_unit='min' or 'ms'")
    word = next((w for w in ("ms", "us", "ns") if UNIX_SECONDS[0] < known[-1] * SECONDS_PER[w] < UNIX_SECONDS[1]), "s")
    step = usual_step(np.abs(np.diff(known))) * SECONDS_PER[word]
    if step > 950 and not np.isclose(DAY / step, np.rint(DAY / step), rtol=0, atol=0.1 * (step < 1.01 * DAY)):
        raise column.fault(top, f"starts steps of {step / SECONDS_PER[word]:,.0f}, in an unknown unit. Give time_unit=")
    is_round = abs(step - float(f"{step:.2g}")) <= 1e-4 * step
    is_day_count = len(known) > 1 and any(low < known[0] < high for low, high in _DAY_COUNTS)
    if is_day_count and ("dat" in column.name.lower() or (step < 0.5 and not is_round)):
        raise column.fault(top, "may count days, as Excel and MATLAB do. Give time_unit='d' or 's'")
    meaning = "to be in seconds" if word == "s" else f"as Unix time in {word}"
    column.source.note(f"Took {column.name!r} {meaning}; if it is not, give time_unit=.")
    return SECONDS_PER[word]


def _in_zone(column: Column, dates: pd.DatetimeIndex, options: Options) -> pd.DatetimeIndex:
    if options.timezone is None:
        if dates.tz is None:
            _refuse_clock_change(column, dates)
        return dates
    if dates.tz is not None:
        return dates.tz_convert(options.timezone)
    order = -1 if dates[0] > dates[-1] else 1  # in the hour that repeats, pandas needs the oldest stamp first
    try:
        return dates[::order].tz_localize(options.timezone, ambiguous="infer")[::order]
    except Exception as error:  # its type depends on the version of pandas
        where = f"{column.source.label}, column {column.name!r}"
        raise DataError(f"{where}: the times do not fit the change of clocks in {options.timezone} ({error})") from None


def _refuse_clock_change(column: Column, dates: pd.DatetimeIndex) -> None:
    """A jump of one hour on a Sunday night in spring or autumn may be a gap, or daylight saving."""
    steps = np.diff(in_seconds(dates))
    usual = np.median(steps[:PREVIEW_ROWS]) if len(steps) else 0
    if not 0 < abs(usual) <= 3600 or np.ptp(steps) < 3000:
        return
    rows = np.flatnonzero(np.abs(np.abs(steps - usual) - 3600) <= min(abs(usual) / 2, 60)) + 1
    after = dates[rows]
    if len(rows := rows[(after.day_of_week == 6) & (after.hour <= 4) & after.month.isin([3, 4, 9, 10, 11])]):
        advice = "Give the log's zone, such as timezone='Europe/Paris', or 'UTC' if its clock has no daylight saving"
        raise column.fault(column.cells.index[rows[0]], f"is an hour off, on a night when clocks change. {advice}")
