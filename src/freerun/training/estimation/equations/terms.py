"""Starting the networks in equations: at zero, on the ranges that their inputs visit, and in units that matter."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from freerun.arrays import Array
from freerun.equations.system import Term
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Candidate, Task
from freerun.training.estimation.equations.form import EquationForm, form_of
from freerun.training.estimation.equations.probing import Windows
from freerun.training.estimation.equations.recipe import EquationRecipe, trained_in_part
from freerun.training.estimation.equations.shooting import RUNG, shortest_window
from freerun.training.estimation.estimate import estimate
from freerun.training.estimation.problem import rms
from freerun.training.folds import NO_STRETCHES
from freerun.training.runtime.budget import Stage

_ALONE = 12  # iterations in which only the networks train
# At first a network has little to offer that the physics lacks, and the evidence would remove it before it took shape.
_UNFOLDING, _LIGHT = 15, 0.01  # iterations, and the factor on the prior during them
_STEEPNESS = 1.5  # of the first layer, per spread of an input


def _first_numbers(term: Term, inputs: Array, random: np.random.Generator) -> Array:
    """Hidden units are spread over the inputs' range, and the last layer is zero."""
    centres, spreads = inputs.mean(axis=0), inputs.std(axis=0)
    spreads = np.where(spreads > 1e-9 * np.abs(centres), spreads, np.where(centres == 0, 1.0, np.abs(centres)))
    layers = [random.normal(size=(units, 1 + count)) / np.sqrt(count) for count, units in term.layers]
    layers[0] *= _STEEPNESS
    layers[-1][:] = 0.0
    return np.concatenate([centres, 1 / spreads, [1.0], *layers], axis=None)


def with_new_terms(recipe: EquationRecipe, data: Dataset, task: Task) -> Candidate:
    system, part = recipe.setting.system, data.thinned(recipe.fewest_rows)
    horizon, active = recipe.first_horizon or task.horizon, system.active_terms(recipe.numbers)
    new = [term for term in recipe.terms if term not in active]
    before = Windows(replace(recipe, terms=active, spreads=None).candidate(), part, task, horizon)
    inputs, numbers = system.inputs_of("network", recipe.numbers, *before.visited), recipe.numbers.copy()
    for term in new:
        random = np.random.default_rng([*recipe.seed, term])
        numbers[system.term_slices[term]] = _first_numbers(system.terms[term], inputs[term], random)
    candidate = _with_numbers(recipe, numbers)
    # Each scale lets weights of about 1 do away with errors of the present size.
    window = RUNG * shortest_window(part, system.n_states)
    effects, form = Windows(candidate, part, task, min(window, horizon or window)).effects(), form_of(candidate)
    by_number = dict(zip(form.weights.tolist(), effects[: len(form.free)][~form.is_physics], strict=True))
    for term in new:
        own, width = system.term_slices[term], system.terms[term].layers[-1][0]
        effect = by_number[own.stop - 1 - width]
        numbers[own.start + system.terms[term].scale_position] = (
            max(rms(before.residuals), 1e-9) / effect if effect else 1.0
        )
    candidate = _with_numbers(replace(recipe, regularisation=_LIGHT), numbers)
    if recipe.networks_first:
        candidate = trained_in_part(candidate, ~form.is_physics, part, task, horizon, _ALONE)
        candidate = replace(candidate, starts={})  # they were fitted to stand in for the networks
    candidate = estimate(candidate, part, NO_STRETCHES, [Stage(horizon, part.n_rows, _UNFOLDING)], task)
    return replace(candidate, form=EquationForm(recipe, numbers), starts={})


def _with_numbers(recipe: EquationRecipe, numbers: Array) -> Candidate:
    return replace(replace(recipe, numbers=numbers, spreads=None).candidate(), form=EquationForm(recipe, numbers))
