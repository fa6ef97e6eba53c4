"""Text as dates and clock times. A stamp is a day, which pandas reads, plus a time of day, less a zone's offset."""

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from freerun.arrays import Array
from freerun.data.reading.numbers import matches, without_missing
from freerun.data.reading.spelling import SECONDS_PER
from freerun.data.reading.table import TEXT, Options
from freerun.data.timing.samples import Column

DAY = 86400.0

_CLOCK = r"(?P<first>\d+):(?P<second>\d\d?)(?::(?P<third>\d\d?))?(?:[.,:](?P<decimals>\d+))?"
_CLOCK += r"\s*(?:(?P<half>[AaPp])\.?[Mm]\.?)?"
_DURATION = rf"^(?:(?P<days>\d+) days?[,.]? )?{_CLOCK}$"
_STAMP = rf"^(?P<day>.*?)(?:[-T,_ ]+{_CLOCK} ?(?P<zone>[A-Z]*(?:[-+][\d:]+)?)(?P<year> \d{{4}})?)?$"
_NO_YEAR = r"\d\d?[-/.]\d\d?$"
_ZONES = {"": 0, "Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "EST": -5, "EDT": -4}
_ZONES |= {"MST": -7, "MDT": -6, "PST": -8, "PDT": -7}


def parse_dates(column: Column, options: Options) -> pd.DatetimeIndex:
    """Dates with a UTC offset come back in the last row's offset, so that a forecast continues in it."""
    if column.cells.dtype == TEXT and (dates := _strict_iso(column.cells)) is not None:
        return dates
    text = without_missing(column.cells, options)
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
    dates = readings[_is_dayfirst(column, text, *readings) if options.dayfirst is None else options.dayfirst]
    if (unread := filled & dates.isna()).any():
        raise column.fault(unread, "is not a valid date, or not in a known zone. Is dayfirst= right?")
    if matches(pd.Series(days), _NO_YEAR).any():
        new_years = np.cumsum(dates.diff() < pd.Timedelta(days=-180))
        column.source.note(f"The dates in {column.name!r} have no year; they were counted from {dates[0].year}.")
        dates += as_durations(new_years * (365 + dates[0].is_leap_year) * DAY)
    return _in_offset(dates, zone)


def as_durations(seconds: Array) -> pd.TimedeltaIndex:
    return pd.TimedeltaIndex(np.rint(seconds * 1e6).astype("timedelta64[us]"))


def _strict_iso(text: pd.Series) -> pd.DatetimeIndex | None:
    """The fast way. None unless every cell is ISO 8601."""
    found = re.search(r":\d\d(?:\.\d+)?(Z|[-+][\d:]+)$", str(text.iloc[-1]))
    for unit in ("us", "ns"):
        try:
            stamps = pa.array(text).cast(pa.timestamp(unit, "UTC" if found else None))
        except pa.ArrowInvalid:
            continue
        return _in_offset(pd.DatetimeIndex(stamps.to_numpy(zero_copy_only=False)), found[1] if found else "")
    return None


def _offset(zone: str) -> float:
    """Seconds east of UTC; NaN for an unknown zone."""
    if found := re.fullmatch(r"(?:UTC|GMT)?([-+])([01]?\d):?([0-5]\d)?", zone):
        return int(f"{found[1]}1") * (3600 * int(found[2]) + 60 * int(found[3] or 0))
    return 3600 * _ZONES.get(zone, np.nan)


def _in_offset(utc: pd.DatetimeIndex, zone: str) -> pd.DatetimeIndex:
    return utc.tz_localize("UTC").tz_convert(int(np.nan_to_num(_offset(zone)))) if zone else utc


def _parts(text: pd.Series, pattern: str) -> dict[str, pd.Series]:
    found = pc.extract_regex(pa.array(text), pattern)
    return {part.name: pd.Series(pc.struct_field(found, part.name), dtype=TEXT) for part in found.type}


def _number(digits: pd.Series) -> Array:
    return np.array(pa.array(digits.mask(digits == "")).cast(pa.float64()))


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
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # what pandas cannot read is reported by its cell
        tries = [(numeric, f"{order}-%Y"), (numeric, f"{order}-%y"), (numeric, "ISO8601")]
        tries.append((text.where(matches(text, r".*[A-Za-z]{3}")), "mixed"))
        parsed = [
            pd.to_datetime(cells, format=form, errors="coerce", utc=True).dt.as_unit("us") for cells, form in tries
        ]
    return pd.DatetimeIndex(parsed[0].fillna(parsed[1]).fillna(parsed[2]).fillna(parsed[3])).tz_localize(None)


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


def parse_clock(column: Column, options: Options) -> pd.TimedeltaIndex:
    """Times of day, or durations, such as 13:05:00.5, 1:05 PM or 125:00:00."""
    text = without_missing(column.cells, options)
    parts = _parts(text, _DURATION)
    if (other := text.notna().to_numpy() & parts["first"].isna().to_numpy()).any():
        raise column.fault(other, "is not a clock time like the others")
    seconds = DAY * np.nan_to_num(_number(parts["days"])) + _seconds(column, parts)
    if not matches(parts["third"], ".").any() and _is_minutes_and_seconds(column, parts, options):
        return counted_on(column, seconds / 60, 3600)
    return counted_on(column, seconds, DAY)


def _is_minutes_and_seconds(column: Column, parts: dict[str, pd.Series], options: Options) -> bool:
    if options.time_unit is not None:
        return SECONDS_PER[options.time_unit.lower()] < 3600
    if matches(parts["decimals"], ".").any() or re.search(r"(?<!h:)m:s", column.name.lower()):
        return True
    if (large := _number(parts["first"]) > 24).any() and "h:m" not in column.name.lower():
        raise column.fault(large, "could be hours:minutes or minutes:seconds. Give time_unit='h' or 'min'")
    column.source.note(f"Took {column.name!r} as hours:minutes; for minutes:seconds give time_unit='min'.")
    return False


def counted_on(column: Column, seconds: Array, period: float) -> pd.TimedeltaIndex:
    """The readings of a clock that starts again after `period`, as durations."""
    known = ~np.isnan(seconds)
    steps = np.diff(seconds[known], prepend=seconds[known][:1])
    if known.any() and seconds[known].max() <= period:
        turns = steps < -period / 2 if np.median(steps) >= 0 else -1 * (steps > period / 2)
        if turns.any():
            column.source.note(f"The clock in {column.name!r} wraps round; it was counted on.")
            seconds[known] += period * (np.cumsum(turns) - min(turns.sum(), 0))
    return as_durations(seconds)
