import re
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from random_models import random_model, random_record, renamed
from true_models import experiment, linear, network

import freerun as fr
from freerun.data.channels import Channels
from freerun.errors import OptionError
from freerun.validation.behaviour import sweep


def test_names_stay_text_and_nothing_is_fetched(tmp_path):
    model = replace(linear(), inputs=Channels(("<b>$\\x$ 温度",)), outputs=Channels(("_<script>$^$",)))
    style = dict(matplotlib.rcParams)
    fr.validate(model, experiment(model)).to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page and "<b>$" not in page
    assert "&lt;b&gt;$\\x$ 温度" in page
    assert page.count("<svg") == 6 and page.index("<h1>") < page.index("<svg")
    assert not re.search(r'(src|href)="[^#]', page)
    assert dict(matplotlib.rcParams) == style


def test_a_million_samples_make_a_small_page_that_keeps_its_peaks(tmp_path):
    u, y = np.random.default_rng(0).normal(size=(2, 1_000_000))
    y[123_457] = 6.5
    report = fr.validate(linear(), fr.Record(u, y))
    report.to_html(tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 1_000_000
    assert report.figures()["simulation"].axes[0].lines[0].get_ydata().max() == 6.5


def test_steps_end_at_the_static_gain_and_are_labelled_with_their_values():
    model = linear((0.9,), gain=3)
    swept = sweep(model, np.array([[1.0], [5.0]]), 0)
    assert swept.steady[0] == pytest.approx(3 * swept.levels)
    assert 30 < len(swept.changes) < 80
    u = np.tile(np.repeat([1000.0, 1004.0], 20), 5)
    steps = fr.validate(model, fr.Record(u, model.forecast(fr.Record([1000.0], [3000.0]), u).y)).figures()["steps"]
    labels = [text.get_text() for text in steps.axes[0].get_legend().get_texts()]
    assert labels == ["1002 → 1004", "1002 → 1003", "1002 → 1001", "1002 → 1000"]


def test_an_integrator_has_no_steady_state():
    assert np.isnan(sweep(linear((1.0,)), np.array([[-1.0], [1.0]]), 0).steady).all()


def test_the_page_has_gains_dates_and_the_largest_error_but_no_folder_or_repeated_baseline(tmp_path):
    folder, model = tmp_path / "private logs", linear(gain=2.5)
    folder.mkdir()
    table = experiment(model, 100).to_pandas()
    table.set_index(pd.date_range("2031-05-04", periods=100, freq="h", name="time")).to_csv(folder / "log.csv")
    report = fr.validate(replace(model, baseline=model), fr.read(folder / "log.csv", "u", "y"))
    report.to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "log.csv: " in page and "private logs" not in page and str(tmp_path) not in page
    assert "<td>2.5</td>" in page and "2031-May" in page and "linear RMSE" not in page
    errors = table["y"].to_numpy()[1:] - model.simulate(fr.Record(table["u"], table["y"])).y[1:, 0]
    assert f"largest error {np.abs(errors).max():.4g}" in page


def test_long_names_stay_apart_in_every_figure():
    names = [f"Temperature of the furnace, in cross section {n}, measured by the older probe (degC)" for n in "AB"]
    model = renamed(network(0, 1, 2), ["u"], names)
    for figure in fr.validate(model, experiment(model, 200)).figures().values():
        titles = " ".join(ax.get_title("left") for ax in figure.axes)
        assert "n A, m" in titles and "n B, m" in titles


@pytest.mark.parametrize("kind", ["time_delay", "integrating", "no_taps", "limited", "disturbed"])
def test_every_kind_of_model_has_its_figures(kind):
    model = random_model(kind)
    assert len(fr.validate(model, random_record(model, 200)).figures()) == 6


def test_a_score_is_found_by_the_names_that_read_accepts():
    model = replace(linear(), outputs=Channels(("Outlet temp [°C]",)))
    report = fr.validate(model, experiment(model), horizons=())
    assert report.score("outlet temp") is report.score(0)
    with pytest.raises(OptionError, match=r"its outputs are 'Outlet temp \[°C\]'"):
        report.score("level")
