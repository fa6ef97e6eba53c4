from dataclasses import replace

import numpy as np
import pytest
from deployed import assert_same_outputs, unwarned
from hypothesis import given, settings
from hypothesis import strategies as st
from random_models import KINDS, model_of, random_model, random_record

import freerun as fr
from freerun.errors import OptionError
from freerun.models.account import Training


def stepped(model, state, u):
    stepper = model.stepper(state)
    y = unwarned(stepper.step, u)
    return stepper.state, y


def assert_at_rest(model, steady):
    state, y = stepped(model, steady.state, steady.u)
    np.testing.assert_allclose(state, steady.state, rtol=0, atol=1e-9)
    assert_same_outputs(model, y, steady.y, 1e-9)


def first_order(pole, gain=1.0, bias=0.0, **changes):
    model = fr.Model.from_weights(fr.NARX(1, 1, ()), [([[pole, gain]], [bias])])
    return replace(model, members=(replace(model.members[0], **changes),))


@pytest.mark.parametrize("kind", KINDS)
def test_linearisation_equals_finite_differences(kind):
    model = random_model(kind)
    record = random_record(model, 10)
    state, u = model.initial_state(record), record.u[0]
    linear, point = model.linearize(state, u), np.concatenate([state, u])
    input_scale, output_scale = np.split(model.scaling[1], [len(u)])
    columns, rows = (np.concatenate([np.ones(len(state)), scale]) for scale in (input_scale, output_scale))

    def response(at):
        return np.concatenate(stepped(model, *np.split(at, [len(state)]))) / rows

    differences = [(response(point + move) - response(point - move)) / 2e-6 for move in np.diag(1e-6 * columns)]
    exact = np.block([[linear.A, linear.B], [linear.C, linear.D]]) * columns / rows[:, None]
    np.testing.assert_allclose(exact, np.transpose(differences), rtol=0, atol=1e-8)
    np.testing.assert_allclose(np.concatenate([linear.next_state, linear.y]) / rows, response(point), atol=1e-12)


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"integrating", "limited"}))
def test_steady_state_is_where_a_long_run_ends(kind):
    model = random_model(kind)
    u = random_record(model, 1).u
    steady = model.steady_state(u[0])
    assert steady.stable
    assert_at_rest(model, steady)
    assert_same_outputs(model, steady.y, model.simulate(fr.Record(u.repeat(1000, axis=0))).y[-1], 1e-9)


@settings(max_examples=25)
@given(st.sampled_from(["narx", "deep", "narmax", "state_space", "multi_channel", "ensemble"]), st.integers(0, 99))
def test_steady_input_finds_any_output_that_an_input_gives(kind, seed):
    model = random_model(kind, seed)
    wanted = model.steady_state(random_record(model, 1, seed).u[0]).y
    steady = model.steady_input(wanted)
    assert_at_rest(model, steady)
    assert_same_outputs(model, steady.y, wanted, 1e-9)


@pytest.mark.parametrize(("pole", "stable"), [(0.5, True), (0.99999, True), (1.5, False), (-1.0, False)])
def test_first_order_plant(pole, stable):
    model = first_order(pole, 2.0)
    steady = model.steady_state(3.0)
    assert steady.y == pytest.approx([6 / (1 - pole)], rel=1e-9)
    assert steady.stable is stable
    assert model.steady_input(steady.y).u == pytest.approx([3.0])


def test_near_chooses_among_equilibria():
    model = fr.Model.from_weights(fr.NARX(1, 1, (1,)), [([[2.0, 1.0]], [0.0]), ([[1.0]], [0.0])])
    found = [model.steady_state(0.0, near=model.rest(0.0, y)) for y in (-2.0, 0.1, 2.0)]
    assert [steady.y[0] for steady in found] == pytest.approx([-0.957504024, 0.0, 0.957504024], abs=1e-9)
    assert [steady.stable for steady in found] == [True, False, True]
    assert model.steady_state(0.01).stable


def test_an_integrator_rests_at_one_input_and_any_level():
    model = first_order(1.0, 0.5, -1.0, integrating=(0,))
    with pytest.raises(OptionError, match=r"'y' integrates, and moves by \[0.5\] a sample"):
        model.steady_state(3.0)
    assert model.steady_state(2.0, near=model.rest(2.0, 7.0)).y == pytest.approx([7.0])
    steady = model.steady_input(40.0)
    assert (*steady.u, *steady.y, steady.stable) == (pytest.approx(2.0), pytest.approx(40.0), False)


def test_an_ensemble_of_integrators_holds_its_mean_still():
    members = [first_order(1.0, 0.5, bias, integrating=(0,)).members[0] for bias in (-1.0, -2.0)]
    model = replace(first_order(1.0), members=tuple(members))
    steady = model.steady_input(5.0)
    assert steady.u == pytest.approx([3.0])
    np.testing.assert_allclose(model.simulate_many(steady.state, np.full((1, 50, 1), steady.u)), 5.0)


def test_an_integrating_state_space_model():
    model = random_model("integrating")
    steady = model.steady_input([model.scaling[0, 1] + 30 * model.scaling[1, 1], np.nan])
    assert_at_rest(model, steady)
    assert_at_rest(model, model.steady_state(steady.u, near=steady.state))


def test_more_outputs_than_inputs_needs_some_left_free():
    model = model_of([fr.NARX(1, 1, ())], n_inputs=1, n_outputs=2)
    wanted = model.scaling[:, 1:].sum(axis=0)
    with pytest.raises(OptionError, match="give NaN"):
        model.steady_input(wanted)
    assert model.steady_input([np.nan, wanted[1]]).y[1] == pytest.approx(wanted[1])


def test_what_cannot_be_reached_is_refused():
    saturating = fr.Model.from_weights(fr.NARX(0, 1, (1,)), [([[1.0]], [0.0]), ([[1.0]], [0.0])])
    limited = first_order(0.5, limits=[[-4.0], [4.0]])
    trained = replace(first_order(0.5), training=Training(100, ((0.0,), (1.0,)), ((0.0,), (2.0,))))
    assert trained.steady_input(2.5).u == pytest.approx([1.25])
    for call, value, message in [
        (saturating.steady_input, 1.5, "out of the model's reach"),
        (first_order(0.5, 0.0).steady_input, 1.0, "out of the model's reach"),
        (limited.steady_input, 5.0, "beyond the model's limits"),
        (limited.steady_state, 3.0, "beyond the model's limits"),
        (first_order(1.0).steady_state, 1.0, "'y' integrates"),
        (trained.steady_input, 10.0, "'u' = 5, far outside the training data's 0 to 1"),
        (trained.steady_input, np.nan, "at least one output"),
        (random_model("nar").steady_input, 1.0, "no inputs"),
    ]:
        with pytest.raises(OptionError, match=message):
            call(value)


def test_bad_arguments():
    model = random_model("narx")
    with pytest.raises(fr.FreerunError, match=r"state must have shape \(8,\)"):
        model.linearize(np.zeros(3), 0.0)
    with pytest.raises(fr.FreerunError, match="one value for each input"):
        model.steady_state()
    with pytest.raises(fr.FreerunError, match="near, a state, must have shape"):
        model.steady_input(0.0, near=[1.0])
