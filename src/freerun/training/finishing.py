"""The last steps for the chosen trials: all of the data, no more members than needed, and their observers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from freerun.models.dynamics import Dynamics
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Candidate, Task
from freerun.training.estimation.disturbance import offset_free
from freerun.training.estimation.estimate import estimate
from freerun.training.folds import NO_STRETCHES, without_each_part
from freerun.training.runtime.budget import Stage, affordable
from freerun.training.search.ensemble import fewest_alike, responses_of
from freerun.training.search.selection import Selection
from freerun.training.search.trials import Pool

_REFIT_ITERATIONS = (3, 24)
_PARTS, _JACKKNIFE_ITERATIONS = 4, 3
_REPLICATED = 4  # trials that stand for a model in its held-out scores and replicates, and at least two in each fold


@dataclass(frozen=True)
class Finished:
    selection: Selection  # with only the members that were kept
    candidates: list[Candidate]
    members: tuple[Dynamics, ...]
    by_fold: list[tuple[Dynamics, ...]]  # as each fold trained them, ready to run on what it held out
    replicates: list[tuple[Dynamics, ...]]  # the plant alone, with each part of the log left out in turn


def finish(selection: Selection, pool: Pool, task: Task, work: float) -> Finished:
    candidates = _refitted(selection, pool, task, work)
    kept: Sequence[int] = range(len(candidates))
    if selection.most and len(candidates) > 1:
        kept = fewest_alike(responses_of(candidates, pool), selection.winner.error, selection.most)
    count = max(_REPLICATED // len(pool.folds), 2)
    replicated = [selection.in_fold(n)[:count] if len(fold.held_out) else [] for n, fold in enumerate(pool.folds)]
    jobs = [(candidates[at], pool.data, task) for at in kept]
    jobs += [(trial.candidate, pool.folds[trial.fold].train, task) for trials in replicated for trial in trials]
    deployed = list(pool.workers.map(_deployed, jobs))
    deployed += [_deployed(*job) for job in jobs[len(deployed) :]]  # time was up
    members, *by_fold = (tuple(deployed.pop(0) for _ in group) for group in (kept, *replicated))
    selection = replace(selection, members=[selection.members[at] for at in kept])
    candidates = [candidates[at] for at in kept]
    if len(pool.folds) >= _PARTS:
        replicates = [tuple(member.plant for member in group) for group in by_fold]
        rivals = list(filter(pool.is_sound, selection.rival.trials.values())) if selection.rival else []
        for trial in rivals[::2]:
            replicates[trial.fold] = (trial.candidate.member,)
    else:
        replicates = _jackknifed(candidates[0], pool, task, work / 2) if work else []
    return Finished(selection, candidates, members, by_fold, replicates)


def _jackknifed(candidate: Candidate, pool: Pool, task: Task, work: float) -> list[tuple[Dynamics, ...]]:
    """Where there were too few folds, a few steps from the final weights show what each part of the log decides."""
    if task.clock.expired() or task.max_iterations or not len(pool.folds[0].held_out):
        return []
    rows = affordable(candidate.recipe, None, pool.data.n_rows, work / _PARTS, (_JACKKNIFE_ITERATIONS,) * 2).rows
    if _PARTS * _JACKKNIFE_ITERATIONS * candidate.recipe.iteration_work(rows) > pool.budget:
        return []
    parts = without_each_part(pool.data.thinned(rows, candidate.recipe.history), _PARTS)
    jobs = [(candidate, part, task, _JACKKNIFE_ITERATIONS) for part in parts]
    return [(replicate.member,) for replicate in pool.workers.map(_trained_on, jobs)]


def _refitted(selection: Selection, pool: Pool, task: Task, work: float) -> list[Candidate]:
    """Train the members on, with `work` between them. One that this leaves unsound stays as it was."""
    before = [trial.candidate for trial in selection.members]
    paid = (work / max(len(before), 2) / candidate.recipe.iteration_work(pool.data.n_rows) for candidate in before)
    jobs = [(c, pool.data, task, int(np.clip(n, *_REFIT_ITERATIONS))) for c, n in zip(before, paid, strict=True)]
    after = [] if task.clock.expired() else list(pool.workers.map(_trained_on, jobs))
    after += before[len(after) :]
    return [
        new if pool.recovers(new) or not pool.is_sound(trial) else trial.candidate
        for new, trial in zip(after, selection.members, strict=True)
    ]


def _trained_on(candidate: Candidate, data: Dataset, task: Task, iterations: int) -> Candidate:
    if candidate.recipe.closed_form:
        return candidate.recipe.begin(data, task)
    refitted = estimate(candidate, data, NO_STRETCHES, [Stage(candidate.horizon, data.n_rows, iterations)], task)
    return replace(refitted, stop_reason=candidate.stop_reason)


def _deployed(candidate: Candidate, data: Dataset, task: Task) -> Dynamics:
    if task.disturbance:
        task = replace(task, disturbance=offset_free(task.disturbance))
    return candidate.form.deployed(candidate, data, task)
