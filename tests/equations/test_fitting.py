import warnings
from dataclasses import replace

import numpy as np
import pytest
from known_equations import PENDULUM, pendulum, solution
from scipy.signal import lfilter

import freerun as fr
from freerun.errors import OptionError
from freerun.training.estimation.equations.chart import Chart
from freerun.training.estimation.equations.uncertainty import sandwich


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def steps(rows, hold=10, seed=1):
    return np.repeat(np.random.default_rng(seed).uniform(-3, 3, rows // hold), hold)


def fitted(record, structure, **options):
    with warnings.catch_warnings(action="ignore", category=fr.FreerunWarning):
        return fr.fit(record, structure, **{"n_jobs": 1, "effort": "quick"} | options)


def lag(x, u, p):
    return {"y": (p.gain * u.u - x.y) / p.tau}


def lagged(u, gain=2.0, tau=5.0, start=0.0):
    pole = np.exp(-1 / tau)
    return lfilter([0, gain * (1 - pole)], [1, -pole], u) + start * pole ** np.arange(len(u))


def codes(model):
    return [finding.code for finding in model.findings]


TORQUE, U = steps(600), steps(400)
SWING = solution(pendulum, PENDULUM, {"angle": 0.4, "speed": -1.0}, {"torque": TORQUE}, 0.05)
LOG, LAG = fr.Record(TORQUE, SWING[:, 0] + 0.02 * noise(600), 0.05), fr.Record(U, lagged(U) + 0.05 * noise(400), 1.0)
POOR = fr.ODE(pendulum, ["angle", "speed"], {"gain": 15, "damping": 0.1, "gravity": 70}, ["angle"])
FIRST_ORDER = fr.ODE(lag, ["y"], {"gain": 1.0, "tau": fr.Parameter(20, lower=0)}, hold="zero", delay=0)


@pytest.fixture(scope="module")
def swinging():
    return fitted(LOG, POOR, effort="normal")


def test_poor_guesses_reach_the_truth(swinging):
    table = swinging.parameters
    assert (abs(table["value"] - list(PENDULUM.values())) < 4 * table["std"]).all()
    assert (table["std"] < 0.01 * table["value"]).all()
    assert np.abs(swinging.states(LOG)["speed"] - SWING[:, 1])[30:].max() < 0.1


def test_a_loaded_model_goes_on_training(swinging, tmp_path):
    fr.save(swinging, tmp_path / "model.json")
    loaded = fr.load(tmp_path / "model.json")
    assert loaded.parameters.equals(swinging.parameters)
    worn = solution(pendulum, PENDULUM | {"damping": 1.2}, {"angle": 0, "speed": 0}, {"torque": TORQUE[:300]}, 0.05)
    updated = fitted(fr.Record(TORQUE[:300], worn[:, 0] + 0.02 * noise(300), 0.05), loaded)
    assert updated.parameters.loc["damping", "value"] == pytest.approx(1.2, rel=0.03)


def test_the_result_does_not_depend_on_the_cores():
    assert fitted(LAG, FIRST_ORDER).parameters.equals(fitted(LAG, FIRST_ORDER, n_jobs=2).parameters)


def test_a_divisor_of_the_wrong_sign_is_overcome_and_the_report_needs_no_networks(tmp_path):
    model = fitted(LAG, replace(FIRST_ORDER, parameters={"gain": 1, "tau": -1}))
    np.testing.assert_allclose(model.parameters["value"], [2, 5], rtol=0.02)
    fr.validate(model, LAG, horizons=()).to_html(tmp_path / "report.html")
    assert ">tau</td>" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_sparse_measurements_suffice():
    y = np.where(np.arange(400) % 8 == 3, LAG.y[:, 0], np.nan)
    np.testing.assert_allclose(fitted(LAG.replace(y=y), FIRST_ORDER).parameters["value"], [2, 5], rtol=0.05)


def test_the_delay_of_an_input_that_only_a_network_reads_is_found():
    def valved(x, u, p):
        return {"y": (p.valve(u.u) - x.y) / p.tau}

    y = lagged(np.tanh(np.r_[np.full(9, U[0]), U[:-9]] / 2)) + 0.02 * noise(400, seed=2)
    structure = fr.ODE(valved, ["y"], {"tau": fr.Parameter(20, lower=0), "valve": fr.Network((2,))}, hold="zero")
    model = fitted(LAG.replace(y=y), structure)
    assert model.members[0].sampling.delays == (9,)
    assert model.parameters.loc["tau", "value"] == pytest.approx(5, rel=0.05)


@pytest.mark.parametrize(("hold", "delay"), [("zero", 7), ("linear", 0)])
def test_the_hold_and_the_delay_are_found(hold, delay):
    truth = fr.ODE(lag, {"y": fr.State(initial=0)}, {"gain": 2, "tau": 5}, hold=hold, delay=delay)
    y = fr.Model.from_equations(truth, 1.0).simulate(fr.Record(U)).y + 0.01 * noise(400, 1)
    sampling = fitted(LAG.replace(y=y), replace(FIRST_ORDER, hold=None, delay=None)).members[0].sampling
    assert (sampling.hold, sampling.delays) == (hold, (delay,))


def test_parameters_of_each_experiment_and_known_initial_states():
    gains = [1.5, 2.0, 3.0]
    logs = [
        fr.Record(U[:150], lagged(U[:150], g, start=4) + 0.02 * noise(150, seed=n), 1.0) for n, g in enumerate(gains)
    ]
    parameters = {"gain": fr.Parameter(1, per_experiment=True), "tau": 9}
    model = fitted(logs, replace(FIRST_ORDER, states={"y": fr.State(initial=4)}, parameters=parameters))
    np.testing.assert_allclose(
        model.parameters.loc[["gain[0]", "gain[1]", "gain[2]", "tau"], "value"], [*gains, 5], rtol=0.01
    )
    assert model.states(LAG.replace(y=lagged(U, 2.6, start=4)))["gain"].iloc[-1] == pytest.approx(2.6, rel=0.01)


def test_parameters_that_cannot_be_told_apart_are_named():
    structure = replace(
        FIRST_ORDER,
        equations=lambda x, u, p: {"y": (p.a * p.b * u.u - x.y) / p.tau},
        parameters={"a": 1, "b": 3, "tau": 2},
    )
    model = fitted(LAG, structure)
    assert "'a', 'b' apart" in str(model.findings[codes(model).index("confounded_parameters")])
    assert np.isinf(model.parameters["std"]).tolist() == [True, True, False]


def test_a_parameter_on_its_bound_is_named():
    model = fitted(
        LAG, replace(FIRST_ORDER, parameters={"gain": fr.Parameter(1, 0, 1.7), "tau": fr.Parameter(5, fixed=True)})
    )
    assert "parameter_on_bound" in codes(model)
    np.testing.assert_allclose(model.parameters["value"], [1.7, 5], rtol=1e-12)


def motor(x, u, p):
    return {"speed": p.gain * u.u - p.damping * x.speed - p.friction(x.speed)}


@pytest.mark.parametrize("coulomb", [0.0, 1.0])
def test_a_network_is_kept_only_if_it_helps(coulomb):
    truth = {"gain": 2.0, "damping": 1.0, "friction": lambda speed: coulomb * np.tanh(3 * speed)}
    y = solution(motor, truth, {"speed": 0}, {"u": U}, 0.1) + 0.02 * noise(400, 1)
    structure = fr.ODE(motor, ["speed"], {"gain": 1, "damping": 3, "friction": fr.Network((2,))}, hold="zero", delay=0)
    model, speeds = fitted(fr.Record(U, y, 0.1), structure), np.linspace(-2, 2, 9)
    assert model.networks["friction"].kept == bool(coulomb)
    np.testing.assert_allclose(model.parameters["value"], [2, 1], rtol=0.05)
    np.testing.assert_allclose(model.networks["friction"](speeds), truth["friction"](speeds), atol=0.1)


def test_a_jump_in_the_equations_does_not_stall_the_fit():
    def rubbing(x, u, p):
        return {"y": p.gain * u.u - x.y - p.coulomb * np.sign(x.y)}

    truth = fr.ODE(rubbing, {"y": fr.State(initial=0)}, {"gain": 2, "coulomb": 1.5}, hold="zero", delay=0)
    y = fr.Model.from_equations(truth, 0.05).simulate(fr.Record(U)).y + 0.01 * noise(400, 1)
    model = fitted(fr.Record(U, y, 0.05), replace(truth, parameters={"gain": 9, "coulomb": 0.2}))
    np.testing.assert_allclose(model.parameters["value"], [2, 1.5], rtol=0.02)


def test_equations_get_the_very_inputs_that_were_logged():
    u = np.repeat(np.random.default_rng(0).choice([0.0, 0.1, 0.7], 40), 10)
    structure = replace(FIRST_ORDER, equations=lambda x, u, p: {"y": (p.gain * (u.u == 0.1) - x.y) / p.tau})
    model = fitted(fr.Record(u, lagged(u == 0.1), 1.0), structure)
    np.testing.assert_allclose(model.parameters["value"], [2, 5], rtol=1e-4)


@pytest.mark.parametrize(
    "options", [{"time_limit": 1e-3}, {"max_iterations": 1}, {"validation": 0}, {"validation": LAG}, {"horizon": 1}]
)
def test_every_option_gives_a_model(options):
    structure = fr.ODE(motor, ["speed"], {"gain": 1, "damping": 0.3, "friction": fr.Network((1,))})
    assert np.isfinite(fitted(LAG[:150], structure, **options).simulate(LAG).y[50:]).all()


@pytest.mark.parametrize(
    ("record", "structure", "message"),
    [
        (fr.Record(U, lagged(U)), FIRST_ORDER, "no sample time"),
        (LAG, fr.ODE(lambda x, u, p: {"y": u.u - p.k * np.sqrt(x.y)}, ["y"], {"k": 1}), "for 'y' gives NaN"),
        (LAG, replace(FIRST_ORDER, parameters={"gain": 1, "tau": 0}), "the equation for 'y' gives NaN"),
        (
            LAG.replace(output_names=["level"]),
            replace(FIRST_ORDER, outputs={"flow": "y"}),
            "'flow', but the data has 'level'",
        ),
    ],
)
def test_errors_name_the_cause(record, structure, message):
    with pytest.raises((OptionError, fr.DataError), match=message):
        fitted(record, structure)


def test_a_chart_keeps_values_within_their_bounds_and_has_the_right_slopes():
    lower, upper = np.array([-np.inf, 0, -np.inf, 0, 0, -np.inf]), np.array([np.inf, np.inf, 1, 1, 1, np.inf])
    chart = Chart(np.array([-3, 2, 0.5, 0.2, 1, 0]), lower, upper, np.ones(6))
    np.testing.assert_allclose(chart.values(np.zeros(6)), [-3, 2, 0.5, 0.2, 0.95, 0], atol=1e-12)
    for point in 3 * noise(20, 6):
        values = chart.values(point)
        assert ((lower < values) & (values < upper)).all()
        np.testing.assert_allclose(chart.coordinates(values), point, atol=1e-8)
        np.testing.assert_allclose(chart.slopes(point), (chart.values(point + 1e-6) - values) / 1e-6, rtol=1e-4)


def test_the_sandwich_gives_the_variance_of_a_mean_under_coloured_noise():
    errors = lfilter([1], [1, -0.8], noise(40, 5000), axis=1)
    variances = [sandwich(np.full((5000, 1, 1), 1 / 5000), own[:, None], np.ones((5000, 1)))[0] for own in errors]
    assert np.mean(variances) == pytest.approx(1 / (1 - 0.8) ** 2 / 5000, rel=0.2)
