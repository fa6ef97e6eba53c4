"""Which rows a run steps through, corrects on, and reports."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from freerun.arrays import Indices, rows_of


@dataclass(frozen=True, eq=False)
class Segments:
    """From a state of its own, each segment steps through the rows from `first` to `end`.

    It takes in the measurements of the rows before `free`, and reports the rows from `scored` on.
    Constructors take a number or an array for each bound.
    """

    bounds: Indices  # a row of (first, scored, free, end) for each segment, as the kernels read them

    @classmethod
    def of(cls, *, first: Any, scored: Any, free: Any, end: Any) -> Segments:
        bounds = np.empty((np.broadcast(first, scored, free, end).size, 4), dtype=np.int64)
        bounds[:, 0], bounds[:, 1], bounds[:, 2], bounds[:, 3] = first, scored, free, end
        return cls(bounds)

    @classmethod
    def free_run(cls, start: Any, end: Any) -> Segments:
        """Reads no measurement."""
        return cls.of(first=start, scored=start, free=start, end=end)

    @classmethod
    def after_warm_up(cls, first: Any, start: Any, end: Any) -> Segments:
        """Takes in the measurements before `start`, and runs freely from there."""
        return cls.of(first=first, scored=start, free=start, end=end)

    @classmethod
    def one_step(cls, first: Any, start: Any, end: Any) -> Segments:
        """Takes in every measurement, and reports the predictions from `start` on."""
        return cls.of(first=first, scored=start, free=end, end=end)

    @classmethod
    def warm_up(cls, first: Any, end: Any) -> Segments:
        """Takes in every measurement and reports nothing: only the final state is wanted."""
        return cls.of(first=first, scored=end, free=end, end=end)

    def __len__(self) -> int:
        return len(self.bounds)

    def __getitem__(self, which: Any) -> Segments:
        """Takes a slice, a mask or an array of numbers."""
        return Segments(np.ascontiguousarray(self.bounds[which]))

    @property
    def first(self) -> Indices:
        return self.bounds[:, 0]

    @property
    def scored(self) -> Indices:
        return self.bounds[:, 1]

    @property
    def free(self) -> Indices:
        return self.bounds[:, 2]

    @property
    def end(self) -> Indices:
        return self.bounds[:, 3]

    @property
    def scored_spans(self) -> Indices:
        return np.column_stack([self.scored, self.end])

    @property
    def scored_rows(self) -> Indices:
        return rows_of(self.scored_spans)

    @property
    def stepped_rows(self) -> Indices:
        return rows_of(np.column_stack([self.first, self.end]))

    def shortened(self, length: int) -> Segments:
        """The first `length` rows of each."""
        return Segments(np.minimum(self.bounds, self.bounds[:, :1] + length))
