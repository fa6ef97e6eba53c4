"""The space of a user's equations: the physics first, then the inputs' hold and delays, and then the networks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from freerun.capacity import MAX_LAG
from freerun.equations.holds import HOLDS
from freerun.equations.integrator import Sampling
from freerun.training.estimation.candidate import Candidate, Recipe, Task
from freerun.training.estimation.equations.form import form_of
from freerun.training.estimation.equations.observer import with_filter
from freerun.training.estimation.equations.probing import Windows
from freerun.training.estimation.equations.recipe import EquationRecipe, recipe_after
from freerun.training.estimation.equations.setting import Setting
from freerun.training.estimation.equations.shooting import RUNG, shortest_window, stretches
from freerun.training.runtime.budget import Stage, affordable
from freerun.training.search.restarts import Restarts, first_recipe
from freerun.training.search.scoring import PROBABLY
from freerun.training.search.selection import Selection, exactly, figure
from freerun.training.search.space import Round
from freerun.training.search.trials import Entry, Job, Pool

_PHYSICS_ITERATIONS, _VARIANT_ITERATIONS, _WINDOW_ITERATIONS = 20, 6, 15
_NETWORK_ITERATIONS = (30, 100)
_NETWORK_STARTS = 4  # at normal effort
_MOST_MOVES = 12  # of the hold and the delays


@dataclass(frozen=True)
class Timing:
    """What the user has fixed of the inputs' timing, and the delays that the log suggests."""

    dt: float
    hold: str | None
    delays: tuple[int | None, ...]
    suggested: tuple[int, ...]

    def sampling(self, open_delays: Sequence[int]) -> Sampling:
        delays = (guess if fixed is None else fixed for fixed, guess in zip(self.delays, open_delays, strict=True))
        return Sampling(self.dt, self.hold or "zero", tuple(delays))

    @property
    def plain(self) -> Sampling:
        return self.sampling([0] * len(self.delays))

    def neighbours(self, now: Sampling, stride: int) -> Iterator[Sampling]:
        """Other holds, and each open delay moved either way. A straight line is half a sample earlier than a step."""
        is_open = np.array([delay is None for delay in self.delays], dtype=np.int64)
        moves = [
            (now.hold, sign * size * unit) for unit in np.diag(is_open) for size in {1, stride} for sign in (1, -1)
        ]
        if self.hold is None and self.delays:
            moves += [(hold, 0 * is_open) for hold in HOLDS if hold != "backward" or not all(now.delays)]
            moves.append(("linear", is_open) if now.hold == "zero" else ("zero", -is_open))
        for hold, move in moves:
            delays = tuple((np.array(now.delays) + move).clip(0, MAX_LAG).tolist())
            yield replace(now, hold=hold, delays=delays)


class EquationSpace:
    """`resumed` says that the setting's numbers are a trained model's, which then needs no restarts."""

    is_open = False
    lag = 0
    rounds: tuple[Round, ...] = ()

    def __init__(self, setting: Setting, timing: Timing, seed: int, size: int, resumed: bool) -> None:
        self._setting, self._timing, self._seed, self._size, self._resumed = setting, timing, seed, size, resumed
        self._reasons: dict[Recipe, str] = {}

    def allows(self, recipe: Recipe) -> bool:
        return recipe in self._reasons

    def sample_recipe(self, task: Task) -> Recipe:
        setting, system = self._setting, self._setting.system
        coordinates, terms = np.zeros(len(setting.physics)), tuple(range(len(system.terms)))
        return EquationRecipe(
            setting, self._timing.plain, np.ones((2, system.n_states)), coordinates, setting.numbers, terms
        )

    def prepared(self, pool: Pool) -> Pool:
        """Finds the physics. If no run of them can be long, the task becomes one of forecasts."""
        task, data, timing = pool.task, pool.data, self._timing
        validated = np.unique(pool.folds[0].held_out.first)
        setting = replace(self._setting, origins=np.r_[self._setting.origins, validated[validated >= data.total_rows]])
        self._window = shortest_window(data, setting.system.n_states)
        self._guessed = first_recipe(setting, timing.plain, stretches(pool.folds[0].train, self._window, 0), task)
        restarts = Restarts(self._guessed, timing.sampling(timing.suggested), pool, self._seed)
        restarts.run(0.0 if self._resumed or task.max_iterations else pool.budget / 2)
        best, self._n_starts = restarts.best, restarts.count
        task = replace(task, horizon=best.horizon, warmup=max(task.warmup, min(self._window, data.typical_length // 4)))
        runs = Windows(best.candidate, stretches(pool.folds[0].train, best.horizon, 0), task, best.horizon)
        noise = with_filter(runs.form.member(best.candidate.parameters), runs, task).noise if best.horizon else None
        self._physics = recipe_after(best.candidate, noise=noise)
        return replace(pool.anew(task), may_win=self.allows)

    def pilots(self, pool: Pool) -> list[Recipe]:
        """Each step builds on the last, so they are all trained here."""
        physics = self._trained(pool, [self._physics], _PHYSICS_ITERATIONS, must=True)[0]
        physics = self._refined(pool, self._best_timing(pool, physics))
        self._physics, starts = recipe_after(_first(physics)), f"the best of {self._n_starts} starts"
        reason = (
            "Training went on from a given model." if self._resumed else f"The equations were fitted from {starts}."
        )
        self._reasons[physics.recipe] = reason
        entries = [] if self._resumed else self._with_networks(pool, physics)
        if entries:
            self._reasons |= dict.fromkeys(
                (entry.recipe for entry in entries),
                f"{reason} Networks took the held-out error from {figure(physics)} to {figure(entries[0])}.",
            )
            del self._reasons[physics.recipe]
        elif self._setting.system.terms and not self._resumed:
            self._reasons[physics.recipe] += " No network helped on held-out data, so all are left at zero."
        return []

    def select(self, pool: Pool, size: int | None) -> Selection:
        entries = pool.complete(pool.of(self._reasons))
        return Selection(exactly(pool, entries, entries[0], self._size), entries[0], self._reasons[entries[0].recipe])

    def _trained(
        self, pool: Pool, recipes: Sequence[EquationRecipe], iterations: int, must: bool = False
    ) -> list[Entry]:
        """On every fold, the best first. Those that the clock has cut off are left out, unless they `must` be there."""
        stages = {r: [Stage(pool.task.horizon, min(pool.rows, r.fewest_rows), iterations)] for r in recipes}
        pool.run([Job(recipe, fold, stages[recipe]) for recipe in recipes for fold in pool.fold_numbers])
        if must and not pool.complete(pool.of(recipes)):
            pool.run([Job(recipes[0], fold, []) for fold in pool.fold_numbers], here=True)
        return pool.complete(pool.of(recipes))

    def _best_timing(self, pool: Pool, start: Entry) -> Entry:
        """A walk downhill on the held-out error. The plainest timing holds unless another is clearly better."""
        sampling = form_of(_first(start)).recipe.sampling
        tried, best, stride = {sampling: start}, start, 2
        plain = replace(self._timing.plain, substeps=sampling.substeps)
        for _ in range(_MOST_MOVES):
            candidate = _first(best)
            new = [
                s
                for s in dict.fromkeys([*self._timing.neighbours(form_of(candidate).recipe.sampling, stride), plain])
                if s not in tried
            ]
            recipes = {each: recipe_after(candidate, sampling=each) for each in new}
            entries = self._trained(pool, list(recipes.values()), _VARIANT_ITERATIONS)
            tried |= {each: pool.entries[recipe] for each, recipe in recipes.items() if recipe in pool.entries}
            if not entries or not pool.beats(entries[0], best, PROBABLY):
                break
            best, stride = entries[0], 2 * stride
        return best if plain not in tried or pool.beats(best, tried[plain]) else tried[plain]

    def _refined(self, pool: Pool, entry: Entry) -> Entry:
        """With so many substeps that their error is lost in the parameters' standard errors."""
        candidate, data = _first(entry), pool.folds[0].train
        recipe = form_of(candidate).recipe
        runs = Windows(candidate, data.thinned(recipe.fewest_rows), pool.task, pool.task.horizon)
        substeps = runs.substeps(significance=0.3 / np.sqrt(min(pool.data.n_rows, 10_000)))
        finer = recipe_after(candidate, sampling=replace(recipe.sampling, substeps=substeps), typical=runs.typical, sweeps=runs.sweeps)
        return self._trained(pool, [finer], _PHYSICS_ITERATIONS, must=True)[0]

    def _with_networks(self, pool: Pool, physics: Entry) -> list[Entry]:
        """The starts of the fewest networks that help, the best first; or none."""
        terms = tuple(range(len(self._setting.system.terms)))
        entries = (
            self._network_starts(pool, terms, max(round(_NETWORK_STARTS * pool.task.effort), 2, self._size))
            if terms
            else []
        )
        if not entries or not pool.beats(entries[0], physics):
            return []
        for term in terms if len(terms) > 1 else ():
            kept = form_of(_first(entries[0])).recipe.terms
            fewer = (
                self._network_starts(pool, tuple(t for t in kept if t != term), max(2, self._size))
                if len(kept) > 1
                else []
            )
            if fewer and not pool.beats(entries[0], fewer[0], PROBABLY) and pool.beats(fewer[0], physics):
                entries = fewer
        return entries

    def _network_starts(self, pool: Pool, terms: tuple[int, ...], count: int) -> list[Entry]:
        """From the fitted physics, and in turn from the guesses, in case the physics alone went far astray."""
        task, jobs, physics = pool.task, [], self._physics
        guessed = replace(physics, coordinates=self._guessed.coordinates, networks_first=True)
        recipes = [replace(guessed if n % 2 else physics, terms=terms, seed=(self._seed, n)) for n in range(count)]
        for number, recipe in enumerate(recipes):
            work = pool.budget / (count * len(pool.folds))
            stages = [affordable(recipe, task.horizon, pool.rows, work, _NETWORK_ITERATIONS)]
            if number % 4 > 1 and not task.horizon:
                stages.insert(0, Stage(RUNG * self._window, stages[0].rows, _WINDOW_ITERATIONS))
            jobs += [Job(recipe, fold, stages) for fold in pool.fold_numbers]
        pool.run(jobs)
        return pool.complete(pool.of(recipes))


def _first(entry: Entry) -> Candidate:
    return entry.trials[0].candidate
