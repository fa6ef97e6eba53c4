"""Named tuples of numbers and arrays, handed to a kernel as one table of values and addresses.

Numba takes about 50 ns to unbox an array, and the controller has fifty. Python keeps each tuple, and so its
arrays; a kernel reads the same tuple from the table, with a pointer in the place of each array.
"""

from collections.abc import Sequence
from typing import Annotated, Any, get_type_hints

import numpy as np
from numba import types
from numba.extending import intrinsic

from freerun.arrays import Indices

Doubles = Annotated[Any, "float64"]
Integers = Annotated[Any, "int64"]

_COMPILED_TYPES = {
    int: types.int64,
    float: types.float64,
    Doubles: types.CPointer(types.float64),
    Integers: types.CPointer(types.int64),
}


def _kinds(cls: type) -> list[Any]:
    return list(get_type_hints(cls, include_extras=True).values())


def table(records: Sequence[Any]) -> Indices:
    """The tuples end to end, eight bytes to a field. It is valid for as long as their arrays live."""
    cells = []
    for record in records:
        for name, kind, value in zip(record._fields, _kinds(type(record)), record, strict=True):
            if kind is int:
                cells.append(int(value))
            elif kind is float:
                cells.append(int(np.float64(value).view(np.int64)))
            elif value.dtype == kind.__metadata__[0] and value.flags.c_contiguous:
                cells.append(value.ctypes.data)
            else:
                raise TypeError(f"{name} must be a contiguous array of {kind.__metadata__[0]}")
    return np.array(cells, dtype=np.int64)


def reader(cls: type) -> Any:
    """A function for kernels, `read(cells, number)`, that gives one of a row of such tuples in a table."""
    compiled = types.NamedTuple([_COMPILED_TYPES[kind] for kind in _kinds(cls)], cls)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        records = builder.bitcast(values[0], context.get_value_type(compiled).as_pointer())
        return builder.load(builder.gep(records, [values[1]]))

    return intrinsic(lambda typing, cells, number: (compiled(cells, types.int64), emit))
