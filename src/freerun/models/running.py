"""Running a model over arrays: where each run starts, and which measurements it may read."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from itertools import pairwise

import numba
import numpy as np

from freerun.arrays import Array, Indices
from freerun.engine.runnable import DIVERGED, Flags, Run
from freerun.engine.segments import Segments
from freerun.errors import DivergenceError, LimitWarning
from freerun.models.ensemble import Ensemble, scaled

_TRACED_NUMBERS = 2**20  # states are traced in stretches of about this size


def first_measured(y: Array) -> tuple[Indices, Array]:
    """The row and value of each output's first measurement; len(y) and NaN if it has none."""
    if not len(y):
        return np.zeros(y.shape[1], dtype=np.int64), np.full(y.shape[1], np.nan)
    rows = np.isnan(y[:1] if not np.isnan(y[0]).any() else y).argmin(axis=0)
    values = y[rows, np.arange(y.shape[1])]
    return np.where(np.isnan(values), len(y), rows), values


def latest_measured_rows(y: Array) -> Indices:
    """For each cell, give the row of that output's latest measurement so far, or -1."""
    return np.maximum.accumulate(np.where(np.isnan(y), -1, np.arange(len(y))[:, None]))


def rest_states(model: Ensemble, u: Array, y: Array) -> Array:
    """A state for each row of `u` and `y`. NaN in `y` stands for the training mean."""
    u, y = scaled(model, u, "input"), scaled(model, y, "output")
    return np.concatenate([member.at_rest(u, y) for member in model.members], axis=1)


def free_run(model: Ensemble, u: Array, y: Array, segments: Segments) -> Run:
    """Run each segment from rest at what its warm-up may read."""
    levels = np.array(
        [first_measured(y[first:free])[1] for first, free in zip(segments.first, segments.free, strict=True)]
    )
    return model.program.run(u, y, segments, rest_states(model, u[segments.first], levels))


def _corrected_runs(
    model: Ensemble, u: Array, y: Array, stop: int, trace: bool, lag: int = 1
) -> Iterator[tuple[int, int, Run]]:
    """Step and correct over one experiment. Yields (first row, rows to skip, run) for rows 0 to `stop`.

    Rest depends on each output's first measurement, so the rows before that need a run of their own. A row
    may read the measurements up to `lag` rows before it.
    """
    first_rows, levels = first_measured(y)
    stretch = max(1, _TRACED_NUMBERS // model.program.state_size) if trace else max(stop, 1)
    for begin, end in pairwise(sorted({0, stop, *np.minimum(first_rows + lag, stop).tolist()})):
        state = rest_states(model, u[:1], np.where(first_rows + lag <= begin, levels, np.nan)[None])
        for start in range(0, end, stretch):
            rows = slice(start, min(start + stretch, end))
            count = rows.stop - start
            result = model.program.run(u[rows], y[rows], Segments.one_step(0, 0, count), state, trace)
            state = result.states
            yield start, min(max(begin - start, 0), count), result


def corrected_states(model: Ensemble, u: Array, y: Array, positions: Indices) -> Array:
    """These elements of the state after each row of one experiment has been stepped and corrected."""
    states = np.empty((len(u), len(positions)))
    for start, skip, result in _corrected_runs(model, u, y, len(u), trace=True, lag=0):
        after = np.vstack([result.trace[1:, positions], result.states[:, positions]])
        states[start + skip : start + len(after)] = after[skip:]
    return states


def forecast_paths(
    model: Ensemble, u: Array, y: Array, origins: Indices, steps: int, skipped: int = 0
) -> tuple[Array, Flags]:
    """From each of the ascending `origins` of one experiment, run `steps` rows on the measurements before it.

    The first `skipped` rows of each path are dropped. Past the end of `u`, its last row is held.
    """
    stop = int(origins[-1]) + 1
    if stop - 1 + steps > len(u):
        u = np.pad(u, ((0, stop - 1 + steps - len(u)), (0, 0)), mode="edge")
    paths = np.empty((len(origins), steps - skipped, y.shape[1]))
    flags = np.empty(paths.shape[:2], dtype=np.uint8)
    for start, skip, result in _corrected_runs(model, u, y, stop, trace=steps > 1):
        own = slice(*np.searchsorted(origins, [start + skip, start + len(result.y)]))
        rows = origins[own] - start
        if steps == 1:
            paths[own, 0], flags[own, 0] = result.y[rows], result.flags[rows]
        elif len(rows):
            paths[own], flags[own] = many_runs(model, u, origins[own], result.trace[rows], steps, skipped)
    return paths, flags


def many_runs(
    model: Ensemble, u: Array, starts: Indices, states: Array, steps: int, skipped: int = 0
) -> tuple[Array, Flags]:
    return model.program.run_many(u, starts, states, steps, skipped, vars(numba.config)["NUMBA_NUM_THREADS"])


def check_flags(flags: Flags, first_step: int = 0) -> None:
    """Raise if a run diverged, and warn if it reached a limit. Time is the last axis."""
    if not flags.any():
        return
    by_step = np.bitwise_or.reduce(flags.reshape(-1, flags.shape[-1]))
    diverged = np.flatnonzero(by_step & DIVERGED)
    if len(diverged):
        step = first_step + int(diverged[0])
        raise DivergenceError(f"the simulation diverged at step {step}: the model is unstable for this input", step)
    warnings.warn(
        f"the model reached one of its limits, first at step {first_step + np.flatnonzero(by_step)[0]}: "
        "it is far outside its training data there, so do not trust those values",
        LimitWarning,
        stacklevel=4,
    )
