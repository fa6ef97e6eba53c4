"""Only freerun's own output is replaced, unless the user forces it."""

import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_models import random_model, random_record

import freerun as fr
from freerun import files
from freerun.errors import FileError

MODEL = random_model("linear")
KINDS = [files.MODEL_FILE, files.C_FILE, files.ONNX_FILE, files.FMU_FILE, files.PAGE_FILE, files.PLOT_FILE]


@pytest.fixture(scope="module")
def writers():
    report = fr.validate(MODEL, random_record(MODEL, 60))
    exports = dict.fromkeys(["a.c", "a.onnx", "a.fmu"], lambda path, **options: fr.export(MODEL, path, **options))
    return exports | {"a.json": lambda path, **options: fr.save(MODEL, path, **options), "a.html": report.to_html}


@pytest.mark.parametrize("name", ["a.json", "a.html", "a.c", "a.onnx", "a.fmu"])
def test_only_force_replaces_a_foreign_or_read_only_file(writers, tmp_path, monkeypatch, name):
    monkeypatch.setenv("CC", "none")
    write, path = writers[name], tmp_path / name
    path.write_text("time,pump\n0,1\n")
    with pytest.raises(FileError, match=r"it exists, and is not .*force=True"):
        write(path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "time,pump\n0,1\n")
    write(path, force=True)
    own = path.read_bytes()
    path.write_bytes(own + b" ")
    write(path)
    assert path.read_bytes() == own
    assert sum(kind.recognises(path) for kind in KINDS) == 1
    path.chmod(0o444)
    with pytest.raises(FileError, match="read-only"):
        write(path)


def test_an_empty_file_is_replaced(tmp_path):
    (tmp_path / "model.json").touch()
    fr.save(MODEL, tmp_path / "model.json")
    assert fr.load(tmp_path / "model.json").structure == MODEL.structure


def test_a_model_of_an_earlier_version_is_freeruns_own():
    assert files.MODEL_FILE.recognises(Path(__file__).parent / "models" / "version_1.json")


def test_a_hand_written_header_stops_the_whole_export(tmp_path):
    (tmp_path / "ctl.h").write_text("/* Mine. It calls the model that was exported by freerun. */")
    with pytest.raises(FileError, match=r"^cannot write \S*ctl\.h: it exists"):
        fr.export(MODEL, tmp_path / "ctl.c")
    assert [path.name for path in tmp_path.iterdir()] == ["ctl.h"]


def test_another_tools_fmu_is_kept(tmp_path):
    with zipfile.ZipFile(tmp_path / "plant.fmu", "w") as archive:
        archive.writestr("modelDescription.xml", '<fmiModelDescription modelName="freerun" generationTool="other"/>')
    assert not files.FMU_FILE.recognises(tmp_path / "plant.fmu")


@given(st.binary(min_size=1) | st.text(min_size=1).map(str.encode))
def test_arbitrary_content_is_nobodys_output(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "arbitrary"
    path.write_bytes(content)
    assert not any(kind.recognises(path) for kind in KINDS)
