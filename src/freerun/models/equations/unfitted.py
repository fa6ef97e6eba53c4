"""Equations as their user wrote them, before any fit."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np

from freerun.arrays import Array
from freerun.capacity import MAX_SUBSTEPS
from freerun.data.channels import Channels, quoted
from freerun.data.record import Record
from freerun.engine.runnable import RUNAWAY
from freerun.equations.derivatives import jacobian
from freerun.equations.integrator import Sampling
from freerun.equations.structure import ODE
from freerun.equations.symbols import Sketch
from freerun.equations.system import System
from freerun.equations.tracing import fixed_delays, trace
from freerun.errors import OptionError
from freerun.models.equations.integrated import Integrated, Noise

_FEWEST_SUBSTEPS = 8  # with no data to measure the error on, a nonlinear term may be faster than it looks at rest
_LONGEST_SUBSTEP = 0.1  # of the shortest time constant; the method's relative error is then 1e-6
_WIDE, _EXACT = 1e2, 1e-3  # of a signal's size: how little is known of a state, and how well it is measured


def local_behaviour(system: System, numbers: Array, x: Array, u: Array) -> tuple[Array, Array, Array]:
    """At each row of states and inputs: the derivatives, the outputs, and the derivatives' Jacobian by the states."""
    sketch, size = Sketch(), system.n_states
    states, inputs = sketch.arguments(size), sketch.arguments(system.n_inputs)
    rates, outputs = system.evaluate(sketch, states, inputs, numbers.tolist())
    slopes = [slope for row in jacobian(sketch, rates, states) for slope in row]
    results = sketch.function([*rates, *outputs, *slopes])([*x.T, *u.T])
    table = np.column_stack([np.broadcast_to(result, len(x)) for result in results])
    return table[:, :size], table[:, size : -size * size], table[:, -size * size :].reshape(-1, size, size)


def fastest_rate(slopes: Array) -> float:
    """Per second, among these Jacobians."""
    finite = slopes[np.isfinite(slopes).all(axis=(1, 2))]
    return float(np.abs(np.linalg.eigvals(finite)).max(initial=0))


def check_finite(system: System, outputs: tuple[str, ...], values: Array, x: Array) -> None:
    """`values` has the derivatives and then the outputs, for each row of `x`. Some row must be finite."""
    if np.isfinite(values).all(axis=1).any():
        return
    names = [f"the equation for {name!r}" for name, _ in system.all_states] + [f"the output {y!r}" for y in outputs]
    worst = int(np.isfinite(values).sum(axis=0).argmin())
    at = ", ".join(f"{name} = {value:.4g}" for (name, _), value in zip(system.states, x[0], strict=False))
    hidden = [name for at, (name, spec) in enumerate(system.states) if at not in system.measured and spec.guess is None]
    advice = f"; or give {quoted(hidden)} a State(guess=...)" if hidden else ""
    raise OptionError(
        f"with the first guesses, {names[worst]} gives NaN or infinity (at {at}). Look for a division by zero, or the "
        f"root or logarithm of a negative number; change the guesses, or bound the state with State(lower=...){advice}"
    )


def unfitted(ode: ODE, dt: float, input_names: Any, output_names: Any) -> tuple[Integrated, Channels, Channels]:
    if not isinstance(ode, ODE):
        raise OptionError(f"from_equations takes an ODE(...) first, got {type(ode).__name__}")
    if not isinstance(dt, Real) or not 0 < dt < np.inf:
        raise OptionError(f"equations need a sample time: dt must be a positive number of seconds, got {dt!r}")
    system, inputs, outputs = trace(ode, _channels(input_names), _channels(output_names))
    delays = tuple(delay or 0 for delay in fixed_delays(ode, inputs))
    return _with_guesses(system, float(dt), ode.hold or "zero", delays), inputs, outputs


def _channels(names: Any) -> Channels | None:
    if names is None:
        return None
    names = [names] if isinstance(names, str) else list(names)
    return Record(np.empty((0, len(names))), np.empty((0, 1)), input_names=names, output_names=["?"]).inputs


def _with_guesses(system: System, dt: float, hold: str, delays: tuple[int, ...]) -> Integrated:
    centres = np.array([spec.typical for _, spec in system.all_states])
    _, _, slopes = local_behaviour(
        system, system.guesses, np.tile(centres, (2, 1)), np.outer([0, 1], [1] * len(delays))
    )
    substeps = int(np.clip(np.ceil(fastest_rate(slopes) * dt / _LONGEST_SUBSTEP), _FEWEST_SUBSTEPS, MAX_SUBSTEPS))
    sizes = np.where(centres == 0, 1.0, np.abs(centres))
    spreads = np.minimum(_WIDE * sizes, np.ptp(system.state_bounds, axis=0))
    sensor = np.full(system.n_outputs, _EXACT * min(sizes.min(), 1.0) / _WIDE)
    process = _EXACT * sizes / _WIDE * (np.arange(len(sizes)) < len(system.states))
    return Integrated(
        system, Sampling(dt, hold, delays, substeps), system.guesses,
        scaling=np.repeat([[0.0], [1.0]], system.n_inputs + system.n_outputs, axis=1),
        typical=np.array([centres, spreads]),
        limits=np.repeat([[-np.inf], [np.inf]], system.n_outputs, axis=1),
        noise=Noise(process, sensor, np.full(system.n_outputs, RUNAWAY)),  # mere guesses overrule no initial state
    )  # fmt: skip
