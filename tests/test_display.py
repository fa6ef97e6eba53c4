"""What a notebook shows."""

from dataclasses import replace

import numpy as np
from random_models import renamed
from true_models import experiment, linear

import freerun as fr
from freerun.models.account import HeldOutScore, Summary, Training, Trial

NAME = "<img src=x>"
HELD_OUT = HeldOutScore(None, (0.125,), (0.5,), (2.0,), (1.0,))
MODEL = replace(renamed(linear(), ["u"], [NAME]), training=Training(9, ((-1,), (1,)), ((-7.5,), (1,)), (HELD_OUT,)))


def cells(html):
    assert NAME not in html and "&lt;img src=x&gt;" in html
    return [cell.rpartition(">")[2] for cell in html.split("</td>")[:-1]]


def test_a_record_shows_each_channel():
    html = fr.Record([1, 2, 6], [np.nan, 4, 5], output_names=[NAME], notes=[NAME])._repr_html_()
    assert cells(html) == ["u", "input", "1", "3", "6", "0", "&lt;img src=x&gt;", "output", "4", "4.5", "5", "1"]


def test_a_model_shows_its_ranges_and_held_out_error():
    assert cells(MODEL._repr_html_())[-3:] == ["-7.5", "1", "0.125"]


def test_a_summary_shows_its_candidates():
    summary = Summary(12, "converged", NAME, trials=(Trial("linear", 3, 0.05, "chosen"), Trial(NAME, 9, None, "lost")))
    assert cells(summary._repr_html_())[:4] == ["linear", "3", "5%", "chosen"]


def test_a_report_shows_its_verdict_and_styles_nothing_else():
    report = fr.validate(MODEL, experiment(MODEL))
    html = report._repr_html_()
    assert report.headline in html and "<svg" in html and "free run" in cells(html)
    assert all(rule.startswith(".freerun") for rule in html.split("<style>\n")[1].split("</style>")[0].splitlines())
