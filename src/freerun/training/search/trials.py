"""Recipes that train on the folds of the data, and how they score on what was held out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from freerun.capacity import MAX_WEIGHTS
from freerun.engine.segments import Segments
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Candidate, Recipe, Task
from freerun.training.estimation.estimate import estimate
from freerun.training.estimation.held_out import held_out_errors
from freerun.training.folds import Fold, all_of
from freerun.training.runtime.budget import Stage, work_of
from freerun.training.runtime.workers import Workers
from freerun.training.search.probes import Perturbations
from freerun.training.search.scoring import CLEARLY, Score, is_better
from freerun.training.search.screening import response_times

_SLOWER = 3  # times the plant's time constant


@dataclass(frozen=True, eq=False)
class Trial:
    """What one recipe has come to on one fold."""

    candidate: Candidate
    fold: int
    score: Score

    @property
    def recipe(self) -> Recipe:
        return self.candidate.recipe

    @property
    def error(self) -> float:
        return self.score.error


@dataclass(eq=False)
class Entry:
    """One recipe, with its trials by fold."""

    recipe: Recipe
    trials: dict[int, Trial] = field(default_factory=dict)

    @property
    def score(self) -> Score:
        return self.score_on(self.trials)

    @property
    def error(self) -> float:
        return self.score.error

    def score_on(self, folds: Iterable[int]) -> Score:
        return Score.joined(self.trials[fold].score for fold in sorted(folds))

    @property
    def first_candidate(self) -> Candidate:
        return next(iter(self.trials.values())).candidate

    def beats(self, holder: Entry, correlation_time: float, margin: float) -> bool:
        """Compare them on the folds that both have trained on."""
        shared = self.trials.keys() & holder.trials.keys()
        return bool(shared) and is_better(self.score_on(shared), holder.score_on(shared), correlation_time, margin)


class Job(NamedTuple):
    recipe: Recipe
    fold: int
    stages: list[Stage]


def judged_on(fold: Fold) -> Segments:
    return fold.held_out if len(fold.held_out) else all_of(fold.train)


def _advance(start: Recipe | Candidate, fold: Fold, stages: list[Stage], task: Task) -> tuple[Candidate, Score]:
    candidate = start if isinstance(start, Candidate) else start.begin(fold.train, task)
    candidate = estimate(candidate, fold.train, fold.held_out, stages, task)
    score = Score.of(held_out_errors(candidate, fold.train, task, judged_on(fold)))
    if not len(fold.held_out):
        score = score.with_schwarz_penalty(candidate.recipe.n_weights)
    return replace(candidate, error=score.error), score


@dataclass(eq=False)
class Pool:
    """All that has been trained for one task. Its scores can be compared with each other, and with no others."""

    data: Dataset
    folds: list[Fold]
    task: Task
    workers: Workers
    budget: float
    on_work: Callable[[float], None]
    may_win: Callable[[Recipe], bool] = lambda recipe: True  # whether its errors may stand for the pool's
    spent: float = 0.0
    entries: dict[Recipe, Entry] = field(default_factory=dict)
    _soundness: dict[Trial, bool] = field(default_factory=dict)

    @property
    def fold_numbers(self) -> range:
        return range(len(self.folds))

    @cached_property
    def rows(self) -> int:
        """The most that any fold trains on."""
        return max(fold.train.n_rows for fold in self.folds)

    def anew(self, task: Task) -> Pool:
        """An empty pool for another task, on what is left of the budget."""
        return replace(self, task=task, entries={}, _soundness={})

    def rescored(self, task: Task) -> Pool:
        """The same trials under a slightly different task."""
        entries = {recipe: Entry(recipe, dict(entry.trials)) for recipe, entry in self.entries.items()}
        pool = replace(self.anew(task), entries=entries)
        pool.run([Job(recipe, fold, []) for recipe, entry in entries.items() for fold in entry.trials], here=True)
        return pool

    def has_data_for(self, recipe: Recipe, measurements_per_weight: float) -> bool:
        usable = min(fold.train.rows_left_after(recipe.history) for fold in self.folds)
        return recipe.n_weights <= min(usable * len(self.data.outputs) / measurements_per_weight, MAX_WEIGHTS)

    def run(self, jobs: Sequence[Job], here: bool = False) -> None:
        """Train each recipe further on its fold. Once time is up, only jobs that run `here` start."""
        if self.task.clock.expired() and not here:
            return
        jobs = sorted(jobs, key=lambda job: -work_of(job.recipe, job.stages))  # the cores then finish together
        starts = [self._start_of(job) for job in jobs]
        arguments = [(start, self.folds[j.fold], j.stages, self.task) for start, j in zip(starts, jobs, strict=True)]
        for (candidate, score), start, job in zip(
            self.workers.map(_advance, arguments, here), starts, jobs, strict=False
        ):
            entry = self.entries.setdefault(job.recipe, Entry(job.recipe))
            entry.trials[job.fold] = Trial(candidate, job.fold, score)
            self.spent += self.task.cost * (candidate.work - (start.work if isinstance(start, Candidate) else 0.0))
            self.on_work(self.spent)

    def _start_of(self, job: Job) -> Recipe | Candidate:
        trial = self.entries[job.recipe].trials.get(job.fold) if job.recipe in self.entries else None
        return trial.candidate if trial else job.recipe

    def of(self, recipes: Iterable[Recipe]) -> list[Entry]:
        """The entries of those that have trained."""
        return [self.entries[recipe] for recipe in dict.fromkeys(recipes) if recipe in self.entries]

    def complete(self, entries: Iterable[Entry]) -> list[Entry]:
        """List the entries that have trained on every fold, best first."""
        return sorted((e for e in entries if len(e.trials) == len(self.folds)), key=lambda entry: entry.error)

    def ranked(self, entries: Iterable[Entry], fold: int) -> list[Trial]:
        return sorted((entry.trials[fold] for entry in entries if fold in entry.trials), key=lambda trial: trial.error)

    def in_turns(self, entries: Sequence[Entry]) -> list[Trial]:
        """All their trials, best first. Folds differ in difficulty, so they take turns to name one."""
        placed = [pair for fold in self.fold_numbers for pair in enumerate(self.ranked(entries, fold))]
        return [trial for _, trial in sorted(placed, key=lambda pair: pair[0])]

    def leaders(self, entries: Sequence[Entry]) -> list[Entry]:
        return self.of(trial.recipe for trial in self.in_turns(entries))

    def beats(self, challenger: Entry, holder: Entry, margin: float = CLEARLY) -> bool:
        # What an integrator shows depends on its inputs' moves, and not on how slowly it would settle.
        time = 0.0 if challenger.recipe.integrating and holder.recipe.integrating else self.task.correlation_time
        return challenger.beats(holder, time, margin)

    @cached_property
    def _perturbations(self) -> Perturbations:
        return Perturbations(self.data, self.task.time_constant)

    def recovers(self, candidate: Candidate) -> bool:
        """Whether a perturbation dies out. In a linear model it does by construction, however lightly that is damped.

        Beside a disturbance it must do so within an experiment: a slower mode only mimics drift, with any gain.
        """
        recipe, task = candidate.recipe, self.task
        if task.disturbance and recipe.bounded and not recipe.integrating:
            slowest = max(self.data.typical_length / 2, _SLOWER * task.time_constant)
            if response_times(candidate.member, self.data).max() > slowest:
                return False
        return recipe.linear or not recipe.bounded or self._perturbations.die_out(candidate.member)

    def is_sound(self, trial: Trial) -> bool:
        if trial not in self._soundness:
            self._soundness[trial] = self.recovers(trial.candidate)
        return self._soundness[trial]

    def is_mostly_sound(self, entry: Entry) -> bool:
        return 2 * sum(map(self.is_sound, entry.trials.values())) > len(entry.trials)
