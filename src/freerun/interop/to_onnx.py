"""One of a model's functions as an ONNX graph, on vectors with a leading batch axis."""

import itertools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from freerun.arrays import Array
from freerun.engine.wiring import Activation
from freerun.equations.graph import Function, Node
from freerun.extras import require
from freerun.interop.common import check_single, identifier
from freerun.models.lowering import routine
from freerun.models.model import Model
from freerun.models.operations import Pick, Term

_OPSET, _IR_VERSION = 13, 7  # old enough for MATLAB and for embedded converters
_KINDS = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow", "negative": "Neg",
    "absolute": "Abs", "floor": "Floor", "sqrt": "Sqrt", "exp": "Exp", "log": "Log", "sin": "Sin", "tanh": "Tanh",
}  # fmt: skip
_COMPARISONS = {"less": "Less", "less_equal": "LessOrEqual", "equal": "Equal"}


class _Tensor(NamedTuple):
    name: str
    size: int


class _Graph:
    """`Operations` that add nodes."""

    def __init__(self, onnx: Any, dtype: type) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._onnx, self._dtype, self._numbers = onnx, dtype, itertools.count()
        self._element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _constant(self, values: Any, dtype: type | None = None) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(self._onnx.numpy_helper.from_array(np.array(values, dtype or self._dtype), name))
        return name

    def _node(self, kind: str, name: str, size: int, *inputs: str, **attributes: Any) -> _Tensor:
        result = _Tensor(f"{name}_{next(self._numbers)}", size)
        self.nodes.append(self._onnx.helper.make_node(kind, inputs, [result.name], **attributes))
        return result

    def select(self, name: str, picks: Sequence[Pick]) -> _Tensor:
        sources = list(dict.fromkeys(pick[0] for pick in picks if pick))
        *starts, size = np.cumsum([0, *(source.size for source in sources)]).tolist()
        start = dict(zip(sources, starts, strict=True))
        indices = [start[pick[0]] + pick[1] if pick else size for pick in picks]
        pool = sources[0]
        if len(sources) > 1:
            pool = self._node("Concat", name, size, *(source.name for source in sources), axis=1)
        if None in picks:
            pool = self._node("Pad", name, size + 1, pool.name, self._constant([0, 0, 0, 1], np.int64))
        if indices == list(range(pool.size)):
            return pool
        return self._node("Gather", name, len(picks), pool.name, self._constant(indices, np.int64), axis=1)

    def affine(self, name: str, bias: Array, terms: Sequence[Term]) -> _Tensor:
        total = _Tensor(self._constant(bias), len(bias))
        for matrix, vector in terms:
            total = self._node("Gemm", name, len(bias), vector.name, self._constant(matrix.T), total.name)
        return total

    def add(self, name: str, left: _Tensor, right: _Tensor, sign: int) -> _Tensor:
        return self._node("Add" if sign > 0 else "Sub", name, left.size, left.name, right.name)

    def fill(self, name: str, values: _Tensor, fallback: _Tensor | None) -> _Tensor:
        present = self._node("Equal", name, values.size, values.name, values.name)
        other = fallback.name if fallback else self._constant(0.0)
        return self._node("Where", name, values.size, present.name, values.name, other)

    def normalise(self, name: str, values: _Tensor, offset: Array, scale: Array) -> _Tensor:
        centred = self._node("Sub", name, values.size, values.name, self._constant(offset))
        return self._node("Div", name, values.size, centred.name, self._constant(scale))

    def layer(self, name: str, bias: Array, term: Term, activation: Activation) -> _Tensor:
        sums = self.affine(name, bias, [term])
        return self._node("Tanh" if activation == "tanh" else "Sigmoid", activation, sums.size, sums.name)

    def clip(self, values: _Tensor, lower: Array, upper: Array) -> _Tensor:
        for kind, limit in (("Max", lower), ("Min", upper)):
            if np.isfinite(limit).any():
                values = self._node(kind, "limited", values.size, values.name, self._constant(limit))
        return values

    def count(self, name: str, counts: _Tensor, measured: _Tensor | None, most: int) -> _Tensor:
        whole = self._node("Round", name, counts.size, counts.name)
        if measured:
            present = self._node("Equal", name, counts.size, measured.name, measured.name)
            more = self._node("Add", name, counts.size, whole.name, self._constant(1.0))
            whole = self._node("Where", name, counts.size, present.name, more.name, whole.name)
        return self.clip(whole, np.zeros(1), np.full(1, most))

    def scheduled(self, name: str, gains: Array, count: _Tensor, value: _Tensor) -> _Tensor:
        size = gains.shape[1]
        whole = self._node("Cast", name, 1, count.name, to=self._onnx.TensorProto.INT64)
        gain = self._node("GatherND", name, size, self._constant(gains), whole.name)
        return self._node("Mul", name, size, gain.name, value.name)

    def _zeros(self, like: _Tensor) -> _Tensor:
        """One column of them, as long as the batch."""
        padded = self._node("Pad", "zeros", like.size + 1, like.name, self._constant([0, 0, 0, 1], np.int64))
        return self.select("zeros", [(padded, like.size)])

    def table(self, name: str, values: Array, like: _Tensor) -> _Tensor:
        return self._node("Add", name, len(values), self._zeros(like).name, self._constant(values))

    def product(self, name: str, left: _Tensor, right: _Tensor, inner: int) -> _Tensor:
        def shaped(tensor: _Tensor, *shape: int) -> _Tensor:
            return self._node("Reshape", name, tensor.size, tensor.name, self._constant([0, *shape], np.int64))

        rows, columns = left.size // inner, right.size // inner
        factors = shaped(left, rows, inner).name, shaped(right, inner, columns).name
        return shaped(self._node("MatMul", name, rows * columns, *factors), rows * columns)

    def evaluate(self, name: str, function: Function, arguments: _Tensor, repeats: int = 1) -> _Tensor:
        zeros, size = self._zeros(arguments), len(function.results)
        given = self._columns(arguments, function)
        if repeats == 1:
            return self._results(name, function, given, zeros)
        helper, kinds = self._onnx.helper, self._onnx.TensorProto
        first, outer, self.nodes = self.select(name, [(arguments, at) for at in range(size)]), self.nodes, []
        moving = _Tensor(f"{first.name}_moving", size)
        moved = self._results(name, function, [*self._columns(moving, function), *given[size:]], zeros)
        again = self._node("Identity", name, 1, f"{moving.name}_again")
        scalars = (f"{moving.name}_count", kinds.INT64), (f"{moving.name}_again", kinds.BOOL), (again.name, kinds.BOOL)
        count, going, goes_on = (helper.make_tensor_value_info(*scalar, []) for scalar in scalars)
        before, after = (helper.make_tensor_value_info(t.name, self._element, ["batch", size]) for t in (moving, moved))
        body, self.nodes = helper.make_graph(self.nodes, name, [count, going, before], [goes_on, after]), outer
        limits = self._constant(repeats, np.int64), self._constant(True, np.bool_)
        return self._node("Loop", name, size, *limits, first.name, body=body)

    def _columns(self, vector: _Tensor, function: Function) -> list[str]:
        read = function.read_arguments
        return [self.select("argument", [(vector, at)]).name if at in read else "" for at in range(vector.size)]

    def _results(self, name: str, function: Function, arguments: list[str], zeros: _Tensor) -> _Tensor:
        results = function.interpret(arguments, self._computed)
        for at, result in enumerate(function.results):
            if function.nodes[result].operation == "constant":  # it has no batch axis
                results[at] = self._scalar("Add", zeros.name, results[at])
        return self._node("Concat", name, len(results), *results, axis=1)

    def _scalar(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self._node(kind, kind.lower(), 1, *inputs, **attributes).name

    def _computed(self, node: Node, operands: list[str]) -> str:
        operation = node.operation
        if operation == "constant":
            return self._constant(node.value)
        if operation in _COMPARISONS:
            return self._scalar("Cast", self._scalar(_COMPARISONS[operation], *operands), to=self._element)
        if operation == "where":
            fails = self._scalar("Equal", operands[0], self._constant(0.0))
            return self._scalar("Where", fails, operands[2], operands[1])
        if operation == "cos":
            return self._cosine(operands[0])
        return self._arctan(operands[0]) if operation == "arctan" else self._scalar(_KINDS[operation], *operands)

    def _cosine(self, x: str) -> str:
        """ONNX Runtime has no cosine in double precision."""
        return self._scalar("Sin", self._scalar("Add", x, self._constant(np.pi / 2)))

    def _arctan(self, x: str) -> str:
        """Nor an arctangent. To that of single precision, this adds the tangent of what it misses by."""
        single = self._scalar("Atan", self._scalar("Cast", x, to=self._onnx.TensorProto.FLOAT))
        rough = self._scalar("Cast", single, to=self._element)
        sine, cosine = self._scalar("Sin", rough), self._cosine(rough)
        across = self._scalar("Sub", self._scalar("Mul", x, cosine), sine)
        along = self._scalar("Add", self._scalar("Mul", x, sine), cosine)
        return self._scalar("Add", rough, self._scalar("Div", across, along))


def onnx_graph(model: Model, stem: str, single: bool, function: str) -> bytes:
    onnx = require("onnx", "export to ONNX")
    if single:
        check_single(model)
    helper, dtype = onnx.helper, np.float32 if single else np.float64
    trace, arguments, results = routine(model, function)
    graph = _Graph(onnx, dtype)
    values = trace(graph, model, *(_Tensor(*argument) for argument in arguments.items()))
    for value, name in zip(values, results, strict=True):
        graph.nodes.append(helper.make_node("Identity", [value.name], [name]))
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    inputs, outputs = (
        [helper.make_tensor_value_info(name, element, ["batch", size]) for name, size in sizes.items()]
        for sizes in (arguments, results)
    )
    content = helper.make_model(
        helper.make_graph(graph.nodes, identifier(stem), inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="freerun",
    )
    facts = {key: getattr(model, key) for key in ("input_names", "output_names", "dt", "warmup")}
    helper.set_model_props(content, {key: json.dumps(value) for key, value in facts.items()})
    return content.SerializeToString()
