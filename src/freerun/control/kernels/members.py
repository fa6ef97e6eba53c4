"""One member of the model as the controller sees it: a static map on delay lines, with its slopes.

A network is evaluated in place. Equations count as a map from their whole state and the inputs
to their outputs and next state. Everything here is in the model's scaled units.
"""

from typing import NamedTuple

from freerun.control.kernels.packing import Doubles, Integers, reader
from freerun.engine.network import Net, Pointer, input_heads, step, whole_vectors
from freerun.engine.runnable import DIVERGED, RUNAWAY
from freerun.engine.sensitivity import backpropagate
from freerun.engine.simd import LANES, ahead, load, splat, store
from freerun.equations.sample import differentiate
from freerun.jit import inlined, subroutine


class Part(NamedTuple):
    """A member and its estimator. The estimated vector is the fed-back values, the offsets and the loads."""

    plan: Integers
    values: Doubles
    has_equations: int
    equations_plan: Integers
    equations_values: Doubles
    equations_work: Doubles
    first_layer: Doubles  # (units, padded taps)
    n_fed: int
    fed: Integers  # (tap, computed signal, lag) of each tap on a fed-back signal
    n_driven: int
    driven: Integers  # (tap, manipulated input, lag) of each tap on a manipulated input
    window: Doubles  # the delay lines before the present sample
    tape: Doubles  # where a prediction slides a copy of the window
    work: Doubles
    deltas: Doubles
    slopes: Doubles  # (computed signals, padded taps)
    outputs: Doubles  # with their offsets
    offsets: Doubles  # by output
    drifts: Integers  # by output: whether its offset is fed back, which makes it an integrator's rate
    loads: Doubles  # by input
    load_limits: Doubles  # by input
    n_estimated: int
    tap_columns: Integers  # by tap: its place in the estimated vector, or -1
    origins: Integers  # by fed-back value: the place that it ages from, or -1 - its computed signal
    process_noise: Doubles  # variances, by place
    covariance: Doubles
    product: Doubles  # of the covariance's shape
    rows: Doubles  # (computed signals + 2, padded places)


read_part = reader(Part)


@inlined
def _network_slopes(part: Part, net: Net, window: Pointer) -> None:
    stride = whole_vectors(net.n_taps)
    units, last = (net.widths[0], net.widths[net.n_layers - 1]) if net.n_layers else (0, 0)
    for signal in range(net.n_outputs + net.n_states):
        own = backpropagate(net, signal, part.work, part.deltas)
        within_limits = net.lower[signal] < window[net.heads[signal]] < net.upper[signal]
        at = 0
        while at < stride:
            sums, unit = load(own, 1 + last + at) if net.bypass else splat(0.0), 0
            while unit < units:
                sums = sums + splat(part.deltas[stride + unit]) * load(part.first_layer, unit * stride + at)
                unit += 1
            store(part.slopes, signal * stride + at, sums if within_limits else splat(0.0))
            at += LANES


@subroutine
def _equations_step(part: Part, net: Net, window: Pointer, with_slopes: bool) -> int:
    for tap in range(net.n_taps):
        part.work[tap] = window[net.tap_slots[tap]]
    stride, flags = whole_vectors(net.n_taps) if with_slopes else 0, 0
    differentiate(
        part.equations_plan, part.equations_values, part.work, part.deltas, part.slopes, stride, part.equations_work
    )
    for signal in range(net.n_outputs + net.n_states):
        window[net.heads[signal]] = part.deltas[signal]
        if not abs(part.deltas[signal]) < RUNAWAY:
            flags = DIVERGED
    return flags


@inlined
def evaluate(part: Part, net: Net, window: Pointer, u: Pointer, with_slopes: bool) -> int:
    """Fill in the present sample under the loads and offsets, and return the engine's flags."""
    heads = input_heads(net)
    for channel in range(net.n_inputs):
        window[heads[channel]] = u[channel] + part.loads[channel]
    if part.has_equations:
        flags = _equations_step(part, net, window, with_slopes)
    else:
        flags = step(net, window, part.work)
        if with_slopes:
            _network_slopes(part, net, window)
    for output in range(net.n_outputs):
        part.outputs[output] = window[net.heads[output]] + part.offsets[output]
        if part.drifts[output]:
            window[net.heads[output]] = part.outputs[output]
    return flags


@inlined
def signal_slopes(part: Part, net: Net, signal: int) -> Pointer:
    return ahead(part.slopes, signal * whole_vectors(net.n_taps))
