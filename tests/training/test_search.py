import joblib
import manual
import numpy as np
import pytest
from scipy.signal import lfilter

import freerun as fr

QUICK = {"effort": "quick", "n_jobs": 1}


def error(model, record):
    return np.sqrt(np.nanmean((model.simulate(record, 30).y - record.y) ** 2)) / record.y.std()


def experiments(name, n=1500, **noise):
    plant = fr.plants.get(name)
    return plant.record(n, seed=0, **noise), plant.record(1500, seed=1, sensor_noise=0)


def saved(model, folder):
    fr.save(model, folder / "model.json")
    return (folder / "model.json").read_bytes()


def test_dead_times_are_found_separately():
    train, test = experiments("dead_time")
    model = fr.fit(train, **QUICK)
    assert {name: lags[0] for name, lags in model.structure.u_lags.items()} == {"u1": 2, "u2": 7}
    assert error(model, test) < 0.02 and "dead time 2/7" in str(model.summary)


@pytest.mark.parametrize("noise", [{"sensor_noise": 0.2}, {"process_noise": 0.3}, {"sensor_noise": 0}])
def test_a_linear_plant_gets_a_linear_model(noise):
    train, test = experiments("linear", **noise)
    model = fr.fit(train, **QUICK)
    assert all(not member.wiring.hidden for member in model.members) and error(model, test) < 0.05
    assert np.isinf(model.limits).all() and "Nothing was clearly better" in model.summary.choice


def test_pure_noise_gets_its_mean():
    random = np.random.default_rng(0)
    train, test = (fr.Record(*random.normal(5, 1, size=(2, 1000))) for _ in range(2))
    np.testing.assert_allclose(fr.fit(train, **QUICK).simulate(test, 1).y[1:], train.y.mean())


def test_wild_values_are_left_out_but_responses_to_pulses_are_kept():
    train, test = experiments("wiener")
    y = train.y.copy()
    y[[100, 333, 334, 900]] = [[50], [-40], [9], [-9999]]
    model = fr.fit(train.replace(y=y), fr.StateSpace(2, (4,)))
    assert error(model, test) < 0.02 and "100, 333, 334, 900" in model.summary.choice
    pulses = np.random.default_rng(0).normal(0, 0.01, 1000) + (np.arange(1000) % 300 == 50)
    model = fr.fit(fr.Record(pulses, np.roll(pulses, 2)), fr.NARX(0, [2], ()))
    assert "wild" not in model.summary.choice and model.training.output_range[1][0] > 0.9


def test_an_unstable_plant_in_closed_loop_is_found_when_that_is_allowed():
    reference, noise = fr.signals.steps(1000)[:, 0], 0.01 * np.random.default_rng(0).normal(size=1000)
    y = lfilter([0, 0.3], [1, -0.75], reference - noise) + noise  # x' = 1.05 x + 0.1 u under u = 3 (r - y)
    record = fr.Record(3 * (reference - y), y)
    model = fr.fit(record, stable=False, ensemble=1, **QUICK)
    poles = np.linalg.eigvals(model.linearize(model.initial_state(record), [0.0]).A)
    assert np.abs(poles - 1.05).min() < 0.01 and np.nanstd(model.predict(record, 10).y - record.y) < 0.05 * y.std()


def test_idle_inputs_do_little_harm():
    train, test = experiments("coupled")
    padded = [
        fr.Record(np.c_[fr.signals.steps(1500, channels=8, seed=9 + n), r.u], r.y) for n, r in enumerate((train, test))
    ]
    assert error(fr.fit(padded[0], **QUICK), padded[1]) < max(1.5 * error(fr.fit(train, **QUICK), test), 0.02)


def test_an_integrator_is_recognised_unless_that_is_forbidden():
    train, test = experiments("integrator", sensor_noise=0.002)
    for structure in (None, fr.StateSpace(1, (3,))):
        model = fr.fit(train, structure, **QUICK)
        assert model.integrating == ("y",) and np.isinf(model.limits).all()
        assert error(model, test.replace(y=test.y + 1000)) < 0.1
    forced = fr.fit(train, fr.StateSpace(2, (3,)), stable=True)
    assert not forced.integrating and np.isfinite(forced.limits).all()


@pytest.mark.filterwarnings("ignore::freerun.LimitWarning")
@pytest.mark.parametrize(("name", "n"), [("tanks", 150), ("resonance", 300), ("friction", 600)])
def test_no_input_in_range_drives_a_model_to_absurd_values(name, n):
    train, _ = experiments(name, n, sensor_noise=0.05)
    model, random = fr.fit(train, **QUICK), np.random.default_rng(0)
    levels = [np.zeros(20_000), np.ones(20_000), random.random(20_000), random.random(200).round().repeat(100)]
    for level in levels:
        u = train.u.min() + np.ptp(train.u) * np.r_[level, np.full(3000, 0.5)]
        response = model.forecast(train, u)
        assert np.abs(response.y - (train.y.min() + train.y.max()) / 2).max() <= 3.5 * np.ptp(train.y)
        assert not response.limited[-100:].any()


@pytest.mark.parametrize(
    "structure",
    [fr.NARX(), fr.NARX(hidden=(3, 2)), fr.NARX(y_lags=2), fr.NARX(u_lags=[1, 2], hidden=()), fr.StateSpace(order=3)],
)
def test_the_search_keeps_what_the_user_gave(structure):
    model = fr.fit(experiments("hammerstein", 500)[0], structure, **QUICK, ensemble=1)
    given = {name: value for name, value in vars(structure).items() if value is not None}
    assert type(model.structure) is type(structure) and given.items() <= vars(model.structure).items()
    assert len(model.members) == 1


@pytest.mark.parametrize("n", [8, 15, 40])
@pytest.mark.parametrize("n_inputs", [0, 2])
def test_a_tiny_record_still_gets_a_model(n, n_inputs):
    random = np.random.default_rng(n)
    record = fr.Record(random.normal(size=(n, n_inputs)), random.normal(size=(n, 2)).cumsum(axis=0))
    assert np.isfinite(fr.fit(record, **QUICK).simulate(record, 2).y[2:]).all()


@pytest.mark.parametrize("noise", [{"sensor_noise": 0.1}, {"sensor_noise": 0.01, "process_noise": 0.3}])
@pytest.mark.parametrize("structure", [None, fr.StateSpace(2, (4,))])
def test_intervals_cover_new_data(structure, noise):
    plant = fr.plants.get("resonance")
    model, test = fr.fit(plant.record(3000, 0, **noise), structure, **QUICK), plant.record(10_000, 1, **noise)
    responses = [model.predict(test, horizon, level=0.9) for horizon in (1, 10, 100)] + [
        model.simulate(test, level=0.9)
    ]
    for response in responses:
        assert 0.84 <= ((response.lower <= test.y) & (test.y <= response.upper))[200:].mean() <= 0.95


def test_the_model_is_the_same_on_any_workers(tmp_path):
    from distributed import Client, LocalCluster

    train, _ = experiments("saturation", 400)
    alone = saved(fr.fit(train, **QUICK), tmp_path)
    assert saved(fr.fit(train, effort="quick", n_jobs=2), tmp_path) == alone
    with joblib.parallel_config(backend="threading"):
        assert saved(fr.fit(train, effort="quick", n_jobs=3), tmp_path) == alone
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster, set_as_default=False) as client:
        names = {"fr": fr, "train": train, "scheduler_address": cluster.scheduler_address}
        exec(manual.example("fitting.md", "dask"), names)
        assert saved(names["model"], tmp_path) == alone
        assert min(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 5
    assert saved(fr.fit(train, **QUICK, seed=1), tmp_path) != alone


def test_experiments_at_different_levels_leave_a_heater_heating(real_data):
    train = fr.read(real_data / "logs" / "building_test_box.xlsx", ["P", "Ta"], "Ti", sheet=[0, 1, 2, 3])
    model = fr.fit(train, effort="quick")
    off, on = (model.forecast(train, np.tile([power, 25.0], (20_000, 1))).y[-1, 0] for power in (0.0, 14.25))
    assert 15 < off < 35 and 40 < on < 60


def test_a_slow_leak_is_not_taken_for_an_integrator():
    u = fr.signals.steps(3000, 0, 1, hold=(60, 400), seed=1)
    y = lfilter([0, 1e-3], [1, -0.999], np.sqrt(u + 0.1) - 0.7, axis=0)
    assert not fr.fit(fr.Record(u, y), **QUICK).integrating
