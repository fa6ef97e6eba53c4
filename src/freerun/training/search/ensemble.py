"""Which candidates to average: first all that help on held-out data, and then as few as say the same."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from freerun.arrays import Array
from freerun.training.estimation.candidate import Candidate
from freerun.training.estimation.held_out import held_out_errors
from freerun.training.folds import all_of
from freerun.training.search.probes import respond, shuffled_inputs
from freerun.training.search.scoring import Score, is_better
from freerun.training.search.trials import Pool

MOST_MEMBERS = 4  # each costs as much in every simulation, control step and line of C
_OF_SCATTER = 0.2  # a deviation this much smaller than a member's own adds 2% to an error of that size
_OF_ERROR = 0.05  # and one this much smaller than the held-out error is lost in that


def greedy_ensemble(errors: Array, correlation_time: float) -> list[int]:
    """Forward selection (Caruana and others, 2004), from each candidate's errors on the same held-out rows.

    It goes on for as long as the average is not clearly worse than it has been: a short stretch flatters a few.
    """
    chosen: list[int] = []
    total, best = np.zeros(errors.shape[1:]), None
    while len(chosen) < len(errors):
        others = (number for number in range(len(errors)) if number not in chosen)
        scores = {number: Score.of((total + errors[number]) / (len(chosen) + 1)) for number in others}
        number = min(scores, key=lambda number: scores[number].error)
        if best and is_better(best, scores[number], correlation_time):
            break
        best = scores[number] if not best or scores[number].error < best.error else best
        chosen.append(number)
        total += errors[number]
    return chosen


def fewest_alike(responses: Array, error: float, most: int = MOST_MEMBERS) -> tuple[int, ...]:
    """The smallest set whose mean response is as good as that of all, or else the nearest of `most`.

    The mean of all leaves out the extremes at each sample, so that one that strays cannot move it.
    """
    count = len(responses)
    if count < 3 and most == 1:  # two cannot outvote each other
        return (0,)
    trimmed = (count + 1) // 4
    consensus = np.sort(responses, axis=0)[trimmed : count - trimmed].mean(axis=0)
    deviations = responses - consensus
    products = deviations @ deviations.T / deviations.shape[1]
    tolerance = max(_OF_SCATTER * np.sqrt(np.median(products.diagonal())), _OF_ERROR * error)
    for size in range(1, min(count, most) + 1):
        sets = np.array(list(combinations(range(count), size)))
        squares = products[sets[:, :, None], sets[:, None, :]].mean(axis=(1, 2))
        if squares.min() <= tolerance**2:
            break
    best = 0 if squares[0] <= tolerance**2 else squares.argmin()  # the first had the best held-out errors
    return tuple(sets[best].tolist())


def responses_of(candidates: Sequence[Candidate], pool: Pool) -> Array:
    """A row for each: its free run on new inputs or, if it is to predict, its errors on the log."""
    data, task = pool.data, pool.task
    if task.horizon:
        stretches = all_of(data, max(candidate.recipe.history for candidate in candidates))
        return np.nan_to_num([held_out_errors(c, data, task, stretches).ravel() for c in candidates])
    inputs = shuffled_inputs(data, 8, int(np.clip(data.typical_length // 5, 1000, 5000)))
    responses = np.array([respond(candidate.member, inputs)[0] for candidate in candidates])
    if task.disturbance:  # a warm-up finds the level
        responses -= responses.mean(axis=(1, 2), keepdims=True)
    return responses.reshape(len(candidates), -1)
