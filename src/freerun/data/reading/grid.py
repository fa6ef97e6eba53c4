"""Rows in time order, put on a regular grid.

Under a steady clock a row keeps its values and its own stamp, and takes the nearest slot.
`counts[i]` is the number of slots from row i to row i + 1: 1 as a rule, 0 for a repeat, -1 at a break.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from freerun.arrays import Array, Mask
from freerun.capacity import MAX_SAMPLES
from freerun.data.reading.samples import Samples, usual_step
from freerun.data.reading.table import Column, counted
from freerun.data.resampling import index_between

_NOTABLE_JITTER = 0.01  # all three in sample times
_OFF_GRID = 0.35
_PHASE_WINDOW = 21
_MOST_CLASHES = 0.05  # both as shares of the rows
_MOST_OFF_GRID = 0.25
_MOST_SLOTS_PER_ROW = 100
_OTHER_RATE = 0.08  # a step that differs by less bends time too little to matter
_ON_THE_BEAT = 0.01  # in sample times
_LEAST_CORRELATION = 0.3  # of successive steps; jitter gives none, or a negative one
_LEAST_PAUSE_LENGTHS = 5  # a logger that works in bursts makes pauses of one or two lengths


def put_on_grid(samples: Samples, seconds: Array, clock: Column) -> Samples:
    steps = np.diff(seconds)
    if 0 < steps.max() < (1 + _OTHER_RATE) * steps.min():
        return replace(samples, dt=_sample_time(steps, clock))
    if np.isnan(usual_step(steps)):
        raise clock.fault(samples.rows[1], "repeats in every row. Give time=False and dt=")
    samples, seconds = _without_extra_rows(samples, seconds, clock)
    steps = np.diff(seconds)
    step = usual_step(steps)
    held = _gaps_without_change(samples, steps / step)
    if not held.any() and _rate_varies(steps / step):
        return _interpolated(samples, seconds, clock)
    step = float(steps[np.abs(steps - step) <= 0.6 * step].mean())
    is_long = steps / step > clock.options.longest_gap(step) + 1.5
    counts = _slot_counts(steps / step, breaks=(steps < 0) | (is_long & ~held))
    if (trouble := _first_irregular_row(samples, steps / step, counts)) is None:
        dt = _sample_time(steps[counts == 1] if (counts == 1).any() else np.array([step]), clock)
        return _spread(replace(samples, dt=dt), counts, held, "last", clock)
    if clock.options.dt is None:
        fault = "repeats the row before" if steps[trouble - 1] == 0 else f"is off the usual step of {step:.3g} s"
        advice = "Give dt= to average them, time=False and dt= if they are even, or the tags' names if each row has one"
        raise clock.fault(samples.rows[trouble], f"{fault}, as do many. {advice}")
    clock.table.note(f"The stamps are irregular; rows were averaged over each {clock.options.dt:g} s.")
    return _binned(replace(samples, dt=clock.options.dt), seconds / clock.options.dt, clock)


def _sample_time(steps: Array, clock: Column) -> float:
    """The mean step, to as many digits as the stamps can vouch for."""
    mean = float(steps.mean())
    jitter = max(float(steps.max()) - mean, mean - float(steps.min()))
    is_jittered = jitter > _NOTABLE_JITTER * mean
    doubt = np.clip(2 * jitter / (np.sqrt(len(steps)) if is_jittered else len(steps)), 1e-12 * mean, 2e-3 * mean)
    dt = next(r for digits in range(1, 18) if abs((r := float(f"{mean:.{digits}g}")) - mean) <= doubt)
    taken = f"; steps of {steps.min():.4g} to {steps.max():.4g} s were taken as regular" if is_jittered else ""
    clock.table.note(f"The sample time is {dt:g} s, from {repr(clock.name) if clock.name else 'the index'}{taken}.")
    return dt


def _slot_counts(steps: Array, breaks: Mask) -> np.ndarray:
    steps = np.where(breaks, 1.0, steps)
    counts = np.rint(steps).astype(np.intp)
    if np.mean(np.abs(steps - counts) > 0.2) > 0.05:
        counts = min(counts, _counts_by_phase(steps), key=lambda c: np.abs(c - 1).sum())
    for first, second in ((0, 2), (2, 0)):  # one stamp that was early or late
        pairs = np.flatnonzero((counts[:-1] == first) & (counts[1:] == second))
        counts[pairs] = counts[pairs + 1] = 1
    return np.where(breaks, -1, counts)


def _counts_by_phase(steps: Array) -> np.ndarray:
    """Stamps that scatter about a steady clock: two errors add up in a step, so round against the clock."""
    ticks = np.r_[0, np.cumsum(steps)]
    nearby = np.convolve(np.exp(2j * np.pi * ticks), np.ones(_PHASE_WINDOW))[_PHASE_WINDOW // 2 :]
    phase = np.unwrap(np.angle(nearby[: len(ticks)])) / (2 * np.pi)
    return np.diff(np.maximum.accumulate(np.rint(ticks - phase))).astype(np.intp)


def _first_irregular_row(samples: Samples, steps: Array, counts: np.ndarray) -> int | None:
    """Find where a log that has no sample time, or stamps too coarse to show it, first goes wrong."""
    shared = np.flatnonzero(counts == 0)
    moved = np.abs(samples.values[shared] - samples.values[shared + 1]) > 0
    clashes = shared[moved.any(axis=1) & moved[:, samples.n_inputs :].all(axis=1)]  # at a jump, some output stays
    if len(clashes) > max(1, _MOST_CLASHES * len(steps)):
        return int(clashes[0]) + 1
    off_grid = (counts > 0) & (np.abs(steps - counts) > _OFF_GRID)
    has_no_step = off_grid.sum() > max(2, _MOST_OFF_GRID * len(steps)) and np.mean(counts != 1) > _MOST_CLASHES
    return int(np.argmax(off_grid)) + 1 if has_no_step else None


def _binned(samples: Samples, ticks: Array, clock: Column) -> Samples:
    """Each slot takes the rows since the slot before, so that none looks ahead."""
    breaks = (np.diff(ticks) < 0) | (np.diff(ticks) > clock.options.max_gap + 1.5)
    since_break = ticks - ticks[np.maximum.accumulate(np.arange(len(ticks)) * np.r_[True, breaks])]
    slots = np.ceil(since_break - 1e-9)
    tick = (samples.index.max() - samples.index.min()) / np.ptp(ticks)
    index = (samples.index + pd.Index(slots - since_break) * tick).rename(samples.index.name)
    counts = np.where(breaks, -1, np.diff(slots)).astype(np.intp)
    samples = replace(samples, index=index.round("us") if index.dtype.kind in "mM" else index)
    return _spread(samples, counts, np.zeros_like(breaks), "mean", clock)


def _spread(samples: Samples, counts: np.ndarray, held: Mask, merge: str, clock: Column) -> Samples:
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
            clock.table.note(f"{counted(found.sum(), noun)}, first at row {samples.rows[1:][found][0]}: {outcome}.")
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


def _without_extra_rows(samples: Samples, seconds: Array, clock: Column) -> tuple[Samples, Array]:
    """If most rows keep an exact beat, a row beside one of those is extra, and counts towards the next beat."""
    steps = np.diff(seconds)
    hundredths = np.rint(np.log(steps[steps > 0]) / _ON_THE_BEAT)
    step = float(np.median(steps[steps > 0][hundredths == pd.Series(hundredths).mode()[0]]))
    if not 0 <= steps.min() <= step / 2:
        return samples, seconds
    origin = seconds[np.argmin(np.abs(steps - step))]
    ticks = (seconds - origin) / step
    on_beat = np.abs(ticks - np.rint(ticks)) < _ON_THE_BEAT
    extra = ~on_beat & np.isin(np.rint(ticks), np.rint(ticks[on_beat]))
    if on_beat.mean() < 0.5 or not extra.any() or np.mean(~on_beat & ~extra) > 0.1:
        return samples, seconds
    first = samples.rows[np.argmax(extra)]
    clock.table.note(f"Left out {counted(extra.sum(), 'row')} between the regular ones, first at row {first}.")
    beats = np.maximum.accumulate(np.where(extra, np.ceil(ticks), np.rint(ticks)))
    is_last = np.r_[beats[1:] != beats[:-1], True]
    return samples.merged(beats), np.where(extra, origin + step * beats, seconds)[is_last]


def _rate_varies(steps: Array) -> bool:
    """Whether `steps`, in usual steps, leave the grid for whole stretches, as those of a solver do."""
    steps = steps[steps > 0].clip(0.01, 100)
    is_off_grid = np.abs(steps - np.rint(steps).clip(1)) > _OTHER_RATE * steps
    logs = np.log(steps) - np.log(steps).mean()
    least = max(_LEAST_CORRELATION, 3 / np.sqrt(len(steps)))
    return bool(is_off_grid.sum() > 3 + len(steps) / 100 and logs[1:] @ logs[:-1] > least * (logs @ logs))


def _interpolated(samples: Samples, seconds: Array, clock: Column) -> Samples:
    """The signals on a grid as fine as the log is for a quarter of its time. Inputs that move in steps are held."""
    steps = np.diff(seconds)
    local = np.maximum(np.r_[0, steps[:-1]], usual_step(steps))
    breaks = (steps < 0) | (steps > (clock.options.longest_gap(usual_step(steps)) + 1.5) * local)
    kept = steps[~breaks]
    dt = float(f"{np.quantile(kept, 0.25, weights=kept, method='inverted_cdf'):.2g}")
    dt = clock.options.dt / np.ceil(clock.options.dt / dt) if clock.options.dt else dt
    pieces = [
        np.interp(np.arange(int(np.ptp(seconds[rows]) / dt + 1e-9) + 1) * dt, seconds[rows] - seconds[rows[0]], rows)
        for rows in np.split(np.arange(len(seconds)), np.flatnonzero(breaks) + 1)
    ]
    places = np.concatenate(pieces)
    before, nearest = (places + 1e-9).astype(np.intp), np.rint(places).astype(np.intp)
    values = samples.values[nearest]
    for channel, signal in enumerate(samples.values.T):
        known, present = np.flatnonzero(~np.isnan(signal)), ~np.isnan(values[:, channel])
        if channel < samples.n_inputs and 2 * np.count_nonzero(np.diff(signal[known])) < len(known):
            values[:, channel] = signal[before]
        elif len(known):
            values[present, channel] = np.interp(places[present], known, signal[known])
    starts = np.isin(np.arange(len(places)), np.cumsum([len(piece) for piece in pieces]))
    outcome = f"the signals were interpolated every {dt:g} s, in {counted(len(pieces), 'experiment')}"
    clock.table.note(f"The step in {clock.name!r} varies from {kept.min():.3g} to {kept.max():.3g} s; {outcome}.")
    index = index_between(samples.index, places)
    return replace(samples, values=values, index=index, rows=samples.rows[nearest], starts=starts, dt=dt)


def _gaps_without_change(samples: Samples, steps: Array) -> Mask:
    """The pauses of a log that gets a row only when a signal has moved by its dead band.

    There, an output moves by about one band in a pause of any length, and something moves that far in every other
    step. Across rows that were merely lost, it moves the further the more are lost.
    """
    pauses = steps > 1.5
    if pauses.mean() > 0.05 and len(np.unique(np.rint(steps[pauses]))) >= _LEAST_PAUSE_LENGTHS:
        moves = np.abs(np.diff(samples.values, axis=0))
        bands = pd.DataFrame(np.where(moves > 0, moves, np.nan)[pauses]).median().to_numpy()
        is_tight = np.mean(moves[pauses] < 1.6 * bands, axis=0) >= 0.9
        is_tight[: samples.n_inputs] = False
        if is_tight.any() and np.mean((moves > 0.6 * bands).any(axis=1)[~pauses]) >= 0.9:
            return pauses & (moves < 3 * bands)[:, is_tight].all(axis=1)
    return np.zeros_like(pauses)
