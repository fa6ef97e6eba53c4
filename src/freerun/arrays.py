"""The kinds of array that every layer passes around."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


def rows_of(spans: Indices) -> Indices:
    """Every row of each (first, end) pair, one span after another."""
    lengths = spans[:, 1] - spans[:, 0]
    return np.arange(lengths.sum()) + np.repeat(spans[:, 0] - (lengths.cumsum() - lengths), lengths)
