"""The few operations on vectors in which a model's `step`, `correct` and `rest` are written once.

A target supplies them: it may compute them, differentiate them or print them.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from freerun.arrays import Array
from freerun.engine.wiring import Activation
from freerun.equations.graph import Function

Vector = Any  # whatever the target takes for one
Pick = tuple[Vector, int] | None  # an element of a vector; None is the number zero
Term = tuple[Array, Vector]


def picks(vector: Vector, positions: Iterable[int]) -> list[Pick]:
    return [(vector, at) for at in positions]


class Operations(Protocol):
    """`name` says what the result is, for targets that people read. No vector that is read is empty."""

    def select(self, name: str, picks: Sequence[Pick]) -> Vector:
        """The picked elements. No element of a new "state" comes from a later one of the old."""

    def affine(self, name: str, bias: Array, terms: Sequence[Term]) -> Vector:
        """The bias plus each term's matrix times its vector."""

    def add(self, name: str, left: Vector, right: Vector, sign: int) -> Vector:
        """left + sign * right."""

    def fill(self, name: str, values: Vector, fallback: Vector | None) -> Vector:
        """`values`, with the fallback's element (or zero) in the place of each NaN."""

    def normalise(self, name: str, values: Vector, offset: Array, scale: Array) -> Vector:
        """(values - offset) / scale."""

    def layer(self, name: str, bias: Array, term: Term, activation: Activation) -> Vector:
        """The activation of `affine` with one term."""

    def clip(self, values: Vector, lower: Array, upper: Array) -> Vector:
        """May overwrite `values`. A limit that does not exist is infinite."""

    def count(self, name: str, counts: Vector, measured: Vector | None, most: int) -> Vector:
        """`counts` rounded, plus one where `measured` is not NaN, held from 0 to `most`. It has no slope."""

    def scheduled(self, name: str, gains: Array, count: Vector, value: Vector) -> Vector:
        """gains[count] * value, for vectors of one element. The first comes from a result of `count`."""

    def table(self, name: str, values: Array, like: Vector) -> Vector:
        """Constants, as a vector of the same kind as `like`."""

    def product(self, name: str, left: Vector, right: Vector, inner: int) -> Vector:
        """Multiply two matrices that are stored row by row: `left` has `inner` columns, and `right` that many rows."""

    def evaluate(self, name: str, function: Function, arguments: Vector, repeats: int = 1) -> Vector:
        """The function's results. With `repeats`, they take the place of the first arguments, again and again."""
