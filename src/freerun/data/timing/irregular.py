"""Logs without one steady clock: stamps out of order, extra rows, a varying step, a clock for each signal."""

from dataclasses import replace

import numpy as np
import pandas as pd

from freerun.arrays import Array, Mask
from freerun.data.timing.samples import Column, Samples, Sampling, counted, in_seconds, index_between, usual_step

OTHER_RATE = 0.08  # a step that differs by less bends time too little to matter
_ON_THE_BEAT = 0.01  # in sample times
_LEAST_CORRELATION = 0.3  # of successive steps; jitter gives none, or a negative one
_LEAST_PAUSE_LENGTHS = 5  # a logger that works in bursts makes pauses of one or two lengths


def put_in_order(samples: Samples, seconds: Array, clock: Column) -> tuple[Samples, Array]:
    """The samples and their times. Where the time still runs backwards, the clock restarted."""
    if (seconds[1:] > seconds[:-1]).all() and not np.isnan(seconds[0]):
        return samples, seconds
    used = ~(np.isnan(seconds) & np.isnan(samples.values).all(axis=1))
    samples, seconds = samples.take(used), seconds[used]
    steps = np.diff(seconds[~np.isnan(seconds)])
    if (steps < 0).sum() > 0.9 * np.count_nonzero(steps):
        clock.source.note("The newest row stood first; the order was reversed.")
        samples, seconds = samples.take(slice(None, None, -1)), seconds[::-1]
    samples, seconds = _mend_stamps(samples, seconds, clock)
    if (backward := np.diff(seconds) < 0).any() and _is_one_run(samples, seconds):
        row = samples.rows[np.argmax(backward) + 1]
        clock.source.note(f"Rows were out of order, first at row {row}; they were sorted by time.")
        order = np.argsort(seconds, kind="stable")
        return samples.take(order), seconds[order]
    return samples, seconds


def _mend_stamps(samples: Samples, seconds: Array, clock: Column) -> tuple[Samples, Array]:
    """A row whose stamp is missing or wild keeps its place, if its neighbours leave just room for it."""
    step, bad = usual_step(np.diff(seconds)), np.isnan(seconds)
    before, here, after = seconds[:-2], seconds[1:-1], seconds[2:]
    bad[1:-1] |= (np.abs(after - before - 2 * step) < step / 2) & ((here < before) | (here > after))
    if not bad.any():
        return samples, seconds
    rows, good = np.arange(len(seconds)), np.flatnonzero(~bad)
    fits = np.abs(np.diff(seconds[good]) - np.diff(good) * step) < step / 2
    if (unplaced := bad & ~np.r_[False, fits, False][np.searchsorted(good, rows)]).any():
        advice = "Correct it, or ignore the column with time=False and dt="
        raise clock.fault(samples.rows[np.argmax(unplaced)], f"gives its row no place in time. {advice}")
    first = samples.rows[np.argmax(bad)]
    clock.source.note(f"Replaced {counted(bad.sum(), 'missing or wild time stamp')}, first in row {first}.")
    index = index_between(samples.index[good], np.interp(rows, good, np.arange(len(good))))
    return replace(samples, index=index), np.interp(rows, good, seconds[good])


def _is_one_run(samples: Samples, seconds: Array) -> bool:
    """Sorted, the rows of one run follow each other; those of a restarted clock fall on top of each other."""
    distinct = pd.DataFrame(np.column_stack([seconds, samples.values])).drop_duplicates()[0].to_numpy()
    steps, sorted_steps = np.diff(seconds), np.diff(np.sort(distinct))
    shuffled = np.mean(steps < 0) > 0.2
    step = usual_step(sorted_steps if shuffled else steps)
    return bool(np.sum(sorted_steps < 0.55 * step) <= np.sum(np.abs(steps) < 0.55 * step))


def without_extra_rows(samples: Samples, seconds: Array, clock: Column) -> tuple[Samples, Array]:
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
    clock.source.note(f"Left out {counted(extra.sum(), 'row')} between the regular ones, first at row {first}.")
    beats = np.maximum.accumulate(np.where(extra, np.ceil(ticks), np.rint(ticks)))
    is_last = np.r_[beats[1:] != beats[:-1], True]
    return samples.merged(beats), np.where(extra, origin + step * beats, seconds)[is_last]


def rate_varies(steps: Array) -> bool:
    """Whether `steps`, in usual steps, leave the grid for whole stretches, as those of a solver do."""
    steps = steps[steps > 0].clip(0.01, 100)
    is_off_grid = np.abs(steps - np.rint(steps).clip(1)) > OTHER_RATE * steps
    logs = np.log(steps) - np.log(steps).mean()
    least = max(_LEAST_CORRELATION, 3 / np.sqrt(len(steps)))
    return bool(is_off_grid.mean() > 0.05 and logs[1:] @ logs[:-1] > least * (logs @ logs))


def interpolated(samples: Samples, seconds: Array, clock: Column, wanted: Sampling) -> Samples:
    """The signals on a grid as fine as the log is for a quarter of its time. Inputs that move in steps are held."""
    steps = np.diff(seconds)
    local = np.maximum(np.r_[0, steps[:-1]], usual_step(steps))
    breaks = (steps < 0) | (steps > (wanted.longest_gap(usual_step(steps)) + 1.5) * local)
    kept = steps[~breaks]
    dt = float(f"{np.quantile(kept, 0.25, weights=kept, method='inverted_cdf'):.2g}")
    if wanted.dt:
        dt = wanted.dt / np.ceil(wanted.dt / dt)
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
    clock.source.note(
        f"The step in {clock.name!r} varies from {kept.min():.3g} to {kept.max():.3g} s; the signals were "
        f"interpolated every {dt:g} s, in {counted(len(pieces), 'experiment')}."
    )
    index = index_between(samples.index, places)
    return replace(samples, values=values, index=index, rows=samples.rows[nearest], starts=starts, dt=dt)


def gaps_without_change(samples: Samples, steps: Array) -> Mask:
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


def on_one_clock(parts: list[Samples], unit: float) -> Samples:
    """Signals with stamps of their own, each in time order, as one table from when all have begun.

    A stamp within half a step of the busiest clock is moved onto it.
    """
    parts = sorted(parts, key=len)
    index, rows = (getattr(parts[0], name).append([getattr(p, name) for p in parts[1:]]) for name in ("index", "rows"))
    clocks = np.split(in_seconds(index, unit).copy(), np.cumsum([len(part) for part in parts[:-1]]))
    busiest = np.unique(clocks[-1])
    for own in clocks[:-1]:
        nearest = busiest[np.searchsorted((busiest[1:] + busiest[:-1]) / 2, own, side="right")]
        np.copyto(own, nearest, where=np.abs(nearest - own) <= usual_step(np.diff(busiest)) / 2)
    seconds = np.concatenate(clocks)
    order = np.argsort(seconds, kind="stable")
    order = order[seconds[order] >= max(own[0] for own in clocks)]
    values = np.concatenate([part.values for part in parts])
    return Samples(values, parts[0].n_inputs, index, rows, np.zeros(len(rows), bool)).take(order).merged(seconds[order])
