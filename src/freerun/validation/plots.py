"""The report's figures. They belong to no pyplot window and change no global style."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator
from matplotlib.transforms import offset_copy

from freerun.data.record import Array
from freerun.validation.assessment import Assessment
from freerun.validation.behaviour import StepResponses, step_responses
from freerun.validation.residuals import Correlation, ResidualTest
from freerun.validation.runs import Case
from freerun.validation.scores import Comparison

MOST_OUTPUTS, MOST_INPUTS = 12, 6  # that are drawn
_BUCKETS = 700  # of a long signal, only the extremes in each of these are drawn
_GREY, _BLUE, _ORANGE, _RED = "#9aa3ad", "#1660c4", "#e08a1e", "#c8322b"
_MEASURED = {"color": _GREY, "linewidth": 1.6, "label": "measured"}
_MODEL = {"color": _BLUE, "linewidth": 1.2, "label": "model", "zorder": 3}
_LINEAR = {"color": _ORANGE, "linewidth": 1.0, "label": "linear baseline"}
_HOLD = {"color": _GREY, "linewidth": 1.2, "label": "hold the last value"}
_UNITS = ((86400, "days"), (3600, "h"), (60, "min"), (1, "s"), (1e-3, "ms"), (1e-6, "µs"))


def figures(report: Assessment) -> dict[str, Figure]:
    case = report.case
    drawn = {
        "simulation": simulation(case),
        "horizons": horizons(report.scores, case.is_own_baseline),
        "residuals": residuals(report.residuals),
    }
    if channels := range(min(len(case.model.inputs), MOST_INPUTS)):
        own = [step_responses(case, case.model, channel) for channel in channels]
        baseline = None if case.is_own_baseline else case.model.baseline
        linear = [step_responses(case, baseline, channel) if baseline else None for channel in channels]
        drawn |= {"steps": steps(case, own), "steady_state": steady_state(case, own, linear)}
    return drawn


def _grid(
    heights: Sequence[float], columns: int, gap: float = 0.75, top: float = 0.62, **sharing: Any
) -> tuple[Figure, Any]:
    """Margins, in inches, and labels are fixed: an automatic layout would take longer than all the rest."""
    bottom, height = 0.55, sum(heights) + gap * (len(heights) - 1)
    total = top + height + bottom
    figure = Figure(figsize=(10, total))
    spacing = {"left": 0.085, "right": 0.985, "top": 1 - top / total, "bottom": bottom / total}
    spacing |= {"hspace": gap / np.mean(heights), "wspace": 0.25}
    axes = figure.subplots(len(heights), columns, squeeze=False, height_ratios=heights, gridspec_kw=spacing, **sharing)
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_color(_GREY)
        ax.tick_params(labelsize=8.5, left=False, bottom=False, pad=0)  # the grid marks the places
        ax.locator_params(nbins=4)
        ax.locator_params("x", nbins=max(3, 8 // columns))
        ax.grid(color="#e9ecef", linewidth=0.7)
        ax.set_axisbelow(True)
        for axis, corner, shift in ((ax.xaxis, (0.5, 0), (0, -20)), (ax.yaxis, (0, 0.5), (-42, 0))):
            axis.set_label_coords(*corner, offset_copy(ax.transAxes, figure, *shift, units="points"))
    return figure, axes


def _label(ax: Axes, x: str = "", y: str = "", title: str = "") -> None:
    """Users' names are never read as mathematics."""
    ax.set_xlabel(_short(x, 40), fontsize=9.5, parse_math=False)
    ax.set_ylabel(_short(y, 26), fontsize=9.5, parse_math=False)
    ax.set_title(_short(title, 50), fontsize=9.5, parse_math=False, y=1.0)


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _legend(owner: Axes | Figure, lines: Sequence[Line2D], **placement: Any) -> None:
    placement = placement or {"loc": "upper right", "ncols": len(lines)}
    legend = owner.legend(lines, [""] * len(lines), frameon=False, fontsize=9, **placement)
    for text, line in zip(legend.get_texts(), lines, strict=True):
        text.set(text=_short(str(line.get_label()), 26), parse_math=False)


def _remark(ax: Axes, text: str) -> None:
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", color="#66707a")


def _time_axis(samples: int, dt: float | None) -> tuple[float, str]:
    """The length of a sample in a unit that suits the axis, and the axis's label."""
    if dt is None:
        return 1.0, "sample"
    seconds, unit = next((pair for pair in _UNITS if samples * dt >= 4 * pair[0]), _UNITS[-1])
    return dt / seconds, f"time ({unit})"


def _trace(ax: Axes, signal: Array, tick: float, **style: Any) -> Line2D:
    """Draw a signal of any length, with every peak."""
    rows, signal = np.arange(len(signal)), np.where(np.isinf(signal), np.nan, signal)
    if len(signal) > 4 * _BUCKETS:
        starts = np.linspace(0, len(signal), _BUCKETS, endpoint=False).astype(int)
        extremes = np.column_stack([np.fmin.reduceat(signal, starts), np.fmax.reduceat(signal, starts)])
        rows, signal = np.repeat(starts, 2), extremes.ravel()
    known = np.pad(~np.isnan(signal), 1)
    alone = known[1:-1] & ~known[:-2] & ~known[2:]  # a line would not show these
    dots = {"marker": ".", "markersize": 3, "markevery": alone} if alone.any() else {}
    return ax.plot(rows * tick, signal, **style, **dots)[0]


def _limit_view(ax: Axes, reference: Array) -> None:
    """Keep a run that has gone astray from flattening the rest."""
    finite = reference[np.isfinite(reference)]
    if len(finite) and (width := np.ptp(finite)):
        low, high = ax.get_ylim()
        if low < finite.min() - width or high > finite.max() + width:
            ax.set_ylim(finite.min() - width / 2, finite.max() + width / 2)


def simulation(case: Case) -> Figure:
    """Each output with its free run and its error, and then the inputs."""
    outputs, inputs = case.model.output_names[:MOST_OUTPUTS], case.model.input_names[:MOST_INPUTS]
    figure, grid = _grid([2.2, 0.9] * len(outputs) + [0.8] * len(inputs), 1, gap=0.22, top=0.4, sharex=True)
    axes, (tick, unit) = grid[:, 0], _time_axis(len(case.y), case.record.dt or case.model.dt)
    runs = [(case.simulation, _MODEL)]
    if case.linear_simulation and not case.is_own_baseline:
        runs.append((case.linear_simulation, _LINEAR))
    for output, name in enumerate(outputs):
        upper, lower, measured = axes[2 * output], axes[2 * output + 1], case.y[:, output]
        lines = [_trace(upper, measured, tick, **_MEASURED)]
        lines += [_trace(upper, run.y[:, output], tick, **style) for run, style in runs]
        _trace(lower, measured - case.simulation.y[:, output], tick, **_MODEL | {"linewidth": 0.7})
        _limit_view(upper, measured)
        if np.isinf(case.simulation.y).any():
            lower.set_ylim(np.ptp(upper.get_ylim()) * np.array([-1, 1]))
        _label(upper, y=name)
        _label(lower, y="error")
        lower.locator_params("y", nbins=3)
    for ax, name, signal in zip(axes[2 * len(outputs) :], inputs, case.u.T, strict=False):
        _trace(ax, signal, tick, color="#4a545e", linewidth=0.9, drawstyle="steps-post")
        _label(ax, y=_short(name, 14))
        ax.locator_params("y", nbins=3)
    if 0 < len(case.record.breaks) < 50:
        for ax in axes:
            at = tick * np.array(case.record.breaks)
            ax.vlines(at, 0, 1, transform=ax.get_xaxis_transform(), color=_GREY, linestyle=":")
    axes[-1].set_xlabel(unit, fontsize=9.5)
    axes[-1].set_xlim(0, tick * len(case.y))
    _legend(figure, lines)
    return figure


def horizons(comparisons: Sequence[Comparison], is_own_baseline: bool) -> Figure:
    names = list(dict.fromkeys(each.output for each in comparisons))[:MOST_OUTPUTS]
    columns = min(len(names), 2)
    figure, axes = _grid([2.2] * -(-len(names) // columns), columns)
    for ax in axes.flat[len(names) :]:
        ax.remove()
    for ax, name in zip(axes.flat, names, strict=False):
        own = sorted((each for each in comparisons if each.output == name), key=lambda c: c.horizon or np.inf)
        lines, errors = [], []
        for contender, style in (("model", _MODEL), ("linear", _LINEAR), ("hold", _HOLD)):
            scores = [getattr(each, contender) for each in own if getattr(each, contender)]
            if scores and not (contender == "linear" and is_own_baseline):
                errors.append([score.rmse if score.rmse < np.inf else np.nan for score in scores])
                lines += ax.plot(errors[-1], marker="o", markersize=4, **style)
        ax.set_xticks(range(len(own)), [str(each.horizon or "free run") for each in own])
        if np.nanmin(errors) > 0:
            _log_scale(ax, np.nanmin(errors), min(np.nanmax(errors), 100 * max(errors[-1])))
        _label(ax, "steps ahead", "RMSE", name)
    _legend(figure, lines)
    return figure


def _log_scale(ax: Axes, low: float, high: float) -> None:
    ax.set_yscale("log")
    decades = range(int(np.floor(np.log10(low))) - 1, int(np.ceil(np.log10(high))) + 1)
    marks = [m * 10.0**d for d in decades for m in ((1, 2, 5) if len(decades) < 7 else (1,))]
    ax.set_yticks(marks, [f"{mark:g}" for mark in marks])  # plain labels spare the slow mathematics parser
    ax.yaxis.set_minor_locator(NullLocator())
    ax.set_ylim(min(low, high) / 1.6, max(low, high) * 1.6)


def residuals(tests: Sequence[ResidualTest]) -> Figure:
    """For each output and residual: the autocorrelation, and the cross-correlations that stand out most."""
    names = list(dict.fromkeys(test.output for test in tests))[:MOST_OUTPUTS]
    shown = [test for name in names for test in tests if test.output == name]
    columns = 2 if any(len(test.correlations) > 1 for test in shown) else 1
    figure, axes = _grid([1.35] * len(shown), columns, gap=0.62, top=0.4)
    for row, test in zip(axes, shown, strict=True):
        kind = f"{_short(test.output, 14)}, {test.kind.replace('_', '-')} residual"
        crossed = sorted(test.correlations[1:], key=lambda correlation: -correlation.excess)[:2]
        panels = [(test.correlations[:1], "its own past"), (crossed, "past inputs")]
        for ax, (correlations, subject) in zip(row, panels, strict=False):
            _label(
                ax, "lag" if test is shown[-1] else "", "correlation" if ax is row[0] else "", f"{kind} with {subject}"
            )
            _correlogram(ax, correlations)
    return figure


def _correlogram(ax: Axes, correlations: Sequence[Correlation]) -> None:
    if not correlations:
        _remark(ax, "not tested")
        ax.set(xticks=[], yticks=[])
        return
    lines, lags = [], np.arange(1, len(correlations[0].values) + 1)
    for each, colour in zip(correlations, (_BLUE, "#1f9a8a"), strict=False):
        ax.fill_between(lags, -each.band, each.band, color=colour, alpha=0.1, linewidth=0)
        lines += ax.plot(lags, each.values, ".-", color=colour, linewidth=0.8, markersize=4, label=each.label)
        outside = np.abs(each.values) > each.band
        ax.plot(lags[outside], each.values[outside], ".", color=_RED, markersize=6)
    reach = 1.15 * max(max(np.abs(each.values).max(), each.band.max()) for each in correlations)
    named = correlations[0].input is not None
    ax.set_ylim(-reach * (1.5 if named else 1), reach)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    if named:
        _legend(ax, lines, loc="lower right", ncols=2, borderpad=0, borderaxespad=0.2)


def _input_output_grid(case: Case, columns: int) -> tuple[Figure, Any]:
    names = case.model.output_names[:MOST_OUTPUTS]
    figure, axes = _grid([2.3 if len(names) == 1 else 1.6] * len(names), columns, gap=0.4, sharex="col", sharey="row")
    for ax, name in zip(axes[:, 0], names, strict=True):
        _label(ax, y=name)
    return figure, axes


def steps(case: Case, responses: Sequence[StepResponses]) -> Figure:
    figure, axes = _input_output_grid(case, len(responses))
    sizes = {-1: ("to the highest", _BLUE), 12: ("half way up", "#8db8ee")}
    sizes |= {4: ("half way down", "#8fd0c7"), 0: ("to the lowest", "#1f9a8a")}
    for column, name, response in zip(axes.T, case.model.input_names, responses, strict=False):
        duration = response.duration
        tick, unit = _time_axis(duration, case.model.dt or case.record.dt)
        for output, ax in enumerate(column):
            lines = [
                _trace(ax, response.y[level, :duration, output], tick, label=label, color=colour, linewidth=1.4)
                for level, (label, colour) in sizes.items()
            ]
        column[0].set_title(f"step in {_short(name, 20)}", fontsize=9.5, parse_math=False, y=1.0)
        column[-1].set_xlabel(unit, fontsize=9.5)
    _legend(figure, lines)
    return figure


def steady_state(case: Case, responses: Sequence[StepResponses], linear: Sequence[StepResponses | None]) -> Figure:
    figure, axes = _input_output_grid(case, len(responses))
    for column, name, own, baseline in zip(axes.T, case.model.input_names, responses, linear, strict=False):
        curves = [(own.steady, _MODEL | {"linewidth": 1.8}), *([(baseline.steady, _LINEAR)] if baseline else [])]
        for output, ax in enumerate(column):
            lines = [ax.plot(own.levels, steady[:, output], **style)[0] for steady, style in curves]
            if np.isnan(curves[0][0][:, output]).all():
                _remark(ax, "does not settle")
        column[-1].set_xlabel(_short(name, 24), fontsize=9.5, parse_math=False)
    _legend(figure, lines)
    return figure
