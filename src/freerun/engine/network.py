"""One sample of one network: `step` and `correct`, which every kernel is built from.

A *window* holds all delay lines end to end, each with its present value first. Time advances by moving the
window one place down its tape, which ages every value at once. A *work* buffer holds the taps and then each
hidden layer's activations, every group padded with zeros to whole vectors. Weights are not padded: a vector
that runs past its row picks up finite numbers in lanes that are then dropped.
"""

from typing import Any, NamedTuple

from freerun.engine.runnable import DIVERGED, LIMITED, RUNAWAY
from freerun.engine.simd import LANES, ahead, first, load, splat, store, tanh, total
from freerun.jit import inlined

Pointer = Any

SLACK = 64  # samples between moves of the window back to the top of its tape


class Net(NamedTuple):
    n_inputs: int
    n_outputs: int
    n_states: int
    n_taps: int
    n_layers: int
    bypass: int
    window_size: int
    state_size: int
    n_weights: int
    widths: Pointer
    logistic: Pointer
    tap_slots: Pointer
    heads: Pointer  # the slot of each line's present value: outputs, states, residuals, inputs
    state_slots: Pointer
    lower: Pointer
    upper: Pointer
    weights: Pointer
    n_fed: int
    disturbance_order: int
    n_gains: int
    tail_size: int  # of the state after the delay lines, which `observer` looks after
    disturbance: Pointer
    gains: Pointer


@inlined
def unpack(plan: Pointer, values: Pointer) -> Net:
    observer, plan = plan, ahead(plan, 4)
    computed = plan[1] + plan[2]
    widths = ahead(plan, 9)
    tap_slots = ahead(widths, 2 * plan[4])
    heads = ahead(tap_slots, plan[3])
    disturbance = ahead(values, 2 * computed + plan[8] + plan[1] * plan[2])
    return Net(
        plan[0], plan[1], plan[2], plan[3], plan[4], plan[5], plan[6], plan[7], plan[8],
        widths, ahead(widths, plan[4]), tap_slots, heads, ahead(heads, computed + plan[1] + plan[0]),
        values, ahead(values, computed), ahead(values, 2 * computed),
        observer[0], observer[1], observer[2], observer[3],
        disturbance, ahead(disturbance, plan[1] * observer[1] * observer[1]),
    )  # fmt: skip


@inlined
def following(net: Net) -> tuple[Pointer, Pointer]:
    """The plan and values of an ensemble's next member."""
    corrected = net.n_fed + net.n_outputs * net.disturbance_order
    return ahead(net.state_slots, net.state_size), ahead(net.gains, net.n_gains * corrected * net.n_outputs)


@inlined
def whole_vectors(count: int) -> int:
    return (count + LANES - 1) & -LANES


@inlined
def activate(sums: Any, logistic: int) -> Any:
    if logistic:
        half = splat(0.5)
        return half + half * tanh(half * sums)
    return tanh(sums)


@inlined
def products(left: Pointer, right: Pointer, count: int, sums: Any) -> Any:
    """Add the lanes of a dot product to `sums`. One side must be padded with zeros."""
    at = 0
    while at < count:
        sums = sums + load(left, at) * load(right, at)
        at += LANES
    return sums


@inlined
def _layer(weights: Pointer, source: Pointer, fan_in: int, units: int, logistic: int, out: Pointer) -> None:
    unit = 0
    while unit < units:
        # Two sums halve the chain of dependent additions. An odd fan-in reads one padding zero.
        even, odd = load(weights, unit), splat(0.0)
        row, at = 0, unit + units
        while row < fan_in:
            even = even + splat(source[row]) * load(weights, at)
            odd = odd + splat(source[row + 1]) * load(weights, at + units)
            row += 2
            at += 2 * units
        store(out, unit, first(activate(even + odd, logistic), units - unit))
        unit += LANES


@inlined
def step(net: Net, window: Pointer, work: Pointer) -> int:
    """Fill in the present outputs and states, once the present inputs stand in the window."""
    for tap in range(net.n_taps):
        work[tap] = window[net.tap_slots[tap]]
    weights, source, fan_in = net.weights, work, net.n_taps
    for layer in range(net.n_layers):
        units, out = net.widths[layer], ahead(source, whole_vectors(fan_in))
        _layer(weights, source, fan_in, units, net.logistic[layer], out)
        weights, source, fan_in = ahead(weights, (fan_in + 1) * units), out, units
    last, direct = (fan_in if net.n_layers else 0), net.n_taps * net.bypass
    flag = 0
    for signal in range(net.n_outputs + net.n_states):
        sums = products(ahead(weights, 1 + last), work, direct, first(load(weights, 0), 1))
        value = total(products(ahead(weights, 1), source, last, sums))
        if not net.lower[signal] < value < net.upper[signal]:
            value = net.lower[signal] if value < net.upper[signal] else net.upper[signal]
            flag |= LIMITED if abs(value) < RUNAWAY else DIVERGED
        window[net.heads[signal]] = value
        weights = ahead(weights, 1 + last + direct)
    for output in range(net.n_outputs):
        window[net.heads[net.n_outputs + net.n_states + output]] = 0.0
    return flag


@inlined
def correct(net: Net, window: Pointer, output: int, measured: float) -> float:
    """Take in one output's measurement after `step`, and return the residual."""
    residual = measured - window[net.heads[output]]
    window[net.heads[output]] = measured
    window[net.heads[net.n_outputs + net.n_states + output]] = residual
    gain = ahead(net.weights, net.n_weights + output)
    for state in range(net.n_states):
        window[net.heads[net.n_outputs + state]] += gain[state * net.n_outputs] * residual
    return residual


@inlined
def input_heads(net: Net) -> Pointer:
    return ahead(net.heads, 2 * net.n_outputs + net.n_states)


@inlined
def advance(tape: Pointer, base: int, size: int, width: int) -> int:
    """Move the window, of `size` slots of `width` numbers, on by one sample. Returns its new base."""
    if base == 0:
        at = size * width
        while at:
            at -= 1
            tape[at + (SLACK + size) * width] = tape[at]
        base = SLACK + size
    return base - 1
