"""What the lowered `step`, `correct` and `rest` of equations share. Their graphs hold the numbers as constants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from freerun.arrays import Array
from freerun.equations.symbols import Sketch, Symbol
from freerun.models.operations import Operations, Pick, Vector, picks

if TYPE_CHECKING:
    from freerun.models.equations.integrated import Integrated

_LARGEST = 3e38  # even in single precision. Only NaN fails a comparison with it


def present(value: Symbol) -> Symbol:
    return abs(value) < _LARGEST


def dot(left: Sequence[Any] | Array, right: Sequence[Any] | Array) -> Any:
    return sum((a * b for a, b in zip(left, right, strict=True)), 0.0)


class Estimate(NamedTuple):
    """A state without its covariance."""

    x: list[Any]
    flag: Any
    lines: list[list[Any]]
    disturbance: list[Any]

    @property
    def flat(self) -> list[Any]:
        return [*self.x, self.flag, *(value for line in self.lines for value in line), *self.disturbance]


class Layout:
    def __init__(self, member: Integrated) -> None:
        self.member, self.system, self.sampling = member, member.integrator.system, member.sampling
        self.numbers, self.filter = member.parameters.tolist(), member.program.filter
        self.n_states, self.n_filtered = self.system.n_states, member.program.n_filtered
        self.estimate_size = member.state_size - self.n_filtered**2
        self.n_disturbances = self.estimate_size - member.program.plant_size
        self.input_units, self.output_units = (part.T.tolist() for part in np.hsplit(member.scaling, [member.n_inputs]))

    def estimate(self, sketch: Sketch) -> Estimate:
        """The next arguments."""
        x, (flag,) = sketch.arguments(self.n_states), sketch.arguments(1)
        lines = [sketch.arguments(length) for length in self.sampling.lines]
        return Estimate(x, flag, lines, sketch.arguments(self.n_disturbances))

    def inputs(self, sketch: Sketch) -> list[Symbol]:
        """The next arguments, from scaled units to the user's."""
        return [offset + scale * sketch.arguments(1)[0] for offset, scale in self.input_units]

    def measurements(self, sketch: Sketch) -> list[Symbol]:
        """Likewise."""
        return [offset + scale * sketch.arguments(1)[0] for offset, scale in self.output_units]

    def outputs(self, sketch: Sketch, after: Estimate) -> list[Symbol]:
        """With their disturbances, from the estimate after a step."""
        u = [line[delay] for line, delay in zip(after.lines, self.sampling.delays, strict=True)]
        y, order = (
            self.system.evaluate(sketch, after.x, u, self.numbers)[1],
            self.n_disturbances // self.system.n_outputs,
        )
        return [value + after.disturbance[at * order] for at, value in enumerate(y)] if order else y

    def estimate_in(self, vector: Vector, first: int = 0) -> list[Pick]:
        return picks(vector, range(first, first + self.estimate_size))

    def covariance_in(self, ops: Operations, state: Vector) -> Vector:
        return ops.select("covariance", picks(state, range(self.estimate_size, self.member.state_size)))
