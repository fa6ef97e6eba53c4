"""Weights on the taps are trained as weights on *features*, matrix @ taps.

The features spread out the nearly equal taps of an oversampled signal, and hide an integrating output's level so
that only its changes count. `folded` gives plain weights again, so a fitted model knows nothing of them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from freerun.arrays import Array
from freerun.engine.wiring import Tap, Wiring


@dataclass(frozen=True, eq=False)
class Basis:
    wiring: Wiring
    integrating: tuple[int, ...]
    matrix: Array

    @classmethod
    def of(cls, wiring: Wiring, integrating: tuple[int, ...], taps: Array, least_variance: float = 1.0) -> Basis:
        """Each signal's taps are decorrelated, magnifying no direction below `least_variance`; 1 leaves them be."""
        matrix = np.eye(len(wiring.taps))
        for source, channel in wiring.lines:
            own = [at for at, tap in enumerate(wiring.taps) if tap[:2] == (source, channel)]
            if source == "output" and channel in integrating:
                matrix[own[1:], own[:-1]], matrix[own[0], own[0]] = -1.0, 0.0
                own = own[1:]
                matrix[own] /= (taps @ matrix[own].T).std(axis=0)[:, None] + 1e-12
            if source in ("output", "input") and len(own) > 1 and least_variance < 1 and taps[:, own].any():
                variances, directions = np.linalg.eigh(np.cov(matrix[own] @ taps.T))
                matrix[own] = (directions / np.sqrt(variances.clip(least_variance))).T @ matrix[own]
        return cls(wiring, integrating, matrix)

    @cached_property
    def plain(self) -> bool:
        return np.array_equal(self.matrix, np.eye(len(self.matrix)))

    @property
    def unless_plain(self) -> Array:
        """The matrix as the sensitivity kernel takes it."""
        return np.empty((0, 0)) if self.plain else self.matrix

    @cached_property
    def anchor(self) -> Array:
        """The fixed part of the linear path: an integrating output starts from its own last value."""
        anchor = np.zeros(self.wiring.parts(np.zeros(self.wiring.n_parameters)).bypass.shape)
        for output in self.integrating:
            anchor[output, self.wiring.taps.index(Tap("output", output, 1))] = 1.0
        return anchor

    def folded(self, parameters: Array) -> Array:
        if self.plain:
            return parameters
        weights = parameters.copy()
        parts = self.wiring.parts(weights)
        for matrix in parts.on_taps:
            matrix[:] = matrix @ self.matrix
        parts.bypass[:] += self.anchor
        return weights

    def unfolded(self, weights: Array) -> Array:
        parameters, inverse = weights.copy(), np.linalg.pinv(self.matrix)
        parts = self.wiring.parts(parameters)
        parts.bypass[:] -= self.anchor
        for matrix in parts.on_taps:
            matrix[:] = matrix @ inverse
        return parameters
