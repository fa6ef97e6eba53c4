import numpy as np
from known_equations import PENDULUM, pendulum, solution

import freerun as fr

RANDOM = np.random.default_rng(0)
TORQUE = np.repeat(RANDOM.uniform(-3, 3, 60), 10)
SWING = solution(pendulum, PENDULUM, {"angle": 0.4, "speed": -1.0}, {"torque": TORQUE}, 0.05)
LOG = fr.Record(TORQUE, SWING[:, 0] + 0.02 * RANDOM.normal(size=600), 0.05)


def test_poor_guesses_reach_the_truth():
    structure = fr.ODE(pendulum, ["angle", "speed"], {"gain": 15, "damping": 0.1, "gravity": 70}, ["angle"])
    table = fr.fit(LOG, structure, n_jobs=1).parameters
    np.testing.assert_allclose(table["value"], list(PENDULUM.values()), rtol=0.02)
