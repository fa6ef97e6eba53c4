"""Each member of a model, laid out for the controller's kernel, with its estimator tuned."""

from typing import Any

import numpy as np

from freerun.arrays import Array, Indices
from freerun.control.kernels.members import Part
from freerun.control.tuning import Settings
from freerun.engine.program import Network, Program, no_limits
from freerun.engine.simd import aligned_zeros, padded
from freerun.engine.wiring import Tap, Wiring
from freerun.errors import OptionError
from freerun.models.dynamics import Dynamics
from freerun.models.ensemble import scaling
from freerun.models.equations.integrated import Integrated
from freerun.models.member import Member
from freerun.models.model import Model
from freerun.models.ranges import usual_span

MEMORY = 20  # adaptation times over which the covariance of loads and offsets fades
_OFFSET_PACE = 0.3  # of a load's: loads come first, as they keep the model at the plant's operating point
_LARGEST_LOAD = 0.3  # of an input's training range, since a network means little far outside it
_MAX_ESTIMATED = 1_500  # the covariance then takes 18 MB, and some milliseconds a step


def wiring_of(member: Dynamics) -> Wiring:
    """Equations count as a map from their whole state and the present inputs."""
    if isinstance(member, Member):
        return member.wiring
    taps = [Tap("state", at, 1) for at in range(member.state_size)]
    taps += [Tap("input", channel, 0) for channel in range(member.n_inputs)]
    return Wiring(member.n_inputs, member.n_outputs, member.state_size, tuple(taps))


def state_slots(member: Dynamics) -> Indices:
    """Find where a part's window holds the member's state."""
    return np.array(wiring_of(member).plan[-member.state_size :] if member.state_size else [], dtype=np.int64)


def part_of(member: Dynamics, model: Model, settings: Settings) -> Part:
    wiring, moved = wiring_of(member), settings.moved.tolist()
    size = wiring.n_fed + wiring.n_outputs + len(moved)
    if size > _MAX_ESTIMATED:
        raise OptionError(f"the model feeds back {wiring.n_fed:,} values; MPC takes up to {_MAX_ESTIMATED:,}")
    taps, width = padded(len(wiring.taps)), padded(size)
    first_layer = np.zeros((sum(wiring.hidden[:1]), taps))
    drifts, load_limits = np.zeros(wiring.n_outputs, dtype=np.int64), np.full(wiring.n_inputs, np.inf)
    if isinstance(member, Member):
        program = member.program
        if wiring.hidden:
            first_layer[:, : len(wiring.taps)] = member.parts.hidden[0][0]
        drifts[list(member.integrating)] = 1
        if model.training and wiring.hidden:
            load_limits = _LARGEST_LOAD * usual_span(model, "input") / np.abs(scaling(model, "input")[1])
    else:
        program = Program.of([Network(wiring, np.zeros(wiring.n_parameters), no_limits(wiring))])
    signals = {line: at for at, line in enumerate(list(wiring.lines)[: wiring.n_computed])}
    places = {tap: at for at, tap in enumerate(wiring.state[: wiring.n_fed])}
    inputs = {("input", channel): at for at, channel in enumerate(moved)}
    loads = {line: size - len(moved) + at for line, at in inputs.items()}
    origins = [at - 1 if tap.lag > 1 else -1 - signals[tap[:2]] for tap, at in places.items()]
    fed, driven = _taps_on(wiring, signals), _taps_on(wiring, inputs)
    return Part(
        plan=program.plans[1:].copy(),
        values=np.concatenate([program.values, np.zeros(taps)]),
        **_equations(member),
        first_layer=first_layer,
        n_fed=len(fed),
        fed=fed,
        n_driven=len(driven),
        driven=driven,
        window=aligned_zeros(wiring.window_size),
        tape=aligned_zeros(wiring.window_size + settings.horizon),
        work=aligned_zeros(program.work_size),
        deltas=aligned_zeros(program.work_size + wiring.n_computed),
        slopes=aligned_zeros(wiring.n_computed * taps),
        outputs=np.zeros(wiring.n_outputs),
        offsets=np.zeros(wiring.n_outputs),
        drifts=drifts,
        loads=np.zeros(wiring.n_inputs),
        load_limits=load_limits,
        n_estimated=size,
        tap_columns=np.array([places.get(tap, loads.get(tap[:2], -1)) for tap in wiring.taps], dtype=np.int64),
        origins=np.array(origins, dtype=np.int64),
        process_noise=_process_noise(wiring, drifts, model, settings),
        covariance=aligned_zeros(size * width),
        product=aligned_zeros(size * width),
        rows=aligned_zeros((wiring.n_computed + 2) * width),
    )


def _equations(member: Dynamics) -> dict[str, Any]:
    counts, values, room = np.zeros(0, dtype=np.int64), np.zeros(0), 0
    if isinstance(member, Integrated):
        plan, values = member.program.differentiable  # the member keeps the plan, and so its machine code, alive
        counts, room = plan.counts, plan.work_size
    work = aligned_zeros(room)
    return {"has_equations": room > 0, "equations_plan": counts, "equations_values": values, "equations_work": work}


def _taps_on(wiring: Wiring, lines: dict[Any, int]) -> Indices:
    """(tap, the line's number, lag) of each tap on these lines, by ascending lag."""
    found = [(at, lines[tap[:2]], tap.lag) for at, tap in enumerate(wiring.taps) if tap[:2] in lines]
    return np.array(sorted(found, key=lambda entry: entry[2]), dtype=np.int64).reshape(-1, 3)


def sensor_noise(model: Model, settings: Settings) -> Array:
    """Only the ratios of the variances matter, so a sensor's is the square of its range."""
    return (settings.y_ranges / scaling(model, "output")[1]) ** 2


def _process_noise(wiring: Wiring, drifts: Indices, model: Model, settings: Settings) -> Array:
    """A load wanders, in its effect on the outputs, by the sensor's deviation in each adaptation time."""
    pace, sensor = 1 / settings.adaptation, sensor_noise(model, settings)
    loads = pace * settings.u_ranges / settings.strengths / scaling(model, "input")[1, settings.moved]
    offsets = _OFFSET_PACE * pace * np.where(drifts, pace / 10, 1.0)
    return np.concatenate([np.zeros(wiring.n_fed), offsets**2 * sensor, loads**2])


def reset(part: Part, member: Dynamics, state: Array, offsets: Array, sensor: float) -> None:
    """Start from this state and these offsets, ready to find the loads."""
    for buffer in (part.window, part.loads, part.covariance, part.product, part.rows):
        buffer.fill(0.0)
    wiring, slots = wiring_of(member), state_slots(member)
    part.window[slots] = state
    part.offsets[:] = np.where(part.drifts, 0.0, offsets)
    for output in np.flatnonzero(part.drifts):  # an integrator's offset is a part of its level
        part.window[slots[wiring.state_lines == output]] += offsets[output]
    variances = MEMORY * part.process_noise
    if isinstance(member, Member):  # its state is as uncertain as the measurements that it was made of
        variances[: wiring.n_fed] = sensor
    part.covariance[np.arange(part.n_estimated) * (padded(part.n_estimated) + 1)] = variances
