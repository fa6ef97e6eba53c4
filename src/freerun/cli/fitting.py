"""The commands that fit a model."""

import warnings
from dataclasses import fields
from itertools import chain, count
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import freerun as fr
from freerun.cli import equations, logs
from freerun.cli.console import as_options, say
from freerun.cli.options import DataFiles, ModelOutput, Reading, Shape, Training, given, intervals, lags, names, numbers
from freerun.cli.results import Force, check_output
from freerun.errors import FindingWarning, OptionError
from freerun.files import MODEL_FILE, PLOT_FILE, replacing

_DEMO_PLOT = Path("freerun-demo.png")
_INTERRUPTED = 130  # the shell's exit status for Ctrl-C


def fit(
    files: DataFiles,
    reading: Reading,
    shape: Shape,
    training: Training,
    output: ModelOutput,
    start: Annotated[Path | None, Option("--from", help="Continue training this model file.")] = None,
    ode: Annotated[str | None, Option(metavar="FILE.py:NAME", help="Run this file, and fit its ODE(...).")] = None,
    force: Force = False,
) -> None:
    """Fit a model to logs. What is left out is chosen from the data."""
    options = given(training) | _knowledge(training)
    share, held_files = _held_out(training.validation or [])
    sources = [start, equations.parts(ode)[0] if ode else None]
    check_output(output, MODEL_FILE, [*files, *held_files, *filter(None, sources)], force)
    if start and given(shape):
        raise OptionError("--from continues a model as it is, so its structure cannot be given too")
    if ode and (start or given(shape)):
        raise OptionError("--ode gives the whole structure, so it goes with neither --from nor a network's shape")
    model = fr.load(start) if start else None
    structure = equations.load(ode) if ode else model or _structure(shape)
    records = logs.read_all([*files, *held_files], reading, model)
    if training.validation:
        options["validation"] = records[len(files) :] or share
    with warnings.catch_warnings(action="ignore", category=FindingWarning):  # the description ends with them
        model = fr.fit(records[: len(files)], structure, **options)
    if _was_interrupted(model):
        output = _unused_name(output)
    fr.save(model, output, force=force)
    print(description(model))
    if _was_interrupted(model):
        say(f"Interrupted. Wrote the partial model to {output}")
        raise Exit(_INTERRUPTED)
    say(f"Wrote the model to {output}")


def _knowledge(training: Training) -> dict[str, Any]:
    known: dict[str, Any] = {}
    if training.integrating:
        known["integrating"] = [] if training.integrating == ["none"] else names(training.integrating)
    if training.bounds:
        known["bounds"] = intervals("--bounds", training.bounds)
    if training.gains:
        known["gains"] = {tuple(names([pair])): ends for pair, ends in intervals("--gains", training.gains).items()}
    return known


def _was_interrupted(model: "fr.Model") -> bool:
    return model.summary is not None and model.summary.stop_reason == "interrupted"


def _unused_name(path: Path) -> Path:
    """The first of model.json, model.partial.json, model.partial2.json and so on that does not exist."""
    partials = (path.with_stem(f"{path.stem}.partial{number if number > 1 else ''}") for number in count(1))
    return next(name for name in chain([path], partials) if not name.expanduser().exists())


def description(model: "fr.Model") -> str:
    from freerun.validation.tables import held_out_text

    findings = "\n".join(f"{finding.severity.capitalize()}: {as_options(str(finding))}" for finding in model.findings)
    return "\n\n".join(str(part) for part in (model, model.summary, held_out_text(model), findings) if part)


def _held_out(texts: list[str]) -> tuple[float | None, list[Path]]:
    try:
        (share,) = map(float, texts)
    except ValueError:
        return None, list(map(Path, texts))
    return share, []


def _structure(shape: Shape) -> Any:
    values = given(shape)
    if not values:
        return None
    families = {"narx": fr.NARX, "state-space": fr.StateSpace}
    family = values.pop("family", "narx" if shape.order is None else "state-space")
    if family not in families:
        raise OptionError(f"--family must be narx or state-space, got {family!r}")
    for name, value in values.items():
        option = f"--{name.replace('_', '-')}"
        if name not in {field.name for field in fields(families[family])}:
            raise OptionError(f"a {family} model has no {option}")
        if name.endswith("_lags"):
            values[name] = lags(option, value)
    if shape.hidden is not None:
        values["hidden"] = () if shape.hidden in ("0", "") else numbers("--hidden", shape.hidden, int)
    if shape.activation and "," in shape.activation:
        values["activation"] = names([shape.activation])
    return families[family](**values)


def demo(force: Force = False) -> None:
    """Identify a simulated pair of tanks, and plot the result."""
    from freerun.validation import plots, tables

    check_output(_DEMO_PLOT, PLOT_FILE, [], force)
    say("Fitting a network to two simulated tanks. The first run after installation also compiles.")
    plant = fr.plants.get("tanks")
    model = fr.fit(plant.record(3000, seed=0), fr.StateSpace(order=2, hidden=(8,)), n_jobs=1)
    if _was_interrupted(model):
        raise Exit(_INTERRUPTED)
    report = fr.validate(model, plant.record(1000, seed=1), horizons=())
    print(f"{model}\n\nOn new data, beside a linear model and holding the last value:")
    print(f"{tables.score_table(report.scores)}\n\n{report.headline}.")
    with replacing(_DEMO_PLOT, PLOT_FILE, force) as scratch:
        plots.simulation(report.case).savefig(scratch, dpi=120)
    say(f"Wrote the plot to {_DEMO_PLOT}")
