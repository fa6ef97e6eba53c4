"""Tuning the filter that estimates the states, for forecasts of one step, of many, and of whole experiments."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from freerun.arrays import Array
from freerun.engine.segments import Segments
from freerun.models.equations.integrated import Integrated, Noise
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Task
from freerun.training.estimation.equations.probing import Windows
from freerun.training.estimation.held_out import WORST, mean_rms
from freerun.training.estimation.objectives import windows

_ROWS = 5000
_LONG_RUNS, _LONG_ROWS = 8, 50_000
_FORECAST = 100  # rows
_LEVELS = 10.0 ** np.arange(-7, 0)  # of a state's spread, in one sample
_INPUT_DRIFT = 1e-4  # the most for a state that the inputs alone give, which only their sensors' errors can move
_TUNED_APART = 6  # with more states, the measured ones share one level and the hidden ones another
_LEAST_SENSOR = 1e-7  # of an output's spread
_WORTHWHILE = 0.002  # a relative fall in the errors


def _sensor_and_misfit(runs: Windows) -> tuple[Array, Array]:
    """Scaled. The sensor's noise is the part of the errors that changes from one measurement to the next."""
    cells, data = runs.problem.errors.cells, runs.data
    outputs = runs.form.program(runs.candidate.parameters).run(data.u, data.y, runs.segments, runs.starts).y
    errors = (outputs[cells.rows, cells.outputs] - data.y[cells.rows, cells.outputs]).clip(-WORST, WORST)
    each = [errors[cells.outputs == output] for output in range(len(data.outputs))]
    squares = [[np.mean(np.diff(own) ** 2) / 2, np.mean(own**2)] if len(own) > 1 else [1.0, 1.0] for own in each]
    sensor, misfit = np.sqrt(squares).clip(_LEAST_SENSOR).T
    return sensor, misfit


class _Forecasts:
    def __init__(self, member: Integrated, data: Dataset, task: Task) -> None:
        self._member, self._data, part = member, data, data.thinned(_ROWS)
        skipped = min(task.warmup, int(np.diff(part.spans).max()) // 2)
        first, start, end = windows(part.spans, skipped, min(task.horizon or _FORECAST, _FORECAST))
        first = np.maximum(first, start - skipped)
        _, opened, closed = windows(part.spans, skipped, None)
        self._runs = [Segments.one_step(opened - skipped, opened, closed), Segments.after_warm_up(first, start, end)]
        if task.horizon is None:  # a filter that explains errors by moving a slow state would spoil these
            _, start, end = windows(data.spans[:_LONG_RUNS], skipped, None)
            self._runs.append(Segments.after_warm_up(start - skipped, start, end).shortened(_LONG_ROWS // len(start)))
        self._rests = [member.at_rest(data.u[runs.first], data.y[runs.first]) for runs in self._runs]

    def cost(self, noise: Noise) -> float:
        program, data, total = replace(self._member, noise=noise).program, self._data, 0.0
        for runs, rests in zip(self._runs, self._rests, strict=True):
            rows = runs.scored_rows
            errors = program.run(data.u, data.y, runs, rests).y[rows] - data.y[rows]
            total += np.log(mean_rms(errors.clip(-WORST, WORST)) + 1e-12)
        return total


def with_filter(member: Integrated, runs: Windows, task: Task) -> Integrated:
    """The process noise is found by a search of one level for all states, and then of each state's own."""
    system, scale = member.system, member.scaling[1, member.n_inputs :]
    sensor, misfit = _sensor_and_misfit(runs)
    if task.disturbance:
        sensor = np.sqrt(task.disturbance.sensor).clip(_LEAST_SENSOR)
    moving = np.arange(system.n_states) < len(system.states)

    def noise(levels: Array) -> Noise:
        levels = np.where(runs.form.setting.determined, levels.clip(max=_INPUT_DRIFT), levels)
        return Noise(levels * moving * member.typical[1], sensor * scale, misfit * scale)

    first = replace(member, noise=noise(np.zeros(len(moving))), disturbance=task.disturbance)
    forecasts = _Forecasts(first, runs.data, task)
    cost, level = min((forecasts.cost(noise(np.full(len(moving), level))), level) for level in _LEVELS)
    levels, is_measured = np.full(len(moving), level), np.isin(np.arange(len(moving)), list(system.measured))
    groups = np.eye(len(moving), dtype=bool)[moving] if moving.sum() <= _TUNED_APART else [is_measured, ~is_measured]
    for group in groups:
        for factor in (0.01, 10.0, 0.3, 3.0):
            while (
                not task.clock.expired()
                and _LEVELS[0] <= (tried := np.where(group, factor * levels, levels)).min()
                and tried.max() < 1
            ):
                if (lower := forecasts.cost(noise(tried))) > cost - _WORTHWHILE:
                    break
                cost, levels = lower, tried
    return replace(first, noise=noise(levels))
