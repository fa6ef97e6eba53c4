"""Trying trained candidates on inputs that they have never seen."""

from __future__ import annotations

import numpy as np

from freerun.arrays import Array
from freerun.engine.runnable import Flags
from freerun.models.dynamics import Dynamics
from freerun.models.ensemble import Ensemble
from freerun.training.dataset import Dataset

_UPSET = 400  # samples for which a perturbation lasts
_HOLDS = (1, 3, 12, 50, _UPSET, _UPSET, _UPSET)
_RECOVERY = 8  # time constants
_LASTING = 0.25  # of an output's range; friction and backlash leave less than this behind
_STILL_FADING = 0.9  # of the gap halfway through the recovery


def respond(member: Dynamics, inputs: Array, levels: Array | None = None) -> tuple[Array, Flags]:
    """Run on inputs of shape (runs, steps, inputs), from rest at the outputs' mean or at a row of `levels` each."""
    runs, steps, n_inputs = inputs.shape
    levels = np.zeros((1, member.n_outputs)) if levels is None else levels
    states = member.at_rest(np.zeros((len(levels), n_inputs)), levels)
    return member.program.run_many(inputs.reshape(runs * steps, n_inputs), np.arange(runs) * steps, states, steps)


def plant_response(model: Ensemble, inputs: Array) -> Array:
    """Average the members' responses, without their disturbances. Inputs and outputs are scaled."""
    return np.mean([respond(member.plant, inputs)[0] for member in model.members], axis=0)


def shuffled_inputs(data: Dataset, runs: int, steps: int) -> Array:
    """Stretches of the training inputs, drawn at random and joined: (runs, steps, inputs)."""
    rows, length = data.rows_after(0), int(np.clip(data.n_rows // 10, 1, 200))
    starts = np.random.default_rng(0).integers(len(rows) - length + 1, size=(runs, -(-steps // length), 1))
    return data.u[rows[(starts + np.arange(length)).reshape(runs, -1)[:, :steps]]]


class Perturbations:
    """The one test of a candidate's soundness: after it has been upset, does it return to where it would have been?

    This is fading memory (Boyd and Chua, 1985). An integrating output keeps its level, so there the rate must return.
    """

    def __init__(self, data: Dataset, time_constant: float) -> None:
        random, (low, high) = np.random.default_rng(0), data.ranges[:, : len(data.inputs)]
        corners = [random.integers(2, size=(_UPSET // hold + 1, len(low))).repeat(hold, axis=0) for hold in _HOLDS]
        shares = np.array([corner[:_UPSET] for corner in corners])
        upsets = low + (high - low) * np.concatenate([np.full_like(shares[:3], 0.5, float), shares, 1 - shares])
        steps = int(np.clip(_RECOVERY * time_constant, 1000, 5000))
        tails = shuffled_inputs(data, 1, steps)[0], np.tile((low + high) / 2, (steps, 1))
        self._inputs = np.array([np.vstack([upset, tail]) for tail in tails for upset in upsets])
        self._ranges, self._steps = np.ptp(data.output_range, axis=0), steps
        # Each tail's first run is left alone. The next two start a whole range off, and the others get harsh inputs.
        offsets = np.r_[0.0, 1.0, -1.0, np.zeros(len(upsets) - 3)]
        self._levels = np.outer(np.tile(offsets, len(tails)), self._ranges)

    def die_out(self, member: Dynamics) -> bool:
        outputs, flags = respond(member, self._inputs, self._levels)
        late = self._steps // 10
        if flags[:, -late:].any():
            return False
        outputs = outputs[:, -self._steps :].reshape(2, -1, self._steps, member.n_outputs)
        sizes = self._ranges.copy()
        for output in member.integrating:
            outputs[..., output] = np.gradient(outputs[..., output], axis=2)
            sizes[output] = np.ptp(outputs[0, 0, :, output]) + 1e-12
        gaps = np.abs(outputs - outputs[:, :1])
        halfway, last = (gaps[:, :, end - late : end].mean(axis=2) for end in (self._steps // 2, self._steps))
        return bool(((last < _LASTING * sizes) | (last < _STILL_FADING * halfway)).all())
