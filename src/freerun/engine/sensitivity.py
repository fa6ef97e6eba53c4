"""Exact Jacobians of the recurrence, by forward sensitivities (real-time recurrent learning).

Let S[v] be the derivative of a signal value v by the parameters. For each value that the network computes,

    S[v] = (dv/dparameters with the taps held still) + sum over fed-back taps t of (dv/dt) S[t],

and S[v] = 0 while v sits on a limit. Taking in a measurement of output j, with residual e and gain K, gives
S[e] = -S[j], then S[x_i] += K_ij S[e] (plus e, in K_ij's own column) for each hidden state, and S[j] = 0.
The S rows of all fed-back values sit in a ring that ages in step with the window.

A Jacobian's columns are the leading parameters and then chosen elements of each segment's starting state.
Weights on the taps may be expressed in another `basis`: their columns then hold basis @ taps.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numba
import numpy as np

from freerun.arrays import Array, Indices
from freerun.engine.network import (
    SLACK,
    Net,
    Pointer,
    advance,
    correct,
    input_heads,
    products,
    step,
    unpack,
    whole_vectors,
)
from freerun.engine.program import Program
from freerun.engine.segments import Segments
from freerun.engine.simd import LANES, address, ahead, aligned_zeros, first, load, padded, splat, store, total
from freerun.jit import inlined, kernel, reads, writes

_STRIP = 4 * LANES  # columns that the recursion keeps in registers
_NEGLIGIBLE = 1e-40  # decaying sensitivities are cut off here, long before they turn denormal and slow


class Columns(NamedTuple):
    """What a Jacobian is taken with respect to, and how its rows are weighted."""

    n_parameters: int  # the weights alone, or the gain too
    start_positions: Indices  # in the state vector
    basis: Array  # (taps, taps), or empty for the taps themselves
    output_weights: Array


@inlined
def _scaled(target: Pointer, source: Pointer, factor: float, count: int) -> None:
    """May write up to a vector past `count`, so rows are filled from left to right."""
    at = 0
    while at < count:
        store(target, at, load(source, at) * splat(factor))
        at += LANES


@inlined
def clear(target: Pointer, count: int) -> None:
    at = 0
    while at < count:
        store(target, at, splat(0.0))
        at += LANES


@inlined
def backpropagate(net: Net, signal: int, work: Pointer, deltas: Pointer) -> Pointer:
    """Derivatives of one computed signal by each unit's sum, laid out like `work`. Returns its weights."""
    weights, at, fan_in = net.weights, 0, net.n_taps
    for layer in range(net.n_layers):
        weights = ahead(weights, (fan_in + 1) * net.widths[layer])
        at, fan_in = at + whole_vectors(fan_in), net.widths[layer]
    last = fan_in if net.n_layers else 0
    own = ahead(weights, signal * (1 + last + net.n_taps * net.bypass))
    _scaled(ahead(deltas, at), ahead(own, 1), 1.0, last)
    for layer in range(net.n_layers - 1, -1, -1):
        units, middle = net.widths[layer], splat(0.5 * net.logistic[layer])
        peak = splat(0.25 if net.logistic[layer] else 1.0)
        for unit in range(0, units, LANES):
            centred = load(work, at + unit) - middle
            delta = load(deltas, at + unit) * (peak - centred * centred)
            store(deltas, at + unit, first(delta, units - unit))
        if layer:
            fan_in, above = net.widths[layer - 1], ahead(deltas, at)
            weights, at = ahead(weights, -(fan_in + 1) * units), at - whole_vectors(fan_in)
            for unit in range(fan_in):
                deltas[at + unit] = total(products(ahead(weights, (unit + 1) * units), above, units, splat(0.0)))
    return own


@inlined
def _direct(
    net: Net, signal: int, work: Pointer, features: Pointer, deltas: Pointer, row: Pointer, stride: int
) -> None:
    """Derivatives of one computed signal by the weights, with the taps held still."""
    source, fan_in, at, column = features, net.n_taps, 0, 0
    for layer in range(net.n_layers):
        units = net.widths[layer]
        at += whole_vectors(fan_in)
        for term in range(fan_in + 1):
            _scaled(ahead(row, column), ahead(deltas, at), source[term - 1] if term else 1.0, units)
            column += units
        source, fan_in = ahead(work, at), units
    last, direct = (fan_in if net.n_layers else 0), net.n_taps * net.bypass
    clear(ahead(row, column), stride - LANES - column)
    own = ahead(row, column + signal * (1 + last + direct))
    own[0] = 1.0
    _scaled(ahead(own, 1), source, 1.0, last)
    _scaled(ahead(own, 1 + last), features, 1.0, direct)


@inlined
def _slope(net: Net, tap: int, own: Pointer, deltas: Pointer) -> float:
    """The derivative of a computed signal by one tap, after `backpropagate`."""
    units, last = (net.widths[0], net.widths[net.n_layers - 1]) if net.n_layers else (0, 0)
    weights, above = ahead(net.weights, (tap + 1) * units), ahead(deltas, whole_vectors(net.n_taps))
    return total(products(weights, above, units, splat(0.0))) + (own[1 + last + tap] if net.bypass else 0.0)


@inlined
def _recur(
    ring: Pointer, targets: Pointer, n_targets: int, sources: Pointer, n_sources: int, slopes: Pointer, width: int
) -> None:
    """Add slopes @ sources to the targets."""
    for column in range(0, width, _STRIP):
        for target in range(n_targets):
            row, own = ahead(ring, targets[target] + column), ahead(slopes, target * n_sources)
            a, b, c, d = load(row, 0), load(row, LANES), load(row, 2 * LANES), load(row, 3 * LANES)
            for source in range(n_sources):
                past, slope = ahead(ring, sources[source] + column), splat(own[source])
                a, b = a + slope * load(past, 0), b + slope * load(past, LANES)
                c, d = c + slope * load(past, 2 * LANES), d + slope * load(past, 3 * LANES)
            store(row, 0, a)
            store(row, LANES, b)
            store(row, 2 * LANES, c)
            store(row, 3 * LANES, d)


@inlined
def _ring_row(slot: int, turn: int, n_slots: int, stride: int) -> int:
    return (slot + turn - (n_slots if slot + turn >= n_slots else 0)) * stride


@inlined
def _correct_rows(
    net: Net, ring: Pointer, rows: Pointer, output: int, residual: float, n_parameters: int, width: int
) -> None:
    predicted = ahead(ring, rows[output])
    _scaled(ahead(ring, rows[net.n_outputs + net.n_states + output]), predicted, -1.0, width)
    for state in range(net.n_states):
        row, column = ahead(ring, rows[net.n_outputs + state]), net.n_weights + state * net.n_outputs + output
        for at in range(0, width, LANES):
            store(row, at, load(row, at) - splat(net.weights[column]) * load(predicted, at))
        if column < n_parameters:
            row[column] += residual
    clear(predicted, width)


@kernel(
    reads("int64"), reads("float64"), reads("float64", 2), reads("float64", 2), reads("int64", 2),
    reads("float64", 2), numba.int64, reads("int64"), reads("float64", 2), reads("float64"), reads("int64"),
    writes("int64"), writes("float64", 2), writes("float64", 2), writes("float64", 2),
)  # fmt: skip
def _fill(
    plans: Indices, values: Array, u: Array, y: Array, segments: Indices,
    states: Array, n_parameters: int, start_positions: Indices, basis: Array, output_weights: Array, fed: Indices,
    cursor: Indices, buffers: Array, history: Array, block: Array,
) -> int:  # fmt: skip
    """Write rows into `block` until it is full, leave `cursor` where to resume, and return their count."""
    net = unpack(ahead(address(plans), 1), address(values))
    n_computed, n_fed, width = net.n_outputs + net.n_states, fed.shape[0], block.shape[1]
    (n_slots, stride), ring, tape, room = history.shape, address(history), address(buffers), buffers.shape[1]
    work, deltas, slopes = ahead(tape, room), ahead(tape, 2 * room), ahead(tape, 4 * room)
    features = ahead(tape, 3 * room) if basis.shape[0] else work
    segment, done, base, turn = cursor[0], cursor[1], cursor[2], cursor[3]
    rows, sources = ahead(address(cursor), 4), ahead(address(cursor), 4 + n_computed + net.n_outputs)
    filled = 0
    while segment < segments.shape[0] and filled + net.n_outputs <= block.shape[0]:
        bounds = ahead(address(segments), 4 * segment)
        k = bounds[0] + done
        if k >= bounds[3]:
            segment, done = segment + 1, 0
            continue
        if done == 0:
            base, turn = SLACK + net.window_size, 0
            for at in range(net.state_size):
                tape[base + net.state_slots[at]] = address(states)[segment * net.state_size + at]
            clear(ring, n_slots * stride)
            for at in range(start_positions.shape[0]):
                ring[net.state_slots[address(start_positions)[at]] * stride + n_parameters + at] = 1.0
        elif done % 128 == 0:
            for at in range(n_slots * stride):
                ring[at] = ring[at] if abs(ring[at]) > _NEGLIGIBLE else 0.0
        window = ahead(tape, base)
        for i in range(net.n_inputs):
            window[input_heads(net)[i]] = address(u)[k * net.n_inputs + i]
        step(net, window, work)

        for at in range(basis.shape[0]):
            features[at] = total(products(ahead(address(basis), at * basis.shape[1]), work, net.n_taps, splat(0.0)))
        for at in range(n_computed + net.n_outputs):
            rows[at] = _ring_row(net.heads[at], turn, n_slots, stride)
        for at in range(n_fed):
            sources[at] = _ring_row(net.tap_slots[address(fed)[at]], turn, n_slots, stride)
        for signal in range(n_computed):
            own = backpropagate(net, signal, work, deltas)
            _direct(net, signal, work, features, deltas, ahead(ring, rows[signal]), stride)
            for at in range(n_fed):
                slopes[signal * n_fed + at] = _slope(net, address(fed)[at], own, deltas)
        _recur(ring, rows, n_computed, sources, n_fed, slopes, width)
        for at in range(n_computed + net.n_outputs):
            if at >= n_computed or not net.lower[at] < window[net.heads[at]] < net.upper[at]:
                clear(ahead(ring, rows[at]), width)

        for j in range(net.n_outputs):
            measured = address(y)[k * net.n_outputs + j]
            if measured == measured and k >= bounds[1]:
                _scaled(ahead(address(block), filled * width), ahead(ring, rows[j]), output_weights[j], width)
                filled += 1
            if measured == measured and k < bounds[2]:
                _correct_rows(net, ring, rows, j, correct(net, window, j, measured), n_parameters, width)
        base, turn = advance(tape, base, net.window_size, 1), (turn or n_slots) - 1
        done += 1
    cursor[0], cursor[1], cursor[2], cursor[3] = segment, done, base, turn
    return filled


def jacobian_blocks(
    program: Program, u: Array, y: Array, segments: Segments, states: Array, columns: Columns, block_rows: int,
    storage: Array | None = None,
) -> Iterator[Array]:  # fmt: skip
    """The Jacobian of a single network's outputs, on scaled signals: a row for each scored measurement.

    Blocks follow one another in the flat `storage`, which needs a block's room to spare. Without it, each
    block overwrites the last.
    """
    wiring = program.wiring
    program.check_shapes(u, y, segments, states)
    fed = np.array(wiring.columns("output", "state", "residual"), dtype=np.int64)
    width = columns.n_parameters + len(columns.start_positions)
    n_slots = sum(depth + 1 for (source, _), depth in wiring.lines.items() if source != "input")
    room = padded(max(program.tape_size, program.work_size, wiring.n_computed * len(fed)))
    buffers, history = _aligned(5, room), _aligned(n_slots, padded(width, _STRIP) + LANES)
    cursor = np.zeros(4 + wiring.n_computed + wiring.n_outputs + len(fed), dtype=np.int64)
    basis = np.zeros((len(columns.basis), padded(len(columns.basis))))
    basis[:, : len(basis)] = columns.basis
    wanted = columns.n_parameters, columns.start_positions, basis, columns.output_weights
    size = max(block_rows, wiring.n_outputs) * width
    free = np.empty(size + LANES) if storage is None else storage
    while cursor[0] < len(segments):
        if len(free) < size + LANES or len(y) < len(u):
            raise IndexError("the Jacobian's storage or the measurements are too short")
        block = free[:size].reshape(-1, width)
        filled = _fill(
            program.plans, program.values, u, y, segments.bounds, states, *wanted, fed, cursor, buffers, history, block
        )
        if filled:
            yield block[:filled]
        if storage is not None:
            free = free[filled * width :]


def _aligned(rows: int, columns: int) -> Array:
    return aligned_zeros(rows * columns)[: rows * columns].reshape(rows, columns)
