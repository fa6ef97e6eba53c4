"""How a trained network starts from rest and takes in measurements.

First comes a steady observer, which is right after a long history. Then a *schedule* of gains is sought that catches
up with it sooner from rest. It is an ensemble Kalman filter, run once and for all: many runs start cold, and each
gain is the regression of their remaining state errors on their innovations.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from freerun.arrays import Array, Indices
from freerun.engine.segments import Segments
from freerun.engine.wiring import Tap
from freerun.models.disturbance import Disturbance
from freerun.models.member import Member, wired
from freerun.optim.levenberg_marquardt import Minimiser
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Candidate, Task
from freerun.training.estimation.networks.hidden_states import rest_map
from freerun.training.estimation.networks.stability import stable_gain
from freerun.training.estimation.objectives import from_rest, run_from_rest, simulation_error, windows
from freerun.training.estimation.problem import rms
from freerun.training.estimation.regression import regress

_ROWS = 4000
_NOISE_RATIOS = np.array([1e-4, 1e-2, 1.0, 100.0])  # of process noise to sensor noise
_MOST_WORK = 1.0  # for an iteration of tuning; a larger model keeps its Kalman gain
_COLD_STARTS = 600
_SCHEDULED, _SCHEDULED_WITH_DISTURBANCE = 30, 100  # measurements; an offset keeps gaining from more of them
_MOST_GAINS = 6000  # numbers in a schedule
_WORTH_A_SCHEDULE = 0.85  # of the steady observer's squared error


def with_observer(candidate: Candidate, data: Dataset, task: Task, series_parallel: bool) -> Member:
    member = wired(candidate.member, "this observer")
    wiring = member.wiring
    if task.horizon or candidate.horizon == 1:  # the objective has trained it
        return member
    if wiring.columns("residual") and not task.disturbance:
        segments = Segments.one_step(*windows(data.thinned(5 * _ROWS).spans, candidate.warmup(task), None))
        # The free run has left the weights on residuals behind, so they start anew.
        parameters = candidate.parameters.copy()
        parameters[candidate.form.corrector] = 0.0
        fresh = replace(candidate, parameters=parameters)
        return replace(member, parameters=_tuned(fresh, wired(fresh.member, "this observer"), data, segments))
    if not task.disturbance and not wiring.n_states and (series_parallel or not wiring.columns("output")):
        return member
    errors = (problem := simulation_error(candidate, data.thinned(_ROWS, wiring.longest_lag), task, None)).errors
    segments, states = errors.segments, problem.unpack(problem.start)[1]
    rows, trace = segments.stepped_rows, member.program.run(data.u, data.y, segments, states, trace=True).trace
    at = np.flatnonzero(~np.isin(rows + 1, segments.end))  # in the trace, of the rows that have a next one
    if len(at) <= 2 * wiring.n_fed:
        return member
    if wiring.n_states:
        hidden = trace[at][:, wiring.positions("state")]
        unknown_levels = tuple(range(wiring.n_outputs)) if task.disturbance else member.integrating
        member = replace(member, rest=rest_map(data, rows[at], hidden, unknown_levels))
    if task.disturbance:
        return _with_disturbance(member, task.disturbance, data, segments, trace)
    tests = _catching_up(data, wiring.longest_lag, wiring.n_states, int(np.clip(task.time_constant / 4, 30, 1000)))

    def error(option: Member) -> float:
        rows = tests.scored_rows
        return float(np.nansum((run_from_rest(option, data, tests).y[rows] - data.y[rows]) ** 2))

    if wiring.n_states:
        member = min(_with_kalman_gains(member, data, rows[at], trace[at], trace[at + 1]), key=error)
        member = min(member, replace(member, parameters=_tuned(candidate, member, data, tests)), key=error)
    steady = [_steady_gain(member)]
    if not wiring.n_states:  # noise in its taps can throw a NARX model, which may do better to trust them less
        steady += [share * _shifting_gain(member) for share in (0.3, 0.05)]
    scheduled = min((_with_schedule(member, gain, data, segments, states) for gain in steady), key=error)
    return scheduled if error(scheduled) < _WORTH_A_SCHEDULE * error(member) else member


def _catching_up(data: Dataset, skipped: int, order: int, length: int) -> Segments:
    """Segments that start from rest, take in a short or a long warm-up, and then run freely for a while."""
    length = int(np.clip(data.typical_length // 8, 2, length))
    first, start, end = windows(data.thinned(max(_ROWS, 40 * length), skipped).spans, skipped + min(length, 8), length)
    leads = np.maximum(np.resize([10, 50, 20, max(order, 5), 50, 20, 150], len(start)), skipped + 2)
    return Segments.after_warm_up(np.maximum(first, start - leads), start, end)


def _with_gain(member: Member, gain: Array | float) -> Member:
    parameters = member.parameters.copy()
    member.wiring.parts(parameters).gain[:] = gain
    member.wiring.parts(parameters).gain[:] = stable_gain(replace(member, parameters=parameters))
    return replace(member, parameters=parameters)


def _with_kalman_gains(member: Member, data: Dataset, rows: Indices, before: Array, after: Array) -> Iterator[Member]:
    """Propose no gain, and several Kalman gains for the linearisation averaged over all that the data visits."""
    wiring, hidden = member.wiring, member.wiring.positions("state")
    newest = _newest(member)
    taps, columns, outputs = data.tapped(wiring.taps, rows), wiring.columns("state"), after[:, newest]
    taps[:, columns], taps[:, wiring.columns("output")] = before[:, hidden], 0.0
    spreads = np.ones(wiring.n_outputs)
    for output in member.integrating:  # it is the changes that tell of the hidden states
        outputs[:, output] -= before[:, newest[output]]
        spreads[output] = outputs[:, output].std() + 1e-12
    slopes = regress(taps, np.hstack([outputs / spreads, after[:, hidden]]), ridge=1e-8)[0][:, columns]
    c, a = slopes[: wiring.n_outputs], slopes[wiring.n_outputs :]
    process = _NOISE_RATIOS[:, None, None] * np.atleast_2d(np.cov(before[:, hidden].T))
    covariance = process.copy()
    with np.errstate(all="ignore"):
        for _ in range(20):  # the Riccati recursion, for a typical warm-up
            gains = a @ covariance @ c.T @ np.linalg.inv(c @ covariance @ c.T + np.eye(len(c)))
            closed = a - gains @ c
            covariance = (closed @ covariance @ closed.mT + gains @ gains.mT + process).clip(-1e8, 1e8)
    yield _with_gain(member, 0.0)
    yield from (_with_gain(member, gain / spreads) for gain in gains if np.isfinite(gain).all())


def _tuned(candidate: Candidate, member: Member, data: Dataset, segments: Segments) -> Array:
    """The member's parameters, with those that only act on measurements fitted to these segments.

    A gain that is learnt on long runs shrinks to zero under sensor noise. Having to catch up from rest is its floor.
    """
    form, parameters = candidate.form, candidate.parameters.copy()
    parameters[member.n_weights :] = member.parameters[member.n_weights :]
    problem = from_rest(replace(candidate, parameters=parameters), data, segments, form.corrector, member)
    if len(problem.errors) < 10 * len(form.corrector) or form.recipe.iteration_work(_ROWS) > _MOST_WORK:
        return member.parameters
    minimiser = Minimiser(problem, problem.start, problem.start)
    minimiser.precision += 10 * rms(minimiser.residuals) ** 2
    return form.member(form.admissible(problem.unpack(minimiser.run(steps=8, least_fall=0.01))[0])).parameters


def _newest(member: Member) -> list[int]:
    return [member.wiring.state.index(Tap("output", output, 1)) for output in range(member.n_outputs)]


def _steady_gain(member: Member) -> Array:
    """What a member does without a schedule, as one of a schedule's gains."""
    gain = np.zeros((member.wiring.n_fed, member.n_outputs))
    gain[_newest(member), range(member.n_outputs)] = 1.0
    gain[member.wiring.positions("state")] = member.parts.gain
    return gain


def _shifting_gain(member: Member) -> Array:
    """It moves all of an output's past values alike, which leaves their differences free of noise."""
    channels = [tap.channel for tap in member.wiring.state[: member.wiring.n_fed]]
    return np.equal.outer(channels, range(member.n_outputs)).astype(np.float64)


def _cold_starts(member: Member, segments: Segments, length: int, corrected: int) -> tuple[Indices, Indices]:
    """Stretches of rows, as (steps + 1, runs): their numbers in the data, and their places in the segments' trace."""
    length = min(length, _MOST_GAINS // (corrected * member.n_outputs) + member.wiring.n_fed // member.n_outputs)
    length = max(min(length, int((segments.end - segments.first).max()) // 2), 1)
    rows = segments.stepped_rows
    possible = np.flatnonzero(rows + length < np.repeat(segments.end, segments.end - segments.first))
    places = np.random.default_rng(0).choice(possible, _COLD_STARTS) + np.arange(length + 1)[:, None]
    return rows[places], places


def _with_schedule(member: Member, steady: Array, data: Dataset, segments: Segments, states: Array) -> Member:
    """Its cold starts learn to follow the steady observer through the data."""
    member = replace(member, schedule=steady[None])
    followed = Segments.one_step(segments.first, segments.first, segments.end)
    counted = np.hstack([states, np.zeros((len(states), member.n_outputs))])
    trace = member.program.run(data.u, data.y, followed, counted, trace=True).trace[:, : len(steady)]
    rows, places = _cold_starts(member, segments, max(_SCHEDULED, 2 * member.memory), len(steady))
    return replace(
        member, schedule=np.array([*_regressed_gains(member, data, rows, data.y[rows], trace[places[1:]]), steady])
    )


def _with_disturbance(
    member: Member, disturbance: Disturbance, data: Dataset, segments: Segments, trace: Array
) -> Member:
    """In the long run the plant runs freely, and the disturbance takes all innovations.

    The cold starts see the plant's own response under a simulated disturbance, so their true states are known.
    """
    n_fed, (n_outputs, order, _) = member.wiring.n_fed, disturbance.transition.shape
    steady = np.zeros((n_fed + n_outputs * order, n_outputs))
    for output, gain in enumerate(disturbance.steady_gains):
        steady[n_fed + output * order :][:order, output] = gain
    member = replace(member, schedule=steady[None], disturbance=disturbance)
    rows, places = _cold_starts(member, segments, _SCHEDULED_WITH_DISTURBANCE, len(steady))
    plant = trace[places[1:], :n_fed]
    drawn, noise = disturbance.drawn(len(plant), _COLD_STARTS, np.random.default_rng(0))
    measured = plant[:, :, _newest(member)] + drawn[..., 0] + noise
    truth = np.concatenate([plant, drawn.reshape(*plant.shape[:2], -1)], axis=2)
    return replace(member, schedule=np.array([*_regressed_gains(member, data, rows, measured, truth), steady]))


def _regressed_gains(member: Member, data: Dataset, rows: Indices, measured: Array, truth: Array) -> Iterator[Array]:
    """`truth` holds the corrected states as they should be after each step: (steps, runs, states)."""
    wiring, order = member.wiring, member.disturbance.order if member.disturbance else 0
    corrected = np.r_[: wiring.n_fed, len(wiring.state) : len(wiring.state) + order * wiring.n_outputs]
    reach = np.zeros((wiring.n_outputs, len(corrected)))
    reach[range(wiring.n_outputs), _newest(member)] = 1.0
    if order:
        reach[range(wiring.n_outputs), wiring.n_fed + order * np.arange(wiring.n_outputs)] = 1.0
    states = member.at_rest(data.u[rows[0]], np.nan_to_num(measured[0]))
    runs = np.arange(len(states))
    one_row_each = Segments.of(first=runs, scored=runs + 1, free=0, end=runs + 1)
    for row, y, wanted in zip(rows, measured, truth, strict=False):
        states = member.program.run(data.u[row], data.y[:0], one_row_each, states).states
        estimates, gain = states[:, corrected], np.zeros(reach.T.shape)
        for output, weights in enumerate(reach):
            innovations = np.nan_to_num(y[:, output] - estimates @ weights)
            gain[:, output] = innovations @ (wanted - estimates) / (innovations @ innovations + 1e-12 * len(y))
            estimates += np.outer(innovations, gain[:, output])
        states[:, corrected] = estimates
        yield gain
