"""Rows on their way to a record, and how to speak of them."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from freerun.arrays import Array, Mask
from freerun.errors import DataError

Rows = NDArray[np.intp]

DEFAULT_MAX_GAP = 20


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass(frozen=True)
class Source:
    """A file, a sheet or a frame as messages name it, and what has been done to its data."""

    label: str
    notes: list[str] = field(default_factory=list)

    def note(self, sentence: str) -> None:
        self.notes.append(f"{self.label}: {sentence}")


@dataclass(frozen=True)
class Column:
    """The cells are indexed by the row numbers that messages cite."""

    source: Source
    name: str
    cells: pd.Series

    def fault(self, at: int | Mask, complaint: str) -> DataError:
        """An error about the cell in a row, or about the first one in a mask."""
        row = self.cells.index[np.argmax(at)] if np.ndim(at) else at
        cell = self.cells.get(row)
        shown = "the blank cell" if pd.isna(cell) or cell == "" else repr(str(cell).strip()[:60])
        return DataError(f"{self.source.label}, column {self.name!r}, row {row}: {shown} {complaint}")


@dataclass(frozen=True)
class Sampling:
    """The arguments of `read` that say which samples are wanted."""

    dt: float | None = None
    max_gap: int = DEFAULT_MAX_GAP
    forecast: bool = False

    def longest_gap(self, step: float | None) -> float:
        """`max_gap` counts samples at the rate asked for; this counts steps of the log."""
        return self.max_gap * max(self.dt / step, 1) if self.dt and step else self.max_gap


@dataclass(frozen=True)
class Samples:
    """`values` holds the inputs, then the outputs. `rows` are the source's row numbers; a sample that was added
    takes its successor's. `starts` marks the samples after a break."""

    values: Array
    n_inputs: int
    index: pd.Index
    rows: pd.Index
    starts: Mask
    dt: float | None = None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def inputs(self) -> Array:
        return self.values[:, : self.n_inputs]

    @property
    def outputs(self) -> Array:
        return self.values[:, self.n_inputs :]

    @property
    def breaks(self) -> list[int]:
        return (np.flatnonzero(self.starts[1:]) + 1).tolist()

    def take(self, rows: Rows | Mask | slice) -> "Samples":
        return replace(self, **{name: getattr(self, name)[rows] for name in ("values", "index", "rows", "starts")})

    def merged(self, slots: np.ndarray, how: str = "last") -> "Samples":
        """One sample for each run of equal `slots`, from the "last" or the "mean" of each signal's values."""
        is_last = np.r_[slots[1:] != slots[:-1], True]
        if is_last.all():
            return self
        return replace(self.take(is_last), values=pd.DataFrame(self.values).groupby(slots).agg(how).to_numpy())


def in_seconds(index: pd.Index, unit: float = 1.0) -> Array:
    """Times, or numbers of `unit` seconds, from an arbitrary origin and with NaN for a missing stamp."""
    if index.dtype.kind not in "mM":
        # Scaling a large count, such as Unix time, would round it.
        return index.to_numpy() if unit == 1 else (index.to_numpy() - index[:3].to_series().fillna(0).median()) * unit
    ticks = index.asi8
    seconds = (ticks - ticks[np.argmax(index.notna())]) / (np.timedelta64(1, "s") / np.timedelta64(1, index.unit))
    seconds[index.isna()] = np.nan
    return seconds


def usual_step(steps: Array) -> float:
    """The median forward step, which is one that occurs; NaN if time never advances."""
    forward = steps[steps > 0]
    return float(np.quantile(forward, 0.5, method="lower", overwrite_input=True)) if len(forward) else np.nan


def index_between(index: pd.Index, places: Array) -> pd.Index:
    """The index at fractional row positions. Labels that are not times or numbers take the row before."""
    before = (places + 1e-9).astype(np.intp)
    share = np.where(places - before > 1e-9, places - before, 0)
    labels = index[before]
    if not share.any() or index.dtype.kind not in "iufmM":
        return labels
    steps = index[np.minimum(before + 1, len(index) - 1)] - labels
    if index.dtype.kind in "mM":
        microseconds = np.rint(steps / pd.Timedelta(microseconds=1) * share)
        return labels + np.asarray(microseconds).astype("timedelta64[us]")
    return labels + steps * share
