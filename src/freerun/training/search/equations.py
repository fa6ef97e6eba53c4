"""The space of a user's equations: the physics first, then the inputs' hold and delays, and then the networks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from freerun.training.estimation.candidate import Recipe, Task
from freerun.training.estimation.equations.form import form_of
from freerun.training.estimation.equations.observer import with_filter
from freerun.training.estimation.equations.probing import Windows
from freerun.training.estimation.equations.recipe import EquationRecipe, recipe_after
from freerun.training.estimation.equations.setting import Setting
from freerun.training.estimation.equations.shooting import RUNG, shortest_window, stretches
from freerun.training.estimation.held_out import as_table, free_run_errors
from freerun.training.estimation.whitening import Whitener
from freerun.training.runtime.budget import Stage, affordable
from freerun.training.search.ensemble import MOST_MEMBERS
from freerun.training.search.restarts import Restarts, first_recipe
from freerun.training.search.scoring import DECISIVE, PROBABLY, Score, is_better
from freerun.training.search.selection import Selection, exactly, helpful
from freerun.training.search.space import Round
from freerun.training.search.timing import Timing
from freerun.training.search.trials import Entry, Job, Pool, judged_on

_PHYSICS_ITERATIONS, _TIMING_ITERATIONS, _WINDOW_ITERATIONS = 20, 5, 15
_NETWORK_ITERATIONS = (40, 100)
_NETWORK_STARTS = 4  # at normal effort
_NO_WORSE, _COSTLY = 1.01, 1.15  # ratios of held-out errors


class EquationSpace:
    """`resumed` says that the setting's numbers are a trained model's, which then needs no restarts."""

    is_open = False
    lag = 0

    def __init__(self, setting: Setting, timing: Timing, seed: int, size: int, resumed: bool) -> None:
        self._setting, self._timing, self._seed, self._size, self._resumed = setting, timing, seed, size, resumed
        # The physics alone cannot time an input that acts only through networks, so it waits at the log's dead time.
        self._physics_timing = timing.settling(setting.system.network_inputs)
        self._plain: Pool | None = None  # the one without a disturbance
        self._allowed: set[Recipe] = set()

    def allows(self, recipe: Recipe) -> bool:
        return recipe in self._allowed

    def sample_recipe(self, task: Task) -> Recipe:
        setting, system = self._setting, self._setting.system
        coordinates, terms = np.zeros(len(setting.physics)), tuple(range(len(system.terms)))
        typical = np.ones((2, system.n_states))
        return EquationRecipe(setting, self._timing.plain, typical, coordinates, setting.numbers, terms)

    def prepared(self, pool: Pool) -> Pool:
        """Finds the physics. If no run of them can be long, the task becomes one of forecasts."""
        task, train, timing = pool.task, pool.folds[0].train, self._physics_timing
        firsts = np.unique(pool.folds[0].held_out.first)
        setting = replace(self._setting, origins=np.r_[self._setting.origins, firsts[firsts >= pool.data.total_rows]])
        self._window = shortest_window(pool.data, setting.system.n_states)
        self._guessed = first_recipe(setting, timing.plain, stretches(train, self._window, 0), task)
        restarts = Restarts(self._guessed, timing.sampling(timing.suggested), pool, self._seed)
        restarts.run(0.0 if self._resumed or task.max_iterations else pool.budget / 2)
        best, self._n_starts = restarts.with_networks(), restarts.count
        warmup = max(task.warmup, min(self._window, pool.data.typical_length // 4))
        task, noise = replace(task, horizon=best.horizon, warmup=warmup), None
        if best.horizon:
            runs = Windows(best.candidate, stretches(train, best.horizon, 0), task, best.horizon)
            noise = with_filter(runs.form.member(best.candidate.parameters), runs, task).noise
        self._fullest = recipe_after(best.candidate, noise=noise)
        self._physics = recipe_after(restarts.best.candidate, noise=noise)
        return replace(pool.anew(task), may_win=self.allows)

    def pilots(self, pool: Pool) -> list[Recipe]:
        """Each step builds on the last, so they are all trained here, and only those that may win are left."""
        entries = [self._timed(pool, self._surely_trained(pool, self._physics), self._physics_timing)]
        self._physics = recipe_after(entries[0].first_candidate)
        if self._setting.system.terms and not self._resumed:
            entries += self._with_networks(pool, entries[0])
        self._allowed |= {entry.recipe for entry in entries}
        pool.entries = {recipe: entry for recipe, entry in pool.entries.items() if recipe.linear or entry in entries}
        self._plain = self._plain if pool.task.disturbance else pool
        return []

    def kept(self, pool: Pool) -> Pool:
        """Equations are written to hold over a whole experiment, so a disturbance must not cost them that."""
        plain = self._plain
        if plain is None or pool is plain:
            return pool
        with_it, without = self._long_forecasts(pool), self._long_forecasts(plain)
        if _COSTLY * without.error < with_it.error and is_better(without, with_it, pool.task.time_constant, PROBABLY):
            return replace(plain, spent=pool.spent)
        return pool

    def _long_forecasts(self, pool: Pool) -> Score:
        """Of the best that may win, over whole held-out stretches."""
        scores = []
        for number, trial in sorted(
            pool.complete(e for r, e in pool.entries.items() if self.allows(r))[0].trials.items()
        ):
            data, held_out = pool.folds[number].train, judged_on(pool.folds[number])
            errors, cells = free_run_errors(trial.candidate, data, pool.task, held_out)
            if disturbance := pool.task.disturbance:
                errors = Whitener(disturbance, cells).forecast_errors(
                    errors, cells.rows < held_out.scored[cells.segments]
                )
            scores.append(Score.of(as_table(errors, cells, held_out, len(data.outputs))))
        return Score.joined(scores)

    @property
    def rounds(self) -> list[Round]:
        return [self._fewest_networks]

    def select(self, pool: Pool, size: int | None) -> Selection:
        physics, *networks = (entry for recipe, entry in pool.entries.items() if self.allows(recipe))
        networks, reason = (
            pool.complete(networks),
            f"The equations were fitted from {self._n_starts} start(s).",
        )
        if self._resumed:
            reason = "Training went on from a given model."
        elif networks and pool.beats(networks[0], physics):
            reason += f" Networks took the held-out error from {physics.error:.1%} to {100 * networks[0].error:.3g}%."
            if size is None:
                return Selection(helpful(pool, networks, networks[0]), networks[0], reason, MOST_MEMBERS)
            return Selection(exactly(pool, networks, networks[0], size), networks[0], reason)
        elif networks:
            reason += " No network helped on held-out data, so all are left at zero."
        return Selection(exactly(pool, [physics], physics, 1), physics, reason)

    def _timed(self, pool: Pool, entry: Entry, timing: Timing) -> Entry:
        return self._refined(pool, timing.best(pool, entry, partial(_trained, pool, iterations=_TIMING_ITERATIONS)))

    def _surely_trained(self, pool: Pool, recipe: EquationRecipe) -> Entry:
        """Even if time is up, it has a score."""
        if not _trained(pool, [recipe], _PHYSICS_ITERATIONS):
            pool.run([Job(recipe, fold, []) for fold in pool.fold_numbers], here=True)
        return pool.entries[recipe]

    def _refined(self, pool: Pool, entry: Entry) -> Entry:
        """With so many substeps that their error is lost in the parameters' standard errors."""
        candidate, recipe = entry.first_candidate, form_of(entry.first_candidate).recipe
        runs = Windows(candidate, pool.folds[0].train.thinned(recipe.fewest_rows), pool.task, pool.task.horizon)
        sampling = replace(recipe.sampling, substeps=runs.substeps(0.3 / np.sqrt(min(pool.data.n_rows, 10_000))))
        finer = recipe_after(candidate, sampling=sampling, typical=runs.typical, sweeps=runs.sweeps)
        return self._surely_trained(pool, finer)

    def _with_networks(self, pool: Pool, physics: Entry) -> list[Entry]:
        """The better of a start from the fitted physics and one from the guesses, in case those went far astray."""
        fitted = replace(self._physics, terms=tuple(range(len(self._setting.system.terms))))
        guessed = replace(fitted, coordinates=self._guessed.coordinates, networks_first=True)
        if self._fullest.terms:  # the physics alone says little of the states' sizes and speeds
            sampling = replace(fitted.sampling, substeps=self._fullest.sampling.substeps)
            guessed = replace(guessed, sampling=sampling, typical=self._fullest.typical, sweeps=self._fullest.sweeps)
            guessed = replace(guessed, first_horizon=self._fullest.first_horizon)
        kinds = [fitted, guessed] if len(fitted.coordinates) else [fitted]
        entries = pool.complete(entry for kind in kinds for entry in self._starts(pool, kind, [0]))[:1]
        if entries and (self._timing != self._physics_timing or DECISIVE * entries[0].error < physics.error):
            sampling = _recipe(self._timed(pool, entries[0], self._timing)).sampling
            if sampling != fitted.sampling:
                return self._starts(pool, replace(_recipe(entries[0]), sampling=sampling), [0]) or entries
        return entries

    def _fewest_networks(self, pool: Pool) -> list[Recipe]:
        """Gives the networks more starts, and leaves out each one without which the held-out error is no higher."""
        numbers = range(1, max(round(_NETWORK_STARTS * pool.task.effort), 2, self._size))
        for first in [entry for recipe, entry in pool.entries.items() if self.allows(recipe)][1:]:
            entries = pool.complete([first, *self._starts(pool, _recipe(first), numbers)])
            best = entries[0]
            for term in _recipe(first).terms:
                kept = tuple(other for other in _recipe(best).terms if other != term)
                for fewer in self._starts(pool, replace(_recipe(best), terms=kept), [0]) if kept else ():
                    best = fewer if fewer.error < _NO_WORSE * entries[0].error else best
            if best is not entries[0]:
                entries = [best, *self._starts(pool, _recipe(best), numbers)]
            self._allowed = self._allowed - {first.recipe} | {entry.recipe for entry in entries}
        return []

    def _starts(self, pool: Pool, like: EquationRecipe, numbers: Sequence[int]) -> list[Entry]:
        """Every other one differs from `like` in whether it trains on windows first."""
        longest, short = pool.task.horizon or np.inf, RUNG * self._window
        jobs: dict[Recipe, list[Job]] = {}
        for number in numbers:
            is_windowed = bool(like.first_horizon) != bool(number % 2) and short < longest
            recipe = replace(like, seed=(self._seed, number), first_horizon=short if is_windowed else None)
            work = pool.budget / (_NETWORK_STARTS * len(pool.folds) * self._size)
            last = affordable(recipe, pool.task.horizon, pool.rows, work, _NETWORK_ITERATIONS)
            early = [Stage(size, last.rows, _WINDOW_ITERATIONS) for size in (short, RUNG * short) if size < longest]
            jobs[recipe] = [Job(recipe, fold, [*early * is_windowed, last]) for fold in pool.fold_numbers]
        pool.run([job for own in jobs.values() for job in own])
        return pool.complete(pool.of(jobs))


def _trained(pool: Pool, recipes: Sequence[EquationRecipe], iterations: int) -> list[Entry]:
    """On every fold, the best first. Those that the clock has cut off are left out."""
    stages = {recipe: [Stage(pool.task.horizon, min(pool.rows, recipe.fewest_rows), iterations)] for recipe in recipes}
    pool.run([Job(recipe, fold, stages[recipe]) for recipe in recipes for fold in pool.fold_numbers])
    return pool.complete(pool.of(recipes))


def _recipe(entry: Entry) -> EquationRecipe:
    assert isinstance(entry.recipe, EquationRecipe)
    return entry.recipe
