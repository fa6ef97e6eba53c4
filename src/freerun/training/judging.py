"""How well a candidate does on stretches that it was not trained on."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from freerun.arrays import Array, Indices
from freerun.training.candidate import Candidate
from freerun.training.dataset import Dataset, rows_of
from freerun.training.horizons import leads, warm_up, windows
from freerun.training.splits import Split
from freerun.training.stress import jolted
from freerun.training.task import Task

_RESTART_EVERY, _RESTART_LEAD = 200, 60
_TWITCH, _TWITCH_ROWS = 0.1, 8000
_BLOCKS = 12
_WORST = 100.0  # a diverged run's error, in units of the outputs' spread


@dataclass(frozen=True, eq=False)
class Misses:
    """Squared errors and their counts, by block of time and output. A search keeps hundreds, so rows are not kept."""

    squares: Array
    counts: Array

    @classmethod
    def of(cls, errors: Array) -> Misses:
        known = ~np.isnan(errors)
        return cls(np.where(known, errors.clip(-_WORST, _WORST) ** 2, 0.0), known.astype(np.float64)).in_blocks()

    @classmethod
    def joined(cls, parts: Iterable[Misses]) -> Misses:
        squares, counts = zip(*((part.squares, part.counts) for part in parts), strict=True)
        return cls(np.vstack(squares), np.vstack(counts)).in_blocks()

    def in_blocks(self) -> Misses:
        starts = np.arange(count := min(_BLOCKS, len(self.squares))) * len(self.squares) // max(count, 1)
        return Misses(np.add.reduceat(self.squares, starts), np.add.reduceat(self.counts, starts))

    @cached_property
    def error(self) -> float:
        """The RMS of each output's errors, averaged. Signals are scaled, so this is a fraction of their spread."""
        return _mean_rms(self.squares.sum(axis=0), self.counts.sum(axis=0))

    @property
    def block_errors(self) -> Array:
        return np.array(list(map(_mean_rms, self.squares, self.counts)))


def _mean_rms(squares: Array, counts: Array) -> float:
    return float(np.sqrt(squares[counts > 0] / counts[counts > 0]).mean()) if counts.any() else _WORST


def held_out_misses(candidate: Candidate, split: Split, task: Task, restarts: int = 1) -> Misses:
    """Errors on the held-out rows, under the task's horizon.

    The free run is scored twice: straight through, and with restarts. A model can follow a long run well and yet be
    thrown by the noise in the few measurements that it starts from. That is rare, so short stretches are gone
    over several times, with the windows staggered, until there have been about this many `restarts`.
    """
    data, stretches = split.train, split.held_out
    rows = rows_of(stretches[:, [1, 3]])

    def errors(segments: Indices) -> Array:
        return warm_up(candidate.member, data, segments).y[rows] - data.y[rows]

    if task.horizon == 1:
        return Misses.of(errors(stretches[:, [0, 1, 3, 3]]))
    length = task.horizon or int(np.clip(np.diff(stretches[:, [1, 3]]).max() // 3, 10, _RESTART_EVERY))
    passes = int(np.clip(restarts * length // len(rows), 1, length))
    staggered = (_restarted(candidate, split, task, length, n * length // passes) for n in range(passes))
    restarted = np.sqrt(np.mean([errors(segments) ** 2 for segments in staggered], axis=0))
    if task.horizon:
        return Misses.of(restarted)
    return Misses.of(np.vstack([restarted, errors(stretches if split.run_ups is None else split.run_ups)]))


def _restarted(candidate: Candidate, split: Split, task: Task, length: int, offset: int) -> Indices:
    """Segments that tile the held-out stretches with windows, each after a warm-up. The first ends `offset` early."""
    stretches = split.held_out
    shifted = np.column_stack([stretches[:, 1] - offset, stretches[:, 3]])
    shifted_starts, start, end = windows(replace(split.train, spans=shifted), 0, length).T
    own = stretches[np.searchsorted(shifted[:, 0], shifted_starts)]
    start = np.maximum(start, own[:, 1])
    warmup = task.warmup_of(candidate)
    lead = leads(warmup, len(start)) if task.horizon else candidate.wiring.longest_lag + _RESTART_LEAD
    return np.column_stack([np.maximum(own[:, 0], start - lead), start, start, end])


def judged(candidate: Candidate, split: Split, task: Task) -> Candidate:
    """With its `error` filled in; with nothing held out, that is its training error."""
    if not len(split.held_out):
        return replace(candidate, error=candidate.fit_error)
    return replace(candidate, error=held_out_misses(candidate, split, task).error)


def twitchiness(candidate: Candidate, data: Dataset) -> float:
    """How far a little noise and a few jolts on the inputs throw the free run.

    Under feedback control the inputs betray the outputs, and a model can learn to read them as a sensor. It then
    scores well on held-out data from the same loop, but not when the inputs carry anything new.
    """
    first, end = data.spans[np.diff(data.spans).argmax()]
    rows = slice(first, min(end, first + _TWITCH_ROWS))
    u, y = data.u[rows], data.y[rows]
    disturbed = jolted(u[None], data)[0] + _TWITCH * np.random.default_rng(0).standard_normal(u.shape)
    segments = np.array([[0, 0, min(len(u) // 4, 50), len(u)]])
    calm, shaken = (warm_up(candidate.member, replace(data, u=v, y=y), segments).y for v in (u, disturbed))
    return Misses.of(shaken - calm).error
