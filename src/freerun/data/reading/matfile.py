"""MATLAB files: each vector, matrix column and struct field is a column."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from freerun.data.reading.table import Options, Table, check_length, preview_of, unreadable_as
from freerun.errors import DataError
from freerun.extras import require

_MOST_COLUMNS = 1000  # a wider matrix is an image or a covariance, not a set of signals
_SAMPLE_TIME = re.compile(r"(.*\.)?(Ts|dt)")
_NAME_FIELDS, _DATA_FIELDS = ("name", "label"), ("data", "values")


def mat_table(path: Path, label: str, options: Options) -> Table:
    """Columns are named by their path, as `log.Y2.Data`, and then once more if a struct gives them a name."""
    found = list(_numeric_arrays("", "", _variables(path, label)))
    names: list[str] = []
    columns: list[np.ndarray] = []
    spellings: dict[str, list[list[int]]] = defaultdict(list)
    for name, array in [(at, a) for at, _, a in found] + [(title, a) for _, title, a in found if title]:
        if array.size > 1 and array.ndim <= 2 and (array.ndim == 1 or min(array.shape) <= _MOST_COLUMNS):
            vectors = [array] if array.ndim == 1 else array.T if len(array) >= array.shape[1] else array
            positions = list(range(len(columns), len(columns) + len(vectors)))
            plain = re.sub(r"\((\d+)\)", r"\1", name)
            names += [plain] if array.ndim == 1 else [f"{plain}{i + 1}" for i in range(len(vectors))]
            columns += list(vectors)
            endings = {form.split(".", dots)[-1] for form in (name, plain) for dots in range(name.count(".") + 1)}
            for alias in endings | set(name.split("/")):
                spellings[alias].append(positions)
                for i, position in enumerate(positions):
                    spellings[f"{alias}(:,{i + 1})"].append([position])
    if not columns:
        advice = "save their columns as plain variables, or use writetable"
        raise DataError(f"{label} holds no numeric arrays. Tables, timeseries and iddata cannot be read: {advice}")

    def load(positions: Sequence[int]) -> pd.DataFrame:
        if len({len(columns[p]) for p in positions}) > 1:
            listed = ", ".join(f"{names[p]!r} has {len(columns[p]):,}" for p in positions)
            raise DataError(f"{label}: the variables differ in length: {listed}")
        native = {p: columns[p].astype(columns[p].dtype.newbyteorder("=")) for p in positions}
        return pd.DataFrame(native, index=pd.RangeIndex(len(columns[positions[0]])) + 1, copy=False)

    aliases = {alias.replace(" ", ""): places[0] for alias, places in spellings.items() if len(places) == 1}
    stated = {array.item().real for at, _, array in found if array.size == 1 and _SAMPLE_TIME.fullmatch(at)}
    dt = float(max(stated)) if len(stated) == 1 and 0 < max(stated) < np.inf else None
    lengths = dict(enumerate(map(len, columns)))
    return Table(label, options, names, preview_of(columns), load, aliases=aliases, lengths=lengths, dt=dt)


def _variables(path: Path, label: str) -> dict[str, Any]:
    import scipy.io

    with unreadable_as("a MATLAB file", label), path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        if scipy.io.matlab.matfile_version(file)[0] < 2:
            return {k: v for k, v in scipy.io.loadmat(file, simplify_cells=True).items() if not k.startswith("__")}
        h5py = require("h5py", "reading a MAT 7.3 file")
        with h5py.File(path) as hdf5:
            return _from_hdf5(hdf5, label)


def _from_hdf5(node: Any, label: str) -> Any:
    """Version 7.3, in the shapes that SciPy gives for the earlier ones."""
    kind = node.attrs.get("MATLAB_class", b"struct")
    if "MATLAB_object_decode" in node.attrs or "MATLAB_empty" in node.attrs or "MATLAB_sparse" in node.attrs:
        return None
    if hasattr(node, "keys"):
        fields = {name: _from_hdf5(item, label) for name, item in node.items() if not name.startswith("#")}
        if fields and all(isinstance(fields[name], list) and "MATLAB_class" not in node[name].attrs for name in fields):
            return [dict(zip(fields, items, strict=True)) for items in zip(*fields.values(), strict=True)]
        return fields
    check_length(label, max(node.shape, default=0))
    array = np.asarray(node).T.squeeze()
    if array.dtype == object:
        return [_from_hdf5(node.file[reference], label) for reference in array.ravel()]
    return "".join(map(chr, array.ravel())) if kind == b"char" else array


def _numeric_arrays(path: str, title: str, value: Any) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each array with its path, and with the name that stands beside it in its struct, if one does."""
    if isinstance(value, dict):
        name = next((v for field, v in value.items() if field.lower() in _NAME_FIELDS and isinstance(v, str)), "")
        for field, item in value.items():
            is_data = field.lower() in _DATA_FIELDS
            yield from _numeric_arrays(f"{path}.{field}".lstrip("."), name if is_data else "", item)
    elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object and value.ndim):
        for position, item in enumerate(value):
            yield from _numeric_arrays(f"{path}({position + 1})", "", item)
    elif isinstance(value, np.ndarray | float | int) and np.asarray(value).dtype.kind in "biufc":
        yield path, title, np.asarray(value)
