"""Finding the best minimum of the physics: starts around the guesses, until several agree."""

from __future__ import annotations

from dataclasses import replace
from itertools import count

import numpy as np

from freerun.equations.integrator import Sampling
from freerun.models.equations.unfitted import check_finite, local_behaviour
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Task
from freerun.training.estimation.equations.form import form_of
from freerun.training.estimation.equations.probing import Windows, inputs_at
from freerun.training.estimation.equations.recipe import EquationRecipe
from freerun.training.estimation.equations.setting import Setting
from freerun.training.estimation.equations.shooting import Climb, climb, made_stable, shortest_window
from freerun.training.estimation.problem import rms
from freerun.training.search.trials import Pool

_SCATTER = 10.0  # the factor by which a guess may be off
_BATCH = 4  # starts that run side by side. It is fixed, so that the result does not depend on the cores
_AGREEING, _AGREEMENT = 3, 1.01
_MOST_STARTS = 32  # at normal effort
_MOST_SUBSTEPS = 300  # a scattered start that needs more is not worth its cost
_EXACT = 1e-6


def first_recipe(setting: Setting, sampling: Sampling, data: Dataset, task: Task) -> EquationRecipe:
    """At the guesses. A parameter whose guess gives no size gets the one at which it would move the outputs fully."""
    system, window = setting.system, shortest_window(data, setting.system.n_states)
    centres = np.r_[[spec.typical for _, spec in system.states], setting.numbers[system.carried]]
    typical, terms = (
        np.array([centres, np.where(centres == 0, 1.0, np.abs(centres))]),
        system.active_terms(setting.numbers),
    )
    recipe = EquationRecipe(setting, sampling, typical, np.zeros(len(setting.physics)), setting.numbers, terms)
    _check_guesses(recipe, data, window)
    runs = Windows(made_stable(recipe.candidate(), data, window), data, replace(task, horizon=None), window)
    effects = runs.effects()[: len(runs.form.free)][runs.form.is_physics] / setting.chart.slopes(recipe.coordinates)
    largest = np.zeros(len(setting.sizes))
    np.maximum.at(largest, setting.physics, effects)
    sizes = np.where(largest > 1e-30, 1 / largest.clip(1e-30), 1.0)
    return replace(recipe, setting=replace(setting, sizes=sizes))


def _check_guesses(recipe: EquationRecipe, data: Dataset, window: int) -> None:
    setting, rows, candidate = recipe.setting, data.rows_after(0)[::window], recipe.candidate()
    form = form_of(candidate)
    x = form.resting_starts(data, rows)[:, :-3] * recipe.typical[1]
    rates, outputs, _ = local_behaviour(
        setting.system, form.numbers_for(candidate.parameters), x, inputs_at(data, rows)
    )
    check_finite(setting.system, setting.output_names, np.hstack([rates, outputs]), x)


def _attempt(recipe: EquationRecipe, data: Dataset, task: Task, number: int) -> Climb | None:
    """Every other start leaves the shortest windows out, in which a noisy log may say too little."""
    window = shortest_window(data, recipe.setting.system.n_states)
    if number and form_of(made_stable(recipe.candidate(), data, window)).recipe.sampling.substeps > _MOST_SUBSTEPS:
        return None
    return climb(recipe, data, task, skipped=(0, 1, 0, 2)[number % 4])


def _errors(a: Climb, b: Climb, data: Dataset, task: Task) -> tuple[float, float]:
    """On the longest windows that suit both."""
    horizon = min(a.horizon, b.horizon, key=lambda horizon: horizon or np.inf)

    def error(each: Climb) -> float:
        if each.horizon == horizon:
            return each.error
        return rms(Windows(each.candidate, data, replace(task, horizon=None), horizon).residuals)

    return error(a) + _EXACT, error(b) + _EXACT


def best_of_restarts(
    first: EquationRecipe, other_delays: Sampling, pool: Pool, seed: int, most: float
) -> tuple[Climb, int]:
    """The best start, and how many were tried. `most` is the work that they may take."""
    data, task = pool.folds[0].train.thinned(first.fewest_rows), pool.task
    limit = 1 if task.max_iterations or not most else max(round(_MOST_STARTS * task.effort), _BATCH)

    def start(number: int) -> EquationRecipe:
        scattered = first.setting.chart.scattered(_SCATTER, np.random.default_rng([seed, number]))
        sampling = other_delays if number % 4 in (1, 2) else first.sampling
        return replace(first, coordinates=scattered if number > 1 else first.coordinates, sampling=sampling)

    best, agreeing, spent = None, 0, 0.0
    for done in count(0, _BATCH):
        jobs = [(start(number), data, task, number) for number in range(done, min(done + _BATCH, limit))]
        for found in filter(None, list(pool.workers.map(_attempt, jobs)) or ([] if best else [_attempt(*jobs[0])])):
            new, old = _errors(found, best, data, task) if best else (0.0, np.inf)
            agreeing = 1 if new * _AGREEMENT < old else agreeing + (new < old * _AGREEMENT)
            best, spent = found if new < old else best, spent + found.candidate.work
        if agreeing >= _AGREEING or done + _BATCH >= limit or spent > most or task.clock.expired():
            break
    assert best is not None
    pool.spent += spent
    return best, done + len(jobs)
