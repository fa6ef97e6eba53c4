"""J'J as a running sum over blocks of rows."""

import ctypes

import numpy as np
from numba.extending import get_cython_function_address

from freerun.arrays import Array

SINGLE_PRECISION_FROM = 1000  # columns. Curvature need only be rough, and the gradient stays exact

# NumPy's product cannot add in place, which costs a quarter more, and SciPy's wrapper holds the GIL.
_SYRK = {
    kind: ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 10)(get_cython_function_address("scipy.linalg.cython_blas", name))
    for kind, name in ((np.float64, "dsyrk"), (np.float32, "ssyrk"))
}


class Gram:
    def __init__(self, columns: int) -> None:
        self._kind = np.float32 if columns > SINGLE_PRECISION_FROM else np.float64
        self._sum, self._one = np.zeros((columns, columns), self._kind), np.ones(1, self._kind)

    def add(self, block: Array) -> None:
        if not block.size:
            return
        rows = np.ascontiguousarray(block, self._kind).reshape(len(block), len(self._sum))
        count, columns = (ctypes.byref(ctypes.c_int(size)) for size in rows.shape)
        one, source, target = (array.ctypes.data for array in (self._one, rows, self._sum))
        _SYRK[self._kind](b"U", b"N", columns, count, one, source, columns, one, target, columns)

    def upper_triangle(self, size: int) -> Array:
        """Of the first `size` columns."""
        return np.ascontiguousarray(self._sum[:size, :size].T, np.float64)
