"""The report as one self-contained HTML page."""

from __future__ import annotations

import io
import re
import warnings

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

from freerun.errors import OptionError
from freerun.validation import canvas, plots, tables
from freerun.validation.assessment import Assessment
from freerun.validation.equations import section
from freerun.validation.findings import grouped
from freerun.validation.gain_table import gain_table
from freerun.validation.runs import Case
from freerun.validation.scores import ahead, held_out

_MOST_NOTES = 50

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("freerun.validation", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(percent=tables.percent, rmse=tables.rmse, largest=tables.largest, ahead=ahead)


def render(report: Assessment) -> str:
    case, stored = report.case, held_out(report.case.model)
    equations = section(case)
    return _TEMPLATES.get_template("page.html").render(
        report=report,
        findings=grouped(report.findings),
        figures={name: _svg(figure) for name, figure in plots.figures(report).items()},
        equations=equations,
        equation_figures={name: _svg(figure) for name, figure in equations.figures.items()} if equations else {},
        scores=tables.score_table(report.scores),
        experiments=tables.experiment_table(report.experiments),
        residuals=tables.residual_table(report.residuals),
        gains=_gains(case),
        middle=dict(zip(case.model.input_names, case.input_range.mean(axis=0), strict=True)),
        held_out=tables.score_table(stored) if stored else None,
        held_out_title=tables.HELD_OUT,
        notes=[_without_folder(note) for note in case.record.notes[:_MOST_NOTES]],
        excerpt=len(case.excerpt_rows) if case.excerpt is not case.spans else None,
        cropped=len(case.model.outputs) > canvas.MOST_OUTPUTS or len(case.model.inputs) > canvas.MOST_INPUTS,
        canvas=canvas,
    )


def render_for_notebook(report: Assessment) -> str:
    """The top of the page: the verdict, the findings, the free run and the main scores."""
    return _TEMPLATES.get_template("notebook.html").render(
        report=report,
        findings=grouped(report.findings),
        simulation=_svg(plots.simulation(report.case)),
        scores=tables.score_table(report.main_scores),
    )


def _gains(case: Case) -> tables.Table | None:
    try:
        return gain_table(case.model.gains(case.input_range.mean(axis=0)), case.model.dt)
    except OptionError:  # it has no inputs, or no steady state there
        return None


def _without_folder(note: str) -> str:
    """A note begins with the path of its file, and a page is passed on to others."""
    return re.sub(r"^(?:(?!: ).)*[\\/](?=.*: )", "", note)


def _svg(figure: Figure) -> Markup:
    """Text stays text, which Matplotlib escapes and the browser sets in fonts that have every script."""
    drawing = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "freerun"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(drawing, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return Markup(drawing.getvalue()[drawing.getvalue().index("<svg") :])
