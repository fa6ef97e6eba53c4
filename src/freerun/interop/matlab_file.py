"""Finding a `network` object in a MAT file, and reading its fields as SciPy gives them."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.io import loadmat

from freerun.arrays import Array, Indices
from freerun.data.channels import quoted
from freerun.errors import FileError, ModelFileError, OptionError
from freerun.files import PathLike

_NETWORK_FIELDS = {"IW", "LW", "b", "layerConnect"}  # `struct(net)` has them too


class Processing(NamedTuple):
    """What the `processFcns` of an input or output come to: the `kept` rows of (x - offset) / scale."""

    kept: Indices
    scaling: Array  # offsets and scales of all the rows; a dropped row's offset is its constant value

    @property
    def size(self) -> int:
        return self.scaling.shape[1]


def read_network(path: PathLike, variable: str | None) -> tuple[str, Any]:
    """The name and the fields of the file's only network, or of the one named."""
    variables = _load(path)
    networks = [
        name
        for name, value in variables.items()
        if isinstance(value, np.ndarray) and value.size == 1 and set(value.dtype.names or ()) >= _NETWORK_FIELDS
    ]
    if not networks:
        names = [name for name in variables if not name.startswith("__")]
        raise ModelFileError(
            f"{path} holds no network object; its variables are {quoted(names)}. Save the network as a "
            "variable of its own. dlnetwork and idnlarx objects are not supported"
        )
    if variable is None and len(networks) > 1:
        raise OptionError(f"{path} holds several networks; give variable as one of {quoted(networks)}")
    if variable not in (None, *networks):
        raise OptionError(f"{path} has no network named {variable!r}, only {quoted(networks)}")
    name = variable or networks[0]
    return name, variables[name].flat[0]


def _load(path: PathLike) -> dict[str, Any]:
    try:
        file = Path(path).expanduser().open("rb")
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error
    try:
        with file:
            return loadmat(file, mat_dtype=True)
    except NotImplementedError as error:
        raise ModelFileError(f"{path} is a version 7.3 MAT file; save it again with the option -v7") from error
    except Exception as error:  # SciPy's parser has no error class of its own for most damage
        raise ModelFileError(f"{path} is damaged or is not a MAT file: {error}") from error


def cell(cells: Any, index: int) -> Any:
    """The struct at this place of a cell array."""
    return cells.flat[index][0, 0]


def text(field: Any) -> str:
    return "".join(field.ravel())


def numbers(field: Any) -> Array:
    return np.asarray(field, dtype=np.float64).ravel()


def optional_numbers(struct: Any, name: str) -> list[float]:
    """A field that older releases of MATLAB do not have. Where it is absent, it is empty."""
    return numbers(struct[name]).tolist() if name in struct.dtype.names else []


def processing(signal: Any) -> Processing:
    size = int(numbers(signal["size"]).item())
    if not size:
        raise ModelFileError("an input or output has size 0, so the network was never trained or configured")
    kept, scaling = np.arange(size), np.array([np.zeros(size), np.ones(size)])
    for step, function in enumerate(map(text, signal["processFcns"].flat)):
        settings = cell(signal["processSettings"], step)
        if _changes_nothing(function, settings):
            continue
        if function == "removeconstantrows":
            keep = numbers(settings["keep"]).astype(int) - 1
            dropped, kept = np.delete(kept, keep), kept[keep]
            scaling[0, dropped] = signal["range"][dropped].mean(axis=1)
        elif function in ("mapminmax", "mapstd"):
            offset, scale = _affine_map(function, settings)
            scaling[0, kept] += scaling[1, kept] * offset
            scaling[1, kept] *= scale
        else:
            raise ModelFileError(
                f"processFcn {function!r} is not supported, only mapminmax, mapstd and removeconstantrows"
            )
    return Processing(kept, scaling)


def _changes_nothing(function: str, settings: Any) -> bool:
    if function == "fixunknowns" and not numbers(settings["unknown"]).size:  # a default until 2010
        return True
    return any(optional_numbers(settings, "no_change"))


def _affine_map(function: str, settings: Any) -> tuple[Array, Array]:
    """MATLAB's (x - xoffset) * gain + shift, as an offset and a scale."""
    shift = numbers(settings["ymin" if function == "mapminmax" else "ymean"])
    if "gain" in settings.dtype.names:
        xoffset, gain = numbers(settings["xoffset"]), numbers(settings["gain"])
    else:
        xoffset, gain = _from_ranges(function, settings, shift)
    if not (np.isfinite(gain) & (gain != 0)).all():
        raise ModelFileError(f"{function} has a gain that is zero or not finite")
    return xoffset - shift / gain, 1 / gain


def _from_ranges(function: str, settings: Any, shift: Array) -> tuple[Array, Array]:
    """The xoffset and gain of a release that stored neither. A constant or unknown row passes unchanged."""
    if function == "mapminmax":
        xoffset = numbers(settings["xmin"])
        spread, wanted = numbers(settings["xmax"]) - xoffset, numbers(settings["ymax"]) - shift
    else:
        xoffset, spread, wanted = (numbers(settings[name]) for name in ("xmean", "xstd", "ystd"))
    varies = np.isfinite(spread) & (spread != 0)
    return np.where(varies, xoffset, shift), wanted / np.where(varies, spread, wanted)
