"""Wired networks packed for the kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from freerun.arrays import Array, Indices
from freerun.engine.network import SLACK
from freerun.engine.recurrence import run_segments, within
from freerun.engine.runnable import RUNAWAY, Flags, Run
from freerun.engine.segments import Segments
from freerun.engine.simd import LANES, aligned_zeros, padded
from freerun.engine.wiring import Wiring

_WORK_PER_THREAD = 3_000_000  # multiplications that repay starting a thread
_ABSENT = np.empty((0, 0, 0))


def no_limits(wiring: Wiring) -> Array:
    return np.repeat([[-np.inf], [np.inf]], wiring.n_computed, axis=1)


class Network(NamedTuple):
    """The numbers of one member."""

    wiring: Wiring
    parameters: Array
    limits: Array
    disturbance: Array = _ABSENT  # each output's transition matrix
    gains: Array = _ABSENT  # the observer's schedule

    @property
    def tail_size(self) -> int:
        return self.wiring.n_outputs * (self.disturbance.shape[1] + 1) if len(self.gains) else 0

    @property
    def state_size(self) -> int:
        return len(self.wiring.state) + self.tail_size

    @property
    def plan(self) -> list[int]:
        """`network.unpack` is the other half."""
        return [self.wiring.n_fed, self.disturbance.shape[1], len(self.gains), self.tail_size, *self.wiring.plan]

    @property
    def values(self) -> Array:
        limits = self.limits.clip(-RUNAWAY, RUNAWAY)
        return np.concatenate([limits, self.parameters, self.disturbance, self.gains], axis=None)


@dataclass(frozen=True, eq=False)
class Program:
    """The `Runnable` of wired networks."""

    networks: tuple[Network, ...]  # as they were packed; `parameters` has the present ones
    plans: Indices
    values: Array
    scaling: Array  # rows: offset and scale; columns: inputs, then outputs
    state_size: int
    work_size: int
    tape_size: int

    @classmethod
    def of(cls, networks: Sequence[Network], scaling: Array | None = None) -> Program:
        """Without `scaling`, signals are taken as scaled."""
        wirings = [network.wiring for network in networks]
        if scaling is None:
            scaling = np.repeat([[0.0], [1.0]], wirings[0].n_inputs + wirings[0].n_outputs, axis=1)
        layers = max(sum(map(padded, (len(wiring.taps), *wiring.hidden))) for wiring in wirings)
        work = layers + LANES + padded(2 * max(network.tail_size for network in networks))
        return cls(
            tuple(networks),
            np.array([len(networks), *(number for network in networks for number in network.plan)], dtype=np.int64),
            np.concatenate([*(n.values for n in networks), np.zeros(work)]),  # vectors run past the last weight
            np.ascontiguousarray(scaling),
            sum(network.state_size for network in networks),
            work,
            max(padded(2 * wiring.window_size + SLACK) for wiring in wirings),
        )

    @property
    def wiring(self) -> Wiring:
        """The first member's."""
        return self.networks[0].wiring

    @property
    def parameters(self) -> Array:
        """The first member's."""
        return self.values[2 * self.wiring.n_computed :][: self.wiring.n_parameters]

    def with_parameters(self, parameters: Array) -> Program:
        """Replaces the first member's, which is far cheaper than packing anew."""
        sizes = self.state_size, self.work_size, self.tape_size
        changed = Program(self.networks, self.plans, self.values.copy(), self.scaling, *sizes)
        changed.parameters[:] = parameters
        return changed

    def scratch(self, width: int = 1) -> Array:
        """A tape and then a work buffer, for one thread's use."""
        return aligned_zeros((self.tape_size + self.work_size) * width)

    def check_shapes(self, u: Array, y: Array, segments: Segments, states: Array) -> None:
        """Kernels index without checks, so a slip in a caller must stop here."""
        if (
            (u.shape[1], y.shape[1]) != (self.wiring.n_inputs, self.wiring.n_outputs)
            or states.shape != (len(segments), self.state_size)
            or not within(segments.bounds, len(u), len(y))
        ):
            raise IndexError("the signals, segments and states do not fit the program")

    def run(self, u: Array, y: Array, segments: Segments, states: Array, trace: bool = False) -> Run:
        self.check_shapes(u, y, segments, states)
        traced_rows = (segments.end - segments.first).clip(0).sum() if trace else 0
        result = Run(
            np.empty((len(u), y.shape[1])),
            np.zeros(len(u), dtype=np.uint8),
            np.array(states, order="C"),
            np.empty((traced_rows, self.state_size)),
        )
        written = result.states, result.y, result.flags, result.trace, self.scratch()
        run_segments(self.plans, self.values, self.scaling, u, y, segments.bounds, *written)
        return result

    def single_step(self, u: Array, y: Array, state: Array, out: Array) -> Callable[[], int]:
        segments = Segments.one_step(0, 0, 1)
        self.check_shapes(u, y, segments, state)
        written = state, out, np.zeros(1, dtype=np.uint8), np.zeros((0, 0)), self.scratch()
        entry = run_segments.get_overload(run_segments.signatures[0])  # the types are fixed, so skip the dispatch
        return partial(entry, self.plans, self.values, self.scaling, u, y, segments.bounds, *written)

    def run_many(
        self, u: Array, starts: Indices, states: Array, steps: int, skipped: int = 0, threads: int = 1
    ) -> tuple[Array, Flags]:
        from freerun.engine.batch import run_lanes  # a plain simulation need not load this kernel

        if (
            u.shape[1] != self.wiring.n_inputs
            or states.shape not in ((1, self.state_size), (len(starts), self.state_size))
            or (len(starts) and not 0 <= starts.min() <= starts.max() <= len(u) - steps)
        ):
            raise IndexError("the inputs, starts and states do not fit the program")
        out = np.empty((len(starts), steps - skipped, self.wiring.n_outputs))
        flags = np.zeros(out.shape[:2], dtype=np.uint8)
        states = np.ascontiguousarray(states)

        def share(bounds: tuple[int, int]) -> None:
            runs = slice(*bounds)
            own = states if len(states) == 1 else states[runs]
            written = out[runs], flags[runs], self.scratch(LANES)
            run_lanes(self.plans, self.values, self.scaling, u, starts[runs], own, skipped, *written)

        groups = -(-len(starts) // LANES)
        threads = min(threads, groups, len(starts) * steps * len(self.values) // _WORK_PER_THREAD)
        if threads > 1:
            mine, *others = pairwise(LANES * (groups * part // threads) for part in range(threads + 1))
            with ThreadPoolExecutor(len(others)) as pool:
                finished = pool.map(share, others)
                share(mine)
                list(finished)
        elif out.size:
            share((0, len(starts)))
        return out, flags
