"""Fitting a disturbance model to a plant model's free-run errors, by maximum likelihood.

It is a structural time-series model (Harvey, 1989). Each output has white noise, a level that starts anew in each
experiment and may wander, and an autoregressive part for coloured noise and for a load seen through the plant's lags.
On an integrating output the wandering and the colour act on the rate, since a constant load then gives a ramp.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares

from freerun.arrays import Array
from freerun.models.disturbance import Disturbance
from freerun.training.estimation.whitening import Cells, Whitener

# Three poles hold a first-order load behind a second-order plant.
_COLOURS = [1.0, 0.01, 0.01], [2.5, 0.01, 0.01], [2.5, -1.0, 0.01], [3.5, -2.0, 0.5], [4.0, -3.0, 1.0]  # first guesses
_COLOUR_SIZES = -9.0, -5.0, -1.0, 3.0
_MOST_CELLS = 6000
_FEWEST_CELLS = 30
_LOG_RATIO_LIMIT = 22.0  # of any variance to the sensor's
_CORRELATION_LIMIT = 5.0  # its tanh is the largest partial autocorrelation
_EVALUATIONS = 12
_RETURNS = 4  # of a wandering rate, within the rows that it is fitted to
_FORGETTING = 300  # samples in which a level takes up a lasting error, at the latest


@dataclass(frozen=True)
class _Shape:
    """One output's model, with the sensor's variance as the unit."""

    integrating: bool
    offset: float  # the variance of the level at an experiment's start
    wander: float = 0.0
    colour: float = 0.0
    correlations: tuple[float, ...] = ()  # partial autocorrelations, which keep the coloured part stationary
    memory: float = 1.0  # of a wandering rate. It returns to zero, so that the plant has the log's mean load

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
            transition[1, 1] = 1 - 1 / self.memory
            initial[1, 1] = self.wander * self.memory / 2
            return transition, process, initial
        # The first state must be all that is added to the output, so the colour joins the level there.
        total, apart = np.eye(first + count), np.eye(first + count)
        total[0, first : first + 1], apart[0, first : first + 1] = 1.0, -1.0
        return total @ transition @ apart, total @ process @ total.T, total @ initial @ total.T

    def alone(self) -> Disturbance:
        transition, process, initial = self.matrices()
        return Disturbance(transition[None], process[None], initial[None], np.ones(1))


def _autoregression(correlations: Array) -> tuple[Array, Array]:
    """Its weights, and its autocovariances under noise of unit variance (the Levinson-Durbin recursion)."""
    weights, autocorrelations, unexplained = np.zeros(0), [1.0], 1.0
    for correlation in correlations:
        autocorrelations.append(weights @ autocorrelations[:0:-1] + correlation * unexplained)
        weights = np.append(weights - correlation * weights[::-1], correlation)
        unexplained *= 1 - correlation**2
    return weights, np.array(autocorrelations) / unexplained


class _Likelihood:
    """It is that of one output's errors, with the sensor's variance and some regressors' weights concentrated out.

    The regressors stand for corrections to the plant. Without them the disturbance would take on the plant model's
    bias, and fitting the two in turns would hardly move either.
    """

    def __init__(self, errors: Array, regressors: Array, cells: Cells, integrating: bool) -> None:
        self._table, self._cells, self._waits = np.column_stack([errors, regressors]), cells, cells.waits()
        self._integrating = integrating
        self._offset_over_step = np.mean(errors**2) / (np.mean(np.diff(errors) ** 2) / 2 + 1e-300)

    def shape(self, x: Array) -> _Shape:
        """x holds the logarithm of the wandering, then that of the colour, then the colour's correlations."""
        wander, colour = np.exp(np.r_[x[:2], -np.inf, -np.inf][:2])
        offset = self._offset_over_step * (1 + wander + colour)
        return _Shape(self._integrating, offset, wander, colour, tuple(np.tanh(x[2:])), len(self._table) / _RETURNS)

    def _standardised(self, shape: _Shape) -> tuple[Array, float]:
        whitener = Whitener(shape.alone(), self._cells, self._waits)
        table = next(whitener.rows([self._table.copy()])) / np.sqrt(whitener.variances.min())
        innovations, regressors = table[:, 0], table[:, 1:]
        if regressors.size:
            gram = regressors.T @ regressors
            gram[np.diag_indices_from(gram)] += 1e-9 * gram.diagonal() + 1e-300
            innovations = innovations - regressors @ np.linalg.solve(gram, innovations @ regressors)
        return innovations, float(np.exp(np.log(whitener.variances).mean() / 2))

    def residuals(self, x: Array) -> Array:
        """Their sum of squares falls as the likelihood rises."""
        innovations, mean_spread = self._standardised(self.shape(x))
        return innovations * mean_spread

    def squares(self, x: Array) -> float:
        return float(np.sum(self.residuals(x) ** 2))

    def sensor_variance(self, shape: _Shape) -> float:
        return float(np.mean(self._standardised(shape)[0] ** 2)) + 1e-24

    def maximised(self, starts: list[list[float]], held: int = 0) -> Array:
        """Go on from the best of these starts, whose first `held` numbers stay as they are."""
        start = min(map(np.array, starts), key=self.squares)
        limits = np.where(np.arange(len(start)) < 2, _LOG_RATIO_LIMIT, _CORRELATION_LIMIT)[held:]
        unit = np.sqrt(self.squares(start)) + 1e-300
        moved = least_squares(
            lambda x: self.residuals(np.r_[start[:held], x]) / unit, start[held:].clip(0.1 - limits, limits - 0.1),
            bounds=(-limits, limits), diff_step=1e-5, ftol=1e-4, gtol=1e-12, max_nfev=_EVALUATIONS,
        ).x  # fmt: skip
        return np.r_[start[:held], moved]

    def schwarz(self, squares: float, n_parameters: int) -> float:
        count = len(self._table)
        return float(count * np.log(squares + 1e-300) + n_parameters * np.log(count))


def _fitted(errors: Array, regressors: Array, cells: Cells, integrating: bool) -> tuple[_Shape, float, bool]:
    """The shape that Schwarz's criterion prefers, the sensor's variance, and whether white noise would not do."""
    if len(errors) < _FEWEST_CELLS + 3 * regressors.shape[1] or not np.diff(errors).any():
        return _Shape(integrating, 1.0, memory=_FORGETTING), float(np.mean(np.r_[errors, 1e-12] ** 2)), False
    likelihood = _Likelihood(errors, regressors, cells, integrating)
    level = likelihood.maximised([[-14.0], [-8.0], [-3.0], [2.0]])
    coloured = likelihood.maximised([[-np.inf, size, *colour] for colour in _COLOURS for size in _COLOUR_SIZES], held=1)
    both = likelihood.maximised([[level[0] - less, *coloured[1:]] for less in (0, 3, 6, 12)])
    options = [np.zeros(0), level, coloured, both]
    criteria = [likelihood.schwarz(likelihood.squares(x), 1 + int(np.isfinite(x).sum())) for x in options]
    shape = likelihood.shape(options[int(np.argmin(criteria))])
    white = likelihood.schwarz(np.sum((errors - errors.mean()) ** 2), 1)
    return shape, likelihood.sensor_variance(shape), min(criteria) < white


def fit_disturbance(
    errors: Array, cells: Cells, regressors: Sequence[Array], integrating: tuple[int, ...], several: bool = False
) -> Disturbance | None:
    """Fit it to the errors at these cells. Each output's regressors have a row for each of its cells.

    None if every output's errors are white noise. Where there are `several` experiments, each may be as far off as
    the output's whole spread: a plant must gain nothing by explaining their levels.
    """
    fits = []
    for output, columns in enumerate(regressors):
        own = np.flatnonzero(cells.outputs == output)[:_MOST_CELLS]
        alone = Cells(cells.rows[own], np.zeros(len(own), dtype=np.int64), cells.segments[own])
        fits.append(_fitted(errors[own], columns[: len(own)], alone, output in integrating))
    shapes, variances, needed = zip(*fits, strict=True)
    if not any(needed):
        return None
    least = [float(several) / variance for variance in variances]
    each = [replace(shape, offset=max(shape.offset, s)).matrices() for shape, s in zip(shapes, least, strict=True)]
    order = max(len(matrices[0]) for matrices in each)
    transition, process, initial = (
        np.array([np.pad(matrix, (0, order - len(matrix))) for matrix in kind]) for kind in zip(*each, strict=True)
    )
    sensor = np.array(variances)
    return Disturbance(transition, process * sensor[:, None, None], initial * sensor[:, None, None], sensor)


def offset_free(disturbance: Disturbance) -> Disturbance:
    """Add enough wandering that a constant load leaves no lasting error, whether or not the log showed one.

    What is added has at most half the disturbance's own power, at any frequency above that of `_FORGETTING`.
    """
    transitions, processes = disturbance.transition.copy(), disturbance.process.copy()
    initials = disturbance.initial.copy()
    shifts, identity = np.exp(1j * np.geomspace(1 / _FORGETTING, np.pi, 12)), np.eye(disturbance.order)
    for transition, process, initial, sensor in zip(transitions, processes, initials, disturbance.sensor, strict=True):
        has_rate = disturbance.order > 1 and transition[0, 1] == 1
        if has_rate:  # a short warm-up says little of it, and a false rate would add up for ever
            transition[1, 1], initial[1, 1] = 1.0, min(initial[1, 1], process[1, 1] * _FORGETTING)
        responses, wandering = np.linalg.inv(shifts[:, None, None] * identity - transition)[:, 0], int(has_rate)
        powers = np.einsum("fi,ij,fj->f", responses, process, responses.conj()).real + sensor
        process[wandering, wandering] += (powers / np.abs(responses[:, wandering]) ** 2).min() / 2
    return Disturbance(transitions, processes, initials, disturbance.sensor)
