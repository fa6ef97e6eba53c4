import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from known_equations import PENDULUM, pendulum, tangled_model
from matplotlib import pyplot
from random_models import KINDS, random_model
from reference_control import both_costs

import freerun as fr
from freerun.cli import main
from freerun.errors import OptionError


def arx(a, b, delay=1):
    """y(k) = a . past outputs + b . the inputs of `delay` samples ago."""
    names = ["valve", "feed"][: len(b)]
    return fr.Model.from_weights(fr.NARX(len(a), [delay], ()), [([[*a, *b]], [0.0])], len(b), dt=1.0, input_names=names)


def swing(**changes):
    structure = fr.ODE(pendulum, ["angle", "speed"], PENDULUM | changes, {"angle": "angle"})
    return fr.Model.from_equations(structure, 0.05, ["torque"])


LAG = arx([0.9], [0.1])
PLANTS = {
    "lag": (LAG, arx([0.92], [0.068])),
    "dead time": (arx([0.8], [0.2], 12), arx([0.8], [0.17], 13)),
    "integrator": (arx([1.8, -0.8], [0.02]), arx([1.8, -0.8], [0.017])),
    "double integrator": (arx([2, -1], [0.01]), arx([2, -1], [0.0085])),
    "unstable": (arx([1.03], [0.1]), arx([1.03], [0.085])),
    "inverse gain": (arx([1.5, -0.7], [-0.2]), arx([1.5, -0.7], [-0.17])),
    "equations": (swing(), swing(gain=1.7)),
    "integrating equations": (swing(gravity=0.0), swing(gravity=0.0, gain=1.7)),
}


@pytest.mark.parametrize("kind", [*sorted(set(KINDS) - {"nar", "no_taps_linear", "limited"}), "equations"])
def test_the_plan_costs_what_ipopts_does(kind):
    plan, cost = both_costs(swing() if kind == "equations" else random_model(kind), seed=0)
    assert plan.converged
    assert plan.cost == pytest.approx(cost, rel=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_the_search_converges_far_from_the_set_points(seed):
    model = random_model("state_space", seed)
    (offset, scale), (middle, spread) = np.hsplit(model.scaling, [2])
    mpc = fr.MPC(model, 12, u_bounds=(offset - 3 * scale, offset + 3 * scale), move_weights=0.05 / scale**2)
    mpc.step(middle, middle + 2 * spread, applied=offset)
    assert mpc.plan.converged


@pytest.mark.parametrize("name", PLANTS)
def test_the_default_controller_has_no_offset_under_model_error_and_a_load(name):
    model, plant = PLANTS[name]
    loop = fr.MPC(model).simulate(np.full(1400, 0.3), plant, load=np.repeat([0, 0.1], [600, 800]))
    assert loop.y[[599, -1], 0] == pytest.approx(0.3, abs=1e-3)
    assert loop.y[:600].max() < 0.3 * (1.5 if name in ("unstable", "double integrator") else 1.15)
    assert loop.converged.all() and not loop.notes


def test_equations_with_a_filter_and_a_disturbance_are_controlled():
    model = tangled_model()
    target = model.steady_state([0.4, 0.3]).y
    loop = fr.MPC(model, u_bounds=(-1, 1)).simulate(np.tile(target, (600, 1)), load=[0.05, -0.05])
    assert loop.y[-1] == pytest.approx(target, abs=2e-3)


def test_the_default_controller_crosses_a_flat_spot():
    structure = fr.ODE(lambda x, u, p: {"y": (u.valve**3 - x.y) / 10}, ["y"], {}, {"y": "y"})
    mpc = fr.MPC(fr.Model.from_equations(structure, 1.0, ["valve"]), u_bounds=(-1, 1))
    loop = mpc.simulate(np.repeat([0.1, -0.01], [100, 500]))
    assert loop.y[-1] == pytest.approx([-0.01], abs=1e-3)
    assert np.abs(np.diff(loop.u[110:, 0])).max() < 0.05


def test_an_unreachable_set_point_winds_nothing_up():
    mpc, plant = fr.MPC(LAG, u_bounds=(-1, 1)), PLANTS["lag"][1]
    short, long = (mpc.simulate(np.r_[np.full(count, 5.0), np.full(60, 0.2)], plant) for count in (200, 2000))
    assert long.u[1999] == 1 and long.u[2000] < 1
    np.testing.assert_allclose(long.y[-60:], short.y[-60:], atol=1e-3)


WILD = st.one_of(st.floats(-3, 3), st.floats(allow_nan=True, allow_infinity=True))


@settings(max_examples=30)
@given(
    st.sampled_from([LAG, arx([3.0], [0.1]), swing(), random_model("narx"), random_model("integrating")]),
    st.lists(st.tuples(WILD, st.floats(-1e200, 1e200)), min_size=1, max_size=25),
)
def test_the_hard_bounds_hold_whatever_is_measured(model, samples):
    mpc, last = fr.MPC(model, 10, u_bounds=(-1, 2), rate=0.3, y_bounds=(0.1, 0.2), max_iterations=5), None
    for y, setpoint in samples:
        (u,) = mpc.step([y] * len(model.outputs), setpoint)
        assert -1 <= u <= 2 and (last is None or abs(u - last) <= 0.3 + 1e-12)
        assert mpc.plan.iterations <= 5
        last = u


@pytest.mark.parametrize(("reading", "note"), [(np.nan, "missing"), (50.0, "implausible"), (-np.inf, "implausible")])
def test_a_bad_measurement_is_noted_and_moves_nothing(reading, note):
    mpc = fr.MPC(LAG)
    mpc.start(fr.Record(np.full(30, 0.5), np.full(30, 0.5)))
    assert mpc.step(reading, 0.5) == pytest.approx([0.5])
    assert note in mpc.plan.notes[0]


def test_output_bounds_hold_if_they_can_and_are_reported_if_not():
    loop = fr.MPC(arx([1.5, -0.7], [0.2]), y_bounds=(None, 0.5)).simulate(np.full(100, 0.7))
    assert 0.5 <= loop.y.max() < 0.502 and not loop.notes
    loop = fr.MPC(LAG, u_bounds=(-1, 1), y_bounds=(2, 3)).simulate(np.zeros(50))
    assert loop.u[-1] == 1
    assert loop.notes == {"the bounds on 'y' cannot be met": 50}


@pytest.mark.parametrize("how", ["history", "manual", "first step"])
def test_taking_over_a_plant_at_rest_is_bumpless(how):
    mpc, u, y = fr.MPC(LAG), 0.7, 0.4  # the model expects 0.7
    if how == "history":
        mpc.start(fr.Record(np.full(200, u), np.full(200, y)))
    for k in range(200 if how == "manual" else 0):
        mpc.step(y if k else 0.0, -1.0, applied=u if k else 0.0)
    assert mpc.step(y, y, applied=u) == pytest.approx([u], abs=2e-3)


def test_measured_disturbances_are_met_ahead_if_they_are_known_ahead():
    mpc = fr.MPC(arx([0.9], [0.1, 0.2]), 20, measured="feed", rate=0.1, move_weights=1e-3)
    feed = np.repeat([0.0, 0.5], 60)
    blind = fr.MPC(LAG, 20, rate=0.1, move_weights=1e-3).simulate(np.zeros(120), load=2 * feed)
    told, warned = (mpc.simulate(np.zeros(120), measured=feed, preview=preview) for preview in (False, True))
    assert told.u[:, 1].tolist() == feed.tolist()
    assert np.abs(warned.y).max() < 0.6 * np.abs(told.y).max() < 0.6 * np.abs(blind.y).max()
    assert mpc.step(0.0, 0.0, measured=0.5)[1] == mpc.step(0.0, 0.0, measured=np.inf)[1] == 0.5


def test_a_wild_measured_disturbance_is_held_and_noted():
    mpc = fr.MPC(arx([0.9], [0.1, 0.2]), 20, measured="feed")
    steps = [(mpc.step(0.0, 0.0, measured=feed)[1], mpc.plan.notes) for feed in (0.1, 1e9, 0.2)]
    note = "a measured or applied input was implausible, and its last value was held"
    assert steps == [(0.1, ()), (0.1, (note,)), (0.2, ())]


def test_a_load_may_be_for_the_moved_inputs_alone():
    mpc, load = fr.MPC(arx([0.9], [0.1, 0.2]), 20, measured="valve"), np.repeat([0.0, 0.5], 10)
    forms = [load, load[:, None], {"feed": load}, np.column_stack([0 * load, load])]
    first, *others = (mpc.simulate(np.zeros(20), measured=0.0, load=form).y[:, 0] for form in forms)
    assert first[10:12] == pytest.approx([0.0, 0.2 * 0.5])
    assert all(np.array_equal(first, other) for other in others)


def test_set_points_that_are_known_ahead_are_met_on_time():
    loop = fr.MPC(arx([0.5], [0.5], 4), 15, move_weights=1e-9).simulate(np.repeat([0.0, 0.4], 20), preview=True)
    np.testing.assert_allclose(loop.y, loop.setpoints, atol=1e-3)


def test_blocked_moves_are_held():
    mpc = fr.MPC(LAG, 10, moves=[1, 2, 3])
    mpc.step(0.0, 1.0)
    assert np.flatnonzero(np.diff(mpc.plan.u[:, 0])).tolist() == [0, 2]
    assert mpc.plan.u.shape == mpc.plan.y.shape == (10, 1)


def test_the_plan_keeps_the_models_bounds():
    mpc = fr.MPC(replace(LAG, bounds=np.array([[0.0], [np.inf]])), u_bounds=(-1, 1))
    mpc.step(0.1, -1.0)
    assert mpc.plan.y.min() == 0


def test_a_copy_goes_on_as_the_original_does():
    mpc = fr.MPC(random_model("ensemble"))
    y = mpc.model.scaling[0, 2:]
    mpc.step(y, 1.01 * y)
    copy = pickle.loads(pickle.dumps(mpc))
    mpc.simulate(np.tile(y, (5, 1)))
    assert copy.step(y, 1.02 * y).tolist() == mpc.step(y, 1.02 * y).tolist()


def test_a_function_is_a_plant():
    level = [0.0]

    def tank(u):
        level[0] = 0.9 * level[0] + 0.1 * u[0]
        return level[0]

    mpc = fr.MPC(LAG)
    np.testing.assert_allclose(mpc.simulate(np.ones(50), tank).y, mpc.simulate(np.ones(50)).y, atol=1e-12)


def test_settings_go_by_name():
    settings = fr.MPC(arx([0.9], [0.1, 0.2]), u_bounds={"feed": (0, None)}, rate={"valve": 0.1}).settings
    assert settings.u_bounds.T.tolist() == [[-np.inf, np.inf], [0, np.inf]]
    assert settings.rate.tolist() == [0.1, np.inf]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"u_bounds": (1, -1)}, "in that order"),
        ({"rate": -1}, "at least 0"),
        ({"weights": {"level": 1}}, "'level', which is not one of 'y'"),
        ({"measured": "valve"}, "no input to move"),
        ({"horizon": 3}, "delay of 12"),
        ({"horizon": 5000}, "set moves= to fewer"),
        ({"horizon": 20, "moves": 21}, "above the limit of 20"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(OptionError, match=message):
        fr.MPC(PLANTS["dead time"][0], **options)


def test_the_command_closes_the_loop(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fr.save(arx([0.9], [0.1, 0.2]), "model.json")
    full = "--setpoint 0.5,-0.2 --hold 150 --u-bounds -1,1 --measured feed=0,0.1 --load valve=0.1"
    full += " -o run.csv --plot run.png"
    for options in ("", full):
        with pytest.raises(SystemExit) as stop:
            main(["control", "model.json", *options.split()])
        assert not stop.value.code
    assert "Closed loop over 300 samples" in capsys.readouterr().out
    assert np.loadtxt("run.csv", delimiter=",", skiprows=1)[-1] == pytest.approx([299, -0.2, -0.2, -0.5, 0.1], abs=1e-3)
    pyplot.close("all")
