"""Text as dates and clock times. A stamp is a day, which pandas reads, plus a time of day, less a zone's offset."""

import re
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from freerun.arrays import Array
from freerun.data.reading.numbers import matches, without_missing
from freerun.data.reading.samples import in_seconds
from freerun.data.reading.spelling import SECONDS_PER, Kind
from freerun.data.reading.table import PREVIEW_ROWS, TEXT, Column
from freerun.errors import DataError

DAY = 86400.0

_ZONES = {"": 0, "Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "EST": -5, "EDT": -4}
_ZONES |= {"MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ZONE = rf"(?P<zone>(?:{'|'.join(filter(None, _ZONES))})?(?:[-+][\d:]+)?)[A-Z]*"  # any other is read as local time
_CLOCK = r"(?P<first>\d+):(?P<second>\d\d?)(?::(?P<third>\d\d?))?(?:[.,:](?P<decimals>\d+))?"
_CLOCK += r"\s*(?:(?P<half>[AaPp])\.?[Mm]\.?)?"
_DURATION = rf"^(?:(?P<days>\d+) days?[,.]? )?{_CLOCK}$"
_STAMP = rf"^(?P<day>.*?)(?:[-T,_ ]+{_CLOCK} ?{_ZONE}(?P<year> \d{{4}})?)?$"
_NO_YEAR = r"\d\d?[-/.]\d\d?$"


def parse_dates(column: Column) -> pd.DatetimeIndex:
    """Dates with a UTC offset come back in the last row's offset, so that a forecast continues in it."""
    with suppress(pa.ArrowInvalid):  # the fast way, if every cell is ISO 8601
        zone = "".join(re.findall(r":\d\d(?:\.\d+)?(Z|[-+][\d:]+)$", str(column.cells.iloc[-1])))
        stamps = pa.array(column.cells.astype(TEXT)).cast(pa.timestamp("us", "UTC" if zone else None))
        return _in_offset(pd.DatetimeIndex(stamps.to_numpy(zero_copy_only=False)), zone)
    text = without_missing(column)
    filled = text.notna().to_numpy()
    parts = _parts(text.str.replace(r"(\d{8})T(\d\d)(\d\d)(\d\d)", r"\1T\2:\3:\4", regex=True), _STAMP)
    codes, zones = pd.factorize(parts["zone"].fillna(""))
    offsets, zone = np.array([_offset(zone) for zone in zones])[codes], parts["zone"][filled].iloc[-1]
    if (unlike := filled & (matches(parts["zone"], ".") != bool(zone))).any():
        raise column.fault(unlike, f"has {'no' if zone else 'a'} UTC offset, unlike the last row")
    seconds = np.nan_to_num(_seconds(column, parts))
    clock = as_durations(np.where(seconds <= DAY, seconds, np.nan) - offsets)
    codes, days = pd.factorize(parts["day"] + parts["year"], use_na_sentinel=False)
    readings = [_days(pd.Series(days), dayfirst)[codes] + clock for dayfirst in (False, True)]
    given = column.options.dayfirst
    dates = readings[_is_dayfirst(column, text, *readings) if given is None else given]
    if (unread := filled & dates.isna()).any():
        raise column.fault(unread, "is not a valid date. Is dayfirst= right?")
    if matches(pd.Series(days), _NO_YEAR).any():
        new_years = np.cumsum(dates.diff() < pd.Timedelta(days=-180))
        column.table.note(f"The dates in {column.name!r} have no year; they were counted from {dates[0].year}.")
        dates += as_durations(new_years * (365 + dates[0].is_leap_year) * DAY)
    return _in_offset(dates, zone)


def as_durations(seconds: Array) -> pd.TimedeltaIndex:
    return pd.TimedeltaIndex(np.rint(seconds * 1e6).astype("timedelta64[us]"))


def _offset(zone: str) -> float:
    """Seconds east of UTC; NaN for an unknown zone."""
    if found := re.fullmatch(r"(?:UTC|GMT)?([-+])([01]?\d):?([0-5]\d)?", zone):
        return int(f"{found[1]}1") * (3600 * int(found[2]) + 60 * int(found[3] or 0))
    return 3600 * _ZONES.get(zone, np.nan)


def _in_offset(utc: pd.DatetimeIndex, zone: str) -> pd.DatetimeIndex:
    return utc.tz_localize("UTC").tz_convert(int(_offset(zone))) if zone else utc


def _number(digits: pd.Series) -> Array:
    return np.array(pa.array(digits.mask(digits == "")).cast(pa.float64()))


def _parts(text: pd.Series, pattern: str) -> dict[str, pd.Series]:
    found = pc.extract_regex(pa.array(text), pattern)
    return {part.name: pd.Series(pc.struct_field(found, part.name), dtype=TEXT) for part in found.type}


def _seconds(column: Column, parts: dict[str, pd.Series]) -> Array:
    """Taking the fields as hours, minutes and seconds. The decimals belong to the last."""
    first, second, third = (_number(parts[name]) for name in ("first", "second", "third"))
    if (overflow := (second >= 60) | (third > 60)).any():
        raise column.fault(overflow, "is not a valid clock time")
    hours = np.where(matches(parts["half"], "."), first % 12 + 12 * matches(parts["half"], "[pP]"), first)
    decimals = _number("0." + parts["decimals"])
    return 3600 * hours + 60 * second + np.where(np.isnan(third), 60 * decimals, third + decimals)


def _days(text: pd.Series, dayfirst: bool) -> pd.DatetimeIndex:
    year = "-2000" if matches(text, r"0?2\D29$|29\D0?2$").any() else "-2001"
    numeric = text.str.replace(r"[/.]", "-", regex=True).mask(matches(text, _NO_YEAR), lambda day: day + year)
    order = "%d-%m" if dayfirst else "%m-%d"
    worded = text.where(matches(text, r".*[A-Za-z]{3}"))
    tries = [(numeric, f"{order}-%Y"), (numeric, f"{order}-%y"), (numeric, "ISO8601"), (worded, "mixed")]
    with warnings.catch_warnings(action="ignore"):  # what pandas cannot read is reported by its cell
        parsed = [pd.to_datetime(days, format=form, errors="coerce", utc=True).dt.as_unit("us") for days, form in tries]
    return pd.DatetimeIndex(reduce(pd.Series.fillna, parsed)).tz_localize(None)


def _is_dayfirst(column: Column, text: pd.Series, by_month: pd.DatetimeIndex, by_day: pd.DatetimeIndex) -> bool:
    if by_month.equals(by_day) or by_month.isna().sum() != by_day.isna().sum():
        return bool(by_day.isna().sum() < by_month.isna().sum())
    if order := re.search(r"(dd|jj|tt)\W?mm|mm\W?dd", column.name.lower()):
        return bool(order[1])
    if matches(text, r"\d\d?\.\d\d?\.").any():  # no country writes the month first with dots
        return True
    # A log that runs through midnight jumps by a month under the wrong reading.
    unbroken = [abs(dates.dropna().diff()).max() < pd.Timedelta(days=1) for dates in (by_month, by_day)]
    if unbroken[0] != unbroken[1]:
        return unbroken[1]
    raise column.fault(by_day.notna(), "could have the day or the month first. Give dayfirst=True or False")


def parse_clock(column: Column) -> pd.TimedeltaIndex:
    """Times of day, or durations, such as 13:05:00.5, 1:05 PM or 125:00:00."""
    text = without_missing(column)
    parts = _parts(text, _DURATION)
    if (other := text.notna().to_numpy() & parts["first"].isna().to_numpy()).any():
        raise column.fault(other, "is not a clock time like the others")
    seconds = DAY * np.nan_to_num(_number(parts["days"])) + _seconds(column, parts)
    if not matches(parts["third"], ".").any() and _is_minutes_and_seconds(column, parts):
        return counted_on(column, seconds / 60, 3600)
    return counted_on(column, seconds, DAY)


def _is_minutes_and_seconds(column: Column, parts: dict[str, pd.Series]) -> bool:
    if column.options.time_unit is not None:
        return SECONDS_PER[column.options.time_unit.lower()] < 3600
    if matches(parts["decimals"], ".").any() or re.search(r"(?<!h:)m:s", column.name.lower()):
        return True
    if (large := _number(parts["first"]) > 24).any() and "h:m" not in column.name.lower():
        raise column.fault(large, "could be hours:minutes or minutes:seconds. Give time_unit='h' or 'min'")
    column.table.note(f"Took {column.name!r} as hours:minutes; for minutes:seconds give time_unit='min'.")
    return False


def counted_on(column: Column, seconds: Array, period: float) -> pd.TimedeltaIndex:
    """The readings of a clock that starts again after `period`, as durations."""
    known = ~np.isnan(seconds)
    steps = np.diff(seconds[known], prepend=seconds[known][:1])
    if known.any() and seconds[known].max() <= period:
        turns = steps < -period / 2 if np.median(steps) >= 0 else -1 * (steps > period / 2)
        if turns.any():
            column.table.note(f"The clock in {column.name!r} wraps round; it was counted on.")
            seconds[known] += period * (np.cumsum(turns) - min(turns.sum(), 0))
    return as_durations(seconds)


def from_parts(columns: list[Column]) -> pd.Index:
    """A date, or a year, a month and a day; then a time of day, or an hour, a minute and a second."""
    columns = sorted(columns, key=lambda column: column.kind is Kind.CLOCK)
    texts = [without_missing(c).str.replace(r"^0 days |\.0$", "", regex=True) for c in columns]
    if len(texts) == 2 or columns[0].kind is Kind.DATE:
        day, times = texts[0].ffill().str.replace(r"[ T]+\d+:\d.*", "", regex=True), texts[1:]
    else:
        year = texts[0].str.replace(r"^([7-9]\d)$", r"19\1", regex=True).str.replace(r"^(\d\d)$", r"20\1", regex=True)
        day, times = year + "-" + texts[1] + "-" + texts[2], texts[3:]
    if times and columns[-1].kind is not Kind.CLOCK:
        hour, minute, second = [*times, "0", "0"][:3]
        times = [hour + ":" + minute + ":" + second]
    try:
        return parse_dates(replace(columns[0], cells=day + " " + times[0] if times else day))
    except DataError:
        if columns[0].options.dayfirst is not None or day.nunique() > 1 or columns[-1].kind is not Kind.CLOCK:
            raise
    columns[0].table.note(f"The one date, {day.iloc[-1]}, is unclear without dayfirst=; only the clock was read.")
    return parse_clock(columns[-1])


def in_zone(column: Column, dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
    if (zone := column.options.timezone) is None:
        return dates if dates.tz else _without_clock_change(column, dates)
    order = -1 if dates[0] > dates[-1] else 1  # in the hour that repeats, pandas needs the oldest stamp first
    try:
        return dates.tz_convert(zone) if dates.tz else dates[::order].tz_localize(zone, ambiguous="infer")[::order]
    except Exception as error:  # its type depends on the version of pandas
        raise DataError(f"{column.table.label}: {column.name!r} does not fit the clocks of {zone}: {error}") from None


def _without_clock_change(column: Column, dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """A jump of one hour on a Sunday night in spring or autumn may be a gap, or daylight saving."""
    steps = np.diff(in_seconds(dates))
    usual = np.median(steps[:PREVIEW_ROWS]) if len(steps) else 0
    if not 0 < abs(usual) <= 3600 or np.ptp(steps) < 3000:
        return dates
    rows = np.flatnonzero(np.abs(np.abs(steps - usual) - 3600) <= min(abs(usual) / 2, 60)) + 1
    after = dates[rows]
    if len(rows := rows[(after.day_of_week == 6) & (after.hour <= 4) & after.month.isin([3, 4, 9, 10, 11])]):
        advice = "Give the log's zone, such as timezone='Europe/Paris', or 'UTC' if its clock has no daylight saving"
        raise column.fault(column.cells.index[rows[0]], f"is an hour off, on a night when clocks change. {advice}")
    return dates
