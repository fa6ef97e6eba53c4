"""Dynamics of any kind, with their outputs kept within bounds that the user knows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from freerun.arrays import Array, Indices
from freerun.engine.runnable import Flags, Run, Runnable
from freerun.engine.segments import Segments


@dataclass(frozen=True, eq=False)
class Bounded:
    """Only what is reported is clipped, and not the state. So reaching a bound raises no flag."""

    free: Runnable
    bounds: Array  # the lower and the upper ones, in two rows

    @property
    def state_size(self) -> int:
        return self.free.state_size

    def _clipped(self, y: Array) -> Array:
        return np.minimum(np.maximum(y, self.bounds[0], out=y), self.bounds[1], out=y)

    def run(self, u: Array, y: Array, segments: Segments, states: Array, trace: bool = False) -> Run:
        result = self.free.run(u, y, segments, states, trace)
        self._clipped(result.y)
        return result

    def run_many(
        self, u: Array, starts: Indices, states: Array, steps: int, skipped: int = 0, threads: int = 1
    ) -> tuple[Array, Flags]:
        outputs, flags = self.free.run_many(u, starts, states, steps, skipped, threads)
        return self._clipped(outputs), flags

    def single_step(self, u: Array, y: Array, state: Array, out: Array) -> Callable[[], int]:
        advance = self.free.single_step(u, y, state, out)

        def step() -> int:
            flags = advance()
            self._clipped(out)
            return flags

        return step
