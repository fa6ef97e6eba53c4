"""What a simulated loop is closed around: a model, one of `fr.plants`, or a function."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from freerun.arrays import Array
from freerun.control import arguments
from freerun.data.channels import Channels
from freerun.data.plants import Plant
from freerun.data.record import Record, same_rate
from freerun.errors import OptionError
from freerun.models import alignment
from freerun.models.model import Model
from freerun.models.operating import operating_state


class Process(NamedTuple):
    """A plant at its first sample. Signals are in the order of the controller's model."""

    u: Array  # the inputs before that sample
    y: Array
    advance: Callable[[Array], Array]  # apply these inputs for one sample, and give the next one's outputs


def process_of(plant: Any, model: Model, history: Record | None, u: Array, moved: Any) -> Process:
    """Without a history it starts at rest under `u`, or under the nearest `moved` inputs that let it rest."""
    logged = None if history is None else alignment.signals(model, history)[0]
    u = u if logged is None else logged[-1]
    if isinstance(plant, Model):
        return _modelled(plant, model, history, u, moved)
    if isinstance(plant, Plant):
        return _simulated(plant, model, logged, u, moved)
    if not callable(plant):
        raise OptionError(f"plant must be a model, one of fr.plants or a function, got {type(plant).__name__}")

    def advance(u: Array) -> Array:
        return arguments.sample("the plant's result", plant(u.copy()), model.output_names)

    return Process(u, advance(u), advance)


def _order(model: Model, inputs: Channels, outputs: Channels, dt: float | None) -> tuple[list[int], list[int]]:
    """Find where the controller has each of the plant's inputs, and where the plant has each controlled output."""
    if not same_rate(model.dt, dt):
        raise OptionError(f"the plant's sample time is {dt:g} s but the controller's is {model.dt:g} s")
    return inputs.positions_in(model.inputs, "input"), model.outputs.positions_in(outputs, "output")


def _modelled(plant: Model, model: Model, history: Record | None, u: Array, moved: Any) -> Process:
    inputs, outputs = _order(model, plant.inputs, plant.outputs, plant.dt)
    if history is not None:
        stepper = plant.stepper(history)
    else:
        u, free = u.copy(), [at for at, channel in enumerate(inputs) if channel in moved]
        state, u[inputs] = _at_rest(plant, u[inputs], len(free) == len(inputs))
        stepper = plant.stepper(state)

    def measure(u: Array) -> Array:
        """A sensor is read before the controller acts, so any feedthrough still shows the last inputs."""
        state, y = stepper.state, stepper.step(u[inputs])
        stepper.state, stepper.steps = state, stepper.steps - 1
        return y[outputs]

    def advance(u: Array) -> Array:
        stepper.step(u[inputs])
        return measure(u)

    return Process(u, measure(u), advance)


def _at_rest(plant: Model, u: Array, may_change: bool) -> tuple[Array, Array]:
    """A state, and the inputs under which it lasts."""
    state = plant.rest(u, np.full(len(plant.outputs), np.nan))
    with suppress(OptionError):  # a plant that never rests starts as if it had
        state = operating_state(plant, u)
        if plant.integrating and may_change:
            levels = np.where(np.isin(plant.output_names, plant.integrating), plant.stepper(state).step(u), np.nan)
            steady = plant.steady_input(levels, near=state)
            return steady.state, steady.u
    return state, u


def _simulated(plant: Plant, model: Model, logged: Array | None, u: Array, moved: Any) -> Process:
    inputs, outputs = _order(model, Channels(plant.inputs), Channels(plant.outputs), plant.dt)
    state = [0.0] * plant.order

    def advance(u: Array) -> Array:
        state[:] = plant.advance(state, u[inputs].tolist())
        return np.array(plant.measure(state))[outputs]

    if logged is None:  # it rests at zero
        u = u.copy()
        u[moved] = 0.0
    for row in () if logged is None else logged:
        advance(row)
    return Process(u, np.array(plant.measure(state))[outputs], advance)
