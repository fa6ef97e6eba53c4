"""One sample of integrated equations, as pieces of kernels. `program.py` packs what `unpack` reads."""

from __future__ import annotations

from collections import namedtuple
from typing import Any

from freerun.engine.simd import ahead
from freerun.equations.native import call
from freerun.jit import inlined

Pointer = Any

Plant = namedtuple(
    "Plant",
    "n_states n_inputs n_outputs n_taps n_lines substeps width n_filtered "  # counts
    "substep outputs linear_substep linear_outputs sources heads measured "  # addresses of routines, and tables
    "input_map output_map bounds limits state_bounds filter "  # values
    "arguments y tangents y_tangents substep_room output_room spare",  # work
)
N_COUNTS = 15


@inlined
def unpack(plan: Pointer, values: Pointer, work: Pointer) -> Plant:
    """Also puts the system's numbers among the arguments, and clears the routines' rooms."""
    n_states, n_inputs, n_outputs, n_taps, width, n_numbers = plan[0], plan[1], plan[2], plan[3], plan[6], plan[12]
    output_map = ahead(values, 2 * n_inputs)
    state_bounds = ahead(output_map, 6 * n_outputs)
    numbers, first_number = ahead(state_bounds, 2 * n_states), n_states + 2 + n_taps
    for at in range(n_numbers):
        work[first_number + at] = numbers[at]
    y = ahead(work, first_number + n_numbers)
    tangents = ahead(y, n_outputs)
    room = ahead(tangents, (n_states + n_outputs) * width)
    for at in range(plan[13] + plan[14]):
        room[at] = 0.0
    return Plant(
        n_states, n_inputs, n_outputs, n_taps, plan[4], plan[5], width, plan[7],
        plan[8], plan[9], plan[10], plan[11], ahead(plan, N_COUNTS), ahead(plan, N_COUNTS + n_taps),
        ahead(plan, N_COUNTS + n_taps + n_inputs + 1),
        values, output_map, ahead(output_map, 2 * n_outputs), ahead(output_map, 4 * n_outputs), state_bounds,
        ahead(numbers, n_numbers),
        work, y, tangents, ahead(tangents, n_states * width), room, ahead(room, plan[13]),
        ahead(room, plan[13] + plan[14]),
    )  # fmt: skip


@inlined
def copy(source: Pointer, target: Pointer, count: int) -> None:
    at = 0
    while at < count:  # too short to repay the set-up of the vectorised loop that `range` would get
        target[at] = source[at]
        at += 1


@inlined
def take_inputs(plant: Plant, state: Pointer, u: Pointer) -> None:
    """Put the taps among the arguments, and move the lines on. A negative source stands for a present input."""
    lines, taps = ahead(state, plant.n_states + 1), ahead(plant.arguments, plant.n_states + 2)
    for at in range(plant.n_taps):
        source = plant.sources[at]
        taps[at] = lines[source] if source >= 0 else _in_user_units(plant, u, -1 - source)
    for channel in range(plant.n_inputs):
        head, at = plant.heads[channel], plant.heads[channel + 1] - 1
        while at > head:
            lines[at] = lines[at - 1]
            at -= 1
        lines[head] = _in_user_units(plant, u, channel)


@inlined
def _in_user_units(plant: Plant, u: Pointer, channel: int) -> float:
    return plant.input_map[channel] + plant.input_map[plant.n_inputs + channel] * u[channel]


@inlined
def integrate(plant: Plant, state: Pointer, routine: int) -> None:
    """Move the states among the arguments on to the present sample, with their tangents if the routine has any."""
    arguments, flag = plant.arguments, plant.n_states
    if not state[flag] > 0.5:
        arguments[flag], arguments[flag + 1] = 0.0, 1.0 / plant.substeps
        for _ in range(plant.substeps):
            call(routine, arguments, arguments, plant.tangents, plant.tangents, plant.substep_room)
    state[flag] = 0.0


@inlined
def observe(plant: Plant, routine: int) -> None:
    """Compute `y`, with its tangents if the routine has any."""
    call(routine, plant.arguments, plant.y, plant.tangents, plant.y_tangents, plant.output_room)


@inlined
def seed_tangents(plant: Plant, first_column: int) -> None:
    """Make the columns from this one on the derivatives by the states as they are now."""
    for at in range(plant.n_states * plant.width):
        plant.tangents[at] = 0.0
    for at in range(plant.n_states):
        plant.tangents[at * plant.width + first_column + at] = 1.0


@inlined
def between(value: float, bounds: Pointer, count: int, at: int) -> float:
    """NaN stays NaN."""
    return bounds[at] if value < bounds[at] else bounds[count + at] if value > bounds[count + at] else value


@inlined
def in_caller_units(plant: Plant, value: float, output: int) -> float:
    return (value - plant.output_map[output]) * plant.output_map[plant.n_outputs + output]


@inlined
def differentiate(
    plan: Pointer, values: Pointer, z: Pointer, out: Pointer, slopes: Pointer, stride: int, work: Pointer
) -> None:
    """One step of `Program.differentiable`, from z = [state, u] to out = [y, next state].

    Unless `stride` is 0, slopes[i * stride + j] becomes the derivative of out[i] by z[j].
    """
    plant = unpack(plan, values, work)
    size, state = plant.n_states + 1 + plant.n_lines, ahead(out, plant.n_outputs)
    copy(z, state, size)
    copy(z, plant.arguments, plant.n_states)
    take_inputs(plant, state, ahead(z, size))
    if stride:
        seed_tangents(plant, plant.n_taps)
    integrate(plant, state, plant.linear_substep if stride else plant.substep)
    observe(plant, plant.linear_outputs if stride else plant.outputs)
    copy(plant.arguments, state, plant.n_states)
    for output in range(plant.n_outputs):
        out[output] = in_caller_units(plant, plant.y[output], output)
    if stride:
        _write_slopes(plant, slopes, stride)


@inlined
def _write_slopes(plant: Plant, slopes: Pointer, stride: int) -> None:
    first_line, n_outputs = plant.n_states + 1, plant.n_outputs
    size = first_line + plant.n_lines
    for row in range(n_outputs + size):
        for column in range(size + plant.n_inputs):
            slopes[row * stride + column] = 0.0
    for row in range(n_outputs + plant.n_states):
        own, factor = ahead(slopes, row * stride), plant.output_map[n_outputs + row] if row < n_outputs else 1.0
        tangent = ahead(plant.tangents, (plant.n_states + row if row < n_outputs else row - n_outputs) * plant.width)
        for at in range(plant.n_states):
            own[at] = factor * tangent[plant.n_taps + at]
        for at in range(plant.n_taps):
            source = plant.sources[at]
            if source >= 0:
                own[first_line + source] += factor * tangent[at]
            else:
                own[size - 1 - source] += factor * tangent[at] * plant.input_map[plant.n_inputs - 1 - source]
    for channel in range(plant.n_inputs):
        head = first_line + plant.heads[channel]
        slopes[(n_outputs + head) * stride + size + channel] = plant.input_map[plant.n_inputs + channel]
        for at in range(head + 1, first_line + plant.heads[channel + 1]):
            slopes[(n_outputs + at) * stride + at - 1] = 1.0
