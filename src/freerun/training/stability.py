"""Keeping a model bounded: a stable linear path, and limits."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eig, lapack

from freerun.arrays import Array, Indices
from freerun.engine.program import no_limits
from freerun.engine.wiring import Wiring
from freerun.training.dataset import Dataset

_MARGIN = 2.99  # training ranges between an output's training range and its limits
_STATE_LIMIT = 1000.0  # hidden states start with unit variance
SLOWEST_POLE = 1 - 1e-6
WATCHED_POLES = 4


def limits_for(wiring: Wiring, data: Dataset, integrating: tuple[int, ...]) -> Array:
    limits, (low, high) = no_limits(wiring).clip(-_STATE_LIMIT, _STATE_LIMIT), data.output_range
    limits[:, : wiring.n_outputs] = low - _MARGIN * (high - low), high + _MARGIN * (high - low)
    limits[:, list(integrating)] = [[-np.inf], [np.inf]]
    return limits


class LinearPath:
    """The poles of the feedback around the hidden layers. Those are bounded, so these decide on growth."""

    def __init__(self, wiring: Wiring, n_integrators: int = 0) -> None:
        self._wiring, self._n_integrators = wiring, n_integrators
        numbers = np.arange(wiring.n_parameters, dtype=np.float64)
        slopes = wiring.parts(numbers).bypass if wiring.bypass else np.full((wiring.n_computed, len(wiring.taps)), -2.0)
        fed = np.r_[wiring.positions("output") if wiring.columns("output") else [], wiring.positions("state")].astype(
            np.int64
        )
        # The transition matrix of the parameters' own numbers shows where each of them goes.
        places = wiring.transition(slopes + 2)[0][np.ix_(fed, fed)]
        self._shifts, self._filled = np.where(places == 1, 1.0, 0.0), places >= 2
        self._sources = places[self._filled].astype(np.int64) - 2

    def radii(self, parameters: Array) -> Array:
        """Of the slowest few poles, apart from the integrators; slowest first."""
        radii = np.zeros(WATCHED_POLES)
        if len(self._sources):
            real, imaginary, *_ = lapack.dgeev(self._matrix(parameters), compute_vl=False, compute_vr=False)
            poles = real + 1j * imaginary
            watched = np.abs(poles[self._watched(poles)])
            radii[: len(watched)] = watched
        return radii

    def slopes(self, parameters: Array) -> Array:
        """The derivatives of `radii` by the parameters."""
        poles, left, right = eig(self._matrix(parameters), left=True)
        slopes = np.zeros((WATCHED_POLES, len(parameters)))
        for slope, at in zip(slopes, self._watched(poles), strict=False):
            overlap = left[:, at].conj() @ right[:, at] * np.exp(1j * np.angle(poles[at]))
            if abs(overlap) > 1e-12:  # a repeated pole has no derivative
                slope[self._sources] = (np.outer(left[:, at].conj(), right[:, at]) / overlap).real[self._filled]
        return slopes

    def _matrix(self, parameters: Array) -> Array:
        matrix = self._shifts.copy()
        matrix[self._filled] = parameters[self._sources]
        return matrix

    def _watched(self, poles: NDArray[np.complex128]) -> Indices:
        radii = np.abs(poles)
        if self._n_integrators:
            radii[np.abs(poles - 1).argsort()[: self._n_integrators]] = -1.0
        return (-radii).argsort()[: min(WATCHED_POLES, len(poles) - self._n_integrators)]
