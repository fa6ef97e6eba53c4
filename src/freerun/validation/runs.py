"""Running a model over validation data. Divergence shows as infinite values, and never raises."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from freerun.data.record import Array, Record
from freerun.engine.runnable import DIVERGED, LIMITED, Flags
from freerun.engine.segments import Segments
from freerun.engine.wiring import Indices
from freerun.errors import DataError
from freerun.models import alignment
from freerun.models.model import Model
from freerun.models.running import forecast_paths, free_run, latest_measured_rows

EXCERPT_ROWS = 120_000  # of a longer record, predictions and residual tests see this many rows
_STRETCHES = 12


class Simulation(NamedTuple):
    y: Array  # NaN during a warm-up, infinite from a divergence on
    limited: NDArray[np.bool_]


def marked(y: Array, flags: Flags) -> Array:
    """Mark runs of shape (..., steps, outputs) as infinite from the step at which they diverge."""
    if flags.any():
        y[np.logical_or.accumulate(flags & DIVERGED > 0, axis=-1)] = np.inf
    return y


@dataclass(frozen=True, eq=False)
class Case:
    """A model and the data that it is judged on, lined up.

    `spans` holds (first row, first scored row, end) of each experiment.
    """

    model: Model
    record: Record
    u: Array
    y: Array
    spans: Indices

    @classmethod
    def of(cls, model: Model, record: Record, warmup: int | None) -> Case:
        if not len(record.outputs):
            raise DataError("validation needs measured outputs; for inputs alone, use simulate")
        case = cls(model, record, *alignment.signals(model, record), alignment.scored_spans(model, record, warmup))
        if np.isnan(case.scored_y).all():
            raise DataError("there is nothing to score: every output is missing after the warm-up")
        return case

    @cached_property
    def scored_y(self) -> Array:
        """The measurements, with NaN in the warm-up rows."""
        y = np.full(self.y.shape, np.nan)
        for _, start, stop in self.spans:
            y[start:stop] = self.y[start:stop]
        return y

    @cached_property
    def longest(self) -> int:
        return int((self.spans[:, 2] - self.spans[:, 1]).max())

    @cached_property
    def excerpt(self) -> Indices:
        """`spans`, or stretches spread evenly over them, each with a warm-up of its own."""
        if (self.spans[:, 2] - self.spans[:, 1]).sum() <= EXCERPT_ROWS:
            return self.spans
        size = EXCERPT_ROWS // _STRETCHES
        stretches = np.array(
            [
                (max(first, row - max(start - first, size // 10)), row, min(row + size, stop))
                for first, start, stop in self.spans
                for row in range(start, stop, size)
            ]
        )
        count = max(1, int(EXCERPT_ROWS / np.mean(stretches[:, 2] - stretches[:, 1])))
        return stretches[np.unique(np.linspace(0, len(stretches) - 1, count).round().astype(int))]

    @cached_property
    def excerpt_rows(self) -> Indices:
        return np.concatenate([np.arange(start, stop) for _, start, stop in self.excerpt])

    @cached_property
    def is_own_baseline(self) -> bool:
        baseline = self.model.baseline
        if baseline is None:
            return False
        own, rival = (np.concatenate([member.parameters for member in each.members]) for each in (self.model, baseline))
        return np.array_equal(own, rival)

    @cached_property
    def simulation(self) -> Simulation:
        return self.simulate(self.model, self.y, self.spans)

    @cached_property
    def linear_simulation(self) -> Simulation | None:
        return self.simulate(self.model.baseline, self.y, self.spans) if self.model.baseline else None

    @cached_property
    def one_step(self) -> Array:
        """The model's one-step prediction of the excerpt's rows."""
        return self.paths(self.model, self.excerpt_rows, 1)[:, 0]

    @cached_property
    def held_one_step(self) -> Array:
        return self.last_measured(self.excerpt_rows)

    def simulate(self, model: Model, y: Array, spans: Indices) -> Simulation:
        result = free_run(model, self.u, y, Segments.after_warm_up(*spans.T))
        simulated = np.full(y.shape, np.nan)
        for _, start, stop in spans:
            simulated[start:stop] = marked(result.y[start:stop], result.flags[start:stop])
        return Simulation(simulated, result.flags & LIMITED > 0)

    def paths(self, model: Model, origins: Indices, steps: int) -> Array:
        """Forecasts of shape (origins, steps, outputs) from ascending rows of the excerpt."""
        paths = np.full((len(origins), steps, len(model.outputs)), np.nan)
        for (first, start, stop), end in zip(self.excerpt, self._span_of(self.excerpt[:, 1])[:, 2], strict=True):
            own = slice(*np.searchsorted(origins, [start, stop]))
            if own.start < own.stop:
                rows = slice(first, min(stop + steps, end))
                paths[own] = marked(*forecast_paths(model, self.u[rows], self.y[rows], origins[own] - first, steps))
        return paths

    def measured_at(self, origins: Indices, horizon: int) -> Array:
        """What a forecast from each origin should give at this horizon. NaN past an experiment's end."""
        rows = origins + horizon - 1
        inside = rows < self._span_of(origins)[:, 2]
        return np.where(inside[:, None], self.y[np.where(inside, rows, 0)], np.nan)

    def last_measured(self, origins: Indices) -> Array:
        """The last measurement before each origin in its experiment, or else the training mean."""
        rows = np.where(origins[:, None] > 0, self._latest_rows[origins - 1], -1)
        known = rows >= self._span_of(origins)[:, :1]
        mean = self.model.scaling[0, self.u.shape[1] :]
        return np.where(known, np.take_along_axis(self.y, rows, axis=0), mean)

    @cached_property
    def _latest_rows(self) -> Indices:
        return latest_measured_rows(self.y)

    def _span_of(self, rows: Indices) -> Indices:
        return self.spans[np.searchsorted(self.spans[:, 0], rows, side="right") - 1]
