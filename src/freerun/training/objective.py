"""A candidate's error over a set of segments, as a least-squares problem."""

from __future__ import annotations

import mmap
from collections.abc import Iterable

import numpy as np

from freerun.arrays import Array, Indices
from freerun.engine.segments import Segments
from freerun.engine.sensitivity import Columns, jacobian_blocks
from freerun.training.candidate import Candidate
from freerun.training.dataset import Dataset, rows_of
from freerun.training.stability import SLOWEST_POLE, WATCHED_POLES

KEPT_JACOBIAN_BYTES = 96 * 2**20  # a larger Jacobian exists only one block at a time
ROWS_PER_PARAMETER = 40
_FEWEST_SAMPLED = 8000
_BLOCK_NUMBERS = 2**16  # a block of this size stays in the processor's cache


def sampling_step(rows: int, columns: int) -> int:
    """J'J is estimated from one row in this many. The gradient always uses them all."""
    per_parameter = np.clip(ROWS_PER_PARAMETER * 600 / columns, 5, ROWS_PER_PARAMETER)  # a row costs columns^2
    return max(1, round(rows / max(_FEWEST_SAMPLED, per_parameter * columns)))


def rms(residuals: Array) -> float:
    return float(np.sqrt(residuals @ residuals / len(residuals)))


def _returnable(count: int) -> Array:
    """Memory that goes back to the system when freed. The allocator would keep a thread's largest, for each thread."""
    return np.frombuffer(mmap.mmap(-1, 8 * count)) if count > _BLOCK_NUMBERS * 16 else np.empty(count)


class Objective:
    """x holds the `free` parameters, and then the `fitted` positions of each segment's starting state.

    The last few residuals are a barrier. They grow as the linear path's slowest poles come within the candidate's
    margin of the unit circle, so the optimiser slides along that edge where refusing steps alone would stall it.
    """

    def __init__(
        self, candidate: Candidate, data: Dataset, segments: Indices, states: Array, free: Indices, fitted: Indices
    ) -> None:
        self.form, self.data, self.segments, self.free, self.fitted = (candidate.form, data, segments, free, fitted)
        self._parameters, self._states, wiring = candidate.parameters, states, candidate.wiring
        self.n_shared, self.n_local = len(free), len(fitted)
        self.start = np.concatenate([candidate.parameters[free], states[:, fitted].ravel()])

        n_outputs = wiring.n_outputs
        cells = rows_of(segments[:, [1, 3]] * n_outputs)
        measured = ~np.isnan(data.y.ravel()[cells])
        self._cells, self._targets = cells[measured], data.y.ravel()[cells[measured]]
        self.outputs = self._cells % n_outputs
        counts = (segments[:, 3] - segments[:, 1]) * n_outputs
        self.groups = np.repeat(np.arange(len(segments), dtype=np.int32), counts)[measured]
        self._weights, self._row_weights = np.ones(n_outputs), np.ones(1)

        n_columns = wiring.n_parameters if free[-1] >= wiring.n_weights else wiring.n_weights
        self._n_columns, width = n_columns, n_columns + len(fitted)
        self._picked = None if len(free) == n_columns else np.r_[free, n_columns:width]
        self._block_rows = max(_BLOCK_NUMBERS // width, 512, width)
        self.keeps_jacobian = 8 * len(self._cells) * (len(free) + len(fitted)) <= KEPT_JACOBIAN_BYTES
        kept = self.keeps_jacobian and self._picked is None
        self._storage = _returnable((len(self._cells) + self._block_rows + 8) * width) if kept else None
        self.curvature_weights = self._sampled_rows()
        self._path = self.form.path if candidate.recipe.bounded and candidate.recipe.stable_path else None
        self._pole_margin, self._pole_weight = candidate.pole_margin, 0.0
        self.groups = np.r_[self.groups, np.zeros(WATCHED_POLES, dtype=np.int32)]
        if len(self.curvature_weights):
            self.curvature_weights = np.r_[self.curvature_weights, np.ones(WATCHED_POLES)]

    def _sampled_rows(self) -> Array:
        step = sampling_step(len(self.groups), self.n_shared)
        if step == 1:
            return np.empty(0)
        weights = step * (np.random.default_rng(0).random(len(self.groups)) * step < 1.0)
        if self.n_local:  # a segment's first rows are all that tell of its starting state
            place = np.arange(len(weights)) - np.searchsorted(self.groups, self.groups)
            weights[place < 10 * self.n_local + 20] = 1
        return weights.astype(np.float64)

    def balance(self) -> None:
        """Weight the outputs so that the cost follows the sum of their RMS errors, not the worst alone."""
        if len(self._weights) > 1 and (residuals := self.residuals(self.start)) is not None:
            count = len(self._weights)
            squares = np.bincount(self.outputs, residuals[:-WATCHED_POLES] ** 2, count) / np.bincount(
                self.outputs, None, count
            ).clip(1)
            self._weights = (squares / (squares.max() + 1e-300) + 1e-4) ** -0.25
            self._weights /= self._weights.mean()
            self._row_weights = self._weights[self.outputs]

    def unpack(self, x: Array) -> tuple[Array, Array]:
        parameters, states = self._parameters.copy(), self._states.copy()
        parameters[self.free] = x[: self.n_shared]
        states[:, self.fitted] = x[self.n_shared :].reshape(len(states), -1)
        return parameters, states

    def residuals(self, x: Array) -> Array | None:
        parameters, states = self.unpack(x)
        program = self.form.program(parameters)
        radii = self._path.radii(program.parameters) if self._path else np.zeros(WATCHED_POLES)
        if not radii[0] < SLOWEST_POLE:
            return None
        outputs = program.run(self.data.u, self.data.y, Segments(np.ascontiguousarray(self.segments)), states).y
        misses = (outputs.ravel()[self._cells] - self._targets) * self._row_weights
        return np.concatenate([misses, self._pole_weight * self._intrusion(radii)])

    def _intrusion(self, radii: Array) -> Array:
        return np.maximum(1 - (1 - radii) / self._pole_margin, 0.0)

    def weigh_poles(self, x: Array, residuals: Array) -> Array:
        """Make a pole on the unit circle cost as much as all the present errors. Returns the new residuals."""
        misses = residuals[:-WATCHED_POLES]
        self._pole_weight = float(np.sqrt(misses @ misses))
        radii = self._path.radii(self.form.folded(self.unpack(x)[0])) if self._path else np.zeros(WATCHED_POLES)
        return np.concatenate([misses, self._pole_weight * self._intrusion(radii)])

    def _pole_rows(self, weights: Array) -> Array:
        rows = np.zeros((WATCHED_POLES, self.n_shared + self.n_local))
        if self._path and (active := self._intrusion(self._path.radii(weights)) > 0).any():
            for row, slope, counts in zip(rows, self._path.slopes(weights), active, strict=True):
                bypass = self.form.wiring.parts(slope).bypass
                bypass[:] = bypass @ self.form.basis.T
                row[: self.n_shared] = counts * self._pole_weight / self._pole_margin * slope[self.free]
        return rows

    def jacobian(self, x: Array) -> Iterable[Array]:
        parameters, states = self.unpack(x)
        basis = np.empty((0, 0)) if self.form.plain_basis else self.form.basis
        blocks = jacobian_blocks(
            self.form.program(parameters), self.data.u, self.data.y, Segments(self.segments.copy()), states,
            Columns(self._n_columns, self.fitted, basis, self._weights), self._block_rows, self._storage,
        )  # fmt: skip
        for block in blocks:
            yield block if self._picked is None else np.take(block, self._picked, axis=1)
        yield self._pole_rows(self.form.folded(parameters))
