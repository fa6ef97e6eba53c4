"""Signals over time, of any length and under any names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from freerun.arrays import Array

GREY = "#9aa3ad"
INPUT = {"color": "#4a545e", "linewidth": 0.9, "drawstyle": "steps-post"}

_BUCKETS = 700  # of a long signal, only the extremes in each of these are drawn
_MOST_BREAKS = 50  # more would hide the signals
_LOGGED_SHARE = 0.25  # of the calendar's time; with less, the experiments would shrink to slivers
_UNITS = ((86400, "days"), (3600, "h"), (60, "min"), (1, "s"), (1e-3, "ms"), (1e-6, "µs"))


@dataclass(frozen=True, eq=False)
class Timeline:
    """A timeline places each row on a time axis."""

    times: Array
    label: str
    breaks: tuple[int, ...] = ()
    is_dated: bool = False
    zone: tzinfo | None = None

    @classmethod
    def of(cls, index: pd.Index, dt: float | None, breaks: tuple[int, ...] = ()) -> Timeline:
        """The log's own dates or clock if they run forward, and otherwise the time since its first row."""
        index = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
        if isinstance(index, pd.DatetimeIndex):
            days = dates.date2num((index.tz_convert(None) if index.tz else index).to_numpy())
            if _fills_its_time(days):
                return cls(days, "", breaks, True, index.tz)
        elif index.dtype.kind in "iuf" and index.name and _fills_its_time(index.to_numpy(float)):
            return cls(index.to_numpy(float), str(index.name), breaks)
        return cls.elapsed(len(index), dt, breaks)

    @classmethod
    def elapsed(cls, samples: int, dt: float | None, breaks: tuple[int, ...] = ()) -> Timeline:
        rows = np.arange(samples, dtype=np.float64)
        if dt is None:
            return cls(rows, "sample", breaks)
        seconds, unit = next((pair for pair in _UNITS if samples * dt >= 4 * pair[0]), _UNITS[-1])
        return cls(rows * dt / seconds, f"time ({unit})", breaks)

    def trace(self, ax: Axes, signal: Array, **style: Any) -> Line2D:
        """Draw a signal with every peak, and with no line from one experiment to the next."""
        breaks = np.array(self._drawn_breaks, np.intp)
        rows, signal = np.arange(len(signal)), np.where(np.isinf(signal), np.nan, signal)
        if len(signal) > 4 * _BUCKETS:
            starts = np.union1d(np.linspace(0, len(signal), _BUCKETS, endpoint=False).astype(np.intp), breaks)
            extremes = np.column_stack([np.fmin.reduceat(signal, starts), np.fmax.reduceat(signal, starts)])
            rows, signal = np.repeat(starts, 2), extremes.ravel()
        cuts = np.searchsorted(rows, breaks)
        rows, signal = np.insert(rows, cuts, breaks), np.insert(signal, cuts, np.nan)
        known = np.pad(~np.isnan(signal), 1)
        alone = known[1:-1] & ~known[:-2] & ~known[2:]  # a line would not show these
        dots = {"marker": ".", "markersize": 3, "markevery": alone} if alone.any() else {}
        return ax.plot(self.times[rows], signal, **style | dots)[0]

    def finish(self, axes: Sequence[Axes]) -> None:
        """Mark the breaks, and label the axis that these axes share."""
        for ax in axes:
            at = self.times[list(self._drawn_breaks)]
            ax.vlines(at, 0, 1, transform=ax.get_xaxis_transform(), color=GREY, linestyle=":")
            if len(self.times) > 1:
                ax.set_xlim(self.times[0], self.times[-1])
            if self.is_dated:
                ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(self.zone, minticks=4, maxticks=9))
                ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, self.zone))
        axes[-1].set_xlabel(self.label, fontsize=9.5, parse_math=False)

    @property
    def _drawn_breaks(self) -> tuple[int, ...]:
        return self.breaks if len(self.breaks) <= _MOST_BREAKS else ()


def _fills_its_time(times: Array) -> bool:
    steps = np.diff(times)
    return bool(len(steps) and (steps > 0).all() and np.median(steps) >= _LOGGED_SHARE * steps.mean())


def distinct_labels(names: Sequence[str], width: int) -> list[str]:
    """Names cut to `width` characters, each around the place where it differs from the one most like it."""
    labels = []
    for name in names:
        shared = max((_shared_length(name, other) for other in names if other != name), default=0)
        labels.append(name if len(name) <= width else _cut(name, width, shared))
    if len(set(labels)) == len(set(names)):
        return labels
    return [f"{number}: {label}" for number, label in enumerate(labels, 1)]


def _shared_length(name: str, other: str) -> int:
    pairs = enumerate(zip(name, other, strict=False))
    return next((at for at, (own, theirs) in pairs if own != theirs), min(len(name), len(other)))


def _cut(name: str, width: int, shared: int) -> str:
    end = width // 3
    if shared < width - end - 1:
        return f"{name[: width - end - 1]}…{name[-end:]}"
    rest = width - end - 1
    start = min(shared - rest // 2, len(name) - rest)
    if start + rest == len(name):
        return f"{name[:end]}…{name[start:]}"
    return f"{name[:end]}…{name[start : start + rest - 1]}…"


def name_axes(ax: Axes, name: str) -> None:
    """Above the axes, where a long name has room. Users' names are never read as mathematics."""
    ax.set_title(name, loc="left", fontsize=9.5, parse_math=False, y=1.0, pad=3)


def plot_signals(timeline: Timeline, names: Sequence[str], u: Array, y: Array, axes: Any = None) -> list[Axes]:
    """The outputs and then the inputs, in the order of `names`, each on axes of its own."""
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(len(names), sharex=True, figsize=(9, 0.8 + 1.5 * len(names)), layout="constrained")[1]
    axes = list(np.ravel(axes))
    styles: list[dict[str, Any]] = [{"linewidth": 1.0}] * y.shape[1] + [INPUT] * u.shape[1]
    for ax, name, signal, style in zip(axes, distinct_labels(names, 100), (*y.T, *u.T), styles, strict=True):
        timeline.trace(ax, signal, **style)
        name_axes(ax, name)
    timeline.finish(axes)
    return axes
