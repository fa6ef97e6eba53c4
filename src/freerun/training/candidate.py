"""A network in training.

Its weights on the taps are trained as weights on *features*, basis @ taps. The basis spreads out the nearly
equal taps of an oversampled signal, and hides an integrating output's level so that only its changes count.
`member` folds the basis back into plain weights, so a fitted model knows nothing of it.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from freerun.arrays import Array, Indices
from freerun.engine.program import Network, Program
from freerun.engine.wiring import Tap, Wiring
from freerun.models.account import Iteration
from freerun.models.member import Member
from freerun.training.stability import LinearPath

Nonlinearity = Literal["anywhere", "output", "input", "feedback"]


@dataclass(frozen=True)
class Recipe:
    """Everything that decides how a candidate is built and trained."""

    wiring: Wiring
    integrating: tuple[int, ...] = ()
    bounded: bool = True  # a stable linear path, and limits
    stable_path: bool = True  # False for a given model whose linear path is unstable already
    start: Literal["linear", "random"] = "linear"
    nonlinearity: Nonlinearity = "anywhere"  # or only on the way out (Wiener) or in (Hammerstein)
    horizons: tuple[int | None, ...] = (None,)  # the stages' objectives; None is the free run
    whitening: float = 1.0  # variance below which a direction of the taps is no longer magnified
    sharpness: float = 1.0  # the spread of a hidden unit's sum at the start
    caution: float = 1.0  # multiplies the regularisation
    seed: tuple[int, ...] = (0,)


@dataclass(frozen=True, eq=False)
class Form:
    """What stays fixed while a candidate trains: the way from its parameters to a runnable network."""

    recipe: Recipe
    basis: Array
    limits: Array
    free: Indices  # the weights that may change

    @property
    def wiring(self) -> Wiring:
        return self.recipe.wiring

    @cached_property
    def anchor(self) -> Array:
        """The fixed part of the linear path: an integrating output starts from its own last value."""
        anchor = np.zeros(self.wiring.parts(np.zeros(self.wiring.n_parameters)).bypass.shape)
        for output in self.recipe.integrating:
            anchor[output, self.wiring.taps.index(Tap("output", output, 1))] = 1.0
        return anchor

    @cached_property
    def plain_basis(self) -> bool:
        return np.array_equal(self.basis, np.eye(len(self.basis)))

    @cached_property
    def path(self) -> LinearPath:
        return LinearPath(self.wiring, len(self.recipe.integrating))

    @cached_property
    def corrector(self) -> Indices:
        """The parameters that act only on measurements: the observer gain and the weights on residual taps."""
        marks = np.zeros(self.wiring.n_parameters)
        parts = self.wiring.parts(marks)
        parts.gain[:] = 1
        for matrix in parts.on_taps:
            matrix[:, self.wiring.columns("residual")] = 1
        return np.flatnonzero(marks)

    def folded(self, parameters: Array) -> Array:
        if self.plain_basis:
            return parameters
        weights = parameters.copy()
        parts = self.wiring.parts(weights)
        for matrix in parts.on_taps:
            matrix[:] = matrix @ self.basis
        parts.bypass[:] += self.anchor
        return weights

    @cached_property
    def _blank(self) -> Program:
        return Program.of([Network(self.wiring, np.zeros(self.wiring.n_parameters), self.limits)])

    def program(self, parameters: Array) -> Program:
        return self._blank.with_parameters(self.folded(parameters))


@dataclass(frozen=True, eq=False)
class Candidate:
    form: Form
    parameters: Array
    rest: Array
    centre: Array  # of the prior on the parameters
    pole_margin: float  # how near to the unit circle the linear path's poles may come for free
    spreads: Array | None = None  # of the prior, by group
    starts: dict[int, Array] = field(default_factory=dict)  # fitted states, by the row that they precede
    horizon: int | None = None  # the objective that gave these parameters
    damping: float = 1e-3
    error: float = np.inf  # on held-out data
    fit_error: float = np.inf  # on the training data
    history: tuple[Iteration, ...] = ()
    work: float = 0.0
    stop_reason: str = ""

    @property
    def recipe(self) -> Recipe:
        return self.form.recipe

    @property
    def wiring(self) -> Wiring:
        return self.form.recipe.wiring

    @cached_property
    def member(self) -> Member:
        form = self.form
        return Member(self.wiring, form.folded(self.parameters), form.limits, self.rest, self.recipe.integrating)
