"""A candidate's errors on stretches that it was not trained on.

A stretch is a segment: its starting state may come from the rows before `free`, and the rows from `scored` on count.
"""

from __future__ import annotations

import numpy as np

from freerun.arrays import Array, Indices, Mask
from freerun.engine.segments import Segments
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Candidate, Task
from freerun.training.estimation.objectives import (
    fitted_positions,
    leads,
    run_from_rest,
    settled,
    windows,
)
from freerun.training.estimation.whitening import Cells, Whitener

_NUDGE, _FORGOTTEN = 0.1, 1e-4
WORST = 100.0  # a diverged run's error, in units of the outputs' spread


def starting_states(candidate: Candidate, data: Dataset, task: Task, stretches: Segments) -> tuple[Indices, Array]:
    """The row at which each stretch's free run starts, and the state there.

    Measured taps are taken as they are, as a user's run will take them, so that a model which their noise throws
    scores no better than it is. Under a disturbance an observer will estimate them, so there they are fitted.
    """
    start = np.minimum(stretches.first + candidate.recipe.history, stretches.free)
    states = candidate.form.states_before(candidate, data, task, stretches.first, start)
    fitted = fitted_positions(candidate, None) if task.disturbance else candidate.form.hidden_positions
    openings = Segments.free_run(start, stretches.free)
    if len(fitted) and len(unsettled := np.flatnonzero(_remembered(candidate, data, openings, states, fitted))):
        states[unsettled] = settled(candidate, data, task, openings[unsettled], states[unsettled], fitted)
    return start, states


def _remembered(candidate: Candidate, data: Dataset, openings: Segments, states: Array, fitted: Indices) -> Mask:
    """Whether the end of each opening still depends on its starting state. If not, fitting that is wasted work."""
    nudged = states.copy()
    nudged[:, fitted] += _NUDGE
    twice = Segments(np.vstack([openings.bounds] * 2))
    ends = candidate.form.program(candidate.parameters).run(data.u, data.y, twice, np.vstack([states, nudged])).states
    return ~(np.abs(ends[: len(states)] - ends[len(states) :]).max(axis=1, initial=0) < _FORGOTTEN * _NUDGE)


def free_run_errors(candidate: Candidate, data: Dataset, task: Task, stretches: Segments) -> tuple[Array, Cells]:
    """The measurement less the plant's free run, from the start of that run on."""
    start, states = starting_states(candidate, data, task, stretches)
    segments = Segments.free_run(start, stretches.end)
    cells = Cells.of(segments, data.y)
    outputs = candidate.form.program(candidate.parameters).run(data.u, data.y, segments, states).y
    return (data.y[cells.rows, cells.outputs] - outputs[cells.rows, cells.outputs]).clip(-WORST, WORST), cells


def as_table(errors: Array, cells: Cells, stretches: Segments, n_outputs: int) -> Array:
    """The errors of the scored rows, as (rows, outputs), with NaN where nothing was measured."""
    lengths = stretches.end - stretches.scored
    late = cells.rows - stretches.scored[cells.segments]
    table, scored = np.full((lengths.sum(), n_outputs), np.nan), late >= 0
    table[((lengths.cumsum() - lengths)[cells.segments] + late)[scored], cells.outputs[scored]] = errors[scored]
    return table


def held_out_errors(candidate: Candidate, data: Dataset, task: Task, stretches: Segments) -> Array:
    """What the task minimises, on the scored rows: (rows, outputs)."""
    if task.horizon is None:
        errors, cells = free_run_errors(candidate, data, task, stretches)
        if task.disturbance:
            errors = Whitener.for_a_plant(task.disturbance, cells).innovations(errors)
        return as_table(errors, cells, stretches, data.y.shape[1])
    rows = stretches.scored_rows
    predicted = run_from_rest(candidate.member, data, _forecasts(candidate, task, stretches)).y
    return (data.y[rows] - predicted[rows]).clip(-WORST, WORST)


def _forecasts(candidate: Candidate, task: Task, stretches: Segments) -> Segments:
    if task.horizon == 1:
        return Segments.one_step(stretches.first, stretches.scored, stretches.end)
    scored, start, end = windows(stretches.scored_spans, 0, task.horizon)
    earliest = stretches.first[np.searchsorted(stretches.scored, scored)]
    return Segments.after_warm_up(np.maximum(earliest, start - leads(candidate.warmup(task), len(start))), start, end)


def mean_rms(errors: Array) -> float:
    """The RMS of each output's errors, averaged. Signals are scaled, so this is a fraction of their spread."""
    return mean_rms_of_sums(np.nansum(errors**2, axis=0), np.count_nonzero(~np.isnan(errors), axis=0))


def mean_rms_of_sums(squares: Array, counts: Array) -> float:
    """Take the same from each output's sum of squared errors, and their count."""
    return float(np.sqrt(squares[counts > 0] / counts[counts > 0]).mean()) if counts.any() else WORST
