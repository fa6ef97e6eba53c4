"""The cost of a plan, the bounds on it, and their quadratic model around it. All is in the user's units.

    cost = sum of weights (y - set point)^2 + move weights (change of u)^2 + penalties (y past its bounds)^2

The quadratic model is of half the cost, with the Gauss-Newton Hessian J' diag(weights) J plus that of the moves.
"""

from typing import NamedTuple

from freerun.control.kernels.algebra import STRIP, add_rows, add_scaled
from freerun.control.kernels.packing import Doubles, Integers, reader
from freerun.control.kernels.prediction import Prediction, reach
from freerun.control.kernels.qp import QP
from freerun.engine.network import Pointer
from freerun.engine.sensitivity import clear
from freerun.engine.simd import LANES, ahead, first, load, splat, store
from freerun.jit import inlined

_RIDGE = 1e-12  # of the Hessian's diagonal: keeps it positive definite when moves cost nothing


class Objective(NamedTuple):
    size: int  # the count of unknowns
    typical_cost: float  # of one sample that is wrong by a whole range
    previous: Doubles  # the inputs applied last, by input
    setpoints: Doubles  # (horizon, outputs); NaN leaves an output free
    weights: Doubles  # by output
    y_lower: Doubles
    y_upper: Doubles
    penalties: Doubles
    move_weights: Doubles  # by manipulated input
    nudges: Doubles  # the first move that costs nothing, which is zero except on the way out of a trap
    u_lower: Doubles
    u_upper: Doubles
    rates: Doubles
    u_ranges: Doubles
    first_rows: Integers  # by vector of unknowns: the first row of the Jacobian that depends on it
    row_weights: Doubles
    factors: Doubles
    pivots: Doubles


read_objective = reader(Objective)


@inlined
def before(o: Objective, p: Prediction, x: Pointer, at: int) -> float:
    """The value that an unknown moves from."""
    return x[at - p.n_moved] if at >= p.n_moved else o.previous[p.moved[at]]


@inlined
def _move(o: Objective, p: Prediction, x: Pointer, at: int) -> float:
    return x[at] - before(o, p, x, at) - (o.nudges[at] if at < p.n_moved else 0.0)


@inlined
def _reachable(o: Objective, moved: int, start: float) -> tuple[float, float]:
    """Where one move can end. From outside the bounds, they come before the rate."""
    lower, upper = o.u_lower[moved], o.u_upper[moved]
    return min(max(start - o.rates[moved], lower), upper), max(min(start + o.rates[moved], upper), lower)


@inlined
def project(o: Objective, p: Prediction, x: Pointer) -> None:
    """Clip each move in turn to the hard bounds."""
    for block in range(0, o.size, p.n_moved):
        for moved in range(p.n_moved):
            lower, upper = _reachable(o, moved, before(o, p, x, block + moved))
            x[block + moved] = min(max(x[block + moved], lower), upper)


@inlined
def sample_cost(o: Objective, p: Prediction, y: Pointer, sample: int) -> tuple[float, float]:
    """The tracking cost and the penalties of one sample of these outputs."""
    tracking, penalty = 0.0, 0.0
    for output in range(p.n_outputs):
        value, setpoint = y[sample * p.n_outputs + output], o.setpoints[sample * p.n_outputs + output]
        if setpoint == setpoint:
            tracking += o.weights[output] * (value - setpoint) ** 2
        penalty += o.penalties[output] * max(value - o.y_upper[output], o.y_lower[output] - value, 0.0) ** 2
    return tracking, penalty


@inlined
def costs(o: Objective, p: Prediction, x: Pointer) -> tuple[float, float]:
    """For the predicted outputs: the whole cost, and the penalties in it."""
    cost, penalty = 0.0, 0.0
    for sample in range(p.horizon):
        tracking, past_bounds = sample_cost(o, p, p.y, sample)
        cost, penalty = cost + tracking, penalty + past_bounds
    for block in range(0, o.size, p.n_moved):
        for moved in range(p.n_moved):
            cost += o.move_weights[moved] * _move(o, p, x, block + moved) ** 2
    return cost + penalty, penalty


@inlined
def set_gradient(o: Objective, p: Prediction, x: Pointer, gradient: Pointer) -> None:
    """Of half the cost, without the penalties, which the QP has as soft rows."""
    clear(gradient, p.width)
    for sample in range(p.horizon):
        for output in range(p.n_outputs):
            row = sample * p.n_outputs + output
            error = p.y[row] - o.setpoints[row]
            o.row_weights[row] = o.weights[output] if error == error else 0.0
            if o.row_weights[row]:
                add_scaled(gradient, o.weights[output] * error, ahead(p.jacobian, row * p.width), reach(p, sample + 1))
    for block in range(0, o.size, p.n_moved):
        for moved in range(p.n_moved):
            at = block + moved
            pull = o.move_weights[moved] * _move(o, p, x, at)
            gradient[at] += pull
            if block:
                gradient[at - p.n_moved] -= pull


@inlined
def set_bounds(o: Objective, p: Prediction, x: Pointer, qp: QP) -> None:
    """On a step from `x`. The first move's rate is a bound on its value, so its own row stays unbounded."""
    for block in range(0, o.size, p.n_moved):
        for moved in range(p.n_moved):
            at = block + moved
            start, lower, upper = before(o, p, x, at), o.u_lower[moved], o.u_upper[moved]
            if block:
                change = x[at] - start
                qp.lower[o.size + at], qp.upper[o.size + at] = -o.rates[moved] - change, o.rates[moved] - change
            else:
                lower, upper = _reachable(o, moved, start)
            qp.lower[at], qp.upper[at] = lower - x[at], upper - x[at]
    for row in range(2 * o.size, qp.n_rows):
        predicted = qp.jacobian_rows[row - 2 * o.size]
        output = predicted % p.n_outputs
        qp.lower[row], qp.upper[row] = o.y_lower[output] - p.y[predicted], o.y_upper[output] - p.y[predicted]


@inlined
def factorise(o: Objective, p: Prediction, qp: QP, damping: float) -> None:
    """Form the Hessian's upper triangle a row at a time, and eliminate each row as soon as it stands."""
    width, n_rows = p.width, p.horizon * p.n_outputs
    for at in range(o.size):
        row, start, moved = ahead(qp.upper_factor, at * width), at & -LANES, at % p.n_moved
        clear(ahead(row, start), width - start)
        for number in range(o.first_rows[start // LANES], n_rows):
            o.factors[number] = o.row_weights[number] * p.jacobian[number * width + at]
        for column in range(start, width, STRIP):
            top = o.first_rows[column // LANES]
            rows, columns = ahead(p.jacobian, top * width + column), min(STRIP, width - column)
            add_rows(ahead(row, column), ahead(o.factors, top), rows, n_rows - top, width, columns)
        row[at] += o.move_weights[moved] + damping / o.u_ranges[moved] ** 2
        if at + p.n_moved < o.size:
            row[at] += o.move_weights[moved]
            row[at + p.n_moved] -= o.move_weights[moved]
        ridge = _RIDGE * (row[at] + o.typical_cost / o.u_ranges[moved] ** 2)
        for above in range(at):
            o.factors[above] = -qp.upper_factor[above * width + at] * o.pivots[above]
        add_rows(ahead(row, start), o.factors, ahead(qp.upper_factor, start), at, width, width - start)
        o.pivots[at] = max(row[at], 0.0) + ridge
        qp.roots[at], inverse = 1.0 / o.pivots[at] ** 0.5, splat(1.0 / o.pivots[at])
        for column in range(start, width, LANES):
            values = load(row, column) * inverse
            store(row, column, values - first(values, at + 1 - column))
