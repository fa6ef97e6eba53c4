"""Running a model over validation data. Divergence shows as infinite values, and never raises."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from freerun.arrays import Array, Indices, Mask
from freerun.data.record import Record
from freerun.diagnosis.feedback import Feedback, find_feedback
from freerun.diagnosis.glitches import Glitches, find_glitches
from freerun.diagnosis.seasons import season
from freerun.engine.runnable import DIVERGED, LIMITED, Flags
from freerun.engine.segments import Segments
from freerun.errors import DataError
from freerun.models import alignment
from freerun.models.ensemble import scaling
from freerun.models.intervals import extrapolation_widths
from freerun.models.model import Model
from freerun.models.running import forecast_paths, free_run, latest_measured_rows

EXCERPT_ROWS = 120_000  # of a longer record, predictions and residual tests see this many rows
_STRETCHES = 12


class Simulation(NamedTuple):
    y: Array  # NaN during a warm-up, infinite from a divergence on
    limited: Mask


def marked(y: Array, flags: Flags) -> Array:
    """Mark runs of shape (..., steps, outputs) as infinite from the step at which they diverge."""
    if flags.any():
        y[np.logical_or.accumulate(flags & DIVERGED > 0, axis=-1)] = np.inf
    return y


@dataclass(frozen=True, eq=False)
class Case:
    """A model and the data that it is judged on, lined up.

    `record` is the data as it was given, with the model's channels. `log` is the same without its glitches.
    `spans` holds (first row, first scored row, end) of each experiment.
    """

    model: Model
    record: Record
    glitches: Glitches
    log: Record
    spans: Indices

    @classmethod
    def of(cls, model: Model, record: Record, warmup: int | None) -> Case:
        if not len(record.outputs):
            raise DataError("validation needs measured outputs; for inputs alone, use simulate")
        u, y = alignment.signals(model, record)
        spans = alignment.scored_spans(model, record, warmup)
        record = record.replace(u=u, y=y, input_names=model.inputs, output_names=model.outputs)
        glitches = find_glitches(record)
        case = cls(model, record, glitches, glitches.removed_from(record), spans)
        if np.isnan(case.scored_y).all():
            raise DataError("there is nothing to score: every output is missing after the warm-up")
        return case

    @property
    def u(self) -> Array:
        return self.log.u

    @property
    def y(self) -> Array:
        return self.log.y

    @cached_property
    def feedback(self) -> Feedback:
        return find_feedback(self.log)

    @cached_property
    def season(self) -> int | None:
        """Only a series without inputs has one. It is counted in rows."""
        if len(self.model.inputs):
            return None
        known = self.model.training.season if self.model.training else None
        return known or season(self.log)

    @property
    def main_horizon(self) -> int | None:
        """The verdict rests on this one. With no input to drive it, even the true model forgets the data."""
        return None if len(self.model.inputs) else 1

    @property
    def input_range(self) -> Array:
        """The lowest and highest inputs in training if the model knows them, and otherwise in this log."""
        training = self.model.training
        return np.array(training.input_range if training else (self.u.min(axis=0), self.u.max(axis=0)))

    @property
    def is_linear(self) -> bool:
        return all(member.linear for member in self.model.members)

    @cached_property
    def scored_y(self) -> Array:
        """The measurements, with NaN in the warm-up rows."""
        y = np.full(self.y.shape, np.nan)
        for _, start, stop in self.spans:
            y[start:stop] = self.y[start:stop]
        return y

    @cached_property
    def widening(self) -> Array:
        """What each row's interval gains where the inputs leave the training range."""
        return np.broadcast_to(extrapolation_widths(self.model, self.u), self.y.shape)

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
        mean = scaling(self.model, "output")[0]
        return np.where(known, np.take_along_axis(self.y, rows, axis=0), mean)

    def seasons_before(self, origins: Indices, ages: Indices) -> Array | None:
        """The seasonal repeat: the latest measurement before each origin that lies whole seasons before its target."""
        if self.season is None:
            return None
        rows = origins + ages - 1 - self.season * -(-ages // self.season)
        inside = (rows >= self._span_of(origins)[:, 0]) & (rows < len(self.y))
        return np.where(inside[:, None], self.y[np.where(inside, rows, 0)], np.nan)

    @cached_property
    def _latest_rows(self) -> Indices:
        return latest_measured_rows(self.y)

    def _span_of(self, rows: Indices) -> Indices:
        return self.spans[np.searchsorted(self.spans[:, 0], rows, side="right") - 1]
