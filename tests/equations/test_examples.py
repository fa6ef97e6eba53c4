import ctypes
import runpy
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot

import freerun as fr

EXAMPLES = Path(__file__).parents[2] / "examples"


def fitted(logs, structure):
    return fr.fit(logs, replace(structure, hold="zero", delay=0), validation=0.15, effort="quick", n_jobs=1)


def test_the_aircrafts_learned_curves_are_the_true_ones():
    example = runpy.run_path(str(EXAMPLES / "aircraft.py"))
    flight, alpha = example["flight_test"](0), np.radians(np.arange(-3, 14))
    model = fitted(flight[:1500], example["structure"])
    np.testing.assert_allclose(model.networks["lift"](alpha), example["TRUTH"].lift(alpha), atol=0.02)
    np.testing.assert_allclose(model.networks["moment"](alpha), example["TRUTH"].moment(alpha), atol=0.002)
    pyplot.close(example["plot"](model, flight))


@pytest.fixture(scope="module")
def battery():
    example = runpy.run_path(str(EXAMPLES / "battery.py"))
    return example, fitted([example["discharge"](seed)[0] for seed in (0, 1)], example["structure"])


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_exported_battery_estimates_its_charge(battery, tmp_path):
    (example, model), rows = battery, slice(1500, 1700)
    log, charge = example["discharge"](2)
    fr.export(model, tmp_path / "battery.c", "single")
    subprocess.run(["cc", "-shared", "-fPIC", "battery.c", "-o", "battery.so", "-lm"], cwd=tmp_path, check=True)
    c, state = ctypes.CDLL(str(tmp_path / "battery.so")), np.zeros(model.program.state_size, np.float32)
    currents, voltages = (signal[rows].astype(np.float32) for signal in (log.u, log.y))
    c.battery_rest(state.ctypes, currents[0].ctypes, voltages[0].ctypes)
    for current, voltage in zip(currents, voltages, strict=True):
        c.battery_step(state.ctypes, current.ctypes, np.zeros(1, np.float32).ctypes)
        c.battery_correct(state.ctypes, voltage.ctypes)
    assert state[0] == pytest.approx(charge[rows][-1], abs=0.01)
    pyplot.close(example["plot"](model, log, charge))


def test_the_report_shows_parameters_terms_and_states(battery, tmp_path):
    example, model = battery
    fr.validate(model, example["discharge"](2)[0][:1500], horizons=()).to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(
        text in page for text in (">tau</td>", ">open_circuit</text>", ">polarisation</text>", "linear baseline")
    )
