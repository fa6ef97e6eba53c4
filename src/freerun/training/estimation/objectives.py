"""The objectives: which rows are scored, how far ahead, and from what state."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from freerun.arrays import Array, Indices, rows_of
from freerun.engine.runnable import Run
from freerun.engine.segments import Segments
from freerun.models.dynamics import Dynamics
from freerun.optim.levenberg_marquardt import Minimiser
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Candidate, Penalty, Task
from freerun.training.estimation.problem import OutputErrors, Problem

_LEAD = 50  # rows over which a run finds its state before a window
_OPENING = 100  # rows that a starting state is first fitted to
_RESTART_EVERY = 200
_NOTHING = np.zeros(0, dtype=np.int64)


def run_from_rest(member: Dynamics, data: Dataset, segments: Segments, trace: bool = False) -> Run:
    rest = member.at_rest(data.u[segments.first], np.nan_to_num(data.y[segments.first]))
    return member.program.run(data.u, data.y, segments, rest, trace)


def windows(spans: Indices, skipped: int, length: int | None) -> tuple[Indices, Indices, Indices]:
    """The span's first row, the first row and the end of windows that tile each span after `skipped` rows."""
    spans = spans[np.diff(spans).ravel() > skipped]
    length = length or int(spans.max(initial=1))
    counts = -(-(spans[:, 1] - spans[:, 0] - skipped) // length)
    span = np.repeat(np.arange(len(spans)), counts)
    starts = spans[span, 0] + skipped + length * rows_of(np.column_stack([0 * counts, counts]))
    return spans[span, 0], starts, np.minimum(starts + length, spans[span, 1])


def leads(warmup: int, count: int) -> Indices:
    """Mostly the warm-up, and now and then far longer: a short one would hide an observer that slowly diverges."""
    return np.resize([warmup] * 7 + [10 * warmup], count)


def fitted_positions(candidate: Candidate, horizon: int | None) -> Indices:
    """Windows take their measured history as it is, as a forecast must."""
    form = candidate.form
    return form.hidden_positions if horizon else np.concatenate([form.measured_positions, form.hidden_positions])


def settled(
    candidate: Candidate, data: Dataset, task: Task, openings: Segments, states: Array, fitted: Indices
) -> Array:
    """The starting states that fit the openings best, with the parameters held still."""
    errors = OutputErrors(candidate.form, data, openings, task.disturbance)
    if not len(fitted) or not len(errors):
        return states
    problem = Problem(candidate, errors, states, _NOTHING, fitted)
    minimiser = Minimiser(problem, problem.start, problem.start, damping=1e-12)
    # Where an opening says little of a state, the guess holds within the state's own range.
    minimiser.precision += min(float(np.mean(minimiser.residuals**2)), 1e-3) + 1e-12
    return problem.unpack(minimiser.run(steps=3, least_fall=0.3))[1]


def simulation_error(candidate: Candidate, data: Dataset, task: Task, horizon: int | None) -> Problem:
    """Windows of `horizon` steps, or whole spans, each from a starting state of its own (multiple shooting)."""
    form, skipped = candidate.form, candidate.recipe.history
    first, start, end = windows(data.spans, skipped, horizon)
    segments, fitted = Segments.free_run(start, end), fitted_positions(candidate, horizon)
    states = form.states_before(candidate, data, task, np.maximum(first, start - skipped - _LEAD), start)
    known = np.array([row in candidate.starts for row in start.tolist()], dtype=bool)
    for segment in np.flatnonzero(known):
        states[segment] = candidate.starts[start[segment]]
    if not known.all() and (len(form.hidden_positions) or task.disturbance):  # or transients would tear at the weights
        states = settled(candidate, data, task, segments.shortened(_OPENING), states, fitted)
    errors = OutputErrors(form, data, segments, task.disturbance)
    return Problem(candidate, errors, states, form.free, fitted, _penalties(candidate, data, task))


def prediction_error(candidate: Candidate, data: Dataset, task: Task, horizon: int) -> Problem:
    """Predictions 1 to `horizon` steps ahead, with the warm-up as part of the objective."""
    form, warmup = candidate.form, candidate.warmup(task)
    if horizon == 1:
        # An observer must also learn to catch up from rest, so even its one-step prediction restarts now and then.
        first, start, end = windows(data.spans, warmup, _RESTART_EVERY if len(form.hidden_positions) else None)
        segments = Segments.one_step(np.maximum(first, start - warmup), start, end)
    else:
        first, start, end = windows(data.spans, warmup, horizon)
        segments = Segments.after_warm_up(np.maximum(first, start - leads(warmup, len(start))), start, end)
    free = np.union1d(form.free, form.corrector)
    return from_rest(candidate, data, segments, free, candidate.member, _penalties(candidate, data, task))


def _penalties(candidate: Candidate, data: Dataset, task: Task) -> list[Penalty]:
    return [*candidate.form.penalties, *(constraint.on(candidate, data) for constraint in task.constraints)]


def from_rest(
    candidate: Candidate,
    data: Dataset,
    segments: Segments,
    free: Indices,
    resting: Dynamics,
    penalties: Sequence[Penalty] = (),
) -> Problem:
    """Each segment starts in the state in which `resting` is at rest."""
    states = resting.at_rest(data.u[segments.first], np.nan_to_num(data.y[segments.first]))
    errors = OutputErrors(candidate.form, data, segments)
    return Problem(candidate, errors, states, free, _NOTHING, penalties)


def objective(candidate: Candidate, data: Dataset, task: Task, horizon: int | None) -> Problem:
    """Set up one stage. The observer is trained along only where the final aim is prediction."""
    if horizon == 1 or (horizon and task.horizon and len(candidate.form.corrector)):
        return prediction_error(candidate, data, task, horizon)
    return simulation_error(candidate, data, task, horizon)
