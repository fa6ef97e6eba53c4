"""Fitting a disturbance model to a plant model's free-run errors, by maximum likelihood.

It is a structural time-series model (Harvey, 1989). Each output has white noise, a level that starts anew in each
experiment and may wander, and an autoregressive part for coloured noise and for a load seen through the plant's lags.
On an integrating output the wandering and the colour act on the rate, since a constant load then gives a ramp.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares

from freerun.arrays import Array
from freerun.models.disturbance import Disturbance
from freerun.training.estimation.whitening import Cells, Whitener

_COLOUR_ORDER = 3  # a first-order load behind a second-order plant
_MOST_CELLS = 6000
_FEWEST_CELLS = 30
_LOG_RATIO_LIMIT = 22.0  # of any variance to the sensor's
_CORRELATION_LIMIT = 4.5  # its tanh is the largest partial autocorrelation
_EVALUATIONS = 15
_FORGETTING = 300  # samples in which a level takes up a lasting error, at the latest


@dataclass(frozen=True)
class _Shape:
    """One output's model, with the sensor's variance as the unit."""

    integrating: bool
    offset: float  # the variance of the level at an experiment's start
    wander: float = 0.0
    colour: float = 0.0
    correlations: tuple[float, ...] = ()  # partial autocorrelations, which keep the coloured part stationary

    def matrices(self) -> tuple[Array, Array, Array]:
        """The transition, the process noise and the initial covariance."""
        weights, covariances = _autoregression(np.array(self.correlations))
        first, count = 1 + self.integrating, len(weights)
        transition, process, initial = np.zeros((3, first + count, first + count))
        transition[range(first), range(first)] = 1.0
        process[first - 1, first - 1] = self.wander
        initial[0, 0] = self.offset
        if count:
            transition[first, first:] = weights
            transition[range(first + 1, first + count), range(first, first + count - 1)] = 1.0
            process[first, first] = self.colour
            lags = np.abs(np.subtract.outer(range(count), range(count)))
            initial[first:, first:] = self.colour * covariances[lags]
        if self.integrating:
            transition[0, 1 : first + 1] = 1.0
            initial[1, 1] = self.wander * _FORGETTING
            return transition, process, initial
        # The first state must be all that is added to the output, so the colour joins the level there.
        total, apart = np.eye(first + count), np.eye(first + count)
        total[0, first : first + 1], apart[0, first : first + 1] = 1.0, -1.0
        return total @ transition @ apart, total @ process @ total.T, total @ initial @ total.T

    def alone(self) -> Disturbance:
        transition, process, initial = self.matrices()
        return Disturbance(transition[None], process[None], initial[None], np.ones(1))

    def offset_free(self) -> _Shape:
        """With enough wandering that a constant load leaves no lasting error."""
        weights = _autoregression(np.array(self.correlations))[0]
        slow_colour = self.colour / (1 - weights.sum()) ** 2
        slow_noise = _FORGETTING**-2 if self.integrating else 1.0
        return replace(self, wander=max(self.wander, (slow_noise + min(slow_colour, self.offset)) / _FORGETTING**2))


def _autoregression(correlations: Array) -> tuple[Array, Array]:
    """Its weights, and its autocovariances under noise of unit variance (the Levinson-Durbin recursion)."""
    weights, autocorrelations, unexplained = np.zeros(0), [1.0], 1.0
    for correlation in correlations:
        autocorrelations.append(weights @ autocorrelations[:0:-1] + correlation * unexplained)
        weights = np.append(weights - correlation * weights[::-1], correlation)
        unexplained *= 1 - correlation**2
    return weights, np.array(autocorrelations) / unexplained


class _Likelihood:
    """Of one output's errors, with the sensor's variance concentrated out."""

    def __init__(self, errors: Array, cells: Cells, integrating: bool) -> None:
        self._errors, self._cells, self._waits, self._integrating = errors, cells, cells.waits(), integrating
        self._offset_over_step = np.mean(errors**2) / (np.mean(np.diff(errors) ** 2) / 2 + 1e-300)

    def shape(self, x: Array) -> _Shape:
        """x holds the logarithm of the wandering, then that of the colour, then the colour's correlations."""
        wander, colour = np.exp(np.r_[x[:2], -np.inf, -np.inf][:2])
        offset = self._offset_over_step * (1 + wander + colour)
        return _Shape(self._integrating, offset, wander, colour, tuple(np.tanh(x[2:])))

    def _standardised(self, shape: _Shape) -> tuple[Array, float]:
        whitener = Whitener(shape.alone(), self._cells, self._waits)
        innovations = whitener.innovations(self._errors) / np.sqrt(whitener.variances.min())
        return innovations, float(np.exp(np.log(whitener.variances).mean() / 2))

    def residuals(self, x: Array) -> Array:
        """Their sum of squares falls as the likelihood rises."""
        innovations, mean_spread = self._standardised(self.shape(x))
        return innovations * mean_spread

    def sensor_variance(self, shape: _Shape) -> float:
        return float(np.mean(self._standardised(shape)[0] ** 2)) + 1e-24

    def maximised(self, *starts: list[float]) -> Array:
        x = min(map(np.array, starts), key=lambda start: np.sum(self.residuals(start) ** 2))
        if not len(x):
            return x
        limits = np.where(np.arange(len(x)) < 2, _LOG_RATIO_LIMIT, _CORRELATION_LIMIT)
        unit = np.linalg.norm(self.residuals(x)) + 1e-300
        return least_squares(
            lambda x: self.residuals(x) / unit, x, bounds=(-limits, limits), diff_step=1e-5, ftol=1e-4, gtol=None,
            max_nfev=_EVALUATIONS,
        ).x  # fmt: skip

    def schwarz(self, squares: float, n_parameters: int) -> float:
        count = len(self._errors)
        return float(count * np.log(squares + 1e-300) + n_parameters * np.log(count))


def _fitted(errors: Array, cells: Cells, integrating: bool) -> tuple[_Shape, float, bool]:
    """The shape that Schwarz's criterion prefers, the sensor's variance, and whether white noise would not do."""
    if len(errors) < _FEWEST_CELLS or not np.diff(errors).any():
        return _Shape(integrating, 1.0), float(np.mean(np.r_[errors, 1e-12] ** 2)), False
    likelihood = _Likelihood(errors, cells, integrating)
    colours = [[1.0, 0.01, 0.01], [2.5, 0.01, 0.01], [2.5, -1.0, 0.01], [3.5, -2.0, 0.5]]
    level = likelihood.maximised([-14.0], [-8.0], [-3.0], [2.0])
    starts = [[min(level[0], size) - 4, size, *colour] for colour in colours for size in (-9.0, -5.0, -1.0, 3.0, 9.0)]
    options = [np.zeros(0), level, likelihood.maximised(*np.clip(starts, -20, 20).tolist())]
    criteria = [likelihood.schwarz(np.sum(likelihood.residuals(x) ** 2), 1 + len(x)) for x in options]
    shape = likelihood.shape(options[int(np.argmin(criteria))])
    white = likelihood.schwarz(np.sum((errors - errors.mean()) ** 2), 1)
    return shape, likelihood.sensor_variance(shape), min(criteria) < white


def fit_disturbance(errors: Array, cells: Cells, n_outputs: int, integrating: tuple[int, ...]) -> Disturbance | None:
    """From the errors at these cells. None if every output's are white noise."""
    fits = []
    for output in range(n_outputs):
        own = np.flatnonzero(cells.outputs == output)[:_MOST_CELLS]
        alone = Cells(cells.rows[own], np.zeros(len(own), dtype=np.int64), cells.segments[own])
        fits.append(_fitted(errors[own], alone, output in integrating))
    shapes, variances, needed = zip(*fits, strict=True)
    if not any(needed):
        return None
    each = [shape.offset_free().matrices() for shape in shapes]
    order = max(len(matrices[0]) for matrices in each)
    transition, process, initial = (
        np.array([np.pad(matrix, (0, order - len(matrix))) for matrix in kind]) for kind in zip(*each, strict=True)
    )
    sensor = np.array(variances)
    return Disturbance(transition, process * sensor[:, None, None], initial * sensor[:, None, None], sensor)
