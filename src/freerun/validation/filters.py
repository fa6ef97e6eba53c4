"""The two linear filters that the verdict needs. Importing scipy.signal for them would take half a second."""

import numba
import numpy as np

from freerun.arrays import Array
from freerun.jit import kernel, reads, writes


def moving_average(weights: Array, signals: Array) -> Array:
    """Filter each column by these weights on lags 0, 1, ..., from rest at zero."""
    return np.apply_along_axis(lambda signal: np.convolve(weights, signal), 0, signals)[: len(signals)]


def first_order_lag(pole: float, signals: Array) -> Array:
    """Filter each column by a lag with this pole and a gain of 1, from rest at zero."""
    lagged = np.empty(signals.shape)
    _lag(pole, np.ascontiguousarray(signals), lagged)
    return lagged


@kernel(numba.float64, reads("float64", 2), writes("float64", 2), fastmath=False)
def _lag(pole: float, signals: Array, lagged: Array) -> None:
    for column in range(signals.shape[1]):
        level = 0.0
        for row in range(signals.shape[0]):
            level = pole * level + (1 - pole) * signals[row, column]
            lagged[row, column] = level
