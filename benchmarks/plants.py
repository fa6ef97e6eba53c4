"""`fr.fit(train)` on the built-in simulated plants, short and long, with sensor and with process noise."""

import argparse
import warnings

import numpy as np
from common import coverage, header, is_bounded, rmse, row

import freerun as fr

NOISES = {"sensor": {"sensor_noise": 0.1}, "process": {"sensor_noise": 0.01, "process_noise": 0.2}}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", default=",".join(fr.plants.NAMES))
    parser.add_argument("--samples", default="500,4000")
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--n-jobs", type=int)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", fr.FreerunWarning)

    header("plant", "samples", "noise", "error", "linear model's", "kind", "bounded", "coverage at 1 / 10 / 100")
    for name in arguments.plants.split(","):
        plant = fr.plants.get(name)
        clean = plant.record(3000, arguments.seed + 1, sensor_noise=0)
        for samples in map(int, arguments.samples.split(",")):
            for label, noise in NOISES.items():
                train = plant.record(samples, arguments.seed, **noise)
                model = fr.fit(train, seed=arguments.seed, effort=arguments.effort, n_jobs=arguments.n_jobs)
                fresh = [plant.record(samples, arguments.seed + 2 + n, **noise) for n in range(-(-20_000 // samples))]
                kind = "network" if any(member.wiring.hidden for member in model.members) else "linear"
                row(
                    name,
                    samples,
                    label,
                    *(f"{np.mean(rmse(m, clean, 50) / clean.y.std(axis=0)):.1%}" for m in (model, model.baseline)),
                    kind if len(model.members) == 1 else f"{len(model.members)} × {kind}",
                    "integrating" if model.integrating else "yes" if is_bounded(model, train) else "NO",
                    " / ".join(f"{coverage(model, fresh, horizon, 50):.0%}" for horizon in (1, 10, 100)),
                )


if __name__ == "__main__":
    main()
