"""Rows on their way to a record: put in order, on one clock, and with the gaps in their inputs dealt with."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from freerun.arrays import Array, Mask
from freerun.data.reading.table import Column, Table, counted
from freerun.data.resampling import index_between
from freerun.errors import DataError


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
    def future(self) -> int:
        """The row after the last measured output."""
        return int(np.flatnonzero(~np.isnan(self.values[:, self.n_inputs :]).all(axis=1)).max(initial=-1)) + 1

    def take(self, rows: np.ndarray | slice) -> "Samples":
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
    return np.array((index - index[np.argmax(index.notna())]).total_seconds())


def usual_step(steps: Array) -> float:
    """The median forward step, which is one that occurs; NaN if time never advances."""
    forward = steps[steps > 0]
    return float(np.quantile(forward, 0.5, method="lower", overwrite_input=True)) if len(forward) else np.nan


def put_in_order(samples: Samples, seconds: Array, clock: Column) -> tuple[Samples, Array]:
    """The samples and their times. Where the time still runs backwards, the clock restarted."""
    if (seconds[1:] > seconds[:-1]).all() and not np.isnan(seconds[0]):
        return samples, seconds
    used = ~(np.isnan(seconds) & np.isnan(samples.values).all(axis=1))
    samples, seconds = samples.take(used), seconds[used]
    steps = np.diff(seconds[~np.isnan(seconds)])
    if (steps < 0).sum() > 0.9 * np.count_nonzero(steps):
        clock.table.note("The newest row stood first; the order was reversed.")
        samples, seconds = samples.take(slice(None, None, -1)), seconds[::-1]
    samples, seconds = _mend_stamps(samples, seconds, clock)
    if (backward := np.diff(seconds) < 0).any() and _is_one_run(samples, seconds):
        row = samples.rows[np.argmax(backward) + 1]
        clock.table.note(f"Rows were out of order, first at row {row}; they were sorted by time.")
        order = np.argsort(seconds, kind="stable")
        return samples.take(order), seconds[order]
    return samples, seconds


def _mend_stamps(samples: Samples, seconds: Array, clock: Column) -> tuple[Samples, Array]:
    """A row whose stamp is missing or wild keeps its place, if its neighbours leave just room for it."""
    step, bad = usual_step(np.diff(seconds)), np.isnan(seconds)
    before, here, after = seconds[:-2], seconds[1:-1], seconds[2:]
    bad[1:-1] |= (np.abs(after - before - 2 * step) < step / 2) & ((here < before) | (here > after))
    if not bad.any():
        return samples, seconds
    rows, good = np.arange(len(seconds)), np.flatnonzero(~bad)
    fits = np.abs(np.diff(seconds[good]) - np.diff(good) * step) < step / 2
    if (unplaced := bad & ~np.r_[False, fits, False][np.searchsorted(good, rows)]).any():
        advice = "Correct it, or ignore the column with time=False and dt="
        raise clock.fault(samples.rows[np.argmax(unplaced)], f"gives its row no place in time. {advice}")
    first = samples.rows[np.argmax(bad)]
    clock.table.note(f"Replaced {counted(bad.sum(), 'missing or wild time stamp')}, first in row {first}.")
    index = index_between(samples.index[good], np.interp(rows, good, np.arange(len(good))))
    return replace(samples, index=index), np.interp(rows, good, seconds[good])


def _is_one_run(samples: Samples, seconds: Array) -> bool:
    """Sorted, the rows of one run follow each other; those of a restarted clock fall on top of each other."""
    distinct = pd.DataFrame(np.column_stack([seconds, samples.values])).drop_duplicates()[0].to_numpy()
    steps, sorted_steps = np.diff(seconds), np.diff(np.sort(distinct))
    shuffled = np.mean(steps < 0) > 0.2
    step = usual_step(sorted_steps if shuffled else steps)
    return bool(np.sum(sorted_steps < 0.55 * step) <= np.sum(np.abs(steps) < 0.55 * step))


def on_one_clock(parts: list[Samples], unit: float) -> Samples:
    """Signals with stamps of their own, each in time order, as one table from when all have begun.

    A stamp within half a step of the busiest clock is moved onto it.
    """
    parts = sorted(parts, key=len)
    index, rows = (getattr(parts[0], name).append([getattr(p, name) for p in parts[1:]]) for name in ("index", "rows"))
    clocks = np.split(in_seconds(index, unit).copy(), np.cumsum([len(part) for part in parts[:-1]]))
    busiest = np.unique(clocks[-1])
    for own in clocks[:-1]:
        nearest = busiest[np.searchsorted((busiest[1:] + busiest[:-1]) / 2, own, side="right")]
        np.copyto(own, nearest, where=np.abs(nearest - own) <= usual_step(np.diff(busiest)) / 2)
    seconds = np.concatenate(clocks)
    order = np.argsort(seconds, kind="stable")
    order = order[seconds[order] >= max(own[0] for own in clocks)]
    values = np.concatenate([part.values for part in parts])
    return Samples(values, parts[0].n_inputs, index, rows, np.zeros(len(rows), bool)).take(order).merged(seconds[order])


def hold_inputs(samples: Samples, names: list[str], table: Table) -> None:
    """Fill in the inputs that are written only when they change: seldom, at no fixed rate, and with a new value."""
    for name, signal in zip(names, samples.inputs.T, strict=True):
        if 2 < np.count_nonzero(known := ~np.isnan(signal)) <= len(signal) / 2:
            waits = np.diff(np.flatnonzero(known))
            if np.mean(np.diff(signal[known]) != 0) > 0.9 and np.mean(waits == np.median(waits)) <= 0.5:
                signal[: samples.future] = pd.Series(signal[: samples.future]).ffill()
                table.note(f"Input {name!r} seems to be written only when it changes; each value was held.")


def complete_inputs(samples: Samples, names: list[str], table: Table) -> Samples:
    """Samples in which no input is missing."""
    missing = np.isnan(samples.inputs)
    if not missing.any():
        return samples
    future, complete = samples.future, np.flatnonzero(~missing.any(axis=1))
    if table.options.forecast and missing[future:].any():
        row, channel = np.argwhere(missing[future:])[0]
        count, first = counted(missing[future:].any(axis=1).sum(), "row"), samples.rows[future + row]
        where = f"future inputs are missing in {count}, first for {names[channel]!r} at row {first}"
        raise DataError(f"{table.label}: {where}. A forecast needs every input in every row to forecast.")
    end = max(future, int(complete[-1]) + 1 if len(complete) else 0)
    if end < len(samples):
        table.note(f"Left out {counted(len(samples) - end, 'row')} at the end, where future inputs are missing.")
    samples, lost = replace(samples, values=samples.values.copy()).take(slice(end)), np.zeros(end, bool)
    for channel in np.flatnonzero(missing[:end].any(axis=0)):
        lost |= _hold(samples.values[:, channel], samples, names[channel], table)
    if not end or lost.mean() > 0.5:
        worst, advice = names[np.argmax(missing.sum(axis=0))], "If it holds its value between entries, raise max_gap"
        raise DataError(f"{table.label}: input {worst!r} is missing in too many rows. {advice} above the longest gap")
    return replace(samples, starts=samples.starts | np.r_[False, lost[:-1]]).take(~lost)


def _hold(signal: Array, samples: Samples, name: str, table: Table) -> Mask:
    """Fill short gaps in place, within each experiment, and return the rows of the others.

    The last value is held, as an actuator would: interpolation would look ahead, and bend steps.
    """
    missing, starts = np.isnan(signal), np.r_[True, samples.starts[1:]]
    ends = np.r_[starts[1:], True]
    firsts = np.flatnonzero(missing & (starts | np.r_[True, ~missing[:-1]]))
    lasts = np.flatnonzero(missing & (ends | np.r_[~missing[1:], True]))
    lengths = lasts - firsts + 1
    short = (lengths <= table.options.longest_gap(samples.dt)) & ~(starts[firsts] & ends[lasts])
    sources = np.where(starts[firsts], np.minimum(lasts + 1, len(signal) - 1), firsts - 1)
    signal[missing] = np.repeat(np.where(short, signal[sources], np.nan), lengths)
    if short.any():
        table.note(
            f"Filled {counted(lengths[short].sum(), 'missing value')} of input {name!r} by holding the last one."
        )
    if not short.all():
        rows = f"{counted(lengths[~short].sum(), 'row')}, from row {samples.rows[firsts[~short][0]]}"
        table.note(f"Left out {rows}, where input {name!r} is missing beyond max_gap; a new experiment follows.")
    return np.isnan(signal)
