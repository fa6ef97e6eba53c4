"""Was a controller acting? An input reacts to the outputs if any of these shows.

- The outputs' past predicts its moves, beyond what a longer past of the inputs does (Granger's test).
  Under a large test signal it predicts only a small share of them, which must then oppose the outputs.
- It holds the running sum of an output, as under integral action.
- It moves with the outputs in the same sample, and does so as a controller would. Direct feedthrough looks alike,
  but a controller jumps at a new set point while the output stays, has an integral term, or holds an output still.
- It switches between two levels when an output crosses a threshold, as a thermostat does.

Only rows in which the input moves count, and robustly, so that set points and saturation do not hide the law.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import fdtrc

from freerun.arrays import Array
from freerun.data.record import Record
from freerun.diagnosis.regression import (
    Rows,
    changes,
    first_rows,
    held_over_gaps,
    lagged,
    least_squares,
    robust_spread,
    robust_weights,
    sampled,
    standardised,
    typical_length,
    with_constant,
)

_LAGS, _COLUMNS, _ROWS = 12, 90, 3000
_ROWS_PER_COLUMN = 4
_CHANCE = 1e-4
_EXACT = 1e-4  # of an input's typical move: what its own past predicts this well follows a plan
_PREDICTED_SHARE = 0.25  # less can come from noise on a measured input, which the outputs see through
_SIMULTANEOUS_SHARE, _FAINT_SHARE = 0.25, 0.02
_INTEGRAL_SHARE = 0.6  # an inverse response comes to about half
_STRETCH, _LEADS = 100, 4  # rows
_CLEAR = 5.0  # standard errors
_AVERAGES = (40, 80, 160, 400, 1500, 10**9)  # rows; an output may merely remember the input's own distant past
_JUMP = 6.0  # robust spreads
_OWN_SHARE = 0.05  # an input with less movement of its own is wholly the controller's reaction
_FEWEST_SWITCHES = 8
_STRETCHES = 12


@dataclass(frozen=True)
class Feedback:
    """`inputs` react to the outputs. `unexcited` are those of them that do nothing else."""

    inputs: tuple[int, ...] = ()
    unexcited: tuple[int, ...] = ()

    @property
    def excited(self) -> bool:
        """False if the log shows only the controller, as under a fixed set point, and so cannot identify the plant."""
        return not self.unexcited


@dataclass(frozen=True)
class _Log:
    """Standardised signals without gaps. `rows` have their outputs measured, and `2 * lags` rows before them."""

    u: Array
    y: Array
    moves: Array
    rows: Rows
    lags: int


def find_feedback(record: Record) -> Feedback:
    """Find the inputs that react to the outputs. Glitches should have been removed."""
    measured = ~np.isnan(record.y).all(axis=0)
    if not len(record.inputs) or not measured.any():
        return Feedback()
    firsts, y = first_rows(record), record.y[:, measured]
    u, n_signals = standardised(record.u), 2 * len(record.inputs) + y.shape[1]
    lags = max(2, min(_LAGS, _COLUMNS // n_signals, typical_length(record) // 8, len(record) // (10 * n_signals)))
    rows = np.flatnonzero((np.arange(len(record)) - firsts >= 2 * lags) & _are_complete(y, lags))
    log = _Log(u, standardised(held_over_gaps(y)), changes(u, firsts), rows, lags)
    channels = range(len(record.inputs))
    continuous = [channel for channel in channels if _reacts(log, channel)]
    relays = [channel for channel in channels if _switches_at_a_threshold(log, channel)]
    unexcited = [channel for channel in continuous if _own_share(log, channel, continuous) < _OWN_SHARE]
    return Feedback(tuple(sorted({*continuous, *relays})), tuple(unexcited))


def _are_complete(y: Array, lags: int) -> np.ndarray:
    """Rows with no gap in the longest recent past that leaves a tenth of them."""
    missing = np.isnan(y).any(axis=1)
    since_gap = np.arange(len(y)) - np.maximum.accumulate(np.where(missing, np.arange(len(y)), -1))
    needed = min(lags + 1, np.quantile(since_gap, 0.9, method="lower"))
    return since_gap >= needed if needed else np.isfinite(y).sum(axis=1) > 0


def _moving_rows(log: _Log, channel: int) -> Rows:
    return log.rows[log.moves[log.rows, channel] != 0]


def _reacts(log: _Log, channel: int) -> bool:
    rows = sampled(_moving_rows(log, channel), _ROWS)
    # Changes, since the levels of a precise and smooth output are too alike for the normal equations.
    steps = -np.diff(lagged(log.y, rows, range(log.lags + 1)).reshape(len(rows), log.lags + 1, log.y.shape[1]), axis=1)
    inputs = with_constant(lagged(log.u, rows, range(1, 2 * log.lags + 1)))
    past = np.hstack([inputs, log.y[rows - 1], *steps[:, 1:].swapaxes(0, 1)])
    if len(rows) < _ROWS_PER_COLUMN * past.shape[1]:
        return False
    move, present = log.moves[rows, channel], steps[:, 0]
    weights = robust_weights(np.hstack([past, present]), move, least_spread=_EXACT * robust_spread(move))
    unplanned = _remainder(inputs, move, weights)
    if robust_spread(unplanned) < _EXACT * robust_spread(move):
        return False
    others = np.delete(log.moves[rows], channel, axis=1)
    surprises = _remainder(past, np.column_stack([move, present, others]), weights)
    freedom = len(rows) - past.shape[1]
    if _explains(unplanned, surprises[:, 0], weights, past.shape[1] - inputs.shape[1], freedom, _PREDICTED_SHARE):
        return True
    is_random = robust_spread(unplanned) > 0.3 * robust_spread(move)
    if (is_random and _opposes_an_output(log, channel, rows, inputs, weights)) or _sums_an_output(log, channel):
        return True
    # Interference that all channels pick up is no reaction, and the other inputs show it.
    own, shared = np.hsplit(surprises, [1 + present.shape[1]])
    surprise, news = np.hsplit(_remainder(shared, own, weights), [1])
    surprise = surprise[:, 0]
    unexplained = _remainder(news, surprise, weights)
    if not _explains(surprise, unexplained, weights, news.shape[1], freedom, _FAINT_SHARE):
        return False
    if _jumps_alone(own[:, 0], surprise, unexplained):
        return True
    is_strong = _explains(surprise, unexplained, weights, news.shape[1], freedom, _SIMULTANEOUS_SHARE)
    return is_strong and (_follows_a_pid_law(log, channel, rows) or holds_an_output(log.u[:, channel], log.y))


def _opposes_an_output(log: _Log, channel: int, rows: Rows, inputs: Array, weights: Array) -> bool:
    """Whether the input clearly moves against an output's level or its latest change, even under a test signal.

    Against means in the direction that brings the output back. Noise on a measured input gives the other sign.
    """
    n_inputs, n_outputs = log.u.shape[1], log.y.shape[1]
    recent = lagged(log.y, rows, range(1, log.lags + 1))
    responses = least_squares(np.hstack([inputs, recent]), log.y[rows])[channel : log.lags * n_inputs : n_inputs]
    direction = np.sign(responses.sum(axis=0))
    sums = np.r_[0.0, log.u[:, channel].cumsum()]
    known = np.column_stack([inputs, *(sums[rows] - sums[np.maximum(rows - span, 0)] for span in _AVERAGES)])
    latest, older = np.hsplit(recent, [n_outputs])

    def opposes(given: Array) -> Array:
        left = _remainder(np.hstack([known, given]), np.column_stack([log.moves[rows, channel], latest]), weights)
        terms = weights[:, None] * left[:, :1] * left[:, 1:]
        return direction * terms.sum(axis=0) < -_CLEAR * np.sqrt(np.sum(terms**2, axis=0) + 1e-30)

    return bool(opposes(recent[:, :-n_outputs] - older).any() or opposes(older).any())


def _remainder(features: Array, targets: Array, weights: Array) -> Array:
    return targets - features @ least_squares(features, targets, weights)


def _explains(before: Array, after: Array, weights: Array, added: int, freedom: int, share: float) -> bool:
    """Whether `added` features shrank the remainder by more than chance would, and by at least `share`."""
    old, new = float(weights @ before**2), float(weights @ after**2) + 1e-30
    # The weights favour the larger regression. The median, which knows nothing of them, must agree.
    kept = max(new / (old + 1e-30), (robust_spread(after) / (robust_spread(before) + 1e-30)) ** 2)
    return bool(kept < 1 - share and fdtrc(added, freedom, (1 / max(kept, 1e-12) - 1) * freedom / added) < _CHANCE)


def _jumps_alone(whole: Array, surprise: Array, unexplained: Array) -> bool:
    """Whether the outputs fail to move with the input's largest surprises, though they do with its usual ones.

    A jump must be in the `whole` surprise, and in the part of it that the other inputs do not share.
    """
    jumps = np.flatnonzero(np.all([np.abs(s) > _JUMP * robust_spread(s) for s in (whole, surprise)], axis=0))
    followed = 1 - unexplained[jumps] / surprise[jumps]
    usually_followed = 1 - (robust_spread(unexplained) / robust_spread(surprise)) ** 2
    alone = jumps[followed < 0.3 * usually_followed]
    energy = float(np.sum(surprise[alone] ** 2))
    # Where the outputs follow only faintly, their noise can hide that at a small jump.
    is_clear = usually_followed * np.sqrt(energy) > _CLEAR * robust_spread(surprise - unexplained)
    return len(alone) >= 2 and bool(is_clear and energy > 0.25 * np.sum(surprise[jumps] ** 2))


def _sums_an_output(log: _Log, channel: int) -> bool:
    """Whether the input needs an output's running sum, with the sign of its level, as under integral action.

    A plant's input leads its output, where this one lags. The test is on levels, so noise on either does little
    harm. Each stretch has a trend of its own, which takes up the set point.
    """
    starts = sampled(log.rows[::_STRETCH], _ROWS // _STRETCH)
    starts = starts[starts + _STRETCH + _LEADS < len(log.u)]
    if len(starts) < 4:
        return False
    rows = (starts[:, None] + np.arange(_STRETCH)).ravel()
    trend = np.linalg.qr(with_constant(np.linspace(-1, 1, _STRETCH)))[0]
    for output in log.y.T:
        table = np.column_stack([lagged(output, rows, range(-_LEADS, _LEADS + 1)), output.cumsum()[rows]])
        stretches = np.column_stack([table, log.u[rows, channel]]).reshape(len(starts), _STRETCH, -1)
        terms, target = np.hsplit((stretches - trend @ (trend.T @ stretches)).reshape(len(rows), -1), [-1])
        gains, left = _robust_fit(terms, target[:, 0])
        without_sum = _robust_fit(terms[:, :-1], target[:, 0])[1]
        if gains[-1] * gains[:-1].sum() > 0 and left**2 < (1 - _INTEGRAL_SHARE) * (without_sum**2 - _EXACT**2):
            return True
    return False


def _robust_fit(features: Array, target: Array) -> tuple[Array, float]:
    """The coefficients, and the robust spread of what they leave."""
    gains = least_squares(features, target, robust_weights(features, target))
    return gains, robust_spread(target - features @ gains)


def _follows_a_pid_law(log: _Log, channel: int, rows: Rows) -> bool:
    """Whether a proportional term explains the moves, with an integral term of its sign or alone and negative.

    The inverse of a plant has no such integral term, for the plant's static gain would be zero. The law is
    fitted to changes over several rows, which removes the set point and lets the integral show.
    """
    target = log.moves[rows, channel] - log.moves[rows - log.lags, channel]
    # Under a white input a short law imitates many a plant's inverse, so there it must be all but exact.
    tolerance = 0.15 if log.moves[rows, channel].std() < 1 else 0.02
    for output in log.y.T:
        change = lagged(output, rows, (2, 1, 0)) - lagged(output, rows - log.lags, (2, 1, 0))
        terms = np.column_stack([np.diff(change, order)[:, -1] for order in range(3)])
        (integral, proportional, derivative), left = _robust_fit(terms, target)
        if left > tolerance * robust_spread(target):
            continue
        doubt = left * np.sqrt(np.linalg.pinv(terms.T @ terms)[0, 0]) + 1e-4 * abs(proportional)
        if integral * np.sign(proportional) > 4 * doubt:
            return True
        if proportional < 0 and max(abs(integral), abs(derivative)) < 0.01 * -proportional:
            return True
    return False


def holds_an_output(u: Array, y: Array) -> bool:
    """Whether one input wanders while an output does not, which no plant with a static gain would do."""
    size = len(u) // _STRETCHES
    if size < 2 * _LAGS:
        return False
    signals = standardised(np.column_stack([u, y]))
    slow = signals[: _STRETCHES * size].reshape(_STRETCHES, size, -1).mean(axis=1).std(axis=0)
    return bool(slow[0] > 0.35 and (slow[1:][signals[:, 1:].any(axis=0)] < 0.4 * slow[0]).any())


def _own_share(log: _Log, channel: int, reacting: list[int]) -> float:
    """The share of the input's movement that no fixed law of the outputs and the free inputs explains.

    Moves are added up over stretches: rounding then cancels, and the effect of a set point builds up.
    """
    u, rows = log.u[:, channel], _moving_rows(log, channel)
    saturated = np.cumsum((u == u.min()) | (u == u.max()))
    rows = rows[saturated[rows] == saturated[rows - log.lags]]
    signals = np.hstack([log.y, np.delete(log.u, reacting, axis=1)])
    if len(rows) < _ROWS_PER_COLUMN * signals.shape[1] * (log.lags + 1):
        return 1.0
    fitted = sampled(rows)
    features = with_constant(lagged(signals, fitted, range(log.lags + 1)))
    law = least_squares(features, log.moves[fitted, channel])
    reaction = law[-1] + sum(signals[rows - lag] @ gains for lag, gains in enumerate(np.split(law[:-1], log.lags + 1)))
    moves, stretches = log.moves[rows, channel], np.arange(0, len(rows), 2 * log.lags)
    own, whole = (np.sum(np.add.reduceat(part, stretches) ** 2) for part in (moves - reaction, moves))
    return float(own / whole) if whole else 1.0


def _switches_at_a_threshold(log: _Log, channel: int) -> bool:
    """Whether an output's crossing of some level times a two-valued input's switches far better than a clock does."""
    u, switches = log.u[:, channel], np.flatnonzero(log.moves[:, channel])[:400]
    if len(switches) <= _FEWEST_SWITCHES or ((u > u.min()) & (u < u.max())).any():
        return False
    spells = np.array(list(pairwise(switches)))
    kinds = [spells[0::2], spells[1::2]]
    by_clock = sum(np.abs(np.diff(kind) - np.median(np.diff(kind))).sum() for kind in kinds)
    if by_clock < len(spells):  # a square wave
        return False
    for output in log.y.T:
        at, before = (np.abs(output[switches - lag] - output[switches - lag - 1]).mean() for lag in (0, 1))
        feeds_through = at > 3 * before  # then the switch causes the crossing
        for late in range(int(feeds_through), 3):
            by_level = sum(min(_mistiming(sign * output, kind, late) for sign in (1, -1)) for kind in kinds)
            if by_level < 0.3 * by_clock:
                return True
    return False


def _mistiming(output: Array, spells: Rows, late: int) -> float:
    """The rows by which a rise to one level misses the ends of the spells, in all."""
    level = np.quantile(output[spells[:, 1] - late], 0.1)
    ends = [start + np.argmax(np.r_[output[start : 2 * stop - start] >= level, True]) for start, stop in spells]
    return float(np.abs(spells[:, 1] - late - ends).sum())
