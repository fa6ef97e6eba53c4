"""The look that the report's figures share. They belong to no pyplot window and change no global style."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy

from freerun.data.plotting import GREY

MOST_OUTPUTS, MOST_INPUTS = 12, 6  # that are drawn
FULL_WIDTH = 110  # characters of a name that fit across a figure
BLUE, ORANGE, RED, TEAL = "#1660c4", "#e08a1e", "#c8322b", "#1f9a8a"
MODEL = {"color": BLUE, "linewidth": 1.0, "label": "model", "zorder": 3}
LINEAR = {"color": ORANGE, "linewidth": 0.9, "label": "linear baseline"}


def grid(
    heights: Sequence[float], columns: int, gap: float = 0.75, top: float = 0.62, **sharing: Any
) -> tuple[Figure, Any]:
    """Margins, in inches, and labels are fixed: an automatic layout would take longer than all the rest."""
    bottom, height = 0.55, sum(heights) + gap * (len(heights) - 1)
    total = top + height + bottom
    figure = Figure(figsize=(10, total))
    spacing = {"left": 0.085, "right": 0.985, "top": 1 - top / total, "bottom": bottom / total}
    spacing |= {"hspace": gap / np.mean(heights), "wspace": 0.12 + 0.05 * columns}
    axes = figure.subplots(len(heights), columns, squeeze=False, height_ratios=heights, gridspec_kw=spacing, **sharing)
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_color(GREY)
        ax.tick_params(labelsize=8.5, left=False, bottom=False, pad=0, which="both")  # the grid marks the places
        ax.locator_params(nbins=4)
        ax.locator_params("x", nbins=max(3, 8 // columns))
        ax.grid(color="#e9ecef", linewidth=0.7)
        ax.set_axisbelow(True)
        ax.xaxis.get_offset_text().set_fontsize(8.5)
        ax.yaxis.get_offset_text().set(fontsize=8.5, horizontalalignment="right")  # clear of the name
        for axis, corner, shift in ((ax.xaxis, (0.5, 0), (0, -20)), (ax.yaxis, (0, 0.5), (-42, 0))):
            axis.set_label_coords(*corner, offset_copy(ax.transAxes, figure, *shift, units="points"))
    return figure, axes


def label(ax: Axes, x: str = "", y: str = "") -> None:
    """Users' names are never read as mathematics."""
    ax.set_xlabel(x, fontsize=9.5, parse_math=False)
    ax.set_ylabel(y, fontsize=9.5, parse_math=False)


def legend(owner: Axes | Figure, lines: Sequence[Line2D], title: str = "", **placement: Any) -> None:
    placement = placement or {"loc": "upper right", "ncols": len(lines)}
    drawn = owner.legend(lines, [""] * len(lines), frameon=False, fontsize=9, title_fontsize=9.5, **placement)
    drawn.set_title(title)
    drawn.get_title().set_parse_math(False)
    for text, line in zip(drawn.get_texts(), lines, strict=True):
        text.set(text=str(line.get_label()), parse_math=False)


def remark(ax: Axes, text: str) -> None:
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", color="#66707a")
