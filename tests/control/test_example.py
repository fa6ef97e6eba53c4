import runpy
from pathlib import Path

import numpy as np


def test_tracks_set_points_without_offset_within_the_input_limits():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "mpc.py"))
    loop = example["close_loop"]()
    final_errors = (loop.y - loop.setpoints).reshape(len(example["SET_POINTS"]), -1)[:, -40:].mean(axis=1)
    assert np.abs(final_errors).max() < 0.0025
    lowest, highest = example["PUMP_LIMITS"]
    assert lowest <= loop.u.min() <= loop.u.max() <= highest
