"""How the plant model answers steps of all sizes in each input, and where it settles."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from freerun.arrays import Array
from freerun.models.model import Model
from freerun.models.operating import operating_state
from freerun.models.steps import settled_responses

_LEVELS = 17
_SHORTEST, _UNSETTLED = 10, 200  # samples that are shown at least, and of a response that never settles


@dataclass(frozen=True, eq=False)
class Sweep:
    """One input steps from the middle of its range to each of `levels`, while the others stay in theirs."""

    levels: Array
    changes: Array  # of the outputs: (samples, outputs, levels), for long enough to show the transients
    steady: Array  # (outputs, levels): where the outputs end, or NaN if they do not settle


def sweep(model: Model, input_range: Array, channel: int) -> Sweep:
    """Raises OptionError if the model has no steady state to start from."""
    plant, middle = model.plant, input_range.mean(axis=0)
    levels = np.linspace(input_range[0, channel], input_range[1, channel], _LEVELS)
    steps = np.outer(levels - middle[channel], np.arange(len(middle)) == channel)
    state = operating_state(plant, middle)
    changes, ramps, settling = settled_responses(plant, state, middle, steps)
    settles = ~ramps.any(axis=1, keepdims=True) & (settling < 0.75 * len(changes))
    settles[:, _LEVELS // 2] = np.delete(settles, _LEVELS // 2, axis=1).any(axis=1)  # no step at all proves nothing
    steady = np.where(settles, plant.stepper(state).step(middle)[:, None] + changes[-1], np.nan)
    shown = settling[np.logical_or(settles, ramps)]
    duration = max(int(1.3 * np.quantile(shown, 0.9)), _SHORTEST) if len(shown) else _UNSETTLED
    return Sweep(levels, changes[:duration], steady)
