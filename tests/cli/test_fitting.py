from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import freerun as fr
from freerun.cli.console import as_options
from freerun.cli.options import lags, names

FIT = "fit log.csv --inputs pump,valve --outputs level,heat -j 1 "


def test_fit_writes_the_structure_asked_for_and_ends_with_held_out_scores(run, log):
    out = run(FIT + "-o new.json --y-lags 2 --u-lags pump=0-1 --u-lags valve=3, --hidden 3,2 --no-bypass").out
    expected = fr.NARX(2, {"pump": [0, 1], "valve": [3]}, (3, 2), bypass=False)
    assert fr.load("new.json").structure == expected
    scores = out[out.index("Held-out scores") :]
    assert scores in run("show new.json").out


def test_every_option_reaches_the_library(run, log, model, monkeypatch):
    calls = []
    monkeypatch.setattr(fr, "fit", lambda *arguments, **options: calls.append((*arguments, options)) or model)
    run(FIT + "log.csv -o a.json --order 3 --hidden 0 --validation 0 --no-stable --horizon 5 --time-limit 9")
    run(FIT + "-o b.json --from model.json --validation log.csv --effort quick --ensemble 2 --seed 4")
    run(FIT + "-o c.json")
    (records, structure, options), (trained, start, more), (_, automatic, _) = calls
    assert (len(records), structure, automatic) == (2, fr.StateSpace(3, ()), None)
    assert options == {"validation": 0, "stable": False, "horizon": 5, "time_limit": 9, "n_jobs": 1, "seed": 0}
    run(FIT + "-o d.json --closed-loop --integrating none --bounds level=0: --gains pump,level=:-1.5")
    known = {"closed_loop": True, "integrating": [], "bounds": {"level": (0, None)}}
    assert calls[-1][-1] == known | {"gains": {("pump", "level"): (None, -1.5)}, "n_jobs": 1, "seed": 0}
    assert (len(trained), len(more["validation"]), start.structure) == (1, 1, model.structure)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o nowhere/model.json", "cannot write"),
        ("-o new.json --bounds level=3", "flow=0:10"),
        ("-o .", "not a regular file"),
        ("-o log.csv", "also an input"),
        ("-o model.json --from model.json", "also an input"),
        ("-o new.json --from model.json --hidden 3", "structure cannot be given"),
        ("-o new.json --order 2 --y-lags 2", "has no --y-lags"),
        ("-o new.json --u-lags 5-2", "exact lags"),
        ("-o new.json --u-lags 1-999999999", "limit"),
        ("-o new.json --hidden many", "whole numbers"),
    ],
)
def test_bad_options_are_refused_before_the_fit(run, log, monkeypatch, options, message):
    monkeypatch.setattr(fr, "fit", None)
    assert message in run(FIT + options, fails=True).err


@given(st.lists(st.integers(0, 500), min_size=1))
def test_listed_lags_are_exact(values):
    assert lags("--u-lags", ["".join(f"{value}," for value in values)]) == values


def test_commas_inside_names_survive():
    assert names(['u(:,1), "a, b"', "T [°C],c"]) == ["u(:,1)", "a, b", "T [°C]", "c"]


def test_messages_name_options():
    assert as_options("give time_unit= or blank_rows='skip'") == "give --time-unit or --blank-rows 'skip'"


def test_demo(run):
    assert "free run" in run("demo").out
    assert Path("freerun-demo.png").read_bytes().startswith(b"\x89PNG")


def test_export_and_version(run, log):
    run("export model.json -o plant.c --precision single")
    assert "float *state" in Path("plant.h").read_text(encoding="utf-8")
    assert run("--version").out == f"freerun {fr.__version__}\n"


def test_import(run, real_data):
    run("import -o net.json --dt 2", real_data / "matlab" / "market_net.mat", "--inputs", "a,b,c,d")
    assert (fr.load("net.json").dt, fr.load("net.json").input_names) == (2, ("a", "b", "c", "d"))


@pytest.mark.parametrize("options", ["--hold 3,9", "--kind multisine --band 0.1,2 --periods 2"])
def test_excite_keeps_within_limits(run, options):
    run(f"excite -n 400 --inputs a,b --low -2,10 --high 0,20 --dt 0.1 -o plan.csv {options}")
    record = fr.read("plan.csv", inputs=["a", "b"])
    assert (len(record), record.dt) == (400, pytest.approx(0.1))
    assert np.all((record.u >= [-2, 10]) & (record.u <= [0, 20]))
    assert pd.read_csv("plan.csv", dtype=str).iloc[3, 0] == "0.3"


def test_equations_are_fitted_from_a_python_file(run, tmp_path):
    u = np.repeat(np.random.default_rng(0).normal(size=30), 10)
    pd.DataFrame({"time": np.arange(300), "u": u, "y": lfilter([0, 0.4], [1, -0.8], u)}).to_csv("lag.csv", index=False)
    (tmp_path / "plant.py").write_text(
        "import freerun as fr\n"
        "lag = fr.ODE(lambda x, u, p: {'y': (p.gain * u.u - x.y) / p.tau}, ['y'], {'gain': 1, 'tau': 9})\n"
    )
    assert "its ODEs are 'lag'" in run("fit lag.csv -o model.json --ode plant.py:structure", fails=True).err
    run("fit lag.csv -o model.json --ode plant.py:lag --effort quick")
    np.testing.assert_allclose(fr.load("model.json").parameters["value"], [2, -1 / np.log(0.8)], rtol=1e-3)
