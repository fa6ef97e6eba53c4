"""What a few regressions tell of a plant before any candidate is trained."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from freerun.arrays import Array
from freerun.engine.wiring import Tap
from freerun.models.dynamics import Dynamics
from freerun.training.dataset import Dataset
from freerun.training.estimation.regression import regress
from freerun.training.search.probes import respond

Delays = tuple[int | None, ...]  # each input's dead time; None leaves the input out
Outputs = tuple[int, ...]

_ROWS = 12_000
_MAY_INTEGRATE, _SEEMS_TO_INTEGRATE = 0.15, 0.5  # slowest time constant, over the length of an experiment
_VERY_SLOW = 2000  # samples: a time constant this long seems to integrate in any log
_UNSTABLE = 1.005  # a pole's radius; an integrator's estimate can lie a little above 1


@dataclass(frozen=True)
class Screening:
    """What is known of the plant, from the log or from the user."""

    delays: tuple[Delays, ...]  # the likeliest first
    controlled: tuple[int, ...] = ()  # inputs that react to the outputs
    season: int | None = None
    stable: bool | None = None
    integrating: Outputs | None = None  # None leaves it to the data

    @property
    def longest_delay(self) -> int:
        return max((delay or 0 for delays in self.delays for delay in delays), default=0)

    def integrating_sets(self, time_constants: Array, length: int) -> list[Outputs]:
        """The sets of outputs worth trying as integrating. The first holds unless another is clearly better."""
        if self.integrating is not None or self.stable is not None:
            return [self.integrating or ()]
        may = _MAY_INTEGRATE * min(length, _VERY_SLOW / _MAY_INTEGRATE)
        seems = min(_SEEMS_TO_INTEGRATE * length, _VERY_SLOW)
        sets = (tuple(np.flatnonzero(time_constants > least).tolist()) for least in (seems, np.inf, may))
        return list(dict.fromkeys(sets))


def delay_variants(data: Dataset, found: dict[int, int], controlled: tuple[int, ...]) -> tuple[Delays, ...]:
    """The dead times that were found, without the idle inputs; then every input, at most one sample late."""
    channels, varying = range(len(data.inputs)), data.varying_inputs
    early = tuple(min(found.get(i, int(i in controlled)), 1) if i in varying else None for i in channels)
    shown = tuple(found.get(i) if i in varying else None for i in channels)
    return (shown, early) if found and shown != early else (early,)


def own_feedback(data: Dataset) -> Array:
    """Each output's weights on its own past, in an ARX model of that output alone: (outputs, lags)."""
    data, n_signals = data.sample(rows=_ROWS).levelled(), len(data.inputs) + 1
    order = max(1, min(20, data.typical_length // 6, data.n_rows // (10 * n_signals), 100 // n_signals))
    rows, weights = data.rows_after(order), np.zeros((len(data.outputs), order))
    for output in range(len(weights) if len(rows) > order else 0):
        taps = [Tap("output", output, lag) for lag in range(1, order + 1)]
        taps += [Tap("input", i, lag) for i in data.varying_inputs for lag in range(order + 1)]
        weights[output] = regress(data.tapped(taps, rows), data.y[rows, output, None])[0][0, :order]
    return weights


def time_constants(feedback: Array) -> Array:
    """Each output's slowest, in samples: the mean lag over the leak, 1 - sum(a)."""
    mean_lags = feedback @ np.arange(1, feedback.shape[1] + 1)
    return np.abs(mean_lags) / np.maximum(np.abs(1 - feedback.sum(axis=1)), 1e-12)


def seems_unstable(feedback: Array) -> bool:
    return any(np.abs(np.roots(np.r_[1.0, -weights])).max(initial=0) > _UNSTABLE for weights in feedback)


def response_times(member: Dynamics, data: Dataset) -> Array:
    """For each output, count the samples until its step responses stay within 1/e of where they end.

    Unlike a regression on the log, a model of the plant alone does not take a drift for the plant's own slowness.
    """
    steps, n_inputs = min(3 * data.typical_length, 5 * _VERY_SLOW), len(data.inputs)
    levels = np.vstack([np.zeros(n_inputs), np.eye(n_inputs)])
    if not n_inputs:
        return np.zeros(member.n_outputs)
    calm, *stepped = respond(member, np.repeat(levels[:, None], steps, axis=1))[0]
    responses = np.array(stepped) - calm
    is_far = (np.abs(responses - responses[:, -1:]) > np.abs(responses).max(axis=(0, 1)) / np.e).any(axis=0)
    return (is_far * np.arange(1.0, steps + 1)[:, None]).max(axis=0)
