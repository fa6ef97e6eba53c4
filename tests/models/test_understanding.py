import tracemalloc
from dataclasses import replace

import control
import numpy as np
import pytest
from known_equations import tangled_model
from matplotlib import pyplot
from random_models import KINDS, model_of, random_model

import freerun as fr
from freerun.errors import OptionError
from freerun.models.account import Training
from freerun.models.gains import gain_findings
from freerun.models.operating import operating_state

DRIVEN = sorted(set(KINDS) - {"nar", "no_taps_linear", "limited"})


def arx(a, b, delay=1, dt=2.0):
    """y(k) = a . past outputs + b . inputs from `delay` samples ago."""
    structure = fr.NARX(len(a), list(range(delay, delay + len(b))), ())
    return fr.Model.from_weights(structure, [([[*a, *b]], [0.0])], dt=dt)


def averaged(models):
    return replace(models[0], members=tuple(model.members[0] for model in models))


def full_response(model, omega):
    u = model.scaling[0, : len(model.inputs)]
    full = model.plant.linearize(operating_state(model.plant, u), u)
    z = np.exp(1j * omega * model.dt)[:, None, None]
    return full.C @ np.linalg.solve(z * np.eye(len(full.A)) - full.A, full.B[None]) + full.D


@pytest.mark.parametrize(("pole", "delay"), [(0.9, 1), (0.5, 8), (0.999, 40)])
def test_a_lag_with_dead_time(pole, delay):
    (row,) = arx([pole], [-3 * (1 - pole)], delay).gains(0.4).itertuples()
    assert row.Index == ("u", "y")
    assert (row.gain, row.time_constant) == pytest.approx((-3, -2 / np.log(pole)), rel=0.01)
    assert row.dead_time == pytest.approx(2 * (delay - 1), abs=0.05)
    assert row.matters and not row.integrating and np.isnan([row.low, row.high]).all()


def test_an_integrator_has_a_gain_per_second_at_any_input():
    model = averaged([arx([1.8, -0.8], [b], 3) for b in (0.01, 0.03)])
    (row,) = model.gains(0.7).itertuples()
    assert row.integrating
    assert (row.gain, row.time_constant, row.dead_time) == pytest.approx((0.05, -2 / np.log(0.8), 4), rel=1e-3)
    linear = model.linear(0.7)
    assert linear.order <= 4
    assert np.sort(np.abs(linear.poles))[-2:] == pytest.approx([0.8, 1], abs=1e-6)


def test_a_double_integrator_has_a_gain_per_second_squared():
    (row,) = arx([2, -1], [0.01]).gains().itertuples()
    assert (row.gain, row.integrators) == pytest.approx((0.01 / 2**2, 2), rel=1e-3)


def test_a_long_dead_time_keeps_its_states():
    assert averaged([arx([0.9], [0.1], 40)] * 2).linear().order == 40


def test_a_linear_model_has_gains_where_its_steady_state_is_beyond_its_limits():
    model = arx([0.999], [0.1])
    model = replace(model, members=(replace(model.members[0], limits=[[-4.0], [4.0]]),))
    assert model.gains(0.5).gain.item() == pytest.approx(100)


def test_an_input_matters_if_it_acts_anywhere():
    layers = [([[0, 1, 0], [0, -1, 0]], [-1, -1]), ([[1, 1]], [0])]  # even in u1, and blind to u2
    table = fr.Model.from_weights(fr.NARX(1, 1, (2,)), layers, n_inputs=2).gains()
    assert table.gain.tolist() == pytest.approx([0, 0], abs=1e-9)
    assert table.matters.tolist() == [True, False]


@pytest.mark.parametrize("kind", sorted(set(DRIVEN) - {"integrating"}))
def test_gains_are_the_slopes_of_the_steady_state_and_the_ends_of_the_steps(kind):
    model = random_model(kind)
    u, scale = model.scaling[:, : len(model.inputs)]
    moves = np.diag(1e-5 * scale)
    slopes = [(model.steady_state(u + move).y - model.steady_state(u - move).y) / 2 / move.sum() for move in moves]
    unit = model.scaling[1, len(u) :] / scale[:, None]
    np.testing.assert_allclose(model.gains().gain.to_numpy().reshape(unit.shape) / unit, slopes / unit, atol=1e-5)
    np.testing.assert_allclose(model.step_response(steps=300).y[-1].T / unit, slopes / unit, atol=1e-3)


def test_a_step_of_a_given_size_is_the_nonlinear_response():
    model = fr.Model.from_weights(fr.NARX(0, 1, (1,)), [([[1.0]], [0.0]), ([[1.0]], [0.0])])
    response = model.step_response(size=2.0)
    assert response.y[:3, 0, 0] == pytest.approx([0, np.tanh(2) / 2, np.tanh(2) / 2])
    assert response.to_pandas()["u", "y"].iloc[-1] == response.y[-1, 0, 0]


def with_replicates(gains):
    training = Training(100, ((-1.0,), (1.0,)), ((-1.0,), (1.0,)))
    return replace(arx([0.5], [0.5]), training=training, replicates=tuple(arx([0.5], [g / 2]) for g in gains))


def test_intervals_are_a_jackknife():
    model = with_replicates([0.98, 1.0, 1.02])
    width = 2.919986 * np.sqrt(2 / 3 * 0.0008)
    assert model.gains().iloc[0][["low", "high"]].tolist() == pytest.approx([1 - width, 1 + width])
    assert model.step_response().high[-1, 0, 0] == pytest.approx(1 + width, rel=1e-3)
    assert gain_findings(model) == ()


def test_a_gain_that_the_log_leaves_open_is_a_finding():
    (finding,) = gain_findings(with_replicates([0.5, 1.0, 1.5]))
    assert (finding.code, finding.channel) == ("uncertain_gain", "u")
    assert "even the sign" in finding.text


@pytest.mark.parametrize("kind", DRIVEN)
def test_the_linear_model_matches_the_full_frequency_response(kind):
    model, omega = random_model(kind), np.geomspace(0.01, np.pi, 200) / 0.1
    scale = model.scaling[1, : len(model.inputs)]
    full = full_response(model, omega) * scale
    errors = np.abs(model.linear().frequency_response(omega) * scale - full)
    assert (errors.max(axis=(0, 2)) <= 0.0105 * np.abs(full).max(axis=(0, 2)) + 1e-12).all()


@pytest.mark.parametrize("delay", [1, 5, 25])
@pytest.mark.filterwarnings("ignore:stability_margins")
def test_an_ensemble_reduces_to_a_low_order_with_the_same_gain_margin(delay):
    poles = np.random.default_rng(delay).normal([0.97, 0.8], [0.002, 0.01], (8, 2))
    model = averaged([arx([p + q, -p * q], [0.004, 0.002], delay) for p, q in poles])
    linear, omega = model.linear(), np.geomspace(1e-3, np.pi / 2, 600)
    full = full_response(model, omega[::3])[:, 0, 0]
    crossover = np.interp(np.pi, -np.unwrap(np.angle(full)), omega[::3])
    assert linear.order <= delay + 3
    true_margin = 1 / abs(full_response(model, np.array([crossover]))[0, 0, 0])
    assert control.margin(linear.to_control())[0] == pytest.approx(true_margin, rel=0.02)


def test_the_order_is_minimal_or_as_given():
    assert averaged([arx([1.5, -0.7], [0.2])] * 4).linear().order == 2
    assert averaged([arx([1.02], [b]) for b in (0.1, 0.3)]).linear().poles == pytest.approx([1.02])
    first = arx([1.4, -0.45], [0.1]).linear(order=1)
    assert first.order == 1
    assert control.dcgain(first.to_control()) == pytest.approx(2, rel=1e-3)


def test_plots_have_a_place_for_each_pair():
    model = random_model("multi_channel")
    assert model.step_response().plot().shape == (2, 3)
    assert model.linear().bode().shape == (4, 3)
    pyplot.close("all")


def test_refusals_name_their_cause():
    for call, message in [
        (random_model("nar").gains, "no inputs"),
        (lambda: random_model("narx").gains({"valve": 1}), "'valve', which is not one of 'u'"),
        (lambda: random_model("narx").step_response(size=0), "cannot be zero"),
        (arx([0.5], [1.0], 5000).linear, "up to 1,000 states"),
    ]:
        with pytest.raises(OptionError, match=message):
            call()


def test_long_lags_take_little_memory():
    model = model_of([fr.NARX([1, 5000], [5000], (3,))])
    tracemalloc.start()
    steady = model.steady_state(model.scaling[0, 0])
    linear = model.linearize(steady.state, steady.u)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert steady.stable and linear.sparse_A.shape == (10_000, 10_000)
    assert peak < 100e6


def motor(x, u, p):
    return {"angle": x.speed, "speed": (p.gain * u.voltage - x.speed) / p.lag}


def test_equations_have_the_gains_and_poles_that_they_state():
    structure = fr.ODE(motor, ["angle", "speed"], {"gain": 300.0, "lag": 0.5}, {"angle": "angle", "speed": "speed"})
    model = fr.Model.from_equations(structure, 0.01, ["voltage"])
    table = model.gains(2.0).loc["voltage"]
    assert table.gain.tolist() == pytest.approx([300, 300], rel=1e-4)
    assert table.integrating.tolist() == [True, False]
    assert table.time_constant.tolist() == pytest.approx([0.5, 0.5], rel=0.01)
    assert np.sort(model.linear().poles.real) == pytest.approx([np.exp(-0.02), 1], abs=1e-4)
    steady = model.steady_input([7.0, np.nan])
    assert (*steady.u, *steady.y) == pytest.approx((0, 7, 0), abs=1e-8)


def test_the_steady_states_of_equations_leave_their_parameters_alone():
    model = tangled_model()
    steady = model.steady_state([0.4, 0.3])
    np.testing.assert_allclose(model.stepper(steady.state).step(steady.u), steady.y, atol=1e-9)
    assert model.steady_input(steady.y).state[3] == steady.state[3] == pytest.approx(0.1)
