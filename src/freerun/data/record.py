"""The one data object: signals, names and sample time, checked once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from freerun import display
from freerun.arrays import Array, Mask
from freerun.capacity import MAX_CHANNELS, whole_number
from freerun.data.channels import Channels, quoted
from freerun.errors import DataError

if TYPE_CHECKING:
    from matplotlib.axes import Axes


RATE_TOLERANCE = 0.01


def same_rate(dt: float | None, other: float | None) -> bool:
    """An unknown sample time matches any, and known ones match within 1%."""
    return dt is None or other is None or math.isclose(dt, other, rel_tol=RATE_TOLERANCE)


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Record:
    """Inputs `u` and outputs `y` sampled every `dt` seconds, with time running down the rows.

    `u` and `y` are arrays, Series or DataFrames; either may be None, and then has no columns.
    NaN in `y` is a missing measurement. `breaks` are the rows at which a new experiment starts.
    `notes` say what was done to the data on its way in. If the signals' own index tells the time and
    does not rise evenly, the rows are put in order and on a grid, as `read` would.
    """

    u: Array
    y: Array
    dt: float | None
    inputs: Channels
    outputs: Channels
    index: pd.Index
    breaks: tuple[int, ...]
    notes: tuple[str, ...]

    def __init__(
        self,
        u: Any = None,
        y: Any = None,
        dt: float | None = None,
        *,
        input_names: Sequence[str] | Channels | None = None,
        output_names: Sequence[str] | Channels | None = None,
        index: Any = None,
        breaks: Sequence[int] = (),
        notes: Sequence[str] = (),
    ) -> None:
        if u is None and y is None:
            raise DataError("a record needs inputs u, outputs y, or both")
        u_values, y_values = (None if s is None else as_columns(s, n) for s, n in ((u, "u"), (y, "y")))
        lengths = [len(values) for values in (u_values, y_values) if values is not None]
        if lengths[0] != lengths[-1]:
            raise DataError(f"u and y have unequal lengths: {lengths[0]} and {lengths[-1]} rows")
        u_values, y_values = (np.empty((lengths[0], 0)) if v is None else v for v in (u_values, y_values))
        inputs = _channels(u, input_names, "u", u_values.shape[1])
        outputs = _channels(y, output_names, "y", y_values.shape[1])
        refuse_cells(np.isinf(y_values), outputs, "output", "is infinite")
        check_inputs(u_values, inputs)
        is_their_own, index = index is None and not len(breaks), _index(index, u, y, lengths[0])
        if is_their_own and _needs_reading(index, dt):
            table = pd.DataFrame(np.hstack([u_values, y_values]), index, [*inputs.names, *outputs.names])
            timed = _read(table, len(inputs), dt)
            u_values, y_values, breaks, notes = timed.u, timed.y, timed.breaks, (*notes, *timed.notes)
            index, dt = index if index.equals(timed.index) else timed.index, timed.dt if dt is None else dt
        breaks = sorted({whole_number("a break", row, 1, len(index) - 1) for row in breaks})
        self.__setstate__(
            {
                "u": u_values,
                "y": y_values,
                "dt": _sample_time(dt, index, breaks),
                "inputs": inputs,
                "outputs": outputs,
                "index": index,
                "breaks": tuple(breaks),
                "notes": tuple(notes),
            }
        )

    def __setstate__(self, fields: dict[str, Any]) -> None:
        self.__dict__.update(fields)
        self.u.flags.writeable = self.y.flags.writeable = False

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.inputs.names

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.outputs.names

    @property
    def spans(self) -> list[tuple[int, int]]:
        """First row and end of each experiment."""
        return list(pairwise((0, *self.breaks, len(self))))

    @property
    def pieces(self) -> list[Record]:
        """Each experiment as a record of its own."""
        return [self[start:stop] for start, stop in self.spans]

    def __len__(self) -> int:
        return len(self.u)

    def __getitem__(self, rows: slice) -> Record:
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise DataError(f"a record takes a slice of consecutive rows, such as [:500]; got {rows!r}")
        start, stop, _ = rows.indices(len(self))
        breaks = [row - start for row in self.breaks if start < row < stop]
        return self.replace(u=self.u[rows], y=self.y[rows], index=self.index[rows], breaks=breaks)

    def replace(self, **changes: Any) -> Record:
        """A copy with some of the constructor's arguments changed."""
        names: dict[str, Any] = {"input_names": self.inputs, "output_names": self.outputs}
        kept = {name: getattr(self, name) for name in ("u", "y", "dt", "index", "breaks", "notes")}
        return Record(**(kept | names | changes))

    @staticmethod
    def join(records: Record | Sequence[Record]) -> Record:
        """Several experiments as one record with breaks, in the first one's channel order."""
        records = list(records) if isinstance(records, list | tuple) else [records]  # type: ignore[list-item]
        if not records or not all(isinstance(record, Record) for record in records):
            kinds = ", ".join(sorted({type(record).__name__ for record in records})) or "an empty list"
            raise DataError(f"expected a Record or a list of them, got {kinds}; use Record(u, y) or read(file)")
        first, *others = records
        if not others:
            return first
        records = [record for record in records if len(record)] or [first]
        rates = [record.dt for record in records if record.dt is not None]
        if rates and not same_rate(min(rates), max(rates)):
            raise DataError(f"the records have different sample times: {min(rates):g} s and {max(rates):g} s")
        starts = np.cumsum([0, *map(len, records)]).tolist()
        return first.replace(
            u=np.concatenate([r.u[:, first.inputs.positions_in(r.inputs, "input")] for r in records]),
            y=np.concatenate([r.y[:, first.outputs.positions_in(r.outputs, "output")] for r in records]),
            dt=rates[0] if rates else None,
            index=records[0].index.append([record.index for record in records[1:]]),
            breaks=[at + row for at, r in zip(starts, records, strict=False) for row in (0, *r.breaks)][1:],
            notes=[note for record in records for note in record.notes],
        )

    def to_pandas(self) -> pd.DataFrame:
        columns = [*self.input_names, *self.output_names]
        return pd.DataFrame(np.hstack([self.u, self.y]), index=self.index, columns=columns)

    def plot(self, axes: Any = None) -> list[Axes]:
        """Draw each output and then each input on axes of its own, against dates if there are any. Returns the axes."""
        from freerun.data.plotting import Timeline, plot_signals  # Matplotlib is slow to import

        timeline = Timeline.of(self.index, self.dt, self.breaks)
        return plot_signals(timeline, [*self.output_names, *self.input_names], self.u, self.y, axes)

    def _repr_html_(self) -> str:
        roles, rows = ["input"] * len(self.inputs) + ["output"] * len(self.outputs), []
        for role, name, signal in zip(roles, self.input_names + self.output_names, (*self.u.T, *self.y.T), strict=True):
            known = signal[~np.isnan(signal)]
            figures = [f"{of(known):.5g}" if len(known) else "-" for of in (np.min, np.mean, np.max)]
            rows.append([name, role, *figures, f"{len(signal) - len(known):,}"])
        table = display.table(["channel", "role", "lowest", "mean", "highest", "missing"], rows, words=(0, 1))
        is_dated = len(self) and isinstance(self.index, pd.DatetimeIndex | pd.PeriodIndex)
        period = f", from {self.index[0]} to {self.index[-1]}" if is_dated else ""
        return display.block(display.heading(f"Record: {self._extent}{period}"), table, display.lines(self.notes[:20]))

    @property
    def _extent(self) -> str:
        rate = "" if self.dt is None else f" every {self.dt:g} s"
        pieces = f" in {len(self.breaks) + 1} experiments" if self.breaks else ""
        return f"{len(self):,} samples{rate}{pieces}"

    def __repr__(self) -> str:
        return f"<Record: {self._extent}; inputs {quoted(self.input_names)}; outputs {quoted(self.output_names)}>"


def as_numbers(values: Any, label: str) -> Array:
    """A float64 copy of `values`, with masked and missing cells as NaN."""
    try:
        cells = np.asarray(values)
    except ValueError as error:
        raise DataError(f"{label} has rows of unequal lengths") from error
    if cells.dtype.kind in "OUS":
        missing = pd.isna(cells)
        for position, cell in np.ndenumerate(cells):
            if not (missing[position] or isinstance(cell, Real | np.bool_)):
                row = f" in row {position[0]}" if position else ""
                raise DataError(f"{label} holds text or another non-number{row}: {str(cell)[:40]!r}")
        cells = np.where(missing, np.nan, cells)
    elif cells.dtype.kind not in "biuf":
        raise DataError(f"{label} must hold real numbers, not {cells.dtype}")
    numbers = np.array(cells, dtype=np.float64, order="C")
    if np.ma.is_masked(values):
        numbers[np.ma.getmaskarray(values)] = np.nan
    return numbers


def as_columns(values: Any, label: str) -> Array:
    numbers = as_numbers(values, label)
    if numbers.ndim not in (1, 2):
        raise DataError(f"{label} must have shape (samples,) or (samples, channels), got {numbers.shape}")
    if numbers.ndim == 2 and numbers.shape[1] > MAX_CHANNELS:
        raise DataError(
            f"{label} has {numbers.shape[1]:,} channels, above the limit of {MAX_CHANNELS}. "
            "Time runs down the rows: does it need transposing?"
        )
    return numbers[:, None] if numbers.ndim == 1 else numbers


def check_inputs(u: Array, inputs: Channels) -> None:
    if not np.isfinite(u).all():
        refuse_cells(np.isinf(u), inputs, "input", "is infinite")
        refuse_cells(np.isnan(u), inputs, "input", "is missing (NaN; only outputs may have gaps)")


def refuse_cells(bad: Mask, channels: Channels, role: str, fault: str) -> None:
    if bad.any():
        row, column = np.argwhere(bad)[0]
        raise DataError(f"{role} {channels.names[column]!r} {fault} in row {row}")


def _channels(signal: Any, given: Sequence[str] | Channels | None, letter: str, count: int) -> Channels:
    labels: Sequence[Any] = ()
    if given is None:
        labels = list(signal.columns) if isinstance(signal, pd.DataFrame) else [getattr(signal, "name", None)]
        if not count or not any(isinstance(label, str) for label in labels):
            return Channels.unnamed(letter, count)
    elif not isinstance(given, Channels):
        labels = [given] if isinstance(given, str) else given
    channels = given if isinstance(given, Channels) else Channels(tuple(map(str, labels)))
    if len(set(channels.names)) != count or len(channels) != count:
        raise DataError(f"{letter} needs {count} distinct channel name(s), got {quoted(channels.names)}")
    return channels


def _index(given: Any, u: Any, y: Any, length: int) -> pd.Index:
    if given is not None:
        if len(given) != length:
            raise DataError(f"the index has {len(given)} rows and the signals have {length}")
        return given if isinstance(given, pd.Index) else pd.Index(given)
    indexes = [signal.index for signal in (u, y) if isinstance(signal, pd.Series | pd.DataFrame)]
    if indexes and not indexes[0].equals(indexes[-1]):
        raise DataError("u and y have different indexes; align them first, or pass plain arrays")
    return indexes[0] if indexes else pd.RangeIndex(length)


def _needs_reading(index: pd.Index, dt: float | None) -> bool:
    """Whether `index` tells the time, in an order or a unit that takes the reader to make sense of."""
    if len(index) < 2:
        return False
    if isinstance(index, pd.PeriodIndex):
        return bool((np.diff(index.asi8) != 1).any())
    if index.dtype.kind in "mM":
        return _sample_time(None, index, ()) is None
    if index.dtype.kind not in "iuf" or not isinstance(index.name, str):
        return False
    from freerun.data.reading.spelling import is_named_as_time

    return is_named_as_time(index.name) and (dt is None or _even_step(np.diff(index.to_numpy(float))) is None)


def _read(table: pd.DataFrame, n_inputs: int, dt: float | None) -> Record:
    from freerun.data.reading import read  # the reader builds on this module

    *signals, time = range(table.shape[1] + 1)
    unit = None if dt is None else "s"  # the unit only serves to find the sample time
    try:
        return read(table, signals[:n_inputs], signals[n_inputs:], time=time, time_unit=unit, missing="")
    except DataError as error:
        raise DataError(f"{error}. That takes read(table, ...); to ignore the index, give Record arrays") from None


def _even_step(steps: Array) -> float | None:
    return float(steps[0]) if len(steps) and steps[0] > 0 and same_rate(steps.min(), steps.max()) else None


def _sample_time(dt: Any, index: pd.Index, breaks: Sequence[int]) -> float | None:
    if dt is None:
        if not isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
            return None
        return _even_step(np.delete((index[1:] - index[:-1]).total_seconds().to_numpy(), [row - 1 for row in breaks]))
    if isinstance(dt, bool) or not isinstance(dt, Real) or not 0 < float(dt) < math.inf:
        raise DataError(f"dt must be a positive number of seconds or None, got {dt!r}")
    return float(dt)
