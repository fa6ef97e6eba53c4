"""Every way to run a model, for each kind of model, from small to large. Prints nanoseconds for each sample."""

import argparse
import ctypes
import tempfile
from pathlib import Path

import numpy as np
from common import best_time, header, rmse, row, timed
from workloads import command, process, record, write_csv

import freerun as fr

KINDS = {
    "linear": (fr.NARX(4, 4, ()), 1),
    "NARX": (fr.NARX(4, 4, (16,)), 1),
    "NARMAX": (fr.NARX(4, 4, (16,), e_lags=2), 1),
    "state space": (None, 1),
    "ensemble of 4": (fr.NARX(2, 2, (6,)), 4),
}

LOOP = """#include "plant.c"
void loop(double *state, const double *u, double *y, long steps, long width) {
    for (long k = 0; k < steps; k++) plant_step(state, u + k * width, y + k * width);
}
"""


def exported(model, data, folder):
    """The exported C over the whole record, as a call."""
    fr.export(model, folder / "plant.c")
    (folder / "loop.c").write_text(LOOP)
    library = tempfile.mkstemp(".so", dir=folder)[1]
    process("cc", "-O3", "-march=native", "-shared", "-fPIC", "-o", library, folder / "loop.c", "-lm")
    loop, arrays = ctypes.CDLL(library).loop, (model.initial_state(data[:50]), data.u, np.empty(data.y.shape))
    return lambda: loop(*(ctypes.c_void_p(a.ctypes.data) for a in arrays), *map(ctypes.c_long, data.y.shape))


def calls(model, data, csv, folder):
    runs, saved = data.u.reshape(-1, 20 if len(data) < 1000 else 500, len(data.inputs)), folder / "model.json"
    fr.save(model, saved)
    return [
        lambda: model.simulate(data),
        lambda: model.predict(data),
        lambda: model.predict(data, 10),
        lambda: model.simulate_many(data[:50], runs),
        exported(model, data, folder),
        lambda: fr.validate(model, data),
        lambda: command("simulate", saved, csv, "-o", folder / "out.csv", "--force"),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", default="500,100000,10000000")
    parser.add_argument("--channels", default="1,10")
    parser.add_argument("--kinds", default=",".join(KINDS))
    parser.add_argument("--most-values", type=float, default=1e7, help="samples times outputs; 1e8 takes 12 GB")
    arguments = parser.parse_args()
    fits = []
    header(
        "model",
        "channels",
        "samples",
        "`simulate`",
        "`predict`",
        "horizon 10",
        "`simulate_many`",
        "C",
        "`validate`",
        "command",
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for channels in map(int, arguments.channels.split(",")):
            sizes = [n for n in map(int, arguments.samples.split(",")) if n * channels <= arguments.most_values]
            records = {n: record(n, channels, seed=1) for n in sizes}
            files = {n: write_csv(data, folder / f"{n}.csv") for n, data in records.items()}
            train, test = record(10_000, channels), record(2000, channels, seed=2)
            for kind in arguments.kinds.split(","):
                structure, members = KINDS[kind]
                structure = structure or fr.StateSpace(3 * channels, (16,))
                model, seconds = timed(lambda s=structure, n=members, t=train: fr.fit(t, s, ensemble=n))
                errors = (f"{np.mean(rmse(m, test, 50) / test.y.std(axis=0)):.1%}" for m in (model, model.baseline))
                fits.append((kind, channels, model.n_parameters, f"{seconds:.2g}", *errors))
                for n, data in records.items():
                    times = [
                        best_time(call, 1 if n * channels > 10**5 else 3)
                        for call in calls(model, data, files[n], folder)
                    ]
                    row(kind, channels, f"{n:,}", *(f"{time / n * 1e9:,.0f}" for time in times))
    header("model", "channels", "weights", "seconds to fit 10,000 samples", "error", "linear model's")
    for cells in fits:
        row(*cells)


if __name__ == "__main__":
    main()
