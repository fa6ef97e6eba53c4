"""The lowered operations on numbers that carry their derivatives along (forward mode)."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from freerun.arrays import Array
from freerun.engine.wiring import Activation
from freerun.models.operations import Pick, Term


def jet(values: Array, slopes: Array) -> Array:
    """A row for each element: its value, and then its derivative by each of the unknowns."""
    return np.column_stack([values, slopes])


def _constant(values: Array, like: Array) -> Array:
    return jet(values, np.zeros((len(values), like.shape[1] - 1)))


class Jets:
    """`Operations` on jets. With `limits` off nothing is clipped, so a solver never meets a flat side."""

    def __init__(self, limits: bool = True) -> None:
        self.limits = limits

    def select(self, name: str, picks: Sequence[Pick]) -> Array:
        zero = np.zeros(next(pick for pick in picks if pick)[0].shape[1])
        return np.array([pick[0][pick[1]] if pick else zero for pick in picks])

    def affine(self, name: str, bias: Array, terms: Sequence[Term]) -> Array:
        return sum((matrix @ vector for matrix, vector in terms), _constant(bias, terms[0][1]))

    def add(self, name: str, left: Array, right: Array, sign: int) -> Array:
        return left + sign * right

    def fill(self, name: str, values: Array, fallback: Array | None) -> Array:
        return np.where(np.isnan(values[:, :1]), 0.0 if fallback is None else fallback, values)

    def normalise(self, name: str, values: Array, offset: Array, scale: Array) -> Array:
        return (values - _constant(offset, values)) / scale[:, None]

    def layer(self, name: str, bias: Array, term: Term, activation: Activation) -> Array:
        sums = self.affine(name, bias, [term])
        values = np.tanh(sums[:, :1]) if activation == "tanh" else expit(sums[:, :1])
        slopes = 1 - values**2 if activation == "tanh" else values * (1 - values)
        return jet(values, slopes * sums[:, 1:])

    def clip(self, values: Array, lower: Array, upper: Array) -> Array:
        clipped = values[:, 0].clip(lower, upper) if self.limits else values[:, 0]
        return jet(clipped, values[:, 1:] * (clipped == values[:, 0])[:, None])

    def count(self, name: str, counts: Array, measured: Array | None, most: int) -> Array:
        present = 0 if measured is None else ~np.isnan(measured[:, 0])
        return _constant((np.floor(counts[:, 0] + 0.5) + present).clip(0, most), counts)

    def scheduled(self, name: str, gains: Array, count: Array, value: Array) -> Array:
        return np.outer(gains[int(count[0, 0])], value)
