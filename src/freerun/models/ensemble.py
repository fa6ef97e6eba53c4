"""What a model consists of. `Model` adds what a user can ask of it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from freerun.arrays import Array
from freerun.data.channels import Channels
from freerun.engine.bounded import Bounded
from freerun.engine.runnable import Runnable
from freerun.errors import OptionError
from freerun.models.account import Summary, Training
from freerun.models.checks import frozen
from freerun.models.dynamics import Dynamics


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble:
    """One or more members of one kind of dynamics, each with a state of its own, whose outputs are averaged."""

    members: tuple[Dynamics, ...]
    inputs: Channels
    outputs: Channels
    scaling: Array  # rows: offset and scale; columns: inputs, then outputs
    dt: float | None
    warmup: int
    summary: Summary | None = None
    training: Training | None = None
    bounds: Array | None = None  # that the user gave for the outputs: the lower and the upper ones, in two rows
    replicates: tuple[Self, ...] = ()  # the plant as fitted with each part of the log left out in turn

    def __post_init__(self) -> None:
        counts = len(self.inputs), len(self.outputs)
        object.__setattr__(self, "scaling", frozen("scaling", self.scaling, (2, sum(counts))))
        if {(member.n_inputs, member.n_outputs) for member in self.members} != {counts}:
            raise OptionError("every member must have the model's inputs and outputs")
        if len({type(member) for member in self.members}) > 1:
            raise OptionError("the members must be of one kind")
        if not self.scaling[1].all():
            raise OptionError("no scale may be zero")
        if self.bounds is not None:
            object.__setattr__(self, "bounds", bounds := frozen("bounds", self.bounds, (2, counts[1]), finite=False))
            if not (bounds[0] < bounds[1]).all():
                raise OptionError("each lower bound must be below its upper bound")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.inputs.names

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.outputs.names

    @property
    def n_parameters(self) -> int:
        return sum(member.n_weights for member in self.members)

    @property
    def integrating(self) -> tuple[str, ...]:
        """The outputs that are modelled as integrating."""
        return tuple(self.output_names[j] for j in sorted({j for m in self.members for j in m.integrating}))

    @property
    def limits(self) -> Array:
        """The lowest and the highest value that each output can take: shape (2, outputs)."""
        limits = np.mean([member.limits[:, : len(self.outputs)] for member in self.members], axis=0)
        return np.sort(unscaled(self, limits, "output"), axis=0)

    @cached_property
    def plant(self) -> Self:
        """The same model without its disturbance: what the inputs alone do."""
        members = tuple(member.plant for member in self.members)
        return self if members == self.members else replace(self, members=members)

    @cached_property
    def program(self) -> Runnable:
        program = type(self.members[0]).compile(self.members, self.scaling)
        return program if self.bounds is None else Bounded(program, self.bounds)


def shares(model: Ensemble) -> Iterator[tuple[Dynamics, range]]:
    """Each member with its part of the state vector."""
    start = 0
    for member in model.members:
        yield member, range(start, start := start + member.state_size)


def scaling(model: Ensemble, role: str) -> Array:
    """The offsets and scales of the inputs or of the outputs."""
    n_inputs = len(model.inputs)
    return model.scaling[:, n_inputs:] if role == "output" else model.scaling[:, :n_inputs]


def scaled(model: Ensemble, values: Array, role: str) -> Array:
    """Convert inputs or outputs from the user's units to those that the members work in."""
    offset, scale = scaling(model, role)
    return (values - offset) / scale


def unscaled(model: Ensemble, values: Array, role: str) -> Array:
    """Convert inputs or outputs back to the user's units."""
    offset, scale = scaling(model, role)
    return offset + scale * values


def plant_state(model: Ensemble, state: Array) -> Array:
    """The part of a state that is the plant's alone."""
    return state[..., [own[at] for member, own in shares(model) for at in member.plant_positions]]
