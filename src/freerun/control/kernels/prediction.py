"""The outputs over the horizon, and their derivatives by the planned inputs.

Sample 0 is the present one, whose outputs are already measured; samples 1 to `horizon` are predicted. The
unknowns are the manipulated inputs of each block of samples, block after block. With S[v] the derivative of a
computed value v by the unknowns,

    S[v] = sum over fed-back taps t of (dv/dt) S[t]  +  sum over input taps t of (dv/dt) e[t],

where e[t] marks the unknown that the tap reads. A sample depends on no later block, so rows grow with time.
"""

from typing import NamedTuple

from freerun.control.kernels.algebra import add_scaled, copy
from freerun.control.kernels.members import Part, evaluate, read_part, signal_slopes
from freerun.control.kernels.packing import Doubles, Integers, reader
from freerun.engine.network import Net, Pointer, unpack, whole_vectors
from freerun.engine.runnable import DIVERGED
from freerun.engine.sensitivity import clear
from freerun.engine.simd import LANES, ahead, load, splat, store
from freerun.jit import inlined, subroutine


class Prediction(NamedTuple):
    n_members: int
    parts: Integers  # a table
    n_inputs: int
    n_outputs: int
    n_moved: int
    horizon: int
    width: int  # the count of unknowns, padded
    stride: int  # between the samples of `sensitivities`
    moved: Integers  # the manipulated inputs
    blocks: Integers  # by sample
    offset: Doubles  # of the inputs, and then the outputs
    scale: Doubles
    per_unit: Doubles  # 1 / scale, by manipulated input
    u: Doubles  # (horizon + 1, inputs), in the user's units
    scaled_u: Doubles
    y: Doubles  # (horizon, outputs), in the user's units
    jacobian: Doubles  # (horizon * outputs, width)
    sensitivities: Doubles  # (horizon + 1, computed signals, width), of one member at a time


read_prediction = reader(Prediction)


@inlined
def reach(p: Prediction, sample: int) -> int:
    """How many unknowns can act on a sample, padded."""
    return whole_vectors((p.blocks[sample] + 1) * p.n_moved)


@inlined
def set_inputs(p: Prediction, unknowns: Pointer) -> None:
    for sample in range(p.horizon + 1):
        row = sample * p.n_inputs
        for at in range(p.n_moved):
            p.u[row + p.moved[at]] = unknowns[p.blocks[sample] * p.n_moved + at]
        for channel in range(p.n_inputs):
            p.scaled_u[row + channel] = (p.u[row + channel] - p.offset[channel]) / p.scale[channel]


@inlined
def _propagate(p: Prediction, part: Part, net: Net, sample: int) -> None:
    present, width = ahead(p.sensitivities, sample * p.stride), reach(p, sample)
    for signal in range(net.n_outputs + net.n_states):
        row, slopes = ahead(present, signal * p.width), signal_slopes(part, net, signal)
        at = 0
        while at < width:  # two vectors at a time; the second may be the padding
            low, high, number = splat(0.0), splat(0.0), 0
            while number < part.n_fed and part.fed[3 * number + 2] <= sample:
                tap, source, lag = part.fed[3 * number], part.fed[3 * number + 1], part.fed[3 * number + 2]
                past, slope = ahead(present, source * p.width - lag * p.stride + at), splat(slopes[tap])
                low, high = low + slope * load(past, 0), high + slope * load(past, LANES)
                number += 1
            store(row, at, low)
            if at + LANES < width:
                store(row, at + LANES, high)
            at += 2 * LANES
        number = 0
        while number < part.n_driven and part.driven[3 * number + 2] <= sample:
            tap, moved, lag = part.driven[3 * number], part.driven[3 * number + 1], part.driven[3 * number + 2]
            row[p.blocks[sample - lag] * p.n_moved + moved] += slopes[tap] * p.per_unit[moved]
            number += 1


@subroutine
def predict(p: Prediction, unknowns: Pointer, with_jacobian: bool) -> bool:
    """Fill `y`, and `jacobian` if asked, in the user's units. False if a member diverges."""
    set_inputs(p, unknowns)
    flags = 0
    for member in range(p.n_members):
        part = read_part(p.parts, member)
        net = unpack(part.plan, part.values)
        copy(ahead(part.tape, p.horizon), part.window, net.window_size)
        for sample in range(p.horizon + 1):
            window = ahead(part.tape, p.horizon - sample)
            flags |= evaluate(part, net, window, ahead(p.scaled_u, sample * p.n_inputs), with_jacobian)
            if with_jacobian:
                _propagate(p, part, net, sample)
            for output in range(p.n_outputs if sample else 0):
                at, channel = (sample - 1) * p.n_outputs + output, p.n_inputs + output
                share = p.scale[channel] / p.n_members
                p.y[at] = (p.y[at] if member else p.offset[channel]) + share * part.outputs[output]
                if with_jacobian:
                    row, width = ahead(p.jacobian, at * p.width), reach(p, sample)
                    if not member:
                        clear(row, width)
                    add_scaled(row, share, ahead(p.sensitivities, sample * p.stride + output * p.width), width)
    return not flags & DIVERGED
