"""J'J as a running sum over blocks of rows."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from freerun.arrays import Array

SINGLE_PRECISION_FROM = 1000  # columns. Curvature need only be rough, and the gradient stays exact

# NumPy's product cannot add in place, which costs a quarter more, and SciPy's wrapper holds the GIL.
_SYRK = {
    kind: ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 10)(get_cython_function_address("scipy.linalg.cython_blas", name))
    for kind, name in ((np.float64, "dsyrk"), (np.float32, "ssyrk"))
}


spare_core = ContextVar("spare_core", default=False)  # whether the caller leaves a second core idle


class Gram:
    """A large one is two sums, each over half of every block. With a spare core or without, it is then the same."""

    def __init__(self, columns: int) -> None:
        self._kind: Any = np.float32 if columns > SINGLE_PRECISION_FROM else np.float64
        count = 2 if columns > SINGLE_PRECISION_FROM else 1
        self._sums, self._one = np.zeros((count, columns, columns), self._kind), np.ones(1, self._kind)

    def add(self, block: Array) -> None:
        if not block.size:
            return
        if len(self._sums) == 1:
            self._add(block, 0)
        elif spare_core.get():
            with ThreadPoolExecutor(2) as threads:
                list(threads.map(self._add, np.array_split(block, 2), range(2)))
        else:
            list(map(self._add, np.array_split(block, 2), range(2)))

    def _add(self, block: Array, number: int) -> None:
        rows = np.ascontiguousarray(block, self._kind).reshape(len(block), self._sums.shape[1])
        count, columns = (ctypes.byref(ctypes.c_int(size)) for size in rows.shape)
        one, source, target = (array.ctypes.data for array in (self._one, rows, self._sums[number]))
        _SYRK[self._kind](b"U", b"N", columns, count, one, source, columns, one, target, columns)

    def upper_triangle(self, size: int) -> Array:
        """Of the first `size` columns."""
        total = self._sums[0] if len(self._sums) == 1 else self._sums.sum(axis=0)
        return np.ascontiguousarray(total[:size, :size].T, np.float64)
