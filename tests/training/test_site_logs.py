"""Logs as a working site takes them, judged by the plant's true response."""

import numpy as np
import pytest
from scipy.signal import lfilter

import freerun as fr

QUICK = {"effort": "quick", "n_jobs": 1}
SECOND_ORDER = fr.StateSpace(2, ())


def plant(u):
    """Its gain is 2."""
    return lfilter([0, 0, 0.04], [1, -1.7, 0.72], np.ravel(u))


def steps(n, seed, low=-1.0, high=1.0):
    return fr.signals.steps(n, low, high, hold=(10, 60), seed=seed)[:, 0]


def noise(n, seed, size=0.02):
    return size * np.random.default_rng(seed).normal(size=n)


def gain(model):
    return model.gains()["gain"].iloc[0]


def under_control(n, seed, size=1.0):
    set_point, load = size * steps(n, seed)[np.arange(n) // 4], lfilter([0.03], [1, -0.99], noise(n, seed + 1, 1.0))
    u, x, y, summed = np.zeros(n), np.zeros(n), noise(n, seed + 2), 0.0
    for k in range(2, n):
        x[k] = 1.7 * x[k - 1] - 0.72 * x[k - 2] + 0.04 * (u[k - 2] + load[k - 2])
        y[k] += x[k]
        summed += 0.04 * (set_point[k] - y[k])
        u[k] = 0.6 * (set_point[k] - y[k]) + summed
    return fr.Record(u, y)


@pytest.fixture(scope="module")
def with_offsets():
    inputs = [steps(400, n, level - 0.5, level + 0.5) for n, level in enumerate((-0.5, 0.5, 0.0, -0.3, 0.4))]
    records = [fr.Record(u, plant(u) + noise(400, n) + (3, -2, 1, 0, -3)[n]) for n, u in enumerate(inputs)]
    return fr.fit(records, **QUICK)


def test_offsets_between_experiments_stay_out_of_the_gain(with_offsets):
    assert gain(with_offsets) == pytest.approx(2, rel=0.02) and not with_offsets.integrating


def test_a_warm_up_takes_up_a_new_offset_and_a_constant_load_leaves_no_lasting_error(with_offsets):
    u = steps(4000, 9)
    record = fr.Record(u, plant(u) + 2.5)
    assert np.nanmax(np.abs(with_offsets.simulate(record, 100).y - record.y)) < 0.05
    loaded = record.replace(y=record.y + 0.5 * (np.arange(4000) > 500)[:, None])
    assert abs((with_offsets.predict(loaded, 20).y - loaded.y)[-200:].mean()) < 0.01


def test_the_disturbance_survives_the_file(with_offsets, tmp_path):
    record = fr.Record(steps(200, 0), noise(200, 0, 1.0))
    fr.save(with_offsets, tmp_path / "model.json")
    loaded = fr.load(tmp_path / "model.json")
    np.testing.assert_array_equal(
        loaded.predict(record, 3, level=0.9).upper, with_offsets.predict(record, 3, level=0.9).upper
    )
    assert loaded.findings == with_offsets.findings and len(loaded.replicates) == 4


@pytest.mark.parametrize("seed", range(2))
def test_drift_stays_out_of_the_plant_and_a_clean_log_gets_no_disturbance(seed):
    u = steps(3000, seed)
    clean = fr.Record(u, plant(u) + noise(3000, seed))
    model = fr.fit(clean.replace(y=clean.y[:, 0] + noise(3000, seed + 5, 0.04).cumsum()), SECOND_ORDER)
    assert gain(model) == pytest.approx(2, rel=0.1) and model.members[0].disturbance
    assert fr.fit(clean, SECOND_ORDER).members[0].disturbance is None


def test_under_feedback_the_plant_is_found_and_the_user_is_believed():
    record = under_control(4000, 0)
    with pytest.warns(fr.FindingWarning, match="feedback"):
        model = fr.fit(record, **QUICK)
    assert gain(model) == pytest.approx(2, rel=0.15) and "feedback" in [finding.code for finding in model.findings]
    assert not [f for f in fr.fit(record, SECOND_ORDER, closed_loop=False).findings if f.code == "feedback"]
    u = steps(1000, 0)
    told = fr.fit(fr.Record(u, plant(u) + lfilter([1], [1, -0.9], noise(1000, 0))), SECOND_ORDER, closed_loop=True)
    assert told.members[0].disturbance and gain(told) == pytest.approx(2, rel=0.03)


@pytest.mark.parametrize("at", [2, 10, 120])
def test_a_single_step_fits_wherever_it_comes(at):
    u = 50.0 * (np.arange(400) >= at)
    model = fr.fit(fr.Record(u, 21 + lfilter([0, 0, 0, 0.6 / 40], [1, 1 / 40 - 1], u) + noise(400, at, 0.1)), **QUICK)
    assert gain(model) == pytest.approx(0.6, rel=0.05) and model.steady_state([0.0]).y[0] == pytest.approx(21, abs=0.7)


def test_a_warm_up_as_long_as_the_order_will_do():
    poles = 0.98 * np.exp(1j * np.array([0.3, 0.9, 1.6, 2.3]))
    u = np.random.default_rng(0).normal(size=9000)
    y = sum(lfilter([0, np.sin(np.angle(p))], np.poly([p, p.conjugate()]).real, u) for p in poles)
    record = fr.Record(u, y + noise(9000, 1, 0.005 * y.std()))
    model = fr.fit(record[:3000], fr.StateSpace(8, ()))
    parts = [record[start : start + 60] for start in range(3000, 9000, 60)]
    assert np.nanstd(model.simulate(parts, 8).y - record.y[3000:]) < 0.03 * y.std()


def test_a_long_dead_time_is_found():
    u = steps(6000, 0)
    model = fr.fit(fr.Record(u, plant(np.r_[np.zeros(400), u[:-400]]) + noise(6000, 0)), **QUICK)
    assert model.gains()["dead_time"].iloc[0] == pytest.approx(402, abs=4) and gain(model) == pytest.approx(2, rel=0.02)


def test_a_series_without_inputs_keeps_its_season():
    days = np.arange(5 * 365)
    season = np.sin(2 * np.pi * days / 365) + 0.4 * np.cos(4 * np.pi * days / 365)
    past = fr.Record(None, (season + lfilter([1], [1, -0.6], noise(len(days), 0, 0.2)))[:-365])
    model = fr.fit(past, **QUICK)
    assert np.std(model.forecast(past, steps=365).y[:, 0] - season[-365:]) < 0.2 and model.training.season == 365


def valve_log(n, seed, low=-1.0, high=1.0, size=0.01, factor=1.0):
    u = steps(n, seed, low, high)
    return fr.Record(u, factor * plant(np.tanh(1.5 * u)) + noise(n, seed, size))


def error(model, record):
    return np.nanstd(model.simulate(record, 100).y - record.y) + abs(
        np.nanmean(model.simulate(record, 100).y - record.y)
    )


@pytest.fixture(scope="module")
def old():
    return fr.fit(valve_log(2000, 0), fr.StateSpace(2, (4,)))


def test_a_quiet_week_leaves_the_old_range_as_it_was(old):
    model, test = fr.fit(valve_log(3000, 1, 0.28, 0.32)[100:], old), valve_log(2000, 2, size=0)
    assert error(model, test) < 1.5 * error(old, test)
    assert model.training.input_range == old.training.input_range and "updated" in [f.code for f in model.findings]


def test_wear_in_a_quiet_week_is_not_taken_for_a_new_zero_but_a_new_unit_is(old):
    worn = fr.fit(valve_log(1000, 1, 0.79, 0.81, factor=0.85)[100:], old, max_iterations=3)
    assert worn.training.input_range == old.training.input_range
    kelvin = [log.replace(y=log.y + 273.15) for log in (valve_log(1000, 1), valve_log(1000, 2, size=0))]
    assert error(fr.fit(kelvin[0], old), kelvin[1]) < 0.02


def test_a_change_of_gain_is_followed_where_the_log_shows_it(old):
    model = fr.fit(valve_log(3000, 1, 0.3, 1.0, factor=0.85)[100:], old)
    shown, unseen = valve_log(2000, 2, 0.35, 1.0, size=0, factor=0.85), valve_log(2000, 2, -1.0, -0.3, size=0)
    assert error(model, shown) < 0.1 * error(old, shown) and error(model, unseen) < 0.02


def test_an_update_on_a_quiet_loop_keeps_the_observer_the_doubts_and_the_verdict():
    old = fr.fit(under_control(3000, 0), SECOND_ORDER)
    model, test = fr.fit(under_control(1500, 5, size=0.0), old), under_control(1500, 10)
    before, after = (np.nanstd(each.simulate(test).y - test.y) for each in (old, model))
    widths = [np.ptp(each.gains()[["low", "high"]].to_numpy()) for each in (old, model)]
    assert after < 1.2 * before and widths[1] == pytest.approx(widths[0])
    assert "failure" not in [finding.severity for finding in model.findings]


def test_knowledge_that_the_log_contradicts_is_named():
    u = steps(600, 0)
    model = fr.fit(fr.Record(u, plant(u)), SECOND_ORDER, gains={("u", "y"): (None, 1.5)}, bounds={"y": (0, None)})
    assert {"gain_bounds", "output_bounds"} <= {finding.code for finding in model.findings}


def test_outside_the_training_range_a_run_warns_and_its_interval_widens():
    u = steps(1500, 0)
    record = fr.Record(u, plant(u + 0.3 * u**2) + noise(1500, 0))
    model = fr.fit(record, fr.StateSpace(2, (3,)))
    with pytest.warns(fr.ExtrapolationWarning, match="u reaches 3"):
        response = model.forecast(record, np.repeat([3.0, 0.0], 200), level=0.9)
    assert response.lower[199, 0] < 2 * (3 + 2.7) < response.upper[199, 0]
    assert response.upper[-1, 0] - response.lower[-1, 0] < 0.1


def test_bounds_hold_in_every_response_interval_and_export(tmp_path):
    u = steps(1500, 0)
    record = fr.Record(u, plant(u).clip(0) + noise(1500, 0), output_names=["flow"])
    fr.save(fr.fit(record, SECOND_ORDER, bounds={"flow": (0, None)}), tmp_path / "model.json")
    model = fr.load(tmp_path / "model.json")
    response, stepper = model.simulate(record, level=0.9), model.stepper(record)
    assert np.nanmin(response.y) == np.nanmin(response.lower) == 0 and not response.limited.any()
    assert model.simulate_many(record, -np.ones((2, 80, 1))).min() == min(stepper.step(-1.0)[0] for _ in range(80)) == 0
    assert float(fr.to_casadi(model)(stepper.state, -1.0)[1]) == model.steady_state([-1.0]).y[0] == 0


def test_a_gain_keeps_to_its_bounds_where_the_log_says_otherwise():
    u = steps(1000, 0)
    record = fr.Record(u, plant(u - 0.6 * u**3) + noise(1000, 0))
    free, bound = (fr.fit(record, fr.StateSpace(2, (4,)), gains=g) for g in (None, {("u", "y"): (0, None)}))
    lowest = [
        min(model.gains([level])["gain"].iloc[0] for level in np.linspace(u.min(), u.max(), 15))
        for model in (free, bound)
    ]
    assert lowest[0] < -0.5 and lowest[1] > -0.02


def test_the_user_says_what_integrates():
    record = fr.plants.get("integrator").record(600)
    assert fr.fit(record, integrating=[], **QUICK).integrating == ()
    assert fr.fit(fr.plants.get("linear").record(300), integrating=["y"], **QUICK).integrating == ("y",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"closed_loop": "yes"}, "closed_loop must be"),
        ({"integrating": ["level"]}, "'level', but the outputs are 'y'"),
        ({"integrating": ["y"], "stable": True}, "stable=True"),
        ({"bounds": (0, 1)}, "must be a dict"),
        ({"bounds": {"y": (1, 0)}}, "lower bound below"),
        ({"bounds": {"y": 0}}, r"\(lower, upper\)"),
        ({"gains": {"u": (0, None)}}, r"\(input, output\)"),
        ({"gains": {("y", "u"): (0, None)}}, "the inputs are 'u'"),
    ],
)
def test_bad_knowledge_names_its_cause(options, message):
    with pytest.raises(fr.FreerunError, match=message):
        fr.fit(fr.plants.get("linear").record(100), **options)
