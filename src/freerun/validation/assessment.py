"""What a validation found. `Report` adds the ways to show it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from freerun.data.channels import find_name, quoted
from freerun.diagnosis.findings import Finding
from freerun.errors import OptionError
from freerun.validation.residuals import ResidualTest
from freerun.validation.runs import Case
from freerun.validation.scores import Comparison, ExperimentScore, ahead

Verdict = Literal["pass", "caution", "failure"]

_HEADLINES = {
    "pass": "The model holds up on this data",
    "caution": "Use the model with care",
    "failure": "Do not rely on this model",
}


@dataclass(frozen=True, eq=False, repr=False)
class Assessment:
    """Scores beside the baselines, each experiment's score, residual tests, and findings with the gravest first."""

    case: Case
    scores: tuple[Comparison, ...]
    experiments: tuple[ExperimentScore, ...]
    residuals: tuple[ResidualTest, ...]
    findings: tuple[Finding, ...]

    @property
    def verdict(self) -> Verdict:
        gravest = self.findings[0].severity if self.findings else "note"
        return "pass" if gravest == "note" else gravest

    @property
    def headline(self) -> str:
        return _HEADLINES[self.verdict]

    @property
    def main_scores(self) -> list[Comparison]:
        """The verdict rests on these: the free run, or one step for a model without inputs."""
        return [each for each in self.scores if each.horizon == self.case.main_horizon]

    @property
    def scope(self) -> str:
        """The data that was scored, in a few words."""
        record, (first, start, _) = self.case.record, self.case.spans[0]
        rate = "" if record.dt is None else f" every {record.dt:g} s"
        pieces = f" in {len(record.spans)} experiments" if record.breaks else ""
        return f"{len(record):,} samples{rate}{pieces}, with a warm-up of {start - first}"

    def score(self, output: str | int = 0, horizon: int | None = None) -> Comparison:
        """The scores of one output, by name or position, at a horizon or in free run."""
        names = self.case.model.output_names
        at = find_name(output, names) if isinstance(output, str) else output
        if at is None or at not in range(len(names)):
            raise OptionError(f"the report has no score for output {output!r}; its outputs are {quoted(names)}")
        scores = {each.horizon: each for each in self.scores if each.output == names[at]}
        if horizon not in scores:
            known = ", ".join(map(str, scores)) or "none"
            raise OptionError(f"the report has no score for output {output!r} {ahead(horizon)}; horizons: {known}")
        return scores[horizon]
