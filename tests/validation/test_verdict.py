"""The verdict on logs from a working site."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known_logs import changed, closed_loop, lag, open_loop
from random_models import KINDS, random_model, random_record
from true_models import codes, linear

import freerun as fr
from freerun.diagnosis.findings import Finding
from freerun.diagnosis.fingerprint import fingerprint
from freerun.models.account import Training

RIGHT, IN_LOOP = linear((0.9,)), linear((0.9,), gain=2.0)


def drifting(seed):
    log = open_loop(3000, seed)
    return log.replace(y=log.y + 0.02 * np.random.default_rng([seed, 1]).standard_normal((3000, 1)).cumsum(axis=0))


def with_offsets(seed):
    logs = [open_loop(400, 10 * seed + number) for number in range(5)]
    return [log.replace(y=log.y + offset) for log, offset in zip(logs, (0, 1, -2, 0.5, 3), strict=True)]


def finding(report, code):
    return next(each for each in report.findings if each.code == code)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("disturbed", [drifting, with_offsets])
def test_a_disturbance_neither_fails_the_right_model_nor_hides_a_wrong_one(disturbed, seed):
    report = fr.validate(RIGHT, disturbed(seed))
    assert report.verdict == "pass" and "disturbance" in codes(report)
    for wrong in (linear((0.9,), gain=0.4), linear((0.9,), gain=2.0), linear((0.3,))):
        assert fr.validate(wrong, disturbed(seed)).verdict != "pass"
    assert fr.validate(linear((0.9,), gain=-1.0), disturbed(seed)).verdict == "failure"


@pytest.mark.parametrize("late", [0, 1])
def test_under_feedback_the_right_model_passes_although_a_wrong_one_fits_better(late):
    log = closed_loop(4000, set_points=20, late=late, load=0.04)
    right, wrong = fr.validate(IN_LOOP, log), fr.validate(linear((0.9,), gain=1.0), log)
    assert wrong.score().model.fit > right.score().model.fit
    assert right.verdict == "pass" and finding(right, "feedback").severity == "note"
    assert wrong.verdict != "pass"


@pytest.mark.parametrize("dither", [0.0, 0.005, 0.01])
def test_a_fixed_set_point_passes_no_model_and_does_not_fail_the_right_one(dither):
    log = closed_loop(set_points=1, dither=dither)
    log = log.replace(u=log.u - log.u[200:].mean(), y=log.y - log.y[200:].mean())[200:]
    taps = fr.NARX(1, [0, 1], ())
    inverse = fr.Model.from_weights(taps, [([[0.6 / 0.66, -1 / 0.66, 1 / 0.66]], [0.0])])
    assert fr.validate(inverse, log).score().model.fit > 20
    assert fr.validate(inverse, log).verdict != "pass"
    assert fr.validate(IN_LOOP, log).verdict == "caution"


def test_glitches_are_left_out_and_named():
    clean = fr.validate(RIGHT, open_loop())
    report = fr.validate(RIGHT, changed(changed(open_loop(), [0, 500], 32767), [703], -9999, "u"))
    assert report.verdict == "pass"
    assert [f.text[-12:] for f in report.findings if f.code == "glitches"] == [" in row 703.", "rows 0, 500."]
    assert report.score().model.rmse < 3 * clean.score().model.rmse


def test_one_bad_experiment_does_not_hide_among_good_ones():
    logs = [open_loop(300, seed) for seed in range(8)]
    logs[5] = logs[5].replace(y=0.5 * logs[5].y)
    report = fr.validate(RIGHT, [logs[0][:1], *logs])
    assert report.score().model.fit > 70
    assert "experiment 6, which starts at row 1501" in finding(report, "poor_experiment").text
    alone = fr.validate(RIGHT, logs[5]).score().model
    assert [each.model for each in report.experiments if each.experiment == 6] == [alone]
    assert report.to_dict()["outputs"]["y"]["experiments"][5]["model"]["rmse"] == alone.rmse


def test_a_steady_state_far_from_all_that_was_logged_is_no_pass():
    u = np.tile(np.repeat([0.0, 100.0], 10), 20)
    heater = fr.Model.from_weights(fr.NARX(1, 1, ()), [([[0.999, 0.001]], [0.021])])
    y = heater.forecast(fr.Record([0.0], [21.0]), u).y
    report = fr.validate(heater, fr.Record(u, y))
    assert report.score().model.fit > 99 and y.max() < 42
    assert "With u held at 100, y settles at" in finding(report, "implausible_steady_state").text


@pytest.mark.parametrize(("leak", "verdict"), [(0.0, "pass"), (0.002, "caution")])
def test_a_cell_must_not_charge_at_rest(leak, verdict):
    current = fr.signals.steps(1000)[:, 0] - 0.5
    voltage = 4.0 + 0.002 * np.r_[0, np.cumsum(current)[:-1]]
    cell = fr.Model.from_weights(fr.NARX(1, 1, ()), [([[1.0, 0.002 + 2 * leak]], [leak])])
    cell = replace(cell, training=Training(5000, ((-1.5,), (0.5,)), ((3.0,), (4.2,))))
    report = fr.validate(cell, fr.Record(current, voltage))
    assert report.verdict == verdict and ("implausible_steady_state" in codes(report)) == bool(leak)


def test_a_missing_slow_state_is_told_from_a_steady_drift():
    u = fr.signals.steps(4000, 0, 2, hold=(20, 200))[:, 0]
    y = lag(u) + 0.01 * np.random.default_rng(0).standard_normal(4000)
    stored, drifted = (fr.validate(RIGHT, fr.Record(u, y + slow / 1000)) for slow in (u.cumsum(), np.arange(4000)))
    assert stored.findings[0].code == "accumulating_error" and drifted.verdict == "pass"


def test_a_series_is_compared_with_its_seasonal_repeat():
    y = np.tile(lag(np.random.default_rng(0).standard_normal(24), 0.7), 30)
    y += 0.05 * np.random.default_rng(1).standard_normal(720)
    blind = fr.Model.from_weights(fr.NARX(1, 0, ()), [([[0.7]], [0.3 * y.mean()])], n_inputs=0)
    report = fr.validate(blind, fr.Record(y=y), horizons=[24, 25])
    for horizon, back in ((1, 24), (24, 24), (25, 48)):
        assert report.score(0, horizon).seasonal.rmse == pytest.approx(np.sqrt(np.mean((y[back:] - y[:-back]) ** 2)))
    assert "24 samples" in finding(report, "no_better_than_season").text
    seasonal = fr.Model.from_weights(fr.NARX([24, 48, 72], 0, ()), [([[1 / 3] * 3], [0.0])], n_inputs=0)
    assert fr.validate(seasonal, fr.Record(y=y)).verdict == "pass"


def test_a_model_knows_its_training_data():
    log = open_loop(2000)
    model = replace(RIGHT, training=Training(2000, ((-1.0,), (1.0,)), ((-1.0,), (1.0,)), fingerprint=fingerprint(log)))
    assert finding(fr.validate(model, log[1200:]), "training_data").text.startswith("This is data")
    assert finding(fr.validate(model, [log, open_loop(2000, 1)]), "training_data").text.startswith("About")
    assert fr.validate(model, open_loop(2000, 1)).verdict == "pass"


@pytest.mark.parametrize(
    ("code", "severity", "verdict"),
    [
        ("feedback", "failure", "failure"),
        ("wrapping", "caution", "caution"),
        ("feedback", "caution", "pass"),
        ("open_gain", "caution", "pass"),
    ],
)
def test_the_fits_findings_count_unless_a_rich_test_log_answers_them(code, severity, verdict):
    report = fr.validate(replace(RIGHT, findings=(Finding(code, severity, "Something."),)), open_loop())
    assert report.verdict == verdict and finding(report, code).text == "In the training log: Something."


def test_only_an_open_loop_log_answers_a_doubt_about_a_gain():
    model = replace(IN_LOOP, findings=(Finding("uncertain_gain", "caution", "Something."),))
    assert fr.validate(model, closed_loop(4000, set_points=20)).verdict == "caution"
    assert fr.validate(model, open_loop().replace(y=2 * open_loop().y)).verdict == "pass"


def test_a_gain_that_is_a_third_off_is_no_pass():
    report = fr.validate(linear((0.9,), gain=0.65), open_loop())
    assert report.score().model.fit > 60 and "off by 35%" in finding(report, "wrong_response").text


@given(st.integers(0, 2**16), st.sampled_from(KINDS), st.sampled_from([12, 60, 300]), st.sampled_from([0.0, 0.5]))
def test_any_model_gets_a_verdict_on_any_log(seed, kind, rows, missing):
    random, model = np.random.default_rng(seed), random_model(kind)
    log = random_record(model, 3 * rows, seed, missing)
    u, y = (np.where(random.random(s.shape[1]) < 0.2, s[:1], s) for s in (log.u, log.y))
    report = fr.validate(model, log.replace(u=u, y=y, breaks=[rows, 3 * rows - 2]), horizons=[])
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["verdict"] != "pass"
    assert all(each.advice and "nan" not in each.text for each in report.findings)


def test_advice_fits_the_model():
    log = open_loop()
    advice = finding(fr.validate(replace(linear((0.8,)), baseline=RIGHT), log), "no_better_than_linear").advice
    assert "model.baseline" in advice and "hidden=()" not in advice
