"""A graph as machine code, through the LLVM that Numba brings along. Kernels call the result by its address.

Every routine has the signature (arguments, values, tangents, new tangents, room). It reads all arguments before it
writes any value, and likewise for tangents, so results may overwrite what they came from.
"""

from __future__ import annotations

import struct
from functools import lru_cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from freerun.engine.simd import LANES
from freerun.equations.derivatives import Linearised, Row
from freerun.equations.graph import Function, Node

_BLOCK = 300  # instructions. LLVM's time grows faster than the length of a block
_OPTIMISED_UP_TO = 15_000  # instructions. Beyond, its quick code generator saves seconds
_VECTOR = f"<{LANES} x double>"

_ARITHMETIC = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_COMPARISONS = {"less": "olt", "less_equal": "ole", "equal": "oeq"}
_CALLS = {
    "absolute": "llvm.fabs.f64", "floor": "llvm.floor.f64", "sqrt": "llvm.sqrt.f64", "exp": "llvm.exp.f64",
    "log": "llvm.log.f64", "sin": "llvm.sin.f64", "cos": "llvm.cos.f64", "arctan": "atan", "power": "llvm.pow.f64",
    "tanh": "quick_tanh",
}  # fmt: skip

# The C library's tanh takes several times as long as its exp. Near zero the quotient would lose digits.
_PRELUDE = (
    "".join(f"declare double @{name}(double)\n" for key, name in _CALLS.items() if key not in ("power", "tanh"))
    + """declare double @llvm.pow.f64(double, double)
define internal double @quick_tanh(double %x) nounwind {
  %size = call double @llvm.fabs.f64(double %x)
  %large = fcmp ogt double %size, 20.0
  br i1 %large, label %saturated, label %unsaturated
saturated:
  %positive = fcmp ogt double %x, 0.0
  br i1 %positive, label %upper, label %lower
upper:
  ret double 1.0
lower:
  ret double -1.0
unsaturated:
  %small = fcmp olt double %size, 0x3F50000000000000
  br i1 %small, label %series, label %quotient
series:
  %square = fmul double %x, %x
  %third = fmul double %square, 0x3FD5555555555555
  %factor = fsub double 1.0, %third
  %near = fmul double %x, %factor
  ret double %near
quotient:
  %twice = fadd double %x, %x
  %grown = call double @llvm.exp.f64(double %twice)
  %below = fsub double %grown, 1.0
  %above = fadd double %grown, 1.0
  %far = fdiv double %below, %above
  ret double %far
}
"""
)


class _Printer:
    """LLVM's assembly language. Text is many times quicker to make than llvmlite's objects."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def let(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        if len(self.lines) % _BLOCK == 0:
            self.block(f"b{len(self.lines)}")
        return name

    def block(self, label: str) -> None:
        self.lines += [f"br label %{label}", f"{label}:"]

    def _place(self, array: str, at: int) -> str:
        return self.let(f"getelementptr double, ptr {array}, i64 {at}")

    def load(self, array: str, at: int, kind: str = "double") -> str:
        return self.let(f"load {kind}, ptr {self._place(array, at)}, align 8")

    def store(self, value: str, array: str, at: int, kind: str = "double") -> None:
        place = self._place(array, at)
        self.lines.append(f"store {kind} {value}, ptr {place}, align 8")

    def compute(self, node: Node, operands: list[str]) -> str:
        operation, listed = node.operation, ", ".join(operands)
        if operation == "constant":
            return f"0x{struct.pack('>d', node.value).hex()}"
        if operation in _ARITHMETIC:
            return self.let(f"{_ARITHMETIC[operation]} contract arcp double {listed}")
        if operation in _COMPARISONS:
            return self.let(f"uitofp i1 {self.let(f'fcmp {_COMPARISONS[operation]} double {listed}')} to double")
        if operation == "negative":
            return self.let(f"fneg double {listed}")
        if operation == "where":
            holds = self.let(f"fcmp une double {operands[0]}, 0.0")
            return self.let(f"select i1 {holds}, double {operands[1]}, double {operands[2]}")
        return self.let(f"call double @{_CALLS[operation]}(double {', double '.join(operands)})")

    def values(self, function: Function, count: int) -> list[str]:
        """Computes all results, and writes the first `count`."""
        arguments = [
            self.load("%arguments", at) if at in function.read_arguments else "" for at in range(function.n_arguments)
        ]
        results = function.interpret(arguments, self.compute)
        for at, result in enumerate(results[:count]):
            self.store(result, "%values", at)
        return results

    def tangents(self, linear: Linearised, results: list[str], width: int) -> None:
        """Direct slopes go to fixed places in rows of the room, whose other places stay zero. Then a loop takes the
        columns a vector at a time."""
        places = {row: at * width for at, row in enumerate(dict.fromkeys(row for row in linear.rows if row.direct))}
        for row, place in places.items():
            for slope, column in row.direct:
                self.store(results[slope], "%room", place + column)
        self.block("before")
        self.block("columns")
        self.lines.append("%column = phi i64 [0, %before], [%next, %after]")
        old, new, room = (
            self.let(f"getelementptr double, ptr %{name}, i64 %column") for name in ("old", "new", "room")
        )
        known = [self.load(old, state * width, _VECTOR) for state in range(linear.n_states)]
        for row in linear.rows:
            known.append(self._row(row, results, known, self.load(room, places[row], _VECTOR) if row.direct else None))
        for at, tangent in enumerate(known[len(known) - linear.n_tangents :]):
            self.store(tangent, new, at * width, _VECTOR)
        self.block("after")
        self.lines += [f"%next = add i64 %column, {LANES}", f"%more = icmp slt i64 %next, {width}"]
        self.lines += ["br i1 %more, label %columns, label %end", "end:"]

    def _row(self, row: Row, results: list[str], known: list[str], total: str | None) -> str:
        for factor, source in row.terms:
            lone = self.let(f"insertelement {_VECTOR} undef, double {results[factor]}, i32 0")
            spread = self.let(f"shufflevector {_VECTOR} {lone}, {_VECTOR} undef, <{LANES} x i32> zeroinitializer")
            term = self.let(f"fmul contract {_VECTOR} {spread}, {known[source]}")
            total = self.let(f"fadd contract {_VECTOR} {total}, {term}") if total else term
        return total or "zeroinitializer"


class Routine:
    """Machine code, which lives as long as this object. Its room must hold `room_size` zeros at first."""

    def __init__(self, printer: _Printer, room_size: int = 0) -> None:
        head = "define void @routine(ptr %arguments, ptr %values, ptr %old, ptr %new, ptr %room) nounwind {"
        text = "\n".join([_PRELUDE, head, *printer.lines, "ret void", "}"])
        with global_compiler_lock:
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), _machine(len(printer.lines)))
            self._engine.finalize_object()
            self.address: int = self._engine.get_function_address("routine")
        self.room_size = room_size


def _machine(instructions: int) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        opt=1 if instructions <= _OPTIMISED_UP_TO else 0,
        jit=True,
    )


@lru_cache(maxsize=128)
def compiled(function: Function) -> Routine:
    printer = _Printer()
    printer.values(function, len(function.results))
    return Routine(printer)


@lru_cache(maxsize=128)
def compiled_with_tangents(linear: Linearised, width: int) -> Routine:
    """Tangents are rows of `width` numbers, a multiple of the vector's length."""
    printer = _Printer()
    printer.tangents(linear, printer.values(linear.function, linear.n_values), width)
    return Routine(printer, width * sum(bool(row.direct) for row in linear.rows))


def _call(typing: Any, routine: Any, arguments: Any, values: Any, old: Any, new: Any, room: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in given[1:]])
        builder.call(builder.inttoptr(given[0], kind.as_pointer()), given[1:])

    return types.void(types.int64, arguments, values, old, new, room), emit


call: Any = intrinsic(_call)  # in a kernel: the routine at an address, on five pointers
