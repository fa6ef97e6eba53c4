"""The lowered operations as the statements and tables of one C function."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from freerun.arrays import Array
from freerun.engine.wiring import Activation
from freerun.equations.graph import Function, Node
from freerun.models.operations import Pick, Term

_LANES = 4  # layers are padded to whole groups of units, which compilers turn into vector code

_OPERATORS = {
    "add": "{} + {}", "subtract": "{} - {}", "multiply": "{} * {}", "divide": "{} / {}", "negative": "-{}",
    "less": "(real)({} < {})", "less_equal": "(real)({} <= {})", "equal": "(real)({} == {})",
    "where": "{} != 0 ? {} : {}",
}  # fmt: skip
_FUNCTIONS = {"absolute": "fabs", "arctan": "atan", "power": "pow"}  # the others have their C names


class Local(NamedTuple):
    name: str
    size: int


@dataclass
class _Run:
    """Neighbouring elements of a result that copy neighbours (stride 1) or one value (stride 0)."""

    start: int
    pick: Pick
    count: int = 1
    stride: int = 0

    def takes(self, pick: Pick) -> bool:
        if not pick or not self.pick:
            return pick is self.pick
        strides = (0, 1) if self.count == 1 else (self.stride,)
        return pick[0] == self.pick[0] and any(pick[1] == self.pick[1] + s * self.count for s in strides)


def _runs(picks: Sequence[Pick]) -> list[_Run]:
    runs: list[_Run] = []
    for at, pick in enumerate(picks):
        if runs and runs[-1].takes(pick):
            runs[-1].count, runs[-1].stride = runs[-1].count + 1, int(pick != runs[-1].pick)
        else:
            runs.append(_Run(at, pick))
    return runs


def literal(value: float, single: bool) -> str:
    if np.isnan(value):
        return "NAN"
    if np.isinf(value):
        return "-INFINITY" if value < 0 else "INFINITY"
    return f"{np.float32(value)!s}f" if single else repr(float(value))


def table(name: str, values: Array, single: bool) -> str:
    def braced(row: Array, indent: str) -> str:
        numbers = "{" + ", ".join(literal(value, single) for value in row) + "}"
        return textwrap.fill(numbers, 104, subsequent_indent=indent, break_on_hyphens=False)

    head = f"static const real {name}{''.join(f'[{size}]' for size in values.shape)} ="
    if values.ndim == 1:
        return head + (" " if len(values) < 3 else "\n    ") + braced(values, "     ") + ";"
    return head + " {\n" + "".join(f"    {braced(row, '     ')},\n" for row in values) + "};"


def _padded(values: Array) -> Array:
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % _LANES)])


def _blocks(weights: Array) -> list[tuple[slice, slice]]:
    """The rows and columns of blocks that hold every weight. It is one block unless most of the matrix is empty."""
    blocks: list[tuple[slice, slice]] = []
    for column in range(0, weights.shape[1], _LANES):
        used = np.flatnonzero(weights[:, column : column + _LANES].any(axis=1)).tolist() or [0]
        rows = slice(used[0], used[-1] + 1)
        first = blocks.pop()[1].start if blocks and blocks[-1][0] == rows else column
        blocks.append((rows, slice(first, column + _LANES)))
    if 2 * sum(weights[block].size for block in blocks) <= weights.size:
        return blocks
    return [(slice(0, len(weights)), slice(0, weights.shape[1]))]


class CFunction:
    """`Operations` that print. A result that is named after an argument is written into that argument."""

    def __init__(self, prefix: str, single: bool, **arguments: int) -> None:
        self.arguments = [Local(name, size) for name, size in arguments.items()]
        self.tables: list[str] = []
        self._prefix, self._single = prefix, single
        self._locals: list[str] = []
        self._statements: list[str] = []

    @property
    def body(self) -> str:
        text = "\n".join(self._statements)
        unused = [f"(void){name};" for name, _ in self.arguments if f"{name}[" not in text]
        return "\n".join([f"real {', '.join(self._locals)};", *unused, text])

    def _result(self, name: str, size: int, room: int = 0) -> Local:
        if name not in dict(self.arguments):
            self._locals.append(f"{name}[{room or size}]")
        return Local(name, size)

    def _table(self, name: str, values: Array) -> str:
        self.tables.append(table(f"{self._prefix}_{name}", values, self._single))
        return f"{self._prefix}_{name}"

    def _each(self, name: str, size: int, expression: str) -> Local:
        self._statements.append(f"for (int i = 0; i < {size}; i++) {name}[i] = {expression};")
        return self._result(name, size)

    def select(self, name: str, picks: Sequence[Pick]) -> Local:
        result = self._result(name, len(picks))
        in_place = any(pick and pick[0] == result for pick in picks)
        for run in _runs(picks)[:: -1 if in_place else 1]:  # from the end, each is read before it is lost
            target, source = f"{name}[{run.start}]", f"{run.pick[0].name}[{run.pick[1]}]" if run.pick else "0"
            if run.count == 1 and target != source:
                self._statements.append(f"{target} = {source};")
            elif run.count > 1 and not run.stride:
                self._statements.append(f"for (int i = 0; i < {run.count}; i++) {target[:-1]} + i] = {source};")
            elif target != source:
                self._statements.append(f"copy(&{target}, &{source}, {run.count});")
        return result

    def _accumulate(self, name: str, bias: Array, terms: Sequence[Term]) -> Local:
        """`affine` with the results side by side in the lanes of a vector."""
        room = len(_padded(bias))
        start = f"{self._table(f'{name}_bias', _padded(bias))}[i]" if bias.any() else "0"
        self._statements.append(f"for (int i = 0; i < {room}; i++) {name}[i] = {start};")
        for weights, source in terms[::-1]:  # the deepest path is ready last
            transposed = _padded(weights.T)
            for values, results in _blocks(transposed):
                block = transposed[values, results]
                label = f"{name}_on_{source.name}" + (f"_{results.start}" if results.start else "")
                arguments = (
                    f"&{name}[{results.start}], {self._table(label, block.ravel())}, &{source.name}[{values.start}]"
                )
                self._statements.append(f"accumulate({arguments}, {block.shape[0]}, {block.shape[1]});")
        return self._result(name, len(bias), room)

    def affine(self, name: str, bias: Array, terms: Sequence[Term]) -> Local:
        if len(bias) >= _LANES and name not in dict(self.arguments):  # an argument has no room for padding
            return self._accumulate(name, bias, terms)
        parts = [f"{self._table(f'{name}_bias', bias)}[i]"] if bias.any() else []
        for weights, source in terms[::-1]:  # the deepest path is ready last
            rows = self._table(f"{name}_on_{source.name}", weights)
            parts.append(f"dot({rows}[i], {source.name}, {source.size})")
        return self._each(name, len(bias), "\n    + ".join(parts))

    def add(self, name: str, left: Local, right: Local, sign: int) -> Local:
        return self._each(name, left.size, f"{left.name}[i] {'+' if sign > 0 else '-'} {right.name}[i]")

    def fill(self, name: str, values: Local, fallback: Local | None) -> Local:
        other = f"{fallback.name}[i]" if fallback else "0"
        return self._each(name, values.size, f"isnan({values.name}[i]) ? {other} : {values.name}[i]")

    def normalise(self, name: str, values: Local, offset: Array, scale: Array) -> Local:
        offsets, scales = self._table(f"{name}_offset", offset), self._table(f"{name}_scale", scale)
        return self._each(name, values.size, f"({values.name}[i] - {offsets}[i]) / {scales}[i]")

    def layer(self, name: str, bias: Array, term: Term, activation: Activation) -> Local:
        result = self._accumulate(name, bias, [term])
        self._statements.append(f"apply_{activation}({name}, {len(_padded(bias))});")
        return result

    def clip(self, values: Local, lower: Array, upper: Array) -> Local:
        limits = f"{self._table('lower', lower)}, {self._table('upper', upper)}"
        self._statements.append(f"const int status = clip({values.name}, {limits}, {values.size});")
        return values

    def count(self, name: str, counts: Local, measured: Local | None, most: int) -> Local:
        value = f"({counts.name}[i] + !isnan({measured.name}[i]))" if measured else f"{counts.name}[i]"
        return self._each(
            name, counts.size, f"{value} >= {most} ? {most} : {value} > 0 ? (real)(int)({value} + (real)0.5) : 0"
        )

    def scheduled(self, name: str, gains: Array, count: Local, value: Local) -> Local:
        rows = self._table(f"{name}_gains", gains)
        return self._each(name, gains.shape[1], f"{rows}[(int){count.name}[0]][i] * {value.name}[0]")

    def table(self, name: str, values: Array, like: Local) -> Local:
        return Local(self._table(name, values), len(values))

    def product(self, name: str, left: Local, right: Local, inner: int) -> Local:
        rows, columns = left.size // inner, right.size // inner
        self._statements.append(f"multiply({name}, {left.name}, {right.name}, {rows}, {inner}, {columns});")
        return self._result(name, rows * columns)

    def evaluate(self, name: str, function: Function, arguments: Local, repeats: int = 1) -> Local:
        lines: list[str] = []
        size = len(function.results)

        def compute(node: Node, operands: list[str]) -> str:
            if node.operation == "constant":
                number = literal(node.value, self._single)
                return f"({number})" if number.startswith("-") else number
            call = (
                f"{_FUNCTIONS.get(node.operation, node.operation)}{'f' if self._single else ''}({', '.join(operands)})"
            )
            return named(_OPERATORS[node.operation].format(*operands) if node.operation in _OPERATORS else call)

        def named(expression: str) -> str:
            lines.append(f"const real t{len(lines)} = {expression};")
            return f"t{len(lines) - 1}"

        given = [f"{arguments.name}[{at}]" for at in range(arguments.size)]
        if repeats > 1:
            self._each(name, size, f"{arguments.name}[i]")
            given[:size] = [named(f"{name}[{at}]") if at in function.read_arguments else "" for at in range(size)]
        results = function.interpret(given, compute)
        lines += [f"{name}[{at}] = {result};" for at, result in enumerate(results)]
        loop = f"for (int repeat = 0; repeat < {repeats}; repeat++) " if repeats > 1 else ""
        unread = "" if function.read_arguments else f"(void){arguments.name};\n"
        self._statements.append(unread + loop + "{\n" + textwrap.indent("\n".join(lines), "    ") + "\n}")
        return Local(name, size) if repeats > 1 else self._result(name, size)
