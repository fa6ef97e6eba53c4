"""A member of a model: equations with their numbers, their sampling and their filter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag

from freerun.arrays import Array
from freerun.data.channels import Channels
from freerun.engine.runnable import Runnable
from freerun.equations.integrator import Integrator, Sampling, integrator_of
from freerun.equations.program import Filter, Mean, Program
from freerun.equations.system import System
from freerun.errors import OptionError
from freerun.models.checks import frozen
from freerun.models.disturbance import Disturbance
from freerun.models.equations.correct import Correct
from freerun.models.equations.estimates import Estimates
from freerun.models.equations.rest import Rest
from freerun.models.equations.step import Step
from freerun.models.operations import Operations, Vector


@dataclass(frozen=True, eq=False)
class Noise:
    """What the filter that estimates the states allows for. These are standard deviations, in the user's units."""

    process: Array  # what each state gains in one sample
    sensor: Array  # by output
    misfit: Array  # by output: the error of a free run


@dataclass(frozen=True, eq=False)
class Integrated:
    """Its state begins with the equations' states. All of it is in the user's units, though its signals are scaled.

    With `noise`, an extended Kalman filter takes in measurements. Without, they only replace the states they measure.
    """

    system: System
    sampling: Sampling
    parameters: Array  # the system's numbers
    scaling: Array  # the model's
    typical: Array  # (2, states): the centre and the spread of each, which is all that is known of it at rest
    limits: Array  # (2, outputs), scaled
    integrating: tuple[int, ...] = ()
    noise: Noise | None = None
    disturbance: Disturbance | None = None
    estimates: Estimates | None = None

    def __post_init__(self) -> None:
        n_states, n_outputs = self.system.n_states, self.n_outputs
        shapes = {
            "parameters": (self.system.n_numbers,),
            "scaling": (2, self.n_inputs + n_outputs),
            "typical": (2, n_states),
            "limits": (2, n_outputs),
        }
        for name, shape in shapes.items():
            object.__setattr__(self, name, frozen(name, getattr(self, name), shape, finite=name != "limits"))
        if not (self.limits[0] < self.limits[1]).all() or (self.typical[1] <= 0).any() or (self.scaling[1] <= 0).any():
            raise OptionError("each lower limit must be below its upper limit, and each spread and scale positive")
        if len(self.sampling.delays) != self.n_inputs or not set(self.integrating) <= set(range(n_outputs)):
            raise OptionError("each input needs a delay, and an integrating output must exist")
        if self.disturbance and (self.noise is None or self.disturbance.n_outputs != n_outputs):
            raise OptionError("a disturbance needs a filter, and a part for each output")
        if self.noise:
            frozen("process", self.noise.process, (n_states,))
            if frozen("sensor and misfit", [self.noise.sensor, self.noise.misfit], (2, n_outputs)).min() <= 0:
                raise OptionError("a sensor's noise must be positive")

    def __reduce__(self) -> tuple[Any, ...]:
        return Integrated, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def n_inputs(self) -> int:
        return self.system.n_inputs

    @property
    def n_outputs(self) -> int:
        return self.system.n_outputs

    @property
    def state_size(self) -> int:
        return self.program.state_size

    @cached_property
    def active_terms(self) -> tuple[int, ...]:
        return self.system.active_terms(self.parameters)

    @property
    def n_weights(self) -> int:
        free = sum(not spec.fixed for _, spec in self.system.parameters)
        return free + sum(self.system.terms[term].n_weights for term in self.active_terms)

    @property
    def linear(self) -> bool:
        return False

    @property
    def memory(self) -> int:
        return self.system.n_states

    @cached_property
    def integrator(self) -> Integrator:
        return integrator_of(self.system, self.active_terms, self.sampling.dt, self.sampling.knots)

    @property
    def read_inputs(self) -> frozenset[int]:
        first, read = len(self.system.states), self.integrator.system.function.read_arguments
        return frozenset(channel for channel in range(self.n_inputs) if first + channel in read)

    @property
    def direct_inputs(self) -> frozenset[int]:
        read = frozenset.union(*(function.read_arguments for function in self.integrator.functions))
        taps = enumerate(self.sampling.taps, self.integrator.first_tap)
        return frozenset(channel for at, (channel, lag) in taps if not lag and at in read)

    @property
    def plant(self) -> Self:
        return self if self.noise is None else replace(self, noise=None, disturbance=None)

    @property
    def plant_positions(self) -> range:
        return range(self.program.plant_size)

    @property
    def state_scales(self) -> Array:
        """The size of the usual changes in each element of the plant's state."""
        return np.concatenate([self.typical[1], [1.0], self.scaling[1, : self.n_inputs].repeat(self.sampling.lines)])

    def disturbance_matrix(self, name: str) -> Array:
        """One of its matrices, for all outputs and in the user's units."""
        if self.disturbance is None:
            return np.zeros((0, 0))
        variances = self.scaling[1, self.n_inputs :, None, None] ** 2
        return block_diag(*getattr(self.disturbance, name) * (1.0 if name == "transition" else variances))

    def _program(self, units: Array) -> Program:
        (offset, scale), kalman = self.scaling[:, self.n_inputs :], None
        if self.noise:
            process = np.diag(np.square(self.noise.process))
            transition = block_diag(0 * process, self.disturbance_matrix("transition"))
            kalman = Filter(transition, block_diag(process, self.disturbance_matrix("process")), self.noise.sensor**2)
        limits = offset + scale * self.limits
        return Program(self.integrator, self.sampling, self.parameters, units, scale, limits, kalman)

    @cached_property
    def program(self) -> Program:
        return self._program(self.scaling)

    @classmethod
    def compile(cls, members: Sequence[Self], scaling: Array) -> Runnable:
        ratios = [member.scaling[1] / scaling[1] for member in members]
        pairs = zip(members, ratios, strict=True)
        programs = tuple(m._program(np.array([m.scaling[0] - ratio * scaling[0], ratio])) for m, ratio in pairs)
        return programs[0] if len(programs) == 1 else Mean(programs)

    def describe(self) -> str:
        states, terms = len(self.system.states), len(self.active_terms)
        networks = f" and {terms} network{'s' * (terms > 1)}" if terms else ""
        return f"system of equations with {states} state{'s' * (states > 1)}{networks}"

    def details(self, inputs: Channels, outputs: Channels) -> list[str]:
        lines = [f"states: {', '.join(name for name, _ in self.system.states)}"]
        if idle := [term.name for at, term in enumerate(self.system.terms) if at not in self.active_terms]:
            lines.append(f"networks left at zero: {', '.join(idle)}")
        if len(inputs):
            delays = zip(inputs.names, self.sampling.delays, strict=True)
            named = (f"{name} (delayed by {delay})" if delay else name for name, delay in delays)
            lines.append(f"inputs, with {self.sampling.hold} hold: {', '.join(named)}")
        return [*lines, f"Runge-Kutta steps in a sample: {self.sampling.substeps}"]

    @cached_property
    def _step(self) -> Step:
        return Step(self)

    @cached_property
    def _rest(self) -> Rest:
        return Rest(self)

    def at_rest(self, u: Array, y: Array) -> Array:
        return self._rest.of_rows(u, y)

    def lower_step(self, ops: Operations, state: Vector, u: Vector) -> tuple[Vector, Vector]:
        return self._step(ops, state, u)

    def lower_correct(self, ops: Operations, state: Vector, y: Vector) -> Vector:
        return Correct(self)(ops, state, y)

    def lower_rest(self, ops: Operations, u: Vector, y: Vector) -> Vector:
        return self._rest(ops, u, y)


def integrated(member: object, purpose: str) -> Integrated:
    """The member, for something that only equations have."""
    if not isinstance(member, Integrated):
        raise OptionError(f"{purpose} is only for models of equations, which fit(data, ODE(...)) gives")
    return member
