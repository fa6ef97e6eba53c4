"""Writing a model in another tool's format."""

from contextlib import ExitStack
from pathlib import Path

from freerun.errors import OptionError
from freerun.files import C_FILE, FMU_FILE, ONNX_FILE, PathLike, replacing
from freerun.interop.to_c import c_files
from freerun.interop.to_fmu import fmu_archive
from freerun.interop.to_onnx import onnx_graph
from freerun.models.model import Model, check_model, warn_of_failures

_KINDS = {".c": C_FILE, ".onnx": ONNX_FILE, ".fmu": FMU_FILE}


def export(
    model: Model, path: PathLike, precision: str = "double",
    *, function: str = "step", measurements: bool = False, force: bool = False,
) -> list[Path]:  # fmt: skip
    """Write C (`.c`, with its `.h`), an ONNX graph (`.onnx`) or an FMU (`.fmu`). Returns the files written.

    `precision="single"` is for C and ONNX. An ONNX file holds one `function`: "step", "correct" or "rest".
    `measurements=True` gives an FMU inputs for the measured outputs. `force=True` replaces files that freerun
    did not export.
    """
    check_model(model, "export")
    if precision not in ("double", "single"):
        raise OptionError(f"precision must be 'double' or 'single', got {precision!r}")
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in _KINDS:
        raise OptionError(f"cannot tell the format of {path}: its name must end in .c, .onnx or .fmu")
    if function != "step" and suffix != ".onnx":
        raise OptionError("function= is for ONNX only; exported C holds all three functions")
    if measurements and suffix != ".fmu":
        raise OptionError("measurements=True is for an FMU only; C and ONNX take them through `correct`")
    warn_of_failures(model)
    contents = _contents(model, path, precision == "single", function, measurements)
    with ExitStack() as stack:  # no file is replaced until all are written
        for target, content in contents.items():
            stack.enter_context(replacing(target, _KINDS[suffix], force)).write_bytes(content)
    return list(contents)


def _contents(model: Model, path: Path, single: bool, function: str, measurements: bool) -> dict[Path, bytes]:
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        return {path: onnx_graph(model, path.stem, single, function)}
    if suffix == ".c":
        source, header = c_files(model, path.stem, single)
        return {path: source.encode(), path.with_suffix(".h"): header.encode()}
    if single:
        raise OptionError("an FMU is always in double precision; single is for .c and .onnx")
    return {path: fmu_archive(model, path.stem, measurements)}
