"""Scores and tests as tables, for the terminal and for the page."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from freerun.models.model import Model
from freerun.validation.residuals import ResidualTest
from freerun.validation.scores import LEVEL, Comparison, ExperimentScore, Score, held_out

MOST_EXPERIMENTS = 12
HELD_OUT = "Held-out scores, from before the final refit on all the data"


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # the number of leading columns that hold words

    def __str__(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligns = "<" * self.labels + ">" * (len(widths) - self.labels)
        cells = ((f"{c:{a}{w}}" for c, a, w in zip(line, aligns, widths, strict=True)) for line in lines)
        return "\n".join("  ".join(line).rstrip() for line in cells)


def percent(value: float) -> str:
    """Never rounds an imperfect fit up to 100%, and keeps a hopeless one short."""
    if not math.isfinite(value):
        return "-"
    return "<-999%" if value < -999 else f"{value:.2f}%" if 99 < value < 99.995 else f"{value:.1f}%"


def rmse(score: Score | None) -> str:
    return "-" if score is None else "diverged" if math.isinf(score.rmse) else f"{score.rmse:.4g}"


def largest(score: Score) -> str:
    return f"{score.largest:.4g}" if math.isfinite(score.largest) else "-"


def score_table(comparisons: Sequence[Comparison]) -> Table:
    """One row for each output and horizon. A column that would be empty, or repeat the model's own, is left out."""
    outputs = list(dict.fromkeys(each.output for each in comparisons))
    listed = sorted(comparisons, key=lambda each: (outputs.index(each.output), each.horizon or 0))
    columns = {
        "output": [each.output for each in listed],
        "horizon": ["free run" if each.horizon is None else str(each.horizon) for each in listed],
        "fit": [percent(each.model.fit) for each in listed],
        "RMSE": [rmse(each.model) for each in listed],
        "largest error": [largest(each.model) for each in listed],
        "linear RMSE": [rmse(each.linear) for each in listed],
        "hold RMSE": [rmse(each.hold) for each in listed],
        "seasonal RMSE": [rmse(each.seasonal) for each in listed],
        f"in {LEVEL:.0%} interval": ["-" if each.coverage is None else f"{each.coverage:.0%}" for each in listed],
    }
    if columns["linear RMSE"] == columns["RMSE"]:
        del columns["linear RMSE"]
    shown = {title: cells for title, cells in columns.items() if set(cells) != {"-"} or title == "output"}
    return Table(list(shown), [list(row) for row in zip(*shown.values(), strict=True)], labels=2)


def experiment_table(experiments: Sequence[ExperimentScore]) -> Table:
    """The free run of each experiment or, of many, those with each output's largest errors."""
    rows = []
    for name in dict.fromkeys(each.output for each in experiments):
        own = [each for each in experiments if each.output == name]
        worst = sorted(own, key=lambda each: -each.model.rmse)[:MOST_EXPERIMENTS]
        for each in sorted(worst, key=lambda each: each.experiment):
            place, score = (each.experiment, each.first_row, each.samples), each.model
            rows.append([name, *map(str, place), percent(score.fit), rmse(score), largest(score)])
    return Table(["output", "experiment", "from row", "samples", "fit", "RMSE", "largest error"], rows)


def residual_table(tests: Sequence[ResidualTest]) -> Table:
    pairs: dict[str, list[ResidualTest]] = {}
    for test in tests:
        pairs.setdefault(test.output, []).append(test)
    rows = [[name, *map(_outcome, pair), _meaning(*pair)] for name, pair in pairs.items()]
    return Table(["output", "one-step residual", "free-run residual", "result"], rows, labels=4)


def _outcome(test: ResidualTest) -> str:
    if test.passed is None:
        return "not tested"
    return "white" if test.passed else f"follows {test.worst.label}"


def _meaning(one_step: ResidualTest, free_run: ResidualTest) -> str:
    if one_step.passed and free_run.passed:
        return "pass"
    if one_step.passed or free_run.passed:
        return "pass: noise before the feedback" if one_step.passed else "pass: sensor noise"
    return "undecided" if None in (one_step.passed, free_run.passed) else "structure is left"


def held_out_text(model: Model) -> str:
    """The short form of a validation, from what the fit stored."""
    if comparisons := held_out(model):
        return f"{HELD_OUT}:\n{score_table(comparisons)}"
    return "No held-out scores are stored: validate the model on data that it was not fitted to."
