import numpy as np
import pytest
from matplotlib import pyplot

import freerun as fr
from freerun.cli import main

TRUE = fr.Model.from_weights(fr.NARX(2, 1, ()), [([[1.5, -0.7, 0.2]], [0.0])], dt=1.0)
WRONG = fr.Model.from_weights(fr.NARX(2, [1, 9], ()), [([[1.5, -0.7, 0.15, 0.0]], [0.0])], dt=1.0)
RECORD = fr.plants.get("linear").record(300)


def test_models_are_scored_on_the_same_rows_with_the_best_first():
    ranking = fr.compare([WRONG, TRUE], RECORD)
    errors = TRUE.simulate(RECORD, warmup=9).y - RECORD.y
    assert ranking.to_pandas().rmse["y", "free run", "model 2"] == pytest.approx(np.sqrt(np.nanmean(errors**2)))
    assert str(ranking).index("model 2") < str(ranking).index("model 1")
    assert [line.get_label() for line in ranking.plot()[0].lines] == ["measured", "model 1", "model 2"]
    pyplot.close("all")


def test_only_models_are_compared():
    with pytest.raises(fr.FreerunError, match="a list of models"):
        fr.compare(TRUE, RECORD)


def test_the_command_compares_and_show_prints_the_gains(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fr.save(TRUE, "a.json")
    fr.save(WRONG, "b.json")
    RECORD.to_pandas().to_csv("log.csv")
    for command in ("compare b.json a.json log.csv --plot runs.png", "show b.json"):
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        assert not stop.value.code
    printed = capsys.readouterr().out
    assert printed.index("a.json") < printed.index("b.json")
    assert printed.splitlines()[-1].split()[:3] == ["u", "y", "0.75"]
    assert (tmp_path / "runs.png").stat().st_size
    pyplot.close("all")
