"""A battery from log to C: an equivalent circuit with a learned open-circuit voltage, which then estimates the charge.

    python examples/battery.py [LOG.csv ...]

A log is one discharge from full, with the columns time (s), current (A, negative in discharge) and voltage (V).
Without any, two are simulated. It writes battery.c and battery.h, where state[0] is the estimate of the charge.
"""

import sys

import numpy as np
from matplotlib import pyplot
from scipy.signal import lfilter

import freerun as fr

CAPACITY = 2.9 * 3600  # A s


def circuit(x, u, p):
    return {"charge": u.current / CAPACITY, "polarisation": (p.r1 * u.current - x.polarisation) / p.tau}


def terminals(x, u, p):
    return {"voltage": p.open_circuit(x.charge) + p.r0 * u.current + x.polarisation}


structure = fr.ODE(
    circuit,
    states={"charge": fr.State(initial=1.0, lower=0), "polarisation": fr.State(initial=0.0)},
    parameters={
        "r0": fr.Parameter(0.01, lower=0),
        "r1": fr.Parameter(0.01, lower=0),
        "tau": fr.Parameter(100, lower=0),
        "open_circuit": fr.Network((4,)),
    },
    outputs=terminals,
)


def true_open_circuit(charge):
    return 3.4 + 0.5 * charge + 0.28 * charge**3 - 0.5 * np.exp(-charge / 0.07)


def discharge(seed):
    """A simulated log, and the true charge."""
    current = fr.signals.steps(8000, -6, 1.5, hold=(3, 60), seed=seed).ravel()
    charge = 1 + np.r_[0, current[:-1]].cumsum() / CAPACITY
    pole, rows = np.exp(-1 / 30), charge > 0.04
    voltage = true_open_circuit(charge) + 0.03 * current + lfilter([0, 0.02 * (1 - pole)], [1, -pole], current)
    voltage += 0.002 * np.random.default_rng(seed).normal(size=len(voltage))
    end = rows.argmin()
    return fr.Record(current[:end], voltage[:end], 1.0, input_names=["current"], output_names=["voltage"]), charge[:end]


def plot(model, log, true_charge=None):
    """The filter joins the log a third of the way in, and is not told the charge."""
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    network, late = model.networks["open_circuit"], len(log) // 3
    charge, seconds = np.linspace(*network.visited.lowest, *network.visited.highest, 200), np.arange(len(log)) * log.dt
    if true_charge is not None:
        left.plot(charge, true_open_circuit(charge), color="0.75", linewidth=5, label="true")
        right.plot(seconds, true_charge, color="0.75", linewidth=5, label="true")
    left.plot(charge, network(charge), label="learned")
    right.plot(seconds[late:], model.states(log[late:])["charge"], label="estimated")
    left.set(xlabel="charge", ylabel="open-circuit voltage, V")
    right.set(xlabel="time, s", ylabel="charge")
    left.legend(frameon=False), right.legend(frameon=False)
    return figure


if __name__ == "__main__":
    logs = [fr.read(path, inputs=["current"], outputs=["voltage"]) for path in sys.argv[1:]]
    model = fr.fit(logs or [discharge(seed)[0] for seed in (0, 1)], structure)
    print(model)
    fr.export(model, "battery.c")
    plot(model, *([logs[-1]] if logs else discharge(seed=2)))
    pyplot.show()
