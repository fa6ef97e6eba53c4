"""The commands that run a model on data."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

import freerun as fr
from freerun.cli import logs
from freerun.cli.console import say
from freerun.cli.options import CsvOutput, DataFile, DataFiles, Level, ModelFile, Reading, Warmup, numbers
from freerun.cli.results import Force, check_csv_output, check_output, write_csv
from freerun.errors import DataError
from freerun.files import PAGE_FILE


def validate(
    model_file: ModelFile,
    files: DataFiles,
    reading: Reading,
    report: Annotated[Path | None, Option(help="Also write an HTML page.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of text.")] = False,
    warmup: Warmup = None,
    horizons: Annotated[str | None, Option(metavar="STEPS", help="To score, such as 10,60.")] = None,
    force: Force = False,
) -> None:
    """Judge a model on data that it was not fitted to."""
    check_output(report, PAGE_FILE, [model_file, *files], force)
    steps = None if horizons is None else numbers("--horizons", horizons, int)
    model = fr.load(model_file)
    result = fr.validate(model, logs.read_all(files, reading, model), warmup, horizons=steps)
    if report is not None:
        result.to_html(report, force=force)
        say(f"Wrote the report to {report}")
    print(json.dumps(result.to_dict(), allow_nan=False) if as_json else result)


def simulate(
    model_file: ModelFile,
    file: DataFile,
    reading: Reading,
    output: CsvOutput = None,
    warmup: Warmup = None,
    level: Level = None,
    force: Force = False,
) -> None:
    """Run a model freely on a file's inputs."""
    check_csv_output(output, [model_file, file], force)
    model = fr.load(model_file)
    record = logs.read_for(model, file, reading, outputs_optional=True)
    write_csv(model.simulate(record, warmup, level).to_pandas(), output, force)


def predict(
    model_file: ModelFile,
    file: DataFile,
    reading: Reading,
    output: CsvOutput = None,
    horizon: Annotated[int, Option(help="Row k reads the measured outputs up to row k - horizon.")] = 1,
    warmup: Warmup = None,
    level: Level = None,
    force: Force = False,
) -> None:
    """Predict each row from earlier measurements."""
    check_csv_output(output, [model_file, file], force)
    model = fr.load(model_file)
    write_csv(model.predict(logs.read_for(model, file, reading), horizon, warmup, level).to_pandas(), output, force)


def forecast(
    model_file: ModelFile,
    file: DataFile,
    reading: Reading,
    output: CsvOutput = None,
    steps: Annotated[int | None, Option(help="Rows to forecast; by default, all the blank ones.")] = None,
    level: Level = None,
    force: Force = False,
) -> None:
    """Forecast a log's last rows, whose outputs are blank."""
    check_csv_output(output, [model_file, file], force)
    model = fr.load(model_file)
    history, future = _split(logs.read_for(model, file, reading, forecast=True), file)
    if len(model.inputs) and not len(future):
        raise DataError(
            f"{file}: the future inputs are missing. Add rows that give {', '.join(model.input_names)} "
            "and leave the outputs blank"
        )
    continues = not len(model.inputs) and len(future) < (steps or 1)
    write_csv(model.forecast(history, None if continues else future, level, steps=steps).to_pandas(), output, force)


def _split(record: "fr.Record", file: Path) -> "tuple[fr.Record, fr.Record]":
    """The rows up to the last measurement, and those after it."""
    import numpy as np

    now = 1 + int(np.flatnonzero(~np.isnan(record.y).all(axis=1)).max(initial=-1))
    if not now:
        raise DataError(f"{file} has no measured output to start a forecast from; use simulate")
    if record.breaks and record.breaks[-1] >= now:
        raise DataError(
            f"{file}: future inputs are missing in the gap before {record.index[record.breaks[-1]]}, "
            "after the last measured output"
        )
    return record[:now], record[now:]
