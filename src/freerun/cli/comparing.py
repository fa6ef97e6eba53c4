"""The command that scores several models on the same data."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import freerun as fr
from freerun.cli import logs
from freerun.cli.options import Reading, Warmup, numbers
from freerun.cli.results import Force, PlotOutput, check_output, write_plot
from freerun.errors import OptionError
from freerun.files import MODEL_FILE, PLOT_FILE


def compare(
    files: Annotated[list[Path], Argument(metavar="MODEL... FILE...", help="Model files, and then data files.")],
    reading: Reading,
    plot: PlotOutput = None,
    warmup: Warmup = None,
    horizons: Annotated[str, Option(metavar="STEPS", help="To score besides one step and the free run.")] = "10",
    force: Force = False,
) -> None:
    """Score several models on the same rows of data."""
    check_output(plot, PLOT_FILE, files, force)
    steps = numbers("--horizons", horizons, int)
    models = {str(file): fr.load(file) for file in files if _is_model(file)}
    data = [file for file in files if str(file) not in models]
    if not models or not data:
        raise OptionError("compare needs model files and data files, as in: freerun compare a.json b.json test.csv")
    records = logs.read_all(data, reading, _reading_all_channels(models))
    ranking = fr.compare(models, records, warmup, horizons=steps)
    print(ranking)
    if plot is not None:
        write_plot(ranking.plot()[0].figure, plot, force)


def _is_model(file: Path) -> bool:
    with suppress(OSError):  # its reader will say what is wrong
        return file.suffix.lower() == ".json" or MODEL_FILE.recognises(file.expanduser())
    return False


def _reading_all_channels(models: "dict[str, fr.Model]") -> "fr.Model":
    """The model with the most channels, so that one which leaves an input out can be compared with it."""
    return max(models.values(), key=lambda model: len(model.inputs) + len(model.outputs))
