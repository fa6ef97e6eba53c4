"""Standard errors of the physics, which allow for coloured residuals, and what the log leaves open.

To first order an estimate's error is g'e, where e is the noise and g a column of J (J'J + prior)^-1. Its variance is
g' S g, with the covariance S taken from the residuals' own spectrum: a sandwich estimate (Ljung, 1999, section 9.2).
The networks' weights and the starting states are among the unknowns, so what they could explain widens the errors.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.sparse.csgraph import connected_components

from freerun.arrays import Array, Mask
from freerun.optim.normal_equations import Factor, NormalEquations
from freerun.training.estimation.equations.probing import Windows
from freerun.training.estimation.prior import Prior

_RIDGE = 1e-12  # of each diagonal element
_SINGULAR = 1e9  # a variance that others inflate this much is rounding error's
_INFLATED = 100.0
_OPEN = 0.5  # a standard error of this fraction of a parameter's size leaves it open
_TOGETHER = 0.3  # a correlation
_LAG_SHARE, _LONGEST_LAG = 0.15, 2000


class Uncertainty(NamedTuple):
    """By physics, in the user's units."""

    std: Array  # infinite where the log says nothing
    confounded: list[list[int]]
    beyond: Array  # the bound that the errors push it past, or NaN


def _influences(runs: Windows, solutions: Array) -> Array:
    """J times each solution, as (rows of the segments, outputs, solutions), with zero where nothing was measured."""
    problem, done = runs.problem, 0
    shared, local = (
        solutions[: problem.n_shared],
        solutions[problem.n_shared :].reshape(-1, problem.n_local, solutions.shape[1]),
    )
    rows = np.empty((len(problem.errors), solutions.shape[1]))
    for block in problem.jacobian(problem.start):
        own = slice(done, done := done + len(block))
        rows[own] = block[:, : problem.n_shared] @ shared + np.einsum(
            "rl,rls->rs", block[:, problem.n_shared :], local[problem.groups[own]]
        )
    return _on_the_grid(runs, rows)


def _on_the_grid(runs: Windows, values: Array) -> Array:
    cells = runs.problem.errors.cells
    rows, places = np.unique(cells.rows, return_inverse=True)
    grid = np.zeros((len(rows), len(runs.data.outputs), *values.shape[1:]))
    grid[places, cells.outputs] = values
    return grid


def _parzen(x: Array) -> Array:
    """SciPy has it, in a module that takes a second to import."""
    return np.where(x < 0.5, 1 - 6 * x**2 * (1 - x), 2 * (1 - x) ** 3)


def sandwich(influences: Array, residuals: Array, measured: Array) -> Array:
    """g' S g for each g. S is estimated lag by lag under a Parzen window, and never credits less than white noise."""
    lags = int(np.clip(_LAG_SHARE * len(residuals), 1, _LONGEST_LAG))
    size = fft.next_fast_len(len(residuals) + 2 * lags + 1, real=True)
    window = np.roll(np.pad(_parzen(np.abs(np.linspace(-1, 1, 2 * lags + 1))), (0, size - 2 * lags - 1)), -lags)[
        :, None
    ]
    spectra, errors, counts = (fft.rfft(each, size, axis=0) for each in (influences, residuals, measured))
    coloured = np.zeros(influences.shape[2])
    for output in range(residuals.shape[1]):
        products, pairs = (fft.irfft(each[:, [output]] * each.conj(), size, axis=0) for each in (errors, counts))
        covariances = window * products / np.maximum(pairs, 1.0)
        filtered = fft.irfft(np.einsum("fo,fos->fs", fft.rfft(covariances, axis=0), spectra), size, axis=0)
        coloured += (filtered[: len(residuals)] * influences[:, output]).sum(axis=0)
    variances = (residuals**2).sum(axis=0) / measured.sum(axis=0).clip(1)
    return np.maximum(coloured, variances @ (influences**2).sum(axis=0))


class _Linearised(NamedTuple):
    residuals: Array
    equations: NormalEquations
    prior: Array  # on the networks' weights alone
    solutions: Array  # for each of the physics, its column of the inverse


def _linearised(runs: Windows) -> _Linearised:
    problem, parameters, physics = runs.problem, runs.candidate.parameters, np.flatnonzero(runs.form.is_physics)
    problem.errors.balance(parameters, runs.starts)
    problem.curvature_weights = np.empty(0)
    residuals = problem.errors.residuals(parameters, runs.starts)
    equations = NormalEquations(problem, problem.start, residuals)
    diagonal, prior = equations.diagonal(), Prior(runs.candidate, problem, trusts_history=False).precision(residuals)
    prior[physics] = prior[problem.n_shared :] = 0.0
    factor = Factor(equations, prior + _RIDGE * np.where(diagonal > 0, diagonal, 1.0))
    solutions = np.column_stack([factor.solve(np.eye(1, len(prior), at)[0]) for at in physics.tolist()])
    return _Linearised(residuals, equations, prior, solutions)


def white_errors(runs: Windows) -> Array:
    """The standard errors of the physics' coordinates, were the residuals white."""
    found = _linearised(runs)
    return np.sqrt(np.mean(found.residuals**2) * found.solutions[np.flatnonzero(runs.form.is_physics)].diagonal())


def uncertainty(runs: Windows) -> Uncertainty:
    problem, form, parameters = runs.problem, runs.form, runs.candidate.parameters
    residuals, equations, prior, solutions = _linearised(runs)
    physics, diagonal = np.flatnonzero(form.is_physics), equations.diagonal()
    grids = _on_the_grid(runs, residuals), _on_the_grid(runs, np.ones(len(residuals)))
    freedom = len(residuals) / max(len(residuals) - len(physics) - (len(prior) - problem.n_shared), 1)
    variances = freedom * sandwich(_influences(runs, solutions), *grids) + np.mean(residuals**2) * (
        prior @ solutions**2
    )

    chart, inverse = form.setting.chart, solutions[physics]
    values, slopes = chart.values(parameters[physics]), chart.slopes(parameters[physics])
    inflation = inverse.diagonal() * diagonal[physics]
    std = np.where((inflation > _SINGULAR) | (diagonal[physics] == 0), np.inf, slopes * np.sqrt(variances))
    sizes = np.maximum(np.abs(values), np.where(chart.guesses == 0, chart.sizes, 0.0))
    is_open = np.isinf(std) | ((std > _OPEN * sizes) & (inflation > _INFLATED))
    unbounded = values - slopes * ((equations.gradient + prior * problem.start) @ solutions)
    nearest = np.where(values - chart.lower < chart.upper - values, chart.lower, chart.upper)
    is_beyond = ((unbounded - nearest) * (values - nearest) <= 0) & (np.abs(values - nearest) < 2 * std) & ~is_open
    return Uncertainty(std, _groups(inverse, is_open), np.where(is_beyond, nearest, np.nan))


def _groups(covariance: Array, is_open: Mask) -> list[list[int]]:
    """The open parameters, in groups that can make up for each other."""
    spreads = np.sqrt(np.abs(covariance.diagonal()))
    correlations = np.abs(covariance) / np.outer(spreads, spreads)
    linked = (correlations > _TOGETHER) & np.outer(is_open, is_open)
    labels = connected_components(linked, directed=False)[1]
    return [np.flatnonzero(labels == label).tolist() for label in dict.fromkeys(labels[is_open])]
