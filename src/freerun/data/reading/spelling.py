"""How numbers, times, units and missing values are spelled. The patterns suit both Python's `re` and Arrow's RE2."""

import re
from collections import Counter
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache

MISSING = frozenset(
    {"", "-", "--", "---", "–", "—", "?", ".", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "+nan", "nat"}
    | {"null", "(null)", "none", "nil", "missing", "\\n", "1.#qnan", "-1.#qnan", "1.#ind", "-1.#ind"}
    | {"#n/a", "#na", "#nv", "#n/d", "#n/b", "#н/д"}  # spreadsheets; the rest are states of process historians
    | {"bad", "bad input", "bad total", "no data", "no sample", "no result", "invalid data", "i/o timeout"}
    | {"comm fail", "scan off", "scan timeout", "shutdown", "intf shut", "pt created", "configure", "not connect"}
    | {"calc failed", "calc off", "failed", "out of serv", "over range", "under range", "arc off-line", "unit down"}
)
ERROR_TEXT = r"#\S{2,12}[!?]$|\[-\d+\] "  # #DIV/0! in any language; "[-11059] No Good Data For Calculation"
SWITCHES = dict.fromkeys(["true", "on", "yes", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"], "1")
SWITCHES |= dict.fromkeys(["false", "off", "no", "falsch", "faux", "falso", "onwaar"], "0")
_TIME_UNITS = {"ns nsec nanos nanosecond nanoseconds": 1e-9, "us µs μs usec micros microsecond microseconds": 1e-6}
_TIME_UNITS |= {"ms msec millis millisecond milliseconds": 1e-3, "s sec secs second seconds seg sek": 1.0}
_TIME_UNITS |= {"min mins minute minutes": 60.0, "h hr hrs hour hours": 3600.0, "d day days": 86400.0}
SECONDS_PER = {word: seconds for words, seconds in _TIME_UNITS.items() for word in words.split()}
TIME_WORDS = frozenset(
    {"time", "timestamp", "datetime", "date", "elapsed", "epoch", "tout", "tempo", "temps", "tiempo"}
    | {"zeit", "zeitstempel", "tijd", "tid", "czas", "datum", "fecha", "время", "时间", "時間"}
)

GROUPING = " '\u2019\u00a0\u202f\u2009"
UNIT = r"[%°ºµA-Za-z][%°ºµ²³A-Za-z/]*[23]?"
CLOCK = r"\d{1,6}:\d\d?(?::\d\d?)?(?:[.,]\d+|:\d{3})?(?:\s*[AaPp]\.?[Mm]\.?)?"
DURATION = rf"(?:\d+ days?[,.]? )?{CLOCK}"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)(?:[ ,T]|$)|\d{8}T\d{4}|\d{4}-\d\d$"
    rf"|\d\d[-/]\d\d +\d\d?:|(?:[A-Za-z]{{3,9}},? )?(?:\d\d?[-/ ]?{_MONTH}[-/ ,]*\d\d|{_MONTH} +\d\d?,? \d\d))"
)


def number_pattern(decimal: str) -> str:
    """A number with this decimal mark, with or without digit groups."""
    group = f"[{',' if decimal == '.' else '.'}{GROUPING}]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)"
    return rf"[-+−]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eEdD][-+−]?\d+)?"


_NUMBER = rf"(?:{number_pattern('.')}|{number_pattern(',')})"


class Kind(Enum):
    """What a cell holds, by the pattern of its text. The first that fits counts."""

    BLANK = re.compile(rf"(?i:{'|'.join(map(re.escape, sorted(MISSING)))})|(?:{ERROR_TEXT}).*")
    NUMBER = re.compile(rf"{_NUMBER}|(?i:[-+]?inf|{'|'.join(SWITCHES)})")
    CLOCK = re.compile(DURATION)
    DATE = re.compile(rf"{DATE}\d*[-_T, ]*[\d:]*(?:[.,]\d+)?\s?[A-Za-z]{{0,4}}(?:[-+][\d:]+)?(?: [A-Z]+)?(?: \d{{4}})?")
    QUANTITY = re.compile(rf"{_NUMBER}\s?{UNIT}")
    WORD = re.compile(r"(?s).*")


VALUES = frozenset(Kind) - {Kind.BLANK, Kind.WORD}


@lru_cache(maxsize=4096)
def kind_of(text: str) -> Kind:
    return next(kind for kind in Kind if kind.value.fullmatch(text))


def usual_kind(kinds: Iterable[Kind]) -> Kind:
    """The commonest kind of a column's filled cells; values win a tie with words."""
    tally = Counter(kind for kind in kinds if kind is not Kind.BLANK)
    return max(tally, key=lambda kind: (tally[kind], kind in VALUES), default=Kind.BLANK)


def name_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-zA-Z])", " ", name).lower())


def is_named_as_time(name: str) -> bool:
    return not TIME_WORDS.isdisjoint(name_words(name)) or name in ("t", "ts")


def unit_in_name(name: str) -> float | None:
    return next((SECONDS_PER[word] for word in reversed(name_words(name)) if word in SECONDS_PER), None)
