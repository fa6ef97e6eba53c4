"""Keeping a model bounded: a stable linear path, and limits."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eig, lapack

from freerun.arrays import Array, Indices
from freerun.engine.program import no_limits
from freerun.engine.wiring import Wiring
from freerun.models.member import Member
from freerun.training.dataset import Dataset
from freerun.training.estimation.networks.basis import Basis

_MARGIN = 2.99  # training ranges between an output's training range and its limits
_STATE_LIMIT = 1000.0  # hidden states start with unit variance
SLOWEST_POLE = 1 - 1e-6
WATCHED_POLES = 4
_WIDEST_POLE_MARGIN = 0.02
_IMPULSE_STEPS = 4000
_WELL_INSIDE = 0.7  # of the limits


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
        """Give those of the slowest few poles, slowest first, apart from the integrators."""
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


@dataclass(frozen=True)
class PoleBarrier:
    """Residuals that grow as the linear path's slowest poles come within `margin` of the unit circle.

    The optimiser then slides along that edge, where refusing steps alone would stall it.
    """

    path: LinearPath
    basis: Basis
    margin: float
    size: int = WATCHED_POLES

    def weight(self, error_norm: float) -> float:
        """A pole on the unit circle costs as much as all the present errors."""
        return error_norm

    def residuals(self, parameters: Array) -> Array | None:
        radii = self.path.radii(self.basis.folded(parameters))
        return np.maximum(1 - (1 - radii) / self.margin, 0.0) if radii[0] < SLOWEST_POLE else None

    def jacobian(self, parameters: Array) -> Array:
        weights = self.basis.folded(parameters)
        active = self.path.radii(weights) > 1 - self.margin
        if not active.any():
            return np.zeros((self.size, len(parameters)))
        slopes = self.path.slopes(weights)
        for slope in slopes:
            bypass = self.basis.wiring.parts(slope).bypass
            bypass[:] = bypass @ self.basis.matrix.T
        return slopes * active[:, None] / self.margin


def _least_pole_margin(basis: Basis, data: Dataset) -> float:
    """No data shows a mode slower than itself, and a second slow mode beside an integrator only fits its drift."""
    return min((20 if basis.integrating else 0.5) / data.total_rows, _WIDEST_POLE_MARGIN)


def pole_margin(basis: Basis, radius: float, data: Dataset) -> float | None:
    """Hidden units can mask a linear path that drifts, so theirs may not get much slower than it starts.

    A given model whose path is unstable already gets none.
    """
    if radius >= SLOWEST_POLE:
        return None
    masked = min((1 - radius) / 2, _WIDEST_POLE_MARGIN) if basis.wiring.hidden else 0.0
    return max(masked, _least_pole_margin(basis, data))


def stabilise(basis: Basis, parameters: Array, feature_means: Array, data: Dataset) -> None:
    """Pull the linear path's poles inside the least margin, keeping the outputs' mean."""
    wiring, most = basis.wiring, min(1 - _least_pole_margin(basis, data), 2 * SLOWEST_POLE - 1)
    path, parts, fed = (
        LinearPath(wiring, len(basis.integrating)),
        wiring.parts(parameters),
        wiring.columns("output", "state"),
    )
    lags = np.array([wiring.taps[column].lag for column in fed])
    for attempt in range(200):
        radius = path.radii(basis.folded(parameters))[0]
        if radius <= most:
            return
        if basis.plain:  # this scales every pole alike
            shrunk = parts.bypass[:, fed] * ((most - 1e-6 * 1.1**attempt) / radius) ** lags
        else:
            shrunk = parts.bypass[:, fed] * (1 - 1e-3 * 1.3 ** min(attempt, 25))
        parts.bias[:] += (parts.bypass[:, fed] - shrunk) @ feature_means[fed]
        parts.bypass[:, fed] = shrunk


def stable_gain(member: Member) -> Array:
    """Its gain, shrunk until the linear path is stable under correction too: saturated units leave only that path."""
    wiring, gain = member.wiring, member.parts.gain.copy()
    if not wiring.bypass or np.isinf(member.limits).all():
        return gain
    c, a = np.vsplit(member.parts.bypass[:, wiring.columns("state")], [wiring.n_outputs])
    for factor in (*[0.7] * 12, 0.0):
        if not gain.any() or np.abs(np.linalg.eigvals(a - gain @ c)).max() < 1:
            break
        gain *= factor
    return gain


def without_needless_limits(member: Member, data: Dataset) -> Member:
    """A linear model that no input in range can take near its limits is bounded anyway, and stays linear without."""
    if not member.linear:
        return member
    unlimited, n_inputs = replace(member, limits=no_limits(member.wiring)), member.n_inputs
    low, high = data.ranges[:, :n_inputs]
    u = np.tile((low + high) / 2, (n_inputs + 1, _IMPULSE_STEPS, 1))
    u[range(1, n_inputs + 1), 0, range(n_inputs)] = high
    rest = unlimited.at_rest(u[:1, -1], np.zeros((1, member.n_outputs)))
    starts = _IMPULSE_STEPS * np.arange(len(u))
    calm, *kicked = unlimited.program.run_many(
        u.reshape(len(u) * _IMPULSE_STEPS, n_inputs), starts, rest, _IMPULSE_STEPS
    )[0]
    impulses = np.abs(np.reshape(kicked, (-1, *calm.shape)) - calm).sum(axis=0)
    reach, (lower, upper) = impulses.sum(axis=0), _WELL_INSIDE * member.limits[:, : member.n_outputs]
    faded = impulses[_IMPULSE_STEPS // 2 :].sum(axis=0) <= 0.02 * reach
    inside = (lower < calm.min(axis=0) - reach) & (calm.max(axis=0) + reach < upper)
    return unlimited if (faded & inside | np.isinf(upper)).all() else member
