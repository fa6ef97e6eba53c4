"""Identify two tanks from a noisy record, then control their level while a leak that nobody measures opens."""

import numpy as np
from matplotlib import pyplot

import freerun as fr

PUMP_LIMITS = (0.05, 0.9)
SET_POINTS = (0.8, 1.5, 0.5, 1.1)
SAMPLES_EACH = 300
LEAK = 0.05  # in units of the pump


def close_loop():
    plant = fr.plants.get("tanks")
    model = fr.fit(plant.record(2000, seed=0), fr.NARX(y_lags=2, u_lags=2, hidden=(5,)), n_jobs=1)
    mpc = fr.MPC(model, u_bounds=PUMP_LIMITS, rate=0.05)
    print(mpc)
    load = np.repeat([0, 0, -LEAK, -LEAK], SAMPLES_EACH)
    return mpc.simulate(np.repeat(SET_POINTS, SAMPLES_EACH), plant, load=load, noise=0.005)


if __name__ == "__main__":
    loop = close_loop()
    print(loop)
    loop.plot()
    pyplot.show()
