"""A whole model's `step`, `correct` and `rest` in the lowered operations, in the user's units."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from freerun.errors import OptionError
from freerun.models.dynamics import Dynamics
from freerun.models.ensemble import Ensemble, scaling, shares
from freerun.models.operations import Operations, Vector, picks


def step(ops: Operations, model: Ensemble, state: Vector, u: Vector) -> tuple[Vector, Vector]:
    u = _scaled(ops, model, u, "input")
    results = [member.lower_step(ops, own, u) for member, own in _split(ops, model, state)]
    states, outputs = zip(*results, strict=True)
    offset, scale = scaling(model, "output")
    every = ops.select("every_y", [pick for y in outputs for pick in picks(y, range(len(scale)))])
    mean = np.tile(np.diag(scale / len(outputs)), len(outputs))
    y = ops.affine("y", offset, [(mean, every)])
    return _joined(ops, model, states), y if model.bounds is None else ops.clip(y, *model.bounds)


def correct(ops: Operations, model: Ensemble, state: Vector, y: Vector) -> tuple[Vector]:
    y = _scaled(ops, model, y, "output")
    states = [member.lower_correct(ops, own, y) for member, own in _split(ops, model, state)]
    return (_joined(ops, model, states),)


def rest(ops: Operations, model: Ensemble, u: Vector, y: Vector) -> tuple[Vector]:
    u, y = _scaled(ops, model, u, "input"), _scaled(ops, model, y, "output")
    return (_joined(ops, model, [member.lower_rest(ops, u, y) for member in model.members]),)


def _scaled(ops: Operations, model: Ensemble, values: Vector, role: str) -> Vector:
    offset, scale = scaling(model, role)
    return ops.normalise(f"scaled_{role}", values, offset, scale) if len(scale) else values


def _split(ops: Operations, model: Ensemble, state: Vector) -> list[tuple[Dynamics, Vector]]:
    return [(member, ops.select("share", picks(state, own))) for member, own in shares(model)]


def _joined(ops: Operations, model: Ensemble, states: Sequence[Vector]) -> Vector:
    pairs = zip(states, shares(model), strict=True)
    return ops.select("joined", [pick for state, (_, own) in pairs for pick in picks(state, range(len(own)))])


class Routine(NamedTuple):
    """One of a model's functions, with the names and sizes of what it takes and gives."""

    trace: Callable[..., tuple[Vector, ...]]  # of the operations, the model and the arguments
    arguments: dict[str, int]
    results: dict[str, int]


def routine(model: Ensemble, function: str) -> Routine:
    size, u, y = model.program.state_size, len(model.inputs), len(model.outputs)
    routines = {
        "step": Routine(step, {"state": size, "u": u}, {"next_state": size, "y": y}),
        "correct": Routine(correct, {"state": size, "y": y}, {"corrected_state": size}),
        "rest": Routine(rest, {"u": u, "y": y}, {"state": size}),
    }
    if function not in tuple(routines):
        raise OptionError(f"function must be 'step', 'correct' or 'rest', got {function!r}")
    return routines[function]
