"""Expressions on scalars as plain data: what tracing gives, the model file stores and every exporter prints."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from freerun.errors import OptionError

Value = TypeVar("Value")

# What each operation computes. A comparison gives 1 or 0, and a condition holds where it is not 0.
PRIMITIVES: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "power": np.power,
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "where": np.where,
    "negative": np.negative,
    "absolute": np.absolute,
    "floor": np.floor,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "arctan": np.arctan,
    "tanh": np.tanh,
}
ARITY = {name: getattr(function, "nin", 3) for name, function in PRIMITIVES.items()}


class Node(NamedTuple):
    """A primitive of earlier nodes; or else a "constant", an "argument", or a numbered "network" or "switch"."""

    operation: str
    operands: tuple[int, ...] = ()
    value: float = 0.0


@dataclass(frozen=True)
class Function:
    """From a vector of arguments to the values of the nodes in `results`."""

    n_arguments: int
    nodes: tuple[Node, ...]
    results: tuple[int, ...]

    @cached_property
    def read_arguments(self) -> frozenset[int]:
        return frozenset(int(node.value) for node in self.nodes if node.operation == "argument")

    def count(self, operation: str) -> int:
        return sum(node.operation == operation for node in self.nodes)

    def interpret(
        self, arguments: Sequence[Value], compute: Callable[[Node, list[Value]], Value], repeats: int = 1
    ) -> list[Value]:
        """The results, where `compute` gives the value of a node from those of its operands.

        With `repeats`, the results take the place of the first arguments, again and again.
        """
        for _ in range(repeats - 1):
            arguments = [*self.interpret(arguments, compute), *arguments[len(self.results) :]]
        values: list[Value] = []
        for node in self.nodes:
            if node.operation == "argument":
                values.append(arguments[int(node.value)])
            else:
                values.append(compute(node, [values[operand] for operand in node.operands]))
        return [values[result] for result in self.results]

    def __call__(self, arguments: Sequence[Any], repeats: int = 1) -> list[Any]:
        """On numbers or arrays, with NumPy."""
        with np.errstate(all="ignore"):
            return self.interpret(arguments, computed, repeats)


def computed(node: Node, operands: Sequence[Any]) -> Any:
    return np.float64(node.value) if node.operation == "constant" else 1.0 * PRIMITIVES[node.operation](*operands)


class Graph:
    """Nodes as they are built. Equal expressions are one node, and arithmetic on constants is done at once."""

    def __init__(self, most_nodes: float = np.inf) -> None:
        self.nodes: list[Node] = []
        self._numbers: dict[Node, int] = {}
        self._most_nodes = most_nodes
        self.zero, self.one = self.constant(0.0), self.constant(1.0)

    def add(self, node: Node) -> int:
        number = self._numbers.setdefault(node, len(self.nodes))
        if number == len(self.nodes):
            if number >= self._most_nodes:
                raise OptionError(f"the equations are too large: they have over {self._most_nodes:,} operations")
            self.nodes.append(node)
        return number

    def constant(self, value: float) -> int:
        return self.add(Node("constant", (), float(value)))

    def value_of(self, number: int) -> float | None:
        """None unless the node is a constant."""
        node = self.nodes[number]
        return node.value if node.operation == "constant" else None

    def apply(self, operation: str, *operands: int) -> int:
        if all(self.nodes[operand].operation == "constant" for operand in operands):
            with np.errstate(all="ignore"):
                return self.constant(PRIMITIVES[operation](*(self.nodes[operand].value for operand in operands)))
        if operation in ("add", "multiply"):
            operands = tuple(sorted(operands))  # zero and one come first
        simpler = self._simplified(operation, *operands)
        return self.add(Node(operation, operands)) if simpler is None else simpler

    def _simplified(self, operation: str, first: int, second: int = -1, third: int = -1) -> int | None:
        if operation in ("multiply", "divide") and first == self.zero:
            return first
        if (operation, first) in (("add", self.zero), ("multiply", self.one)):
            return second
        if (operation, second) in (("subtract", self.zero), ("divide", self.one)):
            return first
        if operation == "where" and (second == third or self.value_of(first) is not None):
            return third if first == self.zero else second
        return None

    def needed_by(self, results: Iterable[int]) -> list[int]:
        """The nodes that these depend on, and themselves, in order."""
        needed = set(results)
        for number in range(max(needed, default=-1), -1, -1):
            if number in needed:
                needed.update(self.nodes[number].operands)
        return sorted(needed)

    def function(self, n_arguments: int, results: Sequence[int]) -> Function:
        renumbered = {old: new for new, old in enumerate(self.needed_by(results))}
        nodes = [self.nodes[old] for old in renumbered]
        kept = (Node(name, tuple(renumbered[old] for old in operands), value) for name, operands, value in nodes)
        return Function(n_arguments, tuple(kept), tuple(renumbered[result] for result in results))
