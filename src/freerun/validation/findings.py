"""What the scores and tests mean, in plain words, with what to try next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from freerun.diagnosis.findings import Finding, gravest_first
from freerun.validation.accuracy import Evidence, about_accuracy
from freerun.validation.advice import advice
from freerun.validation.experiment import about_logs, from_the_fit, row_count
from freerun.validation.plausibility import about_held_inputs
from freerun.validation.residuals import ResidualTest
from freerun.validation.runs import Case
from freerun.validation.scores import Comparison, ExperimentScore


def find(
    case: Case, scores: Sequence[Comparison], experiments: Sequence[ExperimentScore], tests: Sequence[ResidualTest]
) -> tuple[Finding, ...]:
    """All findings, the gravest first."""
    findings = list(_about_free_run(case, scores))
    for output, name in enumerate(case.model.output_names):
        by_horizon = {each.horizon: each for each in scores if each.output == name}
        if by_horizon:
            own_experiments = [each for each in experiments if each.output == name]
            own_tests = [test for test in tests if test.output == name]
            findings += about_accuracy(Evidence(case, output, by_horizon, own_experiments, own_tests))
        else:
            findings.append(Finding("not_measured", "caution", f"{name} has no measurements to score.", name))
    findings += [*about_held_inputs(case), *about_logs(case), *_about_baseline(case)]
    advised = [replace(finding, advice=finding.advice or advice(finding.code, case)) for finding in findings]
    return gravest_first([*advised, *from_the_fit(case)])


def grouped(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Findings of one kind together, so that their advice is given once."""
    groups: dict[tuple[str, str, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.severity, finding.code, finding.advice), []).append(finding)
    return list(groups.values())


def _about_free_run(case: Case, scores: Sequence[Comparison]) -> Iterator[Finding]:
    y, limited = case.simulation
    if np.isinf(y).any():
        text = f"The free run diverged at row {np.isinf(y).any(axis=1).argmax()}: the model is unstable here."
        predicts = all(each.model.rmse < each.hold.rmse for each in scores if each.horizon == 5)
        if case.feedback.inputs and predicts and any(each.horizon == 5 for each in scores):
            text += " So may the plant be, since a controller was acting."
            yield Finding("diverged", "caution", text, advice="If it is, judge the model by its predictions.")
        else:
            yield Finding("diverged", "failure", text)
    if limited.any():
        text = f"The free run is on a limit of the model in {row_count(limited)}, from row {limited.argmax()}."
        yield Finding("reached_limit", "caution", text)


def _about_baseline(case: Case) -> Iterator[Finding]:
    if case.linear_simulation is None:
        yield Finding("no_baseline", "note", "The model has no linear baseline to be compared with.")
    elif case.is_own_baseline:
        yield Finding("own_baseline", "note", "The model is the best linear one, so it is its own baseline.")
    elif np.isinf(case.linear_simulation.y).any():
        yield Finding("baseline_diverged", "note", "The linear baseline diverged in free run.")
    elif case.linear_simulation.limited.any():
        yield Finding("baseline_diverged", "note", "The linear baseline ran into its limits in free run.")
