"""Linear systems in discrete time, and their reduction to a low order by balanced truncation (Moore, 1981).

Balancing needs a stable system. So the modes on and outside the unit circle are split off first, and are balanced
on their own after a shift that makes them stable. That merges the integrators of an ensemble's members into one.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from freerun.arrays import Array, Indices

Spectrum = NDArray[np.complex128]  # (frequencies, outputs, inputs)

TOLERANCE = 0.01
_MARGINAL = 1e-6  # a pole this near the unit circle counts as on it
_NEGLIGIBLE = 1e-7  # of the largest Hankel singular value: the square root of the Gramians' rounding
_WEAK = 0.1  # of an output's strongest response: no loop is closed through less
_BEYOND_CROSSOVER = 4  # frequencies
_FAINT = 0.01  # of an output's strongest response; below it, errors are measured against this
_LOW_ORDERS = 30
_GRID = 300  # frequencies
_STATIC_WEIGHT = 1e3  # on the lowest frequency, so that the gain is kept


class System(NamedTuple):
    A: Array
    B: Array
    C: Array
    D: Array

    def plus(self, other: System) -> System:
        a = linalg.block_diag(self.A, other.A) if self.A.size and other.A.size else max(self.A, other.A, key=len)
        return System(a, np.vstack([self.B, other.B]), np.hstack([self.C, other.C]), self.D + other.D)

    def truncated(self, order: int) -> System:
        return System(self.A[:order, :order], self.B[:order], self.C[:, :order], self.D)

    def states(self, angles: Array) -> Spectrum:
        """The response of the states, inv(zI - A) B, at these frequencies in radians a sample."""
        z, size = np.exp(1j * angles)[:, None], len(self.A)
        if not size:
            return np.zeros((len(z), *self.B.shape), dtype=complex)
        triangle, basis = linalg.schur(self.A, output="complex")
        driven, x = basis.conj().T @ self.B, np.zeros((size, len(z), self.B.shape[1]), dtype=complex)
        for row in reversed(range(size)):
            x[row] = (driven[row] + np.tensordot(triangle[row, row + 1 :], x[row + 1 :], 1)) / (z - triangle[row, row])
        return np.tensordot(basis, x, 1).transpose(1, 0, 2)

    def response(self, angles: Array) -> Spectrum:
        return self.C @ self.states(angles) + self.D


def reduced(parts: Sequence[System], order: int | None) -> System:
    """The sum of the parts, at the given order or the lowest that matches it. Its signals must be scaled alike."""
    stable_parts, other_parts = zip(*map(_split, parts), strict=True)
    stable, others = (reduce(_balanced_sum, map(_balanced, each)) for each in (stable_parts, other_parts))
    angles = frequencies(others.plus(stable))
    stable_response = stable.response(angles)
    full = others.response(angles) + stable_response
    allowed, (at_margin, crossover) = _allowed_errors(full, others.A.size > 0), _phase_crossovers(full)
    at_margin_allowed = np.take_along_axis(allowed, crossover[None], axis=0)[0]

    def matches(response: Spectrum, share: float = 1.0) -> bool:
        margins_agree = np.abs(_phase_crossovers(response)[0] - at_margin) <= at_margin_allowed
        return bool((np.abs(response - full) <= share * allowed).all() and margins_agree.all())

    shorter = (others.truncated(count) for count in range(len(others.A)))
    others = next((each for each in shorter if matches(each.response(angles) + stable_response, 0.5)), others)
    rest = full - others.response(angles)
    if order is not None:
        count = max(order - len(others.A), 0)
        return others.truncated(order).plus(_refitted(stable.truncated(count), angles, rest, allowed))

    def matching(count: int) -> System | None:
        candidates = _refitted(stable.truncated(count), angles, rest, allowed), stable.truncated(count)
        return next((each for each in candidates if matches(each.response(angles) + full - rest)), None)

    # The error need not fall with every state, so low orders are all tried. A long dead time is found by bisection.
    counts = range(len(stable.A))
    lowest = next(filter(None, map(matching, counts[:_LOW_ORDERS])), None)
    if lowest is None and (higher := counts[_LOW_ORDERS:]):
        at = bisect_left(higher, True, key=lambda count: matching(count) is not None)
        lowest = matching(higher[at]) if at < len(higher) else None
    return others.plus(lowest or stable)


def frequencies(system: System) -> Array:
    """They run from far below the slowest pole to pi radians a sample, densely enough for peaks and dead times."""
    poles = np.linalg.eigvals(system.A).astype(complex)
    corners = np.abs(np.log(poles[np.abs(poles) > _MARGINAL]))
    lowest = corners[corners > _MARGINAL].min(initial=1.0) / 100
    resonances = np.angle(poles[np.abs(np.abs(poles) - 1) > _MARGINAL])
    angles = np.concatenate([np.geomspace(lowest, np.pi, _GRID), np.linspace(0, np.pi, 4 * len(poles)), resonances])
    return np.unique(angles[angles >= lowest])


def _allowed_errors(full: Spectrum, unbounded: bool) -> Array:
    """1% of each output's strongest response. A loop needs more: 1% of the response itself, up to its gain margin."""
    size, (at_margin, crossover) = np.abs(full), _phase_crossovers(full)
    peaks = at_margin / _WEAK if unbounded else size.max(axis=0)  # an integrator's own peak is infinite
    strongest = np.maximum(peaks.max(axis=1, keepdims=True), _NEGLIGIBLE * peaks.max() + 1e-100)
    allowed = TOLERANCE * np.maximum(size, strongest)
    floor = np.maximum(at_margin, _FAINT * strongest)
    within_loop = np.arange(len(full))[:, None, None] <= crossover + _BEYOND_CROSSOVER
    for_loops = np.where(within_loop, TOLERANCE * np.maximum(size, floor), np.minimum(allowed, floor / 2))
    return np.where(peaks >= _WEAK * strongest, for_loops, allowed)


def _phase_crossovers(response: Spectrum) -> tuple[Array, Indices]:
    """Find the size that sets each pair's gain margin, and its place among the frequencies, or else the last."""
    turned = response * np.sign((response[0] * np.exp(0.25j * np.pi)).real)  # so that a lag starts from the right
    before, after = turned[:-1], turned[1:]
    crosses = (before.imag * after.imag < 0) & (before.real < 0)
    share = before.imag / np.where(crosses, before.imag - after.imag, np.inf)
    sizes = np.concatenate([crosses * np.abs(before + share * (after - before)), np.abs(turned[-1:])])
    sizes[-1] *= (turned[-1].real < 0) | ~crosses.any(axis=0)
    return sizes.max(axis=0), sizes.argmax(axis=0)


def _refitted(system: System, angles: Array, wanted: Spectrum, allowed: Array) -> System:
    """Truncation spreads its error evenly over the frequencies. A new C, by least squares, puts it where allowed."""
    if not system.A.size:
        return system
    states, weights, rows = system.states(angles), 1 / allowed, []
    weights[0] *= _STATIC_WEIGHT
    for output, weight in enumerate(weights.transpose(1, 0, 2)):
        left = (states.transpose(0, 2, 1) * weight[..., None]).reshape(weight.size, -1)
        right = ((wanted[:, output] - system.D[output]) * weight).ravel()
        rows.append(np.linalg.lstsq(np.vstack([left.real, left.imag]), np.concatenate([right.real, right.imag]))[0])
    return system._replace(C=np.array(rows))


def _split(system: System) -> tuple[System, System]:
    """The stable modes and the others, as two systems that add up to this one."""
    a, basis, count = linalg.schur(system.A, sort=lambda real, imaginary: np.hypot(real, imaginary) < 1 - _MARGINAL)
    b, c, inner, outer = basis.T @ system.B, system.C @ basis, slice(count), slice(count, None)
    coupling = a[inner, outer]
    if coupling.size:
        coupling = linalg.solve_sylvester(a[inner, inner], -a[outer, outer], -coupling)
    return (
        System(a[inner, inner], b[inner] - coupling @ b[outer], c[:, inner], system.D),
        System(a[outer, outer], b[outer], c[:, outer] + c[:, inner] @ coupling, np.zeros(system.D.shape)),
    )


def _balanced_sum(left: System, right: System) -> System:
    return _balanced(left.plus(right))


def _balanced(system: System) -> System:
    """Order the states by their Hankel singular values, and drop those that have no effect."""
    a, b, c, d = system
    if not a.size:
        return system
    radius = np.abs(np.linalg.eigvals(a)).max()
    shifted = a if radius < 1 - _MARGINAL / 2 else a / (1.01 * radius)
    reached, seen = _gramian_root(shifted, b), _gramian_root(shifted.T, c.T)
    left, values, right = np.linalg.svd(seen.T @ reached, full_matrices=False)
    kept = values > max(_NEGLIGIBLE * values[0], 1e-12)
    into, back = (left[:, kept] / values[kept] ** 0.5).T @ seen.T, reached @ (right[kept].T / values[kept] ** 0.5)
    return System(into @ a @ back, into @ b, c @ back, d)


def _gramian_root(a: Array, b: Array) -> Array:
    values, vectors = np.linalg.eigh(linalg.solve_discrete_lyapunov(a, b @ b.T, method="bilinear"))
    return vectors * np.sqrt(values.clip(0))
