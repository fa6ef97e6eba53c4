"""The space of networks whose structure is open, wholly or in part."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, cycle, islice, product

import numpy as np

from freerun.models.structures import NARX, StateSpace
from freerun.training.estimation.candidate import Recipe, Task
from freerun.training.estimation.held_out import held_out_errors, mean_rms
from freerun.training.estimation.networks.design import Nonlinearity
from freerun.training.runtime.budget import work_of
from freerun.training.search.baselines import SEASONAL_REACH
from freerun.training.search.choices import Choice, Networks
from freerun.training.search.halving import MEASUREMENTS_PER_WEIGHT, first_stages
from freerun.training.search.sampler import Sampler, plain_choice
from freerun.training.search.screening import Outputs
from freerun.training.search.selection import Selection, choose, of_one_kind, simplest_of_the_best
from freerun.training.search.space import Round, Space
from freerun.training.search.trials import Entry, Job, Pool, judged_on

_LINEAR_ORDERS = {StateSpace: (1, 2, 3, 4, 6, 8, 12, 16, 20, 28), NARX: (1, 2, 3, 4, 6)}
_PILOT_ORDERS = {StateSpace: (2, 4), NARX: (2,)}
_PILOT_SHARE = 0.08  # of the budget, for each
_NEXT_TO_NOTHING = 0.05  # of the outputs' spread
_PARENTS = 4
_DECISIVE = 1.8  # a ratio of errors


class OpenSpace(Space):
    is_open = True

    def __init__(self, networks: Networks) -> None:
        self._networks, self._random = networks, np.random.default_rng(networks.seed)
        self._hidden = networks.structure.hidden if networks.structure else None
        self._choices: dict[Recipe, Choice] = {}
        self._allowed: set[Recipe] = set()
        self._affine = False

    @property
    def lag(self) -> int:
        screening = self._networks.screening
        season = screening.season + SEASONAL_REACH if screening.season else 0
        return max(self._networks.smallest().longest_lag, screening.longest_delay, season)

    @property
    def rounds(self) -> list[Round]:
        return [self._linear_models] if self._hidden == () else [self._linear_models, self._draws, self._variations]

    def allows(self, recipe: Recipe) -> bool:
        screening = self._networks.screening
        if screening.integrating is not None and recipe.integrating != screening.integrating:
            return False
        if self._affine and not recipe.linear and self._choices[recipe].nonlinearity != "feedback":
            return False
        return recipe in self._allowed or self._networks.structure is None

    def sample_recipe(self, task: Task) -> Recipe:
        return self._networks.recipe_for(self._networks.smallest(), (), False, task)

    def pilots(self, pool: Pool) -> list[Recipe]:
        networks, families = self._networks, self._networks.families(pool.task)
        choices = (
            plain_choice(pool.data, family, order, networks.screening.delays[0], integrating)
            for family, integrating in product(families, networks.integrating_sets(pool.task)[:2])
            for order in _PILOT_ORDERS[family]
        )
        shapes: list[Nonlinearity] = ["feedback", "anywhere"] if pool.task.controlled else ["anywhere"]
        shaped = (replace(choice, nonlinearity=shape) for choice in choices for shape in shapes)
        recipes = list(dict.fromkeys(self._proposed(shaped, pool)))
        is_one_owed = networks.structure or networks.screening.integrating or pool.task.needs_training
        owed = recipes[:1] if is_one_owed else []
        fitting = [recipe for recipe in recipes if pool.has_data_for(recipe, MEASUREMENTS_PER_WEIGHT)]
        most = _PILOT_SHARE * pool.budget / len(pool.folds)
        affordable = [recipe for recipe in fitting if work_of(recipe, first_stages(recipe, pool)) <= most]
        return affordable or fitting[:1] or owed

    def select(self, pool: Pool, size: int | None) -> Selection:
        while size and (missing := size - self._available_members(pool)) > 0:
            if not self._top_up(pool, missing):
                break
        selection = choose(pool, self._eligible(pool), size)
        if size and len(selection.members) < size:  # too few were linear
            others = (trial for trial in pool.in_turns(self._eligible(pool)) if trial not in selection.members)
            selection = replace(selection, members=[*selection.members, *others][:size])
        return replace(selection, reason=f"{len(pool.entries)} candidates were tried. {selection.reason}")

    def _available_members(self, pool: Pool) -> int:
        """A linear model's trials all end up alike, so they count as one."""
        return sum(1 if entry.recipe.linear else len(entry.trials) for entry in self._eligible(pool))

    def _eligible(self, pool: Pool) -> list[Entry]:
        """A regression can neither keep to a constraint nor allow for a disturbance."""
        entries = [
            e for r, e in pool.entries.items() if self.allows(r) and not (r.closed_form and pool.task.needs_training)
        ]
        return of_one_kind(pool, entries, self._networks.integrating_sets(pool.task))

    def _top_up(self, pool: Pool, count: int) -> bool:
        """Train further starts of the best, for an ensemble larger than the search. Returns whether any did train."""
        best = next((e for e in pool.leaders(self._eligible(pool)) if e.recipe in self._choices), None)
        if best is None:
            return False
        choices = (replace(self._choices[best.recipe], number=int(n)) for n in self._random.integers(2**32, size=count))
        recipes = list(self._proposed(choices, pool))
        pool.run([Job(r, fold, first_stages(r, pool)) for r, fold in zip(recipes, cycle(pool.fold_numbers))])
        return bool(pool.of(recipes))

    def _proposed(self, choices: Iterable[Choice], pool: Pool, networks: Networks | None = None) -> Iterator[Recipe]:
        """With other `networks`, they only serve as hints."""
        for choice in choices:
            if self._affine:
                choice = replace(choice, nonlinearity="feedback")
            recipe = (networks or self._networks).recipe(choice, pool.task)
            self._choices[recipe] = choice
            if networks is None:
                self._allowed.add(recipe)
            yield recipe

    def _linear_models(self, pool: Pool) -> list[Recipe]:
        """The low orders come first."""
        networks, hints = self._networks, None
        if networks.structure and self._hidden:
            hints = replace(networks, structure=replace(networks.structure, hidden=(), activation="tanh"))
        options = networks.screening.delays, networks.integrating_sets(pool.task)
        choices = (
            Choice(family, order, delays, integrating=integrating)
            for family in networks.families(pool.task)
            for order, delays, integrating in product(_LINEAR_ORDERS[family], *options)
        )
        return sorted(self._proposed(choices, pool, hints), key=lambda recipe: recipe.iteration_work(pool.rows))

    def _draws(self, pool: Pool) -> Iterator[Recipe]:
        self._affine = bool(pool.task.controlled) and self._affine_will_do(pool)
        sampler = self._sampler(pool)
        return self._proposed(chain(sampler.ladder(), iter(sampler.fresh, None)), pool)

    def _affine_will_do(self, pool: Pool) -> bool:
        """Whether a network that is affine in the inputs leaves next to nothing of the held-out free run.

        A controller ties an input to the state, so any other network could bend to it at will, and fail on a new move.
        """
        affine = pool.complete(pool.of(r for r, c in self._choices.items() if c.nonlinearity == "feedback"))
        plain, fold = replace(pool.task, disturbance=None), pool.folds[0]
        errors = (held_out_errors(e.trials[0].candidate, fold.train, plain, judged_on(fold)) for e in affine)
        return min(map(mean_rms, errors), default=np.inf) < _NEXT_TO_NOTHING

    def _variations(self, pool: Pool) -> Iterator[Recipe]:
        networks = [entry for recipe, entry in pool.entries.items() if not recipe.linear and self.allows(recipe)]
        parents = [self._choices[entry.recipe] for entry in islice(pool.leaders(networks), _PARENTS)]
        return self._proposed(map(self._sampler(pool).variation, cycle(parents)), pool)

    def _sampler(self, pool: Pool) -> Sampler:
        linear = pool.complete(pool.of(recipe for recipe in self._choices if recipe.linear))
        families, orders = self._networks.families(pool.task), {}
        for family in families:
            if own := [entry for entry in linear if self._choices[entry.recipe].family is family]:
                orders[family] = self._choices[simplest_of_the_best(own).recipe].order
        delays = [*self._networks.screening.delays, *(self._choices[entry.recipe].delays for entry in linear[:1])]
        return Sampler(pool.data, families, delays, self._plausible(pool), orders, self._random)

    def _plausible(self, pool: Pool) -> list[Outputs]:
        """The sets of integrating outputs that the linear models leave open. Networks can mimic either kind."""
        errors = dict.fromkeys(self._networks.integrating_sets(pool.task), np.inf)
        for entry in reversed(pool.complete(entry for recipe, entry in pool.entries.items() if recipe.linear)):
            if entry.recipe.integrating in errors:
                errors[entry.recipe.integrating] = entry.error
        return [outputs for outputs, error in errors.items() if error <= _DECISIVE * min(errors.values())]
