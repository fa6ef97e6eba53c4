"""Which columns tell the time. A clock is one column, a date and a time of day, or a year, a month, a day and so on."""

import re
from itertools import pairwise, takewhile

import numpy as np
import pandas as pd

from freerun.arrays import Array
from freerun.data.reading.spelling import SECONDS_PER, TIME_WORDS, Kind, name_words, unit_in_name
from freerun.data.reading.stamps import UNIX_SECONDS
from freerun.data.reading.table import PREVIEW_ROWS, Table

Clock = tuple[int, ...]

_QUALIFIERS = {"stamp", "unix", "utc", "local", "relative", "log", "sim", "test", "in", "since", "start"}
_CALENDAR = ("year|yr|yy|yyyy", "mo?nth|mon?|mm", "day|dy|dd", "hour|hr|hh", "minute|min|mn|mi|mm", "second|sec|ss")


def find_clocks(table: Table, signals: list[int], step_is_known: bool) -> list[Clock]:
    """The clock of each signal; an empty one if there is none."""
    length = table.lengths.get(signals[0])
    free = [p for p in range(len(table.names)) if p not in signals and table.lengths.get(p) == length]
    dates, clocks = ([p for p in free if table.kinds[p] is kind] for kind in (Kind.DATE, Kind.CLOCK))
    numeric = {p: _numbers(table.preview[p]) for p in free if table.kinds[p] in (Kind.NUMBER, Kind.QUANTITY)}
    named = [p for p, values in numeric.items() if _is_named_time(table.names[p], values)]
    even = [p for p, values in numeric.items() if p not in named and _is_even(table.names[p], values, step_is_known)]
    for group in () if dates and clocks else (dates, clocks, sorted(named + even)):
        if _heads_tables_side_by_side(group, table.names):
            return [(max(clock for clock in group if clock < p),) for p in signals]
    days = [(p,) for p in dates if len({cell.partition(":")[2] for cell in table.preview[p]} - {"00", "00:00"}) < 2]
    calendar = _calendar(table, list(numeric))
    candidates = [(*day, clock) for day in [*days, calendar[:3]] for clock in clocks if day][:1]
    candidates += [clock for clock in [calendar] if clock] + [(p,) for p in dates + clocks + named]
    # A start date or a coarse stamp repeats; a finer clock beside it is the better time.
    changes = {clock: _share_of_changes(table, clock) for clock in candidates}
    if moving := [c for c in candidates if changes[c] >= 0.9] + [c for c in candidates if changes[c]]:
        return moving[:1] * len(signals)
    return [next(((p,) for p in even if _stays_even(table, p)), ())] * len(signals)


def _numbers(cells: list[str]) -> Array:
    bare = [re.sub(r"\s*[^\d.]+$", "", cell).replace(",", ".") for cell in cells]
    values = np.asarray(pd.to_numeric(bare, errors="coerce"), float).clip(-1e100, 1e100)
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
    step, is_hinted = np.median(steps), re.search(r"(?i:time)|^ts?$", name) or values[0] > UNIX_SECONDS[0]
    if re.search(r"(?i)left|remain", name) or (step > 0 and not unit_in_name(name) and step_is_known):
        return False
    if not is_hinted and not unit_in_name(name):
        return bool(step != 1 and np.mean(np.abs(steps - step) < 0.01 * abs(step)) >= 0.8)
    return bool(np.mean(np.abs(steps - step) < 0.5 * abs(step)) >= 0.8)  # a name that hints at time allows for jitter


def _stays_even(table: Table, position: int) -> bool:
    """A column that was even in its first rows may be a ramp that ends."""
    cells = table.load([position])[position]
    spread_out = cells.iloc[:: len(cells) // (100 * PREVIEW_ROWS) + 1]
    return _is_even("t", _numbers(list(map(str, spread_out))))


def _heads_tables_side_by_side(group: list[int], names: list[str]) -> bool:
    """Time columns that each have signals to their right: at equal distances, or under one name."""
    if len(group) < 2 or group[0] or min(widths := np.diff([*group, len(names)])) < 2:
        return False
    has_one_name = len({re.sub(r"[\W\d_]", "", names[p]) for p in group}) == 1
    return has_one_name or (len(set(widths)) == 1 and len({unit_in_name(names[p]) for p in group}) == 1)


def _calendar(table: Table, numeric: list[int]) -> Clock:
    """The columns named year, month, day, hour, minute and second, as far as they go; at least the first three."""
    left = {p: "".join(name_words(table.names[p])[:1]) for p in numeric}
    parts: list[int] = []
    for pattern in _CALENDAR:
        parts.append(next((p for p, word in left.items() if p not in parts and re.fullmatch(pattern, word)), -1))
    found = tuple(takewhile(lambda p: p >= 0, parts))
    return found if len(found) >= 3 else ()


def _share_of_changes(table: Table, clock: Clock) -> float:
    rows = list(zip(*(table.preview[p][: len(table.preview[clock[-1]])] for p in clock), strict=False))
    rows = rows if len(rows) == len(table.preview[clock[-1]]) else [(cell,) for cell in table.preview[clock[-1]]]
    if len(rows) < 2:
        return float(max(map(len, table.preview)) == 1)
    return sum(row != previous for previous, row in pairwise(rows)) / (len(rows) - 1)
