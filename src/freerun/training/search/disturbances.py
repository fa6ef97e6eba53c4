"""Deciding whether a log needs a disturbance model, and fitting it in turns with the plant.

Under feedback it always does, since a held-out free run would reward the controller's inverse. Otherwise the errors
must last, and the pilots then train with and without it and compete on forecasts of held-out data. Where the errors
are the model's own, as in a laboratory, whitening them only costs accuracy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_banded

from freerun.arrays import Array
from freerun.models.disturbance import Disturbance
from freerun.training.estimation.candidate import Candidate, Task
from freerun.training.estimation.disturbance import fit_disturbance
from freerun.training.estimation.held_out import as_table, free_run_errors
from freerun.training.estimation.whitening import Whitener
from freerun.training.folds import all_of
from freerun.training.search.baselines import long_regression
from freerun.training.search.choices import Networks
from freerun.training.search.scoring import Score, is_better
from freerun.training.search.screening import Outputs, response_times
from freerun.training.search.selection import best_first, best_sound, of_one_kind, simplest_of_the_best
from freerun.training.search.trials import Entry, Pool, judged_on

_WINDOW, _BETWEEN_WINDOWS = 200, 50  # rows that are forecast, and rows that are then measured
_POLES = np.exp(-1 / np.array([2.0, 5.0, 12.0, 30.0, 80.0, 300.0]))
_MOST_CORRECTED = 5  # inputs
_AS_WELL, _MUCH = 1.5, 0.25  # ratios of errors; pilots have only trained briefly, so the first is generous
_LASTING = 0.95  # a disturbance that removes less of a forecast's error is not worth training with
_DECISIVE = 0.85  # and one that removes this much needs no test


def piloted_with_disturbance(empty: Pool, networks: Networks, pilot: Callable[[Pool], Pool]) -> Pool:
    """A pool whose pilots have trained, and whose task has a disturbance if the log needs one."""
    task = empty.task
    if task.horizon or task.clock.expired():  # a model that is trained to predict has its own noise model
        return pilot(empty)

    def from_regression() -> Disturbance | None:
        return _unexplained_by(long_regression(networks, task).begin(empty.data, task), empty)

    if task.controlled:
        return _refined(pilot(empty.anew(replace(task, disturbance=from_regression()))), networks)
    plain, several = pilot(empty), len(empty.data.spans) > 1
    without = _forecast_score(plain, None)
    disturbance = _unexplained_by(_best(plain).first_candidate, plain)
    lasts = disturbance is not None and _forecast_score(plain, disturbance).error < _LASTING * without.error
    if several:  # the best may hide their offsets in a slow mode, which a regression about their means does not have
        disturbance = from_regression() or disturbance
    if disturbance is None or not (lasts or several) or task.clock.expired():
        return plain
    whitened = _refined(pilot(plain.anew(replace(task, disturbance=disturbance))), networks)
    if _is_needed(whitened, without, lasts):
        return whitened
    plain.spent = whitened.spent
    return plain


def _is_needed(whitened: Pool, without: Score, errors_last: bool) -> bool:
    """A disturbance is needed if it forecasts better, or as well with a plant that does not mimic it."""
    time, with_it = whitened.task.time_constant, _forecast_score(whitened, whitened.task.disturbance)
    if errors_last and (with_it.error < _DECISIVE * without.error or is_better(with_it, without, time)):
        return True
    return with_it.error < _AS_WELL * without.error and with_it.error < _MUCH * _forecast_score(whitened, None).error


def refitted_task(pool: Pool, candidate: Candidate) -> Task:
    """Give the task the disturbance that this candidate leaves, if the task has one at all."""
    if pool.task.disturbance is None:
        return pool.task
    return replace(pool.task, disturbance=_unexplained_by(candidate, pool) or pool.task.disturbance)


def _unexplained_by(candidate: Candidate, pool: Pool) -> Disturbance | None:
    data, integrating = pool.data, candidate.recipe.integrating
    stretches = all_of(data, candidate.recipe.history)
    errors, cells = free_run_errors(candidate, data, pool.task, stretches)
    rows = stretches.stepped_rows
    filtered = _through_lags(data.u[rows][:, list(pool.task.controlled[:_MOST_CORRECTED])])
    regressors = []
    for output in range(len(data.outputs)):
        own = cells.outputs == output
        columns = np.column_stack([filtered, np.ones(len(rows))]).cumsum(axis=0) if output in integrating else filtered
        response = data.y[cells.rows[own], output] - errors[own]
        columns = columns[np.searchsorted(rows, cells.rows[own])]
        regressors.append(np.column_stack([columns, response]) if filtered.size else columns)
    return fit_disturbance(errors, cells, regressors, integrating, several=len(data.spans) > 1)


def _through_lags(u: Array) -> Array:
    """Responses whose sums can mimic most plants. None reads the present input, which a controller has just set."""
    if not u.size:
        return u
    delayed = [np.vstack([np.zeros((lag, u.shape[1])), u - u[0]])[: len(u)] for lag in (1, 2, 3)]
    bands = (np.repeat([[1.0], [-pole]], len(u), axis=1) for pole in _POLES)
    return np.hstack([*delayed, *(solve_banded((1, 0), band, delayed[0]) for band in bands)])


def _best(pool: Pool, kinds: Sequence[Outputs] = ()) -> Entry:
    entries = [entry for recipe, entry in pool.entries.items() if pool.may_win(recipe)] or list(pool.entries.values())
    entries = of_one_kind(pool, entries, kinds)
    return best_sound(pool, entries) or best_first(pool, entries)[0]


def _refined(pool: Pool, networks: Networks) -> Pool:
    """The second turn: the disturbance, and the plant's time constants, as the best pilots show them."""
    if pool.task.disturbance is None:
        return pool
    stable = [entry for recipe, entry in pool.entries.items() if recipe.linear and not recipe.integrating]
    stable = [entry for entry in stable if not entry.recipe.closed_form] or stable
    times = response_times(simplest_of_the_best(best_first(pool, stable)).first_candidate.member, pool.data)
    best = _best(pool, networks.integrating_sets(replace(pool.task, time_constants=times)))
    return pool.rescored(replace(refitted_task(pool, best.first_candidate), time_constants=times))


def _forecast_score(pool: Pool, disturbance: Disturbance | None) -> Score:
    """Score the best entry over windows of the held-out stretches. A disturbance may learn from the rows between."""
    scores = []
    for number, trial in sorted(_best(pool).trials.items()):
        data, stretches = pool.folds[number].train, judged_on(pool.folds[number])
        errors, cells = free_run_errors(trial.candidate, data, pool.task, stretches)
        late = cells.rows - stretches.scored[cells.segments]
        seen = (late < 0) | (late % (_WINDOW + _BETWEEN_WINDOWS) >= _WINDOW)
        if disturbance:
            errors = Whitener(disturbance, cells).forecast_errors(errors, seen)
        table = as_table(np.where(seen, np.nan, errors), cells, stretches, len(data.outputs))
        scores.append(Score.of(table[~np.isnan(table).all(axis=1)]))
    return Score.joined(scores)
