"""What the controller decided in one step, and what happened on the way."""

from dataclasses import dataclass

import numpy as np

from freerun.arrays import Array
from freerun.control.kernels.estimator import LOST, MISSING, REJECTED
from freerun.control.kernels.sqp import FAILED, STALLED, UNFINISHED
from freerun.control.kernels.traps import NUDGED
from freerun.control.workspace import Workspace
from freerun.data.channels import quoted

WILD_INPUT = 2 * NUDGED  # beside the kernels' flags

_NOTES = {
    WILD_INPUT: "a measured or applied input was implausible, and its last value was held",
    MISSING: "a measurement was missing",
    REJECTED: "a measurement was implausible, and was ignored",
    LOST: "the estimate diverged, and was started again",
    UNFINISHED: "the search reached max_iterations",
    STALLED: "the search found no better plan, though this one is not optimal",
    FAILED: "the prediction diverged, so the last plan was kept",
    NUDGED: "the inputs were on their way to a distant steady state that is nearer the set points",
}
_PAST_BOUND = 0.01  # of an output's range: a soft bound that holds against a set point gives way by less


@dataclass(frozen=True, eq=False)
class Plan:
    """At sample k, `u` holds the inputs from k to k + horizon - 1, and `y` the outputs from k + 1 to k + horizon.

    `cost` includes the penalty on passing `y_bounds`. `notes` is empty if nothing unusual happened.
    """

    u: Array
    y: Array
    cost: float
    converged: bool
    iterations: int
    notes: tuple[str, ...]


def plan_of(work: Workspace, flags: int) -> Plan:
    plant, settings, search = work.plant, work.settings, work.search
    u, y = work.prediction.u[:-1].copy(), work.planned_y.copy()
    moves = search.x[: work.objective.size].reshape(len(settings.moves), -1)
    u[:, settings.moved] = moves.repeat(settings.moves, axis=0)
    if plant.bounds is not None:
        y = y.clip(*plant.bounds)
    notes = [note for flag, note in _NOTES.items() if flag & flags]
    past = (np.abs(y - y.clip(*settings.y_bounds)) > _PAST_BOUND * settings.y_ranges).any(axis=0)
    if past.any():
        names = [name for name, broken in zip(plant.output_names, past, strict=True) if broken]
        notes.append(f"the bounds on {quoted(names)} cannot be met")
    converged = not flags & (UNFINISHED | STALLED | FAILED)
    return Plan(u, y, float(search.cost[0]), converged, int(search.iterations[0]), tuple(notes))
