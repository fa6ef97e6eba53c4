"""An extended Kalman filter for each member, which makes the controller offset-free.

Beside its fed-back values, each member estimates a load on every manipulated input and an offset on every
output. Both are random walks. The loads put a nonlinear model at the operating point that the plant is really
at, and the offsets take whatever no load can explain, so the innovations settle at zero. The two cannot be told
apart in a steady state, so their covariance fades, which keeps it bounded; their estimates do not fade.
"""

from typing import NamedTuple

from freerun.control.kernels.algebra import add_rows, add_scaled, copy, dot
from freerun.control.kernels.members import Part, evaluate, read_part, signal_slopes
from freerun.control.kernels.packing import Doubles, Integers, reader
from freerun.control.kernels.prediction import Prediction
from freerun.engine.network import Net, Pointer, input_heads, unpack, whole_vectors
from freerun.engine.runnable import DIVERGED
from freerun.engine.sensitivity import clear
from freerun.engine.simd import ahead
from freerun.jit import inlined

MISSING, REJECTED, LOST = 1, 2, 4
PATIENCE = 3  # samples for which a surprising measurement is taken for a spike


class Estimator(NamedTuple):
    fading: float
    elapsed: Integers  # one element: whether a sample has passed since the windows were set
    applied: Doubles  # the inputs of the last sample, in the user's units
    measured: Doubles  # the outputs of the present one
    believed: Doubles  # each output's latest accepted measurement
    expected: Doubles  # the outputs that the last plan foresaw
    surprising: Doubles  # by output: a jump that is doubted for a while
    impossible: Doubles  # and one that is never believed
    doubts: Integers  # by output: the count of surprising measurements in a row
    sensor_noise: Doubles  # variances, scaled
    u: Doubles  # scaled
    y: Doubles  # scaled, and NaN unless accepted


read_estimator = reader(Estimator)


@inlined
def _screen(e: Estimator, p: Prediction) -> int:
    """Accept the measurements that lie near their prediction or near the last one accepted."""
    flags = 0
    for output in range(p.n_outputs):
        value, channel = e.measured[output], p.n_inputs + output
        jump = min(abs(value - e.believed[output]), abs(value - e.expected[output]))
        e.y[output] = float("nan")
        if value != value:
            flags |= MISSING
        elif jump > e.impossible[output]:
            flags |= REJECTED
        elif jump > e.surprising[output] and e.doubts[output] < PATIENCE:
            flags |= REJECTED
            e.doubts[output] += 1
        else:
            e.believed[output], e.doubts[output] = value, 0
            e.y[output] = (value - p.offset[channel]) / p.scale[channel]
    return flags


@inlined
def _fill_rows(part: Part, net: Net, n_fed_back: int, width: int) -> None:
    """The derivatives of the computed signals by the estimated vector, leaving out the offsets."""
    for signal in range(net.n_outputs + net.n_states):
        row, slopes = ahead(part.rows, signal * width), signal_slopes(part, net, signal)
        clear(row, width)
        for tap in range(net.n_taps):
            if part.tap_columns[tap] >= 0:
                row[part.tap_columns[tap]] += slopes[tap]
        if signal < net.n_outputs and part.drifts[signal]:
            row[n_fed_back + signal] = 1.0


@inlined
def _advance(part: Part, net: Net, n_fed_back: int, width: int, fading: float) -> None:
    """Age the window, and make the covariance F P F' + Q, as F (F P)' with the rows of F taken one by one."""
    for slot in range(net.window_size - 1, 0, -1):
        part.window[slot] = part.window[slot - 1]
    size, covariance, product = part.n_estimated, part.covariance, part.product
    for side in range(2):
        for place in range(size):
            row = ahead(product, place * width)
            if place >= n_fed_back:
                clear(row, width)
                add_scaled(row, fading, ahead(covariance, place * width), width)
            elif part.origins[place] >= 0:
                copy(row, ahead(covariance, part.origins[place] * width), width)
            else:
                clear(row, width)
                add_rows(row, ahead(part.rows, (-1 - part.origins[place]) * width), covariance, size, width, width)
        for i in range(size):
            for j in range(i + 1):
                below, above = product[i * width + j], product[j * width + i]
                covariance[i * width + j], covariance[j * width + i] = below if side else above, below
    for place in range(size):
        covariance[place * width + place] += part.process_noise[place]


@inlined
def _correction(part: Part, net: Net, e: Estimator, n_fed_back: int, width: int) -> Pointer:
    """Take the accepted measurements into the covariance one by one, and return the change of the estimate."""
    size, change = part.n_estimated, ahead(part.rows, (net.n_outputs + net.n_states) * width)
    shared = ahead(change, width)  # the covariance of the estimate with one output
    clear(change, width)
    for output in range(net.n_outputs):
        if e.y[output] == e.y[output]:
            row = ahead(part.rows, output * width)
            row[n_fed_back + output] = 1.0
            clear(shared, width)
            add_rows(shared, row, part.covariance, size, width, width)
            variance = dot(row, shared, width) + e.sensor_noise[output]
            innovation = e.y[output] - part.outputs[output] - dot(row, change, width)
            add_scaled(change, innovation / variance, shared, width)
            for place in range(size):
                add_scaled(ahead(part.covariance, place * width), -shared[place] / variance, shared, width)
    return change


@inlined
def _apply(part: Part, net: Net, p: Prediction, change: Pointer, n_fed_back: int, width: int) -> None:
    for place in range(n_fed_back):
        part.window[net.state_slots[place]] += change[place]
    for output in range(net.n_outputs):
        part.offsets[output] += change[n_fed_back + output]
    heads = input_heads(net)
    for at in range(p.n_moved):
        channel, place = p.moved[at], n_fed_back + net.n_outputs + at
        wanted, limit = part.loads[channel] + change[place], part.load_limits[channel]
        load = min(max(wanted, -limit), limit)
        end = heads[channel + 1] if channel + 1 < net.n_inputs else net.window_size
        for slot in range(heads[channel], end):  # a load is a parameter, so it holds for the past too
            part.window[slot] += load - part.loads[channel]
        part.loads[channel] = load
        if load != wanted:  # it can explain no more, which leaves the rest to the offsets
            for other in range(part.n_estimated):
                part.covariance[place * width + other] = part.covariance[other * width + place] = 0.0


@inlined
def estimate(e: Estimator, p: Prediction, live: bool) -> int:
    """Go through the last sample under the applied inputs, then correct by the present measurements.

    If they are `live`, the controller has yet to act, so the manipulated inputs still have their last values.
    """
    flags = _screen(e, p)
    for sample in range(-1 if e.elapsed[0] else 0, 1):
        for channel in range(p.n_inputs):
            e.u[channel] = p.u[channel] if sample == 0 else e.applied[channel]
        for at in range(p.n_moved if live else 0):
            e.u[p.moved[at]] = e.applied[p.moved[at]]
        for channel in range(p.n_inputs):
            e.u[channel] = (e.u[channel] - p.offset[channel]) / p.scale[channel]
        for member in range(p.n_members):
            part = read_part(p.parts, member)
            net = unpack(part.plan, part.values)
            n_fed_back, width = part.n_estimated - p.n_outputs - p.n_moved, whole_vectors(part.n_estimated)
            if evaluate(part, net, part.window, e.u, True) & DIVERGED:
                flags |= LOST
            _fill_rows(part, net, n_fed_back, width)
            if sample < 0:
                _advance(part, net, n_fed_back, width, e.fading)
            else:
                change = _correction(part, net, e, n_fed_back, width)
                if not dot(change, change, width) < float("inf"):
                    flags |= LOST
                _apply(part, net, p, change, n_fed_back, width)
    e.elapsed[0] = 1
    return flags
