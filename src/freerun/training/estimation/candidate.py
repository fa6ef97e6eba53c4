"""A model in training, and what estimation needs to know of its kind of dynamics."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from freerun.arrays import Array, Indices
from freerun.engine.runnable import Runnable
from freerun.engine.segments import Segments
from freerun.models.account import Iteration
from freerun.models.disturbance import Disturbance
from freerun.models.dynamics import Dynamics
from freerun.training.dataset import Dataset
from freerun.training.runtime.budget import Costed
from freerun.training.runtime.clock import Clock

_WHITENING_COST = 1.5
_BLOCK_NUMBERS = 2**16  # a block of this size stays in the processor's cache


def block_rows(width: int) -> int:
    """The most rows in a block of a Jacobian."""
    return max(_BLOCK_NUMBERS // max(width, 1), 512, width)


@dataclass(frozen=True, eq=False)
class Task:
    """What all candidates of a fit have in common, so that their errors can be compared."""

    horizon: int | None  # None is the free run
    warmup: int  # for models with an observer or residual taps
    clock: Clock = field(default_factory=Clock)
    max_iterations: int | None = None
    effort: float = 1.0
    time_constants: Array = field(default_factory=lambda: np.zeros(1))  # each output's slowest, in samples
    disturbance: Disturbance | None = None  # errors count after its whitening filter
    constraints: tuple[Constraint, ...] = ()
    controlled: tuple[int, ...] = ()  # inputs that react to the outputs

    @property
    def time_constant(self) -> float:
        return float(self.time_constants.max())

    @property
    def cost(self) -> float:
        """An iteration's work, over what its recipe reckons with."""
        return _WHITENING_COST if self.disturbance else 1.0

    @property
    def needs_training(self) -> bool:
        """Whether it asks for more than a plain regression can give."""
        return bool(self.disturbance or self.constraints)

    @property
    def correlation_time(self) -> float:
        """The errors that count may be correlated over this many samples."""
        return 0.0 if self.disturbance else min(self.time_constant, self.horizon or np.inf)


class Constraint(Protocol):
    """Something that every candidate of a fit must keep to."""

    def on(self, candidate: Candidate, data: Dataset) -> Penalty: ...


class Recipe(Costed, Protocol):
    """Everything that decides how a candidate is built and trained. It is small, and is what a search proposes."""

    @property
    def title(self) -> str: ...

    @property
    def n_weights(self) -> int: ...

    @property
    def linear(self) -> bool: ...

    @property
    def integrating(self) -> tuple[int, ...]: ...

    @property
    def bounded(self) -> bool:
        """Whether it is meant to be stable."""

    @property
    def regularisation(self) -> float:
        """A factor on the precision that the evidence gives the prior."""

    @property
    def history(self) -> int:
        """The rows of an experiment that it reads before its first prediction."""

    @property
    def curriculum(self) -> tuple[int, ...]:
        """The horizons to train for on the way to the task's."""

    @property
    def closed_form(self) -> bool:
        """Whether `begin` is all the training that it gets."""

    def begin(self, data: Dataset, task: Task) -> Candidate: ...


class Penalty(Protocol):
    """A residual block on the parameters alone."""

    @property
    def size(self) -> int: ...

    def weight(self, error_norm: float) -> float:
        """What its residuals are multiplied by, given the present norm of the data's errors."""

    def residuals(self, parameters: Array) -> Array | None:
        """None if these parameters are not allowed."""

    def jacobian(self, parameters: Array) -> Array:
        """A row for each residual, and a column for every parameter."""


class Form(Protocol):
    """What stays fixed while a candidate trains: the way from its parameters to something that runs."""

    @property
    def recipe(self) -> Recipe: ...

    @property
    def free(self) -> Indices:
        """The parameters that a free run trains."""

    @property
    def corrector(self) -> Indices:
        """The parameters that act only on measurements. An objective that takes those in trains them too."""

    @property
    def groups(self) -> Indices:
        """Each parameter has a group that shares its prior's spread. That of group 0 is wide, and fixed."""

    @property
    def penalties(self) -> list[Penalty]: ...

    @property
    def hidden_positions(self) -> Indices:
        """The elements of the state that no history gives, so that each segment's are fitted."""

    @property
    def measured_positions(self) -> Indices:
        """The elements that a history gives, but with noise. Those of a free run are fitted too."""

    def program(self, parameters: Array) -> Runnable: ...

    def member(self, parameters: Array) -> Dynamics: ...

    def jacobian(
        self, parameters: Array, data: Dataset, segments: Segments, states: Array, free: Indices, fitted: Indices,
        output_weights: Array, storage: Array | None,
    ) -> Iterable[Array]:  # fmt: skip
        """Blocks of rows, one row for each scored measurement, by the `free` parameters and `fitted` states.

        With `storage`, which has room for all rows and one block more, the blocks must stay valid. Without it,
        each may overwrite the last.
        """

    def states_before(self, candidate: Candidate, data: Dataset, task: Task, first: Indices, start: Indices) -> Array:
        """A first guess, for `program`, of the states before the rows `start`. The history begins at `first`."""

    def admissible(self, parameters: Array) -> Array:
        """The nearest parameters that are safe to run with measurements."""

    def deployed(self, candidate: Candidate, data: Dataset, task: Task) -> Dynamics:
        """The member as it ships: with its observer, and the task's disturbance."""


@dataclass(frozen=True, eq=False)
class Candidate:
    form: Form
    parameters: Array
    centre: Array  # of the prior on the parameters
    spreads: Array | None = None  # of the prior, by group
    starts: dict[int, Array] = field(default_factory=dict)  # fitted states, by the row that they precede
    horizon: int | None = None  # the objective that gave these parameters
    rows: int = 0  # that it was last trained on
    damping: float = 1e-3
    error: float = np.inf  # on held-out data
    history: tuple[Iteration, ...] = ()
    work: float = 0.0
    stop_reason: str = ""

    @property
    def recipe(self) -> Recipe:
        return self.form.recipe

    @cached_property
    def member(self) -> Dynamics:
        return self.form.member(self.parameters)

    def warmup(self, task: Task) -> int:
        """The rows of measurements that it needs before it predicts well."""
        estimates = len(self.form.corrector) or len(self.form.hidden_positions) or task.disturbance
        return max(self.recipe.history, task.warmup if estimates else 0)
