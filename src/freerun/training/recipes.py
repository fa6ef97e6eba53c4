"""The candidates that a search may try, within what the user has fixed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from freerun.arrays import Array
from freerun.engine.wiring import Tap, Wiring
from freerun.models.structures import NARX, StateSpace, Structure, describe, lags_field, wire
from freerun.training.candidate import Nonlinearity, Recipe
from freerun.training.dataset import Dataset
from freerun.training.screening import dead_times, own_feedback, time_constants

Delays = tuple[int | None, ...]  # each input's dead time; None leaves the input out

_MAY_INTEGRATE, _SEEMS_TO_INTEGRATE = 0.15, 0.5  # slowest time constant, over the length of an experiment
_VERY_SLOW = 2000  # samples: a time constant this long seems to integrate, too
_NARX_HORIZONS, _STATE_SPACE_HORIZONS = (1, 20, 150), (100,)


@dataclass(frozen=True)
class Choice:
    """A point of the search space. `Space.recipe` overrules it wherever the user has spoken."""

    family: type
    order: int
    delays: Delays
    width: int = 0
    input_order: int | None = None  # of a NARX; by default one more than `order`
    integrating: tuple[int, ...] = ()
    curriculum: bool = True
    start: Any = "linear"
    nonlinearity: Nonlinearity = "anywhere"
    whitening: float = 1.0
    sharpness: float = 0.8
    caution: float = 0.5
    number: int = 0


@dataclass(frozen=True)
class Space:
    structure: Structure | None  # the user's, with None wherever the search has a say
    data: Dataset
    horizon: int | None
    stable: bool | None
    seed: int

    @cached_property
    def memories(self) -> Array:
        """Each output's slowest time constant, over the length of a typical experiment."""
        return time_constants(own_feedback(self.data)) / self.data.typical_length

    @property
    def time_constant(self) -> float:
        """The plant's slowest, in samples."""
        return float(self.memories.max()) * self.data.typical_length

    def is_open(self, field: str) -> bool:
        return getattr(self.structure, field, None) is None

    @property
    def fully_given(self) -> bool:
        size = "order" if isinstance(self.structure, StateSpace) else "y_lags"
        return not any(map(self.is_open, ["hidden", size, *["u_lags"] * bool(len(self.data.inputs))]))

    @property
    def families(self) -> list[type]:
        if self.structure is not None:
            return [type(self.structure)]
        return [NARX] if self.horizon == 1 or not self.data.varying_inputs else [StateSpace, NARX]

    def recipe(self, choice: Choice) -> Recipe:
        state_space = choice.family is StateSpace
        count = 1 if state_space else choice.input_order or choice.order + 1
        # A hidden state already delays an input by one sample.
        delays = [0 if state_space and delay == 1 else delay for delay in choice.delays]
        lags = [() if delay is None else tuple(range(delay, delay + count)) for delay in delays]
        fields = {"u_lags": lags_field(lags, self.data.inputs), "hidden": (choice.width,) * bool(choice.width)}
        fields["order" if state_space else "y_lags"] = choice.order
        fields |= {name: value for name, value in vars(self.structure or choice.family()).items() if value is not None}
        wiring = wire(choice.family(**fields), self.data.inputs, self.data.outputs, choice.integrating)
        shaped = bool(wiring.hidden) and wiring.bypass and len(wiring.columns("input")) not in (0, len(wiring.taps))
        return replace(
            self.recipe_for(wiring, choice.integrating, choice.curriculum),
            start=choice.start if wiring.n_states and wiring.columns("input") else "linear",
            nonlinearity=choice.nonlinearity
            if shaped and (state_space or choice.nonlinearity != "output")
            else "anywhere",
            whitening=choice.whitening,
            sharpness=choice.sharpness,
            caution=choice.caution,
            seed=(self.seed, choice.number),
        )

    def recipe_for(self, wiring: Wiring, integrating: tuple[int, ...], curriculum: bool) -> Recipe:
        early: Sequence[int] = ()
        if wiring.columns("residual") or (curriculum and not wiring.n_states and wiring.columns("output")):
            early = _NARX_HORIZONS
        elif curriculum and wiring.n_states and self.horizon is None:
            early = _STATE_SPACE_HORIZONS
        early = [horizon for horizon in early if horizon < (self.horizon or self.data.typical_length / 3)]
        static = self.horizon == 1 and not wiring.n_states and not wiring.columns("residual")
        bounded = not static if self.stable is None else self.stable
        return Recipe(wiring, integrating, bounded, horizons=(*early, self.horizon))

    def integrator_handicaps(self) -> dict[tuple[int, ...], float]:
        """The sets of outputs worth trying as integrating. A stable model is safer, so doubt counts against them."""
        handicaps: dict[tuple[int, ...], float] = {(): 1.0}
        given = self.recipe(Choice(self.families[0], 1, self.prompt))
        wiring = given.wiring
        if self.stable is None and given.bounded and wiring.bypass:
            possible = [bool(wiring.n_states) or Tap("output", j, 1) in wiring.taps for j in range(wiring.n_outputs)]
            memories = self.memories * possible
            seems = np.clip(_VERY_SLOW / self.data.typical_length, _MAY_INTEGRATE, _SEEMS_TO_INTEGRATE)
            for threshold, handicap in ((_MAY_INTEGRATE, 1.4), (seems, 0.8)):
                if (memories > threshold).any():
                    handicaps[tuple(np.flatnonzero(memories > threshold).tolist())] = handicap
        return handicaps

    @property
    def prompt(self) -> Delays:
        """Every input that varies, without dead time."""
        varying = self.data.varying_inputs
        return tuple(0 if channel in varying else None for channel in range(len(self.data.inputs)))

    def delay_variants(self) -> list[Delays]:
        """The dead times that the data shows, without the idle inputs; then every input, at most one sample late."""
        found = dead_times(self.data) if self.is_open("u_lags") else {}
        early = tuple(None if delay is None else min(found.get(i, 0), 1) for i, delay in enumerate(self.prompt))
        return list(dict.fromkeys([tuple(map(found.get, range(len(early))))] * bool(found) + [early]))

    def regression(self, order: int, delays: Delays, caution: float = 0.0) -> Recipe:
        """A least-squares ARX model, whatever the user's structure. It needs no training."""
        free = replace(self, structure=None, stable=self.stable is not False)
        return replace(free.recipe(Choice(NARX, order, delays, caution=caution)), horizons=())


def title(recipe: Recipe) -> str:
    wiring = recipe.wiring
    if not wiring.taps:
        return "the mean alone"
    delays = [min((t.lag for t in wiring.taps if t[:2] == ("input", i)), default=-1) for i in range(wiring.n_inputs)]
    used = [delay for delay in delays if delay >= 0]
    notes = [describe(wiring)]
    notes += ["ridge regression" if recipe.caution else "least squares"] * (not recipe.horizons)
    notes += [f"dead time {'/'.join(map(str, used))}"] * (max(used, default=0) > 1)
    notes += [f"{len(used)} of {len(delays)} inputs"] * (len(used) < len(delays))
    notes += [f"nonlinear {recipe.nonlinearity}"] * (recipe.nonlinearity != "anywhere")
    return ", ".join(notes + ["integrating"] * bool(recipe.integrating))
