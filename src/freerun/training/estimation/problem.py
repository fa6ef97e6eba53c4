"""A candidate's least-squares problem: the errors on the data, and then its penalties, as residual blocks."""

from __future__ import annotations

import mmap
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from freerun.arrays import Array, Indices
from freerun.engine.segments import Segments
from freerun.models.disturbance import Disturbance
from freerun.optim.gram import SINGLE_PRECISION_FROM
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Candidate, Form, Penalty, block_rows
from freerun.training.estimation.whitening import Cells, Whitener

KEPT_JACOBIAN_BYTES = 96 * 2**20  # a larger Jacobian exists only one block at a time
ROWS_PER_PARAMETER = 40
_FEWEST_SAMPLED = 8000
_MAPPED_FROM = 2**20


def sampling_step(rows: int, columns: int) -> int:
    """J'J is estimated from one row in this many. The gradient always uses them all."""
    per_parameter = min(max(ROWS_PER_PARAMETER * 600 / max(columns, 1), 5), ROWS_PER_PARAMETER)  # a row costs columns^2
    if columns > SINGLE_PRECISION_FROM:  # curvature is then most of an iteration, and rough anyway
        per_parameter = max(per_parameter / 2, 5)
    return max(1, round(rows / max(_FEWEST_SAMPLED, per_parameter * columns)))


def rms(residuals: Array) -> float:
    return float(np.sqrt(residuals @ residuals / max(len(residuals), 1)))


def _returnable(count: int) -> Array:
    """Memory that goes back to the system when freed. The allocator would keep a thread's largest, for each thread."""
    return np.frombuffer(mmap.mmap(-1, 8 * count)) if count > _MAPPED_FROM else np.empty(count)


class OutputErrors:
    """A residual for each scored measurement, whitened if there is a disturbance."""

    def __init__(self, form: Form, data: Dataset, segments: Segments, disturbance: Disturbance | None = None) -> None:
        self.form, self.data, self.segments = form, data, segments
        self.cells = Cells.of(segments, data.y)
        self._places = self.cells.rows * data.y.shape[1] + self.cells.outputs
        self._targets = data.y.ravel()[self._places]
        self._whitener = Whitener.for_a_plant(disturbance, self.cells) if disturbance else None
        self._output_weights, self._weights = np.ones(data.y.shape[1]), np.ones(1)

    def __len__(self) -> int:
        return len(self._places)

    def residuals(self, parameters: Array, states: Array) -> Array:
        outputs = self.form.program(parameters).run(self.data.u, self.data.y, self.segments, states).y
        errors = (outputs.ravel()[self._places] - self._targets) * self._weights
        return self._whitener.innovations(errors) if self._whitener else errors

    def jacobian(
        self, parameters: Array, states: Array, free: Indices, fitted: Indices, storage: Array | None
    ) -> Iterable[Array]:
        arguments = self.data, self.segments, states, free, fitted, self._output_weights, storage
        blocks = self.form.jacobian(parameters, *arguments)
        return self._whitener.rows(blocks) if self._whitener else blocks

    def balance(self, parameters: Array, states: Array) -> None:
        """Weight the outputs so that the cost follows the sum of their RMS errors, not the worst alone."""
        count, outputs = len(self._output_weights), self.cells.outputs
        if count > 1:
            squares = np.bincount(outputs, self.residuals(parameters, states) ** 2, count)
            variances = squares / np.bincount(outputs, None, count).clip(1)
            weights = (variances / (variances.max() + 1e-300) + 1e-4) ** -0.25
            self._output_weights = weights / weights.mean()
            self._weights = self._output_weights[outputs]


class Problem:
    """x holds the `free` parameters, and then the `fitted` positions of each segment's starting state."""

    def __init__(
        self, candidate: Candidate, errors: OutputErrors, states: Array, free: Indices, fitted: Indices,
        penalties: Sequence[Penalty] = (),
    ) -> None:  # fmt: skip
        self.errors, self.free, self.fitted, self._penalties = errors, free, fitted, penalties
        self._parameters, self._states = candidate.parameters, states
        self._penalty_weights = [0.0] * len(penalties)
        self.n_shared, self.n_local = len(free), len(fitted)
        self.start = np.concatenate([candidate.parameters[free], states[:, fitted].ravel()])
        penalty_rows = sum(penalty.size for penalty in penalties)
        self.groups = np.concatenate([errors.cells.segments, np.zeros(penalty_rows)]).astype(np.int32)
        width = self.n_shared + self.n_local
        self.keeps_jacobian = 8 * len(errors) * width <= KEPT_JACOBIAN_BYTES
        self._storage = _returnable((len(errors) + block_rows(width) + 8) * width) if self.keeps_jacobian else None
        self.curvature_weights = self._sampled_rows(penalty_rows)

    def _sampled_rows(self, penalty_rows: int) -> Array:
        segments = self.errors.cells.segments
        step = sampling_step(len(segments), self.n_shared)
        if step == 1:
            return np.empty(0)
        weights = step * (np.random.default_rng(0).random(len(segments)) * step < 1.0)
        if self.n_local:  # a segment's first rows are all that tell of its starting state
            place = np.arange(len(weights)) - np.searchsorted(segments, segments)
            weights[place < 10 * self.n_local + 20] = 1
        return np.concatenate([weights, np.ones(penalty_rows)])

    def unpack(self, x: Array) -> tuple[Array, Array]:
        parameters, states = self._parameters.copy(), self._states.copy()
        parameters[self.free] = x[: self.n_shared]
        states[:, self.fitted] = x[self.n_shared :].reshape(len(states), -1)
        return parameters, states

    def residuals(self, x: Array) -> Array | None:
        parameters, states = self.unpack(x)
        penalties = self._penalty_residuals(parameters)
        return None if penalties is None else np.concatenate([self.errors.residuals(parameters, states), *penalties])

    def _penalty_residuals(self, parameters: Array) -> list[Array] | None:
        blocks = []
        for penalty, weight in zip(self._penalties, self._penalty_weights, strict=True):
            if (residuals := penalty.residuals(parameters)) is None:
                return None
            blocks.append(weight * residuals)
        return blocks

    def reweigh(self, x: Array, residuals: Array) -> Array:
        """Set the penalties' weights for the present errors. Returns the new residuals."""
        errors = residuals[: len(self.errors)]
        self._penalty_weights = [penalty.weight(float(np.sqrt(errors @ errors))) for penalty in self._penalties]
        return np.concatenate([errors, *(self._penalty_residuals(self.unpack(x)[0]) or ())])

    def jacobian(self, x: Array) -> Iterator[Array]:
        parameters, states = self.unpack(x)
        yield from self.errors.jacobian(parameters, states, self.free, self.fitted, self._storage)
        for penalty, weight in zip(self._penalties, self._penalty_weights, strict=True):
            rows = np.zeros((penalty.size, self.n_shared + self.n_local))
            rows[:, : self.n_shared] = weight * penalty.jacobian(parameters)[:, self.free]
            yield rows
