"""Spaces with few candidates: the starts of a given structure, and the members of a model that goes on training."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from freerun.errors import OptionError
from freerun.models.member import wired
from freerun.models.model import Model
from freerun.models.structures import NARX
from freerun.training.estimation.candidate import Recipe, Task
from freerun.training.estimation.networks.continuing import ResumedRecipe
from freerun.training.estimation.networks.rescaling import rescaled
from freerun.training.search.choices import Choice, Networks
from freerun.training.search.selection import (
    Selection,
    best_first,
    best_sound,
    best_trial,
    exactly,
    near_the_best,
    of_one_kind,
)
from freerun.training.search.space import Round, Space
from freerun.training.search.trials import Pool

_MOST_STARTS = 4  # at normal effort
_ITERATIONS_PER_START = 150
_STRONGER_PRIORS = (10, 100, 1000)


def starts_paid_for(recipe: Recipe, rows: int, budget: float, task: Task) -> int:
    """A start can end in a poor local minimum, so where training is cheap there are several."""
    if task.max_iterations:
        return 1
    each = _ITERATIONS_PER_START * recipe.iteration_work(min(rows, 2 * recipe.fewest_rows))
    return int(np.clip(budget // each, 1, _MOST_STARTS * max(task.effort / 2, 1)))


class GivenStructure(Space):
    """Each fold has starts of its own, so that none has seen the rows that it is scored on."""

    is_open, lag = False, 0

    def __init__(self, networks: Networks, size: int) -> None:
        self._networks, self._size = networks, size
        self._starts: list[Recipe] = []
        self.lag = networks.smallest().longest_lag

    @property
    def rounds(self) -> list[Round]:
        return [self._more_regularised]

    def allows(self, recipe: Recipe) -> bool:
        return recipe in self._starts

    def sample_recipe(self, task: Task) -> Recipe:
        return self._networks.recipe_for(self._networks.smallest(), (), False, task)

    def pilots(self, pool: Pool) -> list[Recipe]:
        kinds = self._networks.integrating_sets(pool.task)[:2]
        first = self._start(pool, kinds[0], 0)
        starts = 1 if first.linear else starts_paid_for(first, pool.rows, pool.budget, pool.task)
        count = -(-max(starts, self._size) // len(pool.folds))
        return [self._start(pool, integrating, number) for integrating in kinds for number in range(count)]

    def select(self, pool: Pool, size: int | None) -> Selection:
        entries = of_one_kind(pool, pool.of(self._starts), self._networks.integrating_sets(pool.task))
        winner = best_sound(pool, entries) or best_first(pool, entries)[0]
        # Starts that fit alike can differ widely on new inputs, and the one in the middle is the safest.
        takes_middle = self._size == 1 and not winner.recipe.linear
        members = (
            near_the_best(pool, pool.in_turns(entries)) if takes_middle else exactly(pool, entries, winner, self._size)
        )
        tried, count = sum(len(e.trials) for e in pool.of(self._starts)), min(len(members), self._size)
        reason = f"The structure was given: {winner.recipe.title}."
        if tried > count and not winner.recipe.linear:
            kept = "the best is" if count == 1 else f"the best {count} are"
            reason += f" Of {tried} starts, {kept} kept."
        return Selection(members, winner, reason, most=1 if takes_middle else None)

    def _start(self, pool: Pool, integrating: tuple[int, ...], number: int, prior: float = 1.0) -> Recipe:
        family, delays = type(self._networks.structure), self._networks.screening.delays[-1]
        choice = Choice(family, 2, delays, integrating=integrating, curriculum=family is NARX, number=number)
        recipe = self._networks.recipe(replace(choice, regularisation=prior * choice.regularisation), pool.task)
        self._starts.append(recipe)
        return recipe

    def _more_regularised(self, pool: Pool) -> Iterator[Recipe]:
        entries = pool.of(self._starts)
        if not pool.task.max_iterations and not best_sound(pool, entries):
            integrating = best_first(pool, entries)[0].recipe.integrating
            yield from (self._start(pool, integrating, prior, prior) for prior in _STRONGER_PRIORS)


class GivenModel(Space):
    """Every member goes on from its weights, and is kept."""

    is_open, lag = False, 0
    rounds: tuple[Round, ...] = ()

    def __init__(self, model: Model, networks: Networks) -> None:
        self._model, self._networks = model, networks
        self._members = [wired(member.plant, "this way of training") for member in model.members]
        self.lag = max(member.wiring.longest_lag for member in self._members)

    def allows(self, recipe: Recipe) -> bool:
        return isinstance(recipe, ResumedRecipe)

    def sample_recipe(self, task: Task) -> Recipe:
        return self._resumed(0, task)

    def pilots(self, pool: Pool) -> list[Recipe]:
        return [self._resumed(number, pool.task) for number in range(len(self._members))]

    def _resumed(self, number: int, task: Task) -> Recipe:
        networks, screening = self._networks, self._networks.screening
        member = rescaled(self._members[number], self._model.scaling, networks.data.scaling)
        integrating = () if screening.stable else member.integrating
        if screening.integrating not in (None, integrating):
            raise OptionError("a model that goes on training keeps its integrating outputs, so leave integrating= out")
        imported = self._model.training is None  # and so perhaps trained for one step alone
        like = networks.recipe_for(member.wiring, integrating, imported and not member.wiring.n_states, task)
        reads_measurements = self._model.members[number] is self._members[number]
        like = replace(like, controlled=(), series_parallel=reads_measurements, seed=(number,))
        return ResumedRecipe.of(like, member, screening.stable)

    def select(self, pool: Pool, size: int | None) -> Selection:
        entries = pool.of(self.pilots(pool))
        members = [best_trial(pool, entry.trials.values()) for entry in entries]
        return Selection(members, entries[0], "Training went on from a given model.")
