"""What the validation data says about the experiment: its excitation, and whether a controller was acting."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.special import chdtrc

from freerun.data.record import Array
from freerun.validation.residuals import is_exact, one_step_residuals, standardised
from freerun.validation.runs import Case

_FEWEST_MOVES = 4
_REGRESSION_ROWS = 20_000
_FEEDBACK_LAGS = 3
_FEEDBACK_CHANCE = 1e-3
_FEEDBACK_SHARE = 0.01  # of an input's surprises that the residuals must explain


def weak_excitation(case: Case) -> Iterator[str]:
    """A phrase for each way in which the inputs fail to exercise the plant."""
    model, names = case.model, case.model.input_names
    nonlinear = not all(member.linear for member in model.members)
    trained = np.ptp(model.training.input_range, axis=0) if model.training else np.zeros(len(names))
    for name, signal, width in zip(names, case.u.T, trained, strict=True):
        if fault := _weakness(signal, width, nonlinear):
            yield f"{name} {fault}"
    u = standardised(case.u[case.excerpt_rows])
    correlations = u.T @ u / len(u)
    for first, second in combinations(range(len(names)), 2):
        if abs(correlations[first, second]) > 0.98:
            yield f"{names[first]} and {names[second]} move together, so their effects cannot be told apart"


def _weakness(signal: Array, trained_width: float, nonlinear: bool) -> str | None:
    moves, low, high = np.count_nonzero(np.diff(signal)), signal.min(), signal.max()
    if not moves:
        return "is constant"
    if moves < _FEWEST_MOVES:
        return "changes only " + ("once" if moves == 1 else f"{moves} times")
    if high - low < 0.1 * trained_width:
        return f"covers only {(high - low) / trained_width:.0%} of its training range"
    if _is_narrowband(signal):
        return "is little more than one sine or one slow drift"
    if nonlinear and ((signal == low) | (signal == high)).all():
        return "takes only two values, which shows nothing of the behaviour between them"
    return None


def _is_narrowband(signal: Array) -> bool:
    thinned = signal[:: -(-len(signal) // 2**16)]  # aliasing moves a spectral line, but keeps it a line
    if len(thinned) < 100:
        return False
    # The taper gathers a line into four bins, but hides what happens near the ends: both views must agree.
    for taper, share in ((np.hanning(len(thinned)), 0.99), (1.0, 0.75)):
        power = np.sort(np.abs(np.fft.rfft((thinned - thinned.mean()) * taper)) ** 2)
        if power[-4:].sum() <= share * power.sum():
            return False
    return True


def reacting_inputs(case: Case) -> list[str]:
    """The inputs that answer the outputs' noise, as a controller's would.

    An input is regressed on the inputs' past, and on the simulated outputs that follow from it. In open
    loop the rest is independent of the latest one-step residuals; this is Granger's test of that.
    """
    names, rows = case.model.input_names, case.excerpt_rows
    residuals = one_step_residuals(case)
    for output, residual in enumerate(residuals.T):
        if not np.isfinite(residual).any() or np.isinf(residual).any() or is_exact(case, output, residual):
            residual[:] = 0.0
    u, simulated, noise = (standardised(s) for s in (case.u[rows], case.simulation.y[rows], residuals))
    lags = min(10, len(rows) // (10 * (u.shape[1] + noise.shape[1])))
    ages = rows - np.repeat(case.excerpt[:, 1], case.excerpt[:, 2] - case.excerpt[:, 1])
    now = np.flatnonzero(ages >= max(lags, _FEEDBACK_LAGS))
    if not names or lags < 2 or len(now) < len(rows) / 2:
        return []
    now = now[:: -(-len(now) // _REGRESSION_ROWS)]
    past = [signal[now - lag] for signal in (u, simulated) for lag in range(1, lags + 1)]
    known = np.column_stack([np.ones(len(now)), *past])
    both = np.hstack([u[now], *(noise[now - lag] for lag in range(_FEEDBACK_LAGS + 1))])
    surprises, news = np.hsplit(both - known @ np.linalg.lstsq(known, both)[0], [len(names)])
    return [name for name, s in zip(names, surprises.T, strict=True) if _explains(news, s, len(names))]


def _explains(news: Array, surprise: Array, n_tests: int) -> bool:
    if np.mean(surprise**2) < 1e-10:  # an input that its own past predicts exactly follows a plan
        return False
    explained = news @ np.linalg.lstsq(news.T @ news, surprise @ news)[0]
    terms = news * surprise[:, None]  # regressing ones on these gives a score test that allows for steps
    weights, _, rank, _ = np.linalg.lstsq(terms.T @ terms, terms.sum(axis=0))
    significant = rank and chdtrc(rank, np.sum(terms @ weights)) < _FEEDBACK_CHANCE / n_tests
    return bool(significant and np.sum(explained**2) > _FEEDBACK_SHARE * np.sum(surprise**2))
