"""Jumps in the equations, such as np.sign of a speed, as ramps that are one integration step wide.

A fixed step cannot resolve a jump anyway. Left sharp, it makes a state chatter around it and hides its effect from
the derivatives, so that a fit stalls. A ramp of width zero is the jump itself.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from freerun.equations.derivatives import PARTIALS
from freerun.equations.graph import Function, Node
from freerun.equations.symbols import Sketch, Symbol, clip, primitive, where


def ramp(value: Any, width: Any) -> Any:
    """0 below zero and 1 above."""
    return where(width > 0, clip(0.5 + value * (0.5 / where(width > 0, width, 1.0)), 0.0, 1.0), value > 0)


class _Value(NamedTuple):
    sharp: Symbol  # as the user wrote it, which conditions read
    ramped: Symbol
    slopes: bool = False  # whether it has a slope by the states
    is_switch: bool = False


def with_switches(function: Function, n_states: int) -> Function:
    """Comparisons of the states become numbered "switch" nodes, where they choose between values without a slope.

    Those that choose between moving values, as in np.maximum, are mostly continuous and stay as they are.
    """
    sketch = Sketch()

    def switch(value: Symbol) -> Symbol:
        return sketch.numbered("switch", 0, [value])

    def compute(node: Node, operands: list[_Value]) -> _Value:
        if node.operation == "constant":
            constant = Symbol(sketch.graph, sketch.graph.constant(node.value))
            return _Value(constant, constant)
        sharp, ramped = [each.sharp for each in operands], [each.ramped for each in operands]
        slopes = any(each.slopes for each in operands[node.operation == "where" :])
        if node.operation == "network":
            call = partial(sketch.numbered, "network", int(node.value))
            return _Value(call(sharp), call(ramped), slopes)
        exact = primitive(node.operation, *sharp)
        if node.operation in ("less", "less_equal") and slopes:
            gap = ramped[1] - ramped[0]
            return _Value(exact, switch(gap) if node.operation == "less" else 1.0 - switch(-gap), is_switch=True)
        if node.operation == "where":
            if operands[0].is_switch and not slopes:
                return _Value(exact, ramped[2] + ramped[0] * (ramped[1] - ramped[2]))
            return _Value(exact, where(sharp[0], *ramped[1:]), slopes)
        return (
            _Value(exact, primitive(node.operation, *ramped), slopes)
            if node.operation in PARTIALS
            else _Value(exact, exact)
        )

    arguments = [_Value(each, each, at < n_states) for at, each in enumerate(sketch.arguments(function.n_arguments))]
    return _renumbered(sketch.function(value.ramped for value in function.interpret(arguments, compute)))


def _renumbered(function: Function) -> Function:
    numbers = iter(range(len(function.nodes)))
    nodes = (node._replace(value=next(numbers)) if node.operation == "switch" else node for node in function.nodes)
    return Function(function.n_arguments, tuple(nodes), function.results)
