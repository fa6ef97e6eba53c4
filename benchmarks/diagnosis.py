"""How often the diagnosis of a log is right: feedback and glitches, on simulated plants and on measured data.

python benchmarks/diagnosis.py [DATA_FOLDER] [--seeds 3] [--first-seed 100]
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path

import numpy as np
from common import header, load_set, row
from conditions import CLOSED_LOOP, NOISE, OPEN_LOOP, output_spread, site_log
from scipy.signal import lfilter

import freerun as fr
from freerun.diagnosis.delays import dead_times
from freerun.diagnosis.feedback import find_feedback
from freerun.diagnosis.findings import log_findings
from freerun.diagnosis.glitches import find_glitches

LENGTHS = (500, 4000)
SIGNALS = ("steps", "binary", "multisine", "noisy multisine", "white", "coloured")
BLURS = ("logged every fifth sample", "measured input", "another sensor than the controller's")
FAULTS = ("one outlier", "3% outliers", "logger code", "dropouts to zero", "stuck sensor", "wild input")


def excitation(plant, signal, n, seed):
    channels, random = len(plant.inputs), np.random.default_rng([seed, 3])
    white = random.standard_normal((n, channels))
    if signal in ("steps", "binary"):
        u = fr.signals.steps(n, hold=plant.hold, channels=channels, seed=seed)
        u = np.sign(u) if signal == "binary" else u
    elif signal.endswith("multisine"):
        u = fr.signals.multisine(n, channels=channels, band=(0, 0.1), seed=seed)
    else:
        u = white if signal == "white" else lfilter([1], [1, -0.9], white, axis=0)
    return np.mean(plant.input_range) + np.ptp(plant.input_range) / 2 * u / abs(u).max()


def open_loop_log(name, signal, feedthrough, n, seed):
    """With sensor noise and an unlogged load. `feedthrough` is relative to the spreads of output and input."""
    plant, random = fr.plants.get(name), np.random.default_rng([seed, 4])
    u = excitation(plant, signal, n, seed)
    y = plant.simulate(u + 0.05 * u.std() * random.standard_normal(u.shape))
    y += y.std(axis=0) * (feedthrough * u[:, :1] / u[:, 0].std() + NOISE * random.standard_normal(y.shape))
    if signal.startswith("noisy"):  # the input is measured, not commanded
        u = u + 0.01 * u.std() * random.standard_normal(u.shape)
    return fr.Record(u, y)


def abrupt_log(n, seed):
    """Of a random network with two inputs and two outputs, whose response to a step is over within a few samples."""
    random = np.random.default_rng([seed, n])
    first, last = random.normal(size=(5, 8)), random.normal(size=(2, 5))
    first[:, :4] *= 0.9 / (np.linalg.norm(last, 2) * np.linalg.norm(first[:, :4], 2))
    plant = fr.Model.from_weights(fr.NARX(2, 2, (5,)), [(first, np.zeros(5)), (last, np.zeros(2))], 2, 2)
    u = fr.signals.steps(n, channels=2, hold=(3, 25), seed=seed)
    y = plant.simulate(fr.Record(u), warmup=0).y
    return fr.Record(u, y + NOISE * y.std(axis=0) * random.standard_normal(y.shape))


def damaged_log(name, fault, n, seed):
    """A log, and the rows of its first input or output that are faulty."""
    log, random, spread = site_log(name, "clean", seed, n), np.random.default_rng([seed, 5]), output_spread(name)[0]
    u, y, start = np.array(log.u), np.array(log.y) + 5 * spread, int(random.integers(n // 10, n // 2))
    rows = np.flatnonzero(random.random(n) < 0.03) if fault in ("3% outliers", "logger code") else np.array([start])
    if fault.endswith(("outlier", "outliers")):
        y[rows, 0] += spread * random.uniform(1, 4, len(rows)) * random.choice([-1, 1], len(rows))
    elif fault == "logger code":
        y[rows, 0] = -9999
    elif fault == "dropouts to zero":
        rows = np.r_[start : start + n // 50, start + n // 4 : start + n // 4 + 4]
        y[rows, 0] = 0
    elif fault == "stuck sensor":
        rows = np.arange(start, start + n // 5)
        y[rows, 0] = y[start, 0]
    else:
        u[rows, 0] = 32767
    return log.replace(u=u, y=y), rows


def blurred_loop(name, condition, blur, n, seed):
    """A log in which the controller's own signals do not show exactly."""
    if blur == "logged every fifth sample":
        log = site_log(name, condition, seed, 5 * n)
        return fr.Record(log.u[::5], log.y[::5])
    log, random = site_log(name, condition, seed, n), np.random.default_rng([seed, 6])
    letter = "u" if blur == "measured input" else "y"
    signal = getattr(log, letter)
    return log.replace(**{letter: signal + 0.05 * signal.std(axis=0) * random.standard_normal(signal.shape)})


def feedback_in(log):
    return find_feedback(find_glitches(log).removed_from(log))


def count_glitches(log):
    glitches = find_glitches(log)
    return sum(map(len, glitches.inputs + glitches.outputs))


def share(outcomes):
    return f"{sum(outcomes)} of {len(outcomes)}"


def false_alarms(cases):
    header("open-loop log", "taken for closed-loop", "with a glitch named")
    for signal, feedthrough in product(SIGNALS, (0.0, 0.5, -0.2)):
        logs = [open_loop_log(name, signal, feedthrough, n, seed) for name, n, seed in cases]
        alarms = [bool(feedback_in(log).inputs) for log in logs], [count_glitches(log) > 0 for log in logs]
        row(f"{signal}, feedthrough {feedthrough:g}", *map(share, alarms))
    logs = [abrupt_log(n, 1000 * seed + number) for number, (_, n, seed) in enumerate(cases)]
    alarms = [bool(feedback_in(log).inputs) for log in logs], [count_glitches(log) > 0 for log in logs]
    row("steps into a fast nonlinear plant", *map(share, alarms))
    for condition in OPEN_LOOP:
        logs = [site_log(name, condition, seed, n) for name, n, seed in cases]
        glitches = "-" if condition in ("outliers", "stuck") else share([count_glitches(log) > 0 for log in logs])
        row(condition, share([bool(feedback_in(log).inputs) for log in logs]), glitches)


def closed_loops(cases):
    header("closed-loop log", "rows", "feedback found", "taken for a fixed set point", "with a glitch named")
    kinds = {
        (condition, length): [site_log(name, condition, seed, n) for name, n, seed in cases if n == length]
        for condition, length in product(CLOSED_LOOP, LENGTHS)
    }
    for condition, blur in product(("loop", "loop_late", "loop_fixed"), BLURS):
        logs = [blurred_loop(name, condition, blur, n, seed) for name, n, seed in cases if n == LENGTHS[-1]]
        kinds[f"{condition}, {blur}", LENGTHS[-1]] = logs
    for (condition, length), logs in kinds.items():
        found = [feedback_in(log) for log in logs]
        outcomes = [bool(f.inputs) for f in found], [not f.excited for f in found]
        row(condition, length, *map(share, outcomes), share([count_glitches(log) > 0 for log in logs]))


def faults(cases):
    header("fault", "faulty rows named", "logs in which all are", "good rows named")
    for fault in FAULTS:
        counts = []
        for name, n, seed in cases:
            log, rows = damaged_log(name, fault, n, seed)
            glitches = find_glitches(log)
            named = (glitches.inputs if fault == "wild input" else glitches.outputs)[0]
            counts.append((np.isin(rows, named).sum(), len(rows), np.isin(named, rows, invert=True).sum(), n))
        found, faulty, wrong, total = np.sum(counts, axis=0)
        row(fault, f"{found / faulty:.1%}", share([c[0] == c[1] for c in counts]), f"{wrong} of {total - faulty:,}")


def measured(folder):
    header("training data", "rows", "values named as glitches", "reacting inputs", "findings")
    for name in json.loads((folder / "sets.json").read_text()):
        log = fr.Record.join(load_set(folder, name)[0])
        feedback = feedback_in(log)
        codes = sorted({finding.code for finding in log_findings(log, find_glitches(log), feedback)})
        reacting = ", ".join(log.input_names[channel] for channel in feedback.inputs)
        row(name, f"{len(log):,}", count_glitches(log), reacting or "-", ", ".join(codes) or "-")


def cost():
    header("rows", "CPU seconds for all of the diagnosis")
    for n in (1000, 10_000, 100_000, 1_000_000):
        log = site_log("wiener", "outliers", 0, n)
        start = time.process_time()
        glitches = find_glitches(log)
        feedback = find_feedback(cleaned := glitches.removed_from(log))
        dead_times(cleaned, feedback)
        log_findings(log, glitches, feedback)
        row(f"{n:,}", f"{time.process_time() - start:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=100)
    given = parser.parse_args()
    cases = list(product(fr.plants.NAMES, LENGTHS, range(given.first_seed, given.first_seed + given.seeds)))
    for table in (false_alarms, closed_loops, faults):
        table(cases)
    if given.folder:
        measured(given.folder)
    cost()
