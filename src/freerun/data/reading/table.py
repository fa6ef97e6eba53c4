"""What the steps of reading share: the options, and the table that every kind of source turns into."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from freerun.arrays import Mask
from freerun.capacity import MAX_SAMPLES, whole_number
from freerun.data.reading.spelling import SECONDS_PER, Kind, kind_of, usual_kind
from freerun.data.resampling import checked_dt
from freerun.errors import DataError, FreerunError, OptionError

HEAD_ROWS = 1000  # the header is sought among these
PREVIEW_ROWS = 100
TEXT = pd.StringDtype("pyarrow")
_MOST_ROWS = 100_000  # in a gap, or above a given header
_CHOICES = {"decimal": (".", ","), "dayfirst": (True, False), "blank_rows": ("skip", "missing")}


@dataclass(frozen=True)
class Options:
    """The arguments of `read` that say how cells and rows are to be understood."""

    time_unit: str | None = None
    dt: float | None = None
    header: int | None = None
    decimal: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    missing: Any = None
    dayfirst: bool | None = None
    timezone: Any = None
    blank_rows: str | None = None
    max_gap: int = 0
    forecast: bool = False

    def __post_init__(self) -> None:
        whole_number("max_gap", self.max_gap, 0, _MOST_ROWS)
        if self.dt is not None:
            checked_dt(self.dt)
        if self.header is not None and self.header is not False:
            whole_number("header, a row counted from 1 (or False),", self.header, 1, _MOST_ROWS)
        for name, allowed in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *allowed):
                raise OptionError(f"{name} must be {' or '.join(map(repr, allowed))}, got {value!r}")
        if self.time_unit is not None and str(self.time_unit).lower() not in SECONDS_PER:
            raise OptionError(f"time_unit must be 'ns', 'us', 'ms', 's', 'min', 'h' or 'd', got {self.time_unit!r}")
        if self.delimiter is not None and self.delimiter not in [chr(c) for c in range(1, 128) if c not in b'"\r\n']:
            raise OptionError(f"delimiter must be one character, such as ';', got {self.delimiter!r}")
        try:
            "".encode(self.encoding or "utf-8")
            pd.Timestamp(0, tz=self.timezone)
        except (LookupError, TypeError, ValueError, OSError) as error:
            raise OptionError(f"{error}. An encoding is like 'cp1252', a timezone like 'Europe/Paris'") from error

    def longest_gap(self, step: float | None) -> float:
        """`max_gap` counts samples at the rate asked for; this counts steps of the log."""
        return self.max_gap * max(self.dt / step, 1) if self.dt and step else self.max_gap


@dataclass(frozen=True)
class Table:
    """A file, a sheet or a frame. `load` returns whole columns, keyed by position and indexed by row number."""

    label: str  # in messages
    options: Options
    names: list[str]
    preview: list[list[str]]  # of each column, the first filled cells
    load: Callable[[Sequence[int]], pd.DataFrame]
    unnamed: str = ""  # why `names` are not the user's, if they are not
    decimal: str | None = "."  # for cells that do not tell; None if the table does not tell either
    aliases: dict[str, list[int]] = field(default_factory=dict)
    lengths: dict[int, int] = field(default_factory=dict)  # of the columns, if they may differ
    tags: range = range(0)  # the columns that were made from the tags of a tall table
    index: pd.Index | None = None  # a frame's own
    dt: float | None = None  # stated by the source
    blank_rows: set[int] = field(default_factory=set)  # filled in by `load`
    notes: list[str] = field(default_factory=list)

    @cached_property
    def kinds(self) -> list[Kind]:
        return [usual_kind(map(kind_of, cells)) for cells in self.preview]

    def note(self, sentence: str) -> None:
        self.notes[:] = dict.fromkeys([*self.notes, f"{self.label}: {sentence}"])  # a table may be loaded twice


@dataclass(frozen=True)
class Column:
    """The cells are indexed by the row numbers that messages cite."""

    table: Table
    name: str
    cells: pd.Series

    @property
    def options(self) -> Options:
        return self.table.options

    @cached_property
    def kind(self) -> Kind:
        return usual_kind(kind_of(str(cell).strip()) for cell in self.cells.iloc[:PREVIEW_ROWS])

    def fault(self, at: int | Mask, complaint: str) -> DataError:
        """An error about the cell in a row, or about the first one in a mask."""
        row = self.cells.index[np.argmax(at)] if np.ndim(at) else at
        cell = self.cells.get(row)
        shown = "the blank cell" if pd.isna(cell) or cell == "" else repr(str(cell).strip()[:60])
        return DataError(f"{self.table.label}, column {self.name!r}, row {row}: {shown} {complaint}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_list(value: Any) -> list[Any]:
    """An argument that takes one item or several, as a list."""
    return list(value) if pd.api.types.is_list_like(value) else [] if value is None else [value]


def preview_of(columns: Iterable[Sequence[object] | pd.Series]) -> list[list[str]]:
    texts = ([str(cell).strip() for cell in column[:PREVIEW_ROWS]] for column in columns)
    return [[cell for cell in column if kind_of(cell) is not Kind.BLANK] for column in texts]


def check_length(label: str, rows: int) -> None:
    if rows > MAX_SAMPLES:
        raise DataError(f"{label} has more rows than the limit of {MAX_SAMPLES:,}")


@contextmanager
def unreadable_as(kind: str, label: str) -> Iterator[None]:
    """The libraries for binary formats raise errors of every type for a damaged file."""
    try:
        yield
    except (FreerunError, MemoryError):
        raise
    except Exception as error:
        raise DataError(f"{label} cannot be read as {kind}; it may be damaged ({error})") from error
