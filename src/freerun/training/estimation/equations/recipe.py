"""A candidate of equations before it trains."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from freerun.arrays import Array, Mask
from freerun.equations.integrator import Sampling
from freerun.models.equations.integrated import Noise
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Candidate, Task
from freerun.training.estimation.equations.form import EquationForm, form_of
from freerun.training.estimation.equations.setting import Setting
from freerun.training.estimation.estimate import estimate
from freerun.training.folds import NO_STRETCHES
from freerun.training.runtime.budget import Stage

GUESS_SPREAD = 2.5  # of the prior on the physics' coordinates: a guess may well be off by a factor of ten


@dataclass(frozen=True, eq=False)
class EquationRecipe:
    setting: Setting
    sampling: Sampling
    typical: Array  # the centre and the spread of each state
    coordinates: Array  # of the physics
    numbers: Array  # for the networks; those of `terms` that are zero here are yet to be started
    terms: tuple[int, ...] = ()
    spreads: Array | None = None  # of the prior, if the networks have trained
    noise: Noise | None = None  # for forecasts
    sweeps: Array | float = 0.0  # how far the input of each switch usually moves in a sample
    seed: tuple[int, ...] = ()
    networks_first: bool = False  # they train alone for a while, as the equations make no sense without them
    first_horizon: int | None = None  # the windows that new networks start on, if not the task's
    regularisation: float = 1.0

    linear = bounded = closed_form = False
    history, curriculum = 0, ()

    @property
    def title(self) -> str:
        names = [self.setting.system.terms[term].name for term in self.terms]
        delays = f", delay {'/'.join(map(str, self.sampling.delays))}" if any(self.sampling.delays) else ""
        hold = f", {self.sampling.hold} hold{delays}" if self.sampling.delays else ""
        return (f"equations with {' and '.join(names)}" if names else "equations alone") + hold

    @property
    def integrating(self) -> tuple[int, ...]:
        return self.setting.integrating

    @cached_property
    def n_weights(self) -> int:
        return len(self.coordinates) + sum(self.setting.system.terms[term].n_weights for term in self.terms)

    @property
    def fewest_rows(self) -> int:
        return max(20_000, 20 * self.n_weights)

    def iteration_work(self, rows: int) -> float:
        system = self.setting.system
        width = self.n_weights + system.n_states
        substep = (
            4e-8
            + 4e-9 * len(system.function.nodes)
            + 1e-8 * (width - len(self.coordinates))
            + 2e-9 * system.n_states * width
        )
        return 4e-4 + rows * (self.sampling.substeps * substep + system.n_outputs * width * (4e-9 + 3e-11 * width))

    def candidate(self) -> Candidate:
        """With the numbers just as they are."""
        form = EquationForm(self, self.numbers)
        parameters = np.zeros(len(form.free))
        parameters[form.is_physics], parameters[~form.is_physics] = self.coordinates, self.numbers[form.weights]
        spreads = np.r_[GUESS_SPREAD, np.ones(form.groups.max(initial=0))] if self.spreads is None else self.spreads
        return Candidate(form, parameters, np.zeros(len(parameters)), spreads)

    def begin(self, data: Dataset, task: Task) -> Candidate:
        from freerun.training.estimation.equations.terms import with_new_terms

        is_new = set(self.terms) - set(self.setting.system.active_terms(self.numbers))
        return with_new_terms(self, data, task) if is_new else self.candidate()


def recipe_after(candidate: Candidate, **changes: Any) -> EquationRecipe:
    """One that begins where the candidate has come to."""
    form, parameters = form_of(candidate), candidate.parameters
    reached: dict[str, Any] = {
        "coordinates": parameters[form.is_physics],
        "numbers": form.numbers_for(parameters),
        "spreads": candidate.spreads,
    }
    return replace(form.recipe, **(reached | changes))


def reformed(candidate: Candidate, **changes: Any) -> Candidate:
    """The same candidate under a recipe with another sampling, or other typical states."""
    form = form_of(candidate)
    recipe = replace(form.recipe, **changes)
    factors = np.r_[form.recipe.typical[1] / recipe.typical[1], 1.0, 1.0, 1.0]
    starts = {row: start * factors for row, start in candidate.starts.items()}
    return replace(candidate, form=replace(form, recipe=recipe), starts=starts)


def trained_in_part(
    candidate: Candidate, moving: Mask, data: Dataset, task: Task, horizon: int | None, iterations: int
) -> Candidate:
    """Only the `moving` parameters train."""
    centre = np.where(moving, candidate.centre, candidate.parameters)
    partial = replace(candidate, form=replace(form_of(candidate), held=~moving), centre=centre)
    trained = estimate(partial, data, NO_STRETCHES, [Stage(horizon, data.n_rows, iterations)], task)
    return replace(trained, form=candidate.form, centre=candidate.centre, spreads=candidate.spreads)
