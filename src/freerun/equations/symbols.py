"""Stand-ins for numbers that record, in a graph, what Python and NumPy do with them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from freerun.equations.graph import PRIMITIVES, Function, Graph, Node
from freerun.errors import OptionError

_LONGEST_PRODUCT = 8  # a whole power up to this is multiplied out, which is faster


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if not all(isinstance(operand, Symbol | float | int) for operand in operands):
            return _elementwise(name, operands[::-1] if reflected else operands)
        return UFUNCS[name](*(operands[::-1] if reflected else operands))

    return method


class Symbol:
    __slots__ = ("graph", "node")

    def __init__(self, graph: Graph, node: int) -> None:
        self.graph, self.node = graph, node

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", reflected=True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)
    __and__ = __rand__ = _operator("logical_and")
    __or__ = __ror__ = _operator("logical_or")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __neg__, __pos__, __abs__ = _operator("negative"), _operator("positive"), _operator("absolute")
    __invert__ = _operator("logical_not")

    def __bool__(self) -> NoReturn:
        raise OptionError(
            "an `if`, `and`, `or`, `min` or `max` cannot depend on a state, an input or a parameter, as the "
            "equations are read only once; use np.where(condition, a, b), & and |, np.minimum or np.maximum"
        )

    def __float__(self) -> NoReturn:
        raise OptionError(
            "a state, an input or a parameter went to a function that needs a plain number, and cannot be traced; "
            "use NumPy's functions (np.sin, not math.sin), and lists in the place of arrays of floats"
        )

    __int__ = __index__ = __float__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            raise OptionError(f"np.{ufunc.__name__} cannot be traced in this form; write a = a + b, not a += b")
        return _elementwise(ufunc.__name__, operands)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return _FUNCTIONS.get(function.__name__, function.__wrapped__)(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        """On an array of objects, NumPy calls each element's method of the function's name."""
        if name not in UFUNCS:
            raise AttributeError(f"a state, an input or a parameter is a single number, with no attribute {name!r}")
        return partial(UFUNCS[name], self)


def _elementwise(name: str, operands: Sequence[Any]) -> Any:
    if name not in UFUNCS:
        raise OptionError(
            f"the function {name} cannot be traced; write it with arithmetic, np.exp, np.interp and so on"
        )
    return _broadcast(UFUNCS[name], *operands)


def _broadcast(function: Callable[..., Any], *operands: Any) -> Any:
    with np.errstate(all="ignore"):
        return np.frompyfunc(function, len(operands), 1)(*(np.array(each, dtype=object) for each in operands))


def node_of(graph: Graph, value: Any) -> int:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, Symbol):
        if value.graph is not graph:
            raise OptionError("the equations kept a value from an earlier call; they must depend on x, u and p alone")
        return value.node
    if not isinstance(value, float | Real | np.bool_):
        raise OptionError(f"expected a single number or expression, got {type(value).__name__}")
    return graph.constant(float(value))


def primitive(operation: str, *operands: Any) -> Any:
    """A symbol if any operand is one, and otherwise a number."""
    for operand in operands:
        if isinstance(operand, Symbol):
            graph = operand.graph
            return Symbol(graph, graph.apply(operation, *[node_of(graph, each) for each in operands]))
    return 1.0 * PRIMITIVES[operation](*operands)


where = partial(primitive, "where")


def _is(value: Any, number: float) -> bool:
    return not isinstance(value, Symbol) and value == number


def maximum(a: Any, b: Any) -> Any:
    """NaN in `a` stays NaN, and on a tie the slope is that of `a`."""
    if not isinstance(a, Symbol):
        a, b = b, a
    return a if _is(b, -np.inf) else where(a < b, b, a)


def minimum(a: Any, b: Any) -> Any:
    if not isinstance(a, Symbol):
        a, b = b, a
    return a if _is(b, np.inf) else where(a > b, b, a)


def clip(a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    return minimum(maximum(a, -np.inf if a_min is None else a_min), np.inf if a_max is None else a_max)


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, Symbol):
        return primitive("power", base, exponent)
    if exponent == 0.5:
        return primitive("sqrt", base)
    if not float(exponent).is_integer() or abs(exponent) > _LONGEST_PRODUCT:
        return primitive("power", base, exponent)
    product = reduce(UFUNCS["multiply"], [base] * abs(int(exponent)), 1.0)
    return product if exponent >= 0 else 1.0 / product


def _arctan2(y: Any, x: Any) -> Any:
    across, along = np.arctan(x / y), np.arctan(y / x)
    steep = where(y < 0, -np.pi / 2 - across, np.pi / 2 - across)
    flat = where(x < 0, where(y < 0, along - np.pi, along + np.pi), along)
    return where(abs(y) > abs(x), steep, where(x == 0, 0.0, flat))


def _interp(x: Any, xp: Sequence[Any], fp: Sequence[Any], left: Any = None, right: Any = None) -> Any:
    if len(xp) != len(fp) or not len(xp):
        raise OptionError(f"np.interp needs as many values as points, got {len(fp)} and {len(xp)}")
    if not any(isinstance(point, Symbol) for point in xp) and (np.diff(xp) < 0).any():
        raise OptionError("np.interp needs its points in ascending order")
    value = where(x <= xp[-1], fp[-1], fp[-1] if right is None else right)
    for at in reversed(range(len(xp) - 1)):
        if not _is(width := xp[at + 1] - xp[at], 0):
            value = where(x < xp[at + 1], fp[at] + (x - xp[at]) * ((fp[at + 1] - fp[at]) / width), value)
    return where(x < xp[0], fp[0] if left is None else left, value)


def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0.0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return default


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "where": partial(_broadcast, where),
    "clip": lambda a, a_min=None, a_max=None, **limits: _broadcast(
        clip, a, limits.get("min", a_min), limits.get("max", a_max)
    ),
    "interp": _interp,
    "select": _select,
    "polyval": lambda p, x: reduce(lambda total, coefficient: total * x + coefficient, p, 0.0),
}

UFUNCS: dict[str, Callable[..., Any]] = {name: partial(primitive, name) for name in PRIMITIVES} | {
    "power": _power,
    "float_power": _power,
    "maximum": maximum,
    "fmax": maximum,
    "minimum": minimum,
    "fmin": minimum,
    "arctan2": _arctan2,
    "positive": lambda a: a,
    "conjugate": lambda a: a,
    "fabs": abs,
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1.0 / a,
    "sign": lambda a: (a > 0) - (a < 0),
    "copysign": lambda a, b: where(b < 0, -abs(a), abs(a)),
    "heaviside": lambda a, at_zero: at_zero + (1.0 - at_zero) * (a > 0) - at_zero * (a < 0),
    "greater": lambda a, b: primitive("less", b, a),
    "greater_equal": lambda a, b: primitive("less_equal", b, a),
    "not_equal": lambda a, b: 1.0 - primitive("equal", a, b),
    "logical_and": lambda a, b: where(a, b != 0, 0.0),
    "logical_or": lambda a, b: where(a, 1.0, b != 0),
    "logical_not": lambda a: a == 0,
    "ceil": lambda a: -np.floor(-a),
    "floor_divide": lambda a, b: np.floor(a / b),
    "remainder": lambda a, b: a - b * np.floor(a / b),
    "cbrt": lambda a: where(a < 0, -((-a) ** (1 / 3)), a ** (1 / 3)),
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "exp2": lambda a: np.exp(a * np.log(2)),
    "expm1": lambda a: np.exp(a) - 1.0,
    "log2": lambda a: np.log(a) / np.log(2),
    "log10": lambda a: np.log(a) / np.log(10),
    "log1p": lambda a: np.log(1.0 + a),
    "logaddexp": lambda a, b: where(a < b, b + np.log1p(np.exp(a - b)), a + np.log1p(np.exp(b - a))),
    "expit": lambda a: 0.5 + 0.5 * np.tanh(0.5 * a),
    "tan": lambda a: np.sin(a) / np.cos(a),
    "arcsin": lambda a: _arctan2(a, np.sqrt(1.0 - a * a)),
    "arccos": lambda a: _arctan2(np.sqrt(1.0 - a * a), a),
    "sinh": lambda a: 0.5 * (np.exp(a) - np.exp(-a)),
    "cosh": lambda a: 0.5 * (np.exp(a) + np.exp(-a)),
    "arcsinh": lambda a: where(a < 0, -np.log(np.hypot(a, 1.0) - a), np.log(np.hypot(a, 1.0) + a)),
    "arccosh": lambda a: np.log(a + np.sqrt(a * a - 1.0)),
    "arctanh": lambda a: 0.5 * np.log((1.0 + a) / (1.0 - a)),
    "deg2rad": lambda a: a * (np.pi / 180),
    "radians": lambda a: a * (np.pi / 180),
    "rad2deg": lambda a: a * (180 / np.pi),
    "degrees": lambda a: a * (180 / np.pi),
}


Expansion = Callable[[str, int, list[Symbol]], Any]


class Sketch:
    """A function in the making: it hands out symbols for the arguments, and then takes the results."""

    def __init__(self, most_nodes: float = np.inf) -> None:
        self.graph, self.n_arguments = Graph(most_nodes), 0

    def arguments(self, count: int) -> list[Symbol]:
        """The next ones."""
        first, self.n_arguments = self.n_arguments, self.n_arguments + count
        return [Symbol(self.graph, self.graph.add(Node("argument", (), at))) for at in range(first, self.n_arguments)]

    def nodes(self, values: Iterable[Any]) -> list[int]:
        return [node_of(self.graph, value) for value in values]

    def numbered(self, kind: str, number: int, inputs: Iterable[Any]) -> Symbol:
        """A "network" or a "switch", left as one node."""
        return Symbol(self.graph, self.graph.add(Node(kind, tuple(self.nodes(inputs)), number)))

    def call(self, function: Function, arguments: Sequence[Any], expand: Expansion | None = None) -> list[Symbol]:
        """The results of another function. `expand` gives the value of a numbered node, which otherwise stays one."""
        graph, expand = self.graph, expand or self.numbered

        def compute(node: Node, operands: list[int]) -> int:
            if node.operation in PRIMITIVES:
                return graph.apply(node.operation, *operands)
            if node.operation == "constant":
                return graph.add(node)
            return node_of(graph, expand(node.operation, int(node.value), [Symbol(graph, each) for each in operands]))

        return [Symbol(graph, node) for node in function.interpret(self.nodes(arguments), compute)]

    def function(self, results: Iterable[Any]) -> Function:
        return self.graph.function(self.n_arguments, self.nodes(results))
