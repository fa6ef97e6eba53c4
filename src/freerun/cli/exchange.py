"""The commands that show a model, or carry it to and from other tools."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import freerun as fr
from freerun.cli.console import say
from freerun.cli.fitting import description
from freerun.cli.options import ModelFile, ModelOutput, Texts, names
from freerun.cli.results import Force, check_output
from freerun.files import MODEL_FILE


def show(model_file: ModelFile) -> None:
    """Describe a model, how it was fitted, its held-out scores and its gains."""
    from freerun.validation.gain_table import gains_text

    model = fr.load(model_file)
    print(description(model))
    if len(model.inputs):
        print(f"\n{gains_text(model)}")


def export(
    model_file: ModelFile,
    output: Annotated[Path, Option("--output", "-o", help="Ending in .c, .onnx or .fmu.")],
    precision: Annotated[str, Option(metavar="double|single", help="Of the numbers in C.")] = "double",
    measurements: Annotated[
        bool, Option("--measurements", help="Give an FMU inputs for the measured outputs.")
    ] = False,
    force: Force = False,
) -> None:
    """Write a model as C, ONNX or an FMU."""
    for path in [output, output.with_suffix(".h")] if output.suffix.lower() == ".c" else [output]:
        check_output(path, None, [model_file], force)  # the library knows each format's kind
    written = fr.export(fr.load(model_file), output, precision, measurements=measurements, force=force)
    say(f"Wrote {' and '.join(map(str, written))}")


def import_(
    file: Annotated[Path, Argument(metavar="FILE", help="A .mat file with a narxnet, narnet or timedelaynet.")],
    output: ModelOutput,
    variable: Annotated[str | None, Option(help="The network's name, if the file holds several.")] = None,
    dt: Annotated[float | None, Option(metavar="SECONDS", help="The sample time.")] = None,
    inputs: Annotated[Texts, Option(metavar="NAMES", help="Names to give the inputs.")] = None,
    outputs: Annotated[Texts, Option(metavar="NAMES", help="Names to give the outputs.")] = None,
    force: Force = False,
) -> None:
    """Convert a network that MATLAB trained."""
    check_output(output, MODEL_FILE, [file], force)
    input_names, output_names = (names(texts) if texts else None for texts in (inputs, outputs))
    model = fr.from_matlab(file, variable=variable, dt=dt, input_names=input_names, output_names=output_names)
    fr.save(model, output, force=force)
    print(model)
    say(f"Wrote the model to {output}")
