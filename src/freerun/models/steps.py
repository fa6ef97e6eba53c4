"""How a plant answers a step in each of its inputs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from freerun.arrays import Array, Indices, Mask
from freerun.capacity import whole_number
from freerun.engine.simd import LANES
from freerun.errors import OptionError
from freerun.models.alignment import one_sample
from freerun.models.ensemble import Ensemble
from freerun.models.operating import operating_state
from freerun.models.ranges import operating_inputs, usual_span
from freerun.models.uncertainty import LEVEL, half_widths

SMALL = 1e-4  # of an input's range: a step that the plant answers linearly, and well above rounding
_SETTLED = 0.02  # of a response's size
_FAINT = 0.05  # of an output's largest response: less than this need not settle by its own measure
_FIRST_LENGTH = 256  # samples
_MAX_NUMBERS = 4_000_000  # in all the responses of one model
_SLOWEST = 50_000  # samples
_MOST_INTEGRATORS = 2  # in a row, as from a force to a position
_SHORTEST = 20  # samples


@dataclass(frozen=True, eq=False, repr=False)
class StepResponse:
    """`y[k, output, input]` is the change in an output, k samples after an input stepped, per unit of that step.

    `time` is in seconds, or in samples if the sample time is unknown. `low` and `high` are a 90% interval, and NaN
    for a model without replicates. `u` holds the inputs before the step.
    """

    time: Array
    y: Array
    low: Array
    high: Array
    u: Array
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    time_unit: str

    def __repr__(self) -> str:
        names = f"{', '.join(self.output_names)} to {', '.join(self.input_names)}"
        return f"<StepResponse: {len(self.time):,} samples of {names}>"

    def to_pandas(self) -> pd.DataFrame:
        """A column for each (input, output)."""
        columns = pd.MultiIndex.from_product([self.input_names, self.output_names], names=["input", "output"])
        index = pd.Index(self.time, name=f"time ({self.time_unit})")
        return pd.DataFrame(self.y.transpose(0, 2, 1).reshape(len(index), -1), index, columns)

    def plot(self, axes: Any = None) -> Any:
        """Draw on a grid of axes, with a row for each output and a column for each input, and return it."""
        axes = channel_grid(axes, len(self.output_names), len(self.input_names))
        for (output, channel), ax in np.ndenumerate(axes):
            y, low, high = (values[:, output, channel] for values in (self.y, self.low, self.high))
            (line,) = ax.plot(self.time, y, linewidth=1.4)
            ax.fill_between(self.time, low, high, color=line.get_color(), alpha=0.2, label=f"{LEVEL:.0%} interval")
            ax.axhline(0, color="0.6", linewidth=0.6)
        for ax, name in zip(axes[0], self.input_names, strict=True):
            ax.set_title(f"per unit step in {name}", fontsize="medium", parse_math=False)
        for ax, name in zip(axes[:, 0], self.output_names, strict=True):
            ax.set_ylabel(name, parse_math=False)
        for ax in axes[-1]:
            ax.set_xlabel(f"time ({self.time_unit})")
        if np.isfinite(self.low).any():
            axes[0, 0].legend(frameon=False)
        return axes


def channel_grid(axes: Any, rows: int, columns: int) -> Any:
    if axes is None:
        from matplotlib import pyplot

        size = 2.5 + 3.2 * columns, 1.2 + 2.0 * rows
        axes = pyplot.subplots(rows, columns, sharex=True, figsize=size, layout="constrained")[1]
    return np.reshape(axes, (rows, columns))


def step_response(model: Ensemble, u: Any, size: Any, steps: int | None) -> StepResponse:
    plant, u = model.plant, operating_inputs(model, u)
    if size is not None and np.ndim(size) == 0 and not hasattr(size, "items"):
        size = [size] * len(u)
    sizes = SMALL * usual_span(model, "input") if size is None else one_sample(model, size, "input")
    if not sizes.all():
        raise OptionError("the size of a step cannot be zero")
    state = operating_state(plant, u)
    if steps is None:
        _, _, settling = settled_responses(plant, state, u, np.diag(sizes))
        steps = max(int(1.5 * settling.max()), _SHORTEST)
    count = whole_number("steps", steps, 1, _MAX_NUMBERS)

    def per_unit(each: Ensemble) -> Array:
        return responses(each, state if each is plant else operating_state(each, u), u, np.diag(sizes), count) / sizes

    y, width = per_unit(plant), half_widths(model, per_unit)
    time, unit = np.arange(count, dtype=np.float64) * (model.dt or 1.0), "s" if model.dt else "samples"
    return StepResponse(time, y, y - width, y + width, u, model.input_names, model.output_names, unit)


def responses(plant: Ensemble, state: Array, u: Array, changes: Array, length: int) -> Array:
    """What each row of `changes` to the inputs adds to the outputs, as (samples, outputs, changes).

    They are NaN from where a run meets a limit or diverges.
    """
    levels = u + np.vstack([np.zeros(len(u)), changes])
    groups = np.array_split(levels, -(-len(levels) // LANES))  # so that memory does not grow with inputs squared
    y = np.concatenate([_held_runs(plant, state, group, length) for group in groups])
    return (y[1:] - y[0]).transpose(1, 2, 0)


def _held_runs(plant: Ensemble, state: Array, levels: Array, length: int) -> Array:
    y, flags = plant.program.run_many(levels.repeat(length, 0), length * np.arange(len(levels)), state[None], length)
    y[np.logical_or.accumulate(flags > 0, axis=1)] = np.nan
    return y


def settled_responses(plant: Ensemble, state: Array, u: Array, changes: Array) -> tuple[Array, Mask, Indices]:
    """Responses that are long enough to settle; which of them are ramps; and the samples that each takes to settle.

    For a ramp, it is the slope that settles. A response that meets a limit is held from there on.
    """
    length = _FIRST_LENGTH + 4 * plant.warmup
    while True:
        y = responses(plant, state, u, changes, length)
        ends = np.maximum((~np.isnan(y)).sum(axis=0), 1)
        last = np.minimum(np.arange(length)[:, None, None], ends - 1)
        y = np.nan_to_num(np.take_along_axis(y, last, axis=0))
        ramps, settling = _ramps(y, last)
        # A slow lag begins like a ramp, so one is believed only after a long time, or if the model says so.
        declared = np.isin(plant.output_names, plant.integrating)[:, None] | (length > _SLOWEST)
        known = (ends < length) | ((settling < length // 3) & (declared | ~ramps))
        if known.all() or 4 * length * (len(changes) + 1) * max(len(u), y.shape[1]) > _MAX_NUMBERS:
            return y, ramps, settling
        length *= 4


def _ramps(y: Array, last: Indices) -> tuple[Mask, Indices]:
    """Find which responses go on rising, and when each settles: in level, or else in slope, or else in curvature."""
    ramps, settling, half = np.zeros(y.shape[1:], dtype=bool), _settling(y), (last[-1] + 1) // 2
    for _ in range(_MOST_INTEGRATORS):
        y = np.take_along_axis(np.diff(y, axis=0, prepend=0.0), last, axis=0)
        slope_settling = _settling(y)
        found = (settling > half) & (slope_settling < half) & (np.abs(y[-1]) > np.abs(y).max(axis=0) / 2)
        ramps, settling = ramps | found, np.where(found, slope_settling, settling)
    return ramps, settling


def _settling(y: Array) -> Indices:
    peaks = np.abs(y).max(axis=0)
    away = np.abs(y - y[-1]) > _SETTLED * np.maximum(peaks, _FAINT * peaks.max(axis=1, keepdims=True))
    return np.where(away.any(axis=0), len(y) - away[::-1].argmax(axis=0), 0)
