"""Bayesian regularisation: the evidence sets a weight decay for each group of weights (MacKay, 1992).

A group with spread s has the penalty noise |w - centre|^2 / s^2. Of its weights, the data determines
gamma = sum(1 - precision * variance) of them, and the evidence is highest at s^2 = |w - centre|^2 / gamma.
A free run's errors are correlated in time and so tell less than their number suggests; `noise` allows for that.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from freerun.arrays import Array
from freerun.optim.levenberg_marquardt import Minimiser
from freerun.optim.normal_equations import Factor
from freerun.training.estimation.candidate import Candidate
from freerun.training.estimation.problem import Problem

_FIXED = 0  # the group whose spread the evidence leaves alone
_WIDE = 100.0
_LARGEST_CHANGE = 2.0  # in one update, so that young weights are not crushed before they can grow
_LONGEST_CORRELATION = 30.0


class Prior:
    def __init__(self, candidate: Candidate, problem: Problem, trusts_history: bool) -> None:
        groups, self._problem = candidate.form.groups, problem
        self._groups, self._factor = groups[problem.free], candidate.recipe.regularisation
        self.spreads = np.r_[_WIDE, np.ones(groups.max(initial=0))] if candidate.spreads is None else candidate.spreads
        # A fitted output tap is held to its measurement; a hidden state only to its usual range.
        self._measured = np.isin(problem.fitted, candidate.form.measured_positions) & trusts_history
        self.centre = np.concatenate([candidate.centre[problem.free], problem.start[problem.n_shared :]])

    def first_centre(self, candidate: Candidate) -> Array:
        """Until units contribute, the data has no hold on their weights, and decay would wipe them out in one step."""
        return self.centre if candidate.history else self._problem.start

    def precision(self, residuals: Array) -> Array:
        variance = residuals @ residuals / len(residuals) + 1e-30
        noise = variance * self._factor * _correlation_time(residuals, self._problem.errors.data.y.shape[1])
        local = np.tile(np.where(self._measured, 1.0, noise), len(self._problem.errors.segments))
        return np.concatenate([noise / self.spreads[self._groups] ** 2, local])

    def update(self, minimiser: Minimiser) -> None:
        """Call this after each step."""
        assert minimiser.equations is not None
        minimiser.centre = self.centre
        size, count = self._problem.n_shared, len(self.spreads)
        with suppress(np.linalg.LinAlgError):
            floor = 1e-14 * minimiser.equations.diagonal()
            variances = Factor(minimiser.equations, minimiser.precision + floor).variances()
            determined = np.bincount(self._groups, (1 - minimiser.precision[:size] * variances).clip(0), count)
            squares = np.bincount(self._groups, (minimiser.x - self.centre)[:size] ** 2, count)
            change = np.sqrt(squares / (determined + 1e-9)) / self.spreads
            change[determined == 0] = change[_FIXED] = 1.0
            self.spreads = (self.spreads * change.clip(1 / _LARGEST_CHANGE, _LARGEST_CHANGE)).clip(1e-7, _WIDE)


def _correlation_time(residuals: Array, stride: int) -> float:
    """How many residuals tell as much as one independent one would, if they were AR(1)."""
    correlation = max(float(residuals[stride:] @ residuals[:-stride] / (residuals @ residuals + 1e-300)), 0.0)
    return min((1 + correlation) / (1 - correlation + 1e-9), _LONGEST_CORRELATION)
