"""How a model answers steps in each input, and where it settles."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from freerun.data.record import Array
from freerun.engine.segments import Segments
from freerun.models.model import Model
from freerun.models.running import free_run, many_runs, rest_states
from freerun.validation.runs import Case, marked

_LEVELS = 17
_SETTLED = 0.02  # of the response's size


@dataclass(frozen=True, eq=False)
class StepResponses:
    """One input steps from the middle of its range to each of `levels`, while the others stay in theirs."""

    levels: Array
    y: Array  # (levels, steps, outputs)

    @property
    def steady(self) -> Array:
        """The final outputs for each level; NaN where they do not settle."""
        return np.where(self._settling_steps() < 0.75 * self.y.shape[1], self.y[:, -1], np.nan)

    @property
    def duration(self) -> int:
        """A number of steps that shows the transients."""
        steps = self._settling_steps()[~np.isnan(self.steady)]
        return int(min(max(1.3 * np.quantile(steps, 0.9), 10) if len(steps) else 100, self.y.shape[1]))

    def _settling_steps(self) -> np.ndarray:
        y = np.where(np.isinf(self.y), np.nan, self.y)
        size = np.nan_to_num(np.abs(y - y[:, :1])).max(axis=(0, 1))
        size = np.maximum(size, np.nan_to_num(np.ptp(y[:, 0], axis=0))) + 1e-9 * np.nan_to_num(abs(y[0, 0]))
        moving = ~(np.abs(y - y[:, -1:]) <= _SETTLED * size)
        return np.where(moving.any(axis=1), y.shape[1] - moving[:, ::-1].argmax(axis=1), 0)


def step_responses(case: Case, model: Model, channel: int) -> StepResponses:
    """Over the training range if the model knows it, and otherwise over the data's."""
    training = case.model.training
    low, high = np.array(training.input_range) if training else (case.u.min(axis=0), case.u.max(axis=0))
    steps, levels = int(np.clip(case.longest, 1000, 4000)), np.linspace(low[channel], high[channel], _LEVELS)
    u = np.tile((low + high) / 2, (_LEVELS, steps, 1))
    state = _resting_state(case, model, u[0])
    u[:, 1:, channel] = levels[:, None]  # the first row shows the level before the step
    y = marked(*many_runs(model, u.reshape(-1, len(low)), steps * np.arange(_LEVELS), state, steps))
    return StepResponses(levels, y)


def _resting_state(case: Case, model: Model, u: Array) -> Array:
    """Where constant inputs `u` lead. A model that drifts starts from the measured outputs instead."""
    start = case.last_measured(case.spans[:1, 1])
    result = free_run(model, u, start, Segments.of(first=0, scored=0, free=1, end=len(u)))
    drifts = np.isnan(StepResponses(u[:1], result.y[None]).steady).any() or result.flags.any()
    return rest_states(model, u[:1], start) if drifts else result.states
