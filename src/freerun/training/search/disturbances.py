"""Deciding whether a log needs a disturbance model, and fitting it in turns with the plant.

Under feedback it always does, since a held-out free run would reward the controller's inverse. Otherwise the pilots
train with and without it, and compete on forecasts of held-out data: where the errors are the model's own, as in a
laboratory, whitening them only costs accuracy.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from freerun.models.disturbance import Disturbance
from freerun.training.estimation.candidate import Candidate, Task
from freerun.training.estimation.disturbance import fit_disturbance
from freerun.training.estimation.held_out import as_table, free_run_errors
from freerun.training.estimation.whitening import Whitener
from freerun.training.folds import all_of
from freerun.training.search.baselines import long_regression
from freerun.training.search.choices import Networks
from freerun.training.search.scoring import Score, is_better
from freerun.training.search.screening import response_times
from freerun.training.search.selection import best_first, best_sound
from freerun.training.search.trials import Entry, Pool, judged_on

_WINDOW, _BETWEEN_WINDOWS = 200, 50  # rows that are forecast, and rows that are then measured


def piloted_with_disturbance(empty: Pool, networks: Networks, pilot: Callable[[Pool], Pool]) -> Pool:
    """A pool whose pilots have trained, and whose task has a disturbance if the log needs one."""
    task = empty.task
    if task.horizon or task.clock.expired():  # a model that is trained to predict has its own noise model
        return pilot(empty)
    if networks.screening.controlled:
        disturbance = _unexplained_by(long_regression(networks, task).begin(empty.data, task), empty)
        return _refined(pilot(empty.anew(replace(task, disturbance=disturbance))))
    plain = pilot(empty)
    disturbance = _unexplained_by(_first_candidate(_best(plain)), plain)
    if disturbance is None or task.clock.expired():
        return plain
    whitened = _refined(pilot(plain.anew(replace(task, disturbance=disturbance))))
    if not task.clock.expired() and _forecasts_better(whitened, plain):
        return whitened
    plain.spent = whitened.spent
    return plain


def refitted_task(pool: Pool, candidate: Candidate) -> Task:
    """With the disturbance that this candidate leaves, if the task has one at all."""
    if pool.task.disturbance is None:
        return pool.task
    return replace(pool.task, disturbance=_unexplained_by(candidate, pool) or pool.task.disturbance)


def _unexplained_by(candidate: Candidate, pool: Pool) -> Disturbance | None:
    errors, cells = free_run_errors(candidate, pool.data, pool.task, all_of(pool.data, candidate.recipe.history))
    return fit_disturbance(errors, cells, len(pool.data.outputs), candidate.recipe.integrating)


def _best(pool: Pool) -> Entry:
    entries = [entry for recipe, entry in pool.entries.items() if pool.may_win(recipe)] or list(pool.entries.values())
    return best_sound(pool, entries) or best_first(pool, entries)[0]


def _first_candidate(entry: Entry) -> Candidate:
    return next(iter(entry.trials.values())).candidate


def _refined(pool: Pool) -> Pool:
    """The second turn: the disturbance, and the plant's time constants, as the best pilots show them."""
    if pool.task.disturbance is None:
        return pool
    stable = [entry for recipe, entry in pool.entries.items() if recipe.linear and not recipe.integrating]
    times = response_times(_first_candidate(best_first(pool, stable)[0]).member, pool.data)
    return pool.rescored(replace(refitted_task(pool, _first_candidate(_best(pool))), time_constants=times))


def _forecasts_better(whitened: Pool, plain: Pool) -> bool:
    disturbance = whitened.task.disturbance
    with_it, without = _forecast_score(whitened, disturbance), _forecast_score(plain, None)
    return is_better(with_it, without, whitened.task.time_constant)


def _forecast_score(pool: Pool, disturbance: Disturbance | None) -> Score:
    """Of the best entry, over windows of the held-out stretches. A disturbance may learn from the rows between."""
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
