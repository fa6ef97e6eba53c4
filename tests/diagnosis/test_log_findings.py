import msgspec
import numpy as np
import pytest
from known_logs import changed, closed_loop, lag, open_loop

import freerun as fr
from freerun.diagnosis.feedback import find_feedback
from freerun.diagnosis.findings import Finding, log_findings
from freerun.diagnosis.fingerprint import fingerprint, shared_part
from freerun.diagnosis.glitches import find_glitches

K = np.arange(1000)
NOISE = 0.002 * np.random.default_rng(0).standard_normal(1000)
A, B = fr.signals.steps(1000, channels=2).T


def findings(record):
    glitches = find_glitches(record)
    return log_findings(record, glitches, find_feedback(glitches.removed_from(record)))


def warned(record):
    return [(finding.code, finding.severity) for finding in findings(record) if finding.severity != "note"]


@pytest.mark.parametrize("name", fr.plants.NAMES)
@pytest.mark.parametrize("n", [300, 2000])
def test_an_ordinary_experiment_has_no_findings(name, n):
    assert findings(fr.plants.get(name).record(n, seed=3)) == ()


@pytest.mark.parametrize("u", [1.0 * (K > 50), np.sign(A), fr.signals.multisine(1000, periods=4)])
def test_a_step_test_a_binary_signal_and_a_multisine_get_no_warning(u):
    assert warned(fr.Record(u, lag(u) + NOISE)) == []


@pytest.mark.parametrize(
    ("u", "y", "code"),
    [
        (np.ones(1000), NOISE, "weak_excitation"),
        (np.sin(K / 9), lag(np.sin(K / 9)) + NOISE, "weak_excitation"),
        (np.c_[A, 2 * A + NOISE[::-1]], lag(A) + NOISE, "collinear_inputs"),
        (np.c_[A, B, A + B], lag(A) + NOISE, "collinear_inputs"),
        (1.0 * (K > 50), lag(1.0 * (K > 50), 0.9995) + NOISE, "open_gain"),
        (K // 5 % 2, lag(K // 5 % 2.0, 0.99) + NOISE, "open_gain"),
        (A, np.cumsum(lag(A) + 0.3) * 5 % 360, "wrapping"),
    ],
)
def test_what_a_log_cannot_support_is_a_caution(u, y, code):
    assert (code, "caution") in warned(fr.Record(u, y))


def test_feedback_is_a_failure_under_a_fixed_set_point():
    assert warned(closed_loop()) == [("feedback", "caution")]
    assert warned(closed_loop(set_points=1)) == [("feedback", "failure")]


def test_a_set_point_among_the_inputs_is_named_as_a_cause():
    log, wanted = closed_loop(), np.repeat(np.random.default_rng(0).uniform(-1, 1, 10), 200)
    with_it = findings(fr.Record(np.column_stack([wanted, log.u]), log.y))[0]
    assert with_it.severity == "failure" and "is the controller's set point, leave it out" in with_it.advice
    assert "leave it out" not in findings(closed_loop(set_points=1))[0].advice


def test_a_glitch_is_named_by_row_and_survives_json():
    (finding,) = findings(changed(open_loop(), [500], 32767))
    assert "row 500" in finding.text and finding.channel == "y"
    assert msgspec.json.decode(msgspec.json.encode(finding), type=Finding) == finding


def test_a_fingerprint_knows_its_data_whole_or_in_part():
    log = open_loop(4000)
    marks = fingerprint(log[:3000])
    assert shared_part(log[:3000], marks) == shared_part(log[1000:1500], marks) == 1
    assert shared_part(log[3000:], marks) == shared_part(open_loop(4000, seed=1), marks) == 0
    assert 0.5 < shared_part(log, marks) < 0.95
