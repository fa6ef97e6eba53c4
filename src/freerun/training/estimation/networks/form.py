"""The way from a wired network's trained parameters to a network that runs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from freerun.arrays import Array, Indices
from freerun.engine.program import Network, Program
from freerun.engine.segments import Segments
from freerun.engine.sensitivity import Columns, jacobian_blocks
from freerun.engine.wiring import Wiring
from freerun.models.member import Member
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Candidate, Penalty, Recipe, Task, block_rows
from freerun.training.estimation.constraints import Anchor
from freerun.training.estimation.networks.basis import Basis
from freerun.training.estimation.networks.observer import with_observer
from freerun.training.estimation.networks.rescaling import rescaled
from freerun.training.estimation.networks.stability import LinearPath, PoleBarrier, stable_gain, without_needless_limits
from freerun.training.estimation.objectives import run_from_rest, simulation_error

_MOST_FITTED_TAPS = 12
_CENTRING_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class NetworkForm:
    recipe: Recipe
    basis: Basis
    limits: Array
    trainable: Indices  # the weights that may change
    rest: Array
    pole_margin: float | None  # how near to the unit circle the linear path's poles may come for free
    series_parallel: bool = False  # the user asked for a NARX, whose predictions read the measurements themselves

    @property
    def wiring(self) -> Wiring:
        return self.basis.wiring

    @cached_property
    def corrector(self) -> Indices:
        marks = np.zeros(self.wiring.n_parameters)
        parts = self.wiring.parts(marks)
        parts.gain[:] = 1
        for matrix in parts.on_taps:
            matrix[:, self.wiring.columns("residual")] = 1
        return np.flatnonzero(marks)

    @cached_property
    def free(self) -> Indices:
        return np.setdiff1d(self.trainable, self.corrector, assume_unique=True)

    @cached_property
    def groups(self) -> Indices:
        return prior_groups(self.wiring)

    @cached_property
    def penalties(self) -> list[Penalty]:
        if self.pole_margin is None:
            return []
        path = LinearPath(self.wiring, len(self.recipe.integrating))
        return [PoleBarrier(path, self.basis, self.pole_margin)]

    @cached_property
    def hidden_positions(self) -> Indices:
        return self.wiring.positions("state")

    @cached_property
    def measured_positions(self) -> Indices:
        taps = self.wiring.positions("output")
        return taps if self.wiring.columns("output") and len(taps) <= _MOST_FITTED_TAPS else taps[:0]

    @cached_property
    def _blank(self) -> Program:
        return Program.of([Network(self.wiring, np.zeros(self.wiring.n_parameters), self.limits)])

    def program(self, parameters: Array) -> Program:
        return self._blank.with_parameters(self.basis.folded(parameters))

    def member(self, parameters: Array) -> Member:
        return Member(self.wiring, self.basis.folded(parameters), self.limits, self.rest, self.recipe.integrating)

    def jacobian(
        self, parameters: Array, data: Dataset, segments: Segments, states: Array, free: Indices, fitted: Indices,
        output_weights: Array, storage: Array | None,
    ) -> Iterator[Array]:  # fmt: skip
        wiring = self.wiring
        n_columns = wiring.n_parameters if len(free) and free[-1] >= wiring.n_weights else wiring.n_weights
        width = n_columns + len(fitted)
        picked = None if len(free) == n_columns else np.r_[free, n_columns:width]
        storage = storage if picked is None else None  # picking copies each block
        columns = Columns(n_columns, fitted, self.basis.unless_plain, output_weights)
        program = self.program(parameters)
        for block in jacobian_blocks(program, data.u, data.y, segments, states, columns, block_rows(width), storage):
            yield block if picked is None else np.take(block, picked, axis=1)

    def states_before(self, candidate: Candidate, data: Dataset, task: Task, first: Indices, start: Indices) -> Array:
        member = candidate.member
        if task.disturbance is None or member.integrating:
            return run_from_rest(member, data, Segments.warm_up(first, start)).states
        # Measurements hold the disturbance too, so the plant alone is better off without them.
        rest = member.at_rest(data.u[first], np.zeros((len(first), member.n_outputs)))
        return member.program.run(data.u, data.y, Segments.free_run(first, start), rest).states

    def admissible(self, parameters: Array) -> Array:
        if self.pole_margin is None or not parameters[self.wiring.n_weights :].any():
            return parameters
        return np.concatenate([parameters[: self.wiring.n_weights], stable_gain(self.member(parameters))], axis=None)

    def _centred(self, candidate: Candidate, data: Dataset, task: Task) -> Candidate:
        """Whitened errors say little of the plant's level, so it is moved to that of the log."""
        problem = simulation_error(candidate, data.thinned(_CENTRING_ROWS, self.recipe.history), task, None)
        segments, states = problem.errors.segments, problem.unpack(problem.start)[1]
        rows, member = segments.scored_rows, self.member(candidate.parameters)
        errors = data.y[rows] - member.program.run(data.u, data.y, segments, states).y[rows]
        shift = np.nansum(errors, axis=0) / np.isfinite(errors).sum(axis=0).clip(1)
        shift[list(member.integrating)] = 0.0
        moved = member.program.scaling.copy()
        moved[0, member.n_inputs :] = shift
        weights = rescaled(member, moved, member.program.scaling).parameters
        return replace(candidate, parameters=self.basis.unfolded(weights), starts={})

    def deployed(self, candidate: Candidate, data: Dataset, task: Task) -> Member:
        is_anchored = any(isinstance(constraint, Anchor) for constraint in task.constraints)
        if task.disturbance and not is_anchored:
            candidate = self._centred(candidate, data, task)
        member = with_observer(candidate, data, task, self.series_parallel)
        return member if self.pole_margin is None else without_needless_limits(member, data)


def prior_groups(wiring: Wiring) -> Indices:
    """Weights that should be of like size share a group. Each measured channel has its own, so it can fade out."""
    labels: dict[object, int] = {}
    groups = np.zeros(wiring.n_parameters)

    def group(*label: object) -> int:
        return labels.setdefault(label, len(labels) + 1)

    signals = [(source, channel * (source != "state")) for source, channel, _ in wiring.taps]
    parts = wiring.parts(groups)
    for layer, (matrix, bias) in enumerate(parts.hidden):
        matrix[:] = group("layer", layer) if layer else [group("first", signal) for signal in signals]
        bias[:] = group("bias", layer)
    for row in range(wiring.n_computed):
        target = min(row, wiring.n_outputs)  # the hidden states count as one
        parts.readout[row] = group("readout", target)
        parts.bypass[row] = [group("bypass", target, signal) for signal in signals] if wiring.bypass else 0
    parts.gain[:] = group("gain")
    return groups.astype(np.int64)
