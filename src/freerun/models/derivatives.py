"""The lowered operations on numbers that carry their derivatives along (forward mode).

A *jet* is a row: a value, and then its derivative by each of the unknowns. Most of a state is only passed along
a delay line, so an element that is still one of the unknowns is kept as that unknown's number, and zero as None.
Memory then grows with the lags, and not with their square.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.special import expit

from freerun.arrays import Array
from freerun.engine.wiring import Activation
from freerun.equations.derivatives import on_jets
from freerun.equations.graph import Function
from freerun.models.operations import Pick, Term

Element = Array | int | None
Elements = Sequence[Element] | Array


def jet(values: Array, slopes: Array) -> Array:
    return np.column_stack([values, slopes])


class Jets:
    """`Operations` at `point`, the values of the unknowns. With `limits` off nothing is clipped."""

    def __init__(self, point: Array, limits: bool = True) -> None:
        self.point, self.limits = point, limits

    def constant(self, values: Array) -> Array:
        return jet(values, np.zeros((len(values), len(self.point))))

    def dense(self, vector: Elements) -> Array:
        """A jet for each element."""
        return vector if isinstance(vector, np.ndarray) else self._product(np.eye(len(vector)), vector)

    def split(self, vector: Elements) -> tuple[Array, sparse.csr_array]:
        """The values, and their Jacobian."""
        values, columns, slopes = np.zeros(len(vector)), [], []
        for at, element in enumerate(vector):
            if isinstance(element, np.ndarray):
                values[at] = element[0]
                columns.append(np.flatnonzero(element[1:]))
                slopes.append(element[1:][columns[-1]])
            else:
                values[at] = 0.0 if element is None else self.point[element]
                columns.append(np.array([] if element is None else [element], dtype=np.int64))
                slopes.append(np.ones(len(columns[-1])))
        rows = np.concatenate(slopes), np.concatenate(columns), np.cumsum([0, *map(len, columns)])
        return values, sparse.csr_array(rows, shape=(len(vector), len(self.point)))

    def _product(self, matrix: Array, vector: Elements) -> Array:
        if isinstance(vector, np.ndarray):
            return matrix @ vector
        computed = {at: element for at, element in enumerate(vector) if isinstance(element, np.ndarray)}
        passed = {at: element for at, element in enumerate(vector) if isinstance(element, int)}
        weights, unknowns = matrix[:, list(passed)], np.array(list(passed.values()), dtype=np.int64)
        result = self.constant(weights @ self.point[unknowns])
        np.add.at(result.T, 1 + unknowns, weights.T)
        return result + matrix[:, list(computed)] @ np.array(list(computed.values())) if computed else result

    def select(self, name: str, picks: Sequence[Pick]) -> list[Element]:
        return [pick[0][pick[1]] if pick else None for pick in picks]

    def affine(self, name: str, bias: Array, terms: Sequence[Term]) -> Array:
        return sum((self._product(*term) for term in terms), self.constant(bias))

    def add(self, name: str, left: Elements, right: Elements, sign: int) -> Array:
        return self.dense(left) + sign * self.dense(right)

    def fill(self, name: str, values: Elements, fallback: Elements | None) -> Array:
        values = self.dense(values)
        return np.where(np.isnan(values[:, :1]), 0.0 if fallback is None else self.dense(fallback), values)

    def normalise(self, name: str, values: Elements, offset: Array, scale: Array) -> Array:
        return (self.dense(values) - self.constant(offset)) / scale[:, None]

    def layer(self, name: str, bias: Array, term: Term, activation: Activation) -> Array:
        sums = self.affine(name, bias, [term])
        values = np.tanh(sums[:, :1]) if activation == "tanh" else expit(sums[:, :1])
        slopes = 1 - values**2 if activation == "tanh" else values * (1 - values)
        return jet(values, slopes * sums[:, 1:])

    def clip(self, values: Elements, lower: Array, upper: Array) -> Array:
        values = self.dense(values)
        clipped = values[:, 0].clip(lower, upper) if self.limits else values[:, 0]
        return jet(clipped, values[:, 1:] * (clipped == values[:, 0])[:, None])

    def count(self, name: str, counts: Elements, measured: Elements | None, most: int) -> Array:
        present = 0 if measured is None else ~np.isnan(self.dense(measured)[:, 0])
        return self.constant((np.floor(self.dense(counts)[:, 0] + 0.5) + present).clip(0, most))

    def scheduled(self, name: str, gains: Array, count: Elements, value: Elements) -> Array:
        return np.outer(gains[int(self.dense(count)[0, 0])], self.dense(value))

    def table(self, name: str, values: Array, like: Elements) -> Array:
        return self.constant(values)

    def product(self, name: str, left: Elements, right: Elements, inner: int) -> Array:
        width = 1 + len(self.point)
        a, b = self.dense(left).reshape(-1, inner, width), self.dense(right).reshape(inner, -1, width)
        result = np.tensordot(a[..., 0], b, 1) + b[..., 0].T @ a
        result[..., 0] /= 2  # the product rule has counted the value twice
        return result.reshape(-1, width)

    def evaluate(self, name: str, function: Function, arguments: Elements, repeats: int = 1) -> Array:
        return on_jets(function, self.dense(arguments), repeats)
