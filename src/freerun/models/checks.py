"""Checking the arrays that a model is made of."""

from typing import Any

import numpy as np

from freerun.arrays import Array
from freerun.data.record import as_numbers
from freerun.errors import OptionError


def frozen(label: str, values: Any, shape: tuple[int, ...], finite: bool = True) -> Array:
    """A read-only copy of `values`, which must have this shape."""
    array = as_numbers(values, label)
    if array.shape != shape and (array.size or np.prod(shape)):
        raise OptionError(f"{label} must have shape {shape}, got {array.shape}")
    if finite and not np.isfinite(array).all():
        raise OptionError(f"{label} must be finite")
    array = array.reshape(shape)
    array.flags.writeable = False
    return array
