"""Successive halving (Jamieson and Talwalkar, 2016): a short training for many, and ever more for ever fewer.

Each round of proposals, and then each rung, may spend an equal share of what the earlier ones have left.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from freerun.training.estimation.candidate import Recipe
from freerun.training.runtime.budget import Stage, affordable, work_of
from freerun.training.search.space import Space
from freerun.training.search.trials import Entry, Job, Pool, Trial

_RUNGS, _RUNGS_WITH_FOLDS = (8, 4, 2), (5,)  # how many go on, in each fold
_FIRST_TRAININGS, _FIRST_TRAININGS_OF_A_SLOW_PLANT = 150, 30  # that a search's budget pays for, at least
_CURRICULUM_ITERATIONS, _FIRST_ITERATIONS, _LINEAR_ITERATIONS = 36, 30, 20
_PLANNED_ITERATIONS = 55  # what a first training is taken to need, when its rows are chosen
_LATER_ITERATIONS = (30, 100)
MEASUREMENTS_PER_WEIGHT = 2.25
_FEWEST_PER_ROUND = 4
_MOST_PASSED_OVER = 30


def first_stages(recipe: Recipe, pool: Pool) -> list[Stage]:
    """A short training, on as many rows as a small part of the budget pays for."""
    if recipe.closed_form:
        return []
    # A part of the log is little use unless it spans several time constants.
    slow = pool.data.spans_few(pool.task.time_constant)
    work = pool.budget / (_FIRST_TRAININGS_OF_A_SLOW_PLANT if slow else _FIRST_TRAININGS)
    early, last = recipe.curriculum, _LINEAR_ITERATIONS if recipe.linear else _FIRST_ITERATIONS
    rows = affordable(recipe, None, pool.rows, work, (_PLANNED_ITERATIONS,) * 2).rows
    stages = [Stage(horizon, rows, _CURRICULUM_ITERATIONS // (len(early) + 1)) for horizon in early]
    return [*stages, Stage(pool.task.horizon, rows, last)]


def run_pilots(space: Space, pool: Pool) -> None:
    pilots = space.pilots(pool)
    pool.run([Job(recipe, fold, first_stages(recipe, pool)) for recipe in pilots for fold in pool.fold_numbers])
    owed = [recipe for recipe in pilots if recipe not in pool.entries]  # time was up
    pool.run([Job(recipe, 0, []) for recipe in owed[: 1 if space.is_open else None]], here=True)


def successive_halving(space: Space, pool: Pool) -> None:
    has_folds = len(pool.folds) > 1
    rounds, rungs = space.rounds, _RUNGS_WITH_FOLDS if has_folds else _RUNGS
    shares = _equal_shares(pool, len(rounds) + int(has_folds) + len(rungs))
    for propose in rounds:
        share = next(shares)
        screen(pool, propose(pool), share)
    if has_folds:
        cross_validate(pool, _contenders(space, pool), next(shares))
    for count in rungs:
        promote(pool, _contenders(space, pool), count, next(shares))


def _equal_shares(pool: Pool, steps: int) -> Iterator[float]:
    """Each share is worked out when it is asked for, from what is left by then."""
    for steps_left in range(steps, 0, -1):
        yield max(pool.budget - pool.spent, 0.0) / pool.task.cost / steps_left


def _contenders(space: Space, pool: Pool) -> list[Entry]:
    """Linear models only go on training if there is no network."""
    allowed = [entry for recipe, entry in pool.entries.items() if space.allows(recipe) and not recipe.closed_form]
    return [entry for entry in allowed if not entry.recipe.linear] or allowed


def screen(pool: Pool, recipes: Iterable[Recipe], share: float) -> None:
    """Start as many as the share pays for. Networks take the folds in turn; linear models are cheap, and get all."""
    jobs: dict[Recipe, list[Job]] = {}
    left, passed_over = share, 0
    for recipe in recipes:
        stages = first_stages(recipe, pool)
        folds = pool.fold_numbers if recipe.linear else [len(jobs) % len(pool.folds)]
        work = len(folds) * work_of(recipe, stages)
        is_new = recipe not in jobs and recipe not in pool.entries
        is_affordable = work <= min(left, share / _FEWEST_PER_ROUND)
        if is_new and is_affordable and pool.has_data_for(recipe, MEASUREMENTS_PER_WEIGHT):
            jobs[recipe] = [Job(recipe, fold, stages) for fold in folds]
            left -= work
        elif (passed_over := passed_over + 1) > _MOST_PASSED_OVER + len(jobs):
            break
    pool.run([job for each in jobs.values() for job in each])


def cross_validate(pool: Pool, entries: Sequence[Entry], share: float) -> None:
    """Train the leaders on their other folds."""
    jobs: list[Job] = []
    for entry in pool.leaders(entries):
        stages = first_stages(entry.recipe, pool)
        missing = [Job(entry.recipe, fold, stages) for fold in pool.fold_numbers if fold not in entry.trials]
        share -= len(missing) * work_of(entry.recipe, stages)
        if share < 0 and jobs:
            break
        jobs += missing
    pool.run(jobs)


def promote(pool: Pool, entries: Sequence[Entry], count: int, share: float) -> None:
    """The best `count` of each fold get more rows and more iterations, unless they have nothing left to gain."""
    leaders = [trial for fold in pool.fold_numbers for trial in pool.ranked(entries, fold)[:count]]
    unfinished = [trial for trial in leaders if _can_gain(trial, pool)]
    work, task = share / max(len(unfinished), 1), pool.task
    iterations = _LATER_ITERATIONS[0], max(round(_LATER_ITERATIONS[1] * task.effort), _LATER_ITERATIONS[0])
    jobs = [
        Job(t.recipe, t.fold, [affordable(t.recipe, task.horizon, pool.rows, work, iterations)]) for t in unfinished
    ]
    pool.run([job for job in jobs if work_of(job.recipe, job.stages) <= pool.budget])


def _can_gain(trial: Trial, pool: Pool) -> bool:
    candidate = trial.candidate
    return candidate.stop_reason == "iteration limit" or candidate.rows < pool.folds[trial.fold].train.n_rows
