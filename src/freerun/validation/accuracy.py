"""Findings about the scores of one output. A disturbance in the log is not held against the model."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from freerun.diagnosis.findings import Finding, Severity
from freerun.validation.accumulation import accumulating_input
from freerun.validation.model_error import ModelError, model_error
from freerun.validation.residuals import ResidualTest
from freerun.validation.runs import Case
from freerun.validation.scores import LEVEL, Comparison, ExperimentScore, ahead, rms

_CLEAR_GAIN = 0.95  # a model beats a baseline if its error is below this share of the baseline's
_CLEAR_LOSS = 1.1
_ROUGH = 0.5  # an error of this share of the spread is a fit of 50%
_BIASED = 0.25  # of the response: a loop that is tuned on such a model behaves noticeably otherwise
_LEAST_SLOPE = 2 / 3  # below it the response may be too large by half, or a load may blur a nonlinearity
_STRONG_CORRELATION = 0.25
_STANDS_OUT = 3.0  # times the error in the other experiments
_FEWEST_ROWS, _MOST_NAMED = 30, 3  # to judge an experiment on; experiments


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that was measured of one output."""

    case: Case
    output: int
    by_horizon: dict[int | None, Comparison]
    experiments: Sequence[ExperimentScore]
    tests: Sequence[ResidualTest]

    @property
    def name(self) -> str:
        return self.case.model.output_names[self.output]

    @property
    def main(self) -> Comparison:
        return self.by_horizon.get(self.case.main_horizon, self.by_horizon[None])

    @cached_property
    def error(self) -> ModelError | None:
        return None if self.case.main_horizon else model_error(self.case, self.output)

    @cached_property
    def is_disturbed(self) -> bool:
        """Whether the plant follows the model, and most of the free run's error is none of the inputs' doing."""
        return _is_disturbed(self.error, self.main.model.rmse)


def _is_disturbed(error: ModelError | None, rmse: float) -> bool:
    if error is None or not error.is_confirmed:
        return False
    return error.least_share < _ROUGH and error.size - error.doubt < rmse / 2


def _is_refuted(error: ModelError) -> bool:
    """It takes both signs: under a load ahead of a nonlinearity, the right model too can seem far off."""
    return error.least_share > _ROUGH and not error.is_confirmed


def about_accuracy(evidence: Evidence) -> Iterator[Finding]:
    own, name = evidence.main.model, evidence.name
    if not own.spread:
        yield Finding("weak_excitation", "caution", f"{name} is constant in this data.", name)
    elif math.isfinite(own.rmse) and evidence.case.feedback.excited:  # a fixed set point rewards the wrong model
        yield from _about_error(evidence)
        yield from _against_linear(evidence)
        yield from _against_season(evidence)
        yield from _about_experiments(evidence)
    yield from _about_predictions(evidence)
    if math.isfinite(evidence.by_horizon[None].model.rmse):
        yield from _about_residuals(evidence)


def _beside(scores: Comparison, code: str, severity: Severity, relation: str, rmse: float) -> Finding:
    text = f"{scores.output} {ahead(scores.horizon)} is {relation}: RMSE {scores.model.rmse:.3g} against {rmse:.3g}."
    return Finding(code, severity, text, scores.output)


def _about_error(evidence: Evidence) -> Iterator[Finding]:
    """A poor score can be a disturbance's doing, and under feedback so can a good one."""
    name, poor, is_controlled = evidence.name, _poor_score(evidence), bool(evidence.case.feedback.inputs)
    error = evidence.error
    if error and poor and evidence.is_disturbed:
        yield _behind_the_disturbance(evidence, error)
    elif poor and not (is_controlled and error and not _is_refuted(error)):
        yield poor
        if name in evidence.case.model.integrating:
            yield Finding("drifts", "caution", f"{name} is modelled as integrating, so its errors add up.", name)
    elif error and error.least_share > _BIASED:
        yield _wrong_response(name, error)
    elif error and is_controlled and (poor or not error.is_confirmed or error.slope < _LEAST_SLOPE):
        text = f"Under this feedback the log does not confirm that {name} responds as modelled, whatever the fit."
        yield Finding("unconfirmed", "caution", text, name)


def _poor_score(evidence: Evidence) -> Finding | None:
    scores, own, hold = evidence.main, evidence.main.model, evidence.main.hold.rmse
    if own.rmse > _CLEAR_GAIN * hold:
        return _beside(scores, "no_better_than_hold", "failure", "no better than holding the last value", hold)
    if own.nrmse > _CLEAR_GAIN:
        return _beside(scores, "large_error", "failure", "no better than the measurements' mean", own.spread)
    if own.nrmse > _ROUGH:
        text = f"{evidence.name} {ahead(scores.horizon)} is only roughly right: the fit is {own.fit:.0f}%."
        return Finding("large_error", "caution", text, evidence.name)
    # The levels of several experiments add to the spread, and the warm-ups give them away.
    if evidence.experiments and own.rmse > _ROUGH * hold:
        return _beside(scores, "large_error", "caution", "little better than holding the last value", hold)
    return None


def _behind_the_disturbance(evidence: Evidence, error: ModelError) -> Finding:
    name = evidence.name
    if error.least_share > _BIASED:
        return _wrong_response(name, error)
    if source := accumulating_input(evidence.case, evidence.output):
        text = f"The error in {name} builds up with the running sum of {source}: the model may lack a slow state."
        return Finding("accumulating_error", "caution", text, name)
    lead = f"Most of the error in {name} is a disturbance that the inputs do not explain, such as drift or a load."
    if error.share > _BIASED or error.most_share > _ROUGH or error.slope < _LEAST_SLOPE:
        text = f"{lead} Beside it, this log cannot confirm the model's response."
        return Finding("unconfirmed", "caution", text, name)
    text = f"{lead} The model's response to the inputs agrees with the log to about {max(error.most_share, 0.01):.0%}."
    return Finding("disturbance", "note", text, name)


def _wrong_response(name: str, error: ModelError) -> Finding:
    text = f"The response of {name} to the inputs is off by {error.share:.0%}, apart from any noise or disturbance."
    return Finding("wrong_response", "failure" if _is_refuted(error) else "caution", text, name)


def _against_linear(evidence: Evidence) -> Iterator[Finding]:
    scores, own, linear = evidence.main, evidence.main.model, evidence.main.linear
    if linear is None or own.nrmse < 1e-6:
        return
    if own.rmse > _CLEAR_LOSS * linear.rmse:
        # A free run rewards a baseline that happens to follow the disturbance.
        severity: Severity = "note" if own.nrmse > _BIASED and evidence.is_disturbed else "caution"
        yield _beside(scores, "no_better_than_linear", severity, "worse than the linear baseline", linear.rmse)
    elif own.rmse > _CLEAR_GAIN * linear.rmse and not evidence.case.is_linear:
        yield _beside(scores, "no_better_than_linear", "note", "no better than the linear baseline", linear.rmse)


def _against_season(evidence: Evidence) -> Iterator[Finding]:
    for scores in evidence.by_horizon.values():
        ratio = scores.seasonal_ratio or 0.0
        if scores.horizon and ratio > (_CLEAR_GAIN if scores is evidence.main else _CLEAR_LOSS):
            text = (
                f"{evidence.name} {ahead(scores.horizon)} is no better than repeating the season of "
                f"{evidence.case.season} samples: its error is {ratio:.2f} times as large."
            )
            yield Finding("no_better_than_season", "caution", text, evidence.name)
            return


def _about_experiments(evidence: Evidence) -> Iterator[Finding]:
    """An experiment that the others hide in the overall score."""
    judged = [each for each in evidence.experiments if each.samples >= _FEWEST_ROWS]
    judged.sort(key=lambda each: -each.model.rmse)
    for rank, each in enumerate(judged[: min(_MOST_NAMED, len(judged) - 1)]):
        own, usual = each.model, float(np.median([other.model.rmse for other in judged[rank + 1 :]]))
        if own.rmse <= max(_ROUGH * own.spread, _STANDS_OUT * usual, 0.1 * evidence.main.model.spread):
            continue
        spans = evidence.case.spans
        error = model_error(evidence.case, evidence.output, spans[spans[:, 0] == each.first_row])
        is_excused = error is not None and _is_disturbed(error, own.rmse) and error.least_share <= _BIASED
        text = (
            f"{each.output} is far off in experiment {each.experiment}, which starts at row {each.first_row}: "
            f"RMSE {own.rmse:.3g}, against {usual:.3g} in the others."
        )
        if is_excused:
            yield Finding("disturbance", "note", f"{text} A disturbance accounts for that.", each.output)
        else:
            yield Finding("poor_experiment", "caution", text, each.output)


def _about_predictions(evidence: Evidence) -> Iterator[Finding]:
    name, by_horizon = evidence.name, evidence.by_horizon
    diverging = [h for h, scores in by_horizon.items() if math.isinf(scores.model.rmse)]
    if diverging and None not in diverging:
        yield Finding("diverged", "failure", f"A prediction of {name} {ahead(diverging[0])} diverged.", name)
    longest = by_horizon[max(by_horizon, key=lambda horizon: horizon or 0)]
    free, error = by_horizon[None].model, longest.model.rmse
    if (longest.horizon or 0) >= 50 and max(2 * free.rmse, 0.02 * free.spread) < error < math.inf:
        yield _beside(longest, "thrown_by_measurements", "caution", "worse than in free run", free.rmse)
    if 1 in by_horizon and _only_shifts(evidence, by_horizon[1]):
        text = f"The one-step prediction of {name} is little more than its last value, shifted by one sample."
        is_harmless = free.nrmse < _ROUGH or evidence.is_disturbed
        yield Finding("shifted_prediction", "note" if is_harmless else "caution", text, name)
    judged = [each for each in by_horizon.values() if each.coverage is not None and (each.samples or 0) >= 50]
    worst = min(judged, key=lambda each: each.coverage or 0.0, default=None)
    if worst and (worst.coverage or 0.0) < LEVEL - 0.15:
        text = f"{LEVEL:.0%} intervals of {name} {ahead(worst.horizon)} cover only {worst.coverage:.0%} here."
        yield Finding("narrow_intervals", "note" if evidence.is_disturbed else "caution", text, name)


def _only_shifts(evidence: Evidence, one_step: Comparison) -> bool:
    case, output = evidence.case, evidence.output
    departure = rms(case.one_step[:, output] - case.held_one_step[:, output])
    return one_step.model.rmse > 0.9 * one_step.hold.rmse and departure < 0.4 * one_step.hold.rmse


def _about_residuals(evidence: Evidence) -> Iterator[Finding]:
    name, tests = evidence.name, evidence.tests
    if any(test.passed for test in tests):
        return
    if any(test.passed is None for test in tests):  # the one that could not be tested may be the white one
        yield Finding("residuals_untested", "note", f"Too few usable residuals of {name} for a full test.", name)
        return
    worst = tests[0].worst
    text = (
        f"Structure is left in the residuals of {name}: neither is white. The one-step residual has a "
        f"correlation of {worst.values[worst.worst_lag - 1]:.2f} with {worst.label} at lag {worst.worst_lag}."
    )
    is_wrong = all(map(_misses_an_input, tests)) and not evidence.is_disturbed
    yield Finding("residual_structure", "caution" if is_wrong else "note", text, name)


def _misses_an_input(test: ResidualTest) -> bool:
    """Autocorrelation can be mere coloured noise. A strong correlation with an input is a wrong model."""
    return any((abs(c.values) > np.maximum(c.band, _STRONG_CORRELATION)).any() for c in test.correlations[1:])
