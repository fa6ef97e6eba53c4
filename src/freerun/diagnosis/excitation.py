"""Whether the inputs exercise the plant enough to tell its behaviour."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from freerun.arrays import Array
from freerun.data.record import Record
from freerun.diagnosis.regression import (
    block_means,
    changes,
    first_rows,
    held_over_gaps,
    lagged,
    least_squares,
    sampled,
    standardised,
    with_constant,
)

FEWEST_MOVES = 4
_COLLINEAR = 0.98
_BLOCKS, _ORDER = 200, 2
_SLOW_SHARE = 0.02  # of an input's spread, in the means of twentieths of the log
_UNSETTLED = 0.4  # of a step's response: what is still to come after about one time constant


def count_moves(record: Record) -> list[int]:
    """How often each input changes. A new experiment at another level counts."""
    return np.count_nonzero(np.diff(record.u, axis=0), axis=0).tolist()


def is_narrowband(signal: Array) -> bool:
    thinned = signal[:: -(-len(signal) // 2**16)]  # aliasing moves a spectral line, but keeps it a line
    if len(thinned) < 100:
        return False
    # The taper gathers a line into four bins, but hides what happens near the ends: both views must agree.
    for taper, share in ((np.hanning(len(thinned)), 0.99), (1.0, 0.75)):
        power = np.sort(np.abs(np.fft.rfft((thinned - thinned.mean()) * taper)) ** 2)
        if power[-4:].sum() <= share * power.sum():
            return False
    return True


def collinear_inputs(record: Record) -> Iterator[tuple[int, ...]]:
    """Pairs of inputs that move together, and then any larger set of which one is a sum of the others."""
    rows = sampled(np.arange(len(record)))
    u = standardised(record.u[rows])
    correlations = u.T @ u / len(u)
    varying = np.flatnonzero(correlations.diagonal()).tolist()
    pairs = [(a, b) for a, b in combinations(varying, 2) if abs(correlations[a, b]) > _COLLINEAR]
    yield from pairs
    rest = [channel for channel in varying if all(channel != second for _, second in pairs)]
    if 2 < len(rest) < len(rows) / 10:
        sizes, directions = np.linalg.eigh(correlations[np.ix_(rest, rest)])
        if sizes[0] < (1 - _COLLINEAR) / 2:
            yield tuple(channel for channel, weight in zip(rest, directions[:, 0], strict=True) if abs(weight) > 0.2)


def unsettled_outputs(record: Record) -> Iterator[int]:
    """The outputs whose steady state a log of a few steps does not reach, and does not let one extrapolate.

    An ARX model of block means gives the slowest time constant. A longer log would settle the matter, whereas
    an integrator under many moves has shown all that there is to know of it.
    """
    size = -(-len(record) // _BLOCKS)
    if not 0 < max(count_moves(record), default=0) < 2 * FEWEST_MOVES or len(record) < 20 * _ORDER:
        return
    firsts = first_rows(record)
    u = standardised(record.u)
    moves = np.flatnonzero(changes(u, firsts).any(axis=1))
    longest_hold = np.diff(np.unique(np.r_[moves, record.breaks, len(record)])).max(initial=0)
    y = block_means(standardised(held_over_gaps(record.y)), firsts, size)[0]
    u, firsts = block_means(u, firsts, size)
    rows = np.arange(len(u))
    for output, signal in enumerate(y.T):
        own = lagged(signal, rows, range(1, _ORDER + 1), firsts)
        gains = least_squares(with_constant(own, lagged(u, rows, range(_ORDER + 1), firsts)), signal)
        slowest = np.abs(np.roots(np.r_[1.0, -gains[:_ORDER]])).max(initial=0)
        if longest_hold and min(slowest, 1.0) ** (longest_hold / size) > _UNSETTLED:
            yield output


def inputs_without_slow_moves(record: Record) -> Iterator[int]:
    """Inputs whose mean never shifts although the outputs are slow: such a log shows no steady state but one."""
    if len(record) < 200:
        return
    size = len(record) // 20
    for channel, u in enumerate(standardised(record.u).T):
        keeps_its_mean = u.any() and u[: 20 * size].reshape(20, size).mean(axis=1).std() < _SLOW_SHARE
        half_period = len(u) / max(int(np.count_nonzero(np.diff(u > 0))), 1)
        if keeps_its_mean and _longest_time_constant(record) > 3 * half_period:
            yield channel


def _longest_time_constant(record: Record) -> float:
    """An output's time constant, in rows, is the mean lag of an ARX model's feedback over its leak."""
    rows, firsts, lags = sampled(np.arange(len(record))), first_rows(record), np.arange(1, 9)
    driving, longest = lagged(standardised(record.u), rows, range(4), firsts), 0.0
    for y in standardised(held_over_gaps(record.y)).T:
        own = least_squares(with_constant(lagged(y, rows, lags, firsts), driving), y[rows])[: len(lags)]
        longest = max(longest, abs(float(own @ lags)) / max(abs(1 - float(own.sum())), 1e-9))
    return longest
