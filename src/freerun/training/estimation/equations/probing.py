"""What a candidate does on windows of the data: where its states go, how fast, and how exactly they are integrated."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from freerun.arrays import Array, Indices
from freerun.capacity import MAX_SUBSTEPS
from freerun.engine.segments import Segments
from freerun.models.equations.unfitted import local_behaviour
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Candidate, Task
from freerun.training.estimation.equations.form import form_of
from freerun.training.estimation.equations.recipe import reformed
from freerun.training.estimation.objectives import simulation_error
from freerun.training.estimation.problem import rms

_STABLE_STEP = 1.5  # time constants. The method's limit is 2.8, so the parameters have room to move
_SAMPLED_POINTS = 100
_MOST_REFINEMENT = 16  # beyond what stability needs; at a discontinuity more would gain little
_SMALL = 0.1  # of the errors
_EXACT = 1e-8
_NUDGE = 1e-6
_FAR_OFF = 30.0  # spreads of an output


def stable_substeps(candidate: Candidate, x: Array, u: Array) -> int:
    """For nearly all of these points, in the user's units. A root's slope is infinite at a few."""
    form, some = form_of(candidate), slice(None, None, len(x) // _SAMPLED_POINTS + 1)
    system = form.setting.system.keeping(form.recipe.terms)
    numbers = form.numbers_for(candidate.parameters)
    numbers[system.widths] = 0.0  # a ramp is as steep as the step allows, whatever that is
    slopes = local_behaviour(system, numbers, x[some], u[some])[2]
    rates = np.abs(np.linalg.eigvals(slopes[np.isfinite(slopes).all(axis=(1, 2))])).max(axis=1, initial=0)
    needed = np.quantile(rates, 0.9) * form.recipe.sampling.dt / _STABLE_STEP if len(rates) else 1
    return int(np.clip(np.ceil(needed), 1, MAX_SUBSTEPS))


def with_substeps(candidate: Candidate, substeps: int) -> Candidate:
    return reformed(candidate, sampling=replace(form_of(candidate).recipe.sampling, substeps=substeps))


def inputs_at(data: Dataset, rows: Indices) -> Array:
    """In the user's units."""
    offset, scale = data.scaling[:, : len(data.inputs)]
    return offset + scale * data.u[rows]


class Windows:
    """A candidate's runs over windows of `horizon` rows, from the starts that it has or that fit best."""

    def __init__(self, candidate: Candidate, data: Dataset, task: Task, horizon: int | None) -> None:
        self.candidate, self.form, self.data = candidate, form_of(candidate), data
        self.problem = simulation_error(candidate, data, replace(task, constraints=()), horizon)
        self.segments, self.starts = self.problem.errors.segments, self.problem.unpack(self.problem.start)[1]

    @cached_property
    def residuals(self) -> Array:
        return self.problem.errors.residuals(self.candidate.parameters, self.starts)

    @cached_property
    def visited(self) -> tuple[Array, Array]:
        """The states and the inputs at each row where the run has not diverged, in the user's units."""
        data, rows = self.data, self.segments.stepped_rows
        run = self.form.program(self.candidate.parameters).run(data.u, data.y, self.segments, self.starts, trace=True)
        x = run.trace[:, : self.form.setting.system.n_states]
        is_sane = np.isfinite(x).all(axis=1) & (np.abs(run.y[rows]) < _FAR_OFF).all(axis=1)
        kept = is_sane if is_sane.any() else np.isin(rows, self.segments.first)
        return x[kept], inputs_at(data, rows[kept])

    @property
    def typical(self) -> Array:
        """The centre and the spread of the visited states. One that never moves keeps the spread that it had."""
        x, before = self.visited[0], self.form.recipe.typical[1]
        centres, spreads = x.mean(axis=0), x.std(axis=0)
        return np.array([centres, np.where(spreads > 1e-9 * np.abs(centres), spreads, before)])

    @property
    def sweeps(self) -> Array:
        """How far the input of each switch usually moves in a sample. The largest moves are between windows."""
        system, numbers = self.form.setting.system, self.form.numbers_for(self.candidate.parameters)
        inputs = system.inputs_of("switch", numbers, *self.visited) if system.n_switches else {}
        moves = [np.sort(np.abs(np.diff(inputs[at][:, 0], prepend=0))) for at in range(system.n_switches)]
        return np.array([own[: max(len(own) - len(self.segments), 1)].mean() for own in moves])

    def effects(self) -> Array:
        """The RMS of each column of the Jacobian: the parameters', and then the starting states'."""
        squares = np.zeros(self.problem.n_shared + self.problem.n_local)
        with np.errstate(all="ignore"):
            for block in self.problem.jacobian(self.problem.start):
                squares += (block[np.abs(block).max(axis=1) < 1e100] ** 2).sum(axis=0)
        return np.sqrt(squares / max(len(self.problem.errors), 1))

    def substeps(self, significance: float = _SMALL) -> int:
        """The fewest that are stable, and whose error is below this fraction of the residuals.

        A stricter fraction than the usual is only pursued while the error falls at the method's rate.
        """
        substeps = least = stable_substeps(self.candidate, *self.visited)
        coarse, before = self._residuals_with(substeps), np.inf
        while 2 * substeps <= min(_MOST_REFINEMENT * least, MAX_SUBSTEPS):
            fine = self._residuals_with(2 * substeps)
            error, noise = rms(coarse - fine), min(rms(fine), 1.0)
            if error < max(significance * noise, _EXACT) or before / 6 < error < _SMALL * noise:
                break
            substeps, coarse, before = 2 * substeps, fine, error
        return substeps

    def _residuals_with(self, substeps: int) -> Array:
        errors, form = self.problem.errors, self.form
        errors.form = replace(
            form, recipe=replace(form.recipe, sampling=replace(form.recipe.sampling, substeps=substeps))
        )
        residuals, errors.form = errors.residuals(self.candidate.parameters, self.starts), form
        return residuals

    def growth(self, count: float) -> float:
        """How much a small error in the states often grows over this many windows in a row, along the data."""
        data, parameters, size = self.data, self.candidate.parameters, len(self.form.setting.system.states)
        first, spreads = self.segments.first, self.form.recipe.typical[1, :size]
        segments = Segments.of(
            first=first, scored=len(data.u), free=0, end=np.minimum(self.segments.end + 1, len(data.u))
        )
        states, program = (
            self.form.plant_states(parameters, data.u, first, self.starts)[0],
            self.form.program(parameters),
        )
        nudges = np.eye(size + 1, states.shape[1], -1) * (_NUDGE * np.r_[0, spreads])[:, None]
        ends = np.array([program.run(data.u, data.y, segments, states + nudge).states[:, :size] for nudge in nudges])
        used = min(int(count), len(first))
        with np.errstate(all="ignore"):
            maps = ((ends[1:] - ends[0]) / _NUDGE).transpose(1, 2, 0)
            chains = reduce(
                np.matmul, maps[: len(maps) // used * used].reshape(-1, used, size, size).swapaxes(0, 1)[::-1]
            )
            radii = np.abs(np.linalg.eigvals(np.nan_to_num(chains, nan=1e100).clip(-1e100, 1e100))).max(axis=1)
            return float(np.quantile(radii, 0.75) ** (count / used))

    def is_white(self) -> bool:
        """Whether the errors are about as small as their changes from one measurement to the next."""
        outputs = self.problem.errors.cells.outputs
        each = (self.residuals[outputs == output] for output in np.unique(outputs))
        return all(rms(own) < rms(np.diff(own)) for own in each)
