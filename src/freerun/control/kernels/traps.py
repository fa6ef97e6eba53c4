"""Getting out of local minima: a dead band, a saturation, or the wrong side of a peak, where no small move helps.

While a plan ends off target, a few constant inputs are *probed* in each sample, and the descent starts again from
one that costs less. That leaves an offset which is too small to repay a large move within the horizon. So when plans
have foreseen no progress for a whole horizon, a *scout* descends from a probe with moves that cost next to nothing.
If it ends much nearer the set points, its last inputs become a target, and the first move is nudged towards them.
"""

from typing import NamedTuple

from freerun.control.kernels.algebra import copy
from freerun.control.kernels.objective import Objective, sample_cost
from freerun.control.kernels.packing import Doubles, Integers, reader
from freerun.control.kernels.prediction import Prediction
from freerun.control.kernels.qp import QP
from freerun.control.kernels.sqp import FAILED, Search, descend, try_plan
from freerun.engine.network import Pointer
from freerun.jit import inlined

NUDGED = 64  # beside the other flags

_ON_TARGET = 1e-6  # of the typical cost: an error of a thousandth of the range
_PROBES = 3
_CLEARLY_BETTER = 0.9  # of the plan's cost
_HALF_THE_ERROR = 0.25  # of a cost
_CHEAP = 2.0**-16  # of the move weights; a power of two can be undone exactly
_NUDGE = 3.0  # of the distance to the target, over the horizon: 95% of the way is gone in that time


class Traps(NamedTuple):
    may_scout: int
    probe_lower: Doubles  # by manipulated input
    probe_strides: Doubles  # irrational, so that the probes fill the range evenly
    probe_phases: Doubles
    target: Doubles
    kept: Doubles  # the plan, while the scout is out
    counts: Integers  # the samples without progress, and those that are left to reach the target


read_traps = reader(Traps)


@inlined
def _miss(o: Objective, p: Prediction, y: Pointer, sample: int) -> float:
    tracking, penalty = sample_cost(o, p, y, sample)
    return tracking + penalty


@inlined
def _next_probe(t: Traps, o: Objective, p: Prediction, x: Pointer) -> None:
    for moved in range(p.n_moved):
        t.probe_phases[moved] = (t.probe_phases[moved] + t.probe_strides[moved]) % 1.0
        for block in range(0, o.size, p.n_moved):
            x[block + moved] = t.probe_lower[moved] + t.probe_phases[moved] * o.u_ranges[moved]


@inlined
def probe(t: Traps, s: Search, o: Objective, p: Prediction, flags: int) -> bool:
    """Whether the plan, whose outputs are in the prediction, was replaced by a better start."""
    on_target = not flags & FAILED and s.cost[1] + _miss(o, p, p.y, p.horizon - 1) <= _ON_TARGET * o.typical_cost
    for _ in range(0 if on_target else _PROBES):
        _next_probe(t, o, p, s.trial)
        if try_plan(o, p, s.trial, False)[0] < _CLEARLY_BETTER * s.cost[0]:
            copy(s.x, s.trial, p.width)
            return True
    return False


@inlined
def set_nudges(t: Traps, o: Objective, p: Prediction) -> int:
    """Returns the flags."""
    share = min(_NUDGE / p.horizon, 1.0) if t.counts[1] else 0.0
    for moved in range(p.n_moved):
        o.nudges[moved] = share * (t.target[moved] - o.previous[p.moved[moved]])
    t.counts[1] = max(t.counts[1] - 1, 0)
    return NUDGED if share else 0


@inlined
def scout_if_stuck(t: Traps, s: Search, o: Objective, p: Prediction, qp: QP, planned_y: Pointer) -> None:
    """It leaves the plan and its account as they are."""
    miss = _miss(o, p, planned_y, p.horizon - 1)
    stuck = miss > max(_ON_TARGET * o.typical_cost, _HALF_THE_ERROR * _miss(o, p, planned_y, 0))
    t.counts[0] = t.counts[0] + 1 if stuck and not t.counts[1] else max(t.counts[0] - 1, 0)
    if not t.may_scout or t.counts[0] < p.horizon:
        return
    account = s.cost[0], s.cost[1], s.iterations[0]
    copy(t.kept, s.x, p.width)
    _next_probe(t, o, p, s.x)
    _scale_move_weights(o, p, _CHEAP)
    if not descend(s, o, p, qp) & FAILED and _miss(o, p, p.y, p.horizon - 1) < _HALF_THE_ERROR * miss:
        t.counts[1] = p.horizon
        for moved in range(p.n_moved):
            t.target[moved] = s.x[o.size - p.n_moved + moved]
    _scale_move_weights(o, p, 1 / _CHEAP)
    copy(s.x, t.kept, p.width)
    s.cost[0], s.cost[1], s.iterations[0] = account
    t.counts[0] = 0


@inlined
def _scale_move_weights(o: Objective, p: Prediction, factor: float) -> None:
    for moved in range(p.n_moved):
        o.move_weights[moved] *= factor
