import sys
import warnings
from dataclasses import replace

import pytest
from random_models import random_model

import freerun as fr
from freerun.diagnosis.findings import Finding
from freerun.errors import FileError, MissingExtraError, OptionError


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("plant.txt", {}, r"\.c, \.onnx or \.fmu"),
        ("plant.c", {"precision": "half"}, "'double' or 'single'"),
        ("plant.fmu", {"precision": "single"}, "always in double"),
        ("plant.c", {"function": "rest"}, "ONNX only"),
        ("plant.c", {"measurements": True}, "FMU only"),
        ("plant.onnx", {"function": "run"}, "'step', 'correct' or 'rest'"),
    ],
)
def test_bad_options_write_nothing(tmp_path, name, options, message):
    with pytest.raises(OptionError, match=message):
        fr.export(random_model("narx"), tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("use", ["export", "to_casadi", "to_control", "MPC"])
def test_a_failure_is_repeated_where_the_model_is_put_to_use(tmp_path, use):
    findings = (
        Finding("feedback", "failure", "It shows the controller.", advice="Log more."),
        Finding("a", "caution", "b"),
    )
    model = replace(random_model("linear"), findings=findings)
    with warnings.catch_warnings(record=True, action="always", category=fr.FindingWarning) as caught:
        getattr(fr, use)(model, *[tmp_path / "plant.c"] * (use == "export"))
    told = [(str(each.message), each.filename) for each in caught]
    assert told == [("Do not rely on this model. It shows the controller. Log more.", __file__)]


def test_swapped_arguments():
    with pytest.raises(OptionError, match="takes a Model first, got str"):
        fr.export("plant.c", random_model("narx"))


@pytest.mark.parametrize("name", ["plant.c", "plant.onnx"])
@pytest.mark.parametrize(
    ("scaling", "message"), [([[0, 1e7], [1, 1]], "cannot resolve 'y'"), ([[0, 0], [1e-60, 1]], "range")]
)
def test_single_precision_is_refused_where_it_would_be_wrong(tmp_path, name, scaling, message):
    with pytest.raises(OptionError, match=message):
        fr.export(replace(random_model("narx"), scaling=scaling), tmp_path / name, "single")


@pytest.mark.parametrize(("blocked", "other"), [("plant.h", "plant.c"), ("plant.c", "plant.h")])
def test_a_failed_export_leaves_the_other_file_alone(tmp_path, blocked, other):
    (tmp_path / blocked).mkdir()
    (tmp_path / other).write_text("earlier")
    with pytest.raises(FileError, match=blocked):
        fr.export(random_model("narx"), tmp_path / "plant.c", force=True)
    assert (tmp_path / other).read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("package", ["onnx", "casadi", "control"])
def test_a_missing_extra_names_its_command(monkeypatch, tmp_path, package):
    monkeypatch.setitem(sys.modules, package, None)
    calls = {"casadi": fr.to_casadi, "control": fr.to_control, "onnx": lambda m: fr.export(m, tmp_path / "m.onnx")}
    with pytest.raises(MissingExtraError, match=f"pip install {package}$"):
        calls[package](random_model("narx"))
