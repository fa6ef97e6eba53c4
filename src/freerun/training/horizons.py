"""The objectives: which rows are scored, how far ahead, and from what state."""

from __future__ import annotations

import numpy as np

from freerun.arrays import Indices
from freerun.engine.runnable import Run
from freerun.engine.segments import Segments
from freerun.models.member import Member
from freerun.optim.levenberg_marquardt import Minimiser
from freerun.training.candidate import Candidate
from freerun.training.dataset import Dataset, rows_of
from freerun.training.objective import Objective

_MOST_FITTED_TAPS = 12
_LEAD = 50  # rows over which an observer, or a run across missing measurements, finds its state
_OPENING = 100  # rows that a starting state is first fitted to
_RESTART_EVERY = 200


def warm_up(member: Member, data: Dataset, segments: Indices) -> Run:
    """Run segments, each from rest at its first row."""
    first = segments[:, 0]
    return member.program.run(
        data.u,
        data.y,
        Segments(np.ascontiguousarray(segments)),
        member.at_rest(data.u[first], np.nan_to_num(data.y[first])),
    )


def windows(data: Dataset, skipped: int, length: int | None) -> Indices:
    """(span's first row, window's first row, end) of windows that tile each span after `skipped` rows."""
    spans = data.spans[np.diff(data.spans).ravel() > skipped]
    length = length or data.total_rows
    counts = -(-(spans[:, 1] - spans[:, 0] - skipped) // length)
    span = np.repeat(np.arange(len(spans)), counts)
    starts = spans[span, 0] + skipped + length * rows_of(np.column_stack([0 * counts, counts]))
    return np.column_stack([spans[span, 0], starts, np.minimum(starts + length, spans[span, 1])])


def simulation_error(candidate: Candidate, data: Dataset, horizon: int | None) -> Objective:
    """Windows of `horizon` steps, or whole spans, each from the state that its own history gives.

    Hidden states are fitted at each start. So are the output taps of a free run, since they hold noise.
    """
    wiring, skipped = candidate.wiring, candidate.wiring.longest_measured_lag
    first, start, end = windows(data, skipped, horizon).T
    lead = np.column_stack([np.maximum(first, start - skipped - _LEAD), start, start, start])
    states, known = warm_up(candidate.member, data, lead).states, np.isin(start, list(candidate.starts))
    for segment in np.flatnonzero(known):
        states[segment] = candidate.starts[start[segment]]
    fitted, taps = wiring.positions("state"), wiring.positions("output")
    if horizon is None and wiring.columns("output") and len(taps) <= _MOST_FITTED_TAPS:
        fitted = np.concatenate([taps, fitted])
    free = np.setdiff1d(candidate.form.free, candidate.form.corrector, assume_unique=True)
    objective = Objective(candidate, data, np.column_stack([start, start, start, end]), states, free, fitted)
    if wiring.n_states and not known.all():
        _settle_starts(candidate, objective)
    return objective


def _settle_starts(candidate: Candidate, objective: Objective) -> None:
    """Fit the starting states alone first, or their transients would tear at the weights."""
    openings = np.minimum(objective.segments, objective.segments[:, :1] + _OPENING)
    states = objective.unpack(objective.start)[1]
    alone = Objective(candidate, objective.data, openings, states, objective.free[-1:], objective.fitted)
    precision = np.full(len(alone.start), 1e-3)
    precision[0] = 1e12  # a problem needs one shared parameter, so that one is held still
    minimiser = Minimiser(alone, alone.start, alone.start, precision, damping=1e-12)
    objective.start[objective.n_shared :] = minimiser.run(steps=3, least_fall=0.1)[1:]


def prediction_error(candidate: Candidate, data: Dataset, horizon: int, warmup: int) -> Objective:
    """Predictions 1 to `horizon` steps ahead, with the warm-up as part of the objective."""
    wiring = candidate.wiring
    # An observer must also learn to catch up from rest, so even its one-step prediction restarts now and then.
    length = horizon if horizon > 1 else _RESTART_EVERY if wiring.n_states else None
    first, start, end = windows(data, warmup, length).T
    first = np.maximum(first, start - (warmup if horizon == 1 else leads(warmup, len(start))))
    segments = np.column_stack([first, start, end if horizon == 1 else start, end])
    return from_rest(candidate, data, segments, np.r_[candidate.form.free, wiring.n_weights : wiring.n_parameters])


def leads(warmup: int, count: int) -> Indices:
    """Mostly the warm-up, and now and then far longer: a short one would hide an observer that slowly diverges."""
    return np.resize([warmup] * 7 + [10 * warmup], count)


def from_rest(candidate: Candidate, data: Dataset, segments: Indices, free: Indices) -> Objective:
    states = warm_up(candidate.member, data, segments[:, [0, 0, 0, 0]]).states
    return Objective(candidate, data, segments, states, free, free[:0])
