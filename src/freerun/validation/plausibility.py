"""Findings about where the plant model goes when its inputs are held, which a score on moving inputs cannot show."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from freerun.arrays import Array
from freerun.diagnosis.findings import Finding
from freerun.diagnosis.regression import sampled
from freerun.models.running import many_runs, rest_states
from freerun.validation.runs import Case, marked

_FAR = 1.0  # widths of the logged range, beyond it
_SETTLED = 0.05  # of the way: what may be left for the last quarter of a run
_USUAL = (0.1, 0.9)  # quantiles of an input; a controller visits the extremes only briefly
_SHORTEST, _LONGEST = 10_000, 50_000  # rows of a run
_MOST_INPUTS = 12


def about_held_inputs(case: Case) -> Iterator[Finding]:
    """An output that settles is judged at each usual level. One that integrates is judged at rest alone."""
    if not len(case.model.inputs) or np.isinf(case.simulation.y).any():
        return
    low, high = _logged_range(case)
    rest, usual = _rest(case), list(_usual_levels(case))
    rows = min(max(case.longest, case.model.training.n_samples if case.model.training else 0), _LONGEST)
    runs = [_held(case, u, int(np.clip(4 * rows, _SHORTEST, _LONGEST))) for _, u in usual]
    resting = None if rest is None else _held(case, rest, rows)[-1]
    for output, name in enumerate(case.model.output_names):
        lowest, highest = low[output], high[output]
        if not lowest < highest:
            continue
        ends = [
            (f"With {label}, {name} settles at", y[-1, output])
            for (label, _), y in zip(usual, runs, strict=True)
            if name not in case.model.integrating and _settles(y[:, output])
        ]
        if resting is not None:
            ends.append((f"With every input at 0 for {rows:,} samples, {name} goes to", resting[output]))
        words, end = max(ends, key=lambda each: abs(each[1] - (lowest + highest) / 2), default=("", lowest))
        if max(lowest - end, end - highest) > _FAR * (highest - lowest):
            text = f"{words} {end:.4g}, although the logs only show it between {lowest:.4g} and {highest:.4g}."
            yield Finding("implausible_steady_state", "caution", text, name)


def _logged_range(case: Case) -> tuple[Array, Array]:
    y = np.vstack([case.y, case.model.training.output_range]) if case.model.training else case.y
    return np.fmin.reduce(y), np.fmax.reduce(y)


def _rest(case: Case) -> Array | None:
    """Zero, if it means rest: each input has both signs, as a current or a force does, or starts from there."""
    low, high = case.input_range
    is_signed, starts_there = (low < 0) & (high > 0), np.abs(case.u[0]) <= 0.01 * (high - low)
    return np.zeros(len(low)) if (is_signed | starts_there).all() else None


def _usual_levels(case: Case) -> Iterator[tuple[str, Array]]:
    """Each input in turn low and high, with the others at their medians. Inputs that act together go unchecked."""
    u = case.u[sampled(np.arange(len(case.u)))]
    middle, *extremes = np.clip(np.quantile(u, (0.5, *_USUAL), axis=0), *case.input_range)
    for channel, name in enumerate(case.model.input_names[:_MOST_INPUTS]):
        for extreme in extremes:
            yield f"{name} held at {extreme[channel]:.4g}", np.where(np.arange(len(middle)) == channel, extreme, middle)


def _held(case: Case, u: Array, steps: int) -> Array:
    """The plant's outputs, from the start of the log."""
    plant = case.model.plant
    state = rest_states(plant, u[None], case.last_measured(case.spans[:1, 1]))
    return marked(*many_runs(plant, np.tile(u, (steps, 1)), np.zeros(1, np.int64), state, steps))[0]


def _settles(y: Array) -> bool:
    return bool(np.isfinite(y).all() and np.ptp(y[-len(y) // 4 :]) <= _SETTLED * np.ptp(y))
