"""Where a command's results go."""

from __future__ import annotations

import csv
import io
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

from typer import Option

from freerun.cli.console import say
from freerun.errors import FileError, OptionError
from freerun.files import PLOT_FILE, FileKind, check_replaceable, replacing, table_file

if TYPE_CHECKING:
    import pandas as pd

Force = Annotated[bool, Option("--force", help="Replace the output file, whatever it holds.")]
PlotOutput = Annotated[Path | None, Option("--plot", metavar="PNG", help="Also draw the result.")]

_OTHER_FORMATS = {".xlsx", ".xls", ".mat", ".parquet", ".json"}


def check_output(path: Path | None, kind: FileKind | None, sources: Iterable[Path], force: bool) -> None:
    """Refuse, before any work is done, a path that may not be written or is one of the command's inputs."""
    if path is None:
        return
    target = path.expanduser().resolve()
    if target.exists() and any(file.exists() and target.samefile(file) for file in map(Path.expanduser, sources)):
        raise OptionError(f"{path} is also an input of this command; choose another name for the output")
    check_replaceable(path, kind, force)
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from error


def check_csv_output(path: Path | None, sources: Iterable[Path], force: bool) -> None:
    check_output(path, None, sources, force)  # the columns are compared once they are known
    if path is not None and path.suffix.lower() in _OTHER_FORMATS:
        raise OptionError(f"results are written as CSV, so {path} would be misnamed; end it in .csv")


def write_csv(table: pd.DataFrame, path: Path | None, force: bool) -> None:
    label, times = _first_column(table.index)
    header, columns = _header([label, *table.columns]), [times, *table.to_numpy().T]
    if path is None:
        _write(header, columns, sys.stdout.buffer)
        return
    with replacing(path, table_file(header), force) as scratch, scratch.open("wb") as file:
        _write(header, columns, file)
    say(f"Wrote {len(table):,} rows to {path}")


def write_plot(figure: Any, path: Path, force: bool) -> None:
    if path.suffix.lower() != ".png":
        raise OptionError(f"plots are written as PNG, so {path} would be misnamed; end it in .png")
    with replacing(path, PLOT_FILE, force) as scratch:
        figure.savefig(scratch, dpi=120)
    say(f"Wrote the plot to {path}")


def _header(names: list[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(map(_inert, names))
    return line.getvalue().removesuffix("\r\n").encode(errors="replace") + b"\n"


def _write(header: bytes, columns: list[Any], file: IO[bytes]) -> None:
    """Arrow writes the shortest digits that read back exactly, many times faster than pandas."""
    import pyarrow
    import pyarrow.csv

    file.write(header)
    body = pyarrow.table([pyarrow.array(column, from_pandas=True) for column in columns], names=[""] * len(columns))
    pyarrow.csv.write_csv(body, file, pyarrow.csv.WriteOptions(include_header=False))


def _first_column(index: Any) -> tuple[str, Any]:
    if index.dtype.kind == "m":
        return "time (s)", index.total_seconds()
    if index.dtype.kind == "M":
        whole_seconds = not (index.microsecond.any() or index.nanosecond.any())
        return str(index.name or "time"), index.as_unit("s") if whole_seconds else index
    return str(index.name or "sample"), index if index.dtype.kind in "iuf" else index.astype(str).map(_inert)


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe makes it text."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
