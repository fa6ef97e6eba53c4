"""Rows in time order, put on a regular grid.

Under a steady clock a row keeps its values and its own stamp, and takes the nearest slot.
`counts[i]` is the number of slots from row i to row i + 1: 1 as a rule, 0 for a repeat, -1 at a break.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from freerun.arrays import Array, Mask
from freerun.capacity import MAX_SAMPLES
from freerun.data.timing import irregular
from freerun.data.timing.samples import Column, Rows, Samples, Sampling, counted, index_between, usual_step

_NOTABLE_JITTER = 0.01  # all three in sample times
_OFF_GRID = 0.35
_PHASE_WINDOW = 21
_MOST_CLASHES = 0.05  # both as shares of the rows
_MOST_OFF_GRID = 0.25
_MOST_SLOTS_PER_ROW = 100


def put_on_grid(samples: Samples, seconds: Array, clock: Column, wanted: Sampling) -> Samples:
    steps = np.diff(seconds)
    if not len(steps):
        return samples
    if 0 < steps.max() < (1 + irregular.OTHER_RATE) * steps.min():
        return replace(samples, dt=_sample_time(steps, clock))
    if np.isnan(usual_step(steps)):
        raise clock.fault(samples.rows[1], "repeats in every row. Give time=False and dt=")
    samples, seconds = irregular.without_extra_rows(samples, seconds, clock)
    steps = np.diff(seconds)
    step = usual_step(steps)
    if irregular.rate_varies(steps / step):
        return irregular.interpolated(samples, seconds, clock, wanted)
    step = float(steps[np.abs(steps - step) <= 0.6 * step].mean())
    held = irregular.gaps_without_change(samples, steps / step)
    counts = _slot_counts(steps / step, breaks=(steps < 0) | (steps / step > wanted.longest_gap(step) + 1.5) & ~held)
    if (trouble := _first_irregular_row(samples, steps / step, counts)) is None:
        dt = _sample_time(steps[counts == 1] if (counts == 1).any() else np.array([step]), clock)
        return _spread(replace(samples, dt=dt), counts, held, "last", clock)
    if wanted.dt is None:
        fault = "repeats the row before" if steps[trouble - 1] == 0 else f"is off the usual step of {step:.3g} s"
        advice = "Give dt= to average the rows on a grid, or time=False and dt= if they are in truth evenly spaced"
        raise clock.fault(samples.rows[trouble], f"{fault}, as do many. {advice}")
    clock.source.note(f"The stamps are irregular; rows were averaged over each {wanted.dt:g} s.")
    return _binned(replace(samples, dt=wanted.dt), seconds / wanted.dt, clock, wanted.max_gap)


def _sample_time(steps: Array, clock: Column) -> float:
    """The mean step, to as many digits as the stamps can vouch for."""
    mean = float(steps.mean())
    jitter = max(float(steps.max()) - mean, mean - float(steps.min()))
    is_jittered = jitter > _NOTABLE_JITTER * mean
    doubt = np.clip(2 * jitter / (np.sqrt(len(steps)) if is_jittered else len(steps)), 1e-12 * mean, 2e-3 * mean)
    dt = next(r for digits in range(1, 18) if abs((r := float(f"{mean:.{digits}g}")) - mean) <= doubt)
    taken = f"; steps of {steps.min():.4g} to {steps.max():.4g} s were taken as regular" if is_jittered else ""
    clock.source.note(f"The sample time is {dt:g} s, from {repr(clock.name) if clock.name else 'the index'}{taken}.")
    return dt


def _slot_counts(steps: Array, breaks: Mask) -> Rows:
    steps = np.where(breaks, 1.0, steps)
    counts = np.rint(steps).astype(np.intp)
    if np.mean(np.abs(steps - counts) > 0.2) > 0.05:
        counts = min(counts, _counts_by_phase(steps), key=lambda c: np.abs(c - 1).sum())
    for first, second in ((0, 2), (2, 0)):  # one stamp that was early or late
        pairs = np.flatnonzero((counts[:-1] == first) & (counts[1:] == second))
        counts[pairs] = counts[pairs + 1] = 1
    return np.where(breaks, -1, counts)


def _counts_by_phase(steps: Array) -> Rows:
    """Stamps that scatter about a steady clock: two errors add up in a step, so round against the clock."""
    ticks = np.r_[0, np.cumsum(steps)]
    nearby = np.convolve(np.exp(2j * np.pi * ticks), np.ones(_PHASE_WINDOW))[_PHASE_WINDOW // 2 :]
    phase = np.unwrap(np.angle(nearby[: len(ticks)])) / (2 * np.pi)
    return np.diff(np.maximum.accumulate(np.rint(ticks - phase))).astype(np.intp)


def _first_irregular_row(samples: Samples, steps: Array, counts: Rows) -> int | None:
    """Where a log that has no sample time, or stamps too coarse to show it, first goes wrong."""
    shared = np.flatnonzero(counts == 0)
    moved = np.abs(samples.values[shared] - samples.values[shared + 1]) > 0
    clashes = shared[moved.any(axis=1) & moved[:, samples.n_inputs :].all(axis=1)]  # at a jump, some output stays
    if len(clashes) > max(1, _MOST_CLASHES * len(steps)):
        return int(clashes[0]) + 1
    off_grid = (counts > 0) & (np.abs(steps - counts) > _OFF_GRID)
    if off_grid.sum() > max(2, _MOST_OFF_GRID * len(steps)) and np.mean(counts != 1) > _MOST_CLASHES:
        return int(np.argmax(off_grid)) + 1
    return None


def _binned(samples: Samples, ticks: Array, clock: Column, max_gap: int) -> Samples:
    """Each slot takes the rows since the slot before, so that none looks ahead."""
    breaks = (np.diff(ticks) < 0) | (np.diff(ticks) > max_gap + 1.5)
    since_break = ticks - ticks[np.maximum.accumulate(np.arange(len(ticks)) * np.r_[True, breaks])]
    slots = np.ceil(since_break - 1e-9)
    tick = (samples.index.max() - samples.index.min()) / np.ptp(ticks)
    index = (samples.index + pd.Index(slots - since_break) * tick).rename(samples.index.name)
    counts = np.where(breaks, -1, np.diff(slots)).astype(np.intp)
    samples = replace(samples, index=index.round("us") if index.dtype.kind in "mM" else index)
    return _spread(samples, counts, np.zeros_like(breaks), "mean", clock)


def _spread(samples: Samples, counts: Rows, held: Mask, merge: str, clock: Column) -> Samples:
    """Give each row its slot. Empty slots are missing samples, or repeat the row before if their gap is `held`."""
    backward, gaps = np.asarray(samples.index[1:] < samples.index[:-1]) & (counts < 0), (counts > 1) & ~held
    for found, noun, outcome in (
        (counts == 0, "repeated time", f"the {merge} of the values was taken"),
        (gaps, "short gap", f"kept as {counted((counts[gaps] - 1).sum(), 'missing sample')}"),
        (held, "pause", "rows seem to be written only on a change, so the values were held"),
        ((counts < 0) & ~backward, "long gap", "a new experiment starts after more than max_gap samples"),
        (backward, "backward step", "a new experiment starts where the clock goes back"),
    ):
        if found.any():
            clock.source.note(f"{counted(found.sum(), noun)}, first at row {samples.rows[1:][found][0]}: {outcome}.")
    slots = np.r_[0, np.cumsum(np.abs(counts))]
    length = int(slots[-1]) + 1
    if length > min(MAX_SAMPLES, max(_MOST_SLOTS_PER_ROW * len(samples), 1_000_000)):
        complaint = f"follows a gap; a grid over all gaps would have {length:,} rows. Lower max_gap, or raise dt"
        raise clock.fault(samples.rows[np.argmax(counts) + 1], complaint)
    starts = np.zeros(length, bool)
    starts[slots[1:][counts < 0]] = True
    samples, held, slots = samples.merged(slots, merge), held[counts != 0], slots[np.r_[True, counts != 0]]
    places = np.interp(np.arange(length), slots, np.arange(len(slots)))
    before, after = places.astype(np.intp), np.ceil(places).astype(np.intp)
    values = samples.values[before]
    values[(before != after) & ~np.r_[held, False][before]] = np.nan
    index = index_between(samples.index, places)
    return replace(samples, values=values, index=index, rows=samples.rows[after], starts=starts)
