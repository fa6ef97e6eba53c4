"""Dense linear algebra on rows that are padded to whole vectors.

At the controller's sizes a call to BLAS costs more than the arithmetic. A symmetric matrix is factorised as
U' U with U = diag(1 / roots) (I + W): `upper` holds W, which is zero on and below its diagonal.
"""

from freerun.engine.network import Pointer
from freerun.engine.simd import LANES, ahead, first, load, splat, store, total
from freerun.jit import inlined

STRIP = 4 * LANES  # columns that a sum of rows keeps in registers


@inlined
def copy(target: Pointer, source: Pointer, width: int) -> None:
    at = 0
    while at < width:
        store(target, at, load(source, at))
        at += LANES


@inlined
def add_scaled(target: Pointer, factor: float, source: Pointer, width: int) -> None:
    at = 0
    while at < width:
        store(target, at, load(target, at) + splat(factor) * load(source, at))
        at += LANES


@inlined
def dot(left: Pointer, right: Pointer, count: int) -> float:
    """Of exactly `count` elements, whatever follows them."""
    sums, at = splat(0.0), 0
    while at + LANES <= count:
        sums = sums + load(left, at) * load(right, at)
        at += LANES
    if at < count:
        sums = sums + first(load(left, at) * load(right, at), count - at)
    return total(sums)


@inlined
def add_rows(target: Pointer, factors: Pointer, rows: Pointer, count: int, stride: int, width: int) -> None:
    """target += factors @ rows, for `count` rows that lie `stride` apart."""
    at = 0
    while at + STRIP <= width:
        a, b = load(target, at), load(target, at + LANES)
        c, d = load(target, at + 2 * LANES), load(target, at + 3 * LANES)
        number = 0
        while number < count:
            row, factor = ahead(rows, number * stride + at), splat(factors[number])
            a, b = a + factor * load(row, 0), b + factor * load(row, LANES)
            c, d = c + factor * load(row, 2 * LANES), d + factor * load(row, 3 * LANES)
            number += 1
        store(target, at, a)
        store(target, at + LANES, b)
        store(target, at + 2 * LANES, c)
        store(target, at + 3 * LANES, d)
        at += STRIP
    while at < width:
        a, number = load(target, at), 0
        while number < count:
            a = a + splat(factors[number]) * load(rows, number * stride + at)
            number += 1
        store(target, at, a)
        at += LANES


@inlined
def solve_lower(upper: Pointer, roots: Pointer, x: Pointer, size: int, width: int) -> None:
    """x becomes the solution of U' x = x."""
    for row in range(size):
        if x[row] != 0.0:  # a bound's row starts with zeros
            start = (row + 1) & -LANES
            add_scaled(ahead(x, start), -x[row], ahead(upper, row * width + start), width - start)
    for at in range(0, width, LANES):
        store(x, at, load(x, at) * load(roots, at))


@inlined
def solve_upper(upper: Pointer, roots: Pointer, x: Pointer, size: int, width: int) -> None:
    """x becomes the solution of U x = x."""
    for row in range(size - 1, -1, -1):
        start = (row + 1) & -LANES
        x[row] = x[row] * roots[row] - dot(ahead(upper, row * width + start), ahead(x, start), width - start)
