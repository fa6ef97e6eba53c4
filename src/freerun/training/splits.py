"""Dividing the data into a part to train on and stretches of time to judge by."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from freerun.arrays import Indices
from freerun.data.record import Record
from freerun.errors import DataError
from freerun.training.dataset import Dataset, intersect, scaled_signals

_SHORT, _SHORT_FOR_A_SLOW_PLANT = 12_000, 40_000  # measurements; with more, one split is evidence enough
_FOLDS = 4
_MOST_JUDGED = 30_000
_ROWS_PER_STRETCH = 10_000
_WARMUP = 50
_LEAD = 200  # rows of history that a held-out stretch may read


@dataclass(frozen=True, eq=False)
class Split:
    """`held_out` holds segments of (first, scored, free, end).

    For a slow plant, `run_ups` score the same stretches at the end of a far longer free run, where drift shows.
    """

    train: Dataset
    held_out: Indices
    run_ups: Indices | None = None

    @classmethod
    def within(cls, data: Dataset) -> Split:
        """Judged on the very data that it trains on."""
        spans = data.thinned(_MOST_JUDGED).spans
        return cls(data, _segments(spans, spans[:, 0], data.typical_length))


def splits_for(data: Dataset, validation: Any, lag: int, time_constant: float) -> list[Split]:
    """One split, or for a short log several that take turns. Data too short to divide is not divided."""
    undivided = [Split(data, np.empty((0, 4), dtype=np.int64))]
    if isinstance(validation, Record):
        splits = [_with_records(data, validation)]
    elif isinstance(validation, Real) and not validation:
        return undivided
    else:
        most = _SHORT_FOR_A_SLOW_PLANT if data.spans_few(time_constant) else _SHORT
        short = data.n_rows * len(data.outputs) <= most
        fraction = float(validation or (1 / _FOLDS if short else 0.2))
        folds = min(math.floor(1 / fraction), _FOLDS) if short else 1
        splits = [_fold(data, fraction, fold, time_constant) for fold in range(folds)]
    usable = [
        split
        for split in splits
        if split.train.measurements_after(lag) >= 10
        and replace(split.train, spans=split.held_out[:, [1, 3]]).measurements_after(0) >= 3
    ]
    if not usable and validation is not None:
        raise DataError("too few samples are left to train on, or to validate on; use more data or validation=0")
    return usable or undivided


def _fold(data: Dataset, fraction: float, fold: int, time_constant: float) -> Split:
    """Hold out a fraction of the time, counting folds from the end. A long log gives several stretches."""
    total = data.n_rows
    count = int(np.clip(total // _ROWS_PER_STRETCH, 1, 8))
    ends = (np.arange(1, count + 1) - fold * fraction) * total / count
    length = min(fraction * total, 2 * _MOST_JUDGED) / count
    cuts = np.column_stack([np.maximum(ends - length, 0), ends]).round().astype(np.int64)
    kept, _ = intersect(data.spans, np.concatenate([[0], cuts.ravel(), [total]]).reshape(-1, 2))
    held_out, run_ups = _segments(*intersect(data.spans, cuts), data.typical_length), None
    if time_constant > _LEAD:
        lead, scored, free, end = held_out.T
        span_starts = data.spans[np.searchsorted(data.spans[:, 0], lead, side="right") - 1, 0]
        first = np.maximum(span_starts, lead - int(min(5 * time_constant, _MOST_JUDGED)))
        run_ups = np.column_stack([first, scored, np.minimum(first + _WARMUP, free), end])
    return Split(replace(data, spans=kept), held_out, run_ups)


def _with_records(data: Dataset, validation: Record) -> Split:
    """Judge by other records, which share the training data's arrays but none of its spans."""
    u, y, spans = scaled_signals(validation, data.scaling)
    joined, spans = replace(data, u=np.vstack([data.u, u]), y=np.vstack([data.y, y])), spans + len(data.u)
    return Split(joined, _segments(spans, spans[:, 0], replace(joined, spans=spans).typical_length))


def _segments(stretches: Indices, span_starts: Indices, typical_length: int) -> Indices:
    """That score these stretches in free run, each after a warm-up within its own span."""
    start, end = stretches.T
    scored = np.maximum(start, span_starts + int(np.clip(typical_length // 8, 2, _WARMUP)))
    return np.column_stack([np.maximum(start - _LEAD, span_starts), scored, scored, end])[scored < end]
