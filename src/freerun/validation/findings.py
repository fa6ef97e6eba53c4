"""What the scores and tests mean, in plain words, with what to try next."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from freerun.data.record import Array
from freerun.validation import experiment
from freerun.validation.residuals import ResidualTest
from freerun.validation.runs import Case
from freerun.validation.scores import LEVEL, Comparison, rms

Severity = Literal["failure", "caution", "note"]

_CLEAR_GAIN = 0.95  # a model beats a baseline if its error is below this share of the baseline's
_CLEAR_LOSS = 1.1
_ROUGH_FIT = 50.0
_STRONG_CORRELATION = 0.25

_ADVICE = {
    "diverged": (
        "Refit with stable=True (--stable), on data that covers these inputs. "
        "If the plant itself is unstable, no free run can follow it: judge the model by its predictions."
    ),
    "reached_limit": "Do not trust those rows. Add data from this operating region to the training set.",
    "no_better_than_hold": (
        "Check that the inputs are the ones that drive this output, and that the lags cover its dead time. "
        "Set wild values to NaN. A model fitted with a horizon may do better fitted for the free run; "
        "a plant that is unstable by itself needs stable=False (--no-stable)."
    ),
    "no_better_than_linear": (
        "A linear model (hidden=(), or --hidden 0) is simpler and extrapolates more safely. "
        "If the plant is nonlinear, train on more data, over a wider range."
    ),
    "large_error": (
        "Look for an input that is missing, or a disturbance that is not measured. "
        "Where measurements keep arriving, predict over a short horizon instead."
    ),
    "shifted_prediction": (
        "Judge the model by its free run or a longer horizon. If the signal is oversampled, resample it (dt=, or --dt)."
    ),
    "residual_structure": (
        "Correlation with an input calls for more input lags, and with its square for more hidden units. "
        "Autocorrelation alone calls for more output lags or a noise model (e_lags), and may be harmless."
    ),
    "outside_training_range": "Any model is a guess out there. Add such data to the training set.",
    "weak_excitation": ("A good score here proves little. Run an experiment with richer inputs: see freerun excite."),
    "feedback": (
        "Under feedback a model can learn the controller instead of the plant. Add an independent signal "
        "to the input or the set point. If no controller was acting, the input may act without delay: "
        "the model then needs input lag 0."
    ),
    "narrow_intervals": "This data differs from the training data. Refit with both, to recalibrate.",
    "drifts": "If the plant does settle under constant inputs, refit with stable=True (--stable).",
    "unused_input": "If it does act, log an experiment in which it moves more, or give its lags (u_lags).",
    "own_baseline": "If the plant is nonlinear, train on more data, over a wider range.",
    "thrown_by_measurements": (
        "Noise in the measurements can put this model into a state that it is slow to leave. "
        "Set wild values to NaN, and refit with more data, or as a state-space model."
    ),
    "no_baseline": "A model that fit has trained carries one; fit(data, model) continues from this one.",
    "baseline_diverged": "Compare the model with the last value instead.",
    "not_measured": "Validate on data in which it is measured.",
    "residuals_untested": "Validate on a longer record, or on one with fewer gaps.",
}


@dataclass(frozen=True)
class Finding:
    """`code` is a stable name for programs. `channel` is the output or input concerned, if any."""

    code: str
    severity: Severity
    text: str
    channel: str | None = None

    @property
    def advice(self) -> str:
        return _ADVICE[self.code]


def find(case: Case, comparisons: Sequence[Comparison], tests: Sequence[ResidualTest]) -> list[Finding]:
    """All findings, the gravest first."""
    findings = [*_about_runs(case), *_about_ranges(case), *_about_experiment(case)]
    for output, name in enumerate(case.model.output_names):
        by_horizon = {each.horizon: each for each in comparisons if each.output == name}
        if not by_horizon:
            findings.append(Finding("not_measured", "caution", f"{name} has no measurements to score.", name))
            continue
        findings += _against_baselines(case, by_horizon.get(main_horizon(case), by_horizon[None]))
        findings += _about_predictions(case, output, by_horizon)
        if not math.isinf(by_horizon[None].model.rmse):
            findings += _about_residuals(name, [test for test in tests if test.output == name])
    return sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))


def grouped(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Findings of one kind together, so that their advice is given once."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.severity, finding.code), []).append(finding)
    return list(groups.values())


def main_horizon(case: Case) -> int | None:
    """With no input to drive it, even the true model's free run forgets the data."""
    return None if len(case.model.inputs) else 1


def ahead(horizon: int | None) -> str:
    return "in free run" if horizon is None else "one step ahead" if horizon == 1 else f"{horizon} steps ahead"


def _about_runs(case: Case) -> Iterator[Finding]:
    y, limited = case.simulation
    if np.isinf(y).any():
        row = np.isinf(y).any(axis=1).argmax()
        yield Finding("diverged", "failure", f"The free run diverged at row {row}: the model is unstable here.")
    if limited.any():
        text = f"The free run is on a limit of the model in {_rows(limited)}, from row {limited.argmax()}."
        yield Finding("reached_limit", "caution", text)
    if case.linear_simulation is None:
        yield Finding("no_baseline", "note", "The model has no linear baseline to be compared with.")
    elif case.is_own_baseline:
        yield Finding("own_baseline", "note", "The model is the best linear one, so it is its own baseline.")
    elif np.isinf(case.linear_simulation.y).any():
        yield Finding("baseline_diverged", "note", "The linear baseline diverged in free run.")
    elif case.linear_simulation.limited.any():
        yield Finding("baseline_diverged", "note", "The linear baseline ran into its limits in free run.")


def _rows(chosen: np.ndarray) -> str:
    return f"{chosen.sum():,} of {len(chosen):,} rows"


def _against_baselines(case: Case, scores: Comparison) -> Iterator[Finding]:
    name, own, linear = scores.output, scores.model, scores.linear
    if math.isinf(own.rmse):
        return
    if not own.spread:
        yield Finding("weak_excitation", "caution", f"{name} is constant in this data.", name)
        return

    def beside(code: str, severity: Severity, relation: str, rmse: float) -> Finding:
        text = f"{name} {ahead(scores.horizon)} is {relation}: RMSE {own.rmse:.3g} against {rmse:.3g}."
        return Finding(code, severity, text, name)

    if own.rmse > _CLEAR_GAIN * scores.hold.rmse:
        yield beside("no_better_than_hold", "failure", "no better than holding the last value", scores.hold.rmse)
    elif own.rmse > _CLEAR_GAIN * own.spread:
        yield beside("large_error", "failure", "no better than the measurements' mean", own.spread)
    elif own.fit < _ROUGH_FIT:
        text = f"{name} {ahead(scores.horizon)} is only roughly right: the fit is {own.fit:.0f}%."
        yield Finding("large_error", "caution", text, name)
    if own.fit < _ROUGH_FIT and name in case.model.integrating:
        yield Finding("drifts", "caution", f"{name} is modelled as integrating, so its errors add up.", name)
    if linear is None or own.nrmse < 1e-6:
        return
    if own.rmse > _CLEAR_LOSS * linear.rmse:
        yield beside("no_better_than_linear", "caution", "worse than the linear baseline", linear.rmse)
    elif own.rmse > _CLEAR_GAIN * linear.rmse and not all(member.linear for member in case.model.members):
        yield beside("no_better_than_linear", "note", "no better than the linear baseline", linear.rmse)


def _about_predictions(case: Case, output: int, by_horizon: dict[int | None, Comparison]) -> Iterator[Finding]:
    name = case.model.output_names[output]
    diverging = [h for h, scores in by_horizon.items() if math.isinf(scores.model.rmse)]
    if diverging and None not in diverging:
        yield Finding("diverged", "failure", f"A prediction of {name} {ahead(diverging[0])} diverged.", name)
    longest = by_horizon[max(by_horizon, key=lambda horizon: horizon or 0)]
    free, error = by_horizon[None].model, longest.model.rmse
    if (longest.horizon or 0) >= 50 and max(2 * free.rmse, 0.02 * free.spread) < error < math.inf:
        text = f"{name} {ahead(longest.horizon)} is worse than in free run: RMSE {error:.3g} against {free.rmse:.3g}."
        yield Finding("thrown_by_measurements", "caution", text, name)
    if 1 in by_horizon and _only_shifts(case, output, by_horizon[1]):
        text = f"The one-step prediction of {name} is little more than its last value, shifted by one sample."
        yield Finding(
            "shifted_prediction", "note" if by_horizon[None].model.fit > _ROUGH_FIT else "caution", text, name
        )
    judged = [each for each in by_horizon.values() if each.coverage is not None and (each.samples or 0) >= 50]
    worst = min(judged, key=lambda each: each.coverage or 0.0, default=None)
    if worst and (worst.coverage or 0.0) < LEVEL - 0.15:
        text = f"{LEVEL:.0%} intervals of {name} {ahead(worst.horizon)} cover only {worst.coverage:.0%} here."
        yield Finding("narrow_intervals", "caution", text, name)


def _only_shifts(case: Case, output: int, one_step: Comparison) -> bool:
    departure = rms(case.one_step[:, output] - case.held_one_step[:, output])
    return one_step.model.rmse > 0.9 * one_step.hold.rmse and departure < 0.4 * one_step.hold.rmse


def _about_residuals(name: str, tests: Sequence[ResidualTest]) -> Iterator[Finding]:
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
    yield Finding("residual_structure", "caution" if all(map(_misses_an_input, tests)) else "note", text, name)


def _misses_an_input(test: ResidualTest) -> bool:
    """Autocorrelation can be mere coloured noise. A strong correlation with an input is a wrong model."""
    return any((abs(c.values) > np.maximum(c.band, _STRONG_CORRELATION)).any() for c in test.correlations[1:])


def _about_ranges(case: Case) -> Iterator[Finding]:
    if training := case.model.training:
        read = {channel for member in case.model.members for channel in member.read_inputs}
        for channel, (name, low, high) in enumerate(zip(case.model.input_names, *training.input_range, strict=True)):
            if channel in read:
                yield from _outside(name, case.u[:, channel], low, high)
            else:
                yield Finding("unused_input", "note", f"The model does not read {name}.", name)


def _outside(name: str, signal: Array, low: float, high: float) -> Iterator[Finding]:
    # A second sample of the same random input strays a little past the first one's extremes.
    beyond = np.maximum(low - signal, signal - high)
    if np.mean(beyond > 0.05 * (high - low)) > 0.01 or beyond.max() > 0.25 * (high - low):
        text = (
            f"{name} is outside its training range ({low:.4g} to {high:.4g}) in {_rows(beyond > 0)}: "
            f"it runs from {signal.min():.4g} to {signal.max():.4g}."
        )
        yield Finding("outside_training_range", "caution", text, name)


def _about_experiment(case: Case) -> Iterator[Finding]:
    if faults := list(experiment.weak_excitation(case)):
        yield Finding("weak_excitation", "caution", f"Too little excitation: {'; '.join(faults)}.")
    for name in experiment.reacting_inputs(case):
        text = f"There are signs of feedback in the data: {name} reacts to the noise on the outputs."
        yield Finding("feedback", "caution", text, name)
