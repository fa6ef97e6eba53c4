"""First guesses of a state-space model's hidden states along the data. Regression on them gives its start."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from freerun.arrays import Array, Indices
from freerun.engine.segments import Segments
from freerun.engine.wiring import Tap, Wiring
from freerun.models.dynamics import Dynamics
from freerun.models.member import Member, wired
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Task
from freerun.training.estimation.objectives import run_from_rest
from freerun.training.estimation.regression import regress

States = tuple[Array, Array]  # at some rows, and one sample later

_DOUBLINGS = 9  # a state is judged by its effect on the next 2^9 outputs


def long_arx(wiring: Wiring, data: Dataset, controlled: tuple[int, ...]) -> Wiring:
    """An ARX model, as long as the data supports, with the same dead times."""
    delays = {tap.channel: tap.lag for tap in reversed(wiring.taps) if tap.source == "input"}
    delays |= {channel: 1 for channel in controlled if delays.get(channel) == 0}
    n_signals = wiring.n_outputs + len(delays)
    lags = max(2 * wiring.n_states // wiring.n_outputs, min(20, data.n_rows // (15 * n_signals), 60 // n_signals), 2)
    lags = max(1, min(lags, data.typical_length // 3 - max(delays.values(), default=0)))
    taps = [Tap("output", j, lag) for lag in range(1, lags + 1) for j in range(wiring.n_outputs)]
    taps += [Tap("input", i, delay + lag) for lag in range(lags + 1) for i, delay in delays.items()]
    return Wiring(wiring.n_inputs, wiring.n_outputs, 0, tuple(taps))


def reduced_states(
    wiring: Wiring, long: Dynamics, data: Dataset, rows: Indices, task: Task, random: np.random.Generator
) -> States:
    """The parts of a long ARX model's state that matter most to its future: a balanced truncation on the data."""
    arx, order = wired(long, "a balanced truncation"), wiring.n_states
    predicting = not wiring.columns("input") or task.horizon is not None
    before, after = _traced(arx, data, rows, data.total_rows if predicting else arx.wiring.longest_lag)
    strengths, directions = np.linalg.eigh(_observability(arx, data, rows))
    seen = directions * np.sqrt(strengths.clip(0))
    seen = seen @ np.linalg.eigh(np.atleast_2d(np.cov(seen.T @ before.T)))[1][:, ::-1][:, :order]
    before, after = before @ seen, after @ seen
    useful = before.std(axis=0) > 1e-7 * before.std(axis=0).max()
    if spare := order - useful.sum():
        more_before, more_after = random_states(wiring, data, rows, random)
        before = np.hstack([before[:, useful], more_before[:, :spare]])
        after = np.hstack([after[:, useful], more_after[:, :spare]])
    return _standardised(before, after)


def _observability(arx: Member, data: Dataset, rows: Indices) -> Array:
    """The observability Gramian. Of an integrating output, it is the changes that are observed."""
    wiring = arx.wiring
    transition, _ = wiring.transition(arx.parts.bypass)
    newest = [wiring.state.index(Tap("output", output, 1)) for output in range(wiring.n_outputs)]
    reach = transition[newest]
    for output in arx.integrating:
        reach[output, newest[output]] -= 1.0
        reach[output] /= (data.y[rows, output] - data.y[rows - 1, output]).std() + 1e-12
    gramian = reach.T @ reach
    for _ in range(_DOUBLINGS):
        gramian, transition = gramian + transition.T @ gramian @ transition, transition @ transition
    return gramian


def random_states(wiring: Wiring, data: Dataset, rows: Indices, random: np.random.Generator) -> States:
    """The states of random stable filters of the inputs, for plants that no linear model resembles."""
    linear = replace(wiring, hidden=(), activations=(), bypass=True)
    parameters, order = np.zeros(linear.n_parameters), linear.n_states
    dynamics, transition = linear.parts(parameters).bypass[linear.n_outputs :], np.zeros((order, order))
    for at in range(0, order, 2):
        radius, angle = np.exp(-(10 ** random.uniform(-1.7, -0.5))), 10 ** random.uniform(-1.5, 0.1)
        rotation = radius * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        transition[at : at + 2, at : at + 2] = rotation if at + 1 < order else radius
    dynamics[:, linear.columns("state")] = transition
    dynamics[:, linear.columns("input")] = random.standard_normal((order, len(linear.columns("input"))))
    before, after = _traced(Member.plain(linear, parameters), data, rows, 0)
    hidden = linear.positions("state")
    return _standardised(before[:, hidden], after[:, hidden])


def rest_map(data: Dataset, rows: Indices, states: Array, unknown_levels: tuple[int, ...]) -> Array:
    """The best linear guess of the hidden states from the present inputs, and the outputs whose level counts."""
    levels = np.nan_to_num(data.y[rows])
    levels[:, list(unknown_levels)] = 0.0
    return np.column_stack(regress(np.hstack([data.u[rows], levels]), states, ridge=1e-4))


def _traced(member: Member, data: Dataset, rows: Indices, warmup: int) -> States:
    """`data` is a sample, whose spans follow one another without gaps."""
    first, end = data.spans.T
    segments = Segments.of(first=first, scored=first, free=np.minimum(first + warmup, end), end=end)
    result = run_from_rest(member, data, segments, trace=True)
    after, last = result.trace[np.minimum(rows + 1, data.total_rows - 1)], np.isin(rows + 1, end)
    after[last] = result.states[np.searchsorted(end, rows[last] + 1)]
    return result.trace[rows], after


def _standardised(before: Array, after: Array) -> States:
    centre, spread = before.mean(axis=0), before.std(axis=0) + 1e-12
    return (before - centre) / spread, (after - centre) / spread
