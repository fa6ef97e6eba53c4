"""The report's figures of scores and residuals."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from freerun.arrays import Array, Indices
from freerun.data.plotting import GREY, INPUT, Timeline, distinct_labels, name_axes
from freerun.diagnosis.regression import sampled
from freerun.validation import response_plots
from freerun.validation.assessment import Assessment
from freerun.validation.canvas import (
    BLUE,
    FULL_WIDTH,
    LINEAR,
    MODEL,
    MOST_INPUTS,
    MOST_OUTPUTS,
    RED,
    TEAL,
    grid,
    label,
    legend,
    remark,
)
from freerun.validation.residuals import Correlation, ResidualTest
from freerun.validation.runs import Case
from freerun.validation.scores import Comparison

_MEASURED = {"color": "#aab2bb", "linewidth": 3.2, "label": "measured"}  # wide, to show on both sides of a good model
_HOLD = {"color": GREY, "linewidth": 1.2, "label": "hold the last value"}
_SEASONAL = {"color": TEAL, "linewidth": 1.2, "label": "repeat the season"}
_MOST_MARKS = 300


def figures(report: Assessment) -> dict[str, Figure]:
    case = report.case
    drawn = {
        "simulation": simulation(case),
        "horizons": horizons(report.scores, case.is_own_baseline),
        "residuals": residuals(report.residuals, case.model.input_names),
    }
    return drawn | response_plots.figures(case) if len(case.model.inputs) else drawn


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
    heights = [2.2, 0.8] if len(outputs) < 3 else [1.4, 0.5]
    figure, table = grid(heights * len(outputs) + [0.7] * len(inputs), 1, gap=0.3, top=0.55, sharex=True)
    axes, names = table[:, 0], distinct_labels([*outputs, *inputs], FULL_WIDTH)
    timeline = Timeline.of(case.record.index, case.record.dt or case.model.dt, case.record.breaks)
    runs = [(case.simulation, MODEL)]
    if case.linear_simulation and not case.is_own_baseline:
        runs.append((case.linear_simulation, LINEAR))
    marks = []
    for output, name in enumerate(names[: len(outputs)]):
        upper, lower, measured = axes[2 * output], axes[2 * output + 1], case.y[:, output]
        lines = [timeline.trace(upper, measured, **_MEASURED)]
        lines += [timeline.trace(upper, run.y[:, output], **style) for run, style in runs]
        marks += _mark_glitches(upper, timeline, case.glitches.outputs[output])
        timeline.trace(lower, measured - case.simulation.y[:, output], **MODEL | {"linewidth": 0.7})
        _limit_view(upper, measured)
        if np.isinf(case.simulation.y).any():
            lower.set_ylim(np.ptp(upper.get_ylim()) * np.array([-1, 1]))
        name_axes(upper, name)
        label(lower, y="error")
        lower.locator_params("y", nbins=3)
    for channel, (ax, name) in enumerate(zip(axes[2 * len(outputs) :], names[len(outputs) :], strict=True)):
        timeline.trace(ax, case.u[:, channel], **INPUT)
        marks += _mark_glitches(ax, timeline, case.glitches.inputs[channel])
        name_axes(ax, name)
        ax.locator_params("y", nbins=3)
    timeline.finish(axes)
    legend(figure, lines + marks[:1])
    return figure


def _mark_glitches(ax: Axes, timeline: Timeline, rows: Indices) -> list[Line2D]:
    if not len(rows):
        return []
    times, at_the_foot = timeline.times[sampled(rows, _MOST_MARKS)], ax.get_xaxis_transform()
    return ax.plot(times, np.full(len(times), 0.03), "|", color=RED, label="glitch, left out", transform=at_the_foot)


def horizons(comparisons: Sequence[Comparison], is_own_baseline: bool) -> Figure:
    names = list(dict.fromkeys(each.output for each in comparisons))[:MOST_OUTPUTS]
    columns = min(len(names), 2)
    figure, axes = grid([2.2 if len(names) < 3 else 1.5] * -(-len(names) // columns), columns)
    for ax in axes.flat[len(names) :]:
        ax.remove()
    for ax, name, title in zip(axes.flat, names, distinct_labels(names, FULL_WIDTH // columns - 4), strict=False):
        own = sorted((each for each in comparisons if each.output == name), key=lambda c: c.horizon or np.inf)
        lines, errors = [], []
        for contender, style in (("model", MODEL), ("linear", LINEAR), ("seasonal", _SEASONAL), ("hold", _HOLD)):
            scores = [getattr(each, contender) for each in own]
            if any(scores) and not (contender == "linear" and is_own_baseline):
                errors.append([score.rmse if score and score.rmse < np.inf else np.nan for score in scores])
                lines += ax.plot(errors[-1], marker="o", markersize=4, **style)
        ax.set_xticks(range(len(own)), [str(each.horizon or "free run") for each in own])
        if np.nanmin(errors) > 0:
            _log_scale(ax, np.nanmin(errors), min(np.nanmax(errors), 100 * max(errors[-1])))
        label(ax, "steps ahead", "RMSE")
        name_axes(ax, title)
    legend(figure, lines)
    return figure


def _log_scale(ax: Axes, low: float, high: float) -> None:
    ax.set_yscale("log")
    decades = range(int(np.floor(np.log10(low))) - 1, int(np.ceil(np.log10(high))) + 1)
    marks = [m * 10.0**d for d in decades for m in ((1, 2, 5) if len(decades) < 7 else (1,))]
    ax.set_yticks(marks, [f"{mark:g}" for mark in marks])  # plain labels spare the slow mathematics parser
    ax.yaxis.set_minor_locator(NullLocator())
    ax.set_ylim(min(low, high) / 1.6, max(low, high) * 1.6)


def residuals(tests: Sequence[ResidualTest], inputs: Sequence[str]) -> Figure:
    """Plot each residual's autocorrelation, and the cross-correlations that stand out most."""
    names = list(dict.fromkeys(test.output for test in tests))[:MOST_OUTPUTS]
    titles = dict(zip(names, distinct_labels(names, 40), strict=True))
    labels: dict[str | None, str] = dict(zip(inputs, distinct_labels(inputs, 22), strict=True))
    shown = [test for name in names for test in tests if test.output == name]
    columns = 2 if any(len(test.correlations) > 1 for test in shown) else 1
    figure, axes = grid([1.35 if len(names) < 3 else 0.9] * len(shown), columns, gap=0.5, top=0.4)
    for row, test in zip(axes, shown, strict=True):
        crossed = sorted(test.correlations[1:], key=lambda correlation: -correlation.excess)[:2]
        name_axes(row[0], f"{titles[test.output]}: {test.kind.replace('_', '-')} residual")
        panels = [(test.correlations[:1], "its own past"), (crossed, "past inputs")]
        for ax, (correlations, subject) in zip(row, panels, strict=False):
            label(ax, f"lag of {subject}" if test is shown[-1] else "", "correlation" if ax is row[0] else "")
            _correlogram(ax, correlations, labels)
    return figure


def _correlogram(ax: Axes, correlations: Sequence[Correlation], inputs: dict[str | None, str]) -> None:
    if not correlations:
        remark(ax, "not tested")
        ax.set(xticks=[], yticks=[])
        return
    lines, lags = [], np.arange(1, len(correlations[0].values) + 1)
    for each, colour in zip(correlations, (BLUE, TEAL), strict=False):
        text = f"({inputs[each.input]})²" if each.squared else inputs.get(each.input, "")
        ax.fill_between(lags, -each.band, each.band, color=colour, alpha=0.1, linewidth=0)
        lines += ax.plot(lags, each.values, ".-", color=colour, linewidth=0.8, markersize=4, label=text)
        outside = np.abs(each.values) > each.band
        ax.plot(lags[outside], each.values[outside], ".", color=RED, markersize=6)
    reach = 1.15 * max(max(np.abs(each.values).max(), each.band.max()) for each in correlations)
    ax.set_ylim(-reach, reach)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    if correlations[0].input is not None:
        legend(ax, lines, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderpad=0, borderaxespad=0.2)
