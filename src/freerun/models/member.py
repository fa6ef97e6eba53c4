"""The first kind of dynamics: one static network, wired to delay lines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from freerun.arrays import Array
from freerun.data.channels import Channels
from freerun.data.record import as_numbers
from freerun.engine.program import Network, Program, no_limits
from freerun.engine.wiring import Parts, Wiring
from freerun.errors import OptionError
from freerun.models import network_lowering
from freerun.models.checks import frozen
from freerun.models.disturbance import Disturbance
from freerun.models.operations import Operations, Vector
from freerun.models.structures import describe, tap_names


@dataclass(frozen=True, eq=False)
class Member:
    """Everything here is in scaled units.

    Without a `schedule`, a measurement replaces the newest output and moves the hidden states by the gain among the
    parameters. With one, its n-th matrix says what the n-th innovation since rest adds to the past outputs, the hidden
    states and the disturbance's states; the last matrix holds from then on. The outputs are taken in turn.
    """

    wiring: Wiring
    parameters: Array
    limits: Array  # (2, outputs + states): lower and upper, infinite where there is none
    rest: Array  # (states, inputs + outputs + 1): the hidden states at rest are rest @ [u, y, 1]
    integrating: tuple[int, ...] = ()
    schedule: Array | None = None  # (measurements, corrected states, outputs)
    disturbance: Disturbance | None = None

    def __post_init__(self) -> None:
        wiring = self.wiring
        shapes: dict[str, tuple[int, ...]] = {
            "parameters": (wiring.n_parameters,),
            "limits": (2, wiring.n_computed),
            "rest": (wiring.n_states, wiring.n_inputs + wiring.n_outputs + 1),
        }
        if self.disturbance and (self.schedule is None or self.disturbance.n_outputs != wiring.n_outputs):
            raise OptionError("a disturbance needs a schedule of gains, and a part for each output")
        if self.schedule is not None:
            corrected = wiring.n_fed + (wiring.n_outputs * self.disturbance.order if self.disturbance else 0)
            shapes["schedule"] = (max(len(self.schedule), 1), corrected, wiring.n_outputs)
        for name, shape in shapes.items():
            object.__setattr__(self, name, frozen(name, getattr(self, name), shape, finite=name != "limits"))
        if not (self.limits[0] < self.limits[1]).all():
            raise OptionError("each lower limit must be below its upper limit")

    def __reduce__(self) -> tuple[Any, ...]:
        return Member, tuple(getattr(self, field.name) for field in fields(self))

    @classmethod
    def plain(cls, wiring: Wiring, parameters: Array) -> Member:
        """Make a member with no limits, whose hidden states rest at zero."""
        rest = np.zeros((wiring.n_states, wiring.n_inputs + wiring.n_outputs + 1))
        return cls(wiring, parameters, no_limits(wiring), rest)

    @property
    def parts(self) -> Parts:
        return self.wiring.parts(self.parameters)

    @property
    def layers(self) -> list[tuple[Array, Array]]:
        """(W, b) of each layer. Without hidden layers, the output layer is the linear path."""
        parts = self.parts
        return [*parts.hidden, (parts.readout if parts.hidden else parts.bypass, parts.bias)]

    @cached_property
    def network(self) -> Network:
        network = Network(self.wiring, self.parameters, self.limits)
        if self.schedule is not None:
            network = network._replace(gains=self.schedule)
        return network._replace(disturbance=self.disturbance.transition) if self.disturbance else network

    @property
    def n_inputs(self) -> int:
        return self.wiring.n_inputs

    @property
    def n_outputs(self) -> int:
        return self.wiring.n_outputs

    @property
    def state_size(self) -> int:
        return self.network.state_size

    @property
    def n_weights(self) -> int:
        return self.wiring.n_weights

    @property
    def linear(self) -> bool:
        return not self.wiring.hidden

    @property
    def memory(self) -> int:
        return self.wiring.n_states + max(tap.lag for tap in self.wiring.state if tap.source != "input")

    @property
    def read_inputs(self) -> frozenset[int]:
        return frozenset(tap.channel for tap in self.wiring.taps if tap.source == "input")

    @property
    def direct_inputs(self) -> frozenset[int]:
        return frozenset(tap.channel for tap in self.wiring.taps if not tap.lag)

    @property
    def plant(self) -> Self:
        return self if self.schedule is None else replace(self, schedule=None, disturbance=None)

    @property
    def plant_positions(self) -> range:
        return range(len(self.wiring.state))

    @cached_property
    def program(self) -> Program:
        return Program.of([self.network])

    @classmethod
    def compile(cls, members: Sequence[Self], scaling: Array) -> Program:
        return Program.of([member.network for member in members], scaling)

    def describe(self) -> str:
        return describe(self.wiring)

    def details(self, inputs: Channels, outputs: Channels) -> list[str]:
        return [f"taps: {tap_names(self.wiring, inputs, outputs)}"]

    def at_rest(self, u: Array, y: Array) -> Array:
        y = np.nan_to_num(y)
        levels = np.concatenate([u, y, np.ones((len(u), 1))], axis=1)
        hidden = (levels[:, None, :] * self.rest).sum(axis=2)
        lines = np.concatenate([y, hidden, np.zeros(y.shape), u], axis=1).take(self.wiring.state_lines, axis=1)
        return lines if self.schedule is None else np.hstack([lines, np.zeros((len(u), self.network.tail_size))])

    def lower_step(self, ops: Operations, state: Vector, u: Vector) -> tuple[Vector, Vector]:
        return network_lowering.step(ops, self.network, state, u)

    def lower_correct(self, ops: Operations, state: Vector, y: Vector) -> Vector:
        correct = network_lowering.correct if self.schedule is None else network_lowering.correct_on_schedule
        return correct(ops, self.network, state, y)

    def lower_rest(self, ops: Operations, u: Vector, y: Vector) -> Vector:
        return network_lowering.rest(ops, self.network, self.rest, u, y)


def wired(member: object, purpose: str) -> Member:
    """The member, for something that only a wired network has."""
    if not isinstance(member, Member):
        raise OptionError(f"{purpose} is only for NARX and state-space models")
    return member


def pack_layers(wiring: Wiring, layers: Sequence[tuple[Any, Any]]) -> Array:
    """The parameter vector with these (W, b) for each layer, and zeros elsewhere."""
    parameters = np.zeros(wiring.n_parameters)
    parts = wiring.parts(parameters)
    slots = [*parts.hidden, (parts.readout if parts.hidden else parts.bypass, parts.bias)]
    if len(layers) != len(slots) or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in layers):
        raise OptionError(f"expected {len(slots)} (W, b) pairs, one for each layer including the output layer")
    for number, ((weights, bias), (given_weights, given_bias)) in enumerate(zip(slots, layers, strict=True), 1):
        weights[:] = frozen(f"W of layer {number}, as (units, inputs),", given_weights, weights.shape)
        bias[:] = frozen(f"b of layer {number}", as_numbers(given_bias, "b").ravel(), bias.shape)
    return parameters
