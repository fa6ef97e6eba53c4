import ctypes
import shutil
import subprocess
import zipfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import fmpy
import numpy as np
import pytest
from deployed import assert_same_outputs, unwarned
from fmpy.fmi2 import FMU2Slave
from fmpy.validation import validate_fmu
from random_models import random_model, random_record, renamed

import freerun as fr

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory):
    model = random_model("ensemble")
    return model, *fr.export(model, tmp_path_factory.mktemp("fmu") / "plant.fmu")


@contextmanager
def running(path):
    description = fmpy.read_model_description(path)
    folder = fmpy.extract(path, path.with_suffix(""))
    name = description.coSimulation.modelIdentifier
    slave = FMU2Slave(guid=description.guid, unzipDirectory=folder, modelIdentifier=name)
    slave.instantiate()
    slave.setupExperiment(startTime=0.0)
    slave.enterInitializationMode()
    slave.exitInitializationMode()
    yield slave
    slave.freeInstance()


def simulated(model, path, u, samples=1, **measured):
    """The outputs at each communication point, with a row of `u` for each and `samples` sample times between."""
    signals = {"time": np.arange(len(u)) * samples * model.dt} | dict(zip(model.input_names, u.T, strict=True))
    table = np.rec.fromarrays([*signals.values(), *measured.values()], names=[*signals, *measured])
    result = fmpy.simulate_fmu(str(path), stop_time=table.time[-1], output_interval=samples * model.dt, input=table)
    return np.column_stack([result[name] for name in model.output_names])


def outputs_after_steps(model, slave, u):
    inputs, outputs = np.split(np.arange(model.scaling.shape[1]), [len(model.inputs)])
    rows = []
    for point, values in enumerate(u):
        slave.setReal(inputs.tolist(), values.tolist())
        slave.doStep(point * model.dt, model.dt)
        rows.append(slave.getReal(outputs.tolist()))
    return np.array(rows)


def free_run(model, u):
    return unwarned(model.simulate, fr.Record(u), warmup=0).y


def one_point_late(y):
    return np.vstack([y[:1], y[:-1]])


@pytest.mark.parametrize(
    ("kind", "feedthrough"),
    [("narx", False), ("nar", False), ("integrating", True), ("limited", True), ("bounded", True)],
)
def test_is_valid_and_follows_the_library(kind, feedthrough, tmp_path):
    model = random_model(kind)
    (path,) = fr.export(model, tmp_path / "plant.fmu")
    u = random_record(model, 40).u
    assert validate_fmu(str(path)) == []
    expected = free_run(model, u)
    assert_same_outputs(model, simulated(model, path, u), one_point_late(expected) if feedthrough else expected)


def test_a_difference_of_inputs_shows_at_the_next_point(tmp_path):
    model = fr.Model.from_weights(fr.NARX(0, [0, 1], ()), [([[1.0, -1.0]], [0.0])], dt=0.5)
    (path,) = fr.export(model, tmp_path / "plant.fmu")
    u = np.array([[0.0], [1], [3], [6], [10], [15]])
    assert simulated(model, path, u)[:, 0].tolist() == [0, 0, 1, 2, 3, 4]
    with running(path) as slave:  # a master that reads again after setting the inputs need not wait
        slave.doStep(0.0, 0.5)
        slave.setReal([0], [7.0])
        assert slave.getReal([1]) == [7.0]


@pytest.mark.parametrize("tenths", [10, 30, 25, 1, 3])
def test_any_communication_step(ensemble, tenths):
    """The ensemble has feedthrough, so a point shows the latest sample before it."""
    model, path = ensemble
    u = random_record(model, 100).u
    sampled = np.repeat(u, tenths, axis=0)[::10]
    latest = np.maximum(np.arange(len(u)) * tenths - 1, 0) // 10
    assert_same_outputs(model, simulated(model, path, u, tenths / 10), free_run(model, sampled)[latest])


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    """A model whose sample k is k + 1."""
    model = fr.Model.from_weights(fr.NARX(1, 0, ()), [([[1.0]], [1.0])], n_inputs=0, dt=0.1)
    return model, *fr.export(model, tmp_path_factory.mktemp("fmu") / "counter.fmu")


@pytest.mark.parametrize("samples", [1.004, 0.996, 2.009, 1 + 1e-7])
def test_nearly_whole_steps_keep_the_masters_time(counter, samples):
    counted = simulated(*counter, np.empty((1000, 0)), samples)[:, 0] - 1
    elapsed = np.arange(1000) * samples
    assert np.all((counted <= elapsed + 0.011) & (counted > elapsed - 1))


def test_tiny_steps_advance_the_model(counter):
    model, path = counter
    steps = np.array([1e-7, 1 - 1.1e-6, *[1e-7] * 20, 1 - 1.5e-6, *[1e-7] * 10]) * model.dt
    with running(path) as slave:
        counts = []
        for time, step in zip(np.cumsum(steps) - steps, steps, strict=True):
            slave.doStep(time, step)
            counts += slave.getReal([0])
    assert (counts[0], counts[21], counts[-1]) == (1, 2, 3)


@pytest.mark.parametrize(("kind", "feedthrough"), [("narmax", False), ("ensemble", True)])
def test_with_measurements_it_predicts(kind, feedthrough, tmp_path):
    model = random_model(kind)
    (path,) = fr.export(model, tmp_path / "plant.fmu", measurements=True)
    assert validate_fmu(str(path)) == []
    record = random_record(model, 40, missing=0.3)
    y = simulated(model, path, record.u, y1_measured=record.y[:, 0], y2_measured=record.y[:, 1])
    expected = model.predict(record, warmup=0).y
    assert_same_outputs(model, y[2:], (one_point_late(expected) if feedthrough else expected)[2:])
    free = free_run(model, record.u)
    assert_same_outputs(model, simulated(model, path, record.u), one_point_late(free) if feedthrough else free)


def test_fmpy_simulates_from_given_start_values(ensemble):
    model, path = ensemble
    record = random_record(model, 1)
    start = dict(zip(["u1", "u2", "y1_start", "y2_start"], [*record.u[0], *record.y[0]], strict=True))
    result = fmpy.simulate_fmu(str(path), stop_time=4.0, output_interval=0.4, start_values=start)
    expected = model.simulate_many(model.rest(record.u[0], record.y[0]), np.tile(record.u, (1, 41, 1)))[0]
    assert_same_outputs(model, np.column_stack([result["y1"], result["y2"]]), expected[[0, *range(3, 40, 4)]])


def test_rolls_back_and_resets(ensemble):
    model, path = ensemble
    u = random_record(model, 20).u
    with running(path) as slave:
        head = outputs_after_steps(model, slave, u[:10])
        saved = slave.getFMUstate()
        tail = outputs_after_steps(model, slave, u[10:])
        slave.setFMUstate(saved)
        slave.freeFMUstate(saved)
        np.testing.assert_array_equal(outputs_after_steps(model, slave, u[10:]), tail)
        slave.reset()
        np.testing.assert_array_equal(outputs_after_steps(model, slave, u[:10]), head)
        with pytest.raises(Exception, match="fmi2SetReal failed"):
            slave.setReal([0], [np.nan])


def test_divergence_is_an_error(tmp_path):
    model = fr.Model.from_weights(fr.NARX(1, 0, ()), [([[2.0]], [1.0])], n_inputs=0, dt=1.0)
    with running(*fr.export(model, tmp_path / "plant.fmu")) as slave, pytest.raises(Exception, match="DoStep"):
        slave.doStep(0.0, 100.0)


def test_without_a_compiler_the_source_builds_against_the_standards_header(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "none")
    model = renamed(random_model("state_space"), ['<a & "b">', "T [°C]"], ["T [°C]", "two\nlines\x00"])
    (path,) = fr.export(model, tmp_path / "2 tanks & <more>.fmu")
    assert validate_fmu(str(path)) == []
    names = [variable.name for variable in fmpy.read_model_description(path).modelVariables]
    assert names[:4] == ['<a & "b">', "T [°C]", "T [°C]_", "two_lines_"]
    with zipfile.ZipFile(path) as archive:
        archive.extractall(tmp_path)
    assert not (tmp_path / "binaries").exists()
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-fsyntax-only"]
    headers = Path(fmpy.__file__).with_name("c-code")
    subprocess.run(["cc", *flags, "-I", headers, *tmp_path.glob("sources/*.c")], check=True)


def test_the_sources_of_two_fmus_have_distinct_symbols(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "none")
    for name in ("first", "second"):
        fmpy.extract(*fr.export(random_model("linear"), tmp_path / f"{name}.fmu"), tmp_path / name)
    standard = Path(fmpy.__file__).with_name("c-code")
    prefixed = "#define JOIN(a, b) a##b\n#define PREFIXED(a, b) JOIN(a, b)\n"
    prefixed += "#define fmi2FullName(name) PREFIXED(FMI2_FUNCTION_PREFIX, name)"
    header = (standard / "fmi2Functions.h").read_text(encoding="utf-8")  # FMPy's copy ignores the prefix
    (tmp_path / "fmi2Functions.h").write_text(header.replace("#define fmi2FullName(name) name", prefixed))
    sources = tmp_path.glob("*/sources/*.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-I.", "-I", standard, *sources, "-o", "both"], cwd=tmp_path, check=True)
    library = ctypes.CDLL(str(tmp_path / "both"))
    assert library.first_fmi2DoStep and library.second_fmi2DoStep


def test_the_logs_categories_are_declared(ensemble):
    categories = fmpy.read_model_description(ensemble[1]).logCategories
    assert {category.name for category in categories} == {"logStatusWarning", "logStatusError"}


@pytest.mark.parametrize(
    ("system", "machine", "files"),
    [
        ("Linux", "aarch64", ["aarch64-linux/plant.so", "linux64/plant.so"]),
        ("Darwin", "arm64", ["aarch64-darwin/plant.dylib", "darwin64/plant.dylib"]),
        ("Windows", "AMD64", ["win64/plant.dll"]),
    ],
)
def test_binaries_are_named_for_their_platform(tmp_path, monkeypatch, system, machine, files):
    def compiler(command, cwd, **_):
        assert ("-fPIC" in command) == (system != "Windows")
        Path(cwd, command[command.index("-o") + 1]).touch()
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setattr("subprocess.run", compiler)
    with zipfile.ZipFile(*fr.export(random_model("linear"), tmp_path / "plant.fmu")) as archive:
        assert [name[9:] for name in archive.namelist() if name.startswith("binaries/")] == files


def test_a_missing_compiler_is_never_passed_over(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler -O3")
    with pytest.raises(fr.FreerunError, match="no such program"):
        fr.export(random_model("linear"), tmp_path / "plant.fmu")
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.warns(fr.FreerunWarning, match="source only") as caught:
        fr.export(random_model("linear"), tmp_path / "plant.fmu")
    assert caught[0].filename == __file__


def test_a_failing_compiler_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "cc --no-such-option")
    with pytest.raises(fr.FreerunError, match=r"(?s)source only.*no-such-option"):
        fr.export(random_model("linear"), tmp_path / "plant.fmu")


def test_an_unknown_sample_time_is_refused(tmp_path):
    with pytest.raises(fr.FreerunError, match="sample time is unknown"):
        fr.export(replace(random_model("linear"), dt=None), tmp_path / "plant.fmu")
