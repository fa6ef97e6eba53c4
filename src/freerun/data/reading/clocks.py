"""Which columns tell the time, and what they say. A clock is one column, or several that hold the parts of a date."""

import re
from itertools import pairwise

import numpy as np
import pandas as pd

from freerun.arrays import Array
from freerun.data.reading.dates import DAY, counted_on, from_parts, in_zone, parse_clock, parse_dates
from freerun.data.reading.numbers import to_numbers
from freerun.data.reading.samples import usual_step
from freerun.data.reading.spelling import SECONDS_PER, TIME_WORDS, Kind, name_words, unit_in_name
from freerun.data.reading.table import PREVIEW_ROWS, Column, Table

Clock = tuple[int, ...]

_UNIX_TIME = 1e9  # seconds, in 2001; four times that is in 2096
_WILDEST = 1e100  # leaves room to compute with a garbled stamp
_DAY_COUNTS = ((30_000, 60_000), (720_000, 760_000))  # of Excel and of MATLAB, from about 1980
_COMPACT_DATES = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_QUALIFIERS = {"stamp", "unix", "utc", "local", "relative", "log", "sim", "test", "in", "since", "start"}
_DAY_PARTS = ("year|yr|yy|yyyy", "mo?nth|mon?|mm", "day|dy|dd")
_CLOCK_PARTS = ("hour|hr|hh", "minute|min|mn|mi|mm", "second|sec|ss")


def find_clocks(table: Table, signals: list[int]) -> list[Clock]:
    """The clock of each signal; an empty one if there is none."""
    length, step_is_known = table.lengths.get(signals[0]), bool(table.options.dt or table.dt)
    free = [p for p in range(len(table.names)) if p not in signals and table.lengths.get(p) == length]
    dates, clocks = ([p for p in free if table.kinds[p] is kind] for kind in (Kind.DATE, Kind.CLOCK))
    numeric = {p: _numbers(table.preview[p]) for p in free if table.kinds[p] in (Kind.NUMBER, Kind.QUANTITY)}
    named = [p for p, values in numeric.items() if _is_named_time(table.names[p], values)]
    even = [p for p, values in numeric.items() if p not in named and _is_even(table.names[p], values, step_is_known)]
    for group in () if dates and clocks else (dates, clocks, sorted(named + even)):
        if _heads_tables_side_by_side(group, table.names):
            return [(max(clock for clock in group if clock < p),) for p in signals]
    days = [(p,) for p in dates if len({cell.partition(":")[2] for cell in table.preview[p]} - {"00", "00:00"}) < 2]
    calendar = _named_in_turn(table, list(numeric), _DAY_PARTS)
    day = (*days, calendar if len(calendar) == 3 else ())[0]
    hours = tuple(clocks[:1]) or _named_in_turn(table, [p for p in numeric if p not in day], _CLOCK_PARTS)
    candidates = ([day + hours] if day else []) + [(p,) for p in dates + clocks + named]
    # A start date or a coarse stamp repeats; a finer clock beside it is the better time.
    changes = {clock: _share_of_changes(table, clock) for clock in candidates}
    if moving := [c for c in candidates if changes[c] >= 0.9] + [c for c in candidates if changes[c]]:
        return moving[:1] * len(signals)
    for p, cells in table.load(even).items() if even else ():  # even at first, it may be a ramp or an angle
        values = _numbers(list(map(str, cells.iloc[:: len(cells) // PREVIEW_ROWS**2 + 1])))
        may_restart = unit_in_name(table.names[p]) or "time" in table.names[p].lower()
        if _is_even("t", values) and (may_restart or np.ptp(np.sign(np.diff(values))) < 2):
            return [(p,)] * len(signals)
    return [()] * len(signals)


def _numbers(cells: list[str]) -> Array:
    bare = [re.sub(r"\s*[^\d.]+$", "", cell).replace(",", ".") for cell in cells]
    values = np.asarray(pd.to_numeric(bare, errors="coerce"), float).clip(-_WILDEST, _WILDEST)
    return values[~np.isnan(values)]


def _is_named_time(name: str, values: Array) -> bool:
    """Some names say so. Others, such as t or `Time of run`, do if the column moves one way; T is a temperature."""
    words = [word for word in name_words(re.sub(r"^.*\.(?=\w*$)(?!\d)", "", name)) if word not in _QUALIFIERS]
    rest = [word for word in words if word not in SECONDS_PER and not (word.isdecimal() and words[0] != "t")]
    if rest and TIME_WORDS.issuperset(rest):
        return True
    is_t = rest in (["t"], ["ts"]) and bool(unit_in_name(name) or "t" in name)
    is_unit = not rest and any(len(word) > 2 for word in words)  # "seconds", "millis"; h is a level
    steps = np.diff(values)
    rising = np.mean(steps[steps != 0] > 0) if steps.any() else 0.5
    if is_t or is_unit:
        return bool(abs(rising - 0.5) > 0.3 or _is_even("t", np.sort(values)))
    return bool(rest and rest[0] in TIME_WORDS and rising > 0.8)


def _is_even(name: str, values: Array, step_is_known: bool = False) -> bool:
    """Whether a column rises or falls evenly, and neither has another unit nor merely counts the rows."""
    steps, bracket = np.diff(values), re.search(r"[(\[]([^()\[\]]*)[)\]]$", name)
    if len(steps) < 2 or (bracket and bracket[1].lower() not in (*SECONDS_PER, "m", "-")):
        return False
    step, is_hinted = np.median(steps), re.search(r"(?i:time)|^ts?$", name) or values[0] > _UNIX_TIME
    if re.search(r"(?i)left|remain", name) or (step > 0 and not unit_in_name(name) and step_is_known):
        return False
    is_count = step == 1 and not is_hinted and not unit_in_name(name)
    jitter = 0.5 if is_hinted or (bracket and unit_in_name(name)) else 0.01
    return bool(not is_count and np.mean(abs(steps - step) < jitter * abs(step)) >= 0.8)


def _heads_tables_side_by_side(group: list[int], names: list[str]) -> bool:
    """Time columns that each have signals to their right: at equal distances, or under one name."""
    if len(group) < 2 or group[0] or min(widths := np.diff([*group, len(names)])) < 2:
        return False
    has_one_name = len({re.sub(r"[\W\d_]", "", names[p]) for p in group}) == 1
    return has_one_name or (len(set(widths)) == 1 and len({unit_in_name(names[p]) for p in group}) == 1)


def _named_in_turn(table: Table, among: list[int], patterns: tuple[str, ...]) -> Clock:
    """A column for each pattern, as far as there are any."""
    found = (p for p in among if patterns and re.fullmatch(patterns[0], "".join(name_words(table.names[p])[:1])))
    return next(((p, *_named_in_turn(table, among, patterns[1:])) for p in found), ())


def _share_of_changes(table: Table, clock: Clock) -> float:
    finest, *coarser = (table.preview[p] for p in reversed(clock))
    rows = list(zip(finest, *(cells for cells in coarser if len(cells) == len(finest)), strict=True))
    changes = [row != previous for previous, row in pairwise(rows)]
    return float(np.mean(changes) if changes else max(map(len, table.preview)) == 1)


def read_stamps(columns: list[Column]) -> tuple[pd.Index, float]:
    """The time as the file gives it and, if that is numbers, how many seconds one of them is."""
    column, unit = columns[-1], 1.0
    if len(columns) > 1:
        index = from_parts(columns)
    elif column.cells.dtype.kind in "mM":
        index = pd.Index(column.cells)
    elif column.kind in (Kind.DATE, Kind.CLOCK):
        index = (parse_dates if column.kind is Kind.DATE else parse_clock)(column)
    else:
        values = to_numbers(column).clip(-_WILDEST, _WILDEST)
        if (index := _without_separators(column, values)) is None:
            index, unit = pd.Index(values, copy=False), _unit(column, values)
    index = in_zone(column, index) if isinstance(index, pd.DatetimeIndex) else index
    return index.rename(None if re.fullmatch(r"(column \d+)?", column.name) else column.name), unit


def _without_separators(column: Column, values: Array) -> pd.Index | None:
    """Numbers such as 20240131 if every one is a date, and such as 83059 if the next minute starts at 83100."""
    first = f"{values[0]:.0f}"
    if (form := _COMPACT_DATES.get(len(first))) and first[:2] in ("19", "20") and (values % 1 == 0).all():
        dates = pd.to_datetime(values.astype(np.int64).astype(str), format=form, errors="coerce")
        return None if dates.hasnans or column.options.time_unit or unit_in_name(column.name) else dates
    if not all(((v % 100 < 60) & (v % 10_000 < 6000) & (v <= 240_000)).all() for v in (values[:1000], values[::97])):
        return None
    seconds = 3600 * (values // 10_000) + 60 * (values // 100 % 100) + values % 100
    steps = (np.abs(np.diff(reading)) for reading in (values, seconds))
    even_as_numbers, even_as_clock = (np.sum(np.abs(s - usual_step(s)) < usual_step(s) / 4) for s in steps)
    if even_as_clock <= even_as_numbers:
        return None
    if np.nanmax(values) <= 2400 and column.options.time_unit is None:
        raise column.fault(values >= 100, "could be hhmm or mmss, without a colon. Give time_unit='h' or 'min'")
    column.table.note(f"Took {column.name!r} as a clock time without colons.")
    is_hhmm = np.nanmax(values) <= 2400 and _unit(column, values) >= 3600
    return counted_on(column, 60 * seconds if is_hhmm else seconds, DAY)


def _unit(column: Column, values: Array) -> float:
    if column.options.time_unit is not None:
        return SECONDS_PER[column.options.time_unit.lower()]
    known, top = values[~np.isnan(values)][:PREVIEW_ROWS], column.cells.index[0]
    stated = unit_in_name(column.name) or unit_in_name(str(column.cells[top]).lstrip("-+.,0123456789"))
    if stated or not len(known):
        return stated or 1.0
    if "m" in name_words(column.name):
        raise column.fault(top, "could be in minutes or in milliseconds. Give time_unit='min' or 'ms'")
    word = next((w for w in ("ms", "us", "ns") if 1 < known[-1] * SECONDS_PER[w] / _UNIX_TIME < 4), "s")
    step = usual_step(np.abs(np.diff(known))) * SECONDS_PER[word]
    to_a_day = max(DAY / step, step / DAY)  # a long step in seconds divides a day, or is whole days
    if step > 950 and abs(to_a_day - np.rint(to_a_day)) > min(0.002 * to_a_day, 0.05):
        raise column.fault(top, f"starts steps of {step / SECONDS_PER[word]:,.0f}, in an unknown unit. Give time_unit=")
    is_round = abs(step - float(f"{step:.2g}")) <= 1e-4 * step
    is_day_count = len(known) > 1 and any(low < known[0] < high for low, high in _DAY_COUNTS)
    if is_day_count and ("dat" in column.name.lower() or (step < 0.5 and not is_round)):
        raise column.fault(top, "may count days, as Excel and MATLAB do. Give time_unit='d' or 's'")
    meaning = "to be in seconds" if word == "s" else f"as Unix time in {word}"
    column.table.note(f"Took {column.name!r} {meaning}; if it is not, give time_unit=.")
    return SECONDS_PER[word]
