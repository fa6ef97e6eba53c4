"""Readings of a sensor that has stopped measuring: a logger's code, a dropout, a value that sticks.

These may fill any share of a log, so a predictor cannot be trusted to show them. They show by not being continuous
with the live readings, in value or in time.
"""

from __future__ import annotations

import numpy as np
from scipy.ndimage import minimum_filter1d

from freerun.arrays import Array, Mask
from freerun.diagnosis.regression import Rows, sampled

_APART = 10.0  # times the range of all other values
_MOST_CODES, _MOST_WILD, _FEW_LEVELS = 4, 200, 5  # distinct values
_SHORTEST_RUN, _LONGEST_BURST, _LONG_RUN = 3, 6, 20
_BESIDE = 8  # live rows that a run is compared with
_JUMP = 3.0  # times the largest of their steps
_DRIVEN = 0.5  # of an input's spread


def resolution(signal: Array) -> float:
    """The smallest difference between two values, or 0 for a constant."""
    values = np.unique(signal[~np.isnan(signal)])
    return float(np.diff(values).min()) if len(values) > 1 else 0.0


def isolated_values(signal: Array) -> Mask:
    """The rows that lie far from all others: a few values, however often they occur, or any that come in bursts."""
    quarters = signal / 4  # no difference may overflow
    values = np.unique(quarters[~np.isnan(signal)])
    wild = _beyond_a_gap(quarters, values, min(len(values) // 5, _MOST_WILD))
    lasting = minimum_filter1d(wild, _LONGEST_BURST + 1, mode="constant")  # such as a step's plateau, with its noise
    return _beyond_a_gap(quarters, values, _MOST_CODES) | (wild & ~lasting.any())


def _beyond_a_gap(signal: Array, values: Array, most: int) -> Mask:
    """The rows of as many of the signal's ascending `values` as lie far from the rest, up to `most`."""
    apart = _APART if len(values) > _FEW_LEVELS else _APART**2  # a few levels can lie close together by chance
    most = min(most, (len(values) - 1) // 2)
    if most < 1:
        return np.zeros(len(signal), bool)
    # Each row of the tables is a number of values cut off below, and each column a number cut off above.
    lows, highs = values[: most + 1, None], values[::-1][None, : most + 1]
    gaps = np.minimum(np.diff(lows, axis=0, prepend=-np.inf), -np.diff(highs, axis=1, prepend=np.inf))
    counts = np.add.outer(np.arange(most + 1), np.arange(most + 1))
    counts[(gaps / apart <= highs - lows) | (counts > most)] = 0
    below, above = np.unravel_index(counts.argmax(), counts.shape)
    return (signal < lows[below, 0]) | (signal > highs[0, above])


def dead_runs(y: Array, u: Array, firsts: Rows) -> tuple[Mask, Mask]:
    """The rows in which one output repeats a value that the plant did not hold. The inputs are standardised.

    First come the runs that show by a jump, and then those in which the sensor's noise ceases.

    A plant glides into a limit or a rest, and out again. A dropout jumps at most of its edges. A sensor that sticks
    does so at no special level while the inputs move on, and it loses its noise or ends with a jump.
    """
    rows, dead = np.flatnonzero(~np.isnan(y)), np.zeros(len(y), bool)
    steps = np.where(firsts[rows[1:]] == firsts[rows[:-1]], np.diff(y[rows]), np.nan)
    edges = np.flatnonzero(np.diff(np.r_[False, steps == 0, False])).reshape(-1, 2)
    starts, ends = edges[np.diff(edges)[:, 0] >= _SHORTEST_RUN - 1].T  # the first and the last of each run
    if not len(starts):
        return dead, dead
    padded, outward = np.pad(steps, _BESIDE + 1, constant_values=np.nan), np.arange(_BESIDE + 1)
    before, after = padded[starts[:, None] + _BESIDE - outward], padded[ends[:, None] + _BESIDE + 1 + outward]
    values = y[rows[starts]]
    level = np.unique(values, return_inverse=True)[1]
    # The last rows do not count: a move there may be what ends a rest.
    is_driven = _inputs_move(u, rows[starts], rows[(starts + 3 * ends) // 4])

    jumps_in, jumps_out = _jumps(before), _jumps(after)
    jumps = np.bincount(level, jumps_in) + np.bincount(level, jumps_out)
    sides = np.bincount(level, ~np.isnan(before[:, 0])) + np.bincount(level, ~np.isnan(after[:, 0]))
    drops_out = (2 * jumps > sides)[level] & ((jumps > 1)[level] | is_driven | jumps_in)

    is_long = ends - starts >= _LONG_RUN
    is_unique = is_long & (np.bincount(level, is_long) == 1)[level]
    low, high = np.quantile(y[rows[sampled(np.flatnonzero(np.r_[True, steps != 0]))]], [0.005, 0.995])
    loses_noise = (low < values) & (values < high) & _is_live(before) & _is_noisy(steps)
    sticks, runs = is_unique & is_driven, np.column_stack([rows[starts], rows[ends]])
    return _rows_of(runs[drops_out | (sticks & jumps_out)], y), _rows_of(runs[sticks & loses_noise], y)


def _rows_of(runs: Rows, y: Array) -> Mask:
    covered = np.zeros(len(y), bool)
    for first, last in runs:
        covered[first : last + 1] = True
    return covered & ~np.isnan(y)


def _inputs_move(u: Array, starts: Rows, stops: Rows) -> Mask:
    """Whether any input moves by more than a jitter in each stretch. A series without inputs is always driven."""
    if not u.shape[1]:
        return np.ones(len(starts), bool)
    bounds = np.column_stack([starts, stops]).ravel()
    return ((np.maximum.reduceat(u, bounds) - np.minimum.reduceat(u, bounds))[::2]).max(axis=1) > _DRIVEN


def _is_live(steps: Array) -> Mask:
    return np.count_nonzero(np.abs(steps[:, 1:]) > 0, axis=1) >= 0.6 * _BESIDE


def _jumps(steps: Array) -> Mask:
    """Whether the first step, which leaves the run, dwarfs the live steps that follow it."""
    return _is_live(steps) & (np.abs(steps[:, 0]) > _JUMP * np.nan_to_num(np.abs(steps[:, 1:])).max(axis=1))


def _is_noisy(steps: Array) -> bool:
    """Whether the sensor hardly ever rests, and has noise: high differences then change sign in most rows."""
    bends = np.diff(steps[np.abs(steps) > 0], 4)
    runs_begun = np.count_nonzero((steps[1:] == 0) & (steps[:-1] != 0))
    return bool(np.count_nonzero(bends[1:] * bends[:-1] < 0) > 0.7 * len(bends) and runs_begun < 0.2 * len(bends))
