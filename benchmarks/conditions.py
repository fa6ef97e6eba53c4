"""Each of `fr.plants` as a working site would log it, and how close a model comes to the true plant.

Sizes are relative to the spread of the plant's outputs, or to the range of its inputs.
"""

from functools import cache
from itertools import product

import numpy as np
from scipy.signal import lfilter

import freerun as fr

OPEN_LOOP = ("clean", "outliers", "stuck", "offsets", "drift")
CLOSED_LOOP = ("loop", "loop_few", "loop_late", "loop_fixed")
CONDITIONS = OPEN_LOOP + CLOSED_LOOP

NOISE = 0.025
DRIFT = 0.04  # in one sample
LOAD, LOAD_POLE = 0.1, 0.995  # the spread and the slowness of the unlogged load at a controlled input
SET_POINTS = {"loop": 20, "loop_few": 8, "loop_late": 20, "loop_fixed": 1}
GAIN_MARGIN = 2.5


def site_log(plant_name, condition, seed, n=4000):
    """A record of `n` rows. Under feedback input j controls output j, and any further input takes random steps."""
    if condition not in CONDITIONS:
        raise ValueError(f"there is no condition {condition!r}; choose from {', '.join(CONDITIONS)}")
    plant, spread, random = fr.plants.get(plant_name), output_spread(plant_name), np.random.default_rng([seed, 2])
    if condition == "offsets":
        return fr.Record.join([_offset_experiment(plant, spread, random, n // 8) for _ in range(8)])
    u = _steps(plant, n, random, *plant.input_range)
    noise = NOISE * spread * random.standard_normal((n, len(spread)))
    if condition in CLOSED_LOOP:
        set_points = _set_points(plant_name, SET_POINTS[condition], n, random)
        shocks = random.standard_normal(noise.shape) * np.sqrt(1 - LOAD_POLE**2)
        load = LOAD * np.ptp(plant.input_range) * lfilter([1], [1, -LOAD_POLE], shocks, axis=0)
        late = int(condition == "loop_late")
        return _record(plant, *_controlled(plant, pi_tuning(plant_name), set_points, u, load, noise, late))
    y = plant.simulate(u) + noise
    if condition == "outliers":
        y += (random.random(y.shape) < 0.03) * spread * random.uniform(1.3, 4, y.shape)
    if condition == "stuck":
        y[n // 2 : n // 2 + n // 5, 0] = y[n // 2, 0]
    if condition == "drift":
        y += DRIFT * spread * random.standard_normal(y.shape).cumsum(axis=0)
    return _record(plant, u, y)


def true_error(model, plant_name):
    """(error, gain) on new steps from rest, in the middle two thirds of the range, without noise or disturbance.

    The error is the spread of the model's miss over that of the output, and the gain is the slope of its response
    on the plant's. Neither counts a constant offset. Both are means over the outputs.
    """
    plant, random, settling, warmup = fr.plants.get(plant_name), np.random.default_rng(99), 400, 100
    middle, reach = np.mean(plant.input_range), np.ptp(plant.input_range) / 3
    responses, truths = [], []
    for _ in range(6):
        rest = np.full((settling + warmup, len(plant.inputs)), middle)
        u = np.vstack([rest, _steps(plant, 500, random, middle - reach, middle + reach, slower=2)])
        test = _record(plant, u, plant.simulate(u))[settling:]
        responses.append(model.simulate(test, warmup=warmup).y[warmup:])
        truths.append(test.y[warmup:])
    response, truth = (np.vstack([run - run.mean(axis=0) for run in runs]) for runs in (responses, truths))
    error = (response - truth).std(axis=0) / truth.std(axis=0)
    return float(error.mean()), float(np.mean((response * truth).sum(axis=0) / (truth**2).sum(axis=0)))


@cache
def output_spread(plant_name):
    """Within stretches of 500 samples, so that it means something for an integrator too."""
    y = fr.plants.get(plant_name).record(4000, sensor_noise=0).y
    return y.reshape(8, 500, -1).std(axis=1).mean(axis=0)


@cache
def pi_tuning(plant_name):
    """The proportional and integral gains that track best, also at `GAIN_MARGIN` times their size and a sample late."""
    plant, spread, n = fr.plants.get(plant_name), output_spread(plant_name), 1000
    set_points = _set_points(plant_name, 5, n, np.random.default_rng(0))
    quiet, u = np.zeros_like(set_points), np.full((n, len(plant.inputs)), np.mean(plant.input_range))
    unit = np.ptp(plant.input_range) / spread

    def cost(gains):
        runs = (_controlled(plant, size * gains, set_points, u, quiet, quiet, 1) for size in (1, GAIN_MARGIN))
        return sum(np.mean(abs(y - set_points) / spread) + 5 * np.mean(abs(np.diff(u, axis=0))) for u, y in runs)

    grid = product(0.015 * 2.0 ** np.arange(8), (0.01, 0.03, 0.1, 0.25))
    return min((np.array([gain * unit, gain * reset * unit]) for gain, reset in grid), key=cost)


def _controlled(plant, gains, set_points, free_inputs, load, noise, late):
    """The logged inputs and outputs under PI control, with a limited actuator and no wind-up."""
    (low, high), (proportional, integral), loops = plant.input_range, gains.tolist(), range(len(plant.outputs))
    state, summed = [0.0] * plant.order, [(low + high) / 2 for _ in loops]
    u, y = free_inputs.tolist(), noise.tolist()
    for k, (wanted, loads) in enumerate(zip(set_points.tolist(), load.tolist(), strict=True)):
        y[k] = [true + error for true, error in zip(plant.measure(state), y[k], strict=True)]
        applied = list(u[k])
        for j in loops:
            miss = wanted[j] - y[max(k - late, 0)][j]
            summed[j] = min(max(summed[j] + integral[j] * miss, low), high)
            u[k][j] = min(max(proportional[j] * miss + summed[j], low), high)
            applied[j] = u[k][j] + loads[j]
        state = plant.advance(state, applied)
    return np.array(u), np.array(y)


def _set_points(plant_name, count, n, random):
    """Levels that the plant often takes in open loop. A single one is its median."""
    usual = fr.plants.get(plant_name).record(500, sensor_noise=0).y
    shares = random.uniform(0.1, 0.9, (count, usual.shape[1])) if count > 1 else np.full((1, usual.shape[1]), 0.5)
    levels = np.column_stack([np.quantile(output, share) for output, share in zip(usual.T, shares.T, strict=True)])
    return np.repeat(levels, -(-n // count), axis=0)[:n]


def _offset_experiment(plant, spread, random, n):
    """Each covers half of the input range, so that its mean level is confounded with its offset."""
    half = np.ptp(plant.input_range) / 2
    low = plant.input_range[0] + random.uniform(0, half, len(plant.inputs))
    u = _steps(plant, n, random, low, low + half)
    offset, noise = random.standard_normal(len(spread)), NOISE * random.standard_normal((n, len(spread)))
    return _record(plant, u, plant.simulate(u) + spread * (offset + noise))


def _steps(plant, n, random, low, high, slower=1):
    hold = (slower * plant.hold[0], slower * plant.hold[1])
    return fr.signals.steps(n, low, high, hold=hold, channels=len(plant.inputs), seed=int(random.integers(2**32)))


def _record(plant, u, y):
    return fr.Record(u, y, plant.dt, input_names=plant.inputs, output_names=plant.outputs)
