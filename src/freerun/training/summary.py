"""A fit's account of itself: what was tried, and why the winner won."""

from __future__ import annotations

from collections.abc import Iterator

from freerun.diagnosis.findings import Finding
from freerun.models import account
from freerun.training.finishing import Finished
from freerun.training.search.selection import best_first, is_constant
from freerun.training.search.space import Space
from freerun.training.search.trials import Entry, Pool

_LISTED, _LISTED_LINEAR = 12, 3  # beside those that were chosen


def summary_of(
    finished: Finished, space: Space, pool: Pool, notes: list[str], timings: dict[str, float]
) -> account.Summary:
    first, selection = finished.candidates[0], finished.selection
    stop_reason = pool.task.clock.stopped or first.stop_reason or "solved directly"
    iterations = len(first.history)
    if not space.is_open:
        starts = (
            trial for recipe, entry in pool.entries.items() if space.allows(recipe) for trial in entry.trials.values()
        )
        iterations += sum(len(trial.candidate.history) for trial in starts if trial not in selection.members)
    choice = " ".join([selection.reason, *_remarks(finished, space, pool), *notes])
    return account.Summary(iterations, stop_reason, choice, first.history, _listed(finished, space, pool), timings)


def _remarks(finished: Finished, space: Space, pool: Pool) -> Iterator[str]:
    if space.is_open and len(finished.members) > 1:
        yield f"The model averages {len(finished.members)} of the best."
    if is_constant(finished.candidates[0].recipe):
        yield "The model is a constant: nothing in the data predicts the outputs in free run."
    if pool.task.horizon:
        yield f"Errors are of predictions up to {pool.task.horizon} step(s) ahead."
    if pool.task.disturbance:
        yield "A disturbance was fitted with the plant, and errors are what neither predicts one step ahead."


def _listed(finished: Finished, space: Space, pool: Pool) -> tuple[account.Trial, ...]:
    chosen = pool.of(trial.recipe for trial in finished.selection.members)
    complete = pool.complete(pool.entries.values()) if space.is_open else []
    linear = [entry for entry in complete if entry.recipe.linear]
    entries = best_first(pool, [*chosen, finished.selection.winner, *complete[:_LISTED], *linear[:_LISTED_LINEAR]])

    def described(entry: Entry) -> account.Trial:
        outcome = _outcome(entry, finished, space, pool)
        if len(entry.trials) < len(pool.folds):
            outcome += f" (scored on {len(entry.trials)} of {len(pool.folds)} folds)"
        return account.Trial(entry.recipe.title, entry.recipe.n_weights, entry.error, outcome)

    return tuple(map(described, entries))


def _outcome(entry: Entry, finished: Finished, space: Space, pool: Pool) -> str:
    members, winner = finished.selection.members, finished.selection.winner
    if any(trial.recipe == entry.recipe for trial in members):
        return "in the ensemble" if len(members) > 1 else "chosen"
    if not space.allows(entry.recipe):
        return "outside what was asked for, or what the log can support"
    if entry.recipe.closed_form and pool.task.needs_training:
        return "a regression, which knows of no disturbance or constraint"
    if not pool.is_mostly_sound(entry):
        return "does not recover from a perturbation"
    if entry.error > winner.error:
        return "higher error"
    if entry.recipe.integrating != winner.recipe.integrating:
        return f"not clearly better than {'an integrating' if winner.recipe.integrating else 'a stable'} model"
    if winner.recipe.linear and entry.recipe.n_weights > winner.recipe.n_weights:
        return "not clearly better than a simpler model"
    return "as good, but the chosen are nearer to what the best agree on"


def about_soundness(finished: Finished, pool: Pool) -> Iterator[Finding]:
    if not all(map(pool.recovers, finished.candidates)):
        text = "The model does not recover from every perturbation: inputs in its range can throw it off for good."
        yield Finding("lasting_perturbation", "caution", text, advice="Try fewer units, another seed or more data.")
