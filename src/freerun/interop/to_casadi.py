"""A model as symbolic CasADi functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from freerun.arrays import Array
from freerun.engine.wiring import Activation
from freerun.equations.graph import Function, Node
from freerun.extras import require
from freerun.models.lowering import routine
from freerun.models.model import Model, check_model, warn_of_failures
from freerun.models.operations import Pick, Term, Vector

_NAMES = {
    "add": "plus", "subtract": "minus", "multiply": "times", "divide": "rdivide", "less": "lt", "less_equal": "le",
    "equal": "eq", "where": "if_else", "absolute": "fabs", "arctan": "atan",
}  # fmt: skip


def to_casadi(model: Model, function: str = "step") -> Any:
    """A `casadi.Function` on column vectors in the user's units.

    "step" maps (state, u) to (next_state, y), "correct" maps (state, y) to the corrected state, and "rest"
    maps (u, y) to a state.
    """
    check_model(model, "to_casadi")
    warn_of_failures(model)
    casadi = require("casadi", "to_casadi")
    trace, arguments, results = routine(model, function)
    symbols = [casadi.SX.sym(name, size) for name, size in arguments.items()]
    values = [casadi.densify(value) for value in trace(_Symbols(casadi), model, *symbols)]
    return casadi.Function(function, symbols, values, list(arguments), list(results))


class _Symbols:
    """`Operations` on expressions."""

    def __init__(self, casadi: Any) -> None:
        self._casadi = casadi

    def select(self, name: str, picks: Sequence[Pick]) -> Vector:
        return self._casadi.vertcat(*(pick[0][pick[1]] if pick else 0.0 for pick in picks))

    def affine(self, name: str, bias: Array, terms: Sequence[Term]) -> Vector:
        return sum((self._casadi.DM(matrix) @ vector for matrix, vector in terms), self._casadi.DM(bias))

    def add(self, name: str, left: Vector, right: Vector, sign: int) -> Vector:
        return left + sign * right

    def fill(self, name: str, values: Vector, fallback: Vector | None) -> Vector:
        # Any comparison with NaN is false. The usual `values == values` would be simplified to true.
        return self._casadi.if_else(values < np.finfo(float).max, values, 0 if fallback is None else fallback)

    def normalise(self, name: str, values: Vector, offset: Array, scale: Array) -> Vector:
        return (values - self._casadi.DM(offset)) / self._casadi.DM(scale)

    def layer(self, name: str, bias: Array, term: Term, activation: Activation) -> Vector:
        sums = self.affine(name, bias, [term])
        # Through exp, the logistic function's derivative would overflow for large sums.
        return self._casadi.tanh(sums) if activation == "tanh" else (1 + self._casadi.tanh(sums / 2)) / 2

    def clip(self, values: Vector, lower: Array, upper: Array) -> Vector:
        if np.isinf([lower, upper]).all():
            return values
        # Unlike fmin and fmax, this does not pass NaN off as a limit.
        choose, lower, upper = self._casadi.if_else, self._casadi.DM(lower), self._casadi.DM(upper)
        return choose(values < lower, lower, choose(values > upper, upper, values))

    def count(self, name: str, counts: Vector, measured: Vector | None, most: int) -> Vector:
        present = 0 if measured is None else measured < np.finfo(float).max
        return self._casadi.fmax(self._casadi.fmin(self._casadi.floor(counts + 0.5) + present, most), 0)

    def scheduled(self, name: str, gains: Array, count: Vector, value: Vector) -> Vector:
        return self._casadi.DM(gains.T) @ (self._casadi.DM(np.arange(len(gains))) == count) * value

    def table(self, name: str, values: Array, like: Vector) -> Vector:
        return self._casadi.SX(self._casadi.DM(values))

    def product(self, name: str, left: Vector, right: Vector, inner: int) -> Vector:
        # CasADi stores matrices column by column, so each of these is the transpose.
        reshape = self._casadi.reshape
        return self._casadi.vec(reshape(right, -1, inner) @ reshape(left, inner, -1))

    def evaluate(self, name: str, function: Function, arguments: Vector, repeats: int = 1) -> Vector:
        casadi = self._casadi
        return casadi.vertcat(*function.interpret(casadi.vertsplit(casadi.SX(arguments)), self._computed, repeats))

    def _computed(self, node: Node, operands: list[Vector]) -> Vector:
        if node.operation == "constant":
            return self._casadi.SX(node.value)
        if node.operation == "negative":
            return -operands[0]
        if node.operation == "sqrt":  # its infinite slope at zero would turn an empty tank's derivatives into NaN
            return self._casadi.if_else(operands[0] == 0, 0, self._casadi.sqrt(operands[0]))
        return getattr(self._casadi, _NAMES.get(node.operation, node.operation))(*operands)
