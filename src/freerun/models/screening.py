"""Keeping a sensor's glitch out of the state that a run starts from.

The diagnosis of a log takes a hundred times as long as a short forecast. So it is asked only about a history that
holds a value far outside the training range, or one that the model did not expect.
"""

from __future__ import annotations

import warnings

import numpy as np

from freerun.arrays import Array, Indices, Mask
from freerun.data.record import Record
from freerun.diagnosis.glitches import Glitches, find_glitches
from freerun.diagnosis.regression import Rows
from freerun.engine.segments import Segments
from freerun.errors import GlitchWarning
from freerun.models.ensemble import Ensemble
from freerun.models.ranges import usual_range
from freerun.models.running import free_run

_RECENT = 500  # rows; what came before is checked for values far out of range alone
_SURPRISE = 6.0  # times the usual one-step error
_SLIGHT = 0.03  # of the training range: a smaller glitch does little harm
_LONE = 10.0  # times the largest of the other steps
_FEWEST_ROWS = 5


def screened(model: Ensemble, u: Array, y: Array, histories: Indices, first_row: int = 0) -> tuple[Array, Array]:
    """The signals without the glitches in the (first row, end) of each history, of which nothing later is read.

    A model that was not fitted knows no range, and takes every value as it is. `first_row` is added to named rows.
    """
    if model.training is None:
        return u, y
    suspects = [(first, end) for first, end in histories.tolist() if end > first]
    found = [(first, end, each) for first, end in suspects if (each := _glitches(model, u[first:end], y[first:end]))]
    if not found:
        return u, y
    u, y, sentences = u.copy(), y.copy(), []
    for first, end, glitches in found:
        history = Record(u[first:end], y[first:end], input_names=model.inputs, output_names=model.outputs)
        cleaned = glitches.removed_from(history)
        u[first:end], y[first:end] = cleaned.u, cleaned.y
        sentences += [text for _, text in glitches.shifted(first + first_row).sentences(history)]
    warnings.warn(f"the history has glitches. {' '.join(sentences[:5])}", GlitchWarning, stacklevel=4)
    return u, y


def _glitches(model: Ensemble, u: Array, y: Array) -> Glitches | None:
    low, high = np.hstack([usual_range(model, "input"), usual_range(model, "output")])
    signals, widths = np.hstack([u, y]), high - low
    is_far = (np.fmin.reduce(signals) < low - widths) | (np.fmax.reduce(signals) > high + widths)
    skipped = max(len(y) - _RECENT - model.warmup, 0)
    errors = np.abs(y[skipped:] - _one_step(model, u[skipped:], y[skipped:]))
    is_surprise = errors > np.maximum(_SLIGHT * widths[u.shape[1] :], _SURPRISE * _usual_error(model))
    if not is_far.any():
        is_surprise[: min(model.warmup, len(errors) // 2)] = False  # the state is not known yet
        if not is_surprise.any():
            return None
    start = 0 if is_far.any() else skipped
    found = find_glitches(Record(u[start:], y[start:])).shifted(start)
    lone = (skipped + _lone_jump(*each) for each in zip(y[skipped:].T, errors.T, is_surprise.T, strict=True))
    return Glitches(found.inputs, tuple(map(np.union1d, found.outputs, lone)))


def _one_step(model: Ensemble, u: Array, y: Array) -> Array:
    return free_run(model, u, y, Segments.one_step(0, 0, len(y))).y


def _usual_error(model: Ensemble) -> Array:
    stored = (each.model for each in (model.training.held_out if model.training else ()) if each.horizon == 1)
    return np.array([error or 0.0 for error in next(stored, [0.0])])


def _lone_jump(y: Array, errors: Array, is_surprise: Mask) -> Rows:
    """The row, if any, that dwarfs all other steps and that the model did not see coming. A short history can tell."""
    rows, none = np.flatnonzero(~np.isnan(y)), np.zeros(0, np.intp)
    if len(rows) < _FEWEST_ROWS:
        return none
    at = int(np.argmax(np.abs(y[rows] - np.median(y[rows]))))
    jump = np.abs(np.diff(y[rows[max(at - 1, 0) : at + 2]])).min()
    is_lone = jump > _LONE * np.abs(np.diff(np.delete(y[rows], at))).max()
    return rows[at : at + 1] if is_lone and is_surprise[rows[at]] and errors[rows[at]] > jump / 2 else none
