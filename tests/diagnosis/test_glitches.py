import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from known_logs import changed, closed_loop, lag, open_loop
from true_models import experiment, network

import freerun as fr
from freerun.diagnosis.delays import dead_times
from freerun.diagnosis.feedback import find_feedback
from freerun.diagnosis.findings import log_findings
from freerun.diagnosis.glitches import find_glitches, named_rows
from freerun.diagnosis.seasons import season

RANDOM = np.random.default_rng(0)
NOISE = 0.01 * RANDOM.standard_normal(1000)
STEPS = fr.signals.steps(1000)[:, 0]
PULSES = np.isin(np.arange(1000), [100, 330, 470, 800]) * 50.0


def rows(record):
    return find_glitches(record).outputs[0].tolist()


@pytest.mark.parametrize(
    ("where", "values"),
    [
        ([500], 32767),
        ([0], -9999),
        ([999], 5.0),
        ([200, 201, 202, 700, 701], [-9999, -9999, -9999, 9999, 9999]),
        ([100, 333, 334, 900], [50, -40, 7, -9999]),
        ([300, 600], [1e300, -1e300]),
        (range(400, 410), np.linspace(2, 3, 10)),
        (range(100, 900), -7999),
    ],
)
def test_wild_outputs_are_named_exactly(where, values):
    assert rows(changed(open_loop(), list(where), values)) == list(where)


@given(st.integers(0, 2**16), st.sampled_from([100, 1000]), st.sampled_from([2, 4, 30]))
def test_garbage_of_any_size_is_named_exactly(seed, n, digits):
    random, log = np.random.default_rng(seed), open_loop(n, seed)
    where = np.unique(random.integers(n, size=(4, 1)) + random.integers(3, size=(4, 3))) % n
    garbage = np.ptp(log.y) * 10 ** random.uniform(1.1, digits, len(where)) * random.choice([-1, 1], len(where))
    assert rows(changed(log, where, log.y[where, 0] + garbage)) == sorted(set(where))


def test_outliers_of_ten_times_the_noise_are_found_in_three_rows_of_a_hundred():
    log = open_loop(3000)
    where = np.flatnonzero(np.random.default_rng(1).random(3000) < 0.03)
    found = set(rows(changed(log, where, log.y[where, 0] + 0.1)))
    assert found <= set(where) and len(found) > 0.9 * len(where)


def test_dropouts_to_zero_and_a_stuck_sensor_are_found():
    log = open_loop()
    log = log.replace(y=log.y + 2)
    assert rows(changed(log, np.r_[100:160, 700:705], 0.0)) == [*range(100, 160), *range(700, 705)]
    assert rows(changed(log, slice(400, 600), log.y[400, 0])) == [*range(400, 600)]
    assert rows(changed(log, slice(750, None), log.y[750, 0])) == [*range(750, 1000)]


def test_a_sensor_that_sticks_from_one_step_of_the_input_to_another_is_found():
    u = np.repeat(np.random.default_rng(1).uniform(-1, 1, 20), 100)
    log = fr.Record(u, lag(u) + np.tile(NOISE, 2))
    assert rows(changed(log, slice(800, 1200), log.y[800, 0])) == [*range(800, 1200)]


def test_a_code_in_most_rows_of_a_short_log_is_no_measurement():
    assert rows(changed(open_loop(30), np.r_[:9, 15:30], -7999)) == [*range(9), *range(15, 30)]


def test_a_code_in_an_input_is_bridged():
    log = open_loop()
    damaged = changed(log, [503], 32767, "u")
    glitches = find_glitches(damaged)
    assert list(glitches.sentences(damaged)) == [("u", "Bridged 1 faulty value of u, in row 503.")]
    assert glitches.removed_from(damaged).u[503] == log.u[502]


def test_a_code_in_all_channels_at_once_is_no_response_to_a_pulse():
    where = [100, 101, 400, 650]
    glitches = find_glitches(changed(changed(open_loop(), where, -9999), where, -9999, "u"))
    assert glitches.inputs[0].tolist() == glitches.outputs[0].tolist() == where


def test_outliers_that_a_controller_answers_are_still_outliers():
    assert rows(closed_loop(spikes=[150, 730, 1290, 1700])) == [150, 730, 1290, 1700]


def test_an_output_measured_every_fifth_row_is_screened_at_its_own_rate():
    log = changed(open_loop(3000, pole=0.98), np.arange(3000) % 5 > 0, np.nan)
    assert rows(changed(log, [1500], 3.0)) == [1500]


@pytest.mark.parametrize(
    ("u", "y"),
    [
        pytest.param(PULSES, lag(PULSES) + NOISE, id="pulses"),
        pytest.param(PULSES + NOISE[::-1], lag(lag(PULSES, delay=40)) + NOISE, id="measured pulses"),
        pytest.param(PULSES + NOISE, np.roll(PULSES + NOISE, 2), id="echoes of measured pulses"),
        pytest.param(PULSES, lag(PULSES, 0.0, 60) + NOISE, id="echoes"),
        pytest.param(
            PULSES * (np.arange(1000) == 470), np.roll(PULSES * (np.arange(1000) == 470), 3) + NOISE, id="one"
        ),
        pytest.param(STEPS, np.clip(lag(STEPS, 0.7) + NOISE, -0.3, 0.4), id="overflow"),
        pytest.param(STEPS, np.clip(lag(STEPS, 0.0) + NOISE, -0.3, 0.4), id="static limit"),
        pytest.param(STEPS, np.round(5 * lag(STEPS) + 10 * NOISE), id="quantised"),
        pytest.param(STEPS, np.cumsum(lag(STEPS) * (abs(lag(STEPS)) > 0.4)), id="stiction"),
        pytest.param(STEPS, lag(STEPS) ** 3, id="noise-free"),
        pytest.param(STEPS, lag(STEPS**2, 0.0), id="static"),
        pytest.param(STEPS, lag(STEPS) + NOISE + (np.arange(1000) > 600), id="level shift"),
        pytest.param(np.arange(1000) > 900, lag(1.0 * (np.arange(1000) > 900), 0.0) + NOISE / 10, id="late step"),
        pytest.param(np.arange(1000) > 900, lag(1.0 * (np.arange(1000) > 900)), id="rest"),
    ],
)
def test_what_a_plant_does_is_left_alone(u, y):
    assert not find_glitches(fr.Record(u, y))


@pytest.mark.parametrize("name", fr.plants.NAMES)
def test_clean_example_plants_have_no_glitches(name):
    plant = fr.plants.get(name)
    assert not find_glitches(fr.Record.join([plant.record(1000, 5), plant.record(1000, 6, process_noise=0.1)]))


@pytest.mark.parametrize("n", [30, 200, 1000])
def test_the_abrupt_response_of_a_nonlinear_plant_to_a_step_is_no_outlier(n):
    assert not any(find_glitches(experiment(network(seed, 2, 2), n, seed)) for seed in range(8))


def test_one_level_far_from_two_close_ones_is_no_wild_input():
    u = np.repeat([50.0, 0.0, 2.0], 15)
    assert not find_glitches(fr.Record(u, lag(u, 0.99) + 50 * NOISE[:45]))


def test_rows_are_named_in_stretches():
    assert named_rows(np.r_[3, 10:20, 30, 40, 50, 60:62]) == "rows 3, 10 to 19, 30, 40, 50 and 2 more"


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(1, 150), st.integers(0, 3), st.integers(1, 2), st.integers(0, 2**16), st.sampled_from([0, 0.3, 1]))
def test_every_diagnosis_takes_any_record(n, n_inputs, n_outputs, seed, gaps):
    random = np.random.default_rng(seed)
    u, y = (
        np.round(random.standard_normal((n, m)).cumsum(axis=0) * 10.0 ** random.integers(-2, 3))
        for m in (n_inputs, n_outputs)
    )
    y[random.random(y.shape) < gaps] = np.nan
    record = fr.Record(u, y, breaks=random.integers(1, n, random.choice([0, 2, n // 2])) if n > 1 else ())
    glitches = find_glitches(record)
    cleaned = glitches.removed_from(record)
    assert all(finding.text for finding in log_findings(record, glitches, find_feedback(cleaned)))
    assert all(0 <= delay <= n for delay in dead_times(cleaned).values())
    assert (season(cleaned) or 0) <= n
    kept = ~np.isnan(cleaned.y)
    assert (cleaned.y[kept] == y[kept]).all()
