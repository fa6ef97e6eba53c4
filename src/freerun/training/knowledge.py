"""What the user knows of the plant: which outputs integrate, their bounds, and the bounds of its gains."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from freerun.arrays import Array
from freerun.data.channels import Channels, find_name, quoted
from freerun.data.record import Record
from freerun.diagnosis.findings import Finding
from freerun.errors import OptionError
from freerun.models.model import Model
from freerun.training.dataset import Dataset
from freerun.training.estimation.constraints import GainBounds
from freerun.training.search.probes import plant_response

_SETTLING = 8  # time constants
_POINTS, _LINES = 36, 6  # in all, and with several inputs
_NUDGE = 0.002  # of the range: a close neighbour shows the slope at a point, and the next point the mean slope between
_BEYOND_NOISE, _SELDOM = 0.05, 0.02  # of an output's range, and of the rows
_TOLERANCE = 0.01  # of a typical gain


def _position(option: str, name: Any, channels: Channels, role: str) -> int:
    position = find_name(name, channels.names) if isinstance(name, str) else None
    if position is None:
        raise OptionError(f"{option} names {name!r}, but the {role}s are {quoted(channels.names)}")
    return position


def _interval(option: str, key: Any, pair: Any) -> tuple[float, float]:
    ends = list(pair) if isinstance(pair, list | tuple | np.ndarray) else []
    if len(ends) != 2 or not all(end is None or isinstance(end, Real) for end in ends):
        raise OptionError(f"{option}[{key!r}] must be (lower, upper), with None for no bound; got {pair!r}")
    lower, upper = (
        default if end is None else float(end) for end, default in zip(ends, (-np.inf, np.inf), strict=True)
    )
    if not lower < upper:
        raise OptionError(f"{option}[{key!r}] needs its lower bound below its upper, got {pair!r}")
    return lower, upper


def _items(option: str, given: Any, example: str) -> Iterable[tuple[Any, Any]]:
    if not isinstance(given, Mapping | None):
        raise OptionError(f"{option} must be a dict, such as {example}; got {given!r}")
    return (given or {}).items()


def integrating_outputs(names: Any, outputs: Channels) -> tuple[int, ...] | None:
    if names is None:
        return None
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else names
    return tuple(sorted({_position("integrating", name, outputs, "output") for name in listed}))


def output_bounds(bounds: Any, outputs: Channels) -> Array | None:
    """Return the lower and the upper bounds in two rows, or None if there are none."""
    table = np.repeat([[-np.inf], [np.inf]], len(outputs), axis=1)
    for name, pair in _items("bounds", bounds, "{'flow': (0, None)}"):
        table[:, _position("bounds", name, outputs, "output")] = _interval("bounds", name, pair)
    return table if np.isfinite(table).any() else None


def gain_bounds(gains: Any, data: Dataset, settling: float, points: int = _POINTS) -> Iterator[GainBounds]:
    """`settling` is the plant's time constant and dead time together."""
    for key, pair in _items("gains", gains, "{('heater', 'temp'): (0, None)}"):
        if not isinstance(key, tuple) or len(key) != 2:
            raise OptionError(f"each key of gains must be (input, output), got {key!r}")
        cause, effect = (
            _position("gains", key[0], data.inputs, "input"),
            _position("gains", key[1], data.outputs, "output"),
        )
        if cause not in data.varying_inputs:
            raise OptionError(f"gains names {key[0]!r}, which is constant in the log, so the model cannot use it")
        unit = data.scaling[1, cause] / data.scaling[1, len(data.inputs) + effect]
        lower, upper = sorted(unit * end for end in _interval("gains", key, pair))
        steps = int(np.clip(_SETTLING * settling, 150, 3000))
        yield GainBounds(cause, effect, lower, upper, _lines(data, cause, points), steps)


def _lines(data: Dataset, along: int, points: int) -> Array:
    """The other inputs stand in the middle, and then at corners of their range."""
    low, high = data.ranges[:, : len(data.inputs)]
    count = 1 if len(data.varying_inputs) == 1 else _LINES
    shares = np.random.default_rng(0).integers(2, size=(count, 1, len(low))).astype(np.float64)
    shares[:3] = np.array([0.5, 0.0, 1.0])[:count, None, None]
    starts = np.linspace(0, 1 - _NUDGE, points // max(count, 3) + 1)
    shares = np.repeat(shares, 2 * len(starts), axis=1)
    shares[:, :, along] = np.add.outer(starts, [0, _NUDGE]).ravel()
    return low + (high - low) * shares


def about_gains(gains: Any, model: Model, data: Dataset) -> Iterator[Finding]:
    """A penalty can be outweighed, so the finished model is checked on a finer grid and for longer."""
    for bounds in gain_bounds(gains, data, np.inf, 2 * _POINTS):
        inputs = np.repeat(bounds.levels.reshape(-1, 1, len(data.inputs)), bounds.settling, axis=1)
        slopes = bounds.slopes(plant_response(model, inputs)[:, -1, bounds.output])
        room = np.minimum(slopes - bounds.lower, bounds.upper - slopes)
        cause, effect = data.inputs.names[bounds.input], data.outputs.names[bounds.output]
        if room.min() < -_TOLERANCE:
            text = f"The gain from {cause} to {effect} could not be kept within its bounds everywhere."
        elif np.median(room) < min(_TOLERANCE, (bounds.upper - bounds.lower) / 4):
            text = f"The gain from {cause} to {effect} mostly sits on its bound, so the log may contradict that."
        else:
            continue
        yield Finding("gain_bounds", "caution", text, effect, "Check the bounds against a fit without them.")


def about_bounds(bounds: Array | None, record: Record) -> Iterator[Finding]:
    if bounds is None:
        return
    slack = _BEYOND_NOISE * (np.nanmax(record.y, axis=0) - np.nanmin(record.y, axis=0))
    beyond = ((record.y < bounds[0] - slack) | (record.y > bounds[1] + slack)).mean(axis=0)
    for name, share in zip(record.output_names, beyond, strict=True):
        if share > _SELDOM:
            text = f"{name} is well outside its bounds in {share:.0%} of the log."
            yield Finding("output_bounds", "caution", text, name, "Check the bounds and their unit.")
