"""The controller's problem as the manual states it, solved by IPOPT on the CasADi export."""

import casadi
import numpy as np
from random_models import random_record

import freerun as fr
from freerun.models.ensemble import plant_state


def ipopt_planner(model, settings):
    """A function of (state, last inputs, set points, first guess) that gives the planned inputs and their cost."""
    step, n_inputs = fr.to_casadi(model), len(model.inputs)
    offset, scale = model.scaling[:, :n_inputs]
    unknowns = casadi.MX.sym("u", n_inputs, len(settings.moves))
    start, last = casadi.MX.sym("state", model.program.state_size), casadi.MX.sym("last", n_inputs)
    wanted = casadi.MX.sym("wanted", len(model.outputs))
    moves = [offset + scale * column for column in casadi.horzsplit(unknowns)]
    inputs = [move for move, count in zip(moves, settings.moves, strict=True) for _ in range(count)]
    changes = casadi.diff(casadi.horzcat(last, *moves), 1, 1)
    state, cost = step(start, inputs[0])[0], casadi.sum2(settings.move_weights[None] @ changes**2)
    for u in [*inputs[1:], inputs[-1]]:
        state, y = step(state, u)
        cost += casadi.dot(settings.weights, (y - wanted) ** 2)
    problem = {"x": casadi.vec(unknowns), "p": casadi.vertcat(start, last, wanted), "f": cost, "g": casadi.vec(changes)}
    options = {"print_level": 0, "sb": "yes", "tol": 1e-9, "bound_relax_factor": 0, "mu_init": 1e-4}
    solver = casadi.nlpsol("plan", "ipopt", problem, {"print_time": False, "ipopt": options})
    lower, upper = np.tile((settings.u_bounds - offset) / scale, len(moves))
    rates = np.tile(settings.rate, len(moves))

    def plan(state, last, setpoints, guess):
        first = np.broadcast_to((guess - offset) / scale, (len(moves), n_inputs)).ravel()
        found = solver(x0=first, p=np.r_[state, last, setpoints], lbx=lower, ubx=upper, lbg=-rates, ubg=rates)
        return offset + scale * found["x"].full().reshape(-1, n_inputs), float(found["f"])

    return plan


def both_costs(model, seed, horizon=8):
    """The controller's first plan and IPOPT's cost. Without a new measurement, both start from the model's state."""
    random, history = np.random.default_rng(seed), random_record(model, max(model.warmup, 1), seed)
    (offset, scale), (_, y_scale) = np.hsplit(model.scaling, [len(model.inputs)])
    history = history.replace(u=offset + scale * random.uniform(-1, 1, history.u.shape))
    mpc = fr.MPC(
        model, horizon, u_bounds=(offset - scale, offset + scale), rate=0.4 * scale, weights=y_scale**-2.0,
        move_weights=0.05 / scale**2,
    )  # fmt: skip
    mpc.start(history)
    state, last = model.initial_state(history), history.u[-1]
    y, own_state = model.stepper(state).step(last), plant_state(model, state)
    disturbance = y - model.plant.stepper(own_state).step(last)
    setpoints = y + 0.5 * y_scale * random.standard_normal(len(y))
    mpc.step(np.full(len(y), np.nan), setpoints)
    return mpc.plan, ipopt_planner(model.plant, mpc.settings)(own_state, last, setpoints - disturbance, last)[1]
