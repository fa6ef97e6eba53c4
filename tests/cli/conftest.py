from types import SimpleNamespace

import pandas as pd
import pytest

import freerun as fr
from freerun.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder, and check how it exits."""
    monkeypatch.chdir(tmp_path)

    def command(line, *more, fails=False):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *map(str, more)])
        out, err = capsys.readouterr()
        assert bool(stop.value.code) == fails, err
        return SimpleNamespace(out=out, err=err, status=stop.value.code)

    return command


@pytest.fixture(scope="session")
def model():
    record = fr.plants.get("coupled").record(600)
    named = record.replace(input_names=["pump", "valve"], output_names=["level", "heat"], dt=10.0)
    return fr.fit(named, fr.NARX(1, 1, (4,)), n_jobs=1)


@pytest.fixture
def log(run, model):
    """A dated log, saved as log.csv beside model.json."""
    table = fr.plants.get("coupled").record(300, seed=1).to_pandas()
    table.columns = [*model.input_names, *model.output_names]
    table.index = pd.date_range("2024-03-01", periods=300, freq="10s", name="when")
    table.to_csv("log.csv")
    fr.save(model, "model.json")
    return table
