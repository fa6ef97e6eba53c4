"""Rows whose values came from the sensor or the logger, and not from the plant.

`readings` finds where a sensor was dead, and `outliers` where a live one erred. Both can only say that a value is
abrupt. What keeps step with the inputs' moves is the plant's response after all, however abrupt it is.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaincc

from freerun.arrays import Array, Mask
from freerun.data.record import Record
from freerun.diagnosis.feedback import find_feedback
from freerun.diagnosis.outliers import find_outliers
from freerun.diagnosis.readings import dead_runs, isolated_values, resolution
from freerun.diagnosis.regression import Rows, changes, first_rows, held_over_gaps, sampled, standardised

_LONGEST_RESPONSE = 250  # rows between a cause and its effect
_CHANCE = 2e-3
_NAMED_STRETCHES = 5


@dataclass(frozen=True, eq=False)
class Glitches:
    """For each input and each output, these are the rows that hold no true value."""

    inputs: tuple[Rows, ...]
    outputs: tuple[Rows, ...]

    def __bool__(self) -> bool:
        return any(len(rows) for rows in (*self.inputs, *self.outputs))

    def shifted(self, by: int) -> Glitches:
        return Glitches(*(tuple(rows + by for rows in channels) for channels in (self.inputs, self.outputs)))

    def removed_from(self, record: Record) -> Record:
        """Outputs become missing. Inputs cannot be, so they hold the value before."""
        if not self:
            return record
        return record.replace(u=held_over_gaps(_blanked(record.u, self.inputs)), y=_blanked(record.y, self.outputs))

    def sentences(self, record: Record) -> Iterator[tuple[str, str]]:
        """The name of each channel that has glitches, and a sentence that gives their rows."""
        roles = (("Bridged", record.input_names, self.inputs), ("Left out", record.output_names, self.outputs))
        for verb, names, channels in roles:
            for name, rows in zip(names, channels, strict=True):
                if len(rows):
                    count = "1 faulty value" if len(rows) == 1 else f"{len(rows):,} faulty values"
                    yield name, f"{verb} {count} of {name}, in {named_rows(rows)}."


def named_rows(rows: Rows) -> str:
    """Such as "rows 3, 40 to 59 and 2 more"."""
    stretches = np.split(rows, np.flatnonzero(np.diff(rows) > 1)[:_NAMED_STRETCHES] + 1)
    named = stretches[:_NAMED_STRETCHES]
    names = [", ".join(map(str, each)) if len(each) < 3 else f"{each[0]} to {each[-1]}" for each in named]
    more = f" and {len(stretches[-1]):,} more" if len(stretches) > _NAMED_STRETCHES else ""
    return f"{'row' if len(rows) == 1 else 'rows'} {', '.join(names)}{more}"


def find_glitches(record: Record) -> Glitches:
    """Logger codes in any channel; and dropouts, stuck readings and outliers in the outputs."""
    if len(record) < 3:
        none = np.zeros(0, np.intp)
        return Glitches((none,) * len(record.inputs), (none,) * len(record.outputs))
    firsts = first_rows(record)
    coded = [isolated_values(y) for y in record.y.T]
    y = _blanked(record.y, tuple(map(np.flatnonzero, coded)))
    inputs = tuple(_wild_inputs(u, y, coded, firsts) for u in record.u.T)
    u = standardised(held_over_gaps(_blanked(record.u, inputs)))
    # A controller answers a glitch at once, which must not pass for its cause.
    reacts = np.isin(np.arange(u.shape[1]), find_feedback(Record(u, y, breaks=record.breaks)).inputs)
    moves = np.abs(changes(u[:, ~reacts], firsts))
    outputs = []
    for signal, found in zip(record.y.T, coded, strict=True):
        found = _uncaused(found, moves)
        abrupt, noiseless = dead_runs(np.where(found, np.nan, signal), u, firsts)
        found |= _uncaused(abrupt, moves) | noiseless  # no input can silence a sensor's noise
        found |= _uncaused(_outliers(np.where(found, np.nan, signal), u, firsts, reacts), moves)
        outputs.append(np.flatnonzero(found))
    return Glitches(inputs, tuple(outputs))


def _blanked(signals: Array, glitches: tuple[Rows, ...]) -> Array:
    blanked = signals.copy()
    for column, rows in zip(blanked.T, glitches, strict=True):
        column[rows] = np.nan
    return blanked


def _outliers(y: Array, u: Array, firsts: Rows, reacts: Mask) -> Mask:
    """An output that is measured only every few rows is taken at its own rate."""
    known, found = np.flatnonzero(~np.isnan(y)), np.zeros(len(y), bool)
    rows = known if len(known) > 1 and np.median(np.diff(known)) > 1 else slice(None)
    own_firsts = np.searchsorted(firsts[rows], firsts[rows])
    found[rows] = find_outliers(y[rows], u[rows], own_firsts, reacts.astype(np.intp), resolution(y))
    return found


def _edges(found: Mask) -> Rows:
    return np.flatnonzero(found[1:] != found[:-1]) + 1


def _uncaused(found: Mask, moves: Array) -> Mask:
    """Drop the patches that an input's moves account for."""
    for move in moves.T:
        edges = _edges(found)
        if len(edges) and (lag := _coinciding_lag(edges, move, -1)) is not None:
            patches = np.cumsum(np.r_[found[0], found[1:] & ~found[:-1]])
            caused = edges[move[np.maximum(edges - lag, 0)] > np.median(move)]
            found = found & ~np.isin(patches, patches[caused])
    return found


def _coinciding_lag(events: Rows, sizes: Array, direction: int) -> int | None:
    """The lag at which `sizes` are larger at the events than chance allows, by Fisher's method on their ranks."""
    events, lags = sampled(events, 200), np.arange(min(_LONGEST_RESPONSE, len(sizes)))
    ranked = np.sort(sizes[sampled(np.arange(len(sizes)))])
    met = sizes[np.clip(events[:, None] + direction * lags, 0, len(sizes) - 1)]
    chances = np.maximum(len(ranked) - np.searchsorted(ranked, met), 1) / len(ranked)
    # The level of the test is shared among the lags, with more for the short ones.
    combined = gammaincc(len(events), -np.log(chances).sum(axis=0)) * (lags + 1) * (lags + 2)
    return int(combined.argmin()) if combined.min() < _CHANCE else None


def _wild_inputs(u: Array, y: Array, coded: list[Mask], firsts: Rows) -> Rows:
    """Isolated values of an input that no output responds to. `y` lacks its own isolated values, which are `coded`."""
    found = isolated_values(u)
    edges = _edges(found)
    if not len(edges) or not y.shape[1]:
        return np.zeros(0, np.intp)
    # A logger's fault hits all channels in one row, where a response to a pulse comes later.
    if any(_coinciding_lag(edges[found[edges]], np.where(found, 0.0, each), 1) for each in coded if found[edges].any()):
        return np.zeros(0, np.intp)
    rows, outputs = np.arange(len(u)), held_over_gaps(y)
    latest = np.maximum.accumulate(np.where(found, rows, -len(u)))
    is_after = rows - latest < min(_LONGEST_RESPONSE, len(u) // 5)
    steps, swings = np.abs(changes(outputs, firsts)), np.abs(outputs - outputs[np.maximum(rows - 10, firsts)])
    for step, swing in zip(steps.T, swings.T, strict=True):
        stands_out = swing[is_after].max(initial=0) > 2 * swing[~is_after].max(initial=0)
        if stands_out or _coinciding_lag(edges[found[edges] | found[0]], step, 1) is not None:
            return np.zeros(0, np.intp)
    return np.flatnonzero(found)
