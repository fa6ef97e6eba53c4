import re
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from true_models import experiment, linear

import freerun as fr
from freerun.data.channels import Channels
from freerun.validation.behaviour import step_responses


def test_names_stay_text_and_nothing_is_fetched(tmp_path):
    model = replace(linear(), inputs=Channels(("<b>$\\x$ 温度",)), outputs=Channels(("_<script>$^$",)))
    style = dict(matplotlib.rcParams)
    fr.validate(model, experiment(model)).to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page and "<b>$" not in page
    assert "&lt;b&gt;$\\x$ 温度" in page
    assert page.count("<svg") == 5 and page.index("<h1>") < page.index("<svg")
    assert not re.search(r'(src|href)="[^#]', page)
    assert dict(matplotlib.rcParams) == style


def test_a_million_samples_make_a_small_page_that_keeps_its_peaks(tmp_path):
    u, y = np.random.default_rng(0).normal(size=(2, 1_000_000))
    y[123_457] = 6.5
    report = fr.validate(linear(), fr.Record(u, y))
    report.to_html(tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 1_000_000
    assert report.figures()["simulation"].axes[0].lines[0].get_ydata().max() == 6.5


def test_steps_end_at_the_static_gain():
    model = linear((0.9,), gain=3)
    responses = step_responses(fr.validate(model, experiment(model)).case, model, 0)
    assert responses.steady[:, 0] == pytest.approx(3 * responses.levels)
    assert 30 < responses.duration < 80


def test_an_integrator_has_no_steady_state():
    model = linear((1.0,))
    responses = step_responses(fr.validate(model, experiment(model)).case, model, 0)
    assert np.isnan(responses.steady[[0, -1]]).all()
