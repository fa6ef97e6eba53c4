"""The default fit and then the default controller, on each of `fr.plants`; and how often the gains' intervals hold.

    python benchmarks/control_plants.py FOLDER [--seeds 100 101] [--conditions clean loop]

Models are kept in FOLDER, and are fitted only if they are not there yet.
"""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import header, row
from conditions import NOISE, output_spread, site_log

import freerun as fr

GAIN = 0.85  # of the controlled plant's inputs, against those of the logged one
LOAD = 0.05  # of the inputs' range
STAGE = 600  # samples; the last half of each is scored
SHARES = (0.35, 0.7, 0.7)  # of the inputs' range, whose steady states are the set points; the last meets the load
POINTS = (0.3, 0.5, 0.7)  # of the inputs' range, at which gains are checked


def fitted(folder, name, condition, seed):
    path = folder / f"{name}_{condition}_{seed}.json"
    if not path.exists():
        fr.save(fr.fit(site_log(name, condition, seed, 2000), n_jobs=1), path)
    return fr.load(path)


def level(plant, share):
    return np.full(len(plant.inputs), plant.input_range[0] + share * np.ptp(plant.input_range))


def final_outputs(plant, u):
    """The outputs after a long time under `u`, and their slopes."""
    y = plant.simulate(np.tile(u, (1500, 1)))
    return y[-1], y[-1] - y[-2]


def closed_loop(model, name, seed):
    plant = fr.plants.get(name)
    weaker = replace(plant, advance=lambda x, u: plant.advance(x, [GAIN * value for value in u]))
    if name == "integrator":
        levels = [np.quantile(model.training.output_range, share, axis=0) for share in SHARES]
    else:
        levels = [final_outputs(weaker, level(plant, share))[0] for share in SHARES]
    load = np.repeat([0, 0, -LOAD * np.ptp(plant.input_range)], STAGE)[:, None] * np.ones(len(plant.inputs))
    noise = NOISE * output_spread(name)
    return fr.MPC(model).simulate(np.repeat(levels, STAGE, axis=0), weaker, load=load, noise=noise, seed=seed)


def control_scores(loop, name):
    """The worst stage's offset and scatter, over the sensor's noise; and the inputs' scatter, of their range."""

    def ends(values):
        return values.reshape(len(SHARES), STAGE, -1)[:, STAGE // 2 :]

    errors = ends(loop.y - loop.setpoints) / (NOISE * output_spread(name))
    activity = ends(loop.u).std(axis=1).max() / np.ptp(fr.plants.get(name).input_range)
    return np.abs(errors.mean(axis=1)).max(), errors.std(axis=1).max(), activity


def ends_at_a_bound(loop):
    """The default bounds are the training range, which need not hold the input that a set point takes."""
    return bool(np.isclose(loop.u[STAGE - 1 :: STAGE, None], loop.settings.u_bounds).any())


def gain_hits(model, name):
    """For each gain at each point, whether its interval holds the truth."""
    plant, hits = fr.plants.get(name), []
    for share in POINTS:
        u, which = level(plant, share), int(name == "integrator")
        moves = 1e-3 * np.eye(len(u))
        truth = [final_outputs(plant, u + move)[which] - final_outputs(plant, u - move)[which] for move in moves]
        truth = np.ravel(truth) / 2e-3
        try:
            table = model.gains(u)
            hits += ((table.low <= truth) & (truth <= table.high)).tolist()
        except fr.FreerunError:
            hits += [False] * len(truth)
    return hits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100])
    parser.add_argument("--conditions", nargs="+", default=["clean", "loop"])
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    warnings.simplefilter("ignore", fr.FreerunWarning)
    for condition in arguments.conditions:
        header(f"{condition} log", "offset / noise", "scatter / noise", "input scatter", "gains in their interval")
        all_hits = []
        for name in fr.plants.NAMES:
            models = {seed: fitted(arguments.folder, name, condition, seed) for seed in arguments.seeds}
            loops = [closed_loop(model, name, seed) for seed, model in models.items()]
            scores = [control_scores(loop, name) for loop in loops]
            label = f"{name} (an input ends at its bound)" if any(map(ends_at_a_bound, loops)) else name
            hits = [hit for model in models.values() for hit in gain_hits(model, name)]
            offset, scatter, activity = np.max(scores, axis=0)
            row(label, f"{offset:.2f}", f"{scatter:.2f}", f"{activity:.1%}", f"{sum(hits)} of {len(hits)}")
            all_hits += hits
        row("all", "", "", "", f"{np.mean(all_hits):.0%}")


if __name__ == "__main__":
    main()
