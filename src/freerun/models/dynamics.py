"""What every kind of dynamics offers to a model, its validation and its exporters."""

from collections.abc import Sequence
from typing import Protocol, Self

from freerun.arrays import Array
from freerun.data.channels import Channels
from freerun.engine.runnable import Runnable
from freerun.models.disturbance import Disturbance
from freerun.models.operations import Operations, Vector


class Dynamics(Protocol):
    """Something with a state and parameters. It works on scaled signals, (signal - offset) / scale."""

    @property
    def n_inputs(self) -> int: ...

    @property
    def n_outputs(self) -> int: ...

    @property
    def state_size(self) -> int: ...

    @property
    def n_weights(self) -> int: ...

    @property
    def parameters(self) -> Array: ...

    @property
    def limits(self) -> Array:
        """The lower and the upper ones, in two rows that begin with the outputs. Infinite where there is none."""

    @property
    def integrating(self) -> tuple[int, ...]:
        """The outputs that have no level of their own to return to."""

    @property
    def linear(self) -> bool: ...

    @property
    def memory(self) -> int:
        """How many measurements in a row it takes to replace what the state knew of earlier outputs."""

    @property
    def read_inputs(self) -> frozenset[int]:
        """The inputs that can have any effect."""

    @property
    def direct_inputs(self) -> frozenset[int]:
        """The inputs that can reach an output within the same sample."""

    @property
    def disturbance(self) -> Disturbance | None: ...

    @property
    def plant(self) -> Self:
        """The same without a disturbance, and without the part of the state that only its observer needs."""

    @property
    def plant_positions(self) -> Sequence[int]:
        """These elements of the state make up the state of `plant`."""

    @property
    def program(self) -> Runnable:
        """It runs this member alone, on scaled signals."""

    @classmethod
    def compile(cls, members: Sequence[Self], scaling: Array) -> Runnable:
        """The mean of several members of this kind, on signals in the user's units."""

    def describe(self) -> str:
        """The family and size, in a few words."""

    def details(self, inputs: Channels, outputs: Channels) -> list[str]:
        """Lines for a printed model."""

    def at_rest(self, u: Array, y: Array) -> Array:
        """A state for each row of `u` and `y`, as if those values had held for ever. NaN in `y` is not known."""

    def lower_step(self, ops: Operations, state: Vector, u: Vector) -> tuple[Vector, Vector]:
        """The next state and the outputs."""

    def lower_correct(self, ops: Operations, state: Vector, y: Vector) -> Vector:
        """The state after a step, once it has taken in the measurements that are not NaN."""

    def lower_rest(self, ops: Operations, u: Vector, y: Vector) -> Vector:
        """Write `at_rest` in the lowered operations."""
