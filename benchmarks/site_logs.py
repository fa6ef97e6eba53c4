"""`fr.fit(log)` on each simulated plant as a working site would log it, against the plant's true response."""

import argparse
import warnings

import numpy as np
from common import header, row
from conditions import CONDITIONS, site_log, true_error

import freerun as fr


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", default=",".join(fr.plants.NAMES))
    parser.add_argument("--conditions", default=",".join(name for name in CONDITIONS if name != "loop_fixed"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--n-jobs", type=int)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", fr.FreerunWarning)

    conditions, errors = arguments.conditions.split(","), []
    header("plant", *conditions)
    for name in arguments.plants.split(","):
        logs = (site_log(name, condition, arguments.seed) for condition in conditions)
        scores = [true_error(fr.fit(log, seed=arguments.seed, n_jobs=arguments.n_jobs), name) for log in logs]
        errors.append([error for error, _ in scores])
        row(name, *(f"{error:.1%} ({gain:.2f})" for error, gain in scores))
    row("median", *(f"{error:.1%}" for error in np.median(errors, axis=0)))


if __name__ == "__main__":
    main()
