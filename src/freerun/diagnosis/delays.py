"""How long after an input its effect comes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import chdtri

from freerun.arrays import Array
from freerun.data.record import Record
from freerun.diagnosis.excitation import FEWEST_MOVES, count_moves
from freerun.diagnosis.feedback import Feedback, find_feedback
from freerun.diagnosis.regression import (
    Rows,
    block_means,
    changes,
    first_rows,
    held_over_gaps,
    lagged,
    least_squares,
    sampled,
    standardised,
    typical_length,
    with_constant,
)

_MOST_LAGS = 250
_ROWS, _COLUMNS = 12_000, 600
_FALSE_ALARM = 2e-4
_FEWEST_BLOCKS, _MOST_BLOCKS, _COARSER = 80, 2**16, 4
_WHITENING_LAGS = 6
_CLEAR_PEAK = 5.5  # standard errors, among thousands of lags


@dataclass(frozen=True)
class _Signals:
    """Standardised, and without gaps. `rows` are those in which an output was measured."""

    u: Array
    y: Array
    firsts: Rows
    rows: Rows

    def rows_for(self, windows: dict[int, range]) -> Rows:
        """Rows whose lags reach before their experiment rest on a guess, and count only where the inputs need them."""
        is_early = np.arange(len(self.u)) - self.firsts < max(lags.stop for lags in windows.values())
        energy = changes(self.u[:, list(windows)], self.firsts) ** 2
        if (energy[is_early].sum(axis=0) > 0.4 * energy.sum(axis=0)).any():
            return sampled(self.rows, _ROWS)
        return sampled(self.rows[~is_early[self.rows]], _ROWS)


def dead_times(record: Record, feedback: Feedback | None = None) -> dict[int, int]:
    """Count, by input, the most leading lags that a long ARX regression can drop without a significant loss.

    An input that explains nothing is absent. A dead time too long for one regression is first placed by
    cross-correlation, up to half of an experiment's length.
    """
    inputs = np.flatnonzero((record.u != record.u[:1]).any(axis=0)).tolist()
    measured = ~np.isnan(record.y)
    if not inputs or not measured.any():
        return {}
    feedback, length = feedback or find_feedback(record), typical_length(record)
    y = standardised(held_over_gaps(record.y[:, measured.any(axis=0)]))
    signals = _Signals(standardised(record.u), y, first_rows(record), np.flatnonzero(measured.any(axis=1)))
    width = 1 + min(_MOST_LAGS, _COLUMNS // len(inputs), len(signals.rows) // (12 * len(inputs)), length // 4)
    # A controller reads y(k) before it sets u(k), so lag 0 would find the controller.
    earliest = {channel: int(channel in feedback.inputs) for channel in inputs}
    near = {channel: range(first, first + width) for channel, first in earliest.items()}
    found = _onsets(signals, near, signals.rows_for(near))[0]
    peaks = _correlation_peaks(signals, inputs, length // 2)
    far = {c: range(peak - 3 * width // 4, peak - 3 * width // 4 + width) for c, peak in peaks.items()}
    far = {channel: lags for channel, lags in far.items() if lags.start > width // 8}
    if far:
        rows = signals.rows_for(near | far)
        later, misfit = _onsets(signals, near | far, rows)
        # A periodic input explains as much a whole period later, and must not win by chance.
        if _onsets(signals, near, rows)[1] - misfit > 6 * np.sqrt(width * y.shape[1]):
            found = {channel: lags.start for channel, lags in far.items()} | later
    # A slow effect may show in block means alone, which cannot time it. A few moves cannot prove an input idle.
    seldom = [channel for channel, count in enumerate(count_moves(record)) if 0 < count < FEWEST_MOVES]
    usual = int(np.median(list(found.values()) or [0]))  # an input that cannot be timed is likeliest like the others
    acting = dict.fromkeys(seldom, usual) | {channel: earliest[channel] for channel in feedback.inputs}
    acting = {channel: earliest[channel] for channel in peaks} | acting
    return dict(sorted((acting | found | dict.fromkeys(feedback.unexcited, 1)).items()))


def _correlation_peaks(signals: _Signals, inputs: list[int], reach: int) -> dict[int, int]:
    """The lag at which each input correlates best with an output, on the shortest block means that show it."""
    peaks: dict[int, int] = {}
    size = -(-len(signals.u) // _MOST_BLOCKS)
    while len(signals.u) // size >= _FEWEST_BLOCKS and len(peaks) < len(inputs):
        (u, firsts), y = block_means(signals.u, signals.firsts, size), block_means(signals.y, signals.firsts, size)[0]
        effects = np.fft.rfft([_prewhitened(output, firsts) for output in y.T], 2 * len(y))
        for channel in (channel for channel in inputs if channel not in peaks):
            cause = np.fft.rfft(_prewhitened(u[:, channel], firsts), 2 * len(y))
            scores = np.abs(np.fft.irfft(effects * cause.conj())[:, : reach // size + 1]).max(axis=0) / np.sqrt(len(y))
            if scores.max() > _CLEAR_PEAK:
                peaks[channel] = size * int(np.argmax(scores > 0.7 * scores.max()))
        size *= _COARSER
    return peaks


def _prewhitened(signal: Array, firsts: Rows) -> Array:
    """What the signal's own past does not predict, with a unit spread."""
    past = with_constant(lagged(signal, np.arange(len(signal)), range(1, _WHITENING_LAGS + 1), firsts))
    return standardised((signal - past @ least_squares(past, signal))[:, None])[:, 0]


def _onsets(signals: _Signals, windows: dict[int, range], rows: Rows) -> tuple[dict[int, int], float]:
    """The first lag in its window that each input needs, and the regression's misfit as -2 log likelihood."""
    n_outputs, width = signals.y.shape[1], max(map(len, windows.values()))
    own = range(1, 1 + max(1, min(width - 1, 12, 40 // n_outputs)))
    n_features = n_outputs * len(own) + width * len(windows)
    if len(rows) < 2 * n_features + n_outputs:
        return {channel: lags.start for channel, lags in windows.items()}, 0.0
    driving = [lagged(signals.u[:, channel], rows, lags[::-1], signals.firsts) for channel, lags in windows.items()]
    table = np.hstack([lagged(signals.y, rows, own, signals.firsts), *driving, signals.y[rows]])
    _remove_offsets(table, signals.firsts[rows])
    gram = table.T @ table
    gram[np.diag_indices_from(gram)] += 1e-10 * len(rows)
    found, everything = {}, np.arange(len(gram))
    for position, (channel, lags) in enumerate(windows.items()):
        mine = n_outputs * len(own) + position * width + np.arange(width)
        order = np.r_[np.delete(everything[:n_features], mine), mine, everything[n_features:]]
        root = np.linalg.cholesky(gram[np.ix_(order, order)])[n_features:]
        # What each lag explains beyond all longer ones, in units of the whitened residual's variance.
        explained = solve_triangular(root[:, n_features:], root[:, n_features - width : n_features], lower=True)
        first = _first_needed((explained**2).sum(axis=0)[::-1] * (len(rows) - n_features), n_outputs)
        if first is not None:
            found[channel] = lags[first]
    return found, 2 * len(rows) * float(np.log(root[:, n_features:].diagonal()).sum())


def _remove_offsets(table: Array, firsts: Rows) -> None:
    starts = np.flatnonzero(np.diff(firsts, prepend=-1))
    if len(starts) > len(table) // 20:  # the experiments are too short for each to have an offset of its own
        starts = starts[:1]
    for part in np.split(table, starts[1:]):
        part -= part.mean(axis=0)


def _first_needed(scores: Array, n_outputs: int) -> int | None:
    needed = scores.cumsum() > chdtri(n_outputs * np.arange(1, len(scores) + 1), _FALSE_ALARM)
    needed |= scores > chdtri(n_outputs, _FALSE_ALARM / 10)
    if not needed.any():
        return None
    first = int(needed.argmax())
    while first and scores[first - 1] > chdtri(n_outputs, 0.01):  # a response that sets in gently
        first -= 1
    return first
