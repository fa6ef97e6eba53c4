"""How a state-space candidate starts from rest and takes in measurements."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from freerun.arrays import Array, Indices
from freerun.engine.segments import Segments
from freerun.optim.levenberg_marquardt import Minimiser
from freerun.training.candidate import Candidate
from freerun.training.dataset import Dataset, rows_of
from freerun.training.hidden_states import rest_map
from freerun.training.horizons import from_rest, warm_up, windows
from freerun.training.objective import rms
from freerun.training.regression import regress
from freerun.training.task import Task
from freerun.training.work import iteration_work

_NOISE_RATIOS = np.array([1e-4, 1e-2, 1.0, 100.0])  # of process noise to sensor noise
_ROWS = 4000
_MOST_WORK = 1.0  # for an iteration of tuning; a larger model keeps its Kalman gain


def catching_up(data: Dataset, skipped: int, length: int = 30) -> Indices:
    """Segments that start from rest, take in a short or a long warm-up, and then run freely for a while."""
    length = int(np.clip(data.typical_length // 8, 2, length))
    first, start, end = windows(data.thinned(max(_ROWS, 40 * length), skipped), skipped + min(length, 8), length).T
    leads = np.resize([10, 50, 20, 10, 50, 20, 150], len(start)) + skipped
    return np.column_stack([np.maximum(first, start - leads), start, start, end])


def observed(candidate: Candidate, data: Dataset, segments: Indices, states: Array) -> Candidate:
    """With a rest map and the best of several Kalman gains, both from its free run over `segments`."""
    wiring, hidden = candidate.wiring, candidate.wiring.positions("state")
    enough = np.searchsorted(np.diff(segments[:, [0, 3]]).cumsum(), _ROWS) + 1
    segments, states = np.minimum(segments, segments[:, :1] + _ROWS)[:enough], states[:enough]
    result = candidate.member.program.run(data.u, data.y, Segments(np.ascontiguousarray(segments)), states, trace=True)
    rows = rows_of(segments[:, [0, 3]])
    at = np.flatnonzero(~np.isin(rows + 1, segments[:, 3]))  # in the trace, of the rows that have a next one
    rows, trace = rows[at], result.trace
    if len(rows) <= wiring.n_states:
        return candidate
    now, following, outputs = trace[at][:, hidden], trace[at + 1][:, hidden], result.y[rows]
    candidate = replace(candidate, rest=rest_map(candidate.recipe, data, rows, now))

    # A regression gives the linearisation averaged over all that the data visits.
    taps, columns = data.tapped(wiring.taps, rows), wiring.columns("state")
    taps[:, columns] = now
    for column in wiring.columns("output"):
        output = wiring.taps[column].channel
        outputs[:, output] -= trace[at, output]
        taps[:, column] = 0.0
    spreads = np.where(np.isin(range(wiring.n_outputs), candidate.recipe.integrating), outputs.std(axis=0) + 1e-12, 1.0)
    slopes = regress(taps, np.hstack([outputs / spreads, following]), ridge=1e-8)[0][:, columns]
    gains = _kalman_gains(slopes[wiring.n_outputs :], slopes[: wiring.n_outputs], np.atleast_2d(np.cov(now.T)))

    tests, options = catching_up(data, wiring.longest_lag), []
    for gain in (0.0, *(gains / spreads)):
        parameters = candidate.parameters.copy()
        wiring.parts(parameters).gain[:] = gain
        options.append(with_stable_observer(replace(candidate, parameters=parameters)))
    return min(options, key=lambda option: _squared_error(option, data, tests))


def _squared_error(candidate: Candidate, data: Dataset, segments: Indices) -> float:
    rows = rows_of(segments[:, [1, 3]])
    return float(np.nansum((warm_up(candidate.member, data, segments).y[rows] - data.y[rows]) ** 2))


def tune_corrector(candidate: Candidate, data: Dataset, task: Task) -> Candidate:
    """Fit the parameters that the free run does not use: the observer gain, or the weights on residuals.

    A gain that is learnt on long runs shrinks to zero under sensor noise. Having to catch up from rest is its floor.
    """
    wiring, free = candidate.wiring, candidate.form.corrector
    if not len(free) or task.horizon or candidate.horizon == 1 or task.clock.expired():
        return candidate
    if wiring.n_states:
        segments = catching_up(data, wiring.longest_lag, int(np.clip(task.time_constant / 4, 30, 1000)))
    else:
        segments = windows(data.thinned(5 * _ROWS, wiring.longest_lag), task.warmup_of(candidate), None)[
            :, [0, 1, 2, 2]
        ]
    objective = from_rest(candidate, data, segments, free)
    if len(objective.outputs) < 10 * len(free) or iteration_work(wiring, _ROWS) > _MOST_WORK:
        return candidate
    minimiser = Minimiser(objective, objective.start, objective.start)
    minimiser.precision += 10 * rms(minimiser.residuals) ** 2
    tuned = replace(candidate, parameters=objective.unpack(minimiser.run(steps=8, least_fall=0.01))[0])
    return min(with_stable_observer(tuned), candidate, key=lambda option: _squared_error(option, data, segments))


def with_stable_observer(candidate: Candidate) -> Candidate:
    """Shrink the gain until the linear path is stable under correction too: saturated units leave only that path."""
    wiring, parameters = candidate.wiring, candidate.parameters.copy()
    if not (wiring.n_states and wiring.bypass and candidate.recipe.bounded and candidate.recipe.stable_path):
        return candidate
    path = wiring.parts(candidate.form.folded(parameters)).bypass[:, wiring.columns("state")]
    c, a, gain = path[: wiring.n_outputs], path[wiring.n_outputs :], wiring.parts(parameters).gain
    for factor in (*[0.7] * 12, 0.0):
        if not gain.any() or np.abs(np.linalg.eigvals(a - gain @ c)).max() < 1:
            break
        gain *= factor
    return replace(candidate, parameters=parameters)


def _kalman_gains(a: Array, c: Array, spread: Array) -> Array:
    """Predictor gains for each noise ratio, after the Riccati recursion has run for a typical warm-up."""
    process = _NOISE_RATIOS[:, None, None] * spread
    covariance = process.copy()
    with np.errstate(all="ignore"):
        for _ in range(20):
            gain = a @ covariance @ c.T @ np.linalg.inv(c @ covariance @ c.T + np.eye(len(c)))
            closed = a - gain @ c
            covariance = (closed @ covariance @ closed.mT + gain @ gain.mT + process).clip(-1e8, 1e8)
    return gain[np.isfinite(gain).all(axis=(1, 2))]
