"""The verdict on right and wrong models, when the test log comes from a working site.

python benchmarks/verdicts.py [--seeds 2] [--first-seed 300]

The right model is fitted to a clean log. The wrong ones are the same with their response scaled.
"""

import argparse
from collections import Counter
from dataclasses import replace

import msgspec
import numpy as np
from common import header, row
from conditions import CONDITIONS, site_log

import freerun as fr

GAINS = (1.0, 0.5, 2.0, -1.0)
VERDICTS = ("pass", "caution", "failure")


def with_gain(model, gain):
    """The outputs are scaled about their mean. Intervals and the baseline would give that away, so they are dropped."""
    scaling = np.array(model.scaling)
    scaling[1, len(model.inputs) :] *= gain
    training = msgspec.structs.replace(model.training, calibration=None)
    return replace(model, scaling=scaling, baseline=None, training=training)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--first-seed", type=int, default=300)
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    models = {name: fr.fit(site_log(name, "clean", seeds.stop), effort="quick", n_jobs=1) for name in fr.plants.NAMES}
    header("test log (pass / caution / failure)", "right model", *(f"gain × {gain:g}" for gain in GAINS[1:]))
    for condition in CONDITIONS:
        logs = [(model, site_log(name, condition, seed)) for name, model in models.items() for seed in seeds]
        cells = []
        for gain in GAINS:
            counts = Counter(fr.validate(m if gain == 1 else with_gain(m, gain), log).verdict for m, log in logs)
            cells.append(" / ".join(str(counts[verdict]) for verdict in VERDICTS))
        row(condition, *cells)
