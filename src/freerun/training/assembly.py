"""Putting the trained networks together as a model, with its account of the fit."""

from __future__ import annotations

import numpy as np

from freerun.models.account import Summary, Training, Trial
from freerun.models.dynamics import Dynamics
from freerun.models.model import Model
from freerun.training.assessment import assess
from freerun.training.candidate import Candidate
from freerun.training.dataset import Dataset
from freerun.training.finishing import without_needless_limits
from freerun.training.race import Entry, Race
from freerun.training.recipes import title
from freerun.training.selection import Selection
from freerun.training.stress import Probe

_LISTED, _LISTED_LINEAR = 12, 3  # trials in a summary, beside those that were chosen


def model_of(candidates: list[Candidate], race: Race, probe: Probe, dt: float | None) -> Model:
    data, members = probe.data, tuple(without_needless_limits(candidate, probe) for candidate in candidates)
    return Model(members, data.inputs, data.outputs, data.scaling, dt, max(map(race.task.warmup_of, candidates)))


def training_of(
    model: Model, n_samples: int, data: Dataset, race: Race, chosen: Selection, linear: Selection
) -> Training:
    def on_scaled_signals(members: tuple[Dynamics, ...]) -> Model:
        return Model(
            members, data.inputs, data.outputs, np.repeat([[0.0], [1.0]], data.scaling.shape[1], axis=1), None, 0
        )

    folds = []
    for fold, split in enumerate(race.splits):
        own, rivals = (tuple(r.candidate.member for r in s.witnesses if r.fold == fold) for s in (chosen, linear))
        if len(split.held_out) and own and rivals:
            folds.append((split, on_scaled_signals(own), on_scaled_signals(rivals), on_scaled_signals(model.members)))
    inputs, outputs = (
        (tuple(side[0]), tuple(side[1]))
        for side in map(np.ndarray.tolist, np.hsplit(data.user_ranges, [len(data.inputs)]))
    )
    scores, calibration = assess(folds, data.scaling[1, len(data.inputs) :]) if folds else ((), None)
    return Training(n_samples, inputs, outputs, scores, calibration)


def summary_of(
    race: Race, selection: Selection, first: Candidate, searched: bool, notes: str, timings: dict[str, float]
) -> Summary:
    chosen, count = list(dict.fromkeys(runner.entry for runner in selection.members)), len(selection.members)
    complete = race.complete(race.entries)
    others = [*complete[:_LISTED], *[entry for entry in complete if entry.linear][:_LISTED_LINEAR]] if searched else []

    def trial(entry: Entry) -> Trial:
        outcome = ("in the ensemble" if count > 1 else "chosen") if entry in chosen else entry.outcome or "not chosen"
        if entry not in complete:
            outcome += f" (scored on {len(entry.runners)} of {len(race.splits)} folds)"
        return Trial(title(entry.recipe), entry.recipe.wiring.n_weights, entry.error, outcome)

    listed = sorted(dict.fromkeys(chosen + others), key=lambda entry: (entry not in complete, entry.error))
    choice = f"{len(race.entries)} candidates were tried. " * searched + selection.reason
    if count > 1 and searched:
        choice += f" The model averages {count} of the best that agree on new inputs."
    if not first.wiring.taps:
        choice += " The model is a constant: nothing in the data predicts the outputs in free run."
    choice += f" Errors are of predictions up to {race.task.horizon} step(s) ahead." * bool(race.task.horizon) + notes
    stop_reason = race.task.clock.stopped or first.stop_reason or "solved directly"
    discarded = [] if searched else [entry for entry in race.entries if entry not in chosen]
    iterations = len(first.history) + sum(len(entry.runners[0].candidate.history) for entry in discarded)
    return Summary(iterations, stop_reason, choice, first.history, tuple(map(trial, listed)), timings)
