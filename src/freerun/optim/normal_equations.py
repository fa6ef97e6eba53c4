"""The normal equations of a problem, built a block of rows at a time.

With local parameters, J'J is an arrow: H for the shared ones, a small block D_g for each group, and C_g between
them. The local ones are eliminated (a Schur complement), so the matrix to factor is never larger than H:

    (H - sum C_g' D_g^-1 C_g) dx = b - sum C_g' D_g^-1 b_g,        dx_g = D_g^-1 (b_g - C_g dx).
"""

from typing import Any

import numba
import numpy as np
from scipy.linalg import lapack

from freerun.arrays import Array
from freerun.jit import kernel, reads, writes
from freerun.optim.gram import Gram
from freerun.optim.problem import Problem

_ROWS = reads("float64", 2), reads("int32"), numba.int64, reads("float64")
_VECTORISED: dict[str, Any] = {"fastmath": {"contract", "reassoc"}}


@kernel(*_ROWS, reads("float64"), writes("float64"), **_VECTORISED)
def _add_transposed(block: Array, groups: Any, n_shared: int, values: Array, direction: Array, sums: Array) -> None:
    """Add J'(values - J direction) to `sums`. An empty direction stands for zero."""
    n_local = block.shape[1] - n_shared
    for row in range(block.shape[0]):
        local, value = n_shared + groups[row] * n_local, values[row]
        if direction.shape[0]:
            for column in range(n_shared):
                value -= block[row, column] * direction[column]
            for column in range(n_local):
                value -= block[row, n_shared + column] * direction[local + column]
        for column in range(n_shared):
            sums[column] += block[row, column] * value
        for column in range(n_local):
            sums[local + column] += block[row, n_shared + column] * value


@kernel(*_ROWS, writes("float64", 3), writes("float64", 2), **_VECTORISED)
def _add_borders(block: Array, groups: Any, n_shared: int, weights: Array, borders: Array, sample: Array) -> int:
    """Add each row to its group's [C_g D_g]. Given weights, also copy the sampled rows and count them."""
    count = 0
    for row in range(block.shape[0]):
        weight, group = (weights[row] if weights.shape[0] else 1.0), groups[row]
        if weight == 0:
            continue
        for local in range(borders.shape[1]):
            factor = weight * block[row, n_shared + local]
            if factor != 0:
                for column in range(block.shape[1]):
                    borders[group, local, column] += factor * block[row, column]
        if weights.shape[0]:
            root = np.sqrt(weight)
            for column in range(block.shape[1]):
                sample[count, column] = root * block[row, column]
            count += 1
    return count


class NormalEquations:
    """J'J and J'r at one point."""

    def __init__(self, problem: Problem, x: Array, residuals: Array) -> None:
        self._problem, self._blocks = problem, []
        n_shared, n_local, weights = problem.n_shared, problem.n_local, problem.curvature_weights
        width, start = n_shared + n_local, 0
        self.gradient = np.zeros(len(x))
        self.borders = np.zeros(((len(x) - n_shared) // max(n_local, 1), n_local, width))
        gram, sample, count = Gram(width), np.empty((0, width)), 0
        for block in problem.jacobian(x):
            rows = slice(start, start + len(block))
            start, groups = rows.stop, problem.groups[rows]
            _add_transposed(block, groups, n_shared, residuals[rows], x[:0], self.gradient)
            if len(weights) and len(sample) - count < len(block):
                gram.add(sample[:count])
                sample, count = (sample if len(sample) >= len(block) else np.empty((2 * len(block), width))), 0
            count += _add_borders(block, groups, n_shared, weights[rows], self.borders, sample[count:])
            if not len(weights):
                gram.add(block)
            if problem.keeps_jacobian:
                self._blocks.append((rows, block))
        gram.add(sample[:count])
        self.shared = gram.upper_triangle(n_shared)

    def diagonal(self) -> Array:
        local = self.borders[:, :, self._problem.n_shared :].diagonal(axis1=1, axis2=2)
        return np.concatenate([self.shared.diagonal(), local.ravel()])

    def transposed_misfit(self, values: Array, direction: Array) -> Array:
        """J'(values - J direction), for a problem that keeps its Jacobian."""
        sums = np.zeros(len(direction))
        for rows, block in self._blocks:
            _add_transposed(block, self._problem.groups[rows], self._problem.n_shared, values[rows], direction, sums)
        return sums


class Factor:
    """J'J plus a diagonal, ready to solve with. Raises LinAlgError if that is not positive definite."""

    def __init__(self, equations: NormalEquations, diagonal: Array) -> None:
        self._size = size = len(equations.shared)
        n_groups, n_local, _ = equations.borders.shape
        matrix = equations.shared.copy()
        matrix.ravel()[:: size + 1] += diagonal[:size]
        self._root = self._coupling = None
        if n_groups:
            local = equations.borders[:, :, size:] + diagonal[size:].reshape(-1, n_local, 1) * np.eye(n_local)
            self._root = np.linalg.inv(np.linalg.cholesky(local))
            self._coupling = (self._root @ equations.borders[:, :, :size]).reshape(n_groups * n_local, size)
            matrix -= self._coupling.T @ self._coupling
        self._cholesky: Array
        self._cholesky, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True) if size else (matrix, 0)
        if failed:
            raise np.linalg.LinAlgError("the damped normal equations are not positive definite")

    def solve(self, right: Array) -> Array:
        if self._root is None or self._coupling is None:
            return lapack.dpotrs(self._cholesky, right, lower=True)[0]
        shape = (*self._root.shape[:2], 1)
        local = (self._root @ right[self._size :].reshape(shape)).ravel()
        shared = right[: self._size] - local @ self._coupling
        if self._size:
            shared = lapack.dpotrs(self._cholesky, shared, lower=True)[0]
        local = self._root.transpose(0, 2, 1) @ (local - self._coupling @ shared).reshape(shape)
        return np.concatenate([shared, local.ravel()])

    def variances(self) -> Array:
        """The shared parameters' diagonal of the inverse."""
        root = lapack.dtrtri(self._cholesky, lower=True)[0] if self._size else self._cholesky
        return np.einsum("ij,ij->j", root, root)
