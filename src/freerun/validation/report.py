"""Can this model be trusted? `validate` answers with a Report."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal

from threadpoolctl import threadpool_limits

from freerun.data.record import Record
from freerun.errors import OptionError
from freerun.files import PAGE_FILE, PathLike, replacing
from freerun.models.model import Model, Records, check_model
from freerun.validation.findings import Finding, ahead, find, grouped, main_horizon
from freerun.validation.residuals import ResidualTest, residual_tests
from freerun.validation.runs import Case
from freerun.validation.scores import Comparison, Score, compare, held_out
from freerun.validation.tables import percent, residual_table, score_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Verdict = Literal["pass", "caution", "failure"]

_HEADLINES = {
    "pass": "The model holds up on this data",
    "caution": "Use the model with care",
    "failure": "Do not rely on this model",
}


def validate(
    model: Model, record: Records, warmup: int | None = None, *, horizons: Iterable[int] | None = None
) -> Report:
    """Judge a model on data that it was not fitted to.

    Each experiment's first `warmup` rows are not scored. `horizons` are the prediction horizons to score
    besides one step and the free run; by default, up to 100 steps.
    """
    check_model(model, "validate")
    case = Case.of(model, Record.join(record), warmup)
    with threadpool_limits(1, "blas"):  # on such thin matrices, its threads only get in the simulations' way
        comparisons, tests = compare(case, horizons), residual_tests(case)
        return Report(case, tuple(comparisons), tuple(tests), tuple(find(case, comparisons, tests)))


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """Scores beside two baselines, residual tests, and findings with the gravest first."""

    case: Case
    scores: tuple[Comparison, ...]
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
        """Those on which the verdict rests: the free run, or one step for a model without inputs."""
        return [each for each in self.scores if each.horizon == main_horizon(self.case)]

    @property
    def scope(self) -> str:
        """The data that was scored, in a few words."""
        record, (first, start, _) = self.case.record, self.case.spans[0]
        rate = "" if record.dt is None else f" every {record.dt:g} s"
        pieces = f" in {len(record.spans)} experiments" if record.breaks else ""
        return f"{len(record):,} samples{rate}{pieces}, with a warm-up of {start - first}"

    def score(self, output: str | int = 0, horizon: int | None = None) -> Comparison:
        """The scores of one output, by name or position, at a horizon or in free run."""
        name = dict(enumerate(self.case.model.output_names)).get(output, output)  # type: ignore[arg-type]
        for each in self.scores:
            if (each.output, each.horizon) == (name, horizon):
                return each
        raise OptionError(f"the report has no score for output {output!r} {ahead(horizon)}")

    def figures(self) -> dict[str, Figure]:
        """The page's plots: simulation, horizons, residuals and, given inputs, steps and steady_state."""
        from freerun.validation import plots  # Matplotlib is slow to import

        return plots.figures(self)

    def to_html(self, path: PathLike, *, force: bool = False) -> None:
        """Write one page that needs no other file and no network. Only `force` replaces a file that is no report."""
        from freerun.validation import page

        with replacing(path, PAGE_FILE, force) as scratch:
            scratch.write_text(page.render(self), encoding="utf-8", errors="replace")

    def to_dict(self) -> dict[str, Any]:
        """Plain data for strict JSON: a number that is undefined, or belongs to a diverged run, is None."""
        model = self.case.model
        outputs = _by_output(self.scores)
        for test in self.residuals:
            if test.output in outputs:
                outputs[test.output].setdefault("residuals", {})[test.kind] = _test_dict(test)
        return {
            "verdict": self.verdict,
            "headline": self.headline,
            "findings": [asdict(finding) | {"advice": finding.advice} for finding in self.findings],
            "samples": len(self.case.record),
            "warmup": int(self.case.spans[0, 1] - self.case.spans[0, 0]),
            "outputs": outputs,
            "held_out_before_refit": _by_output(held_out(model)),
        }

    def __repr__(self) -> str:
        fits = ", ".join(f"{each.output} {percent(each.model.fit)}" for each in self.main_scores)
        lines = [f"{self.headline}. Fit {ahead(main_horizon(self.case))}: {fits}.", f"Data: {self.scope}."]
        for group in grouped(self.findings):
            text = " ".join([f"{group[0].severity.capitalize()}:", *(f.text for f in group), group[0].advice])
            lines += ["", textwrap.fill(text, 100, subsequent_indent="  ", break_on_hyphens=False)]
        return "\n".join([*lines, "", str(score_table(self.scores)), "", str(residual_table(self.residuals))])


def _by_output(comparisons: Iterable[Comparison]) -> dict[str, dict[str, Any]]:
    outputs: dict[str, dict[str, Any]] = {}
    for each in comparisons:
        scores = {name: _score_dict(getattr(each, name)) for name in ("model", "linear", "hold")}
        entry = scores | {"samples": each.samples, "coverage": each.coverage}
        output = outputs.setdefault(each.output, {"free_run": None, "horizons": {}})
        if each.horizon is None:
            output["free_run"] = entry
        else:
            output["horizons"][str(each.horizon)] = entry
    return outputs


def _score_dict(score: Score | None) -> dict[str, Any] | None:
    if score is None:
        return None
    numbers = {name: getattr(score, name) for name in ("rmse", "nrmse", "fit", "r2")}
    finite = {name: value if math.isfinite(value) else None for name, value in numbers.items()}
    return finite | {"diverged": math.isinf(score.rmse)}


def _test_dict(test: ResidualTest) -> dict[str, Any]:
    correlations = [
        {"input": c.input, "squared": c.squared, "values": c.values.tolist(), "band": c.band.tolist()}
        for c in test.correlations
    ]
    return {"passed": test.passed, "samples": test.samples, "correlations": correlations}
