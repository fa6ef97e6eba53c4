"""`fr.fit(train, seed=s)` on measured data sets, with no setting for any of them. Prints a Markdown table."""

import argparse
import json
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from common import coverage, header, is_bounded, load_set, rmse, row, timed

import freerun as fr

# Sets with a published record are scored in their own unit, test file by test file.
IN_UNITS = {
    "wiener_hammerstein": (1e3, "mV", ["test"]),
    "silverbox": (1e3, "mV", ["test_multisine", "test_arrow_full", "test_arrow_no_extrapolation"]),
    "cascaded_tanks": (1, "V", ["test"]),
    "emps": (1e3, "mm", ["test"]),
    "ced": (1, "low / high", ["test_low", "test_high"]),
}
# The others are scored by RMSE over the test output's spread, and compared with this figure for least-squares ARX.
LINEAR_ARX = {
    "steering_mirror": 0.057,
    "hydraulic_actuator": 0.592,
    "buck_converter": 0.445,
    "hair_dryer": 0.145,
    "winding": 0.266,
    "glass_furnace": 0.512,
    "cstr": 0.122,
    "tclab": 0.387,
}


def scores(name, model, tests, warmup):
    if name in IN_UNITS:
        factor, _, files = IN_UNITS[name]
        return [factor * rmse(model, tests[file], warmup).mean() for file in files]
    return [np.mean([rmse(model, test, warmup) / test.y.std(axis=0) for test in tests.values()])]


def figures(values):
    return " / ".join(f"{value:#.3g}" for value in values)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with sets.json and a folder for each set")
    parser.add_argument("--sets", help="names, separated by commas; by default all")
    parser.add_argument("--seeds", type=int, default=5, help="how many")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--n-jobs", type=int)
    parser.add_argument("--models", type=Path, help="a folder to keep the models in, for speed.py")
    parser.add_argument("--effort", default="normal")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", fr.FreerunWarning)

    ratios = []
    header("set", "median", "worst seed", "over linear ARX", "members", "seconds", "bounded", "coverage at 1 / 10")
    for name in arguments.sets.split(",") if arguments.sets else json.loads((arguments.data / "sets.json").read_text()):
        train, tests, warmup = load_set(arguments.data, name)
        fit = partial(fr.fit, train, effort=arguments.effort, n_jobs=arguments.n_jobs)
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        models, seconds = zip(*(timed(partial(fit, seed=seed)) for seed in seeds), strict=True)
        for seed, model in zip(seeds, models, strict=True) if arguments.models else ():
            fr.save(model, arguments.models / f"{name}-{seed}.json")
        errors = np.array([scores(name, model, tests, warmup) for model in models])
        ratios += [np.median(errors) / LINEAR_ARX[name]] if name in LINEAR_ARX else []
        stable = [model for model in models if not model.integrating]
        covered = np.median(
            [[coverage(model, list(tests.values()), h, warmup) for h in (1, 10)] for model in models], 0
        )
        row(
            f"{name}, {IN_UNITS[name][1]}" if name in IN_UNITS else name,
            figures(np.median(errors, axis=0)),
            figures(errors.max(axis=0)),
            f"{ratios[-1]:.2f}" if name in LINEAR_ARX else "",
            f"{np.median([len(model.members) for model in models]):.0f}",
            f"{np.median(seconds):.0f}",
            f"{sum(is_bounded(model, train) for model in stable)} of {len(stable)}",
            " / ".join(f"{fraction:.0%}" for fraction in covered),
        )
    if ratios:
        print(f"\nGeometric mean over linear ARX: {np.exp(np.mean(np.log(ratios))):.2f}")


if __name__ == "__main__":
    main()
