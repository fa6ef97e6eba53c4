"""Speed and memory, as ratios within one run. Use an idle machine. Prints a Markdown table."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from common import best_of_turns, best_time, best_times, header, load_set, rmse, row, timed
from scipy.linalg.blas import dsyrk
from workloads import REFERENCE, command, process, record, write_csv

import freerun as fr
from freerun.models.structures import wire
from freerun.optim.normal_equations import NormalEquations
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Task
from freerun.training.estimation.networks.initialise import NetworkRecipe
from freerun.training.estimation.objectives import simulation_error
from freerun.training.runtime.workers import one_blas_thread


def compare(what, ours, against, theirs, unit, faster=False):
    ratio = f"{theirs / ours:.3g} times as fast" if faster else f"{ours / theirs:.3g} times"
    row(what, f"{ours:.3g} {unit}", f"{against}: {theirs:.3g} {unit}", ratio)


def peers(arguments, folder):
    """Each driver takes a data set and seconds of training, and prints one line of JSON."""
    pythons = dict(pair.split("=", 1) for pair in arguments.python)

    def driver(name, data_set, seconds):
        path = os.pathsep.join([str(Path(pythons[name]).parent), os.environ["PATH"]])
        call = [
            pythons[name],
            arguments.peers.resolve() / f"{name}.py",
            arguments.data.resolve() / data_set,
            str(seconds),
        ]
        output = subprocess.run(call, check=True, capture_output=True, cwd=folder, env=os.environ | {"PATH": path})
        return json.loads(output.stdout.splitlines()[-1])

    train, tests, warmup = load_set(arguments.data, "wiener_hammerstein")
    test, short = tests["test"], train[0][:2000]
    fr.fit(short, REFERENCE, max_iterations=2)
    model = fr.fit(short, REFERENCE)

    def iteration(n_jobs):
        return timed(lambda: fr.fit(short, REFERENCE, n_jobs=n_jobs))[1] / model.summary.iterations

    def peer(name, figure):
        return lambda: driver(name, "wiener_hammerstein", 1)[figure]

    def simulation():
        return best_time(lambda: model.simulate(test), 7) / len(test) * 1e9

    if "pyrenn" in pythons:
        measures = lambda: iteration(None), lambda: iteration(1), peer("pyrenn", "lm_iteration_s")
        default, alone, theirs = 1e3 * best_of_turns(*measures, turns=3)
        compare("a training iteration", default, "pyrenn", theirs, "ms", True)
        compare("the same with `n_jobs=1`", alone, "pyrenn", theirs, "ms", True)
    for name, label in (("tsfast", "tsfast, float32 C++"), ("jax_sysid", "jax-sysid, jit")):
        if name in pythons:
            ours, theirs = best_of_turns(simulation, peer(name, "sim_ns_per_sample"), turns=3)
            compare("`simulate`, a sample", ours, label, theirs, "ns", True)
    if "jax_sysid" in pythons:
        theirs = driver("jax_sysid", "wiener_hammerstein", 60)
        for iterations in (10, 15, 20, 30, 50, 80, None):
            fitted, seconds = timed(lambda n=iterations: fr.fit(train, fr.StateSpace(6, (12,)), max_iterations=n))
            if (error := rmse(fitted, test, warmup)[0]) <= theirs["rmse"]["test.csv"]:
                break
        against = f"jax-sysid, to {1e3 * theirs['rmse']['test.csv']:.3g} mV"
        compare(f"Wiener-Hammerstein, given, to {1e3 * error:.3g} mV", seconds, against, theirs["fit_s"], "s", True)
        theirs, (train, tests, warmup) = driver("jax_sysid", "silverbox", 60), load_set(arguments.data, "silverbox")
        fitted, seconds = timed(lambda: fr.fit(train, fr.NARX(3, [0, 1, 2, 3], (10,))))
        names = "test_multisine", "test_arrow_full"
        ours = " / ".join(f"{1e3 * rmse(fitted, tests[name], warmup)[0]:.3f}" for name in names)
        against = "jax-sysid, to " + " / ".join(f"{1e3 * theirs['rmse'][name + '.csv']:.3f}" for name in names)
        compare(f"Silverbox, given, to {ours} mV", seconds, f"{against} mV", theirs["fit_s"], "s", True)


def blas(arguments, folder):
    """With every row in J'J, as on a short log; a long one samples them and is cheaper."""
    data = Dataset.of(record(20_000))
    for structure in (fr.NARX(4, 4, (16,)), fr.NARX(8, 8, (32,)), fr.StateSpace(4, (12,)), fr.StateSpace(6, (24,))):
        recipe, task = NetworkRecipe(wire(structure, data.inputs, data.outputs)), Task(None, 0)
        objective = simulation_error(recipe.begin(data, task), data, task, None)
        objective.curvature_weights, x = np.empty(0), objective.start + 1e-4
        residuals = objective.residuals(x)
        jacobian = np.asfortranarray(np.random.default_rng(0).normal(size=(objective.n_shared, len(residuals))))
        with one_blas_thread:
            ours, bare = best_times(partial(NormalEquations, objective, x, residuals), partial(dsyrk, 1.0, jacobian))
        what = f"Jacobian and normal equations, {type(structure).__name__}, {objective.n_shared} weights"
        compare(what, ours * 1e3, "`syrk`", bare * 1e3, "ms")


def running(arguments, folder):
    data = record(1_000_000)
    model, inputs = fr.fit(data[:2000], REFERENCE), data.u.reshape(1000, 1000, 1)
    single, many = 1e3 * best_times(lambda: model.simulate(data), lambda: model.simulate_many(data[:50], inputs))
    compare("`simulate_many`, a sample", many, "`simulate`", single, "ns", True)
    for horizon in (1, 10, 100):
        each = best_time(lambda h=horizon: model.predict(data, h), 2) * 1e3 / horizon
        compare(f"`predict` at horizon {horizon}, a sample and step", each, "`simulate`", single, "ns")
    stepper, u, y = model.stepper(data[:50]), data.u[50], data.y[50]
    for what, call in (("`step(u)`", lambda: stepper.step(u)), ("`step(u, y)`", lambda: stepper.step(u, y))):
        row(what, f"{best_time(lambda call=call: [call() for _ in range(10_000)]) * 100:.2g} µs", "", "")

    data.to_pandas().rename_axis("time").to_csv(folder / "full.csv")
    files = {
        "two columns of six decimals": write_csv(data, folder / "bare.csv"),
        "time, all digits": folder / "full.csv",
    }
    for label, path in files.items():
        pandas, ours, validation = best_times(
            partial(pd.read_csv, path),
            partial(fr.read, path),
            lambda: fr.validate(model, data).to_html(folder / "report.html"),
        )
        compare(f"`read`, a million rows: {label}", ours, "`pandas.read_csv`", pandas, "s")
        compare("`validate` with its page, on those", validation, "`pandas.read_csv`", pandas, "s")

    fr.save(model, folder / "model.json")
    small = write_csv(data[:500], folder / "small.csv")
    row("`freerun --help`", f"{best_time(lambda: command('--help')):.2g} s", "", "")
    imports, whole = best_times(
        lambda: process(sys.executable, "-c", "import numba, scipy, pandas"),
        lambda: command("simulate", folder / "model.json", small, "-o", folder / "out.csv"),
    )
    compare("`freerun simulate`, 500 rows", whole, "importing Numba, SciPy, pandas", imports, "s")


def defaults(arguments, folder):
    """The models that accuracy.py has kept, in units of the reference network's time."""
    data = record(100_000)
    reference = fr.fit(data[:2000], REFERENCE, max_iterations=2)
    for name in sorted({path.stem.rpartition("-")[0] for path in arguments.models.glob("*.json")}):
        own = fr.Record.join(load_set(arguments.data, name)[0])
        if len(own.inputs) == 1:
            long = fr.Record(*(np.resize(signals, (len(data), signals.shape[1])) for signals in (own.u, own.y)))
            runs = [partial(fr.load(path).simulate, long) for path in arguments.models.glob(f"{name}-*.json")]
            theirs, *ours = 1e9 / len(data) * best_times(partial(reference.simulate, data), *runs, turns=5)
            compare(f"the default model of {name}", np.median(ours), "the reference network", theirs, "ns")


def cores(arguments, folder):
    """Each fit has a process of its own, so the workers' start is part of the time."""
    code = (
        "import sys, time, freerun as fr; from workloads import REFERENCE, record\n"
        "fr.fit(record(500), REFERENCE, max_iterations=2)\n"
        "data, start = record(int(sys.argv[1])), time.perf_counter()\n"
        "fr.fit(data, effort=sys.argv[2], n_jobs=int(sys.argv[3])); print(time.perf_counter() - start)"
    )

    def seconds(*settings):
        return float(
            subprocess.check_output([sys.executable, "-c", code, *map(str, settings)], cwd=Path(__file__).parent)
        )

    for samples, effort in ((2000, "normal"), (100_000, "normal"), (100_000, "quick")):
        one, two = best_of_turns(*(partial(seconds, samples, effort, n_jobs) for n_jobs in (1, 2)), turns=2)
        compare(f"`{effort}` search on {samples:,} samples, two cores", two, "one core", one, "s", True)


def memory(arguments, folder):
    """Peak memory of a whole process and its workers, the record included."""
    for pieces, samples in ((1000, 100), (1, 1_000_000), (1, 10_000_000)):
        data = record(pieces * samples)
        np.save(folder / "signals.npy", np.hstack([data.u, data.y]))
        code = (
            f"import numpy as np, freerun as fr; signals = np.load({str(folder / 'signals.npy')!r})\n"
            f"fr.fit([fr.Record(*piece.T) for piece in np.split(signals, {pieces})])"
        )
        child, peak, start = psutil.Popen([sys.executable, "-c", code]), 0, time.perf_counter()
        while child.poll() is None:
            peak = max(peak, sum(p.memory_info().rss for p in [child, *child.children(recursive=True)]))
            time.sleep(0.05)
        if child.returncode:
            raise RuntimeError("the fit failed")
        what = f"peak memory of a search, {pieces:,} × {samples:,} samples, {time.perf_counter() - start:.0f} s"
        allowed = 6 * (data.u.nbytes + data.y.nbytes) / 1e6 + 500
        compare(what, peak / 1e9, "6 × data + 500 MB", allowed / 1e3, "GB")


def compiling(arguments, folder):
    code = (
        "import sys, freerun as fr; data = fr.plants.get().record(500)\n"
        "fr.fit(data, fr.NARX(2, 2, (int(sys.argv[1]),)), max_iterations=3).predict(data, 5)"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    for label, width in (("the first process after installation", 3), ("the next, with another shape", 11)):
        _, seconds = timed(
            lambda w=width: subprocess.run([sys.executable, "-c", code, str(w)], env=environment, check=True)
        )
        row(f"a small fit in {label}", f"{seconds:.2g} s", "", "")


PARTS = {part.__name__: part for part in (peers, blas, running, defaults, cores, compiling, memory)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default=",".join(PARTS))
    parser.add_argument("--data", type=Path, help="the folder of measured sets, for the peers")
    parser.add_argument("--peers", type=Path, help="the folder of the peers' drivers; without it they are left out")
    parser.add_argument("--python", action="append", default=[], metavar="DRIVER=PYTHON", help="a peer's interpreter")
    parser.add_argument("--models", type=Path, help="the folder of accuracy.py's models; without it they are left out")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", fr.FreerunWarning)
    header("what", "freerun", "against", "ratio")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.parts.split(","):
            if {"peers": arguments.peers, "defaults": arguments.models}.get(name, True):
                PARTS[name](arguments, Path(folder))


if __name__ == "__main__":
    main()
