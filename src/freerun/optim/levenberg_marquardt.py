"""Levenberg-Marquardt with geodesic acceleration (Transtrum and Sethna, 2012).

It minimises |r(x)|^2 + sum precision (x - centre)^2. With M = J'J + precision + damping, the usual step is
v = -M^-1 gradient. Along a curved valley, v + a/2 goes much further, where a = -M^-1 J' r_vv and the second
derivative r_vv along v comes from one more evaluation of r.
"""

import math
from dataclasses import dataclass

import numpy as np

from freerun.arrays import Array
from freerun.optim.normal_equations import Factor, NormalEquations
from freerun.optim.problem import Problem

_PROBE = 0.1  # the fraction of the step at which the curvature is sampled
_MOST_BEND = 0.75  # of |a| to |v|: beyond it, the expansion is not to be trusted
_ATTEMPTS = 12


@dataclass
class Damping:
    """Falls quickly while steps succeed, and rises ever faster while they fail."""

    value: float
    _rise: float = 2.0

    def succeeded(self) -> None:
        self.value, self._rise = max(self.value / 3, 1e-18), 2.0

    def failed(self) -> None:
        self.value, self._rise = self.value * self._rise, min(self._rise * 1.5, 100.0)


class Minimiser:
    """Takes one step at a time, so that the caller decides when to stop and may change the prior between."""

    def __init__(
        self, problem: Problem, x: Array, centre: Array, precision: Array | None = None, damping: float = 1e-3
    ) -> None:
        residuals = problem.residuals(x)
        if residuals is None or not np.isfinite(residuals).all():
            raise ArithmeticError("the starting point is not allowed, or its residuals are not finite")
        self.problem, self.x, self.residuals = problem, x, residuals
        self.centre, self.damping = centre, Damping(damping)
        self.precision = np.zeros(len(x)) if precision is None else precision
        self.equations: NormalEquations | None = None

    def run(self, steps: int, least_fall: float) -> Array:
        for _ in range(steps):
            if self.step() <= least_fall:
                break
        return self.x

    def step(self) -> float:
        """Move to a point of lower cost. Returns the fraction of the cost that went, or 0 if there is none."""
        with np.errstate(all="ignore"):  # an overflow is just a failed attempt
            self.equations = equations = NormalEquations(self.problem, self.x, self.residuals)
            gradient = equations.gradient + self.precision * (self.x - self.centre)
            cost, scale = self._cost(self.x, self.residuals), _damping_scale(equations.diagonal())
            for _ in range(_ATTEMPTS):
                move = self._move(equations, gradient, scale)
                x = self.x if move is None else self.x + move
                residuals = None if move is None else self._evaluate(x)
                if residuals is not None and (lower := self._cost(x, residuals)) < cost:
                    self.x, self.residuals = x, residuals
                    self.damping.succeeded()
                    return 1 - lower / cost
                self.damping.failed()
        return 0.0

    def _move(self, equations: NormalEquations, gradient: Array, scale: Array) -> Array | None:
        try:
            factor = Factor(equations, self.precision + self.damping.value * scale)
        except np.linalg.LinAlgError:
            return None
        velocity = -factor.solve(gradient)
        if not self.problem.keeps_jacobian:
            return velocity
        probe = self._evaluate(self.x + _PROBE * velocity)
        if probe is None:
            return None
        slope = (probe - self.residuals) / _PROBE
        acceleration = factor.solve(equations.transposed_misfit(slope, velocity)) * (-2 / _PROBE)
        trusted = scale @ acceleration**2 <= _MOST_BEND**2 * (scale @ velocity**2)
        return velocity + acceleration / 2 if trusted else None

    def _evaluate(self, x: Array) -> Array | None:
        return self.problem.residuals(x) if math.isfinite(x.sum()) else None

    def _cost(self, x: Array, residuals: Array) -> float:
        return float(residuals @ residuals + self.precision @ (x - self.centre) ** 2)


def _damping_scale(diagonal: Array) -> Array:
    """Halfway between Levenberg's equal damping and Marquardt's, which lets idle parameters run away."""
    typical = diagonal.mean() + 1e-300
    return typical * np.sqrt(diagonal / typical + 1e-6)
