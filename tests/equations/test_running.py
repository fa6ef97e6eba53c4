import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from known_equations import PENDULUM, pendulum, solution, tangled_model
from random_models import random_record

import freerun as fr
from freerun.engine.segments import Segments
from freerun.engine.simd import address
from freerun.equations.holds import HOLDS
from freerun.equations.sample import differentiate
from freerun.equations.sensitivity import Columns, jacobian_blocks
from freerun.errors import ModelFileError
from freerun.jit import kernel, reads, writes

TORQUE = np.repeat(np.random.default_rng(0).uniform(-3, 3, 10), 8)
SWING = solution(pendulum, PENDULUM, {"angle": 0.4, "speed": -1.0}, {"torque": TORQUE}, 0.05)


def test_known_initial_states_hold_at_the_first_row():
    states = {"angle": fr.State(initial=0.4), "speed": fr.State(initial=-1)}
    model = fr.Model.from_equations(fr.ODE(pendulum, states, PENDULUM), 0.05)
    assert (model.input_names, model.output_names, model.warmup) == (("torque",), ("angle", "speed"), 0)
    np.testing.assert_allclose(model.simulate(fr.Record(TORQUE, dt=0.05)).y, SWING, atol=1e-7)


def test_hidden_states_are_estimated_from_measurements():
    model = fr.Model.from_equations(fr.ODE(pendulum, ["angle", "speed"], PENDULUM, ["angle"]), 0.05)
    record = fr.Record(TORQUE, SWING[:, 0], dt=0.05)
    np.testing.assert_allclose(model.states(record)[10:], SWING[10:], atol=1e-3)
    np.testing.assert_allclose(model.simulate(record, warmup=20).y[20:, 0], SWING[20:, 0], atol=1e-4)
    np.testing.assert_allclose(model.predict(record, 3, warmup=20).y[22:, 0], SWING[22:, 0], atol=1e-4)


def test_measurements_overrule_an_initial_state_that_they_contradict():
    structure = fr.ODE(
        lambda x, u, p: {"charge": u.current}, {"charge": fr.State(initial=1, lower=0, upper=1)}, {},
        lambda x, u, p: {"volts": 30 + 10 * x.charge + 10 * x.charge**3},
    )  # fmt: skip
    model = fr.Model.from_equations(structure, 1.0)
    fitted = replace(model.members[0], noise=replace(model.members[0].noise, misfit=np.array([0.1])))
    model = replace(model, members=(fitted,))
    assert model.rest([0], [49.9])[0] == model.rest([0], [np.nan])[0] == 1
    assert model.rest([0], [33.27])[0] == pytest.approx(0.3, abs=1e-3)


@pytest.mark.parametrize(("hold", "degree"), [("linear", 1), ("cubic", 3), ("quintic", 5)])
@pytest.mark.parametrize("delay", [0, 2])
def test_a_hold_is_exact_for_a_polynomial_of_its_degree(hold, degree, delay):
    structure = fr.ODE(lambda x, u, p: {"total": u.rate}, ["total"], hold=hold, delay=delay)
    time = np.arange(20.0)
    exact = (time - delay) ** (degree + 1) / (degree + 1)
    simulated = fr.Model.from_equations(structure, 1.0).simulate(fr.Record(time**degree)).y[:, 0]
    np.testing.assert_allclose(np.diff(simulated)[8:], np.diff(exact)[8:], rtol=1e-8)


def test_time_constants_far_apart_get_enough_substeps():
    def stiff(x, u, p):
        return {"fast": (u.a - x.fast) / 0.01, "slow": (x.fast - x.slow) / 10}

    model = fr.Model.from_equations(fr.ODE(stiff, dict.fromkeys(["fast", "slow"], fr.State(initial=0))), 1.0)
    expected = solution(stiff, {}, {"fast": 0, "slow": 0}, {"a": TORQUE[:20]}, 1.0)
    np.testing.assert_allclose(model.simulate(fr.Record(TORQUE[:20])).y, expected, atol=1e-7)


def test_divergence_is_an_error():
    model = fr.Model.from_equations(fr.ODE(lambda x, u, p: {"a": x.a**2}, {"a": fr.State(initial=1)}), 0.1)
    with pytest.raises(fr.DivergenceError):
        model.simulate(fr.Record(y=np.ones(50)))


@pytest.mark.parametrize("count", [1, 2])
def test_every_way_of_running_agrees(count):
    model = replace(tangled_model(), members=tuple(tangled_model(seed=seed).members[0] for seed in range(count)))
    record = random_record(model, 40, missing=0.3)
    expected, stepper = model.simulate(record, warmup=20).y[20:], model.stepper(record[:10])
    stepped = [stepper.step(record.u[row], record.y[row] if row < 20 else None) for row in range(10, 40)]
    np.testing.assert_allclose(stepped[10:], expected, atol=1e-12)
    np.testing.assert_allclose(model.simulate_many(record[:20], record.u[None, 20:])[0], expected, atol=1e-12)
    np.testing.assert_allclose(model.predict(record, 5, warmup=0).y[24], expected[4], atol=1e-12)


@pytest.mark.parametrize("hold", HOLDS)
def test_sensitivities_match_finite_differences(hold):
    model = tangled_model(hold, filtered=False)
    record, program = random_record(model, 60, missing=0.2), model.members[0].program
    segments, states = Segments.free_run([0, 25], [25, 60]), np.tile(model.rest([0.1, 0.2], [0.7, 0.4]), (2, 1))
    states[1, 4] = 0
    numbers, measured = (0, 1, *range(8, len(program.numbers))), ~np.isnan(record.y)
    places, width = np.tile(len(numbers) + np.arange(4), (2, 1)), len(numbers) + 4
    columns = Columns(numbers, np.ones(len(numbers)), places, np.ones((2, 4)), np.ones(2), width)
    blocks = jacobian_blocks(program, record.u, record.y, segments, states, columns, 7)
    found = np.vstack([block.copy() for block in blocks])

    def outputs(change):
        moved, values = states.copy(), program.numbers.copy()
        values[list(numbers)] += change[:-4]
        moved[:, :4] += change[-4:]
        return replace(program, numbers=values).run(record.u, record.y, segments, moved).y[measured]

    expected = np.column_stack([(outputs(step) - outputs(-step)) / 2e-6 for step in 1e-6 * np.eye(width)])
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_linearisations_match_finite_differences():
    model = tangled_model()
    state, u = model.initial_state(random_record(model, 20)), np.array([0.3, -0.4])

    def step(point):
        stepper = model.stepper(point[:-2])
        return np.r_[stepper.step(point[-2:]), stepper.state]

    point, linear = np.r_[state, u], model.linearize(state, u)
    expected = np.column_stack([(step(point + d) - step(point - d)) / 2e-6 for d in 1e-6 * np.eye(len(point))])
    found = np.block([[linear.C, linear.D], [linear.A, linear.B]])
    plant = slice(0, 2 + model.plant.program.state_size)
    np.testing.assert_allclose(found[plant], expected[plant], atol=1e-7)
    np.testing.assert_allclose(found[:, plant], expected[:, plant], atol=1e-7)


def test_the_compiled_derivative_of_a_step_matches_the_lowered_one():
    @kernel(
        reads("int64"), reads("float64"), reads("float64"), writes("float64"), writes("float64", 2), writes("float64")
    )
    def once(plan, values, z, out, slopes, work):
        differentiate(address(plan), address(values), address(z), address(out), address(slopes), len(z), address(work))

    model = tangled_model(filtered=False)
    state, u = model.initial_state(random_record(model, 20)), np.array([0.3, -0.4])
    (plan, values), linear = model.program.differentiable, model.linearize(state, u)
    out, slopes = np.empty(2 + len(state)), np.empty((2 + len(state), len(state) + 2))
    once(plan.counts, values, np.r_[state, u], out, slopes, np.full(plan.work_size, np.nan))
    np.testing.assert_allclose(out, np.r_[linear.y, linear.next_state], atol=1e-12)
    np.testing.assert_allclose(slopes, np.block([[linear.C, linear.D], [linear.A, linear.B]]), atol=1e-12)


def test_steady_states_are_those_of_the_equations():
    model = fr.Model.from_equations(fr.ODE(pendulum, ["angle", "speed"], PENDULUM, ["angle"]), 0.05)
    found = model.steady_state([1.5])
    assert found.stable
    assert found.y == pytest.approx(np.arcsin(2 * 1.5 / 9))
    assert model.steady_input(found.y).u == pytest.approx(1.5)


def test_a_saved_or_pickled_model_runs_the_same(tmp_path):
    model, path = tangled_model(), tmp_path / "model.json"
    record = random_record(model, 30)
    fr.save(model, path)
    for copy in fr.load(path), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.simulate(record).y, model.simulate(record).y)
        assert repr(copy) == repr(model)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("nodes", [["system", [], 0]]), ("nodes", [["add", [0, 0], 0]]), ("nodes", [["argument", [], 99]]),
        ("nodes", [["network", [], 0]]), ("results", [10**6] * 5), ("results", [0]), ("numbers", [1.0]),
        ("substeps", 10**9), ("substeps", 0), ("delays", [1]), ("delays", [10**9, 0]), ("hold", "x"),
        ("networks", [["net", 2, [10**4, 10**4]]]), ("typical", [[1.0]]), ("noise", [[1], [1], [1]]),
        ("lower", [0.0]), ("integrating", [5]), ("estimates", {"std": [], "experiments": [], "visited": []}),
    ],
)  # fmt: skip
def test_a_damaged_file_is_refused(field, value, tmp_path):
    fr.save(tangled_model(), path := tmp_path / "model.json")
    content = json.loads(path.read_text())
    content["members"][0][field] = value
    path.write_text(json.dumps(content))
    with pytest.raises(ModelFileError):
        fr.load(path)


def test_an_ensemble_is_described_by_its_average_parameters():
    structure = fr.ODE(pendulum, ["angle", "speed"], PENDULUM, ["angle"])
    model = fr.Model.from_equations(structure, 0.05)
    first = model.members[0]
    both = replace(model, members=(first, replace(first, parameters=2 * first.parameters)))
    assert both.parameters.loc["gain", "value"] == 3
    assert "  gain = 3\n" in repr(both)
