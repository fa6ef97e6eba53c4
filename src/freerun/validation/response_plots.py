"""Figures of the plant model itself, with a row for each output and a column for each input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from freerun.data.plotting import GREY, Timeline, distinct_labels, name_axes
from freerun.errors import OptionError
from freerun.models.model import Model
from freerun.validation.behaviour import Sweep, sweep
from freerun.validation.canvas import (
    BLUE,
    FULL_WIDTH,
    LINEAR,
    MODEL,
    MOST_INPUTS,
    MOST_OUTPUTS,
    TEAL,
    grid,
    label,
    legend,
    remark,
)
from freerun.validation.runs import Case

_STEPS = {16: BLUE, 12: "#8db8ee", 4: "#8fd0c7", 0: TEAL}  # the levels of a sweep that are drawn
_NO_STEADY_STATE = "The model has no steady state in the middle of its range."
_MOST_STATES = 300  # of a member; a Bode plot of more would hold the page up


def figures(case: Case) -> dict[str, Figure]:
    own = _sweeps(case, case.model)
    linear = _sweeps(case, None if case.is_own_baseline else case.model.baseline)
    return {"steps": steps(case, own), "steady_state": steady_state(case, own, linear), "bode": bode(case)}


def _sweeps(case: Case, model: Model | None) -> list[Sweep]:
    channels = range(min(len(case.model.inputs), MOST_INPUTS))
    try:
        return [sweep(model, case.input_range, channel) for channel in channels] if model else []
    except OptionError:
        return []


def _channel_grid(case: Case, heights: Sequence[float], **layout: Any) -> tuple[Figure, Any, list[str]]:
    """`heights` are those of one output's rows. The inputs' names are returned, cut to fit a column."""
    outputs, inputs = case.model.output_names[:MOST_OUTPUTS], case.model.input_names[:MOST_INPUTS]
    scale = 1.0 if len(outputs) == 1 else 0.6
    figure, axes = grid([scale * h for h in heights] * len(outputs), len(inputs), gap=0.35, sharex="col", **layout)
    for ax, name in zip(axes[:: len(heights), 0], distinct_labels(outputs, FULL_WIDTH), strict=True):
        name_axes(ax, name)
    return figure, axes, distinct_labels(inputs, FULL_WIDTH // len(inputs) - 4)


def _only_saying(figure: Figure, text: str) -> Figure:
    figure.clear()
    figure.set_figheight(0.6)
    figure.text(0.5, 0.5, text, ha="center", color="#66707a")
    return figure


def steps(case: Case, sweeps: Sequence[Sweep]) -> Figure:
    columns = 4 if len(sweeps) == 1 else 2 if len(sweeps) <= 3 else 1  # of each legend
    figure, axes, names = _channel_grid(case, [2.3], top=0.6 + 0.2 * len(_STEPS) / columns, sharey="row")
    for column, name, each in zip(axes.T, names, sweeps, strict=False):
        timeline, start = Timeline.elapsed(len(each.changes), case.model.dt or case.record.dt), each.levels.mean()
        for output, ax in enumerate(column):
            lines = [
                timeline.trace(ax, each.changes[:, output, level], color=colour, linewidth=1.4)
                for level, colour in _STEPS.items()
            ]
            ax.axhline(0, color=GREY, linewidth=0.6)
        for line, level in zip(lines, _STEPS, strict=True):
            line.set_label(f"{_value(start, each)} → {_value(each.levels[level], each)}")
        above = {"loc": "upper center", "bbox_transform": figure.transFigure, "handlelength": 1.2, "columnspacing": 1}
        centre = column[0].get_position().intervalx.mean()
        legend(column[0], lines, name, ncols=columns, bbox_to_anchor=(centre, 1), **above)
        label(column[-1], timeline.label)
    for ax in axes[:, 0]:
        ax.set_ylabel("change", fontsize=9.5)
    return figure if sweeps else _only_saying(figure, _NO_STEADY_STATE)


def _value(level: float, sweep: Sweep) -> str:
    """Show it to a hundredth of the sweep's range, however far from zero that lies."""
    decimals = 2 - int(np.floor(np.log10(np.ptp(sweep.levels) or 1.0)))
    return f"{round(float(level), decimals) + 0.0:.10g}"


def steady_state(case: Case, sweeps: Sequence[Sweep], linear: Sequence[Sweep]) -> Figure:
    figure, axes, names = _channel_grid(case, [2.3], sharey="row")
    if not sweeps:
        return _only_saying(figure, _NO_STEADY_STATE)
    for (output, channel), ax in np.ndenumerate(axes):
        own = sweeps[channel]
        lines = ax.plot(own.levels, own.steady[output], **MODEL | {"linewidth": 1.8})
        if linear:
            lines += ax.plot(own.levels, linear[channel].steady[output], **LINEAR)
        if np.isnan(own.steady[output]).all():
            remark(ax, "does not settle")
    for ax, name in zip(axes[-1], names, strict=True):
        label(ax, name)
    legend(figure, lines)
    return figure


def bode(case: Case) -> Figure:
    figure, axes, names = _channel_grid(case, [1.6, 1.2], top=0.55)
    if max(member.state_size for member in case.model.plant.members) > _MOST_STATES:
        return _only_saying(figure, "This model has too many states for a quick Bode plot: see model.linear().bode().")
    try:
        linear = case.model.linear(case.input_range.mean(axis=0))
    except OptionError:
        return _only_saying(figure, _NO_STEADY_STATE)
    omega, decibels, degrees = linear.bode_curves()
    for (row, channel), ax in np.ndenumerate(axes):
        ax.semilogx(omega, (degrees if row % 2 else decibels)[:, row // 2, channel], color=BLUE, linewidth=1.4)
        ax.xaxis.set_major_locator(LogLocator(numticks=max(3, 9 // len(names) + 2)))
        ax.xaxis.set_minor_locator(NullLocator())
        ax.xaxis.set_major_formatter("{x:g}")  # plain labels spare the slow mathematics parser
        label(ax, y="" if channel else "phase (°)" if row % 2 else "gain (dB)")
    for top, bottom, name in zip(axes[0], axes[-1], names, strict=True):
        above = {"xycoords": "axes fraction", "xytext": (0, 22), "textcoords": "offset points", "ha": "center"}
        top.annotate(f"from {name}", (0.5, 1), size=9.5, parse_math=False, **above)
        bottom.set_xlabel(f"rad/{'s' if linear.dt else 'sample'}", fontsize=9.5)
    return figure
