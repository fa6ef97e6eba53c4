"""The report as one self-contained HTML page."""

from __future__ import annotations

import io
import warnings

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

from freerun.validation import plots, tables
from freerun.validation.assessment import Assessment
from freerun.validation.findings import grouped
from freerun.validation.scores import ahead, held_out

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("freerun.validation", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(percent=tables.percent, rmse=tables.rmse, ahead=ahead)


def render(report: Assessment) -> str:
    case, stored = report.case, held_out(report.case.model)
    return _TEMPLATES.get_template("page.html").render(
        report=report,
        findings=grouped(report.findings),
        figures={name: _svg(figure) for name, figure in plots.figures(report).items()},
        scores=tables.score_table(report.scores),
        residuals=tables.residual_table(report.residuals),
        held_out=tables.score_table(stored) if stored else None,
        held_out_title=tables.HELD_OUT,
        excerpt=len(case.excerpt_rows) if case.excerpt is not case.spans else None,
        cropped=len(case.model.outputs) > plots.MOST_OUTPUTS or len(case.model.inputs) > plots.MOST_INPUTS,
        plots=plots,
    )


def _svg(figure: Figure) -> Markup:
    """Text stays text, which Matplotlib escapes and the browser sets in fonts that have every script."""
    drawing = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "freerun"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(drawing, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return Markup(drawing.getvalue()[drawing.getvalue().index("<svg") :])
