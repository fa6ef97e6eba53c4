"""Exact derivatives of a graph, in forward mode, keeping only those that are not zero everywhere.

Forward mode lets `where` choose between its branches' derivatives, so that NaN in the unused one does no harm.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from freerun.arrays import Array
from freerun.equations.graph import Function, Node, computed
from freerun.equations.symbols import Sketch, Symbol, primitive, where


def _by_base(base: Any, exponent: Any) -> Any:
    return where(base == 0, exponent == 1, exponent * primitive("power", base, exponent - 1.0))


# The derivative by each operand, from the result and the operands. An infinite slope at zero counts as none.
PARTIALS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda result, a, b: (1.0, 1.0),
    "subtract": lambda result, a, b: (1.0, -1.0),
    "multiply": lambda result, a, b: (b, a),
    "divide": lambda result, a, b: (1.0 / b, -result * (1.0 / b)),
    "power": lambda result, a, b: (_by_base(a, b), where(a > 0, result * primitive("log", a), 0.0)),
    "negative": lambda result, a: (-1.0,),
    "absolute": lambda result, a: (where(a < 0, -1.0, 1.0),),
    "sqrt": lambda result, a: (where(a > 0, 0.5 / result, 0.0),),
    "exp": lambda result, a: (result,),
    "log": lambda result, a: (1.0 / a,),
    "sin": lambda result, a: (primitive("cos", a),),
    "cos": lambda result, a: (-primitive("sin", a),),
    "arctan": lambda result, a: (1.0 / (1.0 + a * a),),
    "tanh": lambda result, a: (1.0 - result * result,),
}


def on_jets(function: Function, jets: Array, repeats: int = 1) -> Array:
    """The function on rows of a value followed by its derivatives."""

    def compute(node: Node, operands: list[Array]) -> Array:
        if node.operation == "where":
            return operands[1] if operands[0][0] else operands[2]
        values, jet = [operand[0] for operand in operands], np.zeros(jets.shape[1])
        result = computed(node, values)
        if node.operation in PARTIALS:
            for partial, operand in zip(PARTIALS[node.operation](result, *values), operands, strict=True):
                jet += partial * operand if np.isfinite(partial) else np.where(operand == 0, 0.0, partial)
        jet[0] = result
        return jet

    with np.errstate(all="ignore"):
        return np.array(function.interpret(list(jets), compute, repeats))


Slopes = dict[int, int]  # the node of the derivative, by the node that it is taken by


class _Forward:
    """The slopes of nodes by the `sources`. Past a node in `cuts`, slopes are by that node instead."""

    def __init__(self, sketch: Sketch, results: Sequence[int], sources: Collection[int], cuts: Collection[int]) -> None:
        self._graph = graph = sketch.graph
        self.slopes: dict[int, Slopes] = {}
        self.at_cuts: dict[int, Slopes] = {}
        for number in graph.needed_by(results):
            slopes = {number: graph.one} if number in sources else self._chained(number)
            if number in cuts and len(slopes) > 1:
                self.at_cuts[number], slopes = slopes, {number: graph.one}
            self.slopes[number] = slopes

    def _chained(self, number: int) -> Slopes:
        graph, (operation, operands, _) = self._graph, self._graph.nodes[number]
        inner = [self.slopes[operand] for operand in operands]
        if operation == "where":
            _, chosen, other = inner
            branches = {by: (chosen.get(by, graph.zero), other.get(by, graph.zero)) for by in chosen | other}
            return {by: graph.apply("where", operands[0], *pair) for by, pair in branches.items()}
        if operation not in PARTIALS or not any(inner):
            return {}
        total: Slopes = {}
        partials = PARTIALS[operation](*(Symbol(graph, node) for node in (number, *operands)))
        for partial, slopes in zip(partials, inner, strict=True):
            factor = partial.node if isinstance(partial, Symbol) else graph.constant(partial)
            for by, slope in slopes.items():
                term = slope if factor == graph.one else graph.apply("multiply", factor, slope)
                total[by] = graph.apply("add", total[by], term) if by in total else term
        return total


def jacobian(sketch: Sketch, results: Sequence[Any], by: Sequence[Symbol]) -> list[list[Symbol]]:
    """A row for each result."""
    nodes, graph = sketch.nodes(results), sketch.graph
    slopes = _Forward(sketch, nodes, {symbol.node for symbol in by}, ()).slopes
    return [[Symbol(graph, slopes[node].get(symbol.node, graph.zero)) for symbol in by] for node in nodes]


class Row(NamedTuple):
    """A tangent: a sum of factors times earlier tangents, plus direct slopes by the parameters in some columns.

    Factors and slopes are positions among the results of the function.
    """

    terms: tuple[tuple[int, int], ...]  # factor, tangent
    direct: tuple[tuple[int, int], ...]  # slope, column


class Linearised(NamedTuple):
    """A function with the linear map that takes the tangents of its states to those of its first results.

    Tangents are numbered: first the states', and then one for each row. The last `n_tangents` rows are the results'.
    Only the factors are expressions, so the graph does not grow with the number of columns that a tangent has.
    """

    function: Function
    n_values: int  # the results that are not factors
    n_states: int
    rows: tuple[Row, ...]
    n_tangents: int


def linearised(
    sketch: Sketch, values: Sequence[Any], n_tangents: int, states: Sequence[Symbol], columns: Sequence[Symbol],
    cuts: Sequence[Any] = (),
) -> Linearised:  # fmt: skip
    """With tangents for the first `n_tangents` values. `cuts` are expressions through which much depends on much."""
    results = sketch.nodes(values)
    column = {symbol.node: at for at, symbol in enumerate(columns)}
    tangent = {symbol.node: at for at, symbol in enumerate(states)}
    forward = _Forward(sketch, results[:n_tangents], column | tangent, set(sketch.nodes(cuts)))
    tangent |= {node: len(states) + at for at, node in enumerate(forward.at_cuts)}
    factors: dict[int, int] = {}

    def entries(slopes: Slopes, places: dict[int, int]) -> tuple[tuple[int, int], ...]:
        own = [(slope, places[by]) for by, slope in slopes.items() if by in places]
        return tuple((len(results) + factors.setdefault(slope, len(factors)), place) for slope, place in own)

    every = [*forward.at_cuts.values(), *(forward.slopes[node] for node in results[:n_tangents])]
    rows = tuple(Row(entries(slopes, tangent), entries(slopes, column)) for slopes in every)
    function = sketch.graph.function(sketch.n_arguments, [*results, *factors])
    return Linearised(function, len(results), len(states), rows, n_tangents)


def pushed(linear: Linearised, results: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
    """One column of the results' tangents, from the function's `results` and that column of the states' tangents."""
    known = list(tangents)
    for row in linear.rows:
        known.append(sum((results[factor] * known[source] for factor, source in row.terms), 0.0))
    return known[len(known) - linear.n_tangents :]
