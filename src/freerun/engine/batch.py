"""Many free runs at once, one in each vector lane.

A single run waits on its own last output. Independent runs do not, so this kernel keeps the vector units
busy, and threads share the runs. It has the same window and weights as `network.step`, eight runs wide.
"""

import numba

from freerun.arrays import Array, Indices
from freerun.engine.network import (
    SLACK,
    Net,
    Pointer,
    activate,
    advance,
    following,
    input_heads,
    unpack,
    whole_vectors,
)
from freerun.engine.runnable import DIVERGED, LIMITED, RUNAWAY, Flags
from freerun.engine.simd import LANES, address, ahead, clip, differ, load, splat, store
from freerun.jit import inlined, kernel, reads, writes


@inlined
def _layer(weights: Pointer, source: Pointer, fan_in: int, units: int, logistic: int, out: Pointer) -> None:
    unit = 0
    while unit < units:
        row = ahead(weights, unit)
        a, b, c, d = splat(row[0]), splat(row[1]), splat(row[2]), splat(row[3])
        for at in range(fan_in):
            row, x = ahead(row, units), load(source, at * LANES)
            a, b = a + x * splat(row[0]), b + x * splat(row[1])
            c, d = c + x * splat(row[2]), d + x * splat(row[3])
        store(out, unit * LANES, a)
        store(out, (unit + 1) * LANES, b)
        store(out, (unit + 2) * LANES, c)
        store(out, (unit + 3) * LANES, d)
        unit += 4
    for unit in range(units):
        store(out, unit * LANES, activate(load(out, unit * LANES), logistic))


@inlined
def _step(net: Net, window: Pointer, work: Pointer) -> bool:
    for tap in range(net.n_taps):
        store(work, tap * LANES, load(window, net.tap_slots[tap] * LANES))
    weights, source, fan_in = net.weights, work, net.n_taps
    for layer in range(net.n_layers):
        units, out = net.widths[layer], ahead(source, whole_vectors(fan_in) * LANES)
        _layer(weights, source, fan_in, units, net.logistic[layer], out)
        weights, source, fan_in = ahead(weights, (fan_in + 1) * units), out, units
    last, direct = (fan_in if net.n_layers else 0), net.n_taps * net.bypass
    clipped = False
    for signal in range(net.n_outputs + net.n_states):
        value = splat(weights[0])
        for tap in range(direct):
            value = value + splat(weights[1 + last + tap]) * load(work, tap * LANES)
        for unit in range(last):
            value = value + splat(weights[1 + unit]) * load(source, unit * LANES)
        kept = clip(value, splat(net.lower[signal]), splat(net.upper[signal]))
        clipped |= differ(kept, value)
        store(window, net.heads[signal] * LANES, kept)
        weights = ahead(weights, 1 + last + direct)
    for output in range(net.n_outputs):
        store(window, net.heads[net.n_outputs + net.n_states + output] * LANES, splat(0.0))
    return clipped


@inlined
def _advance_disturbance(net: Net, states: Pointer, room: Pointer) -> None:
    order = net.disturbance_order
    for output in range(net.n_outputs if order else 0):
        own, matrix = ahead(states, output * order * LANES), ahead(net.disturbance, output * order * order)
        for row in range(order):
            value = splat(0.0)
            for column in range(order):
                value = value + splat(matrix[row * order + column]) * load(own, column * LANES)
            store(room, row * LANES, value)
        for row in range(order):
            store(own, row * LANES, load(room, row * LANES))


@inlined
def _flag(net: Net, lane: Pointer) -> int:
    flag = 0
    for signal in range(net.n_outputs + net.n_states):
        value = lane[net.heads[signal] * LANES]
        if not net.lower[signal] < value < net.upper[signal]:
            flag |= LIMITED if abs(value) < RUNAWAY else DIVERGED
    return flag


@kernel(
    reads("int64"), reads("float64"), reads("float64", 2), reads("float64", 2), reads("int64"),
    reads("float64", 2), numba.int64, writes("float64", 3), writes("uint8", 2), writes("float64"),
)  # fmt: skip
def run_lanes(
    plans: Indices, values: Array, scaling: Array, u: Array, starts: Indices,
    states: Array, skipped: int, out: Array, flags: Flags, scratch: Array,
) -> None:  # fmt: skip
    n_inputs, (n_runs, kept, n_outputs) = u.shape[1], out.shape
    offset, scale = address(scaling), ahead(address(scaling), scaling.shape[1])
    plan, numbers, tape = ahead(address(plans), 1), address(values), address(scratch)
    state_start, n_members = 0, plans[0]
    for member in range(n_members):
        net = unpack(plan, numbers)
        heads = input_heads(net)
        work = ahead(tape, whole_vectors(2 * net.window_size + SLACK) * LANES)
        order = net.disturbance_order
        disturbances = ahead(tape, scratch.shape[0] - net.n_outputs * order * LANES)  # beyond every layer
        room = ahead(disturbances, -order * LANES)
        for first_run in range(0, n_runs, LANES):
            lanes, rows = min(LANES, n_runs - first_run), ahead(address(starts), first_run)
            base = SLACK + net.window_size
            for lane in range(lanes):
                owner = min(first_run + lane, states.shape[0] - 1)
                state = ahead(address(states), owner * states.shape[1] + state_start)
                for at in range(net.state_size):
                    tape[(base + net.state_slots[at]) * LANES + lane] = state[at]
                for at in range(net.n_outputs * order):
                    disturbances[at * LANES + lane] = state[net.state_size + at]
            for k in range(skipped + kept):
                window = ahead(tape, base * LANES)
                for i in range(n_inputs):
                    inputs, slot = ahead(address(u), k * n_inputs + i), ahead(window, heads[i] * LANES)
                    centre, factor = offset[i], 1 / scale[i]
                    for lane in range(lanes):
                        slot[lane] = (inputs[rows[lane] * n_inputs] - centre) * factor
                cell = first_run * kept + max(k - skipped, 0)
                if _step(net, window, work):
                    for lane in range(lanes):
                        address(flags)[cell + lane * kept] |= _flag(net, ahead(window, lane))
                _advance_disturbance(net, disturbances, room)
                for j in range(n_outputs if k >= skipped else 0):
                    slot, share = ahead(window, net.heads[j] * LANES), scale[n_inputs + j] / n_members
                    if order:
                        store(room, 0, load(slot, 0) + load(disturbances, j * order * LANES))
                        slot = room
                    for lane in range(lanes):
                        result = ahead(address(out), (cell + lane * kept) * n_outputs + j)
                        result[0] = (result[0] if member else offset[n_inputs + j]) + slot[lane] * share
                base = advance(tape, base, net.window_size, LANES)
        state_start += net.state_size + net.tail_size
        plan, numbers = following(net)
