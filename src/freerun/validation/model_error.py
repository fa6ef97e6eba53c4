"""Is the free run's error the model's fault, or a disturbance's? A model error model (Ljung 1999) tells them apart.

The measurements are regressed as  y = X b + d.  X holds the model's response and smoothed inputs, with their squares,
and d is an autoregression with an offset for each experiment. Both are fitted by their prediction errors, which stays
consistent under drift and under feedback. X b is then what the inputs did to the plant, as this log shows it, and its
distance from the model's response is the model's own error.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from freerun.arrays import Array, Indices, rows_of
from freerun.diagnosis.regression import Rows, lagged, least_squares, sampled, standardised
from freerun.validation.filters import first_order_lag, moving_average
from freerun.validation.runs import Case

_ORDER = 12  # of the autoregression, which must imitate a sensor's white noise on top of drift
_TIME_CONSTANTS = (0, 3, 12, 48)  # rows
_ROWS_PER_COLUMN, _MOST_COLUMNS = 8, 80
_STRETCH, _MOST_ROWS = 6000, 30_000
_RUNAWAY = 1e100  # beyond this, squares overflow
_ROUNDS = 8
_CLEAR = 4.0  # standard errors


@dataclass(frozen=True)
class ModelError:
    """`size`, `doubt` and `response` are standard deviations within the experiments, in the output's unit."""

    size: float  # of the error that the inputs explain, less what chance alone would
    doubt: float  # of what chance alone would
    response: float  # of the model's response or of the plant's, whichever is larger
    slope: float  # of the measurements on the model's response alone; 1 for the right model
    slope_doubt: float

    @property
    def is_confirmed(self) -> bool:
        """Whether the measurements clearly follow the model's response."""
        return self.slope > _CLEAR * self.slope_doubt

    @property
    def share(self) -> float:
        """The model's own error, as a share of the response."""
        return max(self.size / self.response, _shortfall(self.slope))

    @property
    def least_share(self) -> float:
        return max((self.size - 2 * self.doubt) / self.response, _shortfall(self.slope - _CLEAR * self.slope_doubt))

    @property
    def most_share(self) -> float:
        return self.share + self.doubt / self.response


def _shortfall(slope: float) -> float:
    """Say by how much the response is too small. That still shows where a slow load leaves the rest in doubt.

    A slope below 1 proves less: a load ahead of a nonlinearity lowers it for the right model too.
    """
    return 1 - 1 / max(slope, 1.0)


def model_error(case: Case, output: int, spans: Indices | None = None) -> ModelError | None:
    """Estimate it over all experiments, or some of `case.spans`. It is None if they are too short or nothing moves."""
    rows, firsts = _stretches(case.spans if spans is None else spans)
    y, response = case.y[rows, output], case.simulation.y[rows, output]
    known = np.flatnonzero(~np.isnan(y))
    experiments = np.unique(firsts[known], return_inverse=True)[1]
    late = np.flatnonzero(np.arange(len(known)) - np.searchsorted(experiments, experiments) >= _ORDER)
    n_columns = min(len(late) // _ROWS_PER_COLUMN - _ORDER, _MOST_COLUMNS)
    if n_columns < 2 or not (np.abs(response) < _RUNAWAY).all():
        return None
    y, own = _centred(np.column_stack([y, response])[known], experiments).T
    if not (np.ptp(y) and np.ptp(own)):
        return None
    features = _features(standardised(_causes(case, rows, firsts, response)), firsts)
    features = _centred(features[known, :n_columns], experiments)
    gains, covariance = _fit(features, y, late, experiments)
    slope, variance = _fit(features[:, :1], y, late, experiments)
    features, own = _centred(features[late], experiments[late]), _centred(own[late, None], experiments[late])[:, 0]
    chance = max(float(np.sum(covariance * (features.T @ features))) / len(late), 0.0)
    plant = features @ gains
    larger = math.sqrt(max(plant.var() - chance, own.var()))
    if not larger:
        return None
    return ModelError(
        size=math.sqrt(max(np.var(plant - own) - chance, 0.0)),
        doubt=math.sqrt(chance),
        response=larger,
        slope=float(slope[0] / response.std()),
        slope_doubt=math.sqrt(abs(variance[0, 0])) / float(response.std()),
    )


def _stretches(spans: Indices) -> tuple[Rows, Rows]:
    """The scored rows, or some stretches of them, and for each the position at which its stretch starts."""
    pieces = [(row, min(row + _STRETCH, stop)) for _, start, stop in spans for row in range(start, stop, _STRETCH)]
    bounds = np.array(pieces)
    bounds = bounds[sampled(np.arange(len(bounds)), int(_MOST_ROWS / np.diff(bounds).mean()))]
    lengths = np.diff(bounds)[:, 0]
    return rows_of(bounds), np.repeat(lengths.cumsum() - lengths, lengths)


def _causes(case: Case, rows: Rows, firsts: Rows, response: Array) -> Array:
    """What reacts to the outputs may not explain its own sample, or the regression would find the controller."""
    is_direct = any(member.direct_inputs.intersection(case.feedback.inputs) for member in case.model.members)
    reacts = np.r_[is_direct, np.isin(np.arange(case.u.shape[1]), case.feedback.inputs)]
    causes = np.column_stack([response, case.u[rows]])
    return np.where(reacts, causes[np.maximum(np.arange(len(rows)) - 1, firsts)], causes)


def _features(causes: Array, firsts: Rows) -> Array:
    """The response comes first, and the columns that a short log can best do without come last."""
    smoothed = [_smoothed(causes, firsts, rows) for rows in _TIME_CONSTANTS]
    squares = [_smoothed(causes**2, firsts, rows) for rows in _TIME_CONSTANTS[:3]]
    return np.hstack([*smoothed, *squares, causes[:, :1] ** 3])


def _smoothed(signals: Array, firsts: Rows, time_constant: int) -> Array:
    """Pass the signals through a first-order lag, which is at rest where an experiment starts."""
    pole = time_constant / (time_constant + 1)
    running = first_order_lag(pole, signals)
    return running + pole ** (np.arange(len(signals)) - firsts)[:, None] * (signals - running)[firsts]


def _centred(table: Array, experiments: Rows) -> Array:
    starts = np.flatnonzero(np.diff(experiments, prepend=-1))
    lengths = np.diff(starts, append=len(table))
    return table - np.repeat(np.add.reduceat(table, starts) / lengths[:, None], lengths, axis=0)


def _fit(features: Array, y: Array, rows: Rows, experiments: Rows) -> tuple[Array, Array]:
    """The gains and their covariance. Gains and autoregression are refitted in turns, starting from pure drift."""
    whitening, table = np.array([1.0, -1.0]), np.column_stack([features, y])
    for _ in range(_ROUNDS):
        whitened = _centred(moving_average(whitening, table)[rows], experiments[rows])
        gains = least_squares(whitened[:, :-1], whitened[:, -1])
        left = _centred(lagged(y - features @ gains, rows, range(_ORDER + 1)), experiments[rows])
        whitening = np.r_[1.0, -least_squares(left[:, 1:], left[:, 0])]
    variance = float(np.mean((left @ whitening) ** 2))
    slopes = np.hstack([whitened[:, :-1], left[:, 1:]])
    scale = np.linalg.norm(slopes, axis=0) + 1e-30
    inverse = np.linalg.pinv((slopes / scale).T @ (slopes / scale), 1e-11, hermitian=True) / np.outer(scale, scale)
    return gains, variance * inverse[: len(gains), : len(gains)]
