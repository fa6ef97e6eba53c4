"""Reading a user's equations: they are called once, on symbols, and checked against the names that were declared."""

from __future__ import annotations

import math
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from freerun.capacity import MAX_OPERATIONS
from freerun.data.channels import Channels, find_name, quoted
from freerun.equations.structure import ODE, Equations, Network, Parameter
from freerun.equations.switches import with_switches
from freerun.equations.symbols import Sketch, Symbol, node_of
from freerun.equations.system import System, Term
from freerun.errors import FreerunError, OptionError

_LIBRARIES = Path(__file__).parent, Path(np.__file__).parent


class Traced(NamedTuple):
    system: System
    inputs: Channels
    outputs: Channels


class _Names:
    """`x`, `u` or `p`. It has no public attribute of its own, so that any name is free for the user."""

    def __init__(self, find: Callable[[str], Any]) -> None:
        self.__find = find

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str):
            raise OptionError('x, u and p are read by name, as in x.speed or x["speed"], and not by position')
        return self.__find(name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]


class _Call:
    """What `p` gives for a network."""

    def __init__(self, sketch: Sketch, number: int, name: str) -> None:
        self._sketch, self._number, self._name = sketch, number, name
        self.n_inputs = 0

    def __call__(self, *inputs: Any) -> Symbol:
        values = [value for each in inputs for value in np.array(each, dtype=object).ravel()]
        if not values:
            raise OptionError(f"the network {self._name!r} needs at least one input, as in p.{self._name}(x.speed)")
        if self.n_inputs not in (0, len(values)):
            raise OptionError(f"the network {self._name!r} is called with {self.n_inputs} and {len(values)} inputs")
        self.n_inputs = len(values)
        return self._sketch.numbered("network", self._number, values)

    def _uncalled(self, *others: Any) -> None:
        raise OptionError(f"{self._name!r} is a network, so call it on its inputs, as in p.{self._name}(x.speed)")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __neg__ = _uncalled


class _Tracer:
    def __init__(self, ode: ODE, inputs: Channels | None) -> None:
        self.sketch, self._given = Sketch(MAX_OPERATIONS), inputs
        specs = ode.parameter_specs
        self.parameters = {name: spec for name, spec in specs.items() if isinstance(spec, Parameter)}
        self.networks = {name: spec for name, spec in specs.items() if isinstance(spec, Network)}
        self.x = dict(zip(ode.state_specs, self.sketch.arguments(len(ode.state_specs)), strict=True))
        self.p: dict[str, Any] = dict(zip(self.parameters, self.sketch.arguments(len(self.parameters)), strict=True))
        self.p |= {name: _Call(self.sketch, number, name) for number, name in enumerate(self.networks)}
        names = inputs.names if inputs else ()
        self.u = dict(zip(names, self.sketch.arguments(len(names)), strict=True))
        self._alias: str | None = None

    def _input(self, name: str) -> Symbol:
        if self._given is None:
            if name not in self.u:
                self.u[name] = self.sketch.arguments(1)[0]
            return self.u[name]
        position = find_name(name, self._given.names)
        if position is None and not self._given.named and len(self._given) == 1 and self._alias in (None, name):
            self._alias, position = name, 0
        return _known("input", self.u, name if position is None else self._given.names[position])

    def run(self, function: Equations, role: str) -> dict[str, Symbol]:
        x, p = (
            _Names(lambda name: _known("state", self.x, name)),
            _Names(lambda name: _known("parameter", self.p, name)),
        )
        try:
            results = function(x, _Names(self._input), p)
        except Exception as error:  # the user's code may raise anything
            cause = (
                error if isinstance(error, FreerunError) else f"it cannot be traced ({type(error).__name__}: {error})"
            )
            raise OptionError(f"in {_place(error, role)}: {cause}") from error
        if not isinstance(results, Mapping) or not all(isinstance(name, str) for name in results):
            raise OptionError(f"{role} must return a dict of expressions by name, got {type(results).__name__}")
        return {name: self._expression(name, value) for name, value in results.items()}

    def _expression(self, name: str, value: Any) -> Symbol:
        graph = self.sketch.graph
        try:
            node = node_of(graph, value + 0 if isinstance(value, _Call) else value)
        except OptionError as error:
            raise OptionError(f"in the equation for {name!r}: {error}") from None
        if not all(math.isfinite(graph.nodes[each].value) for each in graph.needed_by([node])):
            raise OptionError(f"the equation for {name!r} holds a constant that is NaN or infinite")
        return Symbol(graph, node)

    def check_all_used(self, results: Sequence[Symbol]) -> None:
        graph = self.sketch.graph
        needed = set(graph.needed_by(self.sketch.nodes(results)))
        called = {graph.nodes[node].value for node in needed if graph.nodes[node].operation == "network"}
        unused = [
            name for name in self.parameters if self.p[name].node not in needed and not self.parameters[name].fixed
        ]
        if unused := unused + [name for number, name in enumerate(self.networks) if number not in called]:
            raise OptionError(f"the parameter {quoted(unused)} is unused: no derivative or output depends on it")


def _known(role: str, known: Mapping[str, Any], name: str) -> Any:
    if name not in known:
        raise OptionError(f"unknown {role} {name!r}; the {role}s are {quoted(list(known))}")
    return known[name]


def _place(error: Exception, role: str) -> str:
    """The user's line that raised the error."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, _LIBRARIES))]
    if not own:
        return role
    return f"{own[-1].name}, line {own[-1].lineno}" + (f" (`{own[-1].line}`)" if own[-1].line else "")


def _derivatives(tracer: _Tracer, ode: ODE) -> list[Symbol]:
    given = tracer.run(ode.equations, "the equations")
    if unknown := [name for name in given if name not in tracer.x]:
        raise OptionError(
            f"the equations give a derivative for {quoted(unknown)}; the states are {quoted([*tracer.x])}"
        )
    if missing := [name for name in tracer.x if name not in given]:
        raise OptionError(f"the derivative of {quoted(missing)} is missing from what the equations return")
    return [given[name] for name in tracer.x]


def _outputs(tracer: _Tracer, ode: ODE, measured: Channels | None) -> dict[str, Symbol]:
    if callable(ode.outputs):
        return tracer.run(ode.outputs, "the function of the outputs")
    if ode.outputs is None:
        return _states_named(tracer.x, measured)
    if isinstance(ode.outputs, str) or not isinstance(ode.outputs, Collection):
        raise OptionError(f"outputs must be a dict of states' names by output, or a function; got {ode.outputs!r}")
    states = ode.outputs if isinstance(ode.outputs, Mapping) else {name: name for name in ode.outputs}
    return {str(output): _known("state", tracer.x, str(state)) for output, state in states.items()}


def _states_named(states: dict[str, Symbol], measured: Channels | None) -> dict[str, Symbol]:
    if measured is None or (not measured.named and len(measured) == len(states)):
        return states
    found = {name: find_name(name, list(states)) for name in measured.names}
    if unknown := [name for name, at in found.items() if at is None]:
        raise OptionError(f"no state is named {quoted(unknown)}; say with outputs= what each output measures")
    return {name: list(states.values())[at or 0] for name, at in found.items()}


def _in_order_of(measured: Channels, outputs: dict[str, Symbol]) -> list[Symbol]:
    found = [find_name(name, list(outputs)) for name in measured.names]
    if None not in found and len(set(found)) == len(found):
        return [list(outputs.values())[at or 0] for at in found]
    if not measured.named and len(measured) == len(outputs):
        return list(outputs.values())
    raise OptionError(f"the equations give the outputs {quoted([*outputs])}, but the data has {quoted(measured.names)}")


def trace(ode: ODE, inputs: Channels | None = None, outputs: Channels | None = None) -> Traced:
    """The system on these channels. Those that are not given are the ones that the equations name."""
    tracer = _Tracer(ode, inputs)
    derivatives, named = _derivatives(tracer, ode), _outputs(tracer, ode, outputs)
    if not named:
        raise OptionError("the equations need at least one output")
    outputs = outputs or Channels(tuple(named))
    results = [*derivatives, *_in_order_of(outputs, named)]
    tracer.check_all_used(results)
    # Inputs may have turned up last, so the arguments are put in order now.
    ordered = Sketch()
    x, u, p = (ordered.arguments(len(names)) for names in (tracer.x, tracer.u, tracer.parameters))
    function = ordered.function(ordered.call(tracer.sketch.function(results), [*x, *p, *u]))
    function = with_switches(function, len(x))
    terms = tuple(Term(name, tracer.p[name].n_inputs, spec.hidden) for name, spec in tracer.networks.items())
    system = System(
        tuple(ode.state_specs.items()),
        tuple(tracer.parameters.items()),
        terms,
        len(u),
        function,
        function.count("switch"),
    )
    return Traced(system, Channels(tuple(tracer.u)) if inputs is None else inputs, outputs)


def fixed_delays(ode: ODE, inputs: Channels) -> list[int | None]:
    """For each input, the delay that the user gave."""
    if not isinstance(ode.delay, Mapping):
        return [None if ode.delay is None else int(ode.delay)] * len(inputs)
    delays: list[int | None] = [None] * len(inputs)
    for name, delay in ode.delay.items():
        position = 0 if not inputs.named and len(inputs) == 1 else find_name(str(name), inputs.names)
        if position is None:
            raise OptionError(f"delay names the unknown input {name!r}; the inputs are {quoted(inputs.names)}")
        delays[position] = None if delay is None else int(delay)
    return delays
