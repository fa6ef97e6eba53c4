import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from true_models import linear

import freerun as fr
from freerun.data.channels import Channels


def written():
    return pd.read_csv("out.csv", index_col=0, dtype=str).map(float)


def record_of(model, file="log.csv"):
    return fr.read(file, model.input_names, model.output_names)


def test_simulate_and_predict_lose_no_digits(run, model, log):
    run("simulate model.json log.csv -o out.csv --warmup 7 --level 0.9")
    np.testing.assert_array_equal(written(), model.simulate(record_of(model), 7, 0.9).to_pandas())
    assert list(written().index) == list(log.index.astype(str))
    assert "same columns" in run("predict model.json log.csv -o out.csv", fails=True).err
    run("predict model.json log.csv -o out.csv --horizon 4 --force")
    np.testing.assert_array_equal(written(), model.predict(record_of(model), 4).y)


def test_chosen_columns_map_in_order_unless_they_bear_the_models_names(run, model, log):
    expected = run("simulate model.json log.csv").out
    assert run("simulate model.json log.csv --inputs valve,pump --outputs 4,3").out == expected
    log.set_axis(["a (x,y)", "b", "c", "d"], axis=1).to_csv("other.csv")
    result = run("simulate model.json other.csv --outputs c,d --inputs", "a (x,y),b")
    assert result.out == expected
    assert "Using 'c', 'd' as 'level', 'heat'" in result.err


def test_a_column_that_bears_a_models_name_keeps_it_among_others(run, log):
    log.rename(columns={"pump": "P1"}).to_csv("other.csv")
    assert run("simulate model.json other.csv --inputs valve,P1").out == run("simulate model.json log.csv").out


def test_logs_in_different_units_are_refused(run, log):
    for unit in ("cm", "m"):
        log.rename(columns={"level": f"level [{unit}]"}).to_csv(f"{unit}.csv")
    assert "units" in run("fit cm.csv m.csv --inputs pump --outputs level -o new.json", fails=True).err


def test_header_names_the_row(run, log):
    Path("other.csv").write_text(log.to_csv().replace("\n", "\nwhen,a,b,c,d\n", 1))
    assert run("simulate model.json other.csv --header 1").out == run("simulate model.json log.csv").out


def test_simulate_needs_no_outputs(run, log):
    log[["pump", "valve"]].to_csv("plan.csv")
    assert "training mean" in run("simulate model.json plan.csv -o out.csv").err
    assert written().iloc[-1].notna().all()


def test_finer_data_is_resampled_and_coarser_refused(run, log):
    log.resample("5s").ffill().to_csv("fine.csv")
    assert "Resampled from 5 s" in run("simulate model.json fine.csv -o out.csv").err
    assert len(written()) == 300
    log[::2].to_csv("coarse.csv")
    assert "coarser" in run("validate model.json coarse.csv", fails=True).err


def test_forecast_fills_the_blank_rows(run, model, log):
    assert "future inputs are missing" in run("forecast model.json log.csv", fails=True).err
    log.iloc[280:, 2:] = np.nan
    log.to_csv("plan.csv")
    run("forecast model.json plan.csv -o out.csv --level 0.8")
    assert list(written().index) == list(log.index[280:].astype(str))
    np.testing.assert_allclose(written()[["level", "heat"]], model.simulate(record_of(model), 280).y[280:])
    log.drop(log.index[250:290]).to_csv("gap.csv")
    assert "missing" in run("forecast model.json gap.csv", fails=True).err
    log.iloc[295:, 0] = np.nan
    log.to_csv("plan.csv")
    assert "pump" in run("forecast model.json plan.csv", fails=True).err


def test_a_model_without_inputs_forecasts_steps(run, log):
    halving = fr.Model.from_weights(fr.NARX(1, 0, ()), [([[0.5]], [0])], 0, output_names=["level"])
    fr.save(halving, "nar.json")
    assert "--steps" in run("forecast nar.json log.csv", fails=True).err
    run("forecast nar.json log.csv --steps 2 -o out.csv")
    assert list(written().index) == ["2024-03-01 00:50:00", "2024-03-01 00:50:10"]
    np.testing.assert_allclose(written().level, log.level.iloc[-1] * np.array([0.5, 0.25]))


def test_validate_prints_json_and_writes_a_page(run, model, log):
    content = json.loads(run("validate model.json log.csv --json --horizons 3 --report r.html").out)
    assert content == fr.validate(model, record_of(model), horizons=[3]).to_dict()
    assert content["headline"] in Path("r.html").read_text(encoding="utf-8")


def test_names_stay_text(run):
    fr.save(replace(linear(), outputs=Channels(("=[red]1+1",))), "model.json")
    Path("log.csv").write_text("u,y\n1,2\n3,4\n5,6\n")
    assert run("simulate model.json log.csv --outputs y").out.startswith("sample,'=[red]1+1\n")
    assert "=[red]1+1" in run("show model.json").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("simulate model.json log.csv -o ./log.csv", "also an input"),
        ("validate model.json log.csv --report model.json", "also an input"),
        ("simulate model.json log.csv -o nowhere/out.csv", "cannot write"),
        ("simulate model.json log.csv -o out.xlsx", "written as CSV"),
        ("simulate log.csv model.json", "not a freerun model"),
        ("predict model.json absent.csv", "absent.csv"),
        ("predict model.json log.csv --inputs pump", "expected 2 input"),
        ("predict model.json log.csv --inputs pump,fan", "'valve'"),
        ("predict model.json log.csv --level 90", "between 0 and 1"),
    ],
)
def test_an_error_is_one_line_and_harms_no_file(run, log, line, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    last = run(line, fails=True).err.splitlines()[-1]
    assert last.startswith("Error: ") and message in last
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("--help", {"numpy", "pandas", "numba", "rich"}),
        ("simulate model.json log.csv", {"matplotlib", "freerun.training", "freerun.validation", "joblib"}),
    ],
)
def test_commands_import_only_what_they_need(log, line, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "freerun", *line.split()]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    assert not unwanted & {line.rpartition("|")[2].strip() for line in lines}
