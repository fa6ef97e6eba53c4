"""Reading a command's data files, with the columns and the rate that a model needs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import freerun as fr
from freerun.cli.console import say
from freerun.cli.options import Reading, given, names
from freerun.data.channels import Channels, find_name, quoted, refuse_other_units
from freerun.errors import DataError, OptionError


def read_all(files: Sequence[Path], reading: Reading, model: fr.Model | None = None) -> list[fr.Record]:
    """Without a model, the first file names the channels of all."""
    if model is not None:
        return [read_for(model, file, reading) for file in files]
    first, *others = (_read(file, _arguments(reading)) for file in files)
    return [first, *(_relabelled(other, first, file) for other, file in zip(others, files[1:], strict=True))]


def read_for(
    model: fr.Model, file: Path, reading: Reading, *, outputs_optional: bool = False, forecast: bool = False
) -> fr.Record:
    arguments = {"inputs": model.input_names, "outputs": model.output_names} | _arguments(reading)
    if outputs_optional and reading.outputs is None and _lacks_outputs(model, file, arguments):
        say(f"{file}: No column for {quoted(model.output_names)}; the run starts from the training mean.")
        arguments["outputs"] = ()
    return _at_rate(_relabelled(_read(file, arguments | {"forecast": forecast}), model, file), model.dt, file)


def _arguments(reading: Reading) -> dict[str, Any]:
    arguments = given(reading)
    arguments |= {key: names(arguments[key]) for key in ("inputs", "outputs", "sheet", "time") if key in arguments}
    if arguments.get("time") == ["none"]:
        arguments["time"] = False
    if reading.header is not None:
        arguments["header"] = reading.header != "none" and _row_number(reading.header)
    if reading.delimiter == r"\t":
        arguments["delimiter"] = "\t"
    return arguments


def _row_number(text: str) -> int:
    if not text.isdecimal():
        raise OptionError(f"--header takes a row, counted from 1, or none; got {text!r}")
    return int(text)


def _read(file: Path, arguments: dict[str, Any]) -> fr.Record:
    record = fr.read(file, **arguments)
    for note in record.notes:
        say(note)
    return record


def _lacks_outputs(model: fr.Model, file: Path, arguments: dict[str, Any]) -> bool:
    from freerun.data.reading import column_names

    columns = column_names(file, **{key: arguments.get(key) for key in ("sheet", "header", "delimiter", "encoding")})
    inputs = arguments["inputs"]  # a first sheet that lacks these too is only a cover
    has_inputs = inputs and all(name.isdecimal() or find_name(name, columns) is not None for name in inputs)
    return bool(has_inputs) and all(find_name(name, columns) is None for name in model.output_names)


def _relabelled(record: fr.Record, like: fr.Model | fr.Record, file: Path) -> fr.Record:
    inputs = _labels(record.inputs, like.inputs, "input", file)
    outputs = _labels(record.outputs, like.outputs, "output", file) if len(record.outputs) else record.outputs
    unchanged = (inputs, outputs) == (record.inputs, record.outputs)
    return record if unchanged else record.replace(input_names=inputs, output_names=outputs)


def _labels(chosen: Channels, wanted: Channels, role: str, file: Path) -> Channels:
    """Columns that bear the wanted names keep them, in any order. Others take the remaining ones in order."""
    if len(chosen) != len(wanted):
        raise DataError(
            f"{file}: expected {len(wanted)} {role} column(s), for {quoted(wanted.names)}; got {quoted(chosen.names)}"
        )
    with suppress(DataError):
        wanted.positions_in(chosen, role)
        return chosen
    try:
        refuse_other_units(chosen.names, wanted.names)
    except DataError as error:
        raise DataError(f"{file}: {error}") from None
    namesakes = {find_name(name, chosen.names): name for name in wanted.names}
    remaining = (name for name in wanted.names if name not in {namesakes.get(p) for p in range(len(chosen))})
    labels = tuple(namesakes.get(position) or next(remaining) for position in range(len(chosen)))
    say(f"{file}: Using {quoted(chosen.names)} as {quoted(labels)}.")
    return Channels(labels)


def _at_rate(record: fr.Record, dt: float | None, file: Path) -> fr.Record:
    from freerun.data.record import same_rate
    from freerun.data.resampling import resample

    if dt is None or record.dt is None or same_rate(record.dt, dt):
        return record
    if record.dt > dt:
        raise DataError(
            f"{file}: its sample time of {record.dt:g} s is coarser than the model's {dt:g} s. "
            f"Fit the model with --dt {record.dt:g}, or give --time-unit if the time is not in seconds"
        )
    say(f"{file}: Resampled from {record.dt:g} s to the model's sample time of {dt:g} s.")
    return resample(record, dt)
