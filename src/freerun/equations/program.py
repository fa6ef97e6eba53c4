"""Equations packed for the kernels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from freerun.arrays import Array, Indices
from freerun.engine.recurrence import within
from freerun.engine.runnable import Flags, Run
from freerun.engine.segments import Segments
from freerun.engine.simd import padded
from freerun.equations.integrator import Integrator, Sampling
from freerun.equations.native import Routine, compiled, compiled_with_tangents
from freerun.equations.recurrence import run_segments


class Filter(NamedTuple):
    """For the equations' states and then the disturbance's, in the user's units."""

    transition: Array  # zero in the rows and columns of the equations' states
    process: Array
    sensor: Array


class Plan(NamedTuple):
    """What `sample.unpack` reads. The routines must outlive any use of their addresses."""

    counts: Indices
    work_size: int
    width: int
    routines: tuple[Routine, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """The `Runnable` of one system of equations."""

    integrator: Integrator
    sampling: Sampling
    numbers: Array
    units: Array  # the offset and scale that give the user's units from the caller's; inputs, then outputs
    sizes: Array  # of each output's usual changes, in the user's units
    limits: Array  # of the outputs, in the user's units
    filter: Filter | None = None

    @property
    def plant_size(self) -> int:
        return self.integrator.system.n_states + 1 + sum(self.sampling.lines)

    @property
    def n_filtered(self) -> int:
        return len(self.filter.process) if self.filter else 0

    @cached_property
    def state_size(self) -> int:
        return self.plant_size + max(self.n_filtered - self.integrator.system.n_states, 0) + self.n_filtered**2

    def plan(self, columns: tuple[int, ...] | None) -> Plan:
        """With tangents by these arguments and then by the states; or with none."""
        return _plan(self.integrator, self.sampling, self.n_filtered, columns)

    @cached_property
    def values(self) -> Array:
        system = self.integrator.system
        inputs, (offset, scale) = self.units[:, : system.n_inputs], self.units[:, system.n_inputs :]
        parts = [inputs, offset, 1 / scale, system.output_bounds, self.limits, system.state_bounds, self.numbers]
        return np.concatenate([*parts, *(self.filter or [0 * scale]), self.sizes / np.abs(scale)], axis=None)

    @cached_property
    def differentiable(self) -> tuple[Plan, Array]:
        """The plan and values for `sample.differentiate`."""
        plant = replace(self, filter=None)
        return plant.plan(tuple(range(self.integrator.first_tap, self.integrator.first_number))), plant.values

    def check_shapes(self, u: Array, y: Array, segments: Segments, states: Array) -> None:
        """Kernels index without checks, so a slip in a caller must stop here."""
        system = self.integrator.system
        if (
            (u.shape[1], y.shape[1]) != (system.n_inputs, system.n_outputs)
            or states.shape != (len(segments), self.state_size)
            or not within(segments.bounds, len(u), len(y))
        ):
            raise IndexError("the signals, segments and states do not fit the program")

    def _call(self, u: Array, y: Array, segments: Segments, places: Indices, result: Run) -> Callable[[], int]:
        self.check_shapes(u, y, segments, result.states)
        measures = self.filter is not None and bool((segments.free > segments.first).any())
        plan = self.plan(() if measures else None)
        written = result.states, result.y, result.flags, result.trace, np.zeros(plan.work_size)
        entry = run_segments.get_overload(run_segments.signatures[0])  # the types are fixed, so skip the dispatch
        call = partial(entry, plan.counts, self.values, u, y, segments.bounds, np.ascontiguousarray(places), *written)
        vars(call)["routines"] = plan.routines
        return call

    def run(self, u: Array, y: Array, segments: Segments, states: Array, trace: bool = False) -> Run:
        traced_rows = (segments.end - segments.first).clip(0).sum() if trace else 0
        result = Run(
            np.empty((len(u), y.shape[1])),
            np.zeros(len(u), dtype=np.uint8),
            np.array(states, dtype=float, order="C"),
            np.empty((traced_rows, self.state_size)),
        )
        self._call(np.ascontiguousarray(u, float), np.ascontiguousarray(y, float), segments, segments.scored, result)()
        return result

    def single_step(self, u: Array, y: Array, state: Array, out: Array) -> Callable[[], int]:
        segments = Segments.one_step(0, 0, 1)
        return self._call(u, y, segments, segments.scored, Run(out, np.zeros(1, np.uint8), state, np.zeros((0, 0))))

    def run_many(
        self, u: Array, starts: Indices, states: Array, steps: int, skipped: int = 0, threads: int = 1
    ) -> tuple[Array, Flags]:
        shape, n_outputs = (len(starts), steps - skipped), len(self.sizes)
        out, flags = np.empty((*shape, n_outputs)), np.zeros(shape, dtype=np.uint8)
        segments = Segments.of(first=starts, scored=starts + skipped, free=0, end=starts + steps)
        own = np.array(np.broadcast_to(states, (len(starts), states.shape[1])), dtype=float, order="C")
        result = Run(out.reshape(-1, n_outputs), flags.ravel(), own, np.zeros((0, 0)))
        places = np.arange(len(starts)) * shape[1]
        self._call(np.ascontiguousarray(u, float), np.empty((0, n_outputs)), segments, places, result)()
        return out, flags


@lru_cache(maxsize=128)
def _plan(integrator: Integrator, sampling: Sampling, n_filtered: int, columns: tuple[int, ...] | None) -> Plan:
    system, heads = integrator.system, sampling.heads
    routines = tuple(map(compiled, integrator.functions))
    width = 0 if columns is None else padded(len(columns) + system.n_states)
    if columns is None:
        routines *= 2
    else:
        routines += tuple(compiled_with_tangents(linear, width) for linear in integrator.linearised(columns))
    rooms = [routine.room_size for routine in routines[2:]]
    measured = {output: state for state, output in system.measured.items()}
    counts = [
        system.n_states, system.n_inputs, system.n_outputs, len(sampling.taps), heads[-1], sampling.substeps, width,
        n_filtered, *(routine.address for routine in routines), system.n_numbers, *rooms,
        *(heads[channel] + lag - 1 if lag else -1 - channel for channel, lag in sampling.taps), *heads,
        *(measured.get(output, -1) for output in range(system.n_outputs)),
    ]  # fmt: skip
    arguments = integrator.first_number + system.n_numbers + system.n_outputs
    work_size = arguments + (system.n_states + system.n_outputs) * width + sum(rooms) + n_filtered * (n_filtered + 1)
    return Plan(np.array(counts, dtype=np.int64), work_size, width, routines)


@dataclass(frozen=True, eq=False)
class Mean:
    """The `Runnable` of several programs, side by side."""

    programs: tuple[Program, ...]

    @property
    def state_size(self) -> int:
        return sum(program.state_size for program in self.programs)

    def _shares(self, states: Array) -> list[tuple[Program, Array]]:
        ends = np.cumsum([program.state_size for program in self.programs])
        return list(zip(self.programs, np.hsplit(states, ends[:-1]), strict=True))

    def run(self, u: Array, y: Array, segments: Segments, states: Array, trace: bool = False) -> Run:
        runs = [program.run(u, y, segments, own, trace) for program, own in self._shares(states)]
        outputs, flags, ends, traces = zip(*runs, strict=True)
        with np.errstate(all="ignore"):  # rows that no segment reports hold anything
            return Run(np.mean(outputs, axis=0), np.bitwise_or.reduce(flags), np.hstack(ends), np.hstack(traces))

    def run_many(
        self, u: Array, starts: Indices, states: Array, steps: int, skipped: int = 0, threads: int = 1
    ) -> tuple[Array, Flags]:
        runs = [program.run_many(u, starts, own, steps, skipped) for program, own in self._shares(states)]
        outputs, flags = zip(*runs, strict=True)
        return np.mean(outputs, axis=0), np.bitwise_or.reduce(flags)

    def single_step(self, u: Array, y: Array, state: Array, out: Array) -> Callable[[], int]:
        outputs = np.zeros((len(self.programs), *out.shape))
        calls = [program.single_step(u, y, own, outputs[at]) for at, (program, own) in enumerate(self._shares(state))]

        def step() -> int:
            flags = np.bitwise_or.reduce([call() for call in calls])
            outputs.mean(axis=0, out=out)
            return int(flags)

        return step
