"""Running equations over segments, with an extended Kalman filter where there are measurements to take in.

The filter estimates z, which is the equations' states and then each output's disturbance states. A state vector holds
the plant's state, the disturbance's, and the covariance P of z. With F a step's derivative, and h an output's,

    a step:          P = F P F' + Q
    a measurement:   k = P h / (h' P h + r),    z = z + k (y - predicted),    P = (I - k h') P (I - k h')' + r k k'.

That form of the update, Joseph's, survives a sensor that is far more exact than the prior, even in single precision.
"""

from __future__ import annotations

import math

from freerun.arrays import Array, Indices
from freerun.engine.runnable import DIVERGED, LIMITED, RUNAWAY, Flags
from freerun.engine.simd import address, ahead
from freerun.equations.sample import (
    Plant,
    Pointer,
    between,
    copy,
    in_caller_units,
    integrate,
    observe,
    seed_tangents,
    take_inputs,
    unpack,
)
from freerun.jit import inlined, kernel, reads, writes


@inlined
def _order(plant: Plant) -> int:
    """The number of disturbance states of each output."""
    return max(plant.n_filtered - plant.n_states, 0) // plant.n_outputs


@inlined
def _advance_disturbance(plant: Plant, disturbance: Pointer, order: int) -> None:
    size, first = plant.n_filtered, plant.n_states
    for row in range(size - first):
        own = row - row % order
        plant.spare[row] = 0.0
        for column in range(own, own + order):
            plant.spare[row] += plant.filter[(first + row) * size + first + column] * disturbance[column]
    copy(plant.spare, disturbance, size - first)


@inlined
def _transition_times(plant: Plant, source: Pointer, target: Pointer) -> None:
    """target = F source'."""
    size, n_states = plant.n_filtered, plant.n_states
    for row in range(size):
        own = ahead(target, row * size)
        factors = ahead(plant.tangents, row * plant.width) if row < n_states else ahead(plant.filter, row * size)
        for column in range(size):
            own[column] = 0.0
        for inner in range(n_states if row < n_states else size):
            for column in range(size if factors[inner] else 0):
                own[column] += factors[inner] * source[column * size + inner]


@inlined
def _advance_covariance(plant: Plant, covariance: Pointer) -> None:
    count = plant.n_filtered**2
    _transition_times(plant, covariance, plant.spare)
    _transition_times(plant, plant.spare, covariance)
    for at in range(count):
        covariance[at] += plant.filter[count + at]


@inlined
def _seen(plant: Plant, values: Pointer, stride: int, output: int, order: int) -> float:
    """h' times a row or a column of a matrix."""
    total = values[(plant.n_states + output * order) * stride] if order else 0.0
    for at in range(plant.n_states):
        total += plant.y_tangents[output * plant.width + at] * values[at * stride]
    return total


@inlined
def _correct(plant: Plant, disturbance: Pointer, covariance: Pointer, output: int, measured: float, order: int) -> None:
    size, n_states = plant.n_filtered, plant.n_states
    seed_tangents(plant, 0)
    observe(plant, plant.linear_outputs)
    innovation = measured - plant.y[output] - (disturbance[output * order] if order else 0.0)
    sensor, reach, gain = plant.filter[2 * size * size + output], plant.spare, ahead(plant.spare, size)
    for row in range(size):
        reach[row] = _seen(plant, ahead(covariance, row * size), 1, output, order)
    variance = max(_seen(plant, reach, 1, output, order), 0.0) + sensor
    for row in range(size):
        gain[row] = reach[row] / variance
    for at in range(n_states):
        plant.arguments[at] = between(plant.arguments[at] + gain[at] * innovation, plant.state_bounds, n_states, at)
    for at in range(size - n_states):
        disturbance[at] += gain[n_states + at] * innovation
    for column in range(size):
        for row in range(size):
            covariance[row * size + column] -= reach[row] * gain[column]
        left = _seen(plant, ahead(covariance, column), size, output, order) - sensor * gain[column]
        for row in range(size):
            covariance[row * size + column] -= gain[row] * left


@inlined
def _report(plant: Plant, disturbance: Pointer, order: int, out: Pointer) -> int:
    """Returns the flags. What has diverged is reported as a large number, so that errors stay finite."""
    flags, count = 0, plant.n_outputs
    for output in range(count):
        value = plant.y[output] + (disturbance[output * order] if order else 0.0)
        value = between(between(value, plant.bounds, count, output), plant.limits, count, output)
        if not plant.limits[output] < value < plant.limits[count + output]:
            flags |= LIMITED
        out[output] = in_caller_units(plant, value, output)
        if not abs(out[output]) < RUNAWAY * plant.filter[2 * plant.n_filtered**2 + count + output]:
            flags, out[output] = flags | DIVERGED, RUNAWAY
    return flags


@inlined
def _take_in(plant: Plant, disturbance: Pointer, covariance: Pointer, y: Pointer, order: int) -> None:
    """Without a filter, a measurement replaces the state that it measures."""
    for output in range(plant.n_outputs):
        measured = plant.output_map[output] + y[output] / plant.output_map[plant.n_outputs + output]
        if math.isnan(measured):
            continue
        if plant.n_filtered:
            _correct(plant, disturbance, covariance, output, measured, order)
        elif plant.measured[output] >= 0:
            state = plant.measured[output]
            plant.arguments[state] = between(measured, plant.state_bounds, plant.n_states, state)


@kernel(
    reads("int64"), reads("float64"), reads("float64", 2), reads("float64", 2), reads("int64", 2), reads("int64"),
    writes("float64", 2), writes("float64", 2), writes("uint8"), writes("float64", 2), writes("float64"),
)  # fmt: skip
def run_segments(
    plan: Indices, values: Array, u: Array, y: Array, bounds: Indices, places: Indices,
    states: Array, out: Array, flags: Flags, trace: Array, work: Array,
) -> int:  # fmt: skip
    """Each segment reports to the rows of `out` from its place on. Returns all flags that were raised.

    Once a segment runs freely nothing reads its covariance, so that is left as it was.
    """
    plant = unpack(address(plan), address(values), address(work))
    order, raised, traced = _order(plant), 0, 0
    for segment in range(bounds.shape[0]):
        first, scored, free, end = bounds[segment, 0], bounds[segment, 1], bounds[segment, 2], bounds[segment, 3]
        state = ahead(address(states), segment * states.shape[1])
        disturbance = ahead(state, plant.n_states + 1 + plant.n_lines)
        covariance = ahead(disturbance, order * plant.n_outputs)
        copy(state, plant.arguments, plant.n_states)
        for row in range(first, end):
            if trace.shape[0]:
                copy(plant.arguments, state, plant.n_states)
                copy(state, ahead(address(trace), traced * states.shape[1]), states.shape[1])
                traced += 1
            take_inputs(plant, state, ahead(address(u), row * plant.n_inputs))
            if row < free and plant.n_filtered:
                seed_tangents(plant, 0)
                integrate(plant, state, plant.linear_substep)
                _advance_covariance(plant, covariance)
            else:
                integrate(plant, state, plant.substep)
            if order:
                _advance_disturbance(plant, disturbance, order)
            if row >= scored:
                observe(plant, plant.outputs)
                place = places[segment] + row - scored
                flags[place] = _report(plant, disturbance, order, ahead(address(out), place * plant.n_outputs))
                raised |= flags[place]
            if row < free:
                _take_in(plant, disturbance, covariance, ahead(address(y), row * plant.n_outputs), order)
        copy(plant.arguments, state, plant.n_states)
    return raised
