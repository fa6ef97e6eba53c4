"""One of a model's functions as an ONNX graph, on vectors with a leading batch axis."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from freerun.data.record import Array
from freerun.engine.wiring import Activation
from freerun.extras import require
from freerun.interop.common import check_single, identifier
from freerun.models.lowering import routine
from freerun.models.model import Model
from freerun.models.operations import Pick, Term

_OPSET, _IR_VERSION = 13, 7  # old enough for MATLAB and for embedded converters


class _Tensor(NamedTuple):
    name: str
    size: int


class _Graph:
    """`Operations` that add nodes."""

    def __init__(self, onnx: Any, dtype: type) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._onnx, self._dtype = onnx, dtype

    def _constant(self, values: Any, dtype: type | None = None) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(self._onnx.numpy_helper.from_array(np.array(values, dtype or self._dtype), name))
        return name

    def _node(self, kind: str, name: str, size: int, *inputs: str, **attributes: Any) -> _Tensor:
        result = _Tensor(f"{name}_{len(self.nodes)}", size)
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
