"""The coordinates in which physical parameters are trained: free of bounds and of units, and zero at the guess.

A step of 1 changes a parameter, or its distance from a bound, by a factor of about e. An unbounded one follows a
hyperbolic sine, which is logarithmic too, but passes through zero.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from freerun.arrays import Array, Mask

_LINEAR_BELOW = 0.2  # of an unbounded guess
_INSIDE = 0.05  # of its size: how far a guess on a bound is moved off it
_FURTHEST = 50.0


@dataclass(frozen=True, eq=False)
class Chart:
    guesses: Array
    lower: Array
    upper: Array
    sizes: Array  # they stand in for a guess that is zero, or on a bound

    @cached_property
    def _kinds(self) -> list[Mask]:
        """Whether each has both bounds, only a lower one, or only an upper one."""
        below, above = np.isfinite(self.lower), np.isfinite(self.upper)
        return [below & above, below & ~above, above & ~below]

    @cached_property
    def _unit(self) -> Array:
        return _LINEAR_BELOW * np.where(self.guesses == 0, self.sizes, np.abs(self.guesses))

    @cached_property
    def _origin(self) -> Array:
        return self._absolute(self.guesses)

    def _absolute(self, values: Array) -> Array:
        margin = _INSIDE * np.minimum(self.sizes, self.upper - self.lower)
        values = np.select(
            [values <= self.lower, values >= self.upper], [self.lower + margin, self.upper - margin], values
        )
        with np.errstate(all="ignore"):
            above, below = values - self.lower, self.upper - values
            return np.select(
                self._kinds,
                [logit(above / (above + below)), np.log(above), -np.log(below)],
                np.arcsinh(values / self._unit),
            )

    def coordinates(self, values: Array) -> Array:
        return self._absolute(values) - self._origin

    def values(self, coordinates: Array) -> Array:
        z = self._origin + coordinates.clip(-_FURTHEST, _FURTHEST)
        values, (both, below, above) = self._unit * np.sinh(z), self._kinds
        values[both] = self.lower[both] + (self.upper[both] - self.lower[both]) * expit(z[both])
        values[below], values[above] = self.lower[below] + np.exp(z[below]), self.upper[above] - np.exp(-z[above])
        return values

    def slopes(self, coordinates: Array) -> Array:
        z = self._origin + coordinates.clip(-_FURTHEST, _FURTHEST)
        slopes, (both, below, above) = self._unit * np.cosh(z), self._kinds
        slopes[both] = (self.upper[both] - self.lower[both]) * expit(z[both]) * expit(-z[both])
        slopes[below], slopes[above] = np.exp(z[below]), np.exp(-z[above])
        return slopes

    def scattered(self, around: Array, factor: float, random: np.random.Generator, any_sign: bool = False) -> Array:
        """Coordinates of values that are up to this factor from those at `around`, either way."""
        logarithms = np.log(factor) * random.uniform(-1, 1, len(self.guesses))
        unbounded = ~np.any(self._kinds, axis=0)
        signs = random.choice([-1.0, 1.0], len(logarithms)) if any_sign else 1.0
        scaled = self.values(around) * np.where(unbounded, signs * np.exp(logarithms), 1.0)
        return np.where(unbounded, self.coordinates(scaled), around + logarithms)
