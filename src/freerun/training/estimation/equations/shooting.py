"""From a poor guess to a minimum, by multiple shooting over ever longer windows.

In a short window that starts from a state of its own, even a poor model stays near the data, and the cost has few
minima. Each longer window starts from the answer of the last. An unstable or chaotic plant stops the ladder early.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from freerun.arrays import Array
from freerun.training.dataset import Dataset, intersect
from freerun.training.estimation.candidate import Candidate, Task
from freerun.training.estimation.equations.form import form_of
from freerun.training.estimation.equations.probing import Windows, inputs_at, stable_substeps, with_substeps
from freerun.training.estimation.equations.recipe import reformed
from freerun.training.estimation.estimate import estimate
from freerun.training.estimation.problem import rms
from freerun.training.folds import NO_STRETCHES
from freerun.training.runtime.budget import Stage

RUNG = 4  # the ratio of one window's length to the last's
_ITERATIONS, _LAST_ITERATIONS = 10, 25
_MOST_GROWTH = 30.0  # of an error within a window; beyond it the cost turns rough
_ROWS, _FEWEST_STRETCHES, _SHORTEST_STRETCH, _LONGEST_RUN = 4096, 4, 256, 25_000
_SAME, _SAME_ERROR = 0.01, 1e-5  # in coordinates; and relative, for parameters that the windows leave open
_BEHIND = 3.0  # a ratio of errors that longer windows do not make up for
_REPEATS = 4  # of a rung whose answer needs more substeps than it was found with
_LOOSEST = 100.0  # times its own size: the furthest that a barely visible state is free to move


class Waypoint(NamedTuple):
    """Where a start stood after one length of window."""

    horizon: int | None
    delays: tuple[int, ...]
    coordinates: Array
    error: float

    def meets(self, other: Waypoint) -> bool:
        distance = np.abs(self.coordinates - other.coordinates).max(initial=0)
        return self[:2] == other[:2] and (distance < _SAME or abs(self.error - other.error) < _SAME_ERROR * self.error)


class Climb(NamedTuple):
    candidate: Candidate
    path: list[Waypoint]
    is_complete: bool  # False if it gave up, or met an earlier start's path

    @property
    def horizon(self) -> int | None:
        """The longest that it can be trained on."""
        return self.path[-1].horizon


def stretches(data: Dataset, horizon: int | None, n_weights: int) -> Dataset:
    """Enough of the log for these windows, in pieces from all over it."""
    length = _LONGEST_RUN if horizon is None else horizon * max(_SHORTEST_STRETCH // horizon, 2)
    count = max(max(_ROWS, 20 * n_weights) // length, _FEWEST_STRETCHES)
    if 1.5 * count * length > data.n_rows:
        return data
    starts = np.arange(count) * (data.n_rows // count)
    return replace(data, spans=intersect(data.spans, np.column_stack([starts, starts + length]))[0])


def shortest_window(data: Dataset, n_states: int) -> int:
    """It has several measurements for each state that must be found."""
    measured = int(np.count_nonzero(~np.isnan(data.y[data.rows_after(0)])))
    rows_per_measurement = data.n_rows / max(measured, 1)
    return int(np.ceil(max((8 + 4 * n_states) * rows_per_measurement, 8 * rows_per_measurement * len(data.outputs))))


def made_stable(candidate: Candidate, data: Dataset, window: int) -> Candidate:
    """With enough substeps for the states that the measurements and the guesses give."""
    form, rows = form_of(candidate), data.rows_after(0)[::window]
    x = form.resting_starts(data, rows)[:, :-3] * form.recipe.typical[1]
    return with_substeps(candidate, stable_substeps(candidate, x, inputs_at(data, rows)))


def _with_visible_spreads(candidate: Candidate, data: Dataset, task: Task, horizon: int | None) -> Candidate:
    """Each state's unit becomes the change that moves the outputs by their spread, whatever the user's units are."""
    windows, system = Windows(candidate, data, task, horizon), form_of(candidate).setting.system
    (centres, spreads), x = form_of(candidate).recipe.typical, windows.visited[0]
    effects, sizes = windows.effects()[-system.n_states :], np.abs(x).max(axis=0)
    with np.errstate(divide="ignore"):
        visible = np.minimum(spreads / effects, np.where(sizes > 0, _LOOSEST * sizes, np.inf))
    visible = np.minimum(
        np.where(np.isfinite(visible) & (visible > 0), visible, spreads), np.ptp(system.state_bounds, axis=0)
    )
    return reformed(candidate, typical=np.array([centres, visible]), sweeps=windows.sweeps)


def _rung(candidate: Candidate, data: Dataset, task: Task, horizon: int | None, iterations: int) -> Windows:
    for _ in range(_REPEATS):
        candidate = estimate(candidate, data, NO_STRETCHES, [Stage(horizon, data.n_rows, iterations)], task)
        windows = Windows(candidate, data, task, horizon)
        before, needed = windows.form.recipe.sampling.substeps, windows.substeps()
        candidate = windows.candidate = with_substeps(candidate, needed)
        if needed <= 1.3 * before or task.clock.expired():
            break
    return windows


def climb(candidate: Candidate, data: Dataset, task: Task, skipped: int, known: Sequence[Waypoint]) -> Climb:
    """Train on each length of window in turn, but for the first `skipped`. `task.horizon` is the longest allowed.

    It ends early where it meets a `known` path, which it would only follow, or falls far behind one.
    """
    recipe = form_of(candidate).recipe
    window, longest = shortest_window(data, recipe.setting.system.n_states), int(np.diff(data.spans).max())
    limit, task = max(task.horizon or np.inf, window), replace(task, horizon=None)

    def horizon_of(window: float) -> int | None:
        return None if 2 * window > min(longest, _LONGEST_RUN) and limit >= longest else int(min(window, limit))

    candidate, horizon = made_stable(candidate, data, window), horizon_of(window * RUNG**skipped)
    path: list[Waypoint] = []
    while True:
        part = stretches(data, horizon, recipe.n_weights)
        is_last = horizon is None or horizon >= limit or bool(task.clock.expired())
        candidate = _with_visible_spreads(candidate, part, task, horizon)
        windows = _rung(candidate, part, task, horizon, _LAST_ITERATIONS if is_last else _ITERATIONS)
        following = horizon_of(RUNG * (horizon or longest))
        ratio = (following or longest) / (horizon or longest)
        if not is_last and windows.growth(ratio) > _MOST_GROWTH:
            windows = _rung(windows.candidate, part, task, horizon, _LAST_ITERATIONS)
            is_last = windows.growth(ratio) > _MOST_GROWTH
        candidate, coordinates = windows.candidate, windows.candidate.parameters[windows.form.is_physics]
        path.append(here := Waypoint(horizon, recipe.sampling.delays, coordinates, rms(windows.residuals)))
        is_behind = len(path) > 1 and any(w.horizon == horizon and _BEHIND * w.error < here.error for w in known)
        if is_behind or any(map(here.meets, known)):
            return Climb(candidate, path, is_complete=False)
        if is_last:
            return Climb(reformed(candidate, typical=windows.typical, sweeps=windows.sweeps), path, is_complete=True)
        horizon = following
