"""Fits of equations: their accuracy on measured and simulated plants, and their speed.

    python benchmarks/equations.py DATA_FOLDER [measured] [simulated] [speed] [sizes] [--seed N]

DATA_FOLDER holds benchmarks/ and physics/battery/.
"""

import argparse
import time
import tracemalloc
import warnings
from pathlib import Path
from types import SimpleNamespace

import equation_plants as plants
import numpy as np
from common import best_time, header, load_set, rmse, row, timed

import freerun as fr
from freerun.engine.segments import Segments
from freerun.equations.sensitivity import Columns, jacobian_blocks

PUBLISHED_EMPS = {"mass": 95.1, "viscous": 203.5, "coulomb": 20.4, "offset": -3.16}


def positive(guess):
    return fr.Parameter(guess, lower=0)


def emps(factors=(0.5, 0.5, 0.5), network=False, sign=np.sign):
    def equations(x, u, p):
        friction = p.viscous * x.speed + p.coulomb * sign(x.speed) + p.offset + (p.rest(x.speed) if network else 0)
        return {"y": x.speed, "speed": (35.15065188 * u.u - friction) / p.mass}

    guesses = {
        name: value * factor for (name, value), factor in zip(PUBLISHED_EMPS.items(), [*factors, 0], strict=True)
    }
    return fr.ODE(equations, ["y", "speed"], guesses | ({"rest": fr.Network()} if network else {}))


def tanks():
    def equations(x, u, p):
        spill = 0.25 * np.maximum(x.upper - 10, 0)
        return {
            "upper": p.k4 * u.u - p.k1 * np.sqrt(x.upper) - spill + p.first(x.upper, u.u),
            "y": p.k2 * np.sqrt(x.upper) - p.k3 * np.sqrt(x.y) + p.share * spill + p.second(x.upper, x.y),
        }

    parameters = {name: positive(0.05) for name in ("k1", "k2", "k3", "k4")} | {"share": fr.Parameter(0.5, 0, 1)}
    states = {"upper": fr.State(5, lower=0), "y": fr.State(lower=0, upper=10)}
    return fr.ODE(equations, states, parameters | {"first": fr.Network(), "second": fr.Network()})


def silverbox():
    def equations(x, u, p):
        return {"y": x.v, "v": p.gain * u.u - p.damping * x.v - p.stiffness * x.y - p.cubic * x.y**3 + p.offset}

    return fr.ODE(equations, ["y", "v"], {"gain": 1e5, "damping": 20, "stiffness": 1e5, "cubic": 1e5, "offset": 0})


def battery():
    def equations(x, u, p):
        return {"charge": u.u / (2.9 * 3600), "fast": (u.u - x.fast) / p.tau1, "slow": (u.u - x.slow) / p.tau2}

    def voltage(x, u, p):
        return {"y": p.open_circuit(x.charge) + p.r0(x.charge) * u.u + p.r1(x.charge) * x.fast + p.r2 * x.slow}

    states = {"charge": fr.State(initial=1), "fast": fr.State(initial=0), "slow": fr.State(initial=0)}
    networks = {"open_circuit": fr.Network((5,)), "r0": fr.Network((2,)), "r1": fr.Network((2,))}
    return fr.ODE(
        equations, states, {"tau1": positive(10), "tau2": positive(200), "r2": positive(0.01)} | networks, voltage
    )


def book(x, u, p):
    return {"x1": -((x.x1 + 2 * x.x2) ** 2) + u.u, "x2": 8.32 * x.x1 + p.rest(x.x1, x.x2)}


def book_log(seed):
    random = np.random.default_rng(seed)
    truth = SimpleNamespace(rest=lambda x1, x2: 8.322109 * np.sin(x1) + 1.135 * x2 - 8.32 * x1)
    u, x, y = np.repeat(random.uniform(2, 8, 50), random.integers(20, 60, 50))[:1000], {"x1": -0.15, "x2": 1.15}, []
    for value in u:
        y.append(x["x2"] + 0.01 * random.normal())
        x = plants.advanced(book, x, SimpleNamespace(u=value), truth, 0.025, 4)
    return fr.Record(u, y, 0.025)


def measured(folder, seeds, cases):
    header("case", "test RMSE: median", "range", "seconds a fit", "parameters of the first")

    def report(title, unit, fit, error):
        if cases and title.split(",")[0].split()[0].lower() not in cases:
            return
        models, seconds = zip(*(timed(lambda seed=seed: fit(seed)) for seed in seeds), strict=True)
        errors = unit * np.array([error(model, seed) for model, seed in zip(models, seeds, strict=True)])
        table = models[0].parameters["value"].items() if "black box" not in title else ()
        values = ", ".join(f"{name} {value:.4g}" for name, value in table)
        row(
            title,
            f"{np.median(errors):.4g}",
            f"{errors.min():.4g} to {errors.max():.4g}",
            f"{np.median(seconds):.1f}",
            values,
        )

    def on_set(title, name, unit, structure, test="test"):
        train, tests, warmup = load_set(folder / "benchmarks", name)
        report(
            title,
            unit,
            lambda seed: fr.fit(train, structure(seed), seed=seed),
            lambda m, _: rmse(m, tests[test], warmup)[0],
        )

    def off(seed):
        return 10 ** np.random.default_rng(seed).uniform(-1, 1, 3)

    for title, structure in (
        ("book, equations", fr.ODE(book, ["x1", "x2"], {"rest": fr.Network()}, {"y": "x2"})),
        ("book, black box", None),
    ):
        report(
            title,
            1,
            lambda seed, s=structure: fr.fit(book_log(seed), s, seed=seed),
            lambda m, seed: rmse(m, book_log(seed + 1000), 50)[0],
        )
    on_set("tanks, V", "cascaded_tanks", 1, lambda seed: tanks())
    on_set("EMPS, mm", "emps", 1e3, lambda seed: emps(off(seed)))
    on_set("EMPS with a network, mm", "emps", 1e3, lambda seed: emps(off(seed), network=True))
    on_set("Silverbox, mV", "silverbox", 1e3, lambda seed: silverbox(), "test_multisine")
    train, tests = (
        [fr.read(path, dt=1) for path in sorted(folder.glob(f"physics/battery/{part}*"))] for part in ("train", "test")
    )
    report(
        "battery, mV",
        1e3,
        lambda seed: fr.fit(train, battery(), seed=seed),
        lambda m, _: rmse(m, fr.Record.join(tests), 30)[0],
    )


def simulated(seeds):
    """A fit has found the truth if each parameter is within 5% or four standard errors of it, and within 25%."""
    header("plant", "loop", "found the truth", "95% intervals that cover it", "median error")
    totals = []
    for name, plant in plants.PLANTS.items():
        for loop in plants.loops(name):
            truth = np.array(list(plant.truth.values()))
            tables = [
                fr.fit(plants.log(name, loop, seed), plants.structure(name, seed), seed=seed).parameters
                for seed in seeds
            ]
            values, stds = np.moveaxis(tables, 2, 0)
            errors = np.abs(values - truth)
            found = (errors < np.maximum(0.05 * truth, 4 * stds).clip(max=0.25 * truth)).all(axis=1)
            totals.append([found.sum(), len(found), (errors < 1.96 * stds).sum(), errors.size])
            row(
                name,
                loop,
                "{} of {}".format(*totals[-1][:2]),
                "{} of {}".format(*totals[-1][2:]),
                f"{np.median(errors / truth):.2%}",
            )
    found, fits, covered, intervals = np.sum(totals, axis=0)
    row("all", "", f"{found} of {fits}", f"{covered / intervals:.1%}", "")


def speed(folder):
    (train,), _, _ = load_set(folder / "benchmarks", "emps")
    header("on EMPS", "seconds")

    def fresh(width):
        """Another constant makes another graph, so that no cache helps."""
        program = fr.Model.from_equations(emps(sign=lambda v: np.tanh(v / width)), train.dt).members[0].plant.program
        program.plan(tuple(program.integrator.first_number + np.arange(4)))
        return program

    row(
        "tracing and compiling, with derivatives",
        f"{min(timed(lambda n=n: fresh(1e-3 + n * 1e-9))[1] for n in range(5)):.3f}",
    )
    model, first = timed(lambda: fr.fit(train, emps(sign=lambda v: np.tanh(v / 1e-3))))
    member, segments = model.members[0].plant, Segments.free_run(0, len(train))
    program, state = type(member).compile([member], model.scaling), model.plant.rest(train.u[0], train.y[0])[None]
    columns = Columns((0, 1, 2, 3), np.ones(4), np.array([[4, 5]]), np.ones((1, 2)), np.ones(1), 6)

    def iteration():
        errors = (program.run(train.u, train.y, segments, state).y - train.y)[:, 0]
        (rows,) = jacobian_blocks(program, train.u, train.y, segments, state, columns, len(train) + 1)
        return np.linalg.solve(rows.T @ rows, rows.T @ errors)

    row("a Gauss-Newton iteration: a run, its Jacobian and the solve", f"{best_time(iteration, 20):.4f}")
    row("the whole fit, first in a process", f"{first:.2f}")
    row("the whole fit, again", f"{best_time(lambda: fr.fit(train, emps(sign=lambda v: np.tanh(v / 1e-3))), 2):.2f}")


def chain(x, u, p):
    """Twenty lags in a row, each with a network."""
    levels = [u.u, *(x[f"x{at}"] for at in range(20))]
    return {f"x{at}": p[f"k{at}"] * (levels[at] - levels[at + 1]) - p[f"n{at}"](levels[at + 1]) for at in range(20)}


def sizes():
    header("size", "seconds", "peak of Python's memory, MB", "test RMSE over the noise")

    def report(title, structure, log, noise):
        train = log(0)
        tracemalloc.start()
        started, model = time.perf_counter(), fr.fit(train, structure)
        seconds, peak = time.perf_counter() - started, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        row(title, f"{seconds:.1f}", round(peak / 1e6), f"{rmse(model, log(1)[:3000], 200).mean() / noise:.2f}")

    def logs(truth, rows, dt, noise):
        def log(seed):
            u = fr.signals.steps(rows, -2, 2, hold=(5, 60), seed=seed)
            y = fr.Model.from_equations(truth, dt).simulate(fr.Record(u), 0).y
            return fr.Record(u, y + noise * np.random.default_rng(seed).normal(size=y.shape), dt)

        return log

    truth = fr.ODE(plants.pendulum, ["angle", "speed"], plants.PLANTS["pendulum"].truth, {"y": "angle"})
    guessed = fr.ODE(plants.pendulum, ["angle", "speed"], {"gain": 8, "damping": 0.2, "gravity": 30}, {"y": "angle"})
    for rows in 10_000, 100_000, 1_000_000:
        report(f"pendulum, {rows:,} samples", guessed, logs(truth, rows, 0.05, 0.02), 0.02)
    states, outputs = [f"x{at}" for at in range(20)], {f"y{n + 1}": f"x{at}" for n, at in enumerate((4, 9, 14, 19))}
    known = {f"k{at}": 2.0 + at % 3 for at in range(20)} | {f"n{at}": lambda level: 0.05 * level**3 for at in range(20)}
    unknown = {f"k{at}": positive(2) for at in range(20)} | {f"n{at}": fr.Network((8,)) for at in range(20)}
    log = logs(fr.ODE(lambda x, u, p: chain(x, u, known), states, {}, outputs), 3000, 0.1, 0.01)
    report("20 states and 520 parameters, 3,000 samples", fr.ODE(chain, states, unknown, outputs), log, 0.01)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=["measured", "simulated", "speed", "sizes"])
    parser.add_argument("--seed", type=int, default=100, help="the first one")
    parser.add_argument("--count", type=int, default=5, help="of seeds")
    parser.add_argument("--cases", nargs="*", help="of the measured ones: book, tanks, emps, silverbox, battery")
    given = parser.parse_args()
    warnings.simplefilter("ignore", fr.FreerunWarning)
    seeds = range(given.seed, given.seed + given.count)
    parts = {"measured": lambda: measured(given.folder, seeds, given.cases), "simulated": lambda: simulated(seeds)}
    for part in given.parts:
        (parts | {"speed": lambda: speed(given.folder), "sizes": sizes})[part]()
