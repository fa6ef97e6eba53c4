"""Does the error build up with an input? Then what looks like drift may be a slow state that the model lacks.

A cell's charge or a tank's level moves too slowly to show from one row to the next. So the error is averaged over
long blocks, and its changes are set against the inputs' sums between them. A random walk has no such relation.
"""

from __future__ import annotations

import numpy as np

from freerun.arrays import Array, rows_of
from freerun.diagnosis.regression import (
    block_means,
    held_over_gaps,
    least_squares,
    robust_spread,
    robust_weights,
    with_constant,
)
from freerun.validation.runs import Case

_BLOCKS, _FEWEST_BLOCKS = 40, 15
_CLEAR = 4.0  # standard errors


def accumulating_input(case: Case, output: int) -> str | None:
    """The input whose running sum the error follows, unless a steady drift explains that clearly better."""
    lengths, rows = case.spans[:, 2] - case.spans[:, 1], rows_of(case.spans[:, 1:])
    error = held_over_gaps((case.y[rows, output] - case.simulation.y[rows, output])[:, None])
    firsts = np.repeat(lengths.cumsum() - lengths, lengths)
    means, firsts = block_means(np.hstack([error, case.u[rows]]), firsts, -(-len(rows) // _BLOCKS))
    later = np.flatnonzero(np.arange(len(means)) > firsts)
    if len(later) < _FEWEST_BLOCKS:
        return None
    growth, sums = means[later, 0] - means[later - 1, 0], means[later, 1:] + means[later - 1, 1:]
    for channel, name in enumerate(case.model.input_names):
        own = sums[:, channel, None]
        if channel not in case.feedback.inputs and _last_is_clear(own, growth):
            return None if _last_is_clear(with_constant(own), growth) else name
    return None


def _last_is_clear(features: Array, target: Array) -> bool:
    """Whether a robust regression needs its last feature."""
    gains = least_squares(features, target, robust_weights(features, target))
    last = features[:, -1]
    own = last - features[:, :-1] @ least_squares(features[:, :-1], last)
    return bool(abs(gains[-1]) * np.linalg.norm(own) > _CLEAR * robust_spread(target - features @ gains))
