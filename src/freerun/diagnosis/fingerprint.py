"""A few numbers by which a model knows its training data again, whole or in part."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from freerun.arrays import Indices
from freerun.data.record import Record

_MARKS = 64
_WINDOW = 16  # rows to a mark
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def fingerprint(record: Record) -> tuple[int, ...]:
    """The smallest hashes of short stretches of the outputs (a MinHash sketch). They do not reveal the values."""
    hashes = _hashes(record)
    return tuple(np.unique(np.partition(hashes, _MARKS)[:_MARKS] if len(hashes) > _MARKS else hashes).tolist())


def shared_part(record: Record, marks: tuple[int, ...]) -> float:
    """Estimate the share of `record` that `marks` came from. Its outputs must be in the same order."""
    hashes = _hashes(record)
    comparable = np.unique(hashes[hashes <= max(marks, default=-1)])
    return float(np.isin(comparable, marks).mean()) if len(comparable) else 0.0


def _hashes(record: Record) -> Indices:
    """Hash the stretches that vary enough to be unlike those of any other log, in 52 bits, which JSON keeps."""
    count = len(record) - _WINDOW + 1
    if count < 1 or not len(record.outputs):
        return np.zeros(0, np.int64)
    rows = np.zeros(len(record), np.uint64)
    for column in np.nan_to_num(record.y).T + 0.0:
        rows = _mixed(rows, np.ascontiguousarray(column).view(np.uint64))
    hashes = np.zeros(count, np.uint64)
    for offset in range(_WINDOW):
        hashes = _mixed(hashes, rows[offset : offset + count])
    moves = np.r_[0, np.cumsum(rows[1:] != rows[:-1])]
    return (hashes[moves[_WINDOW - 1 :] - moves[:count] >= _WINDOW // 2] >> np.uint64(12)).astype(np.int64)


def _mixed(hashes: NDArray[np.uint64], values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    mixed = hashes ^ values
    return (mixed ^ (mixed >> np.uint64(32))) * _MIXER
