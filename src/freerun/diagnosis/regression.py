"""Linear regression on lagged signals, which every diagnosis builds on."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from freerun.arrays import Array
from freerun.data.record import Record

Rows = NDArray[np.intp]

MOST_ROWS = 6000  # more would not change a decision
_MAD_TO_SPREAD = 1.4826
_CAUCHY_WIDTH = 2.4  # robust spreads: 95% efficient under Gaussian noise


def first_rows(record: Record) -> Rows:
    """Give each row the first row of its experiment."""
    edges = np.array([0, *record.breaks, len(record)])
    return np.repeat(edges[:-1], np.diff(edges))


def typical_length(record: Record) -> int:
    """The length of the experiment that a typical row is in."""
    lengths = np.sort(np.diff([0, *record.breaks, len(record)]))
    return int(lengths[np.searchsorted(lengths.cumsum(), len(record) / 2)])


def sampled(rows: Rows, most: int = MOST_ROWS) -> Rows:
    """Draw at most so many of the rows at random, since a stride could fall in step with a signal."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]


def lagged(signals: Array, rows: Rows, lags: Iterable[int], firsts: Rows | None = None) -> Array:
    """A column for each lag and signal. Before its experiment's first row, a signal has held its first value."""
    earliest = 0 if firsts is None else firsts[rows, None]
    table = signals[np.maximum(rows[:, None] - np.fromiter(lags, np.intp), earliest)]
    return table.reshape(len(rows), int(np.prod(table.shape[1:])))


def changes(signals: Array, firsts: Rows) -> Array:
    """Subtract the row before. The change is zero where an experiment starts."""
    return signals - signals[np.maximum(np.arange(len(signals)) - 1, firsts)]


def block_means(signals: Array, firsts: Rows, size: int) -> tuple[Array, Rows]:
    """Means over blocks of rows within each experiment, and the first block of each block's experiment."""
    starts = np.flatnonzero((np.arange(len(signals)) - firsts) % size == 0)
    means = np.add.reduceat(signals, starts) / np.diff(starts, append=len(signals))[:, None]
    return means, np.searchsorted(starts, firsts[starts])


def held_over_gaps(signals: Array) -> Array:
    """Each missing value is the last known one, which never tells of the future as an interpolation would."""
    known = ~np.isnan(signals)
    if known.all():
        return signals
    latest = np.maximum.accumulate(np.where(known, np.arange(len(signals))[:, None], known.argmax(axis=0)), axis=0)
    return np.nan_to_num(np.take_along_axis(signals, latest, axis=0))


def standardised(signals: Array) -> Array:
    """Zero mean and unit spread. Constant columns and missing values become zero."""
    known = np.isfinite(signals)
    count = np.maximum(known.sum(axis=0), 1)
    first = np.take_along_axis(np.where(known, signals, 0.0), known.argmax(axis=0)[None], axis=0)
    shifted = np.where(known, signals - first, 0.0)
    shifted /= np.maximum(np.abs(shifted).max(axis=0), np.finfo(float).tiny)  # squares must not overflow
    centred = np.where(known, shifted - shifted.sum(axis=0) / count, 0.0)
    spread = np.sqrt(np.sum(centred**2, axis=0) / count)
    return centred / np.where(spread > 0, spread, 1.0)


def robust_spread(residuals: Array) -> float:
    """The standard deviation that the median size implies."""
    return _MAD_TO_SPREAD * float(np.median(np.abs(residuals)))


def least_squares(features: Array, targets: Array, weights: Array | None = None) -> Array:
    """The coefficients. A trace of ridge lets features repeat each other, or be zero."""
    weighted = features if weights is None else features * weights[:, None]
    gram = weighted.T @ features
    gram[np.diag_indices_from(gram)] += 1e-11 * gram.diagonal() + 1e-30
    return np.asarray(np.linalg.solve(gram, weighted.T @ targets), dtype=np.float64)


def robust_weights(features: Array, target: Array, rounds: int = 4, least_spread: float = 1e-9) -> Array:
    """The weights of the rows under Cauchy's redescending loss, by iteratively reweighted least squares."""
    weights = np.ones(len(target))
    for _ in range(rounds):
        residuals = target - features @ least_squares(features, target, weights)
        weights = 1 / (1 + (residuals / (_CAUCHY_WIDTH * max(robust_spread(residuals), least_spread))) ** 2)
    return weights


def with_constant(*tables: Array) -> Array:
    return np.column_stack([*tables, np.ones(len(tables[0]))])
