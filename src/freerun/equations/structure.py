"""What a user says about a plant whose equations are known, in whole or in part."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from freerun.capacity import MAX_LAG, MAX_STATES, MAX_WEIGHTS, whole_number
from freerun.equations.holds import HOLDS
from freerun.errors import OptionError

Equations = Callable[[Any, Any, Any], Mapping[str, Any]]


@dataclass(frozen=True)
class State:
    """`guess` is a typical value, and `initial` the known value at the first row of every experiment.

    The state is held between `lower` and `upper`, as the level of a tank is.
    """

    guess: float | None = None
    lower: float | None = None
    upper: float | None = None
    initial: float | None = None

    def __post_init__(self) -> None:
        _check_numbers(self, "guess", "initial")

    @property
    def bounds(self) -> tuple[float, float]:
        return _bounds(self)

    @property
    def typical(self) -> float:
        lower, upper = self.bounds
        middle = (lower + upper) / 2 if math.isfinite(upper - lower) else min(max(0.0, lower), upper)
        return next(value for value in (self.guess, self.initial, middle) if value is not None)


@dataclass(frozen=True)
class Parameter:
    """A number in the equations. It keeps its `guess` if it is `fixed`; `per_experiment` fits one for each."""

    guess: float
    lower: float | None = None
    upper: float | None = None
    fixed: bool = False
    per_experiment: bool = False

    def __post_init__(self) -> None:
        if self.guess is None:
            raise OptionError("a parameter needs a first guess")
        _check_numbers(self, "guess")
        if self.fixed and self.per_experiment:
            raise OptionError("a parameter cannot be both fixed and fitted for each experiment")
        for name in ("fixed", "per_experiment"):
            object.__setattr__(self, name, bool(getattr(self, name)))

    @property
    def bounds(self) -> tuple[float, float]:
        return _bounds(self)


@dataclass(frozen=True)
class Network:
    """An unknown function, learned as layers of tanh units. The equations call it on any expressions."""

    hidden: tuple[int, ...] = (4,)

    def __post_init__(self) -> None:
        widths = self.hidden if isinstance(self.hidden, Sequence) else (self.hidden,)
        hidden = tuple(whole_number("a hidden layer's width", width, 1, MAX_WEIGHTS) for width in widths)
        object.__setattr__(self, "hidden", hidden)


def _bounds(spec: State | Parameter) -> tuple[float, float]:
    return -math.inf if spec.lower is None else spec.lower, math.inf if spec.upper is None else spec.upper


def _check_numbers(spec: State | Parameter, *values: str) -> None:
    for name in (*values, "lower", "upper"):
        value = getattr(spec, name)
        if value is None or (isinstance(value, Real) and (name, value) in (("lower", -math.inf), ("upper", math.inf))):
            object.__setattr__(spec, name, None)
        elif isinstance(value, Real) and math.isfinite(value):
            object.__setattr__(spec, name, float(value))
        else:
            raise OptionError(f"a {type(spec).__name__}'s {name} must be a finite number, got {value!r}")
    lower, upper = spec.bounds
    if lower >= upper:
        raise OptionError(f"the lower bound must be below the upper, got {lower:g} and {upper:g}")
    for name in values:
        if (value := getattr(spec, name)) is not None and not lower <= value <= upper:
            raise OptionError(f"{name}={value:g} lies outside its bounds, {lower:g} to {upper:g}")


@dataclass(frozen=True, eq=False)
class ODE:
    """Ordinary differential equations, with parameters to fit and networks for the terms that are not known.

    equations: a function (x, u, p) that returns a dict of each state's derivative, per second.
    states: their names, or a dict of `State`s.
    parameters: a dict of first guesses, `Parameter`s and `Network`s.
    outputs: a dict that gives a state's name for each output, or a function (x, u, p) that returns a dict of
        expressions. By default each output is the state of its name.
    hold: how the inputs move between samples: "zero", "linear", "cubic", "quintic" or "backward".
    delay: of the inputs, in samples; a number, or a dict by input. Like `hold`, it is by default chosen from the data.
    """

    equations: Equations
    states: Sequence[str] | Mapping[str, State | float]
    parameters: Mapping[str, float | Parameter | Network] = field(default_factory=dict)
    outputs: Mapping[str, str] | Sequence[str] | Equations | None = None
    hold: str | None = None
    delay: int | Mapping[str, int] | None = None

    def __post_init__(self) -> None:
        if not callable(self.equations):
            raise OptionError(f"ODE takes a function (x, u, p) first, got {type(self.equations).__name__}")
        if self.hold is not None and self.hold not in tuple(HOLDS):
            raise OptionError(f"hold must be one of {', '.join(map(repr, HOLDS))}; got {self.hold!r}")
        for delay in self.delay.values() if isinstance(self.delay, Mapping) else [self.delay]:
            whole_number("delay, in samples,", 0 if delay is None else delay, 0, MAX_LAG)
        whole_number("the number of states", len(self.state_specs), 1, MAX_STATES)
        _named("parameters", self.parameter_specs)

    @property
    def state_specs(self) -> dict[str, State]:
        if isinstance(self.states, Mapping):
            return {name: _spec(name, spec, State) for name, spec in _named("states", self.states).items()}
        return dict.fromkeys(_named("states", self.states), State())

    @property
    def parameter_specs(self) -> dict[str, Parameter | Network]:
        if not isinstance(self.parameters, Mapping):
            raise OptionError(f"parameters must be a dict of first guesses by name, got {self.parameters!r}")
        return {
            name: spec if isinstance(spec, Network) else _spec(name, spec, Parameter)
            for name, spec in self.parameters.items()
        }


def _spec(name: str, given: Any, kind: Any) -> Any:
    try:
        return given if isinstance(given, kind) else kind(given)
    except OptionError as error:
        raise OptionError(f"{name!r}: {error}") from None


def _named(role: str, names: Any) -> Any:
    if isinstance(names, str) or not isinstance(names, Sequence | Mapping):
        raise OptionError(f"{role} must be a list of names or a dict, got {names!r}")
    if not all(isinstance(name, str) and name for name in names) or len(set(names)) < len(names):
        raise OptionError(f"the {role} need names that differ, got {list(names)!r}")
    return names
