"""Missing inputs: short gaps are filled, long ones end the experiment, and the future is never made up."""

from dataclasses import replace

import numpy as np
import pandas as pd

from freerun.arrays import Array, Mask
from freerun.data.timing.samples import Samples, Sampling, Source, counted
from freerun.errors import DataError


def hold_between_changes(samples: Samples, names: list[str], source: Source) -> None:
    """Fill in the inputs that are written only when they change: seldom, at no fixed rate, and with a new value."""
    for name, signal in zip(names, samples.inputs.T, strict=True):
        if 2 < np.count_nonzero(known := ~np.isnan(signal)) <= len(signal) / 2:
            waits = np.diff(np.flatnonzero(known))
            if np.mean(np.diff(signal[known]) != 0) > 0.9 and np.mean(waits == np.median(waits)) <= 0.5:
                end = _first_future_row(samples)
                signal[:end] = pd.Series(signal[:end]).ffill()
                source.note(f"Input {name!r} seems to be written only when it changes; each value was held.")


def complete_inputs(samples: Samples, names: list[str], source: Source, wanted: Sampling) -> Samples:
    """Samples in which no input is missing."""
    missing = np.isnan(samples.inputs)
    if not missing.any():
        return samples
    future, complete = _first_future_row(samples), np.flatnonzero(~missing.any(axis=1))
    if wanted.forecast and missing[future:].any():
        row, channel = np.argwhere(missing[future:])[0]
        raise DataError(
            f"{source.label}: future inputs are missing in {counted(missing[future:].any(axis=1).sum(), 'row')}, first "
            f"for {names[channel]!r} at row {samples.rows[future + row]}. "
            "A forecast needs every input in every row to forecast."
        )
    end = max(future, int(complete[-1]) + 1 if len(complete) else 0)
    if end < len(samples):
        source.note(f"Left out {counted(len(samples) - end, 'row')} at the end, where future inputs are missing.")
    samples, lost = replace(samples, values=samples.values.copy()).take(slice(end)), np.zeros(end, bool)
    for channel in np.flatnonzero(missing[:end].any(axis=0)):
        lost |= _hold(samples.values[:, channel], samples, names[channel], source, wanted.longest_gap(samples.dt))
    if not end or lost.mean() > 0.5:
        raise DataError(
            f"{source.label}: input {names[np.argmax(missing.sum(axis=0))]!r} is missing in too many rows. "
            "If it holds its value between entries, raise max_gap above the longest gap, in samples"
        )
    return replace(samples, starts=samples.starts | np.r_[False, lost[:-1]]).take(~lost)


def _first_future_row(samples: Samples) -> int:
    """The future starts after the last measured output."""
    measured = np.flatnonzero(~np.isnan(samples.outputs).all(axis=1))
    return int(measured[-1]) + 1 if len(measured) else 0


def _hold(signal: Array, samples: Samples, name: str, source: Source, longest: float) -> Mask:
    """Fill short gaps in place, within each experiment, and return the rows of the others.

    The last value is held, as an actuator would: interpolation would look ahead, and bend steps.
    """
    missing, starts = np.isnan(signal), np.r_[True, samples.starts[1:]]
    ends = np.r_[starts[1:], True]
    firsts = np.flatnonzero(missing & (starts | np.r_[True, ~missing[:-1]]))
    lasts = np.flatnonzero(missing & (ends | np.r_[~missing[1:], True]))
    lengths = lasts - firsts + 1
    short = (lengths <= longest) & ~(starts[firsts] & ends[lasts])
    sources = np.where(starts[firsts], np.minimum(lasts + 1, len(signal) - 1), firsts - 1)
    signal[missing] = np.repeat(np.where(short, signal[sources], np.nan), lengths)
    if short.any():
        filled = counted(lengths[short].sum(), "missing value")
        source.note(f"Filled {filled} of input {name!r} by holding the last one.")
    if not short.all():
        source.note(
            f"Left out {counted(lengths[~short].sum(), 'row')}, from row {samples.rows[firsts[~short][0]]}, where "
            f"input {name!r} is missing for more than max_gap samples; what follows is a new experiment."
        )
    return np.isnan(signal)
