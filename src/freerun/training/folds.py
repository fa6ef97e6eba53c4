"""Dividing the data into a part to train on and stretches of time to judge by."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np

from freerun.arrays import Indices
from freerun.data.record import Record
from freerun.engine.segments import Segments
from freerun.errors import DataError
from freerun.training.dataset import Dataset, intersect, scaled_signals

_SHORT, _SHORT_FOR_A_SLOW_PLANT = 12_000, 40_000  # measurements; with more, one fold is evidence enough
_FOLDS = 4
_HELD_OUT_OF_A_LONG_LOG = 0.2
_FEWEST_TRAINED, _FEWEST_JUDGED = 10, 3  # measurements in a usable fold
_MOST_JUDGED = 30_000
_ROWS_PER_STRETCH, _MOST_STRETCHES = 10_000, 8
_WARMUP = 50
_LEAD = 200  # rows of history that a held-out stretch may read
_MOST_MOVEMENT = 0.75  # a fold that held out more of the inputs' moves would have nothing to learn from
NO_STRETCHES = Segments(np.empty((0, 4), dtype=np.int64))


@dataclass(frozen=True, eq=False)
class Fold:
    """Each held-out stretch may find its starting state from the rows before those that it scores."""

    train: Dataset
    held_out: Segments = NO_STRETCHES


def all_of(data: Dataset, lag: int = 0) -> Segments:
    """Stretches over the very data that is trained on."""
    spans = data.thinned(_MOST_JUDGED, lag).spans
    return _stretches(spans, spans[:, 0], data.typical_length, lag)


def folds_for(data: Dataset, validation: Any, lag: int, time_constant: float, inner: bool = False) -> list[Fold]:
    """One fold, or for a short log several that take turns. Data that cannot be divided is not divided.

    A lone fold holds out ends or, if `inner`, middles: the end of a batch or a discharge is often like nothing else.
    """
    if isinstance(validation, Record):
        folds = [_with_records(data, validation, lag)]
    elif (isinstance(validation, Real) and not validation) or (validation is None and is_step_test(data)):
        return [Fold(data)]
    else:
        most = _SHORT_FOR_A_SLOW_PLANT if data.spans_few(time_constant) else _SHORT
        short = data.n_rows * len(data.outputs) <= most
        fraction = float(validation or (1 / _FOLDS if short else _HELD_OUT_OF_A_LONG_LOG))
        count = min(math.floor(1 / fraction), _FOLDS) if short else 1
        first = math.floor(0.5 / fraction) if inner and count == 1 and validation is None else 0
        folds = [_fold(data, fraction, number, lag) for number in range(first, first + count)]
    usable = [fold for fold in folds if _is_usable(fold, lag)]
    if not usable and validation is not None:
        raise DataError("too few samples are left to train on, or to validate on; use more data or validation=0")
    return usable or [Fold(data)]


def without_each_part(data: Dataset, count: int) -> list[Dataset]:
    ends = np.linspace(0, data.n_rows, count + 1).astype(np.int64)
    cuts = (np.array([[0, first], [end, data.n_rows]]) for first, end in pairwise(ends))
    return [replace(data, spans=intersect(data.spans, cut)[0]) for cut in cuts]


def is_step_test(data: Dataset) -> bool:
    """Whether nearly all that the inputs do falls into one fold."""
    rows = data.rows_after(1)
    if len(rows) < _FOLDS or not data.varying_inputs:
        return False
    moves = ((data.u[rows] - data.u[rows - 1]) ** 2).sum(axis=1)
    return max(part.sum() for part in np.array_split(moves, _FOLDS)) > _MOST_MOVEMENT * moves.sum()


def _is_usable(fold: Fold, lag: int) -> bool:
    judged = replace(fold.train, spans=fold.held_out.scored_spans)
    return fold.train.measurements_after(lag) >= _FEWEST_TRAINED and judged.measurements_after(0) >= _FEWEST_JUDGED


def _fold(data: Dataset, fraction: float, number: int, lag: int) -> Fold:
    """Hold out a fraction of the time, counting folds from the end. A long log gives several stretches."""
    total = data.n_rows
    count = int(np.clip(total // _ROWS_PER_STRETCH, 1, _MOST_STRETCHES))
    ends = (np.arange(1, count + 1) - number * fraction) * total / count
    length = min(fraction * total, 2 * _MOST_JUDGED) / count
    cuts = np.column_stack([np.maximum(ends - length, 0), ends]).round().astype(np.int64)
    kept, _ = intersect(data.spans, np.concatenate([[0], cuts.ravel(), [total]]).reshape(-1, 2))
    return Fold(replace(data, spans=kept), _stretches(*intersect(data.spans, cuts), data.typical_length, lag))


def _with_records(data: Dataset, validation: Record, lag: int) -> Fold:
    """Judge by other records, which share the training data's arrays but none of its spans."""
    u, y, spans = scaled_signals(validation, data.scaling)
    joined, spans = replace(data, u=np.vstack([data.u, u]), y=np.vstack([data.y, y])), spans + len(data.u)
    return Fold(joined, _stretches(spans, spans[:, 0], replace(joined, spans=spans).typical_length, lag))


def _stretches(parts: Indices, span_starts: Indices, typical_length: int, lag: int) -> Segments:
    """Segments that score these parts, each after a warm-up within its own span."""
    start, end = parts.T
    scored = np.maximum(start, span_starts + max(lag, int(np.clip(typical_length // 8, 2, _WARMUP))))
    first = np.maximum(start - max(_LEAD, lag + _WARMUP), span_starts)
    return Segments.after_warm_up(first, scored, end)[scored < end]
