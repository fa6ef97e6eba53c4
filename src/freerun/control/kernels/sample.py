"""All that the controller does in one sample, as one call from Python."""

from typing import NamedTuple

import numba

from freerun.arrays import Indices
from freerun.control.kernels.estimator import LOST, estimate, read_estimator
from freerun.control.kernels.objective import read_objective
from freerun.control.kernels.packing import Doubles, Integers, reader
from freerun.control.kernels.prediction import read_prediction
from freerun.control.kernels.qp import read_qp
from freerun.control.kernels.sqp import descend, read_search, shift
from freerun.control.kernels.traps import probe, read_traps, scout_if_stuck, set_nudges
from freerun.engine.simd import address
from freerun.jit import kernel, reads


class Controller(NamedTuple):
    """The table of each stage, and where the results go."""

    estimator: Integers
    prediction: Integers
    objective: Integers
    qp: Integers
    search: Integers
    traps: Integers
    planned_y: Doubles


_read_controller = reader(Controller)


@kernel(reads("int64"), numba.boolean)
def take_sample(cells: Indices, plan: bool) -> int:
    """Update the estimate and, if asked, the plan, whose first inputs become the applied ones. Returns the flags."""
    c = _read_controller(address(cells), 0)
    e, p, s = read_estimator(c.estimator, 0), read_prediction(c.prediction, 0), read_search(c.search, 0)
    flags = estimate(e, p, plan)
    if flags & LOST or not plan:
        return flags
    o, qp, t = read_objective(c.objective, 0), read_qp(c.qp, 0), read_traps(c.traps, 0)
    flags |= set_nudges(t, o, p)
    shift(s, o, p)
    s.iterations[0], outcome = 0, 0
    for attempt in range(2):
        outcome = descend(s, o, p, qp)
        for at in range(p.horizon * p.n_outputs):
            c.planned_y[at] = p.y[at]
        if attempt or not probe(t, s, o, p, outcome):
            break
    scout_if_stuck(t, s, o, p, qp, c.planned_y)
    for channel in range(p.n_inputs):
        e.applied[channel] = p.u[channel]
    for at in range(p.n_moved):
        e.applied[p.moved[at]] = s.x[at]
    return flags | outcome
