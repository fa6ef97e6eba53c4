import subprocess
import sys

import numpy as np
import pytest
from scipy.signal import lfilter

from freerun.validation.filters import first_order_lag, moving_average

SIGNALS = np.random.default_rng(0).normal(size=(300, 3))


@pytest.mark.parametrize("pole", [0.0, 0.75, 48 / 49])
def test_the_lag_agrees_with_scipy(pole):
    expected = lfilter([1 - pole], [1, -pole], SIGNALS, axis=0)
    np.testing.assert_allclose(first_order_lag(pole, np.asfortranarray(SIGNALS)), expected, atol=1e-14)


@pytest.mark.parametrize("rows", [2, 300])
def test_the_moving_average_agrees_with_scipy(rows):
    weights, signals = np.array([1.0, -0.9, 0.3]), SIGNALS[:rows]
    np.testing.assert_allclose(moving_average(weights, signals), lfilter(weights, 1, signals, axis=0), atol=1e-14)


def test_loading_and_validating_import_no_slow_part_of_scipy():
    code = "import sys, freerun; freerun.load, freerun.validate; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"scipy.signal", "scipy.optimize"}.intersection(modules)
