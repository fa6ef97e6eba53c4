"""Logs of known plants, in open and closed loop."""

import numpy as np
from scipy.signal import lfilter

import freerun as fr


def lag(u, pole=0.9, delay=1):
    """A first-order plant of unit gain, at rest under the first input."""
    u = np.ravel(u)
    return u[0] + lfilter([0.0] * delay + [1 - pole], [1, -pole], u - u[0])


def open_loop(n=1000, seed=0, noise=0.01, **plant):
    u = fr.signals.steps(n, seed=seed)
    return fr.Record(u, lag(u, **plant) + noise * np.random.default_rng(seed).standard_normal(n))


def closed_loop(n=2000, seed=0, set_points=10, late=0, load=0.02, dither=0.0, kick=1.0, spikes=()):
    """PI control of x(k+1) = 0.9 x(k) + 0.2 (u(k) + load), whose gain is 2."""
    random = np.random.default_rng(seed)
    wanted = np.repeat(random.uniform(-1, 1, set_points), -(-n // set_points))
    loads = lfilter([load], [1, -0.99], random.standard_normal(n))
    u, y, x, summed = dither * random.standard_normal(n), 0.02 * random.standard_normal(n), 0.0, 0.0
    y[list(spikes)] += 2.0
    for k in range(n):
        y[k] += x
        seen = y[max(k - late, 0)]
        summed += 0.06 * (wanted[k] - seen)
        u[k] += 0.6 * (kick * wanted[k] - seen) + summed
        x = 0.9 * x + 0.2 * (u[k] + loads[k])
    return fr.Record(u, y)


def changed(record, rows, values, signal="y"):
    column = np.array(getattr(record, signal))
    column[rows, 0] = values
    return record.replace(**{signal: column})
