"""Finding a user's equations in their Python file."""

import runpy
import sys
import traceback
from pathlib import Path

import freerun as fr
from freerun.data.channels import quoted
from freerun.errors import FileError, OptionError


def parts(argument: str) -> tuple[Path, str]:
    """The file, and the name after its colon if there is one."""
    file, _, name = argument.rpartition(":")
    return (Path(file).expanduser(), name) if file and name.isidentifier() else (Path(argument).expanduser(), "")


def load(argument: str) -> "fr.ODE":
    """Without a name, the file's only ODE."""
    path, name = parts(argument)
    if not path.is_file():
        raise FileError(f"--ode takes a Python file and a name in it, as in plant.py:structure; there is no {path}")
    sys.path.insert(0, str(path.resolve().parent))  # as Python does for a script, so that it finds its neighbours
    try:
        variables = runpy.run_path(str(path))
    except Exception as error:  # the user's code may raise anything
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise OptionError(f"{place}: {type(error).__name__}: {error}") from error
    found = {key: value for key, value in variables.items() if isinstance(value, fr.ODE)}
    if name in found or (not name and len(found) == 1):
        return found[name or next(iter(found))]
    wanted = f"no ODE named {name!r}" if name else "not just one ODE, so name it after a colon"
    raise OptionError(f"{path} has {wanted}; its ODEs are {quoted(list(found))}")
