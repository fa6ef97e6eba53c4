"""Is anything predictable left in the residuals?

The ideal model's residual e is pure noise: the one-step residual if noise enters before the feedback, and
the free-run residual if only the sensor adds it. Then, for any past signal x (e itself, an input, an input's
square) and lag k >= 1, the terms e(t) x(t-k) have zero mean and are uncorrelated, so

    z = sum(e(t) x(t-k)) / sqrt(sum(e(t)^2 x(t-k)^2))

is standard normal. That holds for coloured inputs, under feedback, for noise of varying size, and with
samples missing, which count as zeros. The band is a Bonferroni bound over all lags, signals and outputs, so
one point outside it fails the test.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from freerun.arrays import Array, Indices
from freerun.diagnosis.regression import standardised
from freerun.validation.runs import Case
from freerun.validation.scores import rms

Kind = Literal["one_step", "free_run"]

FALSE_ALARMS = 0.05
_NEGLIGIBLE = 0.05  # no band is narrower: on a long record every real model would fail
_MOST_LAGS = 30
_FEWEST_PAIRS = 30
_EXACT = 1e-6  # a residual below this share of the output's spread is rounding error
_FORGOTTEN = 0.2  # a trace of the initial state below this share of the residual does no harm


@dataclass(frozen=True, eq=False)
class Correlation:
    """It correlates a residual with a signal's past, at lags 1, 2, ..."""

    input: str | None  # None is the residual itself
    squared: bool
    values: Array
    band: Array

    @property
    def excess(self) -> float:
        """Above 1 if the correlation leaves the band."""
        return float(np.max(np.abs(self.values) / self.band))

    @property
    def worst_lag(self) -> int:
        return 1 + int(np.argmax(np.abs(self.values) / self.band))

    @property
    def label(self) -> str:
        return "its own past" if self.input is None else self.input + " squared" * self.squared


@dataclass(frozen=True, eq=False)
class ResidualTest:
    """`correlations` starts with the autocorrelation. It is empty if the residual could not be tested."""

    output: str
    kind: Kind
    samples: int
    correlations: tuple[Correlation, ...] = ()

    @property
    def passed(self) -> bool | None:
        return self.worst.excess <= 1 if self.correlations else None

    @property
    def worst(self) -> Correlation:
        return max(self.correlations, key=lambda correlation: correlation.excess)


def residual_tests(case: Case) -> list[ResidualTest]:
    """Both residuals of every output."""
    rows, inputs = _layout(case), _input_signals(case)
    tests: list[ResidualTest] = []
    kinds: dict[Kind, Array] = {"one_step": _one_step_residuals(case), "free_run": _free_run_residuals(case)}
    for kind, residuals in kinds.items():
        padded = np.full((len(inputs), residuals.shape[1]), np.nan)
        padded[rows] = residuals
        tests += _tested(case, kind, padded, inputs)
    return tests


def _one_step_residuals(case: Case) -> Array:
    """They cover the excerpt, and are NaN where a tap held no measurement: there the error spans several steps."""
    model, rows = case.model, case.excerpt_rows
    memory = max(member.memory for member in model.members)
    gaps = np.concatenate([[0], np.cumsum(np.isnan(case.y).any(axis=1))])
    firsts = np.repeat(case.excerpt[:, 0], case.excerpt[:, 2] - case.excerpt[:, 1])
    usable = (gaps[rows] == gaps[np.maximum(rows - memory, firsts)]) & (rows >= firsts + model.warmup)
    return np.where(usable[:, None], case.y[rows] - case.one_step, np.nan)


def _free_run_residuals(case: Case) -> Array:
    """They cover the excerpt, without the error that comes from starting at noisy measurements."""
    residuals = case.y[case.excerpt_rows] - case.simulation.y[case.excerpt_rows]
    finite = np.where(np.isfinite(residuals), residuals, 0.0)
    noise = np.sqrt(np.sum(finite**2, axis=0) / np.maximum(np.count_nonzero(finite, axis=0), 1))
    stretches = np.split(residuals, np.cumsum(case.excerpt[:-1, 2] - case.excerpt[:-1, 1]))
    for stretch, traces in zip(stretches, _start_traces(case, noise), strict=True):
        for residual, trace, size in zip(stretch.T, traces.T, _FORGOTTEN * noise, strict=True):
            if np.isfinite(trace).all() and np.isfinite(residual).any() and not np.isinf(residual).any():
                _forget_start(residual, trace, size)
    return residuals


def _start_traces(case: Case, noise: Array) -> Iterator[Array]:
    """For each stretch, find how far the free run moves when the warm-up's measurements are disturbed."""
    spans, y = case.excerpt, np.array(case.y)
    spread = np.array([np.nanstd(column) if np.isfinite(column).any() else 0.0 for column in y[case.excerpt_rows].T])
    starts = case.simulate(case.model, y, spans).y
    for first, start, _ in spans:
        y[first:start] += 0.3 * spread + noise * (-1) ** np.arange(start - first)[:, None]
    disturbed = case.simulate(case.model, y, spans).y
    for _, start, stop in spans:
        yield np.nan_to_num(disturbed[start:stop], posinf=np.nan) - starts[start:stop]


def _forget_start(residual: Array, trace: Array, negligible: float) -> None:
    """Drop the rows of the transient, up to half of all. An integrator's lasting offset is subtracted."""
    transient = np.flatnonzero(np.abs(trace - trace[-1]) > negligible)
    residual[: min(transient.max(initial=-1) + 1, len(residual) // 2)] = np.nan
    if abs(trace[-1]) > negligible and np.isfinite(residual).any():
        residual -= np.nanmean(residual)


def _layout(case: Case) -> Indices:
    """Find where the excerpt's rows stand once its stretches are set apart, so that no lag spans two."""
    lengths = case.excerpt[:, 2] - case.excerpt[:, 1]
    return np.arange(lengths.sum()) + _MOST_LAGS * np.repeat(np.arange(len(lengths)), lengths)


def _input_signals(case: Case) -> Array:
    """The inputs and then their squares, standardised and laid out."""
    rows, u = _layout(case), standardised(case.u[case.excerpt_rows])
    signals = np.zeros((rows[-1] + 1, 2 * u.shape[1]))
    signals[rows] = np.hstack([u, standardised(np.round(u**2, 9))])
    return signals


def _is_exact(case: Case, output: int, residual: Array) -> bool:
    measured = case.y[case.excerpt_rows, output]
    return rms(residual[~np.isnan(residual)]) <= _EXACT * np.nanstd(measured) + 1e-14 * np.nanmax(abs(measured))


def _tested(case: Case, kind: Kind, residuals: Array, inputs: Array) -> Iterator[ResidualTest]:
    names, known = case.model.input_names, ~np.isnan(residuals)
    labels = [(None, False), *((name, squared) for squared in (False, True) for name in names)]
    e, diverged = np.zeros(residuals.shape), [np.isinf(column).any() for column in residuals.T]
    for output, (residual, rows) in enumerate(zip(residuals.T, known.T, strict=True)):
        if rows.any() and not diverged[output] and not _is_exact(case, output, residual):
            e[rows, output] = residual[rows] / rms(residual[rows])
    sums, variances, counts = _lagged_sums(e, known, inputs)
    measured = np.count_nonzero(~np.isnan(case.y[case.excerpt_rows]), axis=0)
    for output, (name, samples) in enumerate(zip(case.model.output_names, known.sum(axis=0).tolist(), strict=True)):
        # Scattered samples make few pairs, and a test without power would pass any model.
        if counts[output, 0].max() < _FEWEST_PAIRS or 10 * samples < measured[output] or diverged[output]:
            yield ResidualTest(name, kind, samples)
            continue
        lags = min(_MOST_LAGS, samples // 5)
        limit = -NormalDist().inv_cdf(FALSE_ALARMS / (2 * lags * len(labels) * residuals.shape[1]))
        values, errors = (s[output] / np.maximum(counts[output], 1) for s in (sums, np.sqrt(variances)))
        values, bands = np.clip(values[:, :lags], -1, 1), np.clip(limit * errors[:, :lags], _NEGLIGIBLE, 1)
        found = [Correlation(*label, *curves) for label, *curves in zip(labels, values, bands, strict=True)]
        yield ResidualTest(name, kind, samples, tuple(found))


def _lagged_sums(e: Array, known: np.ndarray, inputs: Array) -> Array:
    """Sums of e(t) x(t-k), of its square, and the number of terms: each (outputs, e itself and the inputs, lags)."""
    sums = np.zeros((3, e.shape[1], 1 + inputs.shape[1], _MOST_LAGS))
    own, others = [np.ascontiguousarray(s.T, dtype=np.float64) for s in (e, e**2, known)], (inputs, inputs**2)
    totals = own[2].sum(axis=1)
    for at, lag in enumerate(range(1, min(_MOST_LAGS + 1, len(e)))):
        for kind, signals in enumerate(own):
            sums[kind, :, 0, at] = np.vecdot(signals[:, lag:], signals[:, :-lag])
        for kind, signals in enumerate(others):
            sums[kind, :, 1:, at] = own[kind][:, lag:] @ signals[:-lag]
        sums[2, :, 1:, at] = (totals - known[:lag].sum(axis=0))[:, None]
    return sums
