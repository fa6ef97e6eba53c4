"""Reading settings that are given by channel: as one value for all, a sequence, or a dict by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from freerun.arrays import Array
from freerun.data.channels import find_name, quoted
from freerun.data.record import as_numbers
from freerun.errors import OptionError

Names = tuple[str, ...]


def position(label: str, name: Any, names: Names) -> int:
    found = find_name(name, names) if isinstance(name, str) else None
    if found is None:
        raise OptionError(f"{label} names {name!r}, which is not one of {quoted(names)}")
    return found


def has_names(value: Any) -> bool:
    labelled = isinstance(value, pd.DataFrame) and any(isinstance(key, str) for key in value.columns)
    labelled |= isinstance(value, pd.Series) and any(isinstance(key, str) for key in value.index)
    return labelled or isinstance(value, Mapping)


def _by_name(label: str, value: Any, names: Names) -> dict[int, Any] | None:
    """The entries by position, if the value has names."""
    if not has_names(value):
        return None
    entries = {position(label, name, names): entry for name, entry in value.items()}
    if len(entries) < len(value.keys()):
        raise OptionError(f"{label} names a channel twice")
    return entries


def amounts(label: str, value: Any, names: Names, default: Array) -> Array:
    """A number for each channel, none of them negative. Channels that are left out keep their default."""
    entries = _by_name(label, value, names)
    if entries is None:
        entries = dict(enumerate(value if np.iterable(value) else [value] * len(names)))
        if len(entries) != len(names):
            raise OptionError(f"{label} needs one number, or one for each of {quoted(names)}; got {len(entries)}")
    result = default.copy()
    for at, entry in entries.items():
        if entry is not None:
            number = as_numbers(entry, label)
            if number.ndim or not number >= 0:
                raise OptionError(f"{label} for {names[at]!r} must be a number of at least 0, got {entry!r}")
            result[at] = number
    return result


def bounds(label: str, value: Any, names: Names, default: Array) -> Array:
    """The lower and the upper bounds, as two rows. None is no bound; a channel that is left out keeps its default."""
    if value is None:
        return default
    entries = _by_name(label, value, names)
    result = default.copy()
    for at, pair in (dict(enumerate(_pairs(label, value, names))) if entries is None else entries).items():
        result[:, at] = _pair(label, pair, names[at])
    return result


def _pair(label: str, pair: Any, name: str) -> Array:
    if np.iterable(pair) and len(list(pair)) == 2:
        lower, upper = pair
        ends = as_numbers([-np.inf if lower is None else lower, np.inf if upper is None else upper], label)
        if ends.shape == (2,) and ends[0] <= ends[1] and ends[0] < np.inf and ends[1] > -np.inf:
            return ends
    raise OptionError(f"{label} for {name!r} must be (lower, upper), in that order, got {pair!r}")


def _pairs(label: str, value: Any, names: Names) -> list[Any]:
    """Read (lower, upper), where each may be a sequence by channel, or a sequence of such pairs."""
    items = list(value) if np.iterable(value) else []
    readings = []
    if len(items) == len(names) and all(np.iterable(item) for item in items):
        readings.append([tuple(item) for item in items])
    ends = [list(item) if np.iterable(item) else [item] * len(names) for item in items]
    if len(ends) == 2 and len(ends[0]) == len(ends[1]) == len(names):
        readings.append(list(zip(*ends, strict=True)))
    if not readings:
        raise OptionError(f"{label} must be (lower, upper), or such a pair for each of {quoted(names)}; got {value!r}")
    if len(readings) == 1 or readings[0] == readings[1]:
        return readings[0]
    # Two channels: the tuples are the pairs, and failing that, the reading whose ends ascend.
    inner, outer = all(isinstance(item, tuple) for item in items), isinstance(value, tuple)
    if inner != outer:
        return readings[outer]
    ascending = [pairs for pairs in readings if all(None in pair or pair[0] < pair[-1] for pair in pairs)]
    if len(ascending) == 2:
        raise OptionError(f"{label}={value!r} could be two pairs, or lower and upper bounds; give a dict by name")
    return (ascending or readings)[0]


def rows(label: str, value: Any, names: Names) -> Array:
    """Values over time, as (rows, channels). One row is a constant. What is left out is NaN."""
    entries = _by_name(label, value, names)
    if entries is not None:
        columns = {at: as_numbers(entry, label).ravel() for at, entry in entries.items()}
        if not all(map(len, columns.values())):
            raise OptionError(f"{label} has a channel without values")
        table = np.full((max(map(len, columns.values()), default=1), len(names)), np.nan)
        for at, column in columns.items():
            table[:, at] = held(column, len(table))
    else:
        table = as_numbers(value, label)
        if not table.ndim:
            table = np.full((1, len(names)), table)
        elif table.ndim == 1:
            table = table[:, None] if len(names) == 1 else table[None]
        if table.ndim != 2 or table.shape[1] != len(names) or not len(table):
            raise OptionError(f"{label} needs a value or a column for each of {quoted(names)}; got shape {table.shape}")
    return table


def finite_rows(label: str, value: Any, names: Names) -> Array:
    table = rows(label, value, names)
    if np.isinf(table).any():
        raise OptionError(f"{label} must be finite")
    return table


def held(values: Array, count: int) -> Array:
    """The first `count` rows, with the last one repeated if there are fewer."""
    return values[np.minimum(np.arange(count), len(values) - 1)]


def sample(label: str, value: Any, names: Names) -> Array:
    """One value for each channel, which may be anything that a failing sensor gives. What is left out is NaN."""
    if isinstance(value, pd.DataFrame) and len(value) == 1:
        value = value.iloc[0]
    entries = _by_name(label, value, names)
    numbers = as_numbers(value if entries is None else [entries.get(at) for at in range(len(names))], label).ravel()
    if len(numbers) != len(names):
        raise OptionError(f"{label} needs one value for each of {quoted(names)}, got {len(numbers)}")
    return numbers
