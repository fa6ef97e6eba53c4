"""Turning errors into innovations, with the Kalman filter of a disturbance model.

The filter is linear, so a Jacobian's rows pass through it as the errors do. Divided by their own spreads,
the innovations have the exact Gaussian likelihood as their sum of squares, gaps and unknown offsets included:
this is generalised least squares, or the prediction-error method for a Box-Jenkins model (Ljung, 1999).
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numba
import numpy as np

from freerun.arrays import Array, Indices, Mask, rows_of
from freerun.engine.segments import Segments
from freerun.engine.simd import address, ahead
from freerun.jit import inlined, kernel, reads, writes
from freerun.models.disturbance import Disturbance

_FINEST_DETAIL = 1e-3  # of an output's spread


class Cells(NamedTuple):
    """The measurements that segments score, row by row."""

    rows: Indices
    outputs: Indices
    segments: Indices

    @classmethod
    def of(cls, segments: Segments, y: Array) -> Cells:
        n_outputs = y.shape[1]
        cells = rows_of(segments.scored_spans * n_outputs)
        owners = np.repeat(np.arange(len(segments)), (segments.end - segments.scored) * n_outputs)
        measured = ~np.isnan(y.ravel()[cells])
        return cls(*np.divmod(cells[measured], n_outputs), owners[measured])

    def waits(self) -> Indices:
        """For each cell, count the rows since its output's last, or 0 for the first of a segment."""
        waits = np.zeros(len(self.rows), dtype=np.int64)
        for output in np.unique(self.outputs):
            own = np.flatnonzero(self.outputs == output)
            waits[own[1:]] = np.diff(self.rows[own]) * (np.diff(self.segments[own]) == 0)
        return waits


@inlined
def _multiply(matrix: Array, source: Array, target: Array, order: int, width: int) -> None:
    """target = matrix @ source, for flat arrays with `order` rows."""
    for row in range(order):
        own = ahead(target, row * width)
        for column in range(width):
            own[column] = 0.0
        for inner in range(order):
            factor, other = matrix[row * order + inner], ahead(source, inner * width)
            for column in range(width if factor else 0):
                own[column] += factor * other[column]


@kernel(
    reads("float64", 3), reads("float64", 3), reads("float64", 3), reads("float64"), reads("int64"), reads("int64"),
    writes("float64", 2), writes("float64"), writes("float64", 3),
)  # fmt: skip
def _riccati(
    transition: Array, process: Array, initial: Array, sensor: Array, outputs: Indices, waits: Indices,
    gains: Array, variances: Array, covariances: Array,
) -> None:  # fmt: skip
    """Fill in each cell's gain and its innovation's variance. `covariances` has a spare matrix at its end."""
    order = transition.shape[1]
    size = order * order
    spare = ahead(address(covariances), sensor.shape[0] * size)
    for cell in range(outputs.shape[0]):
        at = outputs[cell] * size
        own, matrix = ahead(address(covariances), at), ahead(address(transition), at)
        for element in range(0 if waits[cell] else size):
            own[element] = address(initial)[at + element]
        for _ in range(waits[cell]):
            _multiply(matrix, own, spare, order, order)
            for row in range(order):
                for column in range(row + 1):
                    value = address(process)[at + row * order + column]
                    for inner in range(order):
                        value += spare[row * order + inner] * matrix[column * order + inner]
                    own[row * order + column] = own[column * order + row] = value
        variances[cell] = variance = max(own[0], 0.0) + sensor[outputs[cell]]
        gain = ahead(address(gains), cell * order)
        for row in range(order):
            gain[row] = own[row] / variance
        for row in range(order):
            for column in range(order):
                own[row * order + column] -= gain[row] * gain[column] * variance


@kernel(
    reads("float64", 3), reads("int64"), reads("int64"), reads("float64", 2), reads("float64"), numba.int64,
    writes("float64", 2), writes("float64", 3),
)  # fmt: skip
def _filter(
    transition: Array, outputs: Indices, waits: Indices, gains: Array, weights: Array, first_cell: int,
    block: Array, states: Array,
) -> None:  # fmt: skip
    """Replace each row of `block` by its weighted innovation. `states` has a spare one at its end."""
    order, width = transition.shape[1], block.shape[1]
    size = order * width
    spare = ahead(address(states), transition.shape[0] * size)
    for row in range(block.shape[0]):
        cell, values = first_cell + row, ahead(address(block), row * width)
        own, matrix = ahead(address(states), outputs[cell] * size), ahead(address(transition), outputs[cell] * order**2)
        if waits[cell] == 0:
            for element in range(size):
                spare[element] = 0.0
        for wait in range(waits[cell]):
            for element in range(size if wait else 0):
                own[element] = spare[element]
            _multiply(matrix, own, spare, order, width)
        for column in range(width):
            values[column] -= spare[column]
        for state in range(order):
            gain, source, target = gains[cell, state], ahead(spare, state * width), ahead(own, state * width)
            for column in range(width):
                target[column] = source[column] + gain * values[column]
        weight = weights[cell]
        for column in range(width):
            values[column] *= weight


class Whitener:
    """The filter for one pattern of measurements. Innovations are scaled to their output's usual one."""

    def __init__(self, disturbance: Disturbance, cells: Cells, waits: Indices | None = None) -> None:
        self._transition, self._outputs = disturbance.transition, cells.outputs
        self._waits = cells.waits() if waits is None else waits
        self._gains, self.variances = np.empty((len(cells.rows), disturbance.order)), np.empty(len(cells.rows))
        matrices = disturbance.transition, disturbance.process, disturbance.initial, disturbance.sensor
        covariances = np.empty((disturbance.n_outputs + 1, disturbance.order, disturbance.order))
        _riccati(*matrices, self._outputs, self._waits, self._gains, self.variances, covariances)
        least = np.full(disturbance.n_outputs, np.inf)
        np.minimum.at(least, self._outputs, self.variances)
        self._weights = np.sqrt(least[self._outputs] / self.variances)

    @classmethod
    def for_a_plant(cls, disturbance: Disturbance, cells: Cells) -> Whitener:
        """Behind a very precise sensor, innovations are all fast detail, and say little of how a plant model runs."""
        return cls(replace(disturbance, sensor=disturbance.sensor.clip(_FINEST_DETAIL**2)), cells)

    def rows(self, blocks: Iterable[Array]) -> Iterator[Array]:
        """Filters consecutive blocks of rows in place."""
        done, states = 0, None
        for block in blocks:
            if done + len(block) > len(self._outputs):
                raise IndexError("there are more rows than measurements")
            if states is None:
                states = np.zeros((len(self._transition) + 1, self._transition.shape[1], block.shape[1]))
            _filter(self._transition, self._outputs, self._waits, self._gains, self._weights, done, block, states)
            done += len(block)
            yield block

    def innovations(self, errors: Array) -> Array:
        return next(self.rows([errors[:, None].copy()]))[:, 0]

    def forecast_errors(self, errors: Array, seen: Mask) -> Array:
        """What is left of the errors after the disturbance's forecast from the `seen` ones before."""
        left, states = errors[:, None].copy(), np.zeros((len(self._transition) + 1, self._transition.shape[1], 1))
        gains = self._gains * seen[:, None]
        _filter(self._transition, self._outputs, self._waits, gains, np.ones(len(errors)), 0, left, states)
        return left[:, 0]
