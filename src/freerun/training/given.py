"""Training what the user has fully given: a structure, or an existing model."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from freerun.models.member import wired
from freerun.models.model import Model
from freerun.models.structures import NARX
from freerun.training.candidate import Recipe
from freerun.training.continuing import resumed
from freerun.training.judging import judged
from freerun.training.race import Entry, Race
from freerun.training.recipes import Choice, Space, title
from freerun.training.selection import Judge, Selection
from freerun.training.work import Stage, affordable, work_of

_FIRST_ROWS = 10_000
_ATTEMPTS = 4
_WORK_FOR_STARTS = 2.5


def _plan(recipe: Recipe, available: int, work: float, effort: float) -> list[Stage]:
    """Growing horizons on a part of the data, and then growing data."""
    wiring, (*early, last) = recipe.wiring, recipe.horizons
    rows = min(available, max(_FIRST_ROWS, 4 * wiring.longest_lag))
    lengths = [(horizon, rows, 0.08, 25) for horizon in early] + [(last, rows, 0.4, 100)]
    lengths += [(last, min(available, 3 * rows), 0.35, 30)] * (available > rows)
    most = max(effort, 0.4)
    return [
        affordable(wiring, h, n, share * work, (min(count, 30), int(count * most))) for h, n, share, count in lengths
    ]


def train_structure(space: Space, judge: Judge, size: int, work: float, effort: float) -> Selection:
    """The best `size` networks of the given shape. If they stick at a limit, more cautious ones are trained."""
    race = judge.race
    # One fold is too little evidence for an integrator that the data does not plainly suggest.
    handicaps = {outputs: handicap for outputs, handicap in space.integrator_handicaps().items() if handicap <= 1}
    base = Choice(space.families[0], 2, space.prompt, curriculum=space.families == [NARX])
    starts = max(size, _starts(space.recipe(base), race, work, effort))
    tried: list[Entry] = []
    for attempt in range(_ATTEMPTS):
        choices = [
            replace(base, integrating=integrating, number=number, caution=base.caution * 10**attempt)
            for integrating in handicaps
            for number in range(attempt * starts, (attempt + 1) * starts)
        ]
        entries = [Entry(space.recipe(choice), handicap=handicaps[choice.integrating]) for choice in choices]
        jobs = [(entry, 0, _plan(entry.recipe, race.rows, work, effort)) for entry in entries]
        race.run(jobs)
        if not (tried := tried + [entry for entry in entries if entry.runners]):  # time was up, but a model is owed
            race.run(jobs[:1], light=True)
            tried = entries[:1]
        ranked = sorted(judge.sound(tried), key=lambda entry: judge.standing(entry.runners[0]))
        spent = race.task.clock.expired() or race.task.max_iterations or race.work > 4 * work * size
        if len(ranked) >= size or spent:
            break
    ranked += sorted((entry for entry in tried if entry not in ranked), key=lambda entry: entry.score)
    chosen = [entry for entry in ranked if entry.recipe.integrating == ranked[0].recipe.integrating][:size]
    _cross_fit(chosen, race)
    reason = f"The structure was given: {title(chosen[0].recipe)}."
    if len(tried) > len(chosen):
        reason += f" Of {len(tried)} starts, the best {'is' if len(chosen) == 1 else f'{len(chosen)} are'} kept."
    return Selection([entry.runners[0] for entry in chosen], reason)


def _cross_fit(entries: list[Entry], race: Race) -> None:
    """Retrain briefly without each other fold, so that scores and intervals rest on all of a short log."""
    if race.task.clock.expired() or race.task.max_iterations:
        return
    for entry in entries:
        entry.start = replace(entry.runners[0].candidate, error=np.inf, history=())
    stages = {entry: [Stage(entry.runners[0].candidate.horizon, race.rows, 10)] for entry in entries}
    race.run([(entry, fold, stages[entry]) for entry in entries for fold in race.folds[1:]], light=True)


def _starts(recipe: Recipe, race: Race, work: float, effort: float) -> int:
    """A start can end in a poor local minimum, so where training is cheap there are several."""
    if not recipe.wiring.hidden or race.task.max_iterations:
        return 1
    each = work_of(recipe.wiring, _plan(recipe, race.rows, work, effort))
    return int(np.clip(_WORK_FOR_STARTS * effort**2 // each, 1, 4 * max(effort / 2, 1)))


def train_model(model: Model, space: Space, race: Race, work: float, effort: float) -> Selection:
    starts = [
        judged(resumed(wired(member, "going on"), model.scaling, space), race.splits[0], race.task)
        for member in model.members
    ]
    entries = [Entry(start.recipe, start=start) for start in starts]
    jobs = [(entry, 0, _plan(entry.recipe, race.rows, work, effort)) for entry in entries]
    race.run(jobs)
    race.run([(entry, 0, []) for entry in entries if not entry.runners], light=True)
    _cross_fit(entries, race)
    members = [entry.runners[0] for entry in entries]
    return Selection(members, "Training went on from a given model.")
