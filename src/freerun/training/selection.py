"""Choosing the model's members from everything that the search has trained."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from freerun.arrays import Array
from freerun.training.judging import Misses, judged
from freerun.training.race import Entry, Race, Runner
from freerun.training.recipes import title
from freerun.training.splits import Split
from freerun.training.stress import UNSOUND, Behaviour, Probe

_AS_GOOD = 1.02  # errors within this factor cannot be told apart
_EXACT = 1e-7  # nor can errors below this
_PEERS = 24
_TWITCHY, _TWITCHY_INTEGRATOR = 10.0, 1.3  # an integrator never forgets what threw it
_NEAR_THE_BEST = 1.6  # a member's merit, over the best on its fold
_FAR_FROM_THE_BEST = 3.0
_NEAR_THE_BEST_LINEAR = 1.35
_MEMBERS, _LINEAR_MEMBERS = 24, 6
_WORTH_AVERAGING = 0.15  # the members' disagreement on new inputs, over their held-out error


@dataclass(frozen=True)
class Selection:
    members: list[Runner]  # the best first
    reason: str
    fixed: bool = True  # False if members that stray from the others may still be dropped

    @property
    def witnesses(self) -> list[Runner]:
        """Whose held-out errors stand for the model's: the members, or their recipes if that covers more folds."""
        whole = [runner for member in self.members for runner in member.entry.runners.values()]
        covered = len({runner.fold for runner in self.members}) == len({runner.fold for runner in whole})
        return self.members if covered else list(dict.fromkeys(whole))


def merit(runner: Runner) -> float:
    """Lower is better. One short held-out stretch can flatter a network, so there its training error counts too."""
    weight = 0.25 if runner.misses.counts.sum() < 8000 else 0.0
    return (
        runner.entry.handicap
        * runner.error ** (1 - weight)
        * min(runner.candidate.fit_error, 3 * runner.error) ** weight
    )


def by_merit(runners: Iterable[Runner]) -> dict[Runner, float]:
    """Best first, with their merits. Twitchiness far beyond that of their peers counts as error."""
    ordered = sorted(runners, key=merit)
    usual = np.quantile([runner.twitchiness for runner in ordered[:_PEERS]] or [0.0], 0.15)

    def marked_down(runner: Runner) -> float:
        allowed = usual * (_TWITCHY_INTEGRATOR if runner.entry.recipe.integrating else _TWITCHY)
        return math.hypot(merit(runner), max(runner.twitchiness - allowed, 0.0))

    return {runner: marked_down(runner) for runner in sorted(ordered, key=marked_down)}


def clearly_better(challenger: Entry, holder: Entry, margin: float = 1.0) -> bool:
    """By the margin, and by more than the scatter of their difference over the held-out data."""
    new, old = challenger.misses, Misses.joined(holder.runners[fold].misses for fold in sorted(challenger.runners))
    ratio = holder.handicap / challenger.handicap
    if _AS_GOOD * margin * new.error + _EXACT >= ratio * old.error:
        return False
    gains = np.log(ratio * (old.block_errors + 1e-12) / (new.block_errors + 1e-12))
    return bool(gains.mean() * np.sqrt(len(gains)) > 1.5 * gains.std())


def simplest_of_the_best(entries: Sequence[Entry]) -> Entry:
    best = min(entry.score for entry in entries)
    equals = [entry for entry in entries if entry.score <= _AS_GOOD * best + _EXACT]
    return min(equals, key=lambda entry: (entry.recipe.wiring.n_weights, entry.score))


def distances(responses: Array) -> Array:
    """Of each member's response from the consensus."""
    return np.sqrt(((responses - np.median(responses, axis=0)) ** 2).reshape(len(responses), -1).mean(axis=1))


class Judge:
    def __init__(self, race: Race, probe: Probe) -> None:
        self.race, self.probe = race, probe
        self._behaviours: dict[Runner, Behaviour] = {}

    def behaviour(self, runner: Runner) -> Behaviour:
        if runner not in self._behaviours:
            bounded = runner.entry.recipe.bounded
            self._behaviours[runner] = self.probe.stress(runner.candidate.member) if bounded else "stays in range"
        return self._behaviours[runner]

    def is_sound(self, runner: Runner) -> bool:
        return self.behaviour(runner) not in UNSOUND

    def standing(self, runner: Runner) -> float:
        """Its merit, with a mark against it for needing its limits."""
        return merit(runner) * (1.0 if self.behaviour(runner) == "stays in range" else 1.3)

    def sound(self, entries: Iterable[Entry], number: int | None = None) -> list[Entry]:
        """The first few that pass the stress test on most of their folds."""
        return list(islice(filter(self._passes, entries), number))

    def _passes(self, entry: Entry) -> bool:
        faults = [self.behaviour(runner) for runner in entry.runners.values() if not self.is_sound(runner)]
        entry.outcome = faults[0] if 2 * len(faults) >= len(entry.runners) else ""
        return not entry.outcome

    def select(self, entries: list[Entry], size: int | None) -> Selection:
        complete = self.race.complete(entries)
        unfinished = sorted(
            (e for e in entries if e not in complete), key=lambda e: min(map(merit, e.runners.values()))
        )
        networks = [entry for entry in complete + unfinished if not entry.linear]
        if len(self.race.splits) == 1:
            networks = [runner.entry for runner in by_merit(entry.runners[0] for entry in networks)]
        nonlinear = self.sound(networks, 1)
        linear = self.sound((e for e in complete if e.linear), 12)
        if not linear:
            best = (nonlinear or complete or unfinished)[0]
            return self._of_any_kind(best, entries, size, f"The lowest held-out error was {_figure(best)}.")
        rival = simplest_of_the_best(linear)
        for mean in (entry for entry in complete if not entry.recipe.wiring.taps):
            if not clearly_better(rival, mean):
                rival, linear = mean, [mean]
        margin = 1.0
        if nonlinear:
            # A log of only a few time constants holds few independent events, and some network will fit them by luck.
            memory = self.race.task.time_constant / self.probe.data.n_rows
            margin = 1.0 if nonlinear[0].recipe.integrating else math.exp(min(2 * memory, 0.7))
            if clearly_better(nonlinear[0], rival, margin):
                reason = f"The lowest held-out error was {_figure(nonlinear[0])}, against {_figure(rival)}."
                return self._of_any_kind(nonlinear[0], entries, size, reason)
        reason = f"Nothing was clearly better than a held-out error of {_figure(rival)}"
        reason += f"; the best network had {_figure(nonlinear[0])}." if nonlinear else "."
        reason += f" On a log so short for its plant, a network must be {margin:.1f} times better." * (margin > 1.1)
        near = [e for e in linear if size or e.score <= _NEAR_THE_BEST_LINEAR * rival.score]
        alike = [e for e in dict.fromkeys([rival, *near]) if e.recipe.integrating == rival.recipe.integrating]
        team = [self._best_runner(entry) for entry in alike[: size or _LINEAR_MEMBERS]]
        return Selection(
            team if size or self._disagreement(team) > _WORTH_AVERAGING * rival.error else team[:1], reason
        )

    def _of_any_kind(self, winner: Entry, entries: list[Entry], size: int | None, reason: str) -> Selection:
        alike = [e for e in entries if e.recipe.integrating == winner.recipe.integrating and e.recipe.wiring.taps]
        team = [] if size == 1 else self._team(alike, size)
        if team and not size:  # averaging n members leaves 1/n of their scatter; stop when that is 1% of the error
            ratio = self._disagreement(team) / (winner.error + _EXACT)
            team = team[: max(4, round(130 * min(ratio, 1.0) ** 2))] if ratio > _WORTH_AVERAGING else []
        if len(team) < 2:
            return Selection([self._best_runner(winner)], reason)
        return Selection(sorted(team, key=lambda runner: runner.entry is not winner), reason, fixed=bool(size))

    def _best_runner(self, entry: Entry) -> Runner:
        runners, whole = list(entry.runners.values()), Split.within(self.probe.data)
        if len(runners) == 1 or not entry.recipe.horizons:
            return runners[0]
        return min(runners, key=lambda r: (not self.is_sound(r), judged(r.candidate, whole, self.race.task).error))

    def _team(self, entries: list[Entry], size: int | None) -> list[Runner]:
        """The best few of each fold."""
        folds = len(self.race.splits)
        places = size or (_MEMBERS // folds if folds > 1 else _MEMBERS // 2)
        ranked: list[tuple[int, Runner]] = []
        for fold in self.race.folds:
            merits = by_merit(e.runners[fold] for e in entries if fold in e.runners)
            leaders = list(islice(filter(self.is_sound, merits), places))
            if leaders and not size:
                # Much of an error may be noise that no model removes, so the scatter of the best sets the scale too.
                best, scatter = merits[leaders[0]], self._disagreement(leaders[:3])
                worst = min(_NEAR_THE_BEST * best, math.hypot(best, 4 * scatter))
                # Where the leaders part ways on new inputs, fine differences on held-out data mean little.
                worst = min(worst + 0.1 * self._disagreement(leaders), _FAR_FROM_THE_BEST * best)
                leaders = [runner for runner in leaders if merits[runner] <= worst]
            ranked += enumerate(leaders)
        return [runner for _, runner in sorted(ranked, key=lambda item: item[0])][:size]

    def _disagreement(self, team: list[Runner]) -> float:
        return float(np.median(distances(np.array([self.probe.response(r.candidate.member) for r in team]))))


def _figure(entry: Entry) -> str:
    return f"{100 * entry.error:.3g}% ({title(entry.recipe)})"
