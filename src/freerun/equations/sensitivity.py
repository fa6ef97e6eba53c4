"""The exact derivatives of a free run's outputs, by the system's numbers and by the states that it starts from."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from freerun.arrays import Array, Indices
from freerun.engine.segments import Segments
from freerun.engine.simd import address, ahead
from freerun.equations.program import Program
from freerun.equations.sample import Plant, Pointer, copy, integrate, observe, seed_tangents, take_inputs, unpack
from freerun.jit import inlined, kernel, reads, writes

_FLUSH_EVERY, _NEGLIGIBLE = 64, 1e-150  # a start's fading effect would end in subnormal numbers, which are slow


class Columns(NamedTuple):
    """The Jacobian has a column for each of `numbers`, and then those that the starting states go to."""

    numbers: tuple[int, ...]
    number_scales: Array
    state_places: Indices  # by segment and state: the column, or -1 for none
    state_scales: Array  # by segment and state
    output_weights: Array
    width: int


@inlined
def _write_row(
    tangent: Pointer, weight: float, scales: Array, places: Pointer, state_scales: Pointer, n_states: int,
    row: Pointer, width: int,
) -> None:  # fmt: skip
    count = scales.shape[0]
    for column in range(count):
        row[column] = weight * scales[column] * tangent[column]
    for column in range(count, width):
        row[column] = 0.0
    for state in range(n_states):
        if places[state] >= 0:
            row[places[state]] = weight * state_scales[state] * tangent[count + state]


@inlined
def _flush(plant: Plant) -> None:
    for at in range(plant.n_states * plant.width):
        if abs(plant.tangents[at]) < _NEGLIGIBLE:
            plant.tangents[at] = 0.0


@kernel(
    reads("int64"), reads("float64"), reads("float64", 2), reads("float64", 2), reads("int64", 2), reads("float64"),
    reads("int64", 2), reads("float64", 2), reads("float64"), writes("int64"), writes("float64", 2),
    writes("float64", 2), writes("float64"),
)  # fmt: skip
def _fill_block(
    plan: Indices, values: Array, u: Array, y: Array, bounds: Indices, scales: Array, places: Indices,
    state_scales: Array, weights: Array, cursor: Indices, states: Array, block: Array, work: Array,
) -> int:  # fmt: skip
    """Goes on from `cursor`, a segment and the rows done of it, until the block is full. Returns the rows filled."""
    plant = unpack(address(plan), address(values), address(work))
    n_states, width, filled = plant.n_states, block.shape[1], 0
    for segment in range(cursor[0], bounds.shape[0]):
        first, scored, end = bounds[segment, 0], bounds[segment, 1], bounds[segment, 3]
        state = ahead(address(states), segment * states.shape[1])
        own_places, own_scales = (
            ahead(address(places), segment * n_states),
            ahead(address(state_scales), segment * n_states),
        )
        if not cursor[1]:
            copy(state, plant.arguments, n_states)
            seed_tangents(plant, scales.shape[0])
        for row in range(first + cursor[1], end):
            if filled + plant.n_outputs > block.shape[0]:
                cursor[0], cursor[1] = segment, row - first
                return filled
            take_inputs(plant, state, ahead(address(u), row * plant.n_inputs))
            integrate(plant, state, plant.linear_substep)
            if row % _FLUSH_EVERY == 0:
                _flush(plant)
            observe(plant, plant.linear_outputs)
            for output in range(plant.n_outputs if row >= scored else 0):
                if not math.isnan(y[row, output]):
                    tangent, target = (
                        ahead(plant.y_tangents, output * plant.width),
                        ahead(address(block), filled * width),
                    )
                    _write_row(tangent, weights[output], scales, own_places, own_scales, n_states, target, width)
                    filled += 1
        cursor[1] = 0
    cursor[0] = bounds.shape[0]
    return filled


def jacobian_blocks(
    program: Program, u: Array, y: Array, segments: Segments, states: Array, columns: Columns, block_rows: int,
    storage: Array | None = None,
) -> Iterator[Array]:  # fmt: skip
    """A row for each scored measurement. Without `storage`, each block overwrites the last."""
    program.check_shapes(u, y, segments, states)
    system = program.integrator.system
    if (
        len(y) < len(u)
        or (segments.free > segments.first).any()
        or not columns.state_places.shape == columns.state_scales.shape == (len(segments), system.n_states)
        or max(columns.state_places.max(initial=-1) + 1, len(columns.number_scales)) > columns.width
    ):
        raise IndexError("the segments are no free runs, or the columns do not fit them")
    plan = program.plan(tuple(program.integrator.first_number + number for number in columns.numbers))
    weights = columns.output_weights / program.units[1, system.n_inputs :]
    given = plan.counts, program.values, u, y, segments.bounds, *columns[1:4], weights
    cursor, states, work = np.zeros(2, dtype=np.int64), np.array(states, order="C"), np.zeros(plan.work_size)
    size, used = block_rows * columns.width, 0
    room = np.empty(size) if storage is None else storage
    while cursor[0] < len(segments):
        block = room[used : used + size].reshape(block_rows, columns.width)
        filled = _fill_block(*given, cursor, states, block, work)
        used += 0 if storage is None else filled * columns.width
        if filled:
            yield block[:filled]
