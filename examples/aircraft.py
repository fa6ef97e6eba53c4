"""An aircraft's short-period motion, with networks for the lift and the pitching moment.

This is the semi-empirical model of Tiumentsev and Egorchev (2019, chapter 6): the equations of motion are known, and
the aerodynamics are learned from a flight test. The aircraft is made up, so the learned curves can be checked.
"""

from types import SimpleNamespace

import numpy as np
from matplotlib import pyplot
from scipy.integrate import solve_ivp

import freerun as fr

DT, ROWS = 0.02, 3000
SPEED, GRAVITY = 150.0, 9.81  # m/s and m/s²
PRESSURE, AREA, CHORD = 9000.0, 28.0, 3.5  # Pa, m² and m
MASS, INERTIA = 9300.0, 75_000.0  # kg and kg m²
NOISE = np.radians([0.05, 0.1])  # of the angle of attack and the pitch rate


def short_period(x, u, p):
    lift = PRESSURE * AREA * p.lift(x.alpha)
    coefficient = p.moment(x.alpha) + p.damping * x.pitch_rate * CHORD / (2 * SPEED) + p.control * u.elevator
    return {
        "alpha": x.pitch_rate - lift / (MASS * SPEED) + GRAVITY / SPEED,
        "pitch_rate": PRESSURE * AREA * CHORD * coefficient / INERTIA,
    }


structure = fr.ODE(
    short_period,
    states=["alpha", "pitch_rate"],
    parameters={"damping": -2.0, "control": -0.2, "lift": fr.Network((4,)), "moment": fr.Network((4,))},
)

TRUTH = SimpleNamespace(
    damping=-6.0,
    control=-0.6,
    lift=lambda alpha: 0.1 + 1.3 * np.tanh(alpha / 0.28),  # it flattens towards the stall
    moment=lambda alpha: 0.02 - 0.35 * alpha + 0.015 * np.tanh((alpha - 0.16) / 0.05),  # with a pitch-up
)


def flight_test(seed):
    elevator = np.radians(fr.signals.steps(ROWS, -7, 4, hold=(10, 100), seed=seed)).ravel()
    states = [np.zeros(2)]
    for deflection in elevator[:-1]:

        def rates(time, state, deflection=deflection):
            x = SimpleNamespace(alpha=state[0], pitch_rate=state[1])
            return list(short_period(x, SimpleNamespace(elevator=deflection), TRUTH).values())

        states.append(solve_ivp(rates, (0, DT), states[-1], first_step=DT, rtol=1e-7).y[:, -1])
    measured = states + NOISE * np.random.default_rng(seed).normal(size=(ROWS, 2))
    return fr.Record(elevator, measured, DT, input_names=["elevator"], output_names=["alpha", "pitch_rate"])


def plot(model, flight):
    figure, axes = pyplot.subplot_mosaic("LM;AA;QQ", figsize=(9, 7), height_ratios=[1.7, 1, 1], layout="constrained")
    for ax, name in (axes["L"], "lift"), (axes["M"], "moment"):
        network = model.networks[name]
        alpha = np.linspace(*network.visited.lowest, *network.visited.highest)
        ax.plot(np.degrees(alpha), getattr(TRUTH, name)(alpha), color="0.75", linewidth=5, label="true")
        ax.plot(np.degrees(alpha), network(alpha), label="learned")
        ax.set(xlabel="angle of attack, degrees", ylabel=f"{name} coefficient")
        ax.legend(frameon=False)
    model.simulate(flight[:1000]).plot([axes["A"], axes["Q"]])
    return figure


if __name__ == "__main__":
    model = fr.fit(flight_test(seed=0), structure)
    print(model)
    plot(model, flight_test(seed=1))
    pyplot.show()
