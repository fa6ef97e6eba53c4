"""Errors of the model, of the linear baseline and of holding the last value, on the same rows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from freerun.arrays import Array, Indices
from freerun.capacity import MAX_LAG, whole_number
from freerun.errors import OptionError
from freerun.models.model import Model
from freerun.validation.runs import Case

LEVEL = 0.9  # of the intervals whose coverage is reported
_HORIZONS = (2, 5, 10, 20, 50, 100)
_FEWEST_REPEATS = 10
_PATH_ROWS = 1_000_000  # origins times steps; beyond that the origins are a random sample


@dataclass(frozen=True)
class Score:
    """`rmse` is infinite for a run that diverged. The ratios are NaN if the measurements are constant."""

    rmse: float
    spread: float  # the standard deviation of the scored measurements
    largest: float = math.nan  # of the errors' sizes; a fit does not store it

    @property
    def nrmse(self) -> float:
        return self.rmse / self.spread if self.spread else math.nan

    @property
    def fit(self) -> float:
        """It is in percent: 100 is perfect, and 0 is as good as the measurements' mean."""
        return 100 * (1 - self.nrmse)

    @property
    def r2(self) -> float:
        return 1 - self.nrmse * self.nrmse


@dataclass(frozen=True)
class Comparison:
    """One output at one horizon, where None is the free run.

    The seasonal repeat needs a season of history, so `seasonal_ratio` compares the model with it on those rows alone.
    """

    output: str
    horizon: int | None
    model: Score
    linear: Score | None
    hold: Score
    samples: int | None = None
    coverage: float | None = None  # the share of measurements inside the model's 90% intervals
    seasonal: Score | None = None
    seasonal_ratio: float | None = None  # the model's RMSE over the seasonal repeat's


@dataclass(frozen=True)
class ExperimentScore:
    """The free run of one output in one experiment, which is counted from zero, as in `record.pieces`."""

    experiment: int
    first_row: int
    output: str
    model: Score
    samples: int


class _Predictions(NamedTuple):
    """All predict the same `rows` of the log. `ages` say how many steps ahead each was predicted."""

    rows: Indices
    ages: Indices
    own: Array
    linear: Array | None
    held: Array
    seasonal: Array | None


def compare(case: Case, horizons: Iterable[int] | None) -> list[Comparison]:
    """The free run, one step and the longer horizons, for each output that has measurements."""
    longer = _longer_horizons(case, horizons)
    with ThreadPoolExecutor(1) as pool:  # a free run cannot be split, so it goes on beside the predictions
        free = pool.submit(lambda: list(_in_free_run(case)))
        predictions = list(_by_horizon(case, case.excerpt_rows, [1]))
        if longer:
            origins, count = case.excerpt_rows, max(200, _PATH_ROWS // longer[-1])
            if len(origins) > count:  # at random, because even spacing can fall in step with a periodic input
                origins = np.sort(np.random.default_rng(0).choice(origins, count, replace=False))
            predictions += _by_horizon(case, origins, longer)
        return free.result() + predictions


def by_experiment(case: Case) -> Iterator[ExperimentScore]:
    """Each experiment's free run, if there are several and inputs drive them."""
    if len(case.spans) < 2 or case.main_horizon:
        return
    numbers = np.searchsorted(case.record.breaks, case.spans[:, 0], side="right").tolist()
    for number, (first, start, stop) in zip(numbers, case.spans.tolist(), strict=True):
        pairs = zip(case.model.output_names, case.y[start:stop].T, case.simulation.y[start:stop].T, strict=True)
        for name, measured, own in pairs:
            if (rows := ~np.isnan(measured)).any():
                yield ExperimentScore(number, first, name, _score(measured[rows], own[rows]), int(rows.sum()))


def held_out(model: Model) -> list[Comparison]:
    """The scores that the fit stored, from before its final refit."""
    return [
        Comparison(
            name,
            stored.horizon,
            Score(math.inf if own is None else own, spread),
            None if linear is None else Score(linear, spread),
            Score(hold, spread),
        )
        for stored in (model.training.held_out if model.training else ())
        for name, own, linear, hold, spread in zip(
            model.output_names, stored.model, stored.linear, stored.hold, stored.spread, strict=True
        )
        if hold is not None and spread is not None
    ]


def _longer_horizons(case: Case, horizons: Iterable[int] | None) -> list[int]:
    if horizons is None:
        return [horizon for horizon in _HORIZONS if horizon <= case.longest // 2]
    listed = horizons if isinstance(horizons, Iterable) else [horizons]
    longer = sorted({whole_number("a horizon", horizon, 1, MAX_LAG) for horizon in listed} - {1})
    if longer and longer[-1] > case.longest:
        raise OptionError(f"horizon {longer[-1]} is longer than the {case.longest} rows after the warm-up")
    return longer


def _in_free_run(case: Case) -> Iterator[Comparison]:
    starts, lengths = case.spans[:, 1], np.diff([0, *case.spans[1:, 0], len(case.y)])
    origins, held = np.repeat(starts, lengths), np.repeat(case.last_measured(starts), lengths, axis=0)
    ages = np.maximum(np.arange(1, len(case.y) + 1) - origins, 1)
    linear = case.linear_simulation.y if case.linear_simulation else None
    seasonal = case.seasons_before(origins, ages)
    predictions = _Predictions(np.arange(len(ages)), ages, case.simulation.y, linear, held, seasonal)
    return _compared(case, None, case.scored_y, predictions)


def _by_horizon(case: Case, origins: Indices, horizons: Sequence[int]) -> Iterator[Comparison]:
    model, steps = case.model, horizons[-1]
    paths = case.one_step[:, None] if steps == 1 else case.paths(model, origins, steps)
    linear_paths = None if model.baseline is None else case.paths(model.baseline, origins, steps)
    held = case.held_one_step if steps == 1 else case.last_measured(origins)
    for horizon in horizons:
        ages, linear = np.array([horizon]), None if linear_paths is None else linear_paths[:, horizon - 1]
        rows = np.minimum(origins + horizon - 1, len(case.y) - 1)
        predictions = _Predictions(rows, ages, paths[:, horizon - 1], linear, held, case.seasons_before(origins, ages))
        yield from _compared(case, horizon, case.measured_at(origins, horizon), predictions)


def _compared(case: Case, horizon: int | None, measured: Array, predictions: _Predictions) -> Iterator[Comparison]:
    model, (predicted, ages, own, linear, held, seasonal) = case.model, predictions
    calibration = model.training.calibration if model.training else None
    widths = None if calibration is None else calibration.half_widths(LEVEL, ages) + case.widening[predicted]
    for output, name in enumerate(model.output_names):
        rows = ~np.isnan(measured[:, output])
        y = measured[rows, output]
        if not len(y):
            continue
        errors = np.abs(measured[:, output] - own[:, output])
        yield Comparison(
            name,
            horizon,
            _score(y, own[rows, output]),
            None if linear is None else _score(y, linear[rows, output]),
            _score(y, held[rows, output]),
            len(y),
            None if widths is None else float(np.count_nonzero(errors <= widths[:, output]) / len(y)),
            *_beside_season(y, own[rows, output], None if seasonal is None else seasonal[rows, output]),
        )


def _beside_season(y: Array, own: Array, repeated: Array | None) -> tuple[Score | None, float | None]:
    if repeated is None or (rows := ~np.isnan(repeated)).sum() < _FEWEST_REPEATS:
        return None, None
    score = _score(y[rows], repeated[rows])
    return score, rms(y[rows] - own[rows]) / score.rmse if score.rmse else None


def _score(measured: Array, predicted: Array) -> Score:
    errors, spread = measured - predicted, float(np.std(measured - measured[0]))  # exactly zero for a constant
    return Score(rms(errors), spread, float(np.abs(errors).max()))


def ahead(horizon: int | None) -> str:
    return "in free run" if horizon is None else "one step ahead" if horizon == 1 else f"{horizon} steps ahead"


def rms(values: Array) -> float:
    return math.sqrt(np.mean(np.square(values)))
