"""From a poor guess to a minimum, by multiple shooting over ever longer windows.

In a short window that starts from a state of its own, even a poor model stays near the data, and the cost has few
minima. Each longer window starts from the answer of the last. An unstable or chaotic plant stops the ladder early.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Candidate, Task
from freerun.training.estimation.equations.form import form_of
from freerun.training.estimation.equations.probing import Windows, inputs_at, stable_substeps, with_substeps
from freerun.training.estimation.equations.recipe import EquationRecipe, reformed
from freerun.training.estimation.estimate import estimate
from freerun.training.estimation.problem import rms
from freerun.training.folds import NO_STRETCHES
from freerun.training.runtime.budget import Stage

RUNG = 4  # the ratio of one window's length to the last's
_ITERATIONS, _LAST_ITERATIONS = 10, 25
_MOST_GROWTH = 30.0  # of an error within a window; beyond it the cost turns rough
_REPEATS = 4  # of a rung whose answer needs more substeps than it was found with
_LOOSEST = 100.0  # times its own size: the furthest that a barely visible state is free to move


class Climb(NamedTuple):
    candidate: Candidate
    horizon: int | None  # the longest that it can be trained on
    error: float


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
    return reformed(candidate, typical=np.array([centres, visible]))


def _rung(candidate: Candidate, data: Dataset, task: Task, horizon: int | None, iterations: int) -> Windows:
    for _ in range(_REPEATS):
        candidate = estimate(candidate, data, NO_STRETCHES, [Stage(horizon, data.n_rows, iterations)], task)
        windows = Windows(candidate, data, task, horizon)
        before, needed = windows.form.recipe.sampling.substeps, windows.substeps()
        candidate = windows.candidate = with_substeps(candidate, needed)
        if needed <= 1.3 * before or task.clock.expired():
            break
    return windows


def climb(recipe: EquationRecipe, data: Dataset, task: Task, skipped: int = 0) -> Climb:
    """Train on each length of window in turn, but for the first `skipped`. `task.horizon` is the longest allowed."""
    window, longest = shortest_window(data, recipe.setting.system.n_states), int(np.diff(data.spans).max())
    limit, task = max(task.horizon or np.inf, window), replace(task, horizon=None)
    candidate = made_stable(recipe.candidate(), data, window)
    window = int(min(window * RUNG**skipped, limit))
    while True:
        horizon = None if 2 * window > longest and limit >= longest else window
        is_last = horizon is None or window >= limit or bool(task.clock.expired())
        candidate = _with_visible_spreads(candidate, data, task, horizon)
        windows = _rung(candidate, data, task, horizon, _LAST_ITERATIONS if is_last else _ITERATIONS)
        if not is_last and windows.growth(RUNG) > _MOST_GROWTH:
            windows = _rung(windows.candidate, data, task, horizon, _LAST_ITERATIONS)
            is_last = windows.growth(RUNG) > _MOST_GROWTH
        if is_last:
            return Climb(reformed(windows.candidate, typical=windows.typical), horizon, rms(windows.residuals))
        candidate, window = windows.candidate, int(min(RUNG * window, limit))
