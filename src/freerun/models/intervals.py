"""A response's interval, and what becomes of both outside the inputs that the model was trained on."""

from __future__ import annotations

import warnings

import numpy as np

from freerun.arrays import Array, Indices
from freerun.errors import ExtrapolationWarning, OptionError
from freerun.models.ensemble import Ensemble

_WORTH_A_WARNING = 0.25  # of an input's training range


def interval(model: Ensemble, u: Array, y: Array, level: float, horizons: Indices) -> tuple[Array, Array]:
    """The lower and the upper end around the response `y`."""
    if model.training is None or model.training.calibration is None:
        raise OptionError("this model has no intervals: they come from a fit that holds data out")
    width = model.training.calibration.half_widths(level, horizons) + extrapolation_widths(model, u)
    lowest, highest = (-np.inf, np.inf) if model.bounds is None else model.bounds
    return np.maximum(y - width, lowest), np.minimum(y + width, highest)


def lingering(sizes: Array, time_constant: float) -> Array:
    """Each size, or what is left of an earlier one that fades with this time constant."""
    fading = np.arange(len(sizes)) / max(time_constant, 1.0)
    with np.errstate(divide="ignore"):
        return np.exp(np.maximum.accumulate(np.log(sizes) + fading) - fading)


def _excess(model: Ensemble, u: Array) -> Array:
    """How far each input is outside its training range, over that range. One that the model ignores never is."""
    assert model.training is not None
    low, high = np.array(model.training.input_range)
    is_read = np.isin(np.arange(len(low)), [i for member in model.members for i in member.read_inputs]) & (low < high)
    return np.maximum(low - u, u - high).clip(0) / np.where(is_read, high - low, np.inf)


def warn_of_extrapolation(model: Ensemble, u: Array, stacklevel: int = 4) -> None:
    if model.training is None or not u.size:
        return
    ends = np.array([[column.min(), column.max()] for column in u.T]).T
    lows, highs = model.training.input_range
    if all(low <= least and most <= high for low, high, least, most in zip(lows, highs, *ends.tolist(), strict=True)):
        return
    excess = _excess(model, ends)
    if excess.max() > _WORTH_A_WARNING:
        end, channel = np.unravel_index(excess.argmax(), excess.shape)
        low, high = (side[channel] for side in model.training.input_range)
        warnings.warn(
            f"{model.input_names[channel]} reaches {ends[end, channel]:.4g}, but the model was trained on {low:.4g} to "
            f"{high:.4g}: its response there is a guess",
            ExtrapolationWarning,
            stacklevel=stacklevel,
        )


def extrapolation_widths(model: Ensemble, u: Array) -> Array | float:
    """What an interval gains outside the training range: (rows, outputs).

    No data bounds the error there. It allows for a slope, and a curvature, as large as the log's own.
    """
    if model.training is None or not model.training.time_constant or not u.size:
        return 0.0
    excess = lingering(_excess(model, u).max(axis=1), model.training.time_constant)
    return np.outer(excess + excess**2, np.ptp(model.training.output_range, axis=0))
