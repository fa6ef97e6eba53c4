"""The `step` of equations in the lowered operations."""

from __future__ import annotations

from functools import cached_property
from itertools import pairwise

import numpy as np

from freerun.equations.derivatives import pushed
from freerun.equations.graph import Function
from freerun.equations.program import Filter
from freerun.equations.symbols import Sketch, clip, where
from freerun.models.equations.layout import Estimate, Layout, dot
from freerun.models.operations import Operations, Pick, Vector, picks


class Step(Layout):
    def __call__(self, ops: Operations, state: Vector, u: Vector) -> tuple[Vector, Vector]:
        given, n_outputs = self.estimate_in(state) + picks(u, range(self.system.n_inputs)), self.system.n_outputs
        opened = ops.evaluate("opened", self._opening, ops.select("given", given))
        advanced = ops.evaluate("advanced", self._substep, opened, self.sampling.substeps)
        ends = ops.select("ends", given + picks(advanced, range(self.n_states)))
        closed = ops.evaluate("closed", self._closing, ends)
        y = ops.clip(ops.select("y", picks(closed, range(n_outputs))), *self.member.limits)
        renewed = [*picks(advanced, range(self.n_states)), None]
        for channel, (head, end) in enumerate(pairwise(self.sampling.heads)):
            renewed += [(closed, n_outputs + channel), *given[self.n_states + 1 :][head : end - 1]]
        renewed += picks(closed, range(len(self._closing.results))[n_outputs + self.system.n_inputs :])
        if self.filter:
            grown = self._grown(ops, self.filter, advanced, self.covariance_in(ops, state))
            renewed += picks(grown, range(self.n_filtered**2))
        return ops.select("state", renewed), y

    @cached_property
    def _opening(self) -> Function:
        """From the estimate and the inputs to the arguments of `_substep`."""
        sketch = Sketch()
        before, u = self.estimate(sketch), self.inputs(sketch)
        taps = [before.lines[channel][lag - 1] if lag else u[channel] for channel, lag in self.sampling.taps]
        tangents = np.eye(self.n_states).ravel() if self.filter else ()
        length = where(before.flag > 0.5, 0.0, 1 / self.sampling.substeps)
        return sketch.function([*before.x, 0.0, *tangents, length, *taps])

    @cached_property
    def _substep(self) -> Function:
        """It advances the states, the time and, for a filter, the states' derivatives by those at the last sample."""
        sketch, integrator, size = Sketch(), self.member.integrator, self.n_states
        moving, tangents = sketch.arguments(size + 1), sketch.arguments(size * size if self.filter else 0)
        arguments = [*moving, *sketch.arguments(1 + len(self.sampling.taps)), *self.numbers]
        if not self.filter:
            return sketch.function(sketch.call(integrator.functions[0], arguments))
        linear = integrator.linearised()[0]
        results = sketch.call(linear.function, arguments)
        columns = [pushed(linear, results, tangents[column::size]) for column in range(size)]
        return sketch.function([*results[: size + 1], *(value for row in zip(*columns, strict=True) for value in row)])

    @cached_property
    def _closing(self) -> Function:
        """From the old estimate, inputs and advanced states to the scaled outputs, inputs and disturbance."""
        sketch = Sketch()
        before, u, x = self.estimate(sketch), self.inputs(sketch), sketch.arguments(self.n_states)
        lines = [[value, *line[:-1]] for value, line in zip(u, before.lines, strict=True)]
        moved = [dot(before.disturbance, row) for row in self.member.disturbance_matrix("transition").tolist()]
        after = Estimate(x, 0.0, lines, moved)
        outputs = zip(self.outputs(sketch, after), self.system.output_bounds.T, self.output_units, strict=True)
        scaled = [(clip(value, *bounds) - offset) / scale for value, bounds, (offset, scale) in outputs]
        return sketch.function([*scaled, *u, *moved])

    def _grown(self, ops: Operations, kalman: Filter, advanced: Vector, covariance: Vector) -> Vector:
        """F P F' + Q."""
        size, n_states = self.n_filtered, self.n_states
        fixed = ops.table("fixed", kalman.transition.ravel(), advanced) if self.n_disturbances else None

        def entry(row: int, column: int) -> Pick:
            if max(row, column) < n_states:
                return advanced, n_states + 1 + row * n_states + column
            return (fixed, row * size + column) if min(row, column) >= n_states else None

        transition = ops.select("transition", [entry(row, column) for row, column in np.ndindex(size, size)])
        transposed = ops.select("transposed", [entry(column, row) for row, column in np.ndindex(size, size)])
        spread = ops.product("spread", ops.product("half", transition, covariance, size), transposed, size)
        return ops.add("grown", spread, ops.table("process", kalman.process.ravel(), advanced), 1)
