"""Logger faults that would dominate a least-squares fit."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from freerun.arrays import Array
from freerun.data.record import Record
from freerun.training.screening import LONGEST_DEAD_TIME

_FAR = 2.0  # usual ranges beyond the usual range
_LONGEST = 3  # rows; an excursion that lasts longer may be the plant's own


def without_spikes(record: Record) -> tuple[Record, str]:
    """With brief, wild outputs that no unusual input precedes marked as missing, and a sentence that says so."""
    y, notes = record.y, []
    for output, name in enumerate(record.output_names):
        rows = np.flatnonzero(_beyond(y[:, output], _FAR))
        bursts = [
            burst for burst in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1) if 0 < len(burst) <= _LONGEST
        ]
        if not bursts:
            continue
        causes = np.flatnonzero(np.any([_beyond(column, 0.25) for column in record.u.T], axis=0))
        spikes = np.concatenate(bursts)
        spikes = spikes[np.searchsorted(causes, spikes - LONGEST_DEAD_TIME) == np.searchsorted(causes, spikes + 1)]
        if len(spikes):
            y = y.copy()
            y[spikes, output] = np.nan
            listed = ", ".join(map(str, spikes[:5])) + ", ..." * (len(spikes) > 5)
            notes.append(f" Left out {len(spikes)} wild value(s) of {name!r}, in row(s) {listed}.")
    return (record.replace(y=y) if notes else record), "".join(notes)


def _beyond(signal: Array, ranges: float) -> NDArray[np.bool_]:
    usual = signal[:: len(signal) // 100_000 + 1]
    usual = usual[~np.isnan(usual)]
    low, high = np.quantile(usual, [0.01, 0.99]) if len(usual) else (0.0, 0.0)
    if low == high and ranges >= _FAR:  # a signal that is nearly always at rest: its events are all there is
        return np.zeros(len(signal), dtype=bool)
    return (signal < low - ranges * (high - low)) | (signal > high + ranges * (high - low))
