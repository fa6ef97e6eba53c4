"""Choosing the model's members from everything that has trained."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from freerun.training.estimation.candidate import Recipe
from freerun.training.estimation.held_out import held_out_errors, mean_rms
from freerun.training.estimation.networks.design import MEAN_ALONE
from freerun.training.folds import all_of
from freerun.training.search.ensemble import MOST_MEMBERS, greedy_ensemble
from freerun.training.search.scoring import CLEARLY, PROBABLY
from freerun.training.search.trials import Entry, Pool, Trial, judged_on

_CONSIDERED = 5  # of each fold, for an ensemble
_NEAR = 1.5  # a ratio of errors
_MUCH_BETTER = 0.8  # a ratio of errors at which to pass a network over would cost far more than to take a lucky one
_WORTH_A_NETWORK = 0.99  # of a linear model's error. Innovations are mostly noise, so there any clear gain will do


@dataclass(frozen=True)
class Selection:
    members: list[Trial]  # the best first
    winner: Entry
    reason: str = ""
    most: int | None = None  # members that are kept, of those nearest to what all agree on. None keeps all
    rival: Entry | None = None  # a network that the log cannot rule out, so that the replicates must allow for it

    def in_fold(self, fold: int) -> list[Trial]:
        """The trials whose errors on this fold stand for the model's."""
        own = [] if self.winner.recipe.linear else [trial for trial in self.members if trial.fold == fold]
        return own or [trial for trial in self.winner.trials.values() if trial.fold == fold]


def figure(entry: Entry) -> str:
    return f"{100 * entry.error:.3g}% ({entry.recipe.title})"


def _fits_better(challenger: Entry, holder: Entry, margin: float) -> bool:
    """Among linear models there is little to overfit, so a short log's evidence is not discounted."""
    return challenger.beats(holder, 0.0, margin)


def simplest_of_the_best(entries: Sequence[Entry]) -> Entry:
    """The one-standard-error rule (Breiman and others, 1984). `entries` are sorted, the best first."""
    equals = (entry for entry in entries if not _fits_better(entries[0], entry, PROBABLY))
    return min(equals, key=lambda entry: (entry.recipe.n_weights, entry.error))


def best_first(pool: Pool, entries: Sequence[Entry]) -> list[Entry]:
    """Those that have trained on every fold come before the others."""
    return list(dict.fromkeys([*pool.complete(entries), *pool.leaders(entries)]))


def best_sound(pool: Pool, entries: Sequence[Entry]) -> Entry | None:
    return next(filter(pool.is_mostly_sound, best_first(pool, entries)), None)


def of_one_kind(pool: Pool, entries: Sequence[Entry], kinds: Iterable[tuple[int, ...]]) -> list[Entry]:
    """Keep those with the first set of integrating outputs, unless the best with a later set is clearly better."""
    groups = ([entry for entry in entries if entry.recipe.integrating == kind] for kind in kinds)
    kept: list[Entry] = []
    for group in filter(None, groups):
        holder, challenger = best_sound(pool, kept), best_sound(pool, group)
        if not kept or (challenger and (not holder or pool.beats(challenger, holder))):
            kept = group
    return kept or list(entries)


def near_the_best(pool: Pool, trials: Iterable[Trial]) -> list[Trial]:
    """The sound ones, best first. Folds cannot be compared on what they held out, so they go by the whole log."""
    trials = list(trials)
    errors = {trial: trial.error for trial in list(filter(pool.is_sound, trials)) or trials}
    if len({trial.fold for trial in errors}) > 1:
        stretches = all_of(pool.data, max(trial.recipe.history for trial in trials))
        errors = {t: mean_rms(held_out_errors(t.candidate, pool.data, pool.task, stretches)) for t in errors}
    return [trial for trial in sorted(errors, key=errors.__getitem__) if errors[trial] <= _NEAR * min(errors.values())]


def best_trial(pool: Pool, trials: Iterable[Trial]) -> Trial:
    return near_the_best(pool, trials)[0]


def exactly(pool: Pool, entries: Sequence[Entry], winner: Entry, size: int) -> list[Trial]:
    """The winner's best trial, and then the best of each fold in turn."""
    first = best_trial(pool, winner.trials.values())
    if size == 1:
        return [first]
    trials = [trial for trial in pool.in_turns(entries) if trial is not first]
    trials = sorted(trials, key=lambda trial: trial.recipe.linear and trial.fold != first.fold)  # or they end up alike
    sound = list(islice(filter(pool.is_sound, trials), size - 1))
    return [first, *sound, *(trial for trial in trials if trial not in sound)][:size]


def helpful(pool: Pool, entries: Sequence[Entry], winner: Entry) -> list[Trial]:
    """The greedy ensemble of each fold, on its out-of-fold simulations. The winner's trials come first."""
    members: list[Trial] = []
    count = _CONSIDERED if len(pool.folds[0].held_out) else 1
    for number, fold in enumerate(pool.folds):
        trials = list(islice(filter(pool.is_sound, pool.ranked(entries, number)), count))
        if trials:
            errors = np.array([held_out_errors(t.candidate, fold.train, pool.task, judged_on(fold)) for t in trials])
            members += [trials[at] for at in greedy_ensemble(errors, pool.task.correlation_time)]
    return sorted(members, key=lambda trial: trial.recipe != winner.recipe) or exactly(pool, entries, winner, 1)


def _is_worth_it(pool: Pool, network: Entry, linear: Entry) -> bool:
    ratio = network.error / (linear.score_on(network.trials).error + 1e-300)
    if ratio >= _WORTH_A_NETWORK and pool.task.disturbance is None:
        return False
    return pool.beats(network, linear, PROBABLY if ratio < _MUCH_BETTER else CLEARLY)


def choose(pool: Pool, entries: Sequence[Entry], size: int | None) -> Selection:
    """A linear model holds unless a network is clearly better, and so does the mean against a linear model."""
    linear = pool.complete(entry for entry in entries if entry.recipe.linear)
    networks = [entry for entry in entries if not entry.recipe.linear]
    network = best_sound(pool, networks)
    if not linear:
        winner, rivals = network or best_first(pool, entries)[0], list(entries)
        reason = f"The best candidate had a held-out error of {figure(winner)}."
    elif network and _is_worth_it(pool, network, linear[0]):
        winner, rivals = network, list(entries)
        reason = f"A held-out error of {figure(network)} was clearly better than the best linear, {figure(linear[0])}."
    else:
        winner, rivals = simplest_of_the_best(linear), linear
        mean = min(linear, key=lambda entry: entry.recipe.n_weights)
        if is_constant(mean.recipe) and not _fits_better(linear[0], mean, CLEARLY):
            winner, rivals = mean, [mean] if size is None else linear
        reason = f"Nothing was clearly better than a held-out error of {figure(winner)}"
        reason += f"; the best network had {figure(network)}." if network else "."
    if size or (winner.recipe.linear and not len(pool.folds[0].held_out)):
        return Selection(exactly(pool, rivals, winner, size or 1), winner, reason)
    rival = network if pool.task.controlled and winner.recipe.linear else None
    return Selection(helpful(pool, rivals, winner), winner, reason, MOST_MEMBERS, rival)


def is_constant(recipe: Recipe) -> bool:
    return recipe.title == MEAN_ALONE
