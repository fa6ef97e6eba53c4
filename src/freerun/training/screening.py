"""What one long linear regression tells of a plant: dead times, idle inputs, and outputs that may integrate."""

from __future__ import annotations

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import chdtri

from freerun.arrays import Array
from freerun.engine.wiring import Tap
from freerun.training.dataset import Dataset
from freerun.training.regression import regress

LONGEST_DEAD_TIME = 250
_ROWS, _COLUMNS = 12_000, 600
_FALSE_ALARM = 2e-4


def dead_times(data: Dataset) -> dict[int, int]:
    """An input's dead time is the most leading lags that the regression can drop without a significant loss."""
    inputs, n_outputs, data = data.varying_inputs, len(data.outputs), data.sample(rows=_ROWS)
    if not inputs:
        return {}
    longest = min(
        LONGEST_DEAD_TIME, _COLUMNS // len(inputs), data.n_rows // (12 * len(inputs)), data.typical_length // 4
    )
    own = max(1, min(longest, 12, 40 // n_outputs))
    taps = [Tap("output", j, lag) for j in range(n_outputs) for lag in range(1, own + 1)]
    taps += [Tap("input", i, lag) for i in inputs for lag in range(longest, -1, -1)]
    rows = data.rows_after(max(longest, own))
    if len(rows) < 2 * len(taps):
        return dict.fromkeys(inputs, 0)
    table = np.hstack([data.tapped(taps, rows), data.y[rows]])
    table -= table.mean(axis=0)
    gram = table.T @ table
    gram[np.diag_indices_from(gram)] += 1e-10 * len(rows)
    found, measured = {}, np.arange(len(taps), len(gram))
    for channel in inputs:
        mine = np.array([tap[:2] == ("input", channel) for tap in taps])
        order = np.r_[np.flatnonzero(~mine), np.flatnonzero(mine), measured]
        root = np.linalg.cholesky(gram[np.ix_(order, order)])[len(taps) :]
        # What each lag explains beyond all longer ones, in units of the whitened residual's variance.
        explained = solve_triangular(root[:, len(taps) :], root[:, len(taps) - longest - 1 : len(taps)], lower=True)
        scores = (explained**2).sum(axis=0)[::-1] * (len(rows) - len(taps))
        needed = scores.cumsum() > chdtri(n_outputs * np.arange(1, longest + 2), _FALSE_ALARM)
        needed |= scores > chdtri(n_outputs, _FALSE_ALARM / 10)
        if needed.any():
            first = int(needed.argmax())
            while first and scores[first - 1] > chdtri(n_outputs, 0.01):  # a response that sets in gently
                first -= 1
            found[channel] = first
    return found


def own_feedback(data: Dataset) -> Array:
    """Each output's weights on its own past, in an ARX model of that output alone: (outputs, lags)."""
    data, n_signals = data.sample(rows=_ROWS), len(data.inputs) + 1
    order = max(1, min(20, data.typical_length // 6, data.n_rows // (10 * n_signals), 100 // n_signals))
    rows, weights = data.rows_after(order), np.zeros((len(data.outputs), order))
    for output in range(len(weights) if len(rows) > order else 0):
        taps = [Tap("output", output, lag) for lag in range(1, order + 1)]
        taps += [Tap("input", i, lag) for i in data.varying_inputs for lag in range(order + 1)]
        weights[output] = regress(data.tapped(taps, rows), data.y[rows, output, None])[0][0, :order]
    return weights


def time_constants(feedback: Array) -> Array:
    """Each output's slowest, in samples: the mean lag over the leak, 1 - sum(a)."""
    mean_lags = feedback @ np.arange(1, feedback.shape[1] + 1)
    return np.abs(mean_lags) / np.maximum(np.abs(1 - feedback.sum(axis=1)), 1e-12)


def seems_unstable(feedback: Array) -> bool:
    return any(np.abs(np.roots(np.r_[1.0, -weights])).max(initial=0) > 1.005 for weights in feedback)
