"""Small systems of equations for the tests, and their solutions by SciPy."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from scipy.integrate import solve_ivp

import freerun as fr
from freerun.models.disturbance import Disturbance
from freerun.models.equations.integrated import Noise


def pendulum(x, u, p):
    return {"angle": x.speed, "speed": p.gain * u.torque - p.damping * x.speed - p.gravity * np.sin(x.angle)}


PENDULUM = {"gain": 2.0, "damping": 0.8, "gravity": 9.0}


def solution(equations, parameters, start, inputs, dt):
    """The states at each sample, with the inputs held. `start` and `inputs` are dicts by name."""
    p, states = SimpleNamespace(**parameters), [list(start.values())]
    for row in zip(*inputs.values(), strict=True):
        u = SimpleNamespace(**dict(zip(inputs, row, strict=True)))

        def rates(time, values, u=u):
            found = equations(SimpleNamespace(**dict(zip(start, values, strict=True))), u, p)
            return [found[name] for name in start]

        states.append(solve_ivp(rates, (0, dt), states[-1], "LSODA", rtol=1e-10, atol=1e-12).y[:, -1])
    return np.array(states[:-1])


def _tangle(x, u, p):
    drive = np.where(u.a > 0, u.a, 0.3 * np.cos(u.b)) + np.interp(x.v, [-1, 0, 2], [0.2, 0, -0.5])
    return {
        "level": drive - p.leak * np.sqrt(x.level) + p.bias,
        "v": np.arctan(u.b) - x.v * np.exp(-0.1 * abs(x.w)) + p.net(x.v, u.a) + 0.1 * (1 + x.level) ** p.power,
        "w": np.log(2 + np.sin(x.v)) - x.w + 0.01 * np.floor(u.b),
    }


def tangled_model(hold="cubic", delay=None, filtered=True, seed=0):
    """It has every operation, a network, a bound, a known state, a parameter of each experiment and a disturbance."""
    structure = fr.ODE(
        _tangle,
        {"level": fr.State(0.5, lower=0, upper=1.5), "v": fr.State(), "w": fr.State(initial=0.2)},
        {"leak": 0.7, "power": 1.3, "bias": fr.Parameter(0.1, per_experiment=True), "net": fr.Network((3, 2))},
        lambda x, u, p: {"level": x.level, "mix": np.tanh(x.v) + x.w / 3 + 0.1 * u.a},
        hold,
        {"b": 2} if delay is None else delay,
    )
    model, random = fr.Model.from_equations(structure, 0.1, ["a", "b"]), np.random.default_rng(seed)
    member, scaling = model.members[0], np.array([[0.0, 0.0, 0.5, 0.1], [1.0, 2.0, 0.5, 0.7]])
    numbers = np.r_[member.parameters[:3], 0.5 * random.normal(size=len(member.parameters) - 3)]
    matrix = np.tile([[0.9, 0.1], [0.0, 0.5]], (2, 1, 1))
    member = replace(
        member, parameters=numbers, scaling=scaling, sampling=replace(member.sampling, substeps=3),
        typical=np.array([member.typical[0], np.full(4, 0.4)]),
        noise=Noise(np.array([0.02, 0.03, 0.01, 0.0]), np.array([0.1, 0.2]), np.array([0.2, 0.3])),
        disturbance=Disturbance(matrix, 0.01 * matrix @ matrix.mT, 0.1 * matrix @ matrix.mT, np.ones(2)),
    )  # fmt: skip
    return replace(model, members=(member if filtered else member.plant,), scaling=scaling)
