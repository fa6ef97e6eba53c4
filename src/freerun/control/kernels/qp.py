"""The quadratic programme of one SQP iteration, by a dual active-set method.

    minimise d' H d / 2 + g' d   subject to   lower <= A d <= upper.

With H = U' U, m = inv(U') a for each active row a of A, and v = inv(U') g, the multipliers solve
(M M' + S) x = -(b + M v), and d = -inv(U) (v + M' x). The method adds the most violated row, or drops one whose
multiplier would turn negative, and updates an L D L' factor of M M' + S as it goes (the form of Arnström,
Bemporad and Axehill's DAQP). A soft row, whose violation costs its square over 2 s, has s in the diagonal S.
A hard row has a trace there, so that dependent rows need no case of their own.

The rows of A are the unknowns, then their changes from the block before, then the outputs that have bounds.
"""

from typing import NamedTuple

from freerun.control.kernels.algebra import add_rows, add_scaled, copy, dot, solve_lower, solve_upper
from freerun.control.kernels.packing import Doubles, Integers, reader
from freerun.engine.network import Pointer
from freerun.engine.sensitivity import clear
from freerun.engine.simd import ahead
from freerun.jit import inlined, subroutine

FEASIBLE = 1e-9  # a violation that counts as none, as a fraction of the channel's range
_TRACE = 1e-13  # of softness in a hard row, relative to its diagonal element
_DEPENDENT = 1e-9  # a relative pivot below which a guessed row adds nothing
_CHANGES_PER_ROW = 3  # bounds the iterations; the method seldom needs more than one


class QP(NamedTuple):
    size: int
    width: int
    n_moved: int
    n_rows: int
    capacity: int  # of the active set
    upper_factor: Doubles
    roots: Doubles
    gradient: Doubles  # becomes v
    jacobian: Doubles
    jacobian_rows: Integers  # of the soft rows
    lower: Doubles  # by row
    upper: Doubles
    per_range: Doubles
    softness: Doubles
    is_active: Integers
    count: Integers  # one element: the size of the active set
    active: Integers  # by place in the active set: the row
    sides: Doubles  # 1 at its upper bound and -1 at its lower
    m: Doubles  # (capacity, width), times the side
    right: Doubles  # -(b + M v)
    triangle: Doubles  # (capacity, capacity): L below its diagonal
    pivots: Doubles  # D
    multipliers: Doubles
    targets: Doubles
    step: Doubles  # d
    curvature: Doubles  # one element: d' H d


read_qp = reader(QP)


@inlined
def _soft_row(qp: QP, row: int) -> Pointer:
    return ahead(qp.jacobian, qp.jacobian_rows[row - 2 * qp.size] * qp.width)


@inlined
def _row_value(qp: QP, row: int) -> float:
    if row < qp.size:
        return qp.step[row]
    if row < 2 * qp.size:
        at = row - qp.size
        return qp.step[at] - (qp.step[at - qp.n_moved] if at >= qp.n_moved else 0.0)
    return dot(_soft_row(qp, row), qp.step, qp.width)


@inlined
def _set_right(qp: QP, place: int) -> None:
    row = qp.active[place]
    bound = qp.upper[row] if qp.sides[place] > 0 else -qp.lower[row]
    qp.right[place] = -bound - dot(ahead(qp.m, place * qp.width), qp.gradient, qp.width)


@subroutine
def _add(qp: QP, row: int, side: float, guessed: bool) -> None:
    place, width = qp.count[0], qp.width
    m, new = ahead(qp.m, place * width), ahead(qp.triangle, place * qp.capacity)
    clear(m, width)
    if row < qp.size:
        m[row] = side
    elif row < 2 * qp.size:
        m[row - qp.size], m[row - qp.size - qp.n_moved] = side, -side
    else:
        add_scaled(m, side, _soft_row(qp, row), width)
    solve_lower(qp.upper_factor, qp.roots, m, qp.size, width)
    norm = dot(m, m, width)
    pivot = norm
    for other in range(place):
        qp.targets[other] = dot(ahead(qp.m, other * width), m, width)
    for other in range(place):
        qp.targets[other] -= dot(ahead(qp.triangle, other * qp.capacity), qp.targets, other)
        new[other] = qp.targets[other] / qp.pivots[other]
        pivot -= new[other] * qp.targets[other]
    if guessed and pivot + qp.softness[row] < _DEPENDENT * norm:
        return
    qp.pivots[place] = max(pivot, 0.0) + qp.softness[row] + _TRACE * norm
    qp.active[place], qp.sides[place], qp.multipliers[place], qp.is_active[row] = row, side, 0.0, 1
    _set_right(qp, place)
    qp.count[0] = place + 1


@inlined
def _drop(qp: QP, gone: int) -> None:
    """Close the gap, and fold the lost column of L into the rows below it by a rank-one update."""
    count, capacity, column, weight = qp.count[0] - 1, qp.capacity, qp.targets, qp.pivots[gone]
    qp.is_active[qp.active[gone]], qp.count[0] = 0, count
    for place in range(gone, count):
        old, new = ahead(qp.triangle, (place + 1) * capacity), ahead(qp.triangle, place * capacity)
        column[place] = old[gone]
        for other in range(place):
            new[other] = old[other + (other >= gone)]
        copy(ahead(qp.m, place * qp.width), ahead(qp.m, (place + 1) * qp.width), qp.width)
        qp.active[place], qp.sides[place] = qp.active[place + 1], qp.sides[place + 1]
        qp.right[place], qp.pivots[place] = qp.right[place + 1], qp.pivots[place + 1]
        qp.multipliers[place] = qp.multipliers[place + 1]
    for place in range(gone, count):
        pivot = qp.pivots[place] + weight * column[place] ** 2
        gain = weight * column[place] / pivot
        weight, qp.pivots[place] = weight * qp.pivots[place] / pivot, pivot
        for below in range(place + 1, count):
            column[below] -= column[place] * qp.triangle[below * capacity + place]
            qp.triangle[below * capacity + place] += gain * column[below]


@inlined
def _move_multipliers(qp: QP) -> int:
    """Go towards the multipliers that hold the active rows as equalities. Returns the place that blocks, or -1."""
    count, targets = qp.count[0], qp.targets
    for place in range(count):
        targets[place] = qp.right[place] - dot(ahead(qp.triangle, place * qp.capacity), targets, place)
    for place in range(count):
        targets[place] /= qp.pivots[place]
    for place in range(count - 1, 0, -1):  # L is zero from its diagonal on, so whole vectors do no harm
        add_scaled(targets, -targets[place], ahead(qp.triangle, place * qp.capacity), place)
    fraction, blocking = 1.0, -1
    for place in range(count):
        if targets[place] < 0.0:
            reached = qp.multipliers[place] / (qp.multipliers[place] - targets[place])
            if reached <= fraction:
                fraction, blocking = reached, place
    for place in range(count):
        qp.multipliers[place] = max(qp.multipliers[place] + fraction * (targets[place] - qp.multipliers[place]), 0.0)
    return blocking


@inlined
def _set_step(qp: QP) -> None:
    copy(qp.step, qp.gradient, qp.width)
    add_rows(qp.step, qp.multipliers, qp.m, qp.count[0], qp.width, qp.width)
    qp.curvature[0] = dot(qp.step, qp.step, qp.width)
    for at in range(qp.size):
        qp.step[at] = -qp.step[at]
    solve_upper(qp.upper_factor, qp.roots, qp.step, qp.size, qp.width)


@inlined
def _most_violated(qp: QP) -> tuple[int, float]:
    worst, found, side = FEASIBLE, -1, 0.0
    for row in range(qp.n_rows):
        if not qp.is_active[row]:
            value = _row_value(qp, row)
            violation = max(value - qp.upper[row], qp.lower[row] - value) * qp.per_range[row]
            if violation > worst:
                worst, found, side = violation, row, 1.0 if value > qp.upper[row] else -1.0
    return found, side


@inlined
def _guess_active_set(qp: QP) -> None:
    """The rows that are tight at d = 0, which is the last plan."""
    qp.count[0] = 0
    for row in range(qp.n_rows):
        qp.is_active[row] = 0
        at_upper = qp.upper[row] * qp.per_range[row] < FEASIBLE
        if (at_upper or qp.lower[row] * qp.per_range[row] > -FEASIBLE) and qp.count[0] < qp.capacity:
            _add(qp, row, 1.0 if at_upper else -1.0, True)


@subroutine
def solve_qp(qp: QP, same_factor: bool) -> bool:
    """Fill `step`, and say whether it is the optimum. With the `same_factor`, the last active set is kept."""
    solve_lower(qp.upper_factor, qp.roots, qp.gradient, qp.size, qp.width)
    for place in range(qp.count[0]):
        same_factor &= qp.active[place] < 2 * qp.size  # a soft row changes with the Jacobian
    if same_factor:
        for place in range(qp.count[0]):
            _set_right(qp, place)
    else:
        _guess_active_set(qp)
    clear(qp.step, qp.width)
    for _ in range(_CHANGES_PER_ROW * qp.n_rows + 1):
        blocking = _move_multipliers(qp)
        if blocking >= 0:
            _drop(qp, blocking)
            continue
        _set_step(qp)
        row, side = _most_violated(qp)
        if row < 0 or qp.count[0] == qp.capacity:
            return row < 0
        _add(qp, row, side, False)
    return False
