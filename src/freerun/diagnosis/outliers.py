"""Additive outliers, alone and in patches (Fox 1972; Chang, Tiao and Chen 1988).

A linear predictor A(q) y = B(q) u + e is fitted under a robust loss. An error of measurement disturbs e, and leaving
its rows out, with their values interpolated by least squares, puts e right again. What the plant really did stays in
its state, so no interpolation can take it out of e. Hence the loss is hard-redescending with a local scale: a row is
left out if it is far from its interpolation, measured against what remains of e around it, and against what e
usually is after such moves of the inputs: a linear predictor misses most where a nonlinear plant is set in motion.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solveh_banded
from scipy.ndimage import maximum_filter1d, minimum_filter1d, uniform_filter1d

from freerun.arrays import Array, Mask
from freerun.diagnosis.regression import (
    Rows,
    lagged,
    least_squares,
    robust_spread,
    robust_weights,
    sampled,
    with_constant,
)

_SUSPECT, _FAR, _FAR_IF_RARE = 4.0, 5.0, 8.0  # spreads of the predictor's errors
_LARGEST = 20.0  # spreads: outliers must not pass for the effect of a move
_LARGEST_SHARE = 0.3  # of the output's spread: the same, where the predictor's errors are tiny
_RARE = 0.003  # of the rows
_ONE_SIDED = 3.0  # at the end of a stretch a real jump looks like an outlier, so it must be this many times farther
_ORDER, _INPUT_LAGS, _COLUMNS, _ROWS = 6, 10, 48, 2000
_ROWS_PER_COLUMN = 8
_NEAR, _AROUND = 9, 41  # rows that the local scale is taken over
_PATCHES = (41, 13, 3)  # in each pass, surprises within so many rows may be the edges of one patch
_MOST_ROUNDS = 12
_SHARPEST = 1.3  # beyond this, what the predictor gains from both sides is lost on a nonlinear plant
_ABRUPT = 0.4  # a fault has this share of its mean size at once, where a transient swells
_OFF_SCALE = 4.0  # times the output's spread: a jump of this size is abrupt, whatever follows it
_NEGLIGIBLE = 0.002  # of the output's spread


@dataclass(frozen=True)
class _Series:
    """One output and the inputs. Each experiment follows a few rows of padding, which have no equation."""

    y: Array
    u: Array
    missing: Mask
    padding: Mask
    first_lags: Rows  # of each input
    order: int
    input_lags: int
    spread: float  # of the output
    least_spread: float


def find_outliers(y: Array, u: Array, firsts: Rows, first_lags: Rows, resolution: float) -> Mask:
    """The rows of one output that are outliers. `first_lags` is 1 for an input that reacts to it, and otherwise 0."""
    known = ~np.isnan(y)
    if known.sum() < 2 * _NEAR or not resolution:
        return np.zeros(len(y), bool)
    series = _laid_out(y, u, firsts, first_lags, resolution)
    left_out, cleaned = np.zeros(len(series.y), bool), series.y
    for patch in _PATCHES:
        polynomial, errors, spread = _predictor(series, cleaned, left_out)
        remaining = _interpolate(polynomial, errors, series, left_out)[1]
        surprises = np.abs(remaining) > _SUSPECT * spread
        suspects = minimum_filter1d(maximum_filter1d(surprises, patch), patch, mode="constant") | surprises
        matched = np.correlate(remaining, polynomial / np.linalg.norm(polynomial), "full")[series.order :]
        suspects |= np.abs(matched) > _SUSPECT * spread  # the trace of a lone outlier is the polynomial itself
        if not (suspects & ~left_out).any():
            break
        spreads = spread + _excess_after_moves(series, errors, spread)
        left_out, deviations = _confirmed(polynomial, errors, series, left_out | suspects, spreads, _FAR)
        cleaned = series.y - deviations
    if 0 < left_out.sum() < _RARE * known.sum():  # so few are as likely to be the noise's own tail
        left_out = _confirmed(polynomial, errors, series, left_out, spreads, _FAR_IF_RARE)[0]
    return left_out[~series.padding]


def _laid_out(y: Array, u: Array, firsts: Rows, first_lags: Rows, resolution: float) -> _Series:
    known = np.flatnonzero(~np.isnan(y))
    columns = min(_COLUMNS, len(known) // _ROWS_PER_COLUMN)
    order = int(np.clip(columns // 2, 2, _ORDER))
    input_lags = int(np.clip((columns - order) // max(u.shape[1], 1), 2, _INPUT_LAGS))
    starts, copies = np.unique(firsts), np.ones(len(y), np.intp)
    copies[starts] += max(order, input_lags)
    source = np.repeat(np.arange(len(y)), copies)
    padding = np.r_[source[1:] == source[:-1], False]
    filled = np.interp(np.arange(len(y)), known, y[known])
    low, middle, high = np.quantile(y[sampled(known)], [0.1, 0.5, 0.9])
    padded = filled[source]
    padded[padding] = np.median(filled[np.minimum(source[padding, None] + np.arange(3), len(y) - 1)], axis=1)
    spread = (high - low) / 2.5
    least_spread = max(resolution / 2, _NEGLIGIBLE * spread)
    missing = np.isnan(y)[source] & ~padding
    return _Series(padded - middle, u[source], missing, padding, first_lags, order, input_lags, spread, least_spread)


def _predictor(series: _Series, cleaned: Array, left_out: Mask) -> tuple[Array, Array, float]:
    """A(q), the errors e of the series as it was logged, and their usual spread."""
    absent, order = series.missing | left_out, series.order
    touched = maximum_filter1d(absent, order + 1, origin=order // 2)
    rows = np.flatnonzero(~touched & ~series.padding)
    if len(rows) < np.count_nonzero(~absent & ~series.padding) / 4:
        rows = np.flatnonzero(~absent & ~series.padding)
    rows = sampled(rows, _ROWS)
    lags = [range(first, first + series.input_lags) for first in series.first_lags]
    driving = [lagged(u, rows, each) for u, each in zip(series.u.T, lags, strict=True)]
    features = with_constant(lagged(cleaned, rows, range(1, order + 1)), *driving)
    weights = robust_weights(features, cleaned[rows], least_spread=series.least_spread)
    gains = least_squares(features, cleaned[rows], weights)
    polynomial = np.r_[1.0, -gains[:order]]
    errors = np.convolve(series.y, polynomial)[: len(cleaned)] - gains[-1]
    input_gains = gains[order:-1].reshape(-1, series.input_lags)
    for u, first, own in zip(series.u.T, series.first_lags, input_gains, strict=True):
        errors -= np.convolve(u, np.r_[np.zeros(first), own])[: len(cleaned)]
    errors[series.padding] = 0.0
    return polynomial, errors, max(robust_spread(cleaned[rows] - features @ gains), series.least_spread)


def _excess_after_moves(series: _Series, errors: Array, spread: float) -> Array:
    """Estimate how much larger than usual each row's error will be, given the latest moves of the inputs."""
    from scipy.optimize import nnls  # slow to import, and most runs of a model never come here

    free = series.u[:, series.first_lags == 0]  # a controller's moves follow an outlier
    moves = np.sqrt(np.abs(np.diff(free, axis=0, prepend=free[:1]))) * ~series.padding[:, None]
    rows = sampled(np.flatnonzero(~series.padding & ~series.missing), _ROWS)
    features = with_constant(lagged(moves, rows, range(_INPUT_LAGS)))
    largest = max(_LARGEST * spread, _LARGEST_SHARE * series.spread)
    gains = nnls(features, np.minimum(np.abs(errors[rows]), largest))[0][:-1]
    excess = np.zeros(len(errors))
    for move, own in zip(moves.T, gains.reshape(_INPUT_LAGS, -1).T, strict=True):
        excess += np.convolve(move, own)[: len(errors)]
    # How the inputs moved before an experiment began is unknown.
    is_early = np.convolve(series.padding, np.ones(_INPUT_LAGS))[: len(errors)] > 0
    return excess + is_early * robust_spread(series.y[rows] - series.y[rows - 1])


def _interpolate(polynomial: Array, errors: Array, series: _Series, left_out: Mask) -> tuple[Array, Array]:
    """How far each absent row is from its least-squares interpolation, and the errors that then remain."""
    rows, deviations, size = np.flatnonzero(left_out | series.missing), np.zeros(len(errors)), len(polynomial)
    if not len(rows):
        return deviations, errors
    equations = rows[:, None] + np.arange(size)
    effects = polynomial * ~np.r_[series.padding, np.ones(size, bool)][equations]
    shifted = np.array([np.r_[np.zeros(by), polynomial][:size] for by in range(size + 1)])
    bands = np.zeros((min(size, len(rows) + 1), len(rows)))
    for offset, band in enumerate(bands):
        count = len(rows) - offset
        band[:count] = np.vecdot(effects[:count], shifted[np.minimum(rows[offset:] - rows[:count], size)])
    bands[0] *= 1 + 1e-10
    pull = np.vecdot(effects, np.r_[errors, np.zeros(size)][equations])
    deviations[rows] = solveh_banded(bands, pull, lower=True) if len(rows) > 1 else pull / bands[0]
    return deviations, np.where(series.padding, 0.0, errors - np.convolve(deviations, polynomial)[: len(errors)])


def _confirmed(
    polynomial: Array, errors: Array, series: _Series, suspects: Mask, spreads: Array, far: float
) -> tuple[Mask, Array]:
    """Suspects are taken back until all the rest are far off. Real behaviour melts away from its edges."""
    void = series.missing | series.padding
    suspects, is_void = suspects & ~void, np.r_[True, void, True]
    for _ in range(_MOST_ROUNDS):
        deviations, remaining = _interpolate(polynomial, errors, series, suspects)
        rows = np.flatnonzero(suspects)
        if not len(rows):
            return suspects, deviations
        starts = np.flatnonzero(np.diff(rows, prepend=-2) > 1)
        lengths = np.diff(starts, append=len(rows))
        ends, sizes = starts + lengths - 1, np.abs(deviations[rows])
        scales = np.maximum.reduceat(np.maximum(_local_spread(remaining, ~void & ~suspects), spreads)[rows], starts)
        # A lone row is interpolated from both sides, and so more closely than it is predicted.
        scales[lengths == 1] /= min(np.linalg.norm(polynomial), _SHARPEST)
        open_sides = is_void[rows[starts]].astype(int) + is_void[rows[ends] + 2]
        limits = np.array([far, far * _ONE_SIDED, np.inf])[open_sides] * scales
        doubtful = ~(sizes > np.repeat(limits, lengths))
        if not doubtful.any():
            break
        suspects[rows[doubtful]] = False
    is_settled = ~np.logical_or.reduceat(doubtful, starts)
    sudden = np.minimum(_ABRUPT * np.add.reduceat(sizes, starts) / lengths, _OFF_SCALE * series.spread)
    is_abrupt = np.minimum(sizes[starts], sizes[ends]) > sudden
    suspects[rows] = np.repeat(is_settled & is_abrupt, lengths)
    return suspects, _interpolate(polynomial, errors, series, suspects)[0]


def _local_spread(errors: Array, measured: Mask) -> Array:
    """Take the larger of the RMS error close by and the mean absolute error around, which one outlier moves less."""
    near, around = (np.maximum(uniform_filter1d(measured * 1.0, rows), 1 / rows) for rows in (_NEAR, _AROUND))
    squares = np.convolve(errors**2, np.full(_NEAR, 1 / _NEAR), "same")
    return np.maximum(np.sqrt(squares / near), uniform_filter1d(np.abs(errors), _AROUND) / around)
