"""Intervals from a model's replicates, each of which was fitted with one part of the log left out (the jackknife)."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy.special import stdtrit

from freerun.arrays import Array
from freerun.errors import OptionError
from freerun.models.ensemble import Ensemble

LEVEL = 0.9


def half_widths(model: Ensemble, quantity: Callable[[Ensemble], Array]) -> Array | float:
    """The interval lies around the model's own value of the quantity. It is NaN for a model without replicates."""
    count = len(model.replicates)
    if count < 2:
        return np.nan
    with suppress(OptionError):
        values = np.array([quantity(replicate.plant) for replicate in model.replicates])
        return stdtrit(count - 1, (1 + LEVEL) / 2) * np.sqrt((count - 1) * values.var(axis=0))
    return np.inf  # some replicate has no steady state there, so the log leaves everything open
