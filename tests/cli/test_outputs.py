"""No command loses a file."""

from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

import freerun as fr

FIT = "fit log.csv --inputs pump,valve --outputs level,heat -o "


def folder():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("line", "victim"),
    [
        (FIT + "other.csv", "other.csv"),
        ("validate model.json log.csv --report other.csv", "other.csv"),
        ("simulate model.json log.csv -o other.csv", "other.csv"),
        ("predict model.json log.csv -o other.csv", "other.csv"),
        ("forecast model.json plan.csv -o other.csv", "other.csv"),
        ("excite -o other.csv", "other.csv"),
        ("export model.json -o ctl.c", "ctl.h"),
        ("import net.mat -o other.csv", "other.csv"),
    ],
)
def test_only_force_replaces_a_users_file(run, log, model, monkeypatch, line, victim):
    for name in ("fit", "from_matlab"):
        monkeypatch.setattr(fr, name, lambda *_, **__: model)
    log.to_csv(victim)
    log.assign(level=log.level[:280], heat=log.heat[:280]).to_csv("plan.csv")
    before = folder()
    last = run(line, fails=True).err.splitlines()[-1]
    assert victim in last and "give --force" in last
    assert folder() == before
    run(line, "--force")
    assert folder()[victim] != before[victim]
    run(line)  # now it is the command's own output


def test_the_demo_keeps_a_foreign_picture(run):
    Path("freerun-demo.png").write_bytes(b"\x89PNG a photograph")
    assert "--force" in run("demo", fails=True).err


def test_force_never_replaces_an_input(run, log):
    assert "also an input" in run("simulate model.json log.csv -o log.csv --force", fails=True).err


def test_an_interrupted_fit_replaces_nothing(run, log, model, monkeypatch):
    partial = replace(model, summary=msgspec.structs.replace(model.summary, stop_reason="interrupted"))
    monkeypatch.setattr(fr, "fit", lambda *_, **__: partial)
    good = folder()["model.json"]
    for output, written in [("model", "model.partial"), ("model", "model.partial2"), ("new", "new")]:
        result = run(f"{FIT}{output}.json", fails=True)
        assert (result.status, result.err.split()[-1]) == (130, f"{written}.json")
        assert fr.load(f"{written}.json").summary.stop_reason == "interrupted"
    assert folder()["model.json"] == good
