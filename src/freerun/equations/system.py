"""Traced equations with the names of everything in them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from freerun.arrays import Array
from freerun.capacity import MAX_STATES, MAX_WEIGHTS, whole_number
from freerun.equations.graph import Function
from freerun.equations.structure import Parameter, State
from freerun.equations.switches import ramp
from freerun.equations.symbols import Sketch, Symbol, clip


class Term(NamedTuple):
    """A network in the equations.

    Its numbers are a centre and a gain for each input, a scale for the output, and then the weights: layer by layer
    and unit by unit, a bias followed by a weight for each value of the layer before.
    """

    name: str
    n_inputs: int
    hidden: tuple[int, ...]

    @property
    def layers(self) -> list[tuple[int, int]]:
        """The number of inputs and of units of each."""
        return list(pairwise((self.n_inputs, *self.hidden, 1)))

    @property
    def n_weights(self) -> int:
        return sum((inputs + 1) * units for inputs, units in self.layers)

    @property
    def scale_position(self) -> int:
        return 2 * self.n_inputs

    @property
    def size(self) -> int:
        return self.scale_position + 1 + self.n_weights

    def value(self, numbers: Sequence[Any] | Array, inputs: Sequence[Any]) -> Any:
        """On symbols, numbers or arrays."""
        values = [(value - numbers[at]) * numbers[self.n_inputs + at] for at, value in enumerate(inputs)]
        weights = iter(numbers[self.scale_position + 1 :])
        for layer, (_, units) in enumerate(self.layers):
            values = [np.tanh(value) for value in values] if layer else values
            values = [next(weights) + sum(next(weights) * value for value in values) for _ in range(units)]
        return numbers[self.scale_position] * values[0]


@dataclass(frozen=True)
class System:
    """`function` takes the states, the inputs and the parameters, and gives the derivatives and then the outputs.

    From here on, a parameter of each experiment is one more state, which never moves. The *numbers* of a system are
    the values of all parameters, then each term's, and then the width of each switch.
    """

    states: tuple[tuple[str, State], ...]
    parameters: tuple[tuple[str, Parameter], ...]
    terms: tuple[Term, ...]
    n_inputs: int
    function: Function
    n_switches: int

    def __post_init__(self) -> None:
        whole_number("the number of states and parameters of each experiment", self.n_states, 1, MAX_STATES)
        whole_number("the number of parameters and weights", self.n_numbers, 0, MAX_WEIGHTS)

    def __hash__(self) -> int:
        return hash((self.states, self.parameters, self.terms, len(self.function.nodes)))

    @cached_property
    def carried(self) -> list[int]:
        """The parameters that are carried as states."""
        return [at for at, (_, spec) in enumerate(self.parameters) if spec.per_experiment]

    @cached_property
    def all_states(self) -> list[tuple[str, State]]:
        carried = [self.parameters[at] for at in self.carried]
        return [*self.states, *((name, State(spec.guess, spec.lower, spec.upper)) for name, spec in carried)]

    @property
    def n_states(self) -> int:
        return len(self.all_states)

    @property
    def n_unknown(self) -> int:
        """The states whose initial values are not known."""
        return sum(spec.initial is None for _, spec in self.states)

    @property
    def n_outputs(self) -> int:
        return len(self.function.results) - len(self.states)

    @cached_property
    def term_slices(self) -> list[slice]:
        """Where the numbers hold each term's."""
        ends = accumulate((term.size for term in self.terms), initial=len(self.parameters))
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def n_numbers(self) -> int:
        return len(self.parameters) + sum(term.size for term in self.terms) + self.n_switches

    @property
    def widths(self) -> slice:
        """Where the numbers hold the switches'."""
        return slice(self.n_numbers - self.n_switches, self.n_numbers)

    @property
    def guesses(self) -> Array:
        """The numbers before any fit. Every term is zero."""
        return np.pad([float(spec.guess) for _, spec in self.parameters], (0, self.n_numbers - len(self.parameters)))

    @cached_property
    def measured(self) -> dict[int, int]:
        """The output that is a state itself, by that state."""
        nodes = [self.function.nodes[result] for result in self.function.results[len(self.states) :]]
        direct = {int(node.value): output for output, node in enumerate(nodes) if node.operation == "argument"}
        return {state: output for state, output in direct.items() if state < len(self.states)}

    @cached_property
    def state_bounds(self) -> Array:
        """The lower and the upper ones, in two rows."""
        return np.array([spec.bounds for _, spec in self.all_states]).T

    @cached_property
    def output_bounds(self) -> Array:
        """An output that is a state has that state's."""
        bounds = np.repeat([[-np.inf], [np.inf]], self.n_outputs, axis=1)
        bounds[:, list(self.measured.values())] = self.state_bounds[:, list(self.measured)]
        return bounds

    def active_terms(self, numbers: Array) -> tuple[int, ...]:
        """Those whose scale is not zero."""
        places = zip(self.terms, self.term_slices, strict=True)
        return tuple(at for at, (term, own) in enumerate(places) if numbers[own][term.scale_position])

    def keeping(self, terms: Sequence[int]) -> System:
        """With zero in the place of every other term. The numbers keep their places."""
        sketch = Sketch()

        def kept(kind: str, number: int, inputs: list[Symbol]) -> Any:
            return 0.0 if kind == "network" and number not in terms else sketch.numbered(kind, number, inputs)

        results = sketch.call(self.function, sketch.arguments(self.function.n_arguments), kept)
        return replace(self, function=sketch.function(results))

    @property
    def network_inputs(self) -> list[int]:
        """The inputs that have no effect while every term is zero."""
        lost = self.function.read_arguments - self.keeping(()).function.read_arguments
        return [at for at in range(self.n_inputs) if len(self.states) + at in lost]

    def bounded(self, x: Sequence[Any]) -> list[Any]:
        return [clip(value, *spec.bounds) for value, (_, spec) in zip(x, self.all_states, strict=True)]

    def evaluate(
        self, sketch: Sketch, x: Sequence[Any], u: Sequence[Any], numbers: Sequence[Any],
        calls: list[tuple[str, int, list[Symbol]]] | None = None,
    ) -> tuple[list[Any], list[Symbol]]:  # fmt: skip
        """The derivatives of all states, and the outputs. Each numbered node is added to `calls`."""
        x, count = self.bounded(x), len(self.states)
        parameters = list(numbers[: len(self.parameters)])
        for parameter, value in zip(self.carried, x[count:], strict=True):
            parameters[parameter] = value

        def expand(kind: str, number: int, inputs: list[Symbol]) -> Any:
            if calls is not None:
                calls.append((kind, number, inputs))
            if kind == "switch":
                return ramp(inputs[0], numbers[self.widths.start + number])
            return self.terms[number].value(numbers[self.term_slices[number]], inputs)

        results = sketch.call(self.function, [*x[:count], *u, *parameters], expand)
        return [*results[:count], *[0.0] * len(self.carried)], results[count:]

    def inputs_of(self, kind: str, numbers: Array, x: Array, u: Array) -> dict[int, Array]:
        """For each "network" or "switch", its inputs at these points: (points, inputs), for each of its calls."""
        sketch, found = Sketch(), defaultdict(list)
        calls: list[tuple[str, int, list[Symbol]]] = []
        self.evaluate(sketch, sketch.arguments(self.n_states), sketch.arguments(self.n_inputs), numbers.tolist(), calls)
        for number, inputs in (call[1:] for call in calls if call[0] == kind):
            columns = [np.broadcast_to(own, len(x)) for own in sketch.function(inputs)([*x.T, *u.T])]
            found[number].append(np.nan_to_num(np.column_stack(columns), posinf=0, neginf=0))
        return {number: np.vstack(own) for number, own in found.items()}
