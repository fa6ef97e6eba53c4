"""The steps from a source to a record."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from freerun.data.reading.clocks import Clock, find_clocks, read_stamps
from freerun.data.reading.columns import channels, choose, positions
from freerun.data.reading.grid import put_on_grid
from freerun.data.reading.numbers import signal_values
from freerun.data.reading.samples import Samples, complete_inputs, hold_inputs, in_seconds, on_one_clock, put_in_order
from freerun.data.reading.sources import opened
from freerun.data.reading.table import Column, Options, Table, counted
from freerun.data.record import Record
from freerun.data.resampling import resample
from freerun.errors import DataError, OptionError


def read(
    source: Any, inputs: Any = None, outputs: Any = None, *,
    time: Any = None, time_unit: str | None = None, dt: float | None = None,
    sheet: Any = None, header: int | None = None,
    decimal: str | None = None, delimiter: str | None = None, encoding: str | None = None, missing: Any = None,
    dayfirst: bool | None = None, timezone: Any = None,
    blank_rows: str | None = None, max_gap: int = 20, forecast: bool = False,
) -> Record:  # fmt: skip
    """Read a text, Excel, MATLAB or Parquet file, or a pandas object. `notes` say what was done to it.

    inputs, outputs: columns by name or by position from 0. With neither: those named u, u1, ... y, y1, ...
    time: the time column, a date and a clock, or a year, a month and a day; False if there is none.
    time_unit: "ns", "us", "ms", "s", "min", "h" or "d", for numeric time whose name gives none.
    dt: seconds. Declares the sample time if there is no time column, and resamples if there is.
    sheet: a name, a position or a list of them; each is an experiment. By default, all with these columns.
    header: the row that holds the names, counted from 1; False if there is none.
    decimal, delimiter, encoding, dayfirst, timezone: settle what the file leaves open.
    missing: further spellings of a missing value, or codes such as -9999.
    blank_rows: "skip" them, or keep them as "missing" samples, in a file without time.
    max_gap: the longest gap, in samples of dt, that is bridged. A longer one starts a new experiment.
    forecast: refuse missing inputs after the last measured output, instead of leaving those rows out.
    """
    options = Options(
        time_unit, dt, header, decimal, delimiter, encoding, missing, dayfirst, timezone, blank_rows, max_gap, forecast
    )
    with opened(source, sheet, options) as tables:
        chosen, refusals = [], {}
        for table in tables:
            try:
                chosen.append(choose(table, inputs, outputs))
            except DataError as error:
                refusals[table.label] = error
        if refusals and (sheet is not None or not chosen):  # else they are covers, notes or summaries
            raise next(iter(refusals.values()))
        records = [_record(table, u, y, time) for table, u, y in chosen]
    try:
        record = Record.join(records)
    except DataError as error:
        raise DataError(f"{source}: its sheets do not match: {error}. Choose among them with sheet=") from None
    notes = [f"{label}: Left out, since it lacks the columns." for label in refusals]
    notes += [f"{source}: Read {len(records)} sheets as separate experiments."] if len(records) > 1 else []
    return record.replace(notes=[*record.notes, *notes]) if notes else record


def column_names(source: Any, sheet: Any = None, **options: Any) -> list[str]:
    """The names of the columns of a source or its first sheet. `options` are header, delimiter and encoding."""
    with opened(source, sheet, Options(**options)) as tables:
        return list(tables[0].names)


def _record(table: Table, u: list[int], y: list[int], time: Any) -> Record:
    given = () if time is False else tuple(positions(table, time))
    clocks = find_clocks(table, u + y) if time is None else [given] * len(u + y)
    used = [*u, *y, *dict.fromkeys(p for clock in clocks for p in clock)]
    if twice := [p for p in used if used.count(p) > 1]:
        raise OptionError(f"{table.label}: column {table.names[twice[0]]!r} is chosen twice")
    cells = _without_blank_rows(table.load(used), table, any(clocks))
    if cells.empty:
        raise DataError(f"{table.label} has no rows")
    values = np.empty((len(cells), len(u + y)), order="F")
    for channel, p in enumerate(u + y):
        values[:, channel] = signal_values(Column(table, table.names[p], cells.pop(p)))
    index = pd.RangeIndex(len(values)) if table.index is None else table.index
    samples = Samples(values, len(u), index, cells.index, np.zeros(len(values), bool), table.options.dt or table.dt)
    input_names = [table.names[p] for p in u]
    if any(clocks):
        samples = _timed(replace(samples, dt=None), table, clocks, cells, input_names)
    else:
        _explain_missing_time(samples, table, was_sought=time is None)
        hold_inputs(samples, input_names, table)
    samples = complete_inputs(samples, input_names, table)
    names: dict = {"input_names": channels(table, u, "u"), "output_names": channels(table, y, "y")}
    breaks, outputs = (np.flatnonzero(samples.starts[1:]) + 1).tolist(), samples.values[:, len(u) :]
    record = Record(samples.inputs, outputs, samples.dt, index=samples.index, breaks=breaks, notes=table.notes, **names)
    try:
        return record if table.options.dt is None else resample(record, table.options.dt)
    except OptionError as error:
        raise OptionError(f"{table.label}: {error}. If its time is not in seconds, give time_unit=") from None


def _timed(samples: Samples, table: Table, clocks: list[Clock], cells: pd.DataFrame, input_names: list[str]) -> Samples:
    """Samples on a grid. In a tall table each signal has rows of its own, and so a clock of its own."""
    shares_clock = np.eye(len(clocks), dtype=bool) if table.tags else [[c == k for c in clocks] for k in clocks]
    groups, parts = np.unique(shares_clock, axis=0), []
    for group in groups:
        own = samples if group.all() else replace(samples, values=np.where(group, samples.values, np.nan))
        rows: Any = ~np.isnan(own.values).all(axis=1) if len(groups) > 1 or table.tags else slice(None)
        columns = [Column(table, table.names[p], cells[p][rows]) for p in clocks[np.argmax(group)]]
        if columns[0].cells.empty:
            raise DataError(f"{table.label}: one of the chosen signals has no values")
        index, unit = read_stamps(columns)
        own, seconds = put_in_order(replace(own.take(rows), index=index), in_seconds(index, unit), columns[-1])
        if len(groups) > 1 and (back := np.diff(seconds) < 0).any():
            raise columns[-1].fault(own.rows[1:][back][0], "goes back, so the signals' clocks cannot be lined up")
        parts.append(own)
    if len(parts) > 1:
        table.note("Each signal has its own time stamps; they were lined up, from when all have begun.")
        own = on_one_clock(parts, unit)
        seconds = in_seconds(own.index, unit)
    hold_inputs(own, input_names, table)
    return put_on_grid(own, seconds, columns[-1]) if len(own) > 1 else own


def _explain_missing_time(samples: Samples, table: Table, was_sought: bool) -> None:
    if table.tags:
        raise DataError(f"{table.label} has one row for each tag, so it needs a time column. Give time=")
    if table.dt and not table.options.dt:
        table.note(f"The sample time is {table.dt:g} s, as the file says.")
    elif was_sought and not table.options.dt:
        table.note("No time column was found, so the sample time is unknown. If it matters, give time= or dt=.")
    if samples.n_inputs and table.options.max_gap and (empty := np.isnan(samples.values[1:-1]).all(axis=1)).any():
        rows = f"{counted(empty.sum(), 'row')} without any value, first at row {samples.rows[1 + np.argmax(empty)]}"
        table.note(f"{rows}: taken as missing samples. If they separate runs, split those with max_gap=0.")


def _without_blank_rows(cells: pd.DataFrame, table: Table, has_time: bool) -> pd.DataFrame:
    """Where nothing tells the time, a blank row is either spacing or a sample with every value missing."""
    if not table.blank_rows:
        return cells
    blank = cells.index.isin(list(table.blank_rows))
    inside = blank & np.maximum.accumulate(~blank) & np.maximum.accumulate(~blank[::-1])[::-1]
    if has_time or not inside.any():
        return cells[~blank]
    first, meaning = cells.index[np.argmax(inside)], table.options.blank_rows
    if meaning is None and not (np.diff(np.flatnonzero(~blank)) == 2).all():  # that would be double spacing
        if len(table.names) == 1:  # this is how one column is saved with a value missing
            meaning = "missing"
        elif (cells[~blank] == "").any(axis=None):
            doubt = "the blank row could be spacing or a missing sample, since other cells are blank too"
            raise DataError(f"{table.label}, row {first}: {doubt}. Give blank_rows='skip' or 'missing'")
    rows = f"{counted(inside.sum(), 'blank row')}, first at row {first}"
    table.note(f"Kept {rows}, as missing samples." if meaning == "missing" else f"Skipped {rows}.")
    return cells[~blank | inside if meaning == "missing" else ~blank]
