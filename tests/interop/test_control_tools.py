from dataclasses import replace

import casadi
import control
import numpy as np
import pytest
from deployed import assert_follows_library, assert_same_outputs
from known_equations import tangled_model
from random_models import EXPORTED_KINDS, random_model, random_record, renamed

import freerun as fr


@pytest.mark.parametrize("kind", [*EXPORTED_KINDS, "equations"])
def test_casadi_follows_the_library(kind):
    model = tangled_model() if kind == "equations" else random_model(kind)
    step, correct, rest = (fr.to_casadi(model, name) for name in ("step", "correct", "rest"))
    assert_follows_library(
        model,
        lambda state, u: [value.full().ravel() for value in step(state, u)],
        lambda state, y: correct(state, y).full().ravel(),
        lambda u, y: rest(u, y).full().ravel(),
    )


@pytest.mark.parametrize("kind", ["deep", "limited", "ensemble"])
def test_casadi_derivatives_equal_the_linearisation(kind):
    model = random_model(kind)
    record, step = random_record(model, 10), fr.to_casadi(model)
    state, u = casadi.MX.sym("state", step.size1_in("state")), casadi.MX.sym("u", step.size1_in("u"))
    jacobian = casadi.jacobian(casadi.vertcat(*step(state, u)), casadi.vertcat(state, u))
    point = model.initial_state(record), record.u[0]
    linear = model.linearize(*point)
    np.testing.assert_allclose(
        casadi.Function("jacobian", [state, u], [jacobian])(*point).full(),
        np.block([[linear.A, linear.B], [linear.C, linear.D]]),
        rtol=1e-10,
        atol=1e-13,
    )


@pytest.mark.parametrize("kind", ["narx", "nar", "narmax", "state_space", "ensemble", "bounded"])
def test_python_control_simulates_as_the_library_does(kind):
    model = random_model(kind)
    record, system = random_record(model, 40), fr.to_control(model)
    u = record.u[10:].T if len(model.inputs) else 0
    response = control.input_output_response(
        system, np.arange(30) * model.dt, u, model.initial_state(record[:10]), squeeze=False
    )
    assert_same_outputs(model, response.outputs.T, model.simulate(record, warmup=10).y[10:], 1e-9)


def test_python_control_gets_names_and_sample_time():
    model = renamed(random_model("state_space"), ["FIC.101", "FIC_101"], ["T [°C]", "level"])
    system = fr.to_control(model, name="plant")
    assert (system.name, system.dt) == ("plant", 0.1)
    assert (system.input_labels, system.output_labels) == (["FIC_101", "FIC_101_"], ["T [°C]", "level"])
    assert fr.to_control(replace(model, dt=None)).dt is True


def test_python_control_closes_a_loop():
    model = random_model("narx")
    steady = model.steady_state(model.scaling[0, :1])
    linear = model.linearize(steady.state, steady.u)
    gain = control.ss(linear.A, linear.B, linear.C, linear.D, model.dt).dcgain()
    wanted = model.steady_state(steady.u + 0.2 * model.scaling[1, 0]).y[0]
    integrator = control.ss(1, [[0.05 / gain, -0.05 / gain]], 1, 0, model.dt, inputs=["r", "y"], outputs="u")
    loop = control.interconnect([fr.to_control(model), integrator], inputs="r", outputs="y")
    response = control.input_output_response(loop, np.arange(300) * model.dt, wanted, [steady.state, steady.u])
    assert_same_outputs(model, response.outputs[-1:], np.array([wanted]), 1e-4)
