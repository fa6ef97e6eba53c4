"""Finding the best minimum of the physics: starts around the guesses, until several agree."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from freerun.equations.integrator import Sampling
from freerun.models.equations.unfitted import check_finite, local_behaviour
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Task
from freerun.training.estimation.equations.form import form_of
from freerun.training.estimation.equations.probing import Windows, inputs_at
from freerun.training.estimation.equations.recipe import EquationRecipe
from freerun.training.estimation.equations.setting import Setting
from freerun.training.estimation.equations.shooting import (
    RUNG,
    Climb,
    Waypoint,
    climb,
    made_stable,
    shortest_window,
    stretches,
)
from freerun.training.estimation.held_out import WORST
from freerun.training.estimation.problem import rms
from freerun.training.search.trials import Pool

_SCATTER = 10.0  # the factor by which a guess may be off
_BATCH = 8  # starts that run side by side. It is fixed, so that the result does not depend on the cores
_AGREEING, _AGREEMENT = 3, 1.01
_CHEAP = 60_000  # starts times rows
_MOST_STARTS = 32  # at normal effort
_MOST_SUBSTEPS = 300  # a scattered start that needs more is not worth its cost
_FAIR = 0.3  # of the outputs' spread: physics with less error shows whether the plant is stable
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


def _check_guesses(recipe: EquationRecipe, data: Dataset, window: int, everywhere: bool = False) -> None:
    setting, rows, candidate = recipe.setting, data.rows_after(0)[::window], recipe.candidate()
    form = form_of(candidate)
    x = form.resting_starts(data, rows)[:, :-3] * recipe.typical[1]
    rates, outputs, _ = local_behaviour(
        setting.system, form.numbers_for(candidate.parameters), x, inputs_at(data, rows)
    )
    values = np.hstack([rates, outputs])
    fails = ~np.isfinite(values).all(axis=1)
    if fails.all() or (everywhere and fails.any()):
        check_finite(setting.system, setting.output_names, values[fails], x[fails])


def _attempt(recipe: EquationRecipe, data: Dataset, task: Task, number: int, known: list[Waypoint]) -> Climb | None:
    """Some starts leave the shortest windows out, in which a noisy log may say too little."""
    window = shortest_window(data, recipe.setting.system.n_states)
    if number and form_of(made_stable(recipe.candidate(), data, window)).recipe.sampling.substeps > _MOST_SUBSTEPS:
        return None
    return climb(recipe.candidate(), data, task, (0, 1, 0, 2)[number % 4], known)


class Restarts:
    """`other_delays` are tried in half of the starts, if they differ by much of a short window."""

    def __init__(self, first: EquationRecipe, other_delays: Sampling, pool: Pool, seed: int) -> None:
        self._first, self._pool, self._seed, self._data = first, pool, seed, pool.folds[0].train
        shift = max(np.subtract(other_delays.delays, first.sampling.delays), default=0)
        is_far = 4 * shift > shortest_window(self._data, first.setting.system.n_states)
        self._samplings = first.sampling, other_delays if is_far else first.sampling
        self.best = climb(first.candidate(), self._data, pool.task, 0, [])
        self.count, self._agreeing, self._known = 1, 1, list(self.best.path)
        self._spent = self.best.candidate.work

    def run(self, work: float) -> None:
        pool, task = self._pool, self._pool.task
        while self._spent < work and self.count < _MOST_STARTS * task.effort and not self._is_settled():
            numbers = range(self.count, self.count + _BATCH)
            jobs = [(self._start(number), self._data, task, number, list(self._known)) for number in numbers]
            for found in filter(None, pool.workers.map(_attempt, jobs)):
                self._take_in(found)
            self.count += _BATCH
        pool.spent += self._spent
        if self.best.path[-1].error > WORST:  # no start got through, so say where the guesses fail
            window = shortest_window(self._data, self._first.setting.system.n_states)
            _check_guesses(self._first, self._data, window, everywhere=True)

    def with_networks(self) -> Climb:
        """The better of the best start and one with all networks, which may make a plant stable or unstable."""
        first, task, best = self._first, self._pool.task, self.best
        terms = tuple(range(len(first.setting.system.terms)))
        if terms == first.terms or task.clock.expired() or (best.horizon is None and best.path[-1].error < _FAIR):
            return best
        window = RUNG * shortest_window(self._data, first.setting.system.n_states)
        stable = form_of(made_stable(first.candidate(), self._data, window)).recipe
        recipe = replace(stable, terms=terms, seed=(self._seed,), networks_first=True, first_horizon=window)
        begun = recipe.begin(stretches(self._data, window, recipe.n_weights), task)
        found = climb(begun, self._data, task, 1, [])
        new, old = self._errors(found)
        return found if new < old else best

    def _start(self, number: int) -> EquationRecipe:
        """After the first batch, every other start lies around the best minimum, whose neighbour the truth often is."""
        around = self.best.path[-1].coordinates if number > _BATCH and number % 2 else self._first.coordinates
        any_sign = number % 2 == 0 and self.best.path[-1].error > _FAIR  # a divisor cannot pass through zero
        random = np.random.default_rng([self._seed, number])
        scattered = self._first.setting.chart.scattered(around, _SCATTER, random, any_sign)
        return replace(self._first, coordinates=scattered, sampling=self._samplings[number % 4 in (1, 2)])

    def _is_settled(self) -> bool:
        """A wrong minimum can draw most starts, so unless it leaves only white noise, more are tried if cheap."""
        if self._pool.task.clock.expired() or not len(self._first.coordinates):
            return True
        if self._first.setting.system.terms and self.count > _BATCH and self.best.path[-1].error > _FAIR:
            return True  # what is missing is the networks
        if self._agreeing < _AGREEING:
            return False
        return (
            self.count * self._data.n_rows > _CHEAP * self._pool.task.effort
            or self._windows(self.best, self.best.horizon).is_white()
        )

    def _take_in(self, found: Climb) -> None:
        self._spent += found.candidate.work
        if not found.is_complete:
            self._agreeing += any(map(found.path[-1].meets, self.best.path))
            return
        self._known += found.path
        new, old = self._errors(found)
        self._agreeing = 1 if new * _AGREEMENT < old else self._agreeing + (new < old * _AGREEMENT)
        self.best = found if new < old else self.best

    def _windows(self, found: Climb, horizon: int | None) -> Windows:
        part = stretches(self._data, horizon, self._first.n_weights)
        return Windows(found.candidate, part, replace(self._pool.task, horizon=None), horizon)

    def _errors(self, found: Climb) -> list[float]:
        """Its and the best start's, on the longest windows that suit both."""
        horizon = min(found.horizon, self.best.horizon, key=lambda horizon: horizon or np.inf)
        return [self._error(each, horizon) + _EXACT for each in (found, self.best)]

    def _error(self, found: Climb, horizon: int | None) -> float:
        return found.path[-1].error if found.horizon == horizon else rms(self._windows(found, horizon).residuals)
