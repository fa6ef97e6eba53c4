"""Can this model be trusted? `validate` answers with a Report."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict
from threadpoolctl import threadpool_limits

from freerun.data.record import Record
from freerun.files import PAGE_FILE, PathLike, replacing
from freerun.models.model import Model, Records, check_model
from freerun.validation.assessment import Assessment
from freerun.validation.findings import find, grouped
from freerun.validation.residuals import ResidualTest, residual_tests
from freerun.validation.runs import Case
from freerun.validation.scores import Comparison, Score, ahead, by_experiment, compare, held_out
from freerun.validation.tables import experiment_table, percent, residual_table, score_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def validate(
    model: Model, record: Records, warmup: int | None = None, *, horizons: Iterable[int] | None = None
) -> Report:
    """Judge a model on data that it was not fitted to.

    Each experiment's first `warmup` rows are not scored. `horizons` are the prediction horizons to score
    besides one step and the free run; by default, up to 100 steps.
    """
    check_model(model, "validate")
    with threadpool_limits(1, "blas"):  # on such thin matrices, its threads only get in the simulations' way
        case = Case.of(model, Record.join(record), warmup)
        scores, experiments, tests = compare(case, horizons), list(by_experiment(case)), residual_tests(case)
        findings = find(case, scores, experiments, tests)
    return Report(case, tuple(scores), tuple(experiments), tuple(tests), findings)


class Report(Assessment):
    """The verdict and all that it rests on, as text, figures, a page or plain data."""

    def figures(self) -> dict[str, Figure]:
        """The page's plots: simulation, horizons, residuals and, given inputs, steps, steady_state, bode."""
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
        for each in self.experiments:
            entry = {"experiment": each.experiment, "first_row": each.first_row, "samples": each.samples}
            outputs[each.output].setdefault("experiments", []).append(entry | {"model": _score_dict(each.model)})
        return {
            "verdict": self.verdict,
            "headline": self.headline,
            "findings": [asdict(finding) for finding in self.findings],
            "samples": len(self.case.record),
            "warmup": int(self.case.spans[0, 1] - self.case.spans[0, 0]),
            "outputs": outputs,
            "held_out_before_refit": _by_output(held_out(model)),
        }

    def _repr_html_(self) -> str:
        from freerun.validation import page

        return page.render_for_notebook(self)

    def __repr__(self) -> str:
        fits = ", ".join(f"{each.output} {percent(each.model.fit)}" for each in self.main_scores)
        lines = [f"{self.headline}. Fit {ahead(self.case.main_horizon)}: {fits}.", f"Data: {self.scope}."]
        for group in grouped(self.findings):
            text = " ".join([f"{group[0].severity.capitalize()}:", *(f.text for f in group), group[0].advice])
            lines += ["", textwrap.fill(text, 100, subsequent_indent="  ", break_on_hyphens=False)]
        tables = [score_table(self.scores), experiment_table(self.experiments), residual_table(self.residuals)]
        return "\n\n".join(["\n".join(lines), *(str(table) for table in tables if table.rows)])


def _by_output(comparisons: Iterable[Comparison]) -> dict[str, dict[str, Any]]:
    outputs: dict[str, dict[str, Any]] = {}
    for each in comparisons:
        scores = {name: _score_dict(getattr(each, name)) for name in ("model", "linear", "hold", "seasonal")}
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
    numbers = {name: getattr(score, name) for name in ("rmse", "nrmse", "fit", "r2", "largest")}
    finite = {name: value if math.isfinite(value) else None for name, value in numbers.items()}
    return finite | {"diverged": math.isinf(score.rmse)}


def _test_dict(test: ResidualTest) -> dict[str, Any]:
    correlations = [
        {"input": c.input, "squared": c.squared, "values": c.values.tolist(), "band": c.band.tolist()}
        for c in test.correlations
    ]
    return {"passed": test.passed, "samples": test.samples, "correlations": correlations}
