"""A plant's time scales and the strength of its inputs, from which the controller's defaults follow."""

from typing import NamedTuple

import numpy as np

from freerun.arrays import Array, Indices
from freerun.errors import OptionError
from freerun.models.model import Model
from freerun.models.operating import operating_state
from freerun.models.ranges import usual_range, usual_span
from freerun.models.steps import settled_responses

SHORTEST = 15  # samples: no default asks for a quicker loop, which would only chase noise
_STEP = 0.4  # of an input's range, up and down from its middle
_STARTED = 1e-9  # of an output's range: more than rounding
_FAINT = 0.05  # an input counts as moving some output by at least this share of its range
_RISE = 1 - 1 / np.e  # of a response, after one time constant
_LAGS_TO_SETTLE = 4
_USUAL_REACH = 2.0  # output ranges that an input's whole range may move a plant by, if the log saw it settle
_EXPLOSIVE = 1e3  # growth over a doubling of time, which no chain of integrators reaches
_LONGEST_TAIL = 3  # settling times for which ringing or creeping is worth predicting


class Behaviour(NamedTuple):
    """Times are in samples."""

    settling: int  # of the main rise, since a slow tail is what a log shows least
    memory: int  # the same with the tail
    dead_time: int
    rests: bool  # under constant inputs, which an integrating or unstable plant does not
    peaks: Array  # (samples, outputs, inputs): the largest response so far to a step over an input's whole range

    def within(self, samples: int) -> Array:
        return self.peaks[min(samples, len(self.peaks) - 1)]

    def effects(self, samples: int, y_ranges: Array) -> Array:
        """These are the effects that `within` gives, but never zero."""
        return np.maximum(self.within(samples), _FAINT * y_ranges[:, None] * samples / self.settling)


def behaviour_of(model: Model, moved: Indices, window: Array) -> Behaviour:
    """Take large steps up and down, since a slope at one point can be anything on a nonlinear plant."""
    middle, spans = usual_range(model, "input").mean(axis=0), usual_span(model, "output")
    middle[moved] = window.mean(axis=0)
    changes = np.eye(len(middle))[moved] * _STEP * np.ptp(window, axis=0)[:, None]
    y, ramps, tails = settled_responses(model, _state_under(model, middle), middle, np.vstack([changes, -changes]))
    peaks = np.maximum.accumulate(np.abs(y).reshape(*y.shape[:2], 2, -1).max(axis=2) / _STEP)
    rises = peaks.max(axis=2)
    dead_time = int((rises > _STARTED * spans).argmax(axis=0).max())
    tails = (tails * (np.abs(y).max(axis=0) >= _FAINT * _STEP * rises[-1, :, None])).max(axis=1)
    outputs = zip(rises.T, tails, map(any, ramps), spans if model.training else [None] * len(spans), strict=True)
    settling, memory, rests = zip(*(_time_scales(*output, dead_time) for output in outputs), strict=True)
    return Behaviour(int(max(*settling, 1)), int(max(memory)), dead_time, all(rests), peaks)


def _time_scales(rise: Array, tail: int, ramps: bool, span: float | None, dead_time: int) -> tuple[int, int, bool]:
    """One output's settling time and memory, and whether it rests. `span` is its training range, if it has one."""
    explodes = rise[np.minimum(2 * np.arange(len(rise)), len(rise) - 1)] > _EXPLOSIVE * rise
    explodes[: 2 * dead_time + SHORTEST] = False
    if explodes.any():  # that takes seven time constants, and the loop must act within one
        time = max(int(explodes.argmax()) // 10, dead_time + 1)
        return time, time, False
    crossing = max(int(np.searchsorted(rise, _RISE * span)) if span else 0, SHORTEST)
    if ramps:
        return max(tail, crossing), max(tail, crossing), False
    lag = int(np.searchsorted(rise, _RISE * rise[-1])) - dead_time + 1
    settling = min(tail, dead_time + max(_LAGS_TO_SETTLE * lag, SHORTEST))
    reach = rise[-1] / span if span else 0.0
    if reach > _USUAL_REACH and crossing < settling:
        # The log saw only the start of such a response, which may as well be an integrator's. The further it
        # reaches, the more the time to cross the range counts.
        settling = crossing + int((settling - crossing) * (_USUAL_REACH / reach) ** 3)
    return settling, min(tail, _LONGEST_TAIL * settling), reach <= _USUAL_REACH


def _state_under(model: Model, u: Array) -> Array:
    try:
        return operating_state(model, u)
    except OptionError:  # it never rests, and the run without a step takes that out of the responses
        return model.rest(u, np.full(len(model.outputs), np.nan))
