"""The plan of least cost, by Gauss-Newton sequential quadratic programming on the inputs alone.

Every iterate keeps the hard bounds and costs less than the one before, so the search may stop anywhere and
still leave a plan that can be applied. Far from the set points, Gauss-Newton misses much of the curvature. What a step
shows of that is added to the Hessian's diagonal, as Levenberg's damping.
"""

from typing import NamedTuple

from freerun.control.kernels.algebra import add_scaled, copy, dot
from freerun.control.kernels.objective import Objective, costs, factorise, project, set_bounds, set_gradient
from freerun.control.kernels.packing import Doubles, Integers, reader
from freerun.control.kernels.prediction import Prediction, predict
from freerun.control.kernels.qp import QP, solve_qp
from freerun.engine.network import Pointer
from freerun.jit import inlined, subroutine

UNFINISHED, STALLED, FAILED = 8, 16, 32  # beside the estimator's flags

_TOLERANCE = 1e-7  # the search ends when a step promises less than this fraction of the cost,
_NEGLIGIBLE = 1e-12  # or of the typical cost, which is an error of a millionth of the range
_SUFFICIENT = 0.1  # the share of its promise that a step must keep
_BACKTRACKS = 10
_MISJUDGED = 0.5  # of its promise: a step that gains this much more or less changes the damping
_STALE = 0.02  # the Hessian is kept until an input has moved by this fraction of its range


class Search(NamedTuple):
    max_iterations: int
    x: Doubles  # the plan
    trial: Doubles
    gradient: Doubles
    successors: Integers  # by block: the block of the last plan that it starts from
    iterations: Integers  # one element
    cost: Doubles  # the whole cost, and the penalties in it


read_search = reader(Search)


@subroutine
def try_plan(o: Objective, p: Prediction, x: Pointer, with_jacobian: bool) -> tuple[float, float]:
    project(o, p, x)
    return costs(o, p, x) if predict(p, x, with_jacobian) else (float("inf"), 0.0)


@inlined
def _promise(s: Search, qp: QP) -> float:
    """How far the cost falls over the QP's step, by the quadratic model."""
    penalty = 0.0
    for place in range(qp.count[0]):
        penalty += qp.softness[qp.active[place]] * qp.multipliers[place] ** 2
    return s.cost[1] - penalty - 2 * dot(s.gradient, qp.step, qp.width) - qp.curvature[0]


@inlined
def _sizes(o: Objective, p: Prediction, step: Pointer) -> tuple[float, float]:
    """A step's largest element and its sum of squares, in ranges of the inputs."""
    largest, squares = 0.0, 0.0
    for block in range(0, o.size, p.n_moved):
        for moved in range(p.n_moved):
            size = abs(step[block + moved]) / o.u_ranges[moved]
            largest, squares = max(largest, size), squares + size * size
    return largest, squares


@subroutine
def descend(s: Search, o: Objective, p: Prediction, qp: QP) -> int:
    """From `x` to a local minimum, whose outputs are left in the prediction. Returns the flags."""
    s.cost[0], s.cost[1] = try_plan(o, p, s.x, True)
    if not s.cost[0] < float("inf"):
        return FAILED
    moved, damping = float("inf"), 0.0
    while True:
        set_gradient(o, p, s.x, s.gradient)
        set_bounds(o, p, s.x, qp)
        fresh = moved > _STALE
        if fresh:
            factorise(o, p, qp, damping)
            moved = 0.0
        copy(qp.gradient, s.gradient, p.width)
        solved = solve_qp(qp, not fresh)
        promise = _promise(s, qp)
        if not abs(promise) < float("inf"):
            return FAILED
        if promise <= _TOLERANCE * s.cost[0] + _NEGLIGIBLE * o.typical_cost:
            return 0 if solved else STALLED
        if s.iterations[0] >= s.max_iterations:
            return UNFINISHED
        s.iterations[0] += 1
        length = 1.0
        for attempt in range(_BACKTRACKS + 1):
            copy(s.trial, s.x, p.width)
            if attempt < _BACKTRACKS:
                add_scaled(s.trial, length, qp.step, p.width)
            cost = try_plan(o, p, s.trial, True)
            if attempt == _BACKTRACKS:
                return STALLED
            if s.cost[0] - cost[0] >= _SUFFICIENT * length * promise:
                break
            # The minimum of the parabola through what is known, within the usual safeguards.
            shortened = promise * length / (cost[0] - s.cost[0] + 2 * promise * length)
            length *= min(shortened, 0.5) if shortened > 0.1 else 0.1
        largest, squares = _sizes(o, p, qp.step)
        moved += length * largest
        expected = length * (promise + (1 - length) * qp.curvature[0])
        shortfall = expected - (s.cost[0] - cost[0])
        if shortfall > _MISJUDGED * expected or (damping > 0 and shortfall < -_MISJUDGED * expected):
            moved, damping = float("inf"), max(damping + shortfall / (length * length * squares), damping / 10)
        copy(s.x, s.trial, p.width)
        s.cost[0], s.cost[1] = cost


@inlined
def shift(s: Search, o: Objective, p: Prediction) -> None:
    """Move the last plan on by a sample."""
    for block in range(o.size // p.n_moved):
        for moved in range(p.n_moved):
            s.x[block * p.n_moved + moved] = s.x[s.successors[block] * p.n_moved + moved]
