"""One sample of a member's disturbance and scheduled observer.

A member that has them keeps a *tail* after its delay lines: each output's disturbance states, of which the first is
what the disturbance adds to that output; and then each output's count of measurements since rest.
"""

from freerun.engine.network import Net, Pointer
from freerun.engine.simd import ahead
from freerun.jit import inlined


@inlined
def round_counts(net: Net, tail: Pointer) -> None:
    """Counts index the gains, so whatever a caller's state holds is made a whole number in range."""
    for at in range(net.n_outputs * net.disturbance_order, net.tail_size):
        tail[at] = int(min(tail[at], net.n_gains - 1) + 0.5) if tail[at] > 0 else 0


@inlined
def advance_disturbance(net: Net, tail: Pointer, room: Pointer) -> None:
    order = net.disturbance_order
    for output in range(net.n_outputs if order else 0):
        own, matrix = ahead(tail, output * order), ahead(net.disturbance, output * order * order)
        for row in range(order):
            value = 0.0
            for column in range(order):
                value += matrix[row * order + column] * own[column]
            room[row] = value
        for row in range(order):
            own[row] = room[row]


@inlined
def disturbed(net: Net, window: Pointer, tail: Pointer, output: int) -> float:
    """The plant's present output with its disturbance."""
    plant = window[net.heads[output]]
    return plant + tail[output * net.disturbance_order] if net.disturbance_order else plant


@inlined
def correct_on_schedule(net: Net, window: Pointer, tail: Pointer, output: int, measured: float) -> None:
    """Take in one output's measurement after a step."""
    n_disturbances = net.n_outputs * net.disturbance_order
    innovation, count = measured - disturbed(net, window, tail, output), int(tail[n_disturbances + output])
    gain = ahead(net.gains, count * (net.n_fed + n_disturbances) * net.n_outputs + output)
    for at in range(net.n_fed):  # the window has yet to move on, so each value is one slot early
        window[net.state_slots[at] - 1] += gain[at * net.n_outputs] * innovation
    for at in range(n_disturbances):
        tail[at] += gain[(net.n_fed + at) * net.n_outputs] * innovation
    tail[n_disturbances + output] = min(count + 1, net.n_gains - 1)
