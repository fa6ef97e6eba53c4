"""Equations from one sample to the next, by the classical Runge-Kutta method in equal substeps.

The plant's state is the equations' states at the last sample; a flag; and each input's past values, newest first.
The flag is 1 where the states are those of the sample to come, as known initial values are: that step moves nothing.

Every function here takes the same arguments: the states, the time since the last sample and the substep's length
(both in samples), the inputs at the knots of their holds, the present inputs, and the system's numbers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from freerun.capacity import MAX_LAG, MAX_SUBSTEPS, whole_number
from freerun.equations.derivatives import Linearised, linearised
from freerun.equations.graph import Function
from freerun.equations.holds import HOLDS, interpolated, knots
from freerun.equations.symbols import Sketch, Symbol
from freerun.equations.system import System
from freerun.errors import OptionError


@dataclass(frozen=True)
class Sampling:
    dt: float
    hold: str
    delays: tuple[int, ...]  # by input, in samples
    substeps: int = 1

    def __post_init__(self) -> None:
        if self.hold not in HOLDS or not 0 < self.dt < float("inf"):
            raise OptionError(f"there is no hold {self.hold!r} with a sample time of {self.dt}")
        whole_number("the number of substeps", self.substeps, 1, MAX_SUBSTEPS)
        for delay in self.delays:
            whole_number("a delay", delay, 0, MAX_LAG)

    @cached_property
    def knots(self) -> tuple[tuple[int, ...], ...]:
        return tuple(knots(self.hold, delay) for delay in self.delays)

    @cached_property
    def taps(self) -> list[tuple[int, int]]:
        """The input and lag of each argument that is an input: at the knots, and then the present ones."""
        at_knots = [(at, self.delays[at] + 1 - time) for at, times in enumerate(self.knots) for time in times]
        return at_knots + list(enumerate(self.delays))

    @cached_property
    def lines(self) -> list[int]:
        """How many past values of each input the state holds. After a step, the present one must be among them."""
        return [delay + max(1, 1 - times[0]) for delay, times in zip(self.delays, self.knots, strict=True)]

    @cached_property
    def heads(self) -> list[int]:
        """Where each input's line begins among the lines, and where the last one ends."""
        return list(accumulate(self.lines, initial=0))


class Formulas(NamedTuple):
    """A substep and the outputs, as expressions of fresh arguments."""

    sketch: Sketch
    x: list[Symbol]
    taps: list[Symbol]
    numbers: list[Symbol]
    advanced: list[Any]  # the states and the time, one substep on
    stages: list[Any]
    outputs: list[Symbol]


@dataclass(frozen=True)
class Integrator:
    """What decides the code: the number of substeps and the delays do not."""

    system: System
    dt: float
    knots: tuple[tuple[int, ...], ...]

    def formulas(self) -> Formulas:
        sketch, system = Sketch(), self.system
        x, (time, length) = sketch.arguments(system.n_states), sketch.arguments(2)
        at_knots = [sketch.arguments(len(times)) for times in self.knots]
        present, numbers = sketch.arguments(system.n_inputs), sketch.arguments(system.n_numbers)
        seconds, stages = length * self.dt, []

        def slopes(fraction: float, towards: Sequence[Any]) -> list[Any]:
            point = [value + (fraction * seconds) * slope for value, slope in zip(x, towards, strict=True)]
            u = [interpolated(*pair, time + fraction * length) for pair in zip(self.knots, at_knots, strict=True)]
            found = system.evaluate(sketch, point, u, numbers)[0]
            stages.extend(point + found)
            return found

        first = slopes(0.0, x)
        second = slopes(0.5, first)
        third = slopes(0.5, second)
        rates = zip(x, first, second, third, slopes(1.0, third), strict=True)
        sixth = seconds * (1 / 6)
        moved = system.bounded([value + sixth * (a + 2.0 * (b + c)) + sixth * d for value, a, b, c, d in rates])
        taps = [*(tap for own in at_knots for tap in own), *present]
        outputs = system.evaluate(sketch, x, present, numbers)[1]
        return Formulas(sketch, x, taps, numbers, [*moved, time + length], stages, outputs)

    @cached_property
    def functions(self) -> tuple[Function, Function]:
        """The substep and the outputs."""
        formulas = self.formulas()
        return formulas.sketch.function(formulas.advanced), formulas.sketch.function(formulas.outputs)

    def linearised(self, columns: tuple[int, ...] = ()) -> tuple[Linearised, Linearised]:
        """The same with tangents, whose first columns are derivatives by these arguments."""
        return _linearised(self, columns)

    @property
    def first_tap(self) -> int:
        return self.system.n_states + 2

    @property
    def first_number(self) -> int:
        return self.first_tap + sum(map(len, self.knots)) + self.system.n_inputs


@lru_cache(maxsize=64)
def _linearised(integrator: Integrator, columns: tuple[int, ...]) -> tuple[Linearised, Linearised]:
    sketch, x, taps, numbers, advanced, stages, outputs = integrator.formulas()
    candidates = dict(enumerate([*taps, *numbers], integrator.first_tap))
    by = [candidates[column] for column in columns]
    return linearised(sketch, advanced, len(x), x, by, stages), linearised(sketch, outputs, len(outputs), x, by)


@lru_cache(maxsize=64)
def integrator_of(system: System, terms: tuple[int, ...], dt: float, knots: tuple[tuple[int, ...], ...]) -> Integrator:
    """With only these of the system's terms."""
    return Integrator(system.keeping(terms), dt, knots)
