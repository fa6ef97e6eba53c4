"""Simulated plants with known parameters, in open and closed loop. They are integrated here, not by freerun."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
from scipy.signal import lfilter

import freerun as fr


@dataclass(frozen=True)
class Plant:
    equations: Callable
    truth: dict[str, float]
    start: dict[str, float]
    measured: tuple[str, ...]
    dt: float
    inputs: tuple[float, float] | None  # the range of the one input, `u`
    hold: int = 20  # samples for which an input or a set point lasts, at most
    noise: float = 0.01
    controller: tuple[float, float, float] | None = None  # the gains of a PID controller, by sample
    set_points: tuple[float, float] = (0.0, 1.0)
    states: dict[str, fr.State] = field(default_factory=dict)
    substeps: int = 4


def pendulum(x, u, p):
    return {"angle": x.speed, "speed": p.gain * u.u - p.damping * x.speed - p.gravity * np.sin(x.angle)}


def stage(x, u, p):
    friction = p.viscous * x.speed + p.coulomb * np.tanh(x.speed / 0.01)
    return {"position": x.speed, "speed": (30 * u.u - friction) / p.mass}


def tanks(x, u, p):
    flow = p.upper_outlet * np.sqrt(x.upper)
    return {"upper": p.pump * u.u - flow, "lower": flow - p.lower_outlet * np.sqrt(x.lower)}


def motor(x, u, p):
    """Its time constants are about a thousand times apart."""
    return {"current": (u.u - 2 * x.current - p.constant * x.speed) / 1e-3,
            "speed": (p.constant * x.current - p.drag * x.speed * abs(x.speed)) / p.inertia}  # fmt: skip


def heater(x, u, p):
    loss = (x.wall - 293) * p.convection + p.radiation * (x.wall**4 - 293.0**4)
    return {"wall": p.power * u.u - loss, "probe": (x.wall - x.probe) / p.lag}


def duffing(x, u, p):
    return {"x": x.v, "v": p.gain * u.u - p.damping * x.v - p.stiffness * x.x - p.cubic * x.x**3}


def predation(x, u, p):
    return {"prey": x.prey * (p.birth - p.eaten * x.hunters), "hunters": x.hunters * (p.fed * x.prey - p.death)}


def balanced(x, u, p):
    return {"angle": x.speed, "speed": p.gain * u.u - p.damping * x.speed + p.gravity * np.sin(x.angle)}


def lorenz(x, u, p):
    return {"a": p.sigma * (x.b - x.a), "b": x.a * (p.rho - x.c) - x.b, "c": x.a * x.b - p.beta * x.c}


_LEVELS = {"upper": fr.State(1.0, lower=0), "lower": fr.State(lower=0)}
PLANTS = {
    "pendulum": Plant(
        pendulum,
        {"gain": 2, "damping": 0.8, "gravity": 9},
        {"angle": 0.4, "speed": 0},
        ("angle",),
        0.05,
        (-3, 3),
        noise=0.02,
        controller=(4, 0.2, 20),
        set_points=(-1, 1),
    ),
    "stage": Plant(
        stage,
        {"mass": 90, "viscous": 200, "coulomb": 20},
        {"position": 0, "speed": 0},
        ("position",),
        0.01,
        (-3, 3),
        60,
        2e-4,
        (100, 0.5, 600),
        (-0.05, 0.05),
    ),
    "tanks": Plant(
        tanks,
        {"pump": 0.04, "upper_outlet": 0.05, "lower_outlet": 0.03},
        {"upper": 2, "lower": 4},
        ("lower",),
        4,
        (0.5, 3),
        80,
        0.03,
        (0.5, 0.006, 0),
        (3, 8),
        _LEVELS,
    ),
    "motor": Plant(
        motor,
        {"constant": 0.05, "drag": 2e-5, "inertia": 8e-4},
        {"current": 0, "speed": 0},
        ("speed",),
        0.02,
        (-12, 12),
        50,
        0.5,
        (0.1, 0.004, 0),
        (-100, 100),
        substeps=40,
    ),
    "heater": Plant(
        heater,
        {"power": 0.02, "convection": 0.005, "radiation": 2e-11, "lag": 20},
        {"wall": 293, "probe": 293},
        ("probe",),
        5,
        (0, 100),
        100,
        0.2,
        (1.0, 0.03, 0),
        (320, 420),
        {"wall": fr.State(300)},
    ),
    "duffing": Plant(
        duffing,
        {"gain": 1e5, "damping": 40, "stiffness": 1.8e5, "cubic": 7e5},
        {"x": 0, "v": 0},
        ("x",),
        0.001,
        (-0.15, 0.15),
        6,
        0.003,
    ),
    "predation": Plant(
        predation,
        {"birth": 0.6, "eaten": 0.03, "fed": 0.02, "death": 0.8},
        {"prey": 30, "hunters": 5},
        ("prey", "hunters"),
        0.05,
        None,
        noise=1.0,
    ),
    "balanced": Plant(
        balanced,
        {"gain": 2, "damping": 0.8, "gravity": 9},
        {"angle": 0, "speed": 0},
        ("angle",),
        0.02,
        None,
        80,
        0.001,
        (14, 0.1, 130),
        (-0.3, 0.3),
    ),
    "lorenz": Plant(
        lorenz, {"sigma": 10, "rho": 28, "beta": 8 / 3}, {"a": -6, "b": -7, "c": 24}, ("a", "c"), 0.01, None, noise=0.3
    ),
}


def loops(name):
    """The ways in which a plant can be run. "loaded" is a closed loop with an unlogged, slow load at the input."""
    plant = PLANTS[name]
    is_unstable = plant.controller and not plant.inputs
    return ["open"] * (not is_unstable) + ["closed", "loaded"] * bool(plant.controller)


def advanced(equations, x, u, p, dt, substeps):
    """By the classical Runge-Kutta method. `x` is a dict, and `u` and `p` are namespaces."""
    step = dt / substeps

    def rates(fraction, towards):
        return equations(SimpleNamespace(**{name: x[name] + fraction * step * towards[name] for name in x}), u, p)

    for _ in range(substeps):
        a = rates(0, x)
        b = rates(0.5, a)
        c = rates(0.5, b)
        d = rates(1, c)
        x = {name: x[name] + step / 6 * (a[name] + 2 * b[name] + 2 * c[name] + d[name]) for name in x}
    return x


def log(name, loop, seed, rows=1500):
    """Odd seeds have coloured noise. A controller reads the noisy measurement."""
    plant, random = PLANTS[name], np.random.default_rng([seed, 0])
    colour = 0.9 * (seed % 2)
    noise = plant.noise * lfilter(
        [np.sqrt(1 - colour**2)], [1, -colour], random.normal(size=(rows, len(plant.measured))), axis=0
    )
    span = plant.set_points if loop != "open" else plant.inputs or (0, 1)
    levels = np.repeat(random.uniform(*span, rows), random.integers(plant.hold // 4 + 1, plant.hold + 1, rows))[:rows]
    x, p, u, y = dict(plant.start), SimpleNamespace(**plant.truth), levels.copy(), np.empty_like(noise)
    size = 0.02 * np.ptp(plant.inputs or (-1, 1)) * (loop == "loaded")
    integral, load = 0.0, size * lfilter([np.sqrt(1 - 0.95**2)], [1, -0.95], random.normal(size=rows))
    for row in range(rows):
        y[row] = [x[state] for state in plant.measured] + noise[row]
        if loop != "open":
            (gain, summed, derivative), error = plant.controller, levels[row] - y[row, 0]
            limits = plant.inputs or (-np.inf, np.inf)
            integral = np.clip(integral + summed * error, *limits)
            u[row] = np.clip(gain * error + integral - derivative * (y[row, 0] - y[max(row - 1, 0), 0]), *limits)
        x = advanced(plant.equations, x, SimpleNamespace(u=u[row] + load[row]), p, plant.dt, plant.substeps)
    return fr.Record(u if plant.inputs or plant.controller else None, y, plant.dt, output_names=plant.measured)


def structure(name, seed):
    """Each guess is up to ten times off. Half of the seeds say that the parameters are positive."""
    plant, random = PLANTS[name], np.random.default_rng([seed, 1])
    lower = 0 if seed % 4 < 2 else None
    guesses = {key: fr.Parameter(value * 10 ** random.uniform(-1, 1), lower) for key, value in plant.truth.items()}
    return fr.ODE(plant.equations, {key: plant.states.get(key, fr.State()) for key in plant.start}, guesses)
