"""The training data in scaled units."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from freerun.arrays import Array, Indices, rows_of
from freerun.data.channels import Channels
from freerun.data.record import Record
from freerun.engine.wiring import Tap
from freerun.errors import DataError

MOST_ROWS = 2_000_000  # a longer log is represented by evenly spread stretches
_SHORTEST_STRETCH, _MOST_STRETCHES = 2500, 40  # of a thinned log: rows, and how many
_FEW_TIME_CONSTANTS = 10
_SAMPLE_ROWS = 20_000  # enough for any regression
_LEVELLED_FROM = 60  # rows; the mean of a shorter span is mostly the plant's own transient
_REST = 40  # rows
_STILL = 0.5  # of an input's spread
_ROUNDING = 1e-13  # a spread below this fraction of the level is rounding error


@dataclass(frozen=True, eq=False)
class Dataset:
    """Only the rows inside `spans` belong to it, and no tap reaches from one span into another."""

    u: Array
    y: Array
    spans: Indices  # first row and end
    inputs: Channels
    outputs: Channels
    scaling: Array
    user_ranges: Array  # lowest and highest, of the inputs and then the outputs

    @property
    def total_rows(self) -> int:
        """This counts the whole log, whatever part of it this is."""
        return len(self.u)

    @classmethod
    def of(cls, record: Record, scaling: Array | None = None) -> Dataset:
        """Unless a scaling is given, each signal gets zero mean and unit variance."""
        _check_outputs(record)
        signals = [*record.u.T, *record.y.T]
        ranges = np.array([[np.nanmin(s), np.nanmax(s)] for s in signals]).T
        if scaling is not None:
            return cls(*scaled_signals(record, scaling), record.inputs, record.outputs, scaling, ranges)
        constant = np.ptp(ranges, axis=0) <= _ROUNDING * np.abs(ranges).max(axis=0)
        for name, flat in zip(record.output_names, constant[len(record.inputs) :], strict=True):
            if flat:
                raise DataError(f"output {name!r} is constant, so there is nothing to learn from it")
        size = np.abs(ranges).max(axis=0) + 1e-300  # keeps squares from overflowing
        scaling = np.array([[np.nanmean(s), np.nanstd(s / n) * n] for s, n in zip(signals, size, strict=True)]).T
        scaling[:, constant] = ranges[0, constant], np.ones(constant.sum())
        ranges[1, constant] = ranges[0, constant]
        u, y, spans = scaled_signals(record, scaling)
        u[:, constant[: u.shape[1]]] = 0.0
        return cls(u, y, spans, record.inputs, record.outputs, scaling, ranges)

    def after_rest(self, lag: int) -> Dataset:
        """Add rows of rest before each experiment whose inputs hold still at first, but not for long.

        Its step would otherwise fall into the rows that only serve to find the starting state.
        """
        parts, wanted = [], lag + _REST
        for first, end in self.spans:
            u, y = self.u[first:end], self.y[first:end]
            still = max(int((np.abs(u - u[0]) > _STILL).any(axis=1).argmax()), 1)
            level = np.nansum(y[:still], axis=0) / np.isfinite(y[:still]).sum(axis=0).clip(1e-300)
            level[np.isnan(y[:still]).all(axis=0)] = np.nan
            added = wanted - still if still < wanted < len(u) else 0
            parts.append([np.vstack([np.tile(rest, (added, 1)), own]) for rest, own in ((u[0], u), (level, y))])
        lengths = np.array([[0, len(u)] for u, _ in parts])
        u, y = (np.vstack(side) for side in zip(*parts, strict=True))
        return replace(self, u=u, y=y, spans=_packed(lengths))

    def covering(self, ranges: Array) -> Dataset:
        """Widen the ranges to take in these."""
        both = np.vstack([self.user_ranges, ranges])
        return replace(self, user_ranges=np.array([both.min(axis=0), both.max(axis=0)]))

    @property
    def ranges(self) -> Array:
        return np.sort(_scaled(self.user_ranges, self.scaling), axis=0)

    def measurements_after(self, lag: int) -> int:
        """Count them for the output that has the fewest."""
        counts = np.vstack(
            [np.zeros((1, self.y.shape[1]), np.int32), (~np.isnan(self.y)).cumsum(axis=0, dtype=np.int32)]
        )
        first, end = self.spans.T
        return int((counts[end] - counts[np.minimum(first + lag, end)]).sum(axis=0).min())

    def rows_left_after(self, lag: int) -> int:
        return int((np.diff(self.spans) - lag).clip(0).sum())

    @property
    def n_rows(self) -> int:
        return int(np.diff(self.spans).sum())

    @property
    def typical_length(self) -> int:
        """This is the length of the span that a typical row lies in."""
        lengths = np.sort(np.diff(self.spans).ravel())
        return int(lengths[np.searchsorted(lengths.cumsum(), lengths.sum() / 2)]) if len(lengths) else 0

    @property
    def varying_inputs(self) -> list[int]:
        return np.flatnonzero(np.ptp(self.ranges, axis=0)[: len(self.inputs)]).tolist()

    @property
    def output_range(self) -> Array:
        return self.ranges[:, len(self.inputs) :]

    def spans_few(self, time_constant: float) -> bool:
        """Whether the log is short for a plant this slow, however many samples it has."""
        return self.n_rows < _FEW_TIME_CONSTANTS * time_constant

    def thinned(self, rows: int, lag: int = 0) -> Dataset:
        """Keep about this many rows, in evenly spread stretches long enough to run freely in with this lag."""
        return replace(self, spans=_thinned(self.spans, max(rows, 4 * lag), max(_SHORTEST_STRETCH, 4 * lag)))

    def sample(self, lag: int = 0, rows: int = _SAMPLE_ROWS) -> Dataset:
        """A compact part for regressions, with straight lines across the gaps in y. No loss is taken on it."""
        spans = self.thinned(rows, lag).spans
        u, y = self.u[rows_of(spans)], self.y[rows_of(spans)]
        for column in y.T:
            missing = np.isnan(column)
            known = np.flatnonzero(~missing)
            column[missing] = np.interp(np.flatnonzero(missing), known, column[known]) if len(known) else 0.0
        return replace(self, u=u, y=y, spans=_packed(spans))

    def levelled(self) -> Dataset:
        """Centre each span of a sample on its own means, so that their offsets cannot pass for a slow mode."""
        if len(self.spans) < 2 or self.typical_length < _LEVELLED_FROM:
            return self
        parts = [np.split(signals, self.spans[1:, 0]) for signals in (self.u, self.y)]
        u, y = (np.vstack([part - part.mean(axis=0) for part in side]) for side in parts)
        return replace(self, u=u + self.u.mean(axis=0), y=y + self.y.mean(axis=0))

    def rows_after(self, lag: int) -> Indices:
        """The rows that have `lag` rows before them in their span."""
        return rows_of(np.column_stack([np.minimum(self.spans[:, 0] + lag, self.spans[:, 1]), self.spans[:, 1]]))

    def tapped(self, taps: tuple[Tap, ...] | list[Tap], rows: Indices) -> Array:
        """The measured value of each tap at these rows; zero for taps on what is not measured."""
        values = np.zeros((len(taps), len(rows)))
        for column, (source, channel, lag) in enumerate(taps):
            if source in ("input", "output"):
                values[column] = (self.u if source == "input" else self.y)[:, channel][rows - lag]
        return values.T


def scaled_signals(record: Record, scaling: Array) -> tuple[Array, Array, Indices]:
    u, y, spans = record.u, record.y, _measured_spans(record)
    if len(record) > MOST_ROWS:
        spans = _thinned(spans, MOST_ROWS, _SHORTEST_STRETCH)
        u, y, spans = u[rows_of(spans)], y[rows_of(spans)], _packed(spans)
    return _scaled(u, scaling[:, : u.shape[1]]), _scaled(y, scaling[:, u.shape[1] :]), spans


def _thinned(spans: Indices, rows: int, shortest: int) -> Indices:
    total = int(np.diff(spans).sum())
    if rows >= total:
        return spans
    count = int(np.clip(rows // shortest, 1, _MOST_STRETCHES))
    starts = ((np.arange(count) + 0.5) * total / count - rows / count / 2).astype(np.int64)
    return intersect(spans, np.column_stack([starts, starts + rows // count]))[0]


def _packed(spans: Indices) -> Indices:
    lengths = spans[:, 1] - spans[:, 0]
    return np.column_stack([lengths.cumsum() - lengths, lengths.cumsum()])


def intersect(spans: Indices, cuts: Indices) -> tuple[Indices, Indices]:
    """The parts of `spans` within `cuts`, which count the spans' rows end to end; and each part's span's start."""
    packed = _packed(spans)
    first, end = np.maximum(packed[:, :1], cuts[:, 0]), np.minimum(packed[:, 1:], cuts[:, 1])
    span, cut = np.nonzero(first < end)
    shift = (spans[:, 0] - packed[:, 0])[span]
    return np.column_stack([first[span, cut] + shift, end[span, cut] + shift]), spans[span, 0]


def _scaled(values: Array, scaling: Array) -> Array:
    return np.ascontiguousarray((values - scaling[0]) / scaling[1])


def _measured_spans(record: Record) -> Indices:
    """Each experiment from its first measurement to its last."""
    spans, rows = np.array(record.spans), np.flatnonzero(~np.isnan(record.y).all(axis=1))
    first, end = np.searchsorted(rows, spans.T)
    return np.column_stack([rows[first[first < end]], rows[end[first < end] - 1] + 1])


def _check_outputs(record: Record) -> None:
    if not len(record.outputs):
        raise DataError("there are no outputs to fit: the record's y is None")
    for name, column in zip(record.output_names, record.y.T, strict=True):
        if (count := np.count_nonzero(~np.isnan(column))) < 3:
            raise DataError(f"too few samples: output {name!r} has {count} measurements")
