"""The controller's speed and optimality, and the gain margins of reduced linear models.

    python benchmarks/control.py FOLDER [--peers PATH] [--only reference optimality sizes margins]

FOLDER keeps the fitted models, as for control_plants.py. PATH holds the reference problem (mpc_problem.py) and
its driver for CasADi (mpc_casadi.py); without it that comparison is left out. Needs the `dev` extra.
"""

import argparse
import json
import subprocess
import sys
import time
import warnings
from contextlib import redirect_stdout
from importlib import import_module
from io import StringIO
from pathlib import Path

import daqp
import numpy as np
from common import header, row
from control_plants import fitted
from scipy.optimize import brentq

import freerun as fr
from freerun.models.operating import operating_state

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from known_equations import PENDULUM, pendulum, tangled_model
from random_models import KINDS, model_of, random_model
from reference_control import both_costs, ipopt_planner

TURNS = 5
SEEDS = range(100, 110)
IPOPT_EVERY = 10  # samples: IPOPT solves this share of the steps, each from the controller's previous plan


def reference(peers):
    """The lowest mean and worst step of several turns. Each figure includes the driver's own calls to the clock."""
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(peers))
    problem = import_module("mpc_problem")
    layers = [(problem.W1, problem.b1), ([problem.w2], [problem.b2])]
    model = fr.Model.from_weights(fr.NARX(4, 4, (16,), bypass=False), layers)

    def own():
        mpc = fr.MPC(model, 20, u_bounds=(-1, 1), rate=0.2, weights=1.0, move_weights=0.1)
        mpc.start(fr.Record(np.zeros(4), np.zeros(4)))
        with redirect_stdout(StringIO()) as printed:
            problem.run("freerun", lambda x, setpoint: (mpc.step(x[0], setpoint)[0] - x[4], True))
        return printed.getvalue()

    def peer():
        command = [sys.executable, "-B", peers / "mpc_casadi.py", "sqp", "jit"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    runs = [[json.loads(run().splitlines()[-1]) for run in (own, peer)] for _ in range(TURNS)]
    header("reference problem", "cost", "largest violation", "mean step, µs", "worst step, µs")
    for turns in zip(*runs, strict=True):
        mean, worst = (1e3 * min(turn[key] for turn in turns) for key in ("cpu_mean_ms", "cpu_worst_ms"))
        row(turns[0]["peer"], turns[0]["cost"], turns[0]["violation"], f"{mean:.1f}", f"{worst:.0f}")


def random_pendulum(seed):
    random = np.random.default_rng(seed)
    parameters = {name: value * random.uniform(0.5, 2) for name, value in PENDULUM.items()}
    return fr.Model.from_equations(fr.ODE(pendulum, ["angle", "speed"], parameters, {"angle": "angle"}), 0.1)


EQUATIONS = {"equations": random_pendulum, "equations with jumps": lambda seed: tangled_model(seed=seed)}


def optimality():
    header("kind", "plans", "converged", "within 0.01% of IPOPT's cost", "lower", "higher", "largest ratio")
    for kind in (*KINDS, *EQUATIONS):
        models = {seed: EQUATIONS[kind](seed) if kind in EQUATIONS else random_model(kind, seed) for seed in SEEDS}
        results = [both_costs(model, seed, horizon=12) for seed, model in models.items() if len(model.inputs)]
        if results:
            ratios = np.array([plan.cost / cost for plan, cost in results])
            counts = (abs(ratios - 1) <= 1e-4).sum(), (ratios < 1 - 1e-4).sum(), (ratios > 1 + 1e-4).sum()
            row(kind, len(results), sum(plan.converged for plan, _ in results), *counts, f"{ratios.max():.4f}")


def sizes(folder):
    large = model_of([fr.NARX(2, 2, (16,))], n_inputs=4, n_outputs=4, seed=100)
    offset, scale = large.scaling[:, :4]
    controllers = {
        "4 x 4, 50 free moves": fr.MPC(large, 50, u_bounds=(offset - scale, offset + scale), rate=scale / 5),
        "tanks, default model and settings": fr.MPC(fitted(folder, "tanks", "clean", 100)),
    }
    header("case", "median step, ms", "mean", "worst", "IPOPT's mean", "one QP by DAQP")
    for name, mpc in controllers.items():
        steps, by_ipopt, by_daqp = timed_loop(mpc)
        times = np.median(steps), np.mean(steps), max(steps), np.mean(by_ipopt), np.mean(by_daqp)
        row(name, *(f"{1e3 * seconds:.3g}" for seconds in times))


def cpu_time(call, *arguments):
    start = time.thread_time()
    return call(*arguments), time.thread_time() - start


def timed_loop(mpc):
    """Ten set points, each the steady state of inputs up to a tenth beyond their bounds."""
    model, (low, high), random = mpc.model.plant, mpc.settings.u_bounds, np.random.default_rng(100)
    u, ipopt, times = (low + high) / 2, ipopt_planner(model, mpc.settings), ([], [], [])
    stepper, starts = model.stepper(model.steady_state(u).state), np.cumsum([0, *mpc.settings.moves[:-1]])
    mpc.step(y := model.steady_state(u).y, y, applied=u)
    for _ in range(10):
        held = low + (high - low) * random.uniform(-0.05, 1.05, len(u))
        wanted = model.simulate_many(stepper.state, np.tile(held, (1, 1000, 1)))[0, -1]
        for k in range(mpc.horizon):
            state, guess = stepper.state, mpc.plan.u[starts]
            if k % IPOPT_EVERY == 0:
                times[1].append(cpu_time(ipopt, state, u, wanted, guess)[1])
            u, seconds = cpu_time(mpc.step, model.stepper(state).step(u), wanted)
            times[0].append(seconds)
            times[2].append(cpu_time(daqp.solve, *last_qp(mpc))[1])
            stepper.step(u)
    return times


def last_qp(mpc):
    """The quadratic programme that ended the last step, as DAQP takes it. Each step solves at least one."""
    work, settings = mpc._work, mpc.settings
    size, n_moved, rows = work.objective.size, len(settings.moved), work.objective.row_weights
    jacobian = work.prediction.jacobian[: len(rows) * work.prediction.width].reshape(len(rows), -1)[:, :size]
    changes = np.eye(size) - np.eye(size, k=-n_moved)
    hessian = jacobian.T * rows @ jacobian + changes.T * np.resize(settings.move_weights, size) @ changes
    kept = np.r_[:size, size + n_moved : 2 * size]
    bounds = (side[kept].clip(-1e30, 1e30) for side in (work.qp.upper, work.qp.lower))
    return hessian, work.search.gradient[:size].copy(), changes[n_moved:], *bounds


def margins(folder):
    sys.path.remove(str(Path(__file__).resolve().parent))  # or this file would stand in for python-control
    control = import_module("control")
    header("plant", "states", "order", "gain margins by python-control", "from the full response", "largest error")
    for name in fr.plants.NAMES:
        model = fitted(folder, name, "clean", 100).plant
        linear = model.linear()
        full, system = model.linearize(operating_state(model, linear.u), linear.u), linear.to_control()
        found, true = [], []
        for (channel, output), gain in zip(np.ndindex(linear.D.T.shape), model.gains().gain, strict=True):
            margin = full_margin(full, output, channel, np.sign(gain))
            if margin is not None:
                loop = np.sign(gain) * system[output, channel]
                found.append(min(control.stability_margins(loop, returnall=True)[0], default=np.inf))
                true.append(margin)
        listed = (", ".join(f"{margin:.4g}" for margin in each) or "none" for each in (found, true))
        row(name, len(full.B), linear.order, *listed, f"{np.abs(np.divide(found, true) - 1).max(initial=0):.1%}")


def full_margin(full, output, channel, sign):
    """The least gain margin below Nyquist's frequency, or None if the phase never reaches 180 degrees there."""

    def response(angle):
        states = np.linalg.solve(np.exp(1j * angle) * np.eye(len(full.A)) - full.A, full.B[:, channel])
        return sign * (full.C[output] @ states + full.D[output, channel])

    angles = np.geomspace(1e-3, np.pi - 1e-3, 2000)
    crossed = np.flatnonzero(np.diff(np.sign([response(angle).imag for angle in angles])))
    values = [response(brentq(lambda angle: response(angle).imag, *angles[at : at + 2])).real for at in crossed]
    return min((-1 / value for value in values if value < 0), default=None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--only", nargs="+", default=["reference", "optimality", "sizes", "margins"])
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    warnings.simplefilter("ignore")
    if "reference" in arguments.only and arguments.peers:
        reference(arguments.peers.resolve())
    if "optimality" in arguments.only:
        optimality()
    if "sizes" in arguments.only:
        sizes(arguments.folder)
    if "margins" in arguments.only:
        margins(arguments.folder)


if __name__ == "__main__":
    main()
