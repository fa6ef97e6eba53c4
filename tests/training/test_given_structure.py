import os
import signal
from dataclasses import replace

import numpy as np
import pytest
from random_models import random_model, random_record
from scipy.signal import lfilter

import freerun as fr
from freerun.training.estimation.networks.rescaling import rescaled
from freerun.training.runtime.clock import Clock

SMALL = fr.NARX(2, 2, (4,))


def rmse(response, record):
    return np.sqrt(np.nanmean((response.y - record.y) ** 2))


def typical_rmse(fit, record):
    """A single NARX network now and then overshoots on one new move, so this is the median of three seeds."""
    return np.median([rmse(fit(seed).simulate(record, 30), record) for seed in range(3)])


def poles(model):
    return np.linalg.eigvals(model.linearize(model.rest([0.0], [0.0]), [0.0]).A)


@pytest.fixture(scope="module")
def train():
    return fr.plants.get("wiener").record(1500, seed=0)


@pytest.fixture(scope="module")
def test():
    return fr.plants.get("wiener").record(1000, seed=1, sensor_noise=0)


def test_the_ideal_model_leaves_the_noise_and_one_step_training_finds_it():
    random = np.random.default_rng(0)
    layers = [(0.7 * random.normal(size=(5, 4)), random.normal(size=5)), (0.5 * random.normal(size=(1, 5)), [0.1])]
    (w1, b1), (w2, b2) = layers

    def experiment(n):
        u, noise, y = random.uniform(-2, 2, n), 0.05 * random.normal(size=n), np.zeros(n)
        for k in range(2, n):
            y[k] = (w2 @ np.tanh(w1 @ [y[k - 1], y[k - 2], u[k - 1], u[k - 2]] + b1) + b2)[0] + noise[k]
        return fr.Record(u, y), noise[2:]

    (train, _), (test, noise) = experiment(4000), experiment(4000)
    true = fr.Model.from_weights(fr.NARX(2, 2, (5,)), layers)
    np.testing.assert_allclose((test.y - true.predict(test).y)[2:, 0], noise, rtol=0, atol=1e-12)
    fitted = fr.fit(train, fr.NARX(2, 2, (8,)), horizon=1)
    assert np.nanstd(test.y - fitted.predict(test).y) == pytest.approx(noise.std(), rel=0.03)
    assert {step.stage for step in fitted.summary.history} == {"one step"} and np.isinf(fitted.limits).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("hidden", [(), (3,)])
def test_the_free_run_finds_the_pole_through_sensor_noise_and_one_step_does_not(seed, hidden):
    random = np.random.default_rng(seed)
    u = random.normal(size=5000)
    record = fr.Record(u, lfilter([0, 1], [1, -0.9], u) + random.normal(size=5000))
    free, one_step = (poles(fr.fit(record, fr.NARX(1, 1, hidden), horizon=h)).real.max() for h in (None, 1))
    assert abs(free - 0.9) < 0.01 and one_step < 0.8


@pytest.mark.parametrize(
    ("structure", "options", "most"),
    [
        (fr.NARX(3, 3, (6,)), {}, 0.1),
        (fr.NARX(3, 3, (6,)), {"horizon": 15}, 0.15),
        (fr.NARX(3, 3, (5, 3), ("tanh", "logistic"), bypass=False), {}, 0.2),
        (fr.NARX(0, 18, (4,)), {}, 0.1),
        (fr.NARX(3, 3, (6,), e_lags=2), {}, 0.1),
        (fr.StateSpace(2, (4,)), {}, 0.02),
        (fr.StateSpace(2, (4,)), {"horizon": 1}, 0.1),
        (fr.StateSpace(2, (4,)), {"horizon": 10}, 0.05),
        (fr.StateSpace(2, (6,), bypass=False), {}, 0.1),
        (fr.StateSpace(2, (4,)), {"validation": 0, "stable": False}, 0.02),
    ],
)
def test_each_family_learns_the_plant_in_the_given_shape(train, test, structure, options, most):
    model = fr.fit(train, structure, **options)
    assert model.structure == structure and len(model.members) == 1
    error = typical_rmse(lambda seed: fr.fit(train, structure, seed=seed, **options) if seed else model, test)
    assert error < most * test.y.std() < rmse(model.baseline.simulate(test, 30), test)


def test_narmax_whitens_coloured_noise():
    random = np.random.default_rng(0)
    u, noise = random.normal(size=(2, 6000))
    record = fr.Record(u, lfilter([0, 1], [1, -0.7], u) + lfilter([0.3, 0.24], [1, -0.7], noise))
    for horizon in (1, None):
        model = fr.fit(record[:4000], fr.NARX(1, 1, (), e_lags=1), horizon=horizon)
        assert rmse(model.predict(record[4000:]), record[4000:]) == pytest.approx(0.3, rel=0.04)


def test_a_model_without_inputs_forecasts_an_oscillation():
    y = np.sin(0.3 * np.arange(700)) + 0.01 * np.random.default_rng(0).normal(size=700)
    for structure in (fr.NARX(4, 0, (2,)), fr.StateSpace(2, ())):
        model = fr.fit(fr.Record(None, y[:600]), structure)
        assert np.abs(model.forecast(fr.Record(None, y[:600]), steps=40).y[:, 0] - y[600:640]).max() < 0.1


@pytest.mark.parametrize("structure", [fr.NARX(1, [2], ()), fr.StateSpace(1, (), u_lags=[1])])
def test_no_tap_crosses_between_records_and_each_has_its_own_start(structure):
    random, records = np.random.default_rng(0), []
    for length in random.integers(8, 40, size=300):
        u = random.normal(size=length)
        records.append(fr.Record(u, lfilter([0, 0, 1], [1, -0.8], u, zi=[10 * random.normal(), 0])[0]))
    assert poles(fr.fit(records, structure)).real.max() == pytest.approx(0.8, abs=1e-5)


@pytest.mark.parametrize("structure", [fr.NARX(3, 3, (6,)), fr.StateSpace(2, (4,))])
def test_missing_outputs_are_bridged(train, test, structure):
    y = train.y.copy()
    y[np.random.default_rng(0).random(len(y)) < 0.3] = y[:5] = y[700:800] = np.nan
    assert rmse(fr.fit(train.replace(y=y), structure).simulate(test, 30), test) < 0.12 * test.y.std()


def test_units_integers_and_a_constant_input_do_no_harm(train, test):
    structure = fr.StateSpace(2, (4,))
    for u_of, y_of in (
        (lambda u: u * 1e-7, lambda y: y + 1e5),
        (lambda u: np.c_[u + 1e5, 0 * u + 0.1], lambda y: y * 1e-7),
    ):
        moved = fr.Record(u_of(test.u), y_of(test.y))
        model = fr.fit(fr.Record(u_of(train.u), y_of(train.y)), structure)
        assert rmse(model.simulate(moved), moved) < 0.02 * moved.y.std()
    np.testing.assert_array_equal(
        model.simulate(moved.replace(u=moved.u + np.array([0, 50]))).y, model.simulate(moved).y
    )
    u, y = (1000 * train.u).astype(np.int16), (1000 * train.y).astype(np.int16)
    whole, real = (fr.fit(fr.Record(u.astype(t), y.astype(t)), SMALL) for t in (np.int16, float))
    np.testing.assert_array_equal(whole.members[0].parameters, real.members[0].parameters)


def test_a_long_record_needs_no_stored_jacobian(train, test, monkeypatch):
    monkeypatch.setattr("freerun.training.estimation.problem.KEPT_JACOBIAN_BYTES", 0)
    monkeypatch.setattr("freerun.training.estimation.problem._FEWEST_SAMPLED", 300)
    monkeypatch.setattr("freerun.training.estimation.problem.ROWS_PER_PARAMETER", 8)
    monkeypatch.setattr("freerun.training.dataset.MOST_ROWS", 1200)
    assert rmse(fr.fit(train, fr.StateSpace(2, (4,))).simulate(test), test) < 0.04 * test.y.std()


def test_validation_records_are_never_trained_on(train):
    wrong = train.replace(y=train.y + 100)
    model = fr.fit(train, fr.NARX(2, 2, ()), validation=wrong)
    assert rmse(model.simulate(train), train) < train.y.std() and model.training.output_range[1][0] < 10
    assert model.training.held_out[0].model[0] > 10


def test_an_ensemble_has_the_size_asked_for(train):
    model = fr.fit(train, SMALL, ensemble=3, effort="quick")
    assert len({member.parameters.tobytes() for member in model.members}) == 3


@pytest.mark.parametrize("most", [1, 7, 30])
def test_the_iteration_limit_holds(train, most):
    summary = fr.fit(train, SMALL, max_iterations=most).summary
    assert 0 < summary.iterations <= most and summary.stop_reason == "iteration limit"


@pytest.fixture
def ctrl_c_enabled():
    """A shell starts background jobs with it ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("ctrl_c_enabled")
@pytest.mark.parametrize("structure", [SMALL, None, fr.StateSpace(hidden=(3,))])
def test_the_time_limit_and_ctrl_c_return_the_best_so_far(train, structure, monkeypatch):
    assert fr.fit(train, structure, time_limit=1e-9).summary.stop_reason == "time limit"
    ticks, handler = iter(range(1, 10**6)), signal.getsignal(signal.SIGINT)
    monkeypatch.setattr(Clock, "tick", lambda *_: next(ticks) == 12 and os.kill(os.getpid(), signal.SIGINT))
    with pytest.warns(fr.FreerunWarning, match="interrupted"):
        model = fr.fit(train, structure, n_jobs=1)
    assert model.summary.stop_reason == "interrupted" and "interrupted" in str(model.summary)
    assert rmse(model.simulate(train), train) < 0.7 * train.y.std()
    assert next(ticks) == 13 and signal.getsignal(signal.SIGINT) is handler


def test_progress_goes_to_standard_error_only_when_wanted(train, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    fr.fit(train, SMALL, max_iterations=5)
    assert capsys.readouterr() == ("", "")
    fr.fit(train, SMALL, max_iterations=5, progress=True)
    out, err = capsys.readouterr()
    assert not out and "Fitting" in err


@pytest.mark.parametrize("kind", ["narx", "narmax", "state_space", "integrating", "deep", "no_bypass", "linear"])
def test_rescaling_keeps_a_network_the_same(kind):
    model = random_model(kind)
    scaling, record = model.scaling * [[1.3], [-0.7]], random_record(model, 50)
    same = replace(model, members=(rescaled(model.members[0], model.scaling, scaling),), scaling=scaling)
    np.testing.assert_allclose(same.predict(record, 3).y, model.predict(record, 3).y, rtol=1e-9)


@pytest.mark.parametrize("structure", [fr.StateSpace(2, (4,)), fr.NARX(3, 3, (6,), bypass=False)])
def test_training_goes_on_from_a_model(train, test, structure):
    rough = [fr.fit(train[:400], structure, max_iterations=4, ensemble=2, seed=seed) for seed in range(3)]
    models = [fr.fit(train, model) for model in rough]
    assert [m.wiring for m in models[0].members] == [m.wiring for m in rough[0].members]
    assert typical_rmse(models.__getitem__, test) < 0.5 * typical_rmse(rough.__getitem__, test)
    assert typical_rmse(lambda seed: fr.fit(train, models[seed], max_iterations=2), test) < 0.1 * test.y.std()


@pytest.mark.parametrize(("factor", "shift"), [(1, 273.15), (1e-3, 5), (1e3, 0)])
@pytest.mark.parametrize("structure", [fr.NARX(2, 2, (6,)), fr.StateSpace(2, (6,))])
def test_training_goes_on_after_a_change_of_unit(train, test, structure, factor, shift):
    imported = replace(fr.fit(train, structure), training=None)
    train, test = (record.replace(y=factor * record.y + shift) for record in (train, test))
    assert rmse(fr.fit(train, imported).simulate(test, 30), test) < 0.1 * test.y.std()


@pytest.mark.parametrize(
    ("record", "options", "message"),
    [
        (fr.Record(np.arange(50), np.full(50, 3.3)), {}, "'y' is constant"),
        (fr.Record(np.arange(50), np.full(50, np.nan)), {}, "'y' has 0 measurements"),
        (fr.Record(np.arange(50)), {}, "no outputs"),
        (fr.Record(np.arange(12), np.arange(12)), {"structure": fr.NARX(10, 10, ())}, "too few samples for the lags"),
        (np.arange(50), {}, "expected a Record"),
        (SMALL, {}, "the data first"),
        (None, {"structure": "narx"}, "structure must be"),
        (None, {"structure": fr.NARX(5000, 5000, (50,))}, "above the limit"),
        (None, {"structure": fr.NARX(2, {"pump": 2}, ())}, "'pump'"),
        (None, {"horizon": 0}, "horizon"),
        (None, {"validation": 1.5}, "fraction"),
        (None, {"validation": 0.999}, "too few samples"),
        (None, {"effort": "hard"}, "'thorough'"),
        (None, {"seed": -1}, "seed"),
        (None, {"time_limit": 0}, "time_limit"),
        (None, {"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_input_names_its_cause(train, record, options, message):
    with pytest.raises(fr.FreerunError, match=message) as caught:
        fr.fit(train if record is None else record, **options)
    assert isinstance(caught.value, ValueError)
