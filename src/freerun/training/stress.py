"""Trying to upset a trained network, with inputs and measurements that it has never seen."""

from __future__ import annotations

from functools import cached_property
from typing import Literal, get_args

import numpy as np

from freerun.arrays import Array
from freerun.engine.runnable import LIMITED, Flags
from freerun.engine.segments import Segments
from freerun.models.member import Member
from freerun.training.dataset import Dataset, rows_of
from freerun.training.stability import SLOWEST_POLE, LinearPath

Fault = Literal[
    "sticks at a limit", "only seems to integrate", "is thrown by noise", "latches", "creeps on after settling"
]
Behaviour = Literal["stays in range", "reaches a limit"] | Fault
UNSOUND = get_args(Fault)

_STEPS = 4500
_ORIGINS, _AHEAD = 4000, 40
_DOUBLET = np.repeat([1.0, -1.0], 5)
_HOLDS = (1, 1, 3, 5, 12, 20, 50, 100, 300, 500, _STEPS, _STEPS)


def jolted(inputs: Array, data: Dataset) -> Array:
    """Inputs of shape (runs, steps, inputs), with a doublet of up to half their range now and then."""
    (runs, steps, n_inputs), random = inputs.shape, np.random.default_rng(0)
    shape = runs, steps // len(_DOUBLET) + 1, 1, n_inputs
    sizes = random.uniform(-0.5, 0.5, shape) * (random.random(shape) < 0.04) * np.ptp(data.ranges, axis=0)[:n_inputs]
    return inputs + (sizes * _DOUBLET[:, None]).reshape(runs, shape[1] * len(_DOUBLET), n_inputs)[:, :steps]


class Probe:
    def __init__(self, data: Dataset) -> None:
        self.data = data

    @cached_property
    def _harsh(self) -> Array:
        """Random, stepped and constant inputs that end at mid-range: (runs, steps, inputs)."""
        random, n_inputs = np.random.default_rng(0), len(self.data.inputs)
        levels = np.empty((len(_HOLDS) + 4, _STEPS, n_inputs))
        for number, hold in enumerate(_HOLDS):
            drawn = random.random((-(-_STEPS // hold), n_inputs))
            levels[number] = np.repeat(drawn if number % 2 else drawn.round(), hold, axis=0)[:_STEPS]
        levels[-4:] = np.arange(4)[:, None, None] >> np.arange(n_inputs) % 2 & 1
        levels[:, -_STEPS // 3 :] = 0.5
        low, high = self.data.ranges[:, :n_inputs]
        return low + (high - low) * levels

    @cached_property
    def _shuffled(self) -> Array:
        """Stretches of the training inputs, drawn at random and joined."""
        random, rows = np.random.default_rng(0), self.data.rows_after(0)
        steps = int(np.clip(self.data.typical_length // 5, 1000, 5000))
        length = int(np.clip(self.data.n_rows // 10, 1, 200))
        starts = random.integers(len(rows) - length + 1, size=(8, steps // length, 1))
        return self.data.u[rows[(starts + np.arange(length)).reshape(8, -1)]]

    def stress(self, member: Member) -> Behaviour:
        outputs, flags = respond(member, self._harsh)
        for output in member.integrating:  # under a constant input, it must still be moving long after
            speed = np.abs(np.diff(outputs[-4:, _STEPS // 2 - 1 : _STEPS // 2 + 1, output])).max()
            changes = np.diff(self.data.y[self.data.thinned(20_000).rows_after(0), output][::10]) / 10
            if len(self.data.varying_inputs) and not speed > 0.3 * np.nanmedian(np.abs(changes)):
                return "only seems to integrate"
        if member.integrating and member.wiring.hidden and self._latches(member):
            return "latches"
        lower, upper = member.limits[:, : outputs.shape[2]] / 2
        strays = ((outputs < lower) | (outputs > upper)).any()  # so another input may well take it to a limit
        if _ends_limited(flags) or (strays and self._stays_on_a_limit(member)):
            return "sticks at a limit"
        if not member.integrating and self._creeps(member):
            return "creeps on after settling"
        if member.wiring.hidden and self._is_thrown(member):
            return "is thrown by noise"
        return "reaches a limit" if flags.any() else "stays in range"

    def _latches(self, member: Member) -> bool:
        """An integrator has no limit to stick at, but a shock can leave its hidden state moving it for good."""
        first, end = self.data.spans[np.diff(self.data.spans).argmax()]
        usual, middle = np.resize(self.data.u[first:end], (_STEPS, len(self.data.inputs))), self._harsh[:, -1:]
        shocks = middle + 2 * (self._harsh[:, :500] - middle)
        inputs = np.array([np.vstack([shock, usual]) for shock in (usual[:500], *shocks)])
        speeds = np.diff(respond(member, inputs)[0][:, -_STEPS // 2 :, list(member.integrating)], axis=1)
        return bool((np.abs(speeds[1:] - speeds[0]).mean(axis=1) > 0.3 * np.abs(speeds[0]).mean(axis=0)).any())

    def _creeps(self, member: Member) -> bool:
        """Whether a step response levels off, and later moves far on through a mode that no experiment sees settle.

        Such a mode can fit the offsets between experiments, and the log leaves the size and sign of its gain open.
        """
        data, radius = self.data, LinearPath(member.wiring).radii(member.parameters)[0]
        seen = int(np.diff(data.spans).max()) // 2
        if not 1 - 1 / max(seen, 2) < radius < SLOWEST_POLE:
            return False
        steps = int(min(4 / (1 - radius), 100 * seen))
        for level in np.vstack([np.diag(ends) for ends in data.ranges[:, : len(data.inputs)]]):
            response = respond(member, np.tile(level, (1, steps, 1)))[0][0] / np.ptp(data.output_range, axis=0)
            early, middle, end = response[[seen // 4, seen, -1]]
            levels_off = (middle - early) * np.sign(early) < np.abs(early)
            if (levels_off & (np.abs(end - middle) > 0.25)).any():
                return True
        return False

    def _is_thrown(self, member: Member) -> bool:
        """Whether, with added noise, a forecast from some row ends a range off and far worse than the free run."""
        data = self.data.thinned(_ORIGINS, member.wiring.longest_lag)
        rows, settling = rows_of(data.spans), member.wiring.longest_lag + _AHEAD
        first, end = data.spans.T
        rest = member.at_rest(data.u[first], np.nan_to_num(data.y[first]))
        origins = np.intersect1d(data.rows_after(settling), data.rows_after(settling + _AHEAD) - _AHEAD)
        if not len(origins):
            return False
        segments = np.column_stack([first, first, np.minimum(first + settling, end), end])
        errors = np.zeros(data.y.shape)
        errors[rows] = (
            data.y[rows] - member.program.run(data.u, data.y, Segments(np.ascontiguousarray(segments)), rest).y[rows]
        )
        noise = np.nan_to_num(np.diff(errors, axis=0, prepend=0.0)) / np.sqrt(2)  # a slow error is the model's own
        states = member.program.run(
            data.u, data.y + noise, Segments(np.ascontiguousarray(segments[:, [0, 1, 3, 3]])), rest, trace=True
        ).trace
        ends = member.program.run_many(data.u, origins, states[np.searchsorted(rows, origins)], _AHEAD, _AHEAD - 1)[0]
        worst = np.nan_to_num(np.abs(errors[origins])).max(axis=0)
        allowed = np.maximum(3 * worst, np.ptp(data.output_range, axis=0))
        return bool((np.abs(ends[:, 0] - data.y[origins + _AHEAD - 1]) > allowed).any())

    def _stays_on_a_limit(self, member: Member) -> bool:
        middle = self.data.ranges[:, : len(self.data.inputs)].mean(axis=0)
        levels = np.nan_to_num(member.limits[:, : member.wiring.n_outputs], posinf=0.0, neginf=0.0)
        states = member.at_rest(np.tile(middle, (2, 1)), levels)
        u, starts = np.tile(middle, (_STEPS, 1)), np.zeros(2, dtype=np.int64)
        return _ends_limited(member.program.run_many(u, starts, states, _STEPS)[1])

    def is_restless(self, member: Member) -> bool:
        """Whether it keeps oscillating under some constant input."""
        low, high = self.data.ranges[:, : len(self.data.inputs)]
        levels = np.linspace(low, high, 32)[:, None].repeat(_STEPS // 3, axis=1)
        moves = np.diff(respond(member, levels)[0][:, -100:], axis=1)
        return bool((np.abs(moves).sum(axis=1) - np.abs(moves.sum(axis=1)) > 1e-4).any())

    def response(self, member: Member) -> Array:
        return respond(member, self._shuffled)[0]


def _ends_limited(flags: Flags) -> bool:
    return bool((flags[:, -_STEPS // 10 :] & LIMITED).any())


def respond(member: Member, inputs: Array) -> tuple[Array, Flags]:
    runs, steps, n_inputs = inputs.shape
    state = member.at_rest(np.zeros((1, n_inputs)), np.zeros((1, member.wiring.n_outputs)))
    return member.program.run_many(inputs.reshape(runs * steps, n_inputs), np.arange(runs) * steps, state, steps)
