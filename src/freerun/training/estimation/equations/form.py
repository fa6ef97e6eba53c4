"""The way from trained parameters to equations that run.

The parameters are the coordinates of the physics, with the networks' weights between the shared ones and those of the
experiments. A segment's *start* holds the states at its first row, each over its spread; a mark; the experiment whose
parameters it takes, or -1 if they are to be fitted as states; and that experiment's first row.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from freerun.arrays import Array, Indices, Mask
from freerun.engine.runnable import Run
from freerun.engine.segments import Segments
from freerun.equations.program import Program
from freerun.equations.sensitivity import Columns, jacobian_blocks
from freerun.models.equations.integrated import Integrated
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Candidate, Penalty, Task, block_rows
from freerun.training.estimation.equations.setting import Setting

if TYPE_CHECKING:
    from freerun.training.estimation.equations.recipe import EquationRecipe

_MARK = -1.0  # where a plant's state has its flag
_LEAD = 500  # rows over which hidden states are left to find their place before a segment
_OPENING = 30  # rows on which two guesses of a start are compared
_CLEARLY = 4.0  # a ratio of squared errors


@dataclass(frozen=True, eq=False)
class EquationForm:
    recipe: EquationRecipe
    numbers: Array  # those that are not trained come from here
    held: Mask | None = None  # the parameters that a stage leaves as they are

    @property
    def setting(self) -> Setting:
        return self.recipe.setting

    @cached_property
    def weights(self) -> Indices:
        """Where the numbers hold the weights that are trained."""
        system = self.setting.system
        own = [(system.terms[term], system.term_slices[term]) for term in self.recipe.terms]
        return np.array(
            [at for term, part in own for at in range(part.stop - term.n_weights, part.stop)], dtype=np.int64
        )

    @cached_property
    def is_physics(self) -> Mask:
        shared, count = len(self.setting.shared), len(self.setting.physics)
        return np.repeat([True, False, True], [shared, len(self.weights), count - shared])

    @cached_property
    def free(self) -> Indices:
        return np.arange(len(self.is_physics))

    @property
    def corrector(self) -> Indices:
        return self.free[:0]

    measured_positions = corrector

    @property
    def hidden_positions(self) -> Indices:
        return np.arange(self.setting.system.n_states)

    @cached_property
    def groups(self) -> Indices:
        """In each network: every layer's weights, and the output's bias, which is often of another size."""
        groups: list[int] = []
        for term in self.recipe.terms:
            for inputs, units in self.setting.system.terms[term].layers:
                groups += [max(groups, default=0) + 1] * ((inputs + 1) * units)
            groups[-1 - inputs] = max(groups) + 1
        every = np.zeros(len(self.free), dtype=np.int64)
        every[~self.is_physics] = groups
        return every

    @property
    def penalties(self) -> list[Penalty]:
        return []

    def physics(self, parameters: Array) -> Array:
        return self.setting.chart.values(parameters[self.is_physics])

    def numbers_for(self, parameters: Array) -> Array:
        numbers, setting, physics = self.numbers.copy(), self.setting, self.physics(parameters)
        numbers[setting.shared], numbers[self.weights] = physics[: len(setting.shared)], parameters[~self.is_physics]
        numbers[setting.system.widths] = self.recipe.sweeps / self.recipe.sampling.substeps
        if len(physics) > len(setting.shared):
            numbers[setting.system.carried] = self._by_experiment(physics).mean(axis=0)
        return numbers

    def _by_experiment(self, physics: Array) -> Array:
        """(experiments, parameters that each has)."""
        return (
            physics[len(self.setting.shared) :].reshape(len(self.setting.system.carried), self.setting.n_experiments).T
        )

    def member(self, parameters: Array) -> Integrated:
        recipe, setting, numbers = self.recipe, self.setting, self.numbers_for(parameters)
        typical, system = recipe.typical.copy(), setting.system
        typical[0, len(system.states) :] = numbers[system.carried]
        limits = np.repeat([[-np.inf], [np.inf]], system.n_outputs, axis=1)
        return Integrated(
            system, recipe.sampling, numbers, setting.scaling, typical, limits, setting.drifting, recipe.noise
        )

    @cached_property
    def _blank(self) -> Program:
        return self.member(np.zeros(len(self.free))).plant.program

    def __getstate__(self) -> dict[str, Any]:
        return {"recipe": self.recipe, "numbers": self.numbers, "held": self.held}

    def program(self, parameters: Array) -> Any:
        return _FromStarts(self, parameters, replace(self._blank, numbers=self.numbers_for(parameters)))

    def plant_states(self, parameters: Array, u: Array, first: Indices, starts: Array) -> tuple[Array, Mask]:
        """The plant's states for these starts, and which of the equations' states are known, not fitted."""
        setting, sampling, size = self.setting, self.recipe.sampling, self.setting.system.n_states
        pinned = np.zeros((len(starts), size), dtype=bool)
        if (starts[:, size] != _MARK).all():  # they are states of the member
            return starts[:, : self._blank.plant_size], pinned
        x, (experiments, origins) = starts[:, :size] * self.recipe.typical[1], starts[:, -2:].astype(np.int64).T
        if setting.n_experiments:
            pinned = (first == origins)[:, None] & ~np.isnan(setting.initial)
            x, pinned = np.where(pinned, setting.initial, x), pinned | setting.determined
        if setting.system.carried:
            known, carried = experiments >= 0, slice(len(setting.system.states), None)
            x[known, carried], pinned[known, carried] = (
                self._by_experiment(self.physics(parameters))[experiments[known]],
                True,
            )
        channels = np.repeat(np.arange(u.shape[1]), sampling.lines)
        lags = 1 + np.arange(len(channels)) - np.array(sampling.heads, dtype=np.int64)[channels]
        offset, scale = setting.scaling[:, channels]
        lines = offset + scale * u[np.maximum(first[:, None] - lags, origins[:, None]), channels]
        return np.column_stack([x, np.ones(len(x)), lines]), pinned

    def jacobian(
        self, parameters: Array, data: Dataset, segments: Segments, states: Array, free: Indices, fitted: Indices,
        output_weights: Array, storage: Array | None,
    ) -> Iterator[Array]:  # fmt: skip
        setting, system, width = self.setting, self.setting.system, len(free) + len(fitted)
        plant, pinned = self.plant_states(parameters, data.u, segments.first, states)
        places, scales = np.full(pinned.shape, -1), np.tile(self.recipe.typical[1], (len(plant), 1))
        places[:, fitted] = len(free) + np.arange(len(fitted))
        places[pinned] = -1
        slopes = np.ones(len(parameters))
        slopes[self.is_physics] = setting.chart.slopes(parameters[self.is_physics])
        if self.held is not None:
            slopes[self.held] = 0.0
        numbers = (*setting.shared, *self.weights.tolist()) if len(free) else ()
        for at, state in enumerate(range(len(system.states), system.n_states) if len(free) else ()):
            own = pinned[:, state]
            places[own, state] = len(numbers) + at * setting.n_experiments + states[own, -2].astype(np.int64)
            scales[own, state] = slopes[places[own, state]]
        columns = Columns(numbers, slopes[: len(numbers)], places, scales, output_weights, width)
        program = replace(self._blank, numbers=self.numbers_for(parameters))
        return jacobian_blocks(program, data.u, data.y, segments, plant, columns, block_rows(width), storage)

    def admissible(self, parameters: Array) -> Array:
        return parameters

    def starts_for(self, x: Array, data: Dataset, rows: Indices) -> Array:
        setting, experiments = self.setting, self.setting.experiment_of(rows)
        trained = np.isin(experiments, setting.experiment_of(data.spans[:, 0])) & (experiments < setting.n_experiments)
        tail = np.full(len(rows), _MARK), np.where(trained, experiments, -1), setting.origins[experiments]
        return np.column_stack([x / self.recipe.typical[1], *tail])

    def resting_starts(self, data: Dataset, rows: Indices) -> Array:
        """Measured states stand at their next measurement, and the others at their centre."""
        x, n_inputs = np.tile(self.recipe.typical[0], (len(rows), 1)), len(data.inputs)
        for state, output in self.setting.system.measured.items():
            measured, (offset, scale) = np.flatnonzero(~np.isnan(data.y[:, output])), data.scaling[:, n_inputs + output]
            x[:, state] = (
                offset + scale * data.y[measured[np.searchsorted(measured, rows).clip(max=len(measured) - 1)], output]
            )
        return self.starts_for(x, data, rows)

    def _tracked_starts(self, parameters: Array, data: Dataset, rows: Indices) -> Array:
        """From runs up to these ascending rows, in which measured states are held to their measurements."""
        setting, size = self.setting, self.setting.system.n_states
        origins, remembers = setting.origins[setting.experiment_of(rows)], not np.isnan(setting.initial).all()
        leads = origins if remembers else np.maximum(origins, rows - _LEAD)
        opens = np.r_[True, leads[1:] > rows[:-1]]
        first, last, run = leads[opens], rows[np.r_[opens[1:], True]], opens.cumsum() - 1
        segments = Segments.warm_up(first, last + 1)
        result = self.program(parameters).run(data.u, data.y, segments, self.resting_starts(data, first), trace=True)
        after = (np.cumsum(last + 1 - first) - last - 1)[run] + rows + 1
        x = np.where(
            (rows == last[run])[:, None],
            result.states[run] * self.recipe.typical[1],
            result.trace[after.clip(max=len(result.trace) - 1), :size],
        )
        return self.starts_for(x, data, rows)

    def states_before(self, candidate: Candidate, data: Dataset, task: Task, first: Indices, start: Indices) -> Array:
        """For each row, the guess that the rows after it bear out better."""
        rows, places = np.unique(start, return_inverse=True)
        if not len(rows):
            return self.resting_starts(data, rows)
        with np.errstate(all="ignore"):
            tracked, resting = self._tracked_starts(candidate.parameters, data, rows), self.resting_starts(data, rows)
            resting[:, :-3][:, self.setting.determined] = tracked[:, :-3][:, self.setting.determined]
            openings = Segments.free_run(rows, np.minimum(rows + _OPENING, np.r_[rows[1:], len(data.u)]))
            misfits = [self._misfits(candidate.parameters, data, openings, starts) for starts in (tracked, resting)]
        is_lost = ~np.isfinite(tracked).all(axis=1) | (misfits[0] > _CLEARLY * misfits[1])
        return np.where(is_lost[:, None], resting, tracked)[places]

    def _misfits(self, parameters: Array, data: Dataset, openings: Segments, starts: Array) -> Array:
        rows, lengths = openings.scored_rows, openings.end - openings.first
        errors = self.program(parameters).run(data.u, data.y, openings, starts).y[rows] - data.y[rows]
        return np.add.reduceat(np.nansum(errors**2, axis=1), lengths.cumsum() - lengths)

    def deployed(self, candidate: Candidate, data: Dataset, task: Task) -> Integrated:
        from freerun.training.estimation.equations.deployment import deployed

        return deployed(candidate, data, task)


@dataclass(frozen=True, eq=False)
class _FromStarts:
    """A program that runs from starts."""

    form: EquationForm
    parameters: Array
    program: Program

    def run(self, u: Array, y: Array, segments: Segments, states: Array, trace: bool = False) -> Run:
        """Where they end, the equations' states are each over its spread, as in a start."""
        plant = self.form.plant_states(self.parameters, u, segments.first, states)[0]
        result, spreads = self.program.run(u, y, segments, plant, trace), self.form.recipe.typical[1]
        with np.errstate(over="ignore"):
            return result._replace(states=result.states[:, : len(spreads)] / spreads)


def form_of(candidate: Candidate) -> EquationForm:
    assert isinstance(candidate.form, EquationForm)
    return candidate.form
