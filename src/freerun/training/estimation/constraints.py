"""Penalties on what a candidate does under inputs that the log does not hold. They suit any kind of dynamics."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from freerun.arrays import Array
from freerun.engine.segments import Segments
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Candidate, Penalty
from freerun.training.estimation.problem import OutputErrors

_STIFFNESS = 30.0  # a gain that is out by 1/30 of a typical one costs as much as all the errors
_INSIDE = 0.002  # a penalty only pushes once it is violated, so it starts this far inside the bounds


class _Runs:
    """Free runs from rest, less `targets` wherever those are not NaN. Both have the shape (runs, steps, channels)."""

    def __init__(self, candidate: Candidate, data: Dataset, inputs: Array, targets: Array) -> None:
        runs, steps = inputs.shape[:2]
        starts, self._free = steps * np.arange(runs), candidate.form.free
        imagined = replace(data, u=inputs.reshape(runs * steps, -1), y=targets.reshape(runs * steps, -1))
        self._errors = OutputErrors(candidate.form, imagined, Segments.free_run(starts, starts + steps))
        self._states = candidate.member.at_rest(np.zeros((runs, inputs.shape[2])), np.zeros((runs, targets.shape[2])))
        self.size = len(self._errors)

    def weight(self, error_norm: float) -> float:
        """Each counts as much as a measurement."""
        return 1.0

    def residuals(self, parameters: Array) -> Array:
        return self._errors.residuals(parameters, self._states)

    def jacobian(self, parameters: Array) -> Array:
        rows, done = np.zeros((self.size, len(parameters))), 0
        for block in self._errors.jacobian(parameters, self._states, self._free, self._free[:0], None):
            rows[done : done + len(block), self._free] = block
            done += len(block)
        return rows


@dataclass(frozen=True, eq=False)
class Anchor:
    """An earlier model's responses, which a candidate must keep to. NaN leaves it free."""

    inputs: Array
    responses: Array

    def on(self, candidate: Candidate, data: Dataset) -> Penalty:
        return _Runs(candidate, data, self.inputs, self.responses)


@dataclass(frozen=True, eq=False)
class GainBounds:
    """Bounds on the slope of one output's steady state, along lines on which one input crosses its range."""

    input: int
    output: int
    lower: float
    upper: float
    levels: Array  # (lines, points, inputs)
    settling: int

    def on(self, candidate: Candidate, data: Dataset) -> Penalty:
        inputs = np.repeat(self.levels.reshape(-1, 1, self.levels.shape[2]), self.settling, axis=1)
        targets = np.full((len(inputs), self.settling, len(data.outputs)), np.nan)
        targets[:, -1, self.output] = 0.0
        return _GainPenalty(self, _Runs(candidate, data, inputs, targets))

    def slopes(self, steady: Array) -> Array:
        """Turn a row for each level into a row for each pair of neighbours."""
        along = steady.reshape(*self.levels.shape[:2], -1)
        return (np.diff(along, axis=1) / np.diff(self.levels[:, :, self.input, None], axis=1)).reshape(
            -1, along.shape[2]
        )


class _GainPenalty:
    def __init__(self, bounds: GainBounds, runs: _Runs) -> None:
        self._bounds, self._runs, self.size = bounds, runs, runs.size - len(bounds.levels)
        inside = min(_INSIDE, (bounds.upper - bounds.lower) / 2)
        self._allowed = bounds.lower + inside, bounds.upper - inside

    def weight(self, error_norm: float) -> float:
        return _STIFFNESS * error_norm

    def residuals(self, parameters: Array) -> Array:
        gains = self._bounds.slopes(self._runs.residuals(parameters))[:, 0]
        return gains - gains.clip(*self._allowed)

    def jacobian(self, parameters: Array) -> Array:
        violated = self.residuals(parameters) != 0
        if not violated.any():
            return np.zeros((self.size, len(parameters)))
        return self._bounds.slopes(self._runs.jacobian(parameters)) * violated[:, None]
