"""What compiled dynamics of any kind can do."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from freerun.arrays import Array, Indices
from freerun.engine.segments import Segments

Flags = NDArray[np.uint8]

RUNAWAY = 1e15  # in scaled units: an unlimited signal that gets here has diverged
LIMITED, DIVERGED = 1, 2


class Run(NamedTuple):
    y: Array  # undefined where no segment reports, so that a short run through long signals stays cheap
    flags: Flags  # LIMITED and DIVERGED, by row
    states: Array  # where each segment ended
    trace: Array  # if asked for, the state before each row that is stepped through, segment after segment


class Runnable(Protocol):
    """Members that run side by side, their outputs averaged. The state is theirs, end to end."""

    @property
    def state_size(self) -> int: ...

    def run(self, u: Array, y: Array, segments: Segments, states: Array, trace: bool = False) -> Run:
        """`states` has a row for each segment. `y` need only reach as far as measurements are taken in."""

    def run_many(
        self, u: Array, starts: Indices, states: Array, steps: int, skipped: int = 0, threads: int = 1
    ) -> tuple[Array, Flags]:
        """Run freely for `steps` rows of `u` from each of `starts`, and keep all but the first `skipped` outputs.

        `states` has one row for each run, or one for all.
        """

    def single_step(self, u: Array, y: Array, state: Array, out: Array) -> Callable[[], int]:
        """A call that steps and corrects `state` in place, on these one-row buffers, and returns the flags."""
