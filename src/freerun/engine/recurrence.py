"""The recurrence of wired networks, behind simulation, prediction, stepping and every training objective."""

import numba

from freerun.arrays import Array, Indices
from freerun.engine.network import (
    SLACK,
    Net,
    Pointer,
    advance,
    correct,
    following,
    input_heads,
    step,
    unpack,
    whole_vectors,
)
from freerun.engine.observer import advance_disturbance, correct_on_schedule, disturbed, round_counts
from freerun.engine.runnable import Flags
from freerun.engine.simd import LANES, address, ahead, splat, store
from freerun.jit import inlined, kernel, reads, writes


@inlined
def _copy_state(net: Net, window: Pointer, tail: Pointer, state: Pointer) -> None:
    for at in range(net.state_size):
        state[at] = window[net.state_slots[at]]
    for at in range(net.tail_size):
        state[net.state_size + at] = tail[at]


@kernel(
    reads("int64"), reads("float64"), reads("float64", 2), reads("float64", 2), reads("float64", 2),
    reads("int64", 2), writes("float64", 2), writes("float64", 2), writes("uint8"), writes("float64", 2),
    writes("float64"),
)  # fmt: skip
def run_segments(
    plans: Indices, values: Array, scaling: Array, u: Array, y: Array, segments: Indices,
    states: Array, out: Array, flags: Flags, trace: Array, scratch: Array,
) -> int:  # fmt: skip
    n_inputs, n_outputs, state_size = u.shape[1], out.shape[1], states.shape[1]
    offset, scale = address(scaling), ahead(address(scaling), scaling.shape[1])
    plan, numbers, tape = ahead(address(plans), 1), address(values), address(scratch)
    inputs, measured, result, row_flags = address(u), address(y), address(out), address(flags)
    state_start, seen, n_members = 0, 0, plans[0]
    for member in range(n_members):
        net = unpack(plan, numbers)
        heads = input_heads(net)
        work = ahead(tape, whole_vectors(2 * net.window_size + SLACK))
        store(work, net.n_taps & -LANES, splat(0.0))
        room = ahead(tape, scratch.shape[0] - net.disturbance_order)  # beyond every layer
        traced = ahead(address(trace), state_start)
        for segment in range(segments.shape[0]):
            bounds = ahead(address(segments), 4 * segment)
            scored, free = bounds[1], bounds[2]
            state = ahead(address(states), segment * state_size + state_start)
            base = SLACK + net.window_size
            for at in range(net.state_size):
                tape[base + net.state_slots[at]] = state[at]
            tail = ahead(state, net.state_size)
            round_counts(net, tail)
            for row in range(bounds[0], bounds[3]):
                window = ahead(tape, base)
                if trace.shape[0]:
                    _copy_state(net, window, tail, traced)
                    traced = ahead(traced, state_size)
                for i in range(n_inputs):
                    window[heads[i]] = (inputs[row * n_inputs + i] - offset[i]) / scale[i]
                flag = step(net, window, work)
                advance_disturbance(net, tail, room)
                if row >= scored:
                    row_flags[row] = flag | (row_flags[row] if member else 0)
                    seen |= flag
                for j in range(n_outputs if row >= scored else 0):
                    at, channel = row * n_outputs + j, n_inputs + j
                    value = disturbed(net, window, tail, j) + (result[at] if member else 0.0)
                    if member == n_members - 1:
                        value = offset[channel] + value * scale[channel] / n_members
                    result[at] = value
                for j in range(n_outputs if row < free else 0):
                    value = (measured[row * n_outputs + j] - offset[n_inputs + j]) / scale[n_inputs + j]
                    if value == value and net.n_gains:
                        correct_on_schedule(net, window, tail, j, value)
                    elif value == value:
                        correct(net, window, j, value)
                base = advance(tape, base, net.window_size, 1)
            _copy_state(net, ahead(tape, base), tail, state)
        state_start += net.state_size + net.tail_size
        plan, numbers = following(net)
    return seen


@kernel(reads("int64", 2), numba.int64, numba.int64)
def within(segments: Indices, n_rows: int, n_measured: int) -> bool:
    for at in range(segments.shape[0]):
        first, free, end = segments[at, 0], segments[at, 2], segments[at, 3]
        if first < 0 or end > n_rows or min(free, end) > n_measured:
            return False
    return True
