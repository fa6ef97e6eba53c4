"""Lining a user's data up with a model: channels, sample time and the index of a forecast."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from freerun.arrays import Array, Indices
from freerun.capacity import whole_number
from freerun.data.channels import Channels, quoted
from freerun.data.record import Record, as_numbers, same_rate
from freerun.errors import DataError, OptionError
from freerun.models.ensemble import Ensemble


def _ordered(values: Array, wanted: Channels, offered: Channels, role: str) -> Array:
    positions = wanted.positions_in(offered, role)
    return values if positions == list(range(len(offered))) else values.take(positions, axis=1)


def signals(model: Ensemble, record: Record) -> tuple[Array, Array]:
    """The record's inputs and outputs in the model's order. Outputs that it lacks altogether are NaN."""
    if not same_rate(model.dt, record.dt):
        raise DataError(
            f"the data's sample time is {record.dt:g} s but the model's is {model.dt:g} s; "
            f"finer data can be resampled with read(..., dt={model.dt:g})"
        )
    u = _ordered(record.u, model.inputs, record.inputs, "input")
    if not len(record.outputs):
        return u, np.full((len(record), len(model.outputs)), np.nan)
    return u, _ordered(record.y, model.outputs, record.outputs, "output")


def scored_spans(model: Ensemble, record: Record, warmup: int | None, more: int = 0) -> Indices:
    """(first row, first row after the warm-up, end) of each experiment that outlasts its warm-up."""
    skipped = more + (model.warmup if warmup is None else whole_number("warmup", warmup))
    spans = [(first, first + skipped, stop) for first, stop in record.spans if first + skipped < stop]
    if not spans:
        longest = max(stop - first for first, stop in record.spans)
        raise DataError(f"too few samples: the data has {longest} in a row, and the warm-up takes {skipped}")
    return np.array(spans, dtype=np.int64)


def one_sample(model: Ensemble, values: Any, role: Literal["input", "output"]) -> Array:
    """One value for each input or output, in the model's order. Values with names are matched by name."""
    channels = model.inputs if role == "input" else model.outputs
    if pairs := _named_values(values):
        names, cells = zip(*pairs, strict=True)
        values = [cells[at] for at in channels.positions_in(Channels(names), role)]
    numbers = as_numbers(() if values is None else values, f"the {role}").ravel()
    if len(numbers) != len(channels):
        raise DataError(f"expected one value for each {role} ({quoted(channels.names)}), got {len(numbers)}")
    if np.isinf(numbers).any() or (role == "input" and np.isnan(numbers).any()):
        raise DataError(f"the {role} must be finite, got {numbers}")
    return numbers


def _named_values(values: Any) -> list[tuple[str, Any]]:
    """The names and values of a mapping, a Series, a table's columns or a named tuple. Empty if it has no names."""
    pairs: list[tuple[Any, Any]] = []
    if isinstance(values, Mapping | pd.Series | pd.DataFrame):
        pairs = list(values.items())
    elif isinstance(values, tuple) and hasattr(values, "_fields"):
        # pandas replaces a name that is no identifier by its position, such as _1.
        pairs = (
            []
            if any(name.startswith("_") for name in values._fields)
            else list(zip(values._fields, values, strict=True))
        )
    return [(str(name), value) for name, value in pairs] if any(isinstance(name, str) for name, _ in pairs) else []


def many_inputs(model: Ensemble, u: Any) -> Array:
    """Inputs of shape (runs, steps, inputs). In a list of runs, tables and records are matched by name."""
    if isinstance(u, list | tuple):
        u = [_planned_inputs(model, run) if isinstance(run, Record | pd.DataFrame) else run for run in u]
    inputs = np.ascontiguousarray(u) if getattr(u, "dtype", None) == np.float64 else as_numbers(u, "u")
    if inputs.ndim != 3 or inputs.shape[2] != len(model.inputs):
        raise DataError(f"u must have shape (runs, steps, {len(model.inputs)}), got {inputs.shape}")
    if not np.isfinite(inputs).all() or np.ma.is_masked(u):
        raise DataError("u must be finite, with no value missing")
    return inputs


def _planned_inputs(model: Ensemble, plan: Record | pd.DataFrame) -> Array:
    plan = plan if isinstance(plan, Record) else Record(plan)
    if not len(plan) or plan.breaks:
        raise DataError("the future inputs must be one stretch of at least one row, without gaps in time")
    return signals(model, plan.replace(y=None, output_names=None))[0]


def future_inputs(model: Ensemble, history: Record, future_u: Any, steps: int | None) -> tuple[Array, pd.Index]:
    """The inputs and the index of a forecast's rows."""
    if future_u is None:
        if len(model.inputs):
            raise DataError(f"a forecast needs the future inputs ({quoted(model.input_names)}); they are missing")
        if steps is None:
            raise OptionError("a model without inputs needs steps=, the number of rows to forecast")
        steps = whole_number("steps", steps, 1)
        return np.empty((steps, 0)), _continued(history.index, steps)
    future = future_u if isinstance(future_u, Record) else Record(future_u)
    if steps is not None:
        if whole_number("steps", steps, 1) > len(future):
            raise DataError(f"future inputs are missing: {steps} steps were asked for, with {len(future)} rows")
        future = future[:steps]
    u = _planned_inputs(model, future)
    if isinstance(future.index, pd.RangeIndex) and future.index.start == 0:
        return u, _continued(history.index, len(u))
    if _on_one_clock(history.index, future.index) and not _follows(history.index, future.index):
        raise DataError(
            f"the future does not follow the history: that ends at {history.index[-1]}, and the future inputs "
            f"start at {future.index[0]}. Give the inputs from the next sample on; or, to apply these straight "
            "after the history, give them without their times"
        )
    return u, future.index


def _on_one_clock(past: pd.Index, future: pd.Index) -> bool:
    """Bare row numbers are no clock, and a plan that starts at zero has a clock of its own."""
    if isinstance(past, pd.DatetimeIndex) and isinstance(future, pd.DatetimeIndex):
        return (past.tz is None) == (future.tz is None)
    if isinstance(past, pd.PeriodIndex):
        return past.dtype == future.dtype
    if isinstance(past, pd.TimedeltaIndex) and isinstance(future, pd.TimedeltaIndex):
        return future[0] != pd.Timedelta(0)
    if past.dtype.kind in "iuf" and future.dtype.kind in "iuf" and past.name == future.name:
        return future[0] != 0 and (past.name is not None or past.dtype.kind == "f")
    return False


def _follows(past: pd.Index, future: pd.Index) -> bool:
    """Whether the step from one to the other is like the steps within them."""
    if isinstance(past, pd.PeriodIndex):
        return future[0] == past[-1] + 1
    steps = (past[1:] - past[:-1]).append(future[1:] - future[:-1])
    if not len(steps):
        return future[0] > past[-1]
    if steps.min() / 2 < future[0] - past[-1] < steps.max() * 1.5:
        return True
    return isinstance(past, pd.DatetimeIndex) and future[0] == _continued(past, 1)[0]  # a calendar's, over a weekend


def _continued(index: pd.Index, steps: int) -> pd.Index:
    if isinstance(index, pd.PeriodIndex):
        return pd.period_range(index[-1] + 1, periods=steps, name=index.name)
    if isinstance(index, pd.DatetimeIndex) and (freq := index.freq or pd.DatetimeIndex(index, freq="infer").freq):
        return pd.date_range(index[-1], periods=steps + 1, freq=freq, name=index.name)[1:]
    if len(index) < 2 or index.dtype.kind not in "iufMm":
        return pd.RangeIndex(len(index), len(index) + steps)
    step = index[-1] - index[-2] if index.dtype.kind in "iu" else (index[-1] - index[0]) / (len(index) - 1)
    return (pd.Index(np.arange(1, steps + 1)) * step + index[-1]).rename(index.name)
