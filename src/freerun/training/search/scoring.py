"""The one score, and the one rule by which two scores differ."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from freerun.arrays import Array
from freerun.training.estimation.held_out import mean_rms_of_sums

CLEARLY, PROBABLY = 1.5, 1.0  # standard errors
DECISIVE = 3.0  # a ratio of errors that needs no test, which a log of a slow plant may hold too few events to pass
MOST_BLOCKS, _FEWEST_BLOCKS = 24, 8
_TIME_CONSTANTS_PER_EVENT, _FEWEST_EVENTS = 2, 1.5
_EXACT = 1e-7  # errors below this cannot be told apart


@dataclass(frozen=True, eq=False)
class Score:
    """Squared errors and their counts, by block of time and output. A search keeps hundreds, so rows are not kept."""

    squares: Array
    counts: Array

    @classmethod
    def of(cls, errors: Array) -> Score:
        known = ~np.isnan(errors)
        return cls(np.where(known, errors**2, 0.0), known.astype(np.float64)).in_blocks(MOST_BLOCKS)

    @classmethod
    def joined(cls, parts: Iterable[Score]) -> Score:
        squares, counts = zip(*((part.squares, part.counts) for part in parts), strict=True)
        return cls(np.vstack(squares), np.vstack(counts))

    def in_blocks(self, most: int) -> Score:
        starts = np.arange(count := min(most, len(self.squares))) * len(self.squares) // max(count, 1)
        return Score(np.add.reduceat(self.squares, starts), np.add.reduceat(self.counts, starts))

    def with_schwarz_penalty(self, n_weights: int) -> Score:
        """What stands in for held-out data where there is none."""
        count = max(self.counts.sum(), 1.0)
        return Score(self.squares * count ** min(n_weights / count, 2.0), self.counts)

    @cached_property
    def error(self) -> float:
        return mean_rms_of_sums(self.squares.sum(axis=0), self.counts.sum(axis=0))

    @property
    def block_errors(self) -> Array:
        return np.array(list(map(mean_rms_of_sums, self.squares, self.counts)))


def is_better(challenger: Score, holder: Score, correlation_time: float, margin: float = CLEARLY) -> bool:
    """A paired t-test on their errors, over blocks of the same held-out rows.

    A log of a few time constants holds few independent events, however many samples it has. Where it holds fewer than
    there are blocks, the standard error grows to match.
    """
    if challenger.error + _EXACT >= holder.error:
        return False
    if DECISIVE * challenger.error < holder.error:
        return True
    events = max(holder.counts.max(axis=1).sum() / (_TIME_CONSTANTS_PER_EVENT * correlation_time + 1), _FEWEST_EVENTS)
    blocks = int(np.clip(events, _FEWEST_BLOCKS, MOST_BLOCKS))
    gains = holder.in_blocks(blocks).block_errors - challenger.in_blocks(blocks).block_errors
    return len(gains) > 1 and bool(gains.mean() > margin * gains.std(ddof=1) / np.sqrt(min(len(gains), events)))
