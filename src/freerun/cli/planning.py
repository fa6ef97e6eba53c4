"""The command that plans an experiment."""

from typing import Annotated, Any

from typer import Option

import freerun as fr
from freerun.cli.options import CsvOutput, Seed, Texts, names, numbers
from freerun.cli.results import Force, check_csv_output, write_csv
from freerun.errors import OptionError

_OWN_OPTIONS = {"steps": {"hold"}, "multisine": {"band", "periods"}}


def excite(
    samples: Annotated[int, Option("--samples", "-n", help="The number of rows.")] = 1000,
    kind: Annotated[str, Option(metavar="steps|multisine", help="Random steps, or sums of sines.")] = "steps",
    low: Annotated[str, Option(metavar="NUMBERS", help="The lower limit, or one for each input.")] = "-1",
    high: Annotated[str, Option(metavar="NUMBERS", help="The upper limit, or one for each input.")] = "1",
    inputs: Annotated[Texts, Option(metavar="NAMES", help="The inputs' names, with commas between.")] = None,
    dt: Annotated[float, Option(metavar="SECONDS", help="The sample time.")] = 1.0,
    hold: Annotated[str | None, Option(metavar="MIN,MAX", help="Steps: samples that a level lasts.")] = None,
    band: Annotated[str | None, Option(metavar="MIN,MAX", help="Multisine: frequencies in Hz.")] = None,
    periods: Annotated[int | None, Option(help="Multisine: how often it repeats.")] = None,
    seed: Seed = 0,
    output: CsvOutput = None,
    force: Force = False,
) -> None:
    """Make input signals for an identification experiment."""
    import numpy as np

    check_csv_output(output, [], force)
    options = _signal_options(kind, hold, band, periods) | ({"dt": dt} if kind == "multisine" else {})
    labels = names(inputs) if inputs else None
    limits = numbers("--low", low, float), numbers("--high", high, float)
    u = getattr(fr.signals, kind)(samples, *limits, channels=len(labels) if labels else None, seed=seed, **options)
    table = fr.Record(u, dt=dt, input_names=labels).to_pandas()
    digits = 12 - int(np.log10(samples * dt))  # 0.3, not 0.30000000000000004
    table.index = np.round(np.arange(samples) * dt, digits)
    write_csv(table.rename_axis("time (s)"), output, force)


def _signal_options(kind: str, hold: str | None, band: str | None, periods: int | None) -> dict[str, Any]:
    if kind not in _OWN_OPTIONS:
        raise OptionError(f"--kind must be steps or multisine, got {kind!r}")
    options: dict[str, Any] = {} if periods is None else {"periods": periods}
    if hold is not None:
        lengths = numbers("--hold", hold, int)
        options["hold"] = lengths if len(lengths) > 1 else lengths[0]
    if band is not None:
        options["band"] = numbers("--band", band, float)
    if foreign := sorted(set(options) - _OWN_OPTIONS[kind]):
        raise OptionError(f"--{foreign[0]} does not apply to --kind {kind}")
    return options
