import ctypes
import re
import shutil
import subprocess
from dataclasses import replace

import manual
import numpy as np
import pytest
from deployed import assert_follows_library, assert_same_outputs, unwarned
from hypothesis import example, given, settings
from hypothesis import strategies as st
from known_equations import tangled_model
from random_models import EXPORTED_KINDS, model_of, random_model, random_record, renamed

import freerun as fr
from freerun.interop.common import identifier
from freerun.models.account import Training

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow", "-Wconversion", "-Wdouble-promotion"]
LIMITED, DIVERGED = 1, 2


class Compiled:
    def __init__(self, model, folder, precision="double", optimise="-O0"):
        fr.export(model, folder / "plant.c", precision)
        command = ["cc", *STRICT, optimise, "-shared", "-fPIC", "plant.c", "-o", "plant.so", "-lm"]
        subprocess.run(command, cwd=folder, check=True)
        self.library, self.model = ctypes.CDLL(str(folder / "plant.so")), model
        self.dtype = np.float64 if precision == "double" else np.float32

    def call(self, function, *vectors):
        copies = [np.array(vector, self.dtype) for vector in vectors]
        self.status = getattr(self.library, f"plant_{function}")(*(copy.ctypes for copy in copies))
        return copies

    def step(self, state, u, function="step"):
        return self.call(function, state, u, np.zeros(len(self.model.outputs)))[::2]

    def correct(self, state, y):
        return self.call("correct", state, y)[0]

    def rest(self, u, y):
        return self.call("rest", np.full(self.model.program.state_size, np.nan), u, y)[0]


@pytest.mark.parametrize("kind", EXPORTED_KINDS)
def test_follows_the_library(kind, tmp_path):
    c = Compiled(random_model(kind), tmp_path)
    assert_follows_library(c.model, c.step, c.correct, c.rest)


def test_the_manuals_example_compiles(tmp_path):
    (tmp_path / "loop.c").write_text(manual.example("deployment.md", "#include"))
    fr.export(random_model("narx"), tmp_path / "plant.c")
    command = ["cc", *STRICT, "-shared", "-fPIC", "loop.c", "plant.c", "-o", "loop.so"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert hasattr(ctypes.CDLL(str(tmp_path / "loop.so")), "every_sample")


@pytest.mark.parametrize("kind", ["ensemble", "limited", "bounded"])
def test_single_precision(kind, tmp_path):
    c = Compiled(random_model(kind), tmp_path, "single", "-O2")
    assert_follows_library(c.model, c.step, c.correct, c.rest, tolerance=2e-5)


lags = st.lists(st.integers(1, 6), max_size=4)
layers = st.lists(st.integers(1, 9), max_size=2)
structures = st.builds(
    fr.NARX, lags, st.lists(st.integers(0, 6), max_size=4), layers, e_lags=lags, bypass=st.booleans()
) | st.builds(fr.StateSpace, st.integers(1, 4), layers, st.just("logistic"), lags, st.booleans())


@settings(max_examples=10)
@given(st.lists(structures, min_size=1, max_size=3), st.integers(0, 3), st.integers(1, 3))
def test_any_wiring(tmp_path_factory, members, n_inputs, n_outputs):
    c = Compiled(model_of(members, n_inputs, n_outputs), tmp_path_factory.mktemp("c"))
    assert_follows_library(c.model, c.step, c.correct, c.rest)


def test_many_channels_with_mostly_empty_matrices(tmp_path):
    """Each output follows its own past alone, or nothing, as each output's disturbance does."""
    own_past = np.diag([0.5, 0.6, 0.7, 0.8, 0, 0, 0, 0, -0.5, -0.6, -0.7])
    model = fr.Model.from_weights(fr.NARX(1, 0, ()), [(own_past, np.arange(11.0))], 0, 11)
    c = Compiled(model, tmp_path, optimise="-O3")
    assert (tmp_path / "plant.c").read_text().count("accumulate(&") == 3
    assert_follows_library(model, c.step, c.correct, c.rest)


@pytest.mark.parametrize("kind", ["narx", "integrating"])
def test_long_free_run_from_the_librarys_state(kind, tmp_path):
    model = random_model(kind)
    c, record = Compiled(model, tmp_path, optimise="-O3"), random_record(model, 10_020)
    state, outputs = model.initial_state(record[:20]), []
    for u in record.u[20:]:
        state, y = c.step(state, u)
        outputs.append(y)
    assert_same_outputs(model, outputs, model.simulate(record, warmup=20).y[20:], 1e-10)


def test_tanh_is_right_to_rounding_error(tmp_path):
    layers = [([[1.0]], [0.0]), ([[1.0]], [0.0])]
    c = Compiled(fr.Model.from_weights(fr.NARX(0, [0], (1,)), layers), tmp_path)
    x = np.concatenate([np.linspace(-25, 25, 2001), 10.0 ** np.arange(-300, 301, 20)])
    np.testing.assert_allclose([c.step([0.0], [value])[1][0] for value in x], np.tanh(x), rtol=1e-15)


def test_status_tells_of_limits_and_divergence(tmp_path):
    model = random_model("limited")
    model = replace(model, members=tuple(replace(m, limits=3 * m.limits) for m in model.members))
    c, record = Compiled(model, tmp_path), random_record(model, 100)
    state, statuses = model.initial_state(record[:5]), []
    for u in record.u[5:]:
        state, _ = c.step(state, u, "step_checked")
        statuses.append(c.status)
    assert set(statuses) == {0, LIMITED}
    assert statuses == unwarned(model.simulate, record, warmup=5).limited[5:].tolist()
    _, y = c.step(state, [np.nan], "step_checked")
    assert c.status & DIVERGED and np.isnan(y).all()


def test_a_bound_holds_the_output_and_is_no_limit(tmp_path):
    doubling = fr.Model.from_weights(fr.NARX(0, [0], ()), [([[2.0]], [0.0])])
    c = Compiled(replace(doubling, bounds=np.array([[-1.0], [3.0]])), tmp_path)
    steps = [(c.step([0.0], [u], "step_checked")[1][0], c.status) for u in (-4.0, 1.0, 4.0)]
    assert steps == [(-1.0, 0), (2.0, 0), (3.0, 0)]
    assert np.isnan(c.step([0.0], [np.nan])[1][0])


def test_needs_no_library_and_keeps_no_state(tmp_path):
    source, header = fr.export(random_model("ensemble"), tmp_path / "plant.c")
    subprocess.run(["cc", *STRICT, "-c", "plant.c"], cwd=tmp_path, check=True)
    symbols = subprocess.check_output(["nm", "plant.o"], cwd=tmp_path, text=True)
    assert not re.search(r" [bBdDC] |alloc", symbols)
    assert re.findall(r"#include (.*)", source.read_text() + header.read_text()) == ['"plant.h"', "<math.h>"]
    assert "PLANT_STATES 29\n" in header.read_text() and "PLANT_SAMPLE_TIME 0.1 " in header.read_text()


awkward = st.text(st.sampled_from("*/?\\\"'\n%{}#°\u202e a1_"), min_size=1, max_size=8)


@settings(max_examples=15)
@given(awkward, awkward, awkward.filter(lambda stem: "/" not in stem))
@example("*/ int x = ; /*", "flow??/", "2nd tank-a.b")
@example("a\x00\ud800", "ends in \\", "double")
def test_any_names_compile(tmp_path_factory, u, y, stem):
    source, _ = fr.export(renamed(random_model("linear"), [u], [y]), tmp_path_factory.mktemp("c") / f"{stem}.c")
    subprocess.run(["cc", *STRICT, "-fsyntax-only", source], check=True)
    assert f"void {identifier(stem)}_step(" in source.read_text(encoding="utf-8")


def test_files_with_names_in_other_scripts_link_into_one_program(tmp_path):
    sources = [fr.export(random_model("linear"), tmp_path / f"{stem}.c")[0] for stem in ("насос", "клапан", "水箱")]
    subprocess.run(["cc", *STRICT, "-shared", "-fPIC", *sources, "-o", tmp_path / "all.so"], check=True)
    assert identifier("réacteur") == "reacteur"


@pytest.mark.parametrize(("kind", "input_range"), [("linear", ((-1.5,), (2.0,))), ("nar", ((), ()))])
def test_the_header_gives_the_training_ranges(tmp_path, kind, input_range):
    model = replace(random_model(kind), training=Training(100, input_range, ((0.25,), (1e6,))))
    source, header = fr.export(model, tmp_path / "plant.c")
    subprocess.run(["cc", *STRICT, "-fsyntax-only", source], check=True)
    expected = [("INPUT_MIN", "-1.5"), ("INPUT_MAX", "2.0"), ("OUTPUT_MIN", "0.25"), ("OUTPUT_MAX", "1000000.0")]
    assert re.findall(r"#define PLANT_(\w+) \{(.*)\}", header.read_text()) == expected[0 if model.inputs else 2 :]
    assert "y[0]  'y', trained on 0.25 to 1e+06\n" in header.read_text()


def test_the_header_of_another_export_does_not_compile(tmp_path):
    source, _ = fr.export(random_model("narx", seed=1), tmp_path / "plant.c")
    stale = source.read_bytes()
    fr.export(random_model("narx", seed=2), source)
    source.write_bytes(stale)
    done = subprocess.run(["cc", "-fsyntax-only", source], capture_output=True, text=True)
    assert "different exports" in done.stderr


@pytest.mark.parametrize(("filtered", "precision"), [(True, "double"), (False, "double"), (True, "single")])
def test_equations_follow_the_library(filtered, precision, tmp_path):
    c = Compiled(tangled_model(filtered=filtered), tmp_path, precision)
    assert_follows_library(c.model, c.step, c.correct, c.rest, 1e-11 if precision == "double" else 1e-4)
    assert "state[0]  'level'" in (tmp_path / "plant.h").read_text()
