"""The `rest` of equations in the lowered operations: what one sample says of the states, and how surely.

A state starts at its known initial value, at its measurement, or at the centre of its training range. The states are
then moved onto the measurements, so that the filter takes its first slopes in the right place.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from freerun.arrays import Array
from freerun.engine.runnable import RUNAWAY
from freerun.equations.derivatives import jacobian
from freerun.equations.graph import Function
from freerun.equations.symbols import Sketch, Symbol, clip, where
from freerun.models.equations.layout import Estimate, Layout, dot, present
from freerun.models.operations import Operations, Vector, picks

_PROJECTIONS = 8
_CONTRADICTION = 6.0  # standard deviations by which a measurement must miss known initial states to overrule them
_EXACT = 1e-6  # the uncertainty of what is known, as a fraction of its usual spread


class Rest(Layout):
    def __call__(self, ops: Operations, u: Vector, y: Vector) -> Vector:
        system, size, n_states = self.system, self.n_filtered, self.n_states
        given = ops.select("given", picks(u, range(system.n_inputs)) + picks(y, range(system.n_outputs)))
        prior = ops.evaluate("prior", self._prior, given)
        projected = ops.evaluate("projected", self._projection, prior, _PROJECTIONS)
        known = ops.select("known", picks(projected, range(n_states)) + picks(u, range(system.n_inputs)))
        state = self.estimate_in(ops.evaluate("resting", self._resting, known))
        if self.filter:
            first = block_diag(np.zeros((n_states, n_states)), self.member.disturbance_matrix("initial"))
            covariance = picks(ops.table("first", first.ravel(), given), range(size * size))
            covariance[: n_states * (size + 1) : size + 1] = picks(prior, range(n_states, 2 * n_states))
            state += covariance
        return ops.select("state", state)

    def of_rows(self, u: Array, y: Array) -> Array:
        columns: Any = _Columns(len(u))
        return np.column_stack(self(columns, list(u.T), list(y.T)))

    @cached_property
    def _comparison(self) -> Function:
        """From states, inputs and measurements to each output's miss and its slopes; zeros if it is missing."""
        sketch, system = Sketch(), self.system
        x, u, y = (sketch.arguments(count) for count in (self.n_states, system.n_inputs, system.n_outputs))
        outputs = system.evaluate(sketch, x, u, self.numbers)[1]
        rows = zip(y, outputs, jacobian(sketch, outputs, x), strict=True)
        return sketch.function(where(present(a), value, 0.0) for a, b, slopes in rows for value in (a - b, *slopes))

    def _misses(self, sketch: Sketch, arguments: Sequence[Any]) -> list[tuple[Symbol, list[Symbol]]]:
        results, size = sketch.call(self._comparison, arguments), self.n_states + 1
        return [(results[at], results[at + 1 : at + size]) for at in range(0, len(results), size)]

    @cached_property
    def _noise(self) -> tuple[list[float], list[float]]:
        """Each output's variance: of its sensor, and of a free run's error. A bare plant believes its equations."""
        if noise := self.member.noise:
            return (noise.sensor**2).tolist(), (noise.misfit**2).tolist()
        return [(_EXACT * scale) ** 2 for _, scale in self.output_units], [RUNAWAY**2] * self.system.n_outputs

    @cached_property
    def _prior(self) -> Function:
        """From the scaled signals to the arguments of `_projection`.

        Known initial states count as unknown where the measurements contradict them: the record starts elsewhere.
        """
        sketch = Sketch()
        u, y = self.inputs(sketch), self.measurements(sketch)
        initial = np.array([spec.initial for _, spec in self.system.all_states], dtype=float)
        known, (centres, spreads) = ~np.isnan(initial), self.member.typical
        x: list[Any] = np.where(known, initial, centres).tolist()
        contradicted: Any = 0.0
        for (miss, slopes), misfit in zip(self._misses(sketch, [*x, *u, *y]), self._noise[1], strict=True):
            variance = dot([slope * slope for slope in slopes], np.where(known, 0.0, spreads**2)) + misfit
            contradicted = where(miss * miss > _CONTRADICTION**2 * variance, 1.0, contradicted)
        unknown = [contradicted if own else 1.0 for own in known]
        for at, output in self.system.measured.items():
            x[at] = where(present(y[output]), where(unknown[at], y[output], x[at]), x[at])
        variances = [where(own, s**2, (_EXACT * s) ** 2) for own, s in zip(unknown, spreads.tolist(), strict=True)]
        movable = [own * spread for own, spread in zip(unknown, spreads.tolist(), strict=True)]
        return sketch.function([*self.system.bounded(x), *variances, *movable, *u, *y])

    @cached_property
    def _projection(self) -> Function:
        """A Gauss-Newton step on the states, of at most one spread each."""
        sketch, system = Sketch(), self.system
        x, _, spreads = (sketch.arguments(self.n_states) for _ in range(3))
        moves: list[Any] = [0.0] * len(x)
        misses = self._misses(sketch, [*x, *sketch.arguments(system.n_inputs + system.n_outputs)])
        for (miss, slopes), sensor in zip(misses, self._noise[0], strict=True):
            reach = [slope * spread * spread for slope, spread in zip(slopes, spreads, strict=True)]
            factor = (miss - dot(slopes, moves)) / (dot(slopes, reach) + sensor)
            moves = [move + own * factor for move, own in zip(moves, reach, strict=True)]
        steps = zip(x, moves, spreads, strict=True)
        return sketch.function(system.bounded([value + clip(move, -spread, spread) for value, move, spread in steps]))

    @cached_property
    def _resting(self) -> Function:
        """From the states and the scaled inputs to the estimate."""
        sketch = Sketch()
        x, u = sketch.arguments(self.n_states), self.inputs(sketch)
        flag = float(any(spec.initial is not None for _, spec in self.system.states))
        lines = [[value] * length for value, length in zip(u, self.sampling.lines, strict=True)]
        return sketch.function(Estimate(x, flag, lines, [0.0] * self.n_disturbances).flat)


class _Columns:
    """Enough `Operations` for `rest`, on lists of arrays that have an element for each row."""

    def __init__(self, rows: int) -> None:
        self._zeros = np.zeros(rows)

    def select(self, name: str, picks: Sequence[Any]) -> list[Array]:
        return [vector[at] + self._zeros for vector, at in picks]

    def table(self, name: str, values: Array, like: Any) -> Array:
        return values

    def evaluate(self, name: str, function: Function, arguments: list[Array], repeats: int = 1) -> list[Array]:
        return function(arguments, repeats)
