"""A model as a python-control system."""

from typing import Any

from freerun.arrays import Array
from freerun.extras import control_signals, require
from freerun.models.model import Model, check_model, warn_of_failures
from freerun.models.stepper import Stepper


def to_control(model: Model, name: str | None = None) -> Any:
    """A discrete-time `control.NonlinearIOSystem` on the state vector that `initial_state` returns.

    python-control reserves the dot, so a dot in a channel's name becomes an underscore.
    """
    check_model(model, "to_control")
    warn_of_failures(model)
    control = require("control", "to_control")

    def update(time: float, state: Array, u: Array, parameters: Any) -> Array:
        stepper = Stepper(model, state)
        stepper.step(u)
        return stepper.state

    def output(time: float, state: Array, u: Array, parameters: Any) -> Array:
        return Stepper(model, state).step(u)

    signals = control_signals(model.input_names, model.output_names, model.dt)
    return control.NonlinearIOSystem(update, output, states=model.program.state_size, name=name, **signals)
