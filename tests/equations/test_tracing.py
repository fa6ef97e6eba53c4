import math

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import freerun as fr
from freerun.equations.derivatives import jacobian, on_jets
from freerun.equations.symbols import UFUNCS, Sketch
from freerun.errors import OptionError


def _ufunc(name):
    function = getattr(np, name, None) or getattr(scipy.special, name)
    return lambda *operands: function(*operands[: function.nin])


FORMULAS = {name: _ufunc(name) for name in UFUNCS if name != "where"} | {
    "operators": lambda a, b: (2 - a) * (b / 3) + 1 / a - (-b) ** 3 + 2**a + abs(b) ** 0.5 + a**-2 + a % 0.3,
    "logic": lambda a, b: np.where(((a > 0) & (b <= 0.5)) | ~(a != b), a, b * b),
    "clip": lambda a, b: np.clip(a, -0.5, None) + np.clip(a, b, 3) + np.clip(b, 0, np.inf),
    "interp": lambda a, b: (
        np.interp(a, [-1, 0, 0.5, 1], [3, b, 1, 2]) + np.interp(b, np.arange(3.0), [1, 5, 2], right=7)
    ),
    "arrays": lambda a, b: (np.array([[1.0, 2], [3, 4]]) @ np.sin(np.array([a, b])) * a + np.ones(2) * b).sum(),
    "polyval": lambda a, b: np.polyval([1.5, b, -2], a) + np.sum([a, b]) + np.dot([1, 2], [a, b]),
    "numpy scalars": lambda a, b: np.float64(2) * a + np.int64(3) / b + np.float32(0.5) ** a,
}


@pytest.mark.parametrize("name", FORMULAS)
@settings(max_examples=5, derandomize=True, deadline=None)
@given(seed=st.integers(0, 1000))
def test_values_and_slopes_are_those_of_numpy(name, seed):
    formula, point, sketch = FORMULAS[name], np.random.default_rng(seed).uniform(-1.5, 1.5, 2), Sketch()
    symbols = sketch.arguments(2)
    result = formula(*symbols)
    value, *slopes = sketch.function([result, *jacobian(sketch, [result], symbols)[0]])(point)
    with np.errstate(all="ignore"):
        expected = 1.0 * formula(*point)
        differences = [(1.0 * formula(*point + step) - formula(*point - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(value, expected, rtol=1e-10, atol=1e-14)
    if np.isfinite(differences).all():
        np.testing.assert_allclose(slopes, differences, rtol=1e-5, atol=1e-7)
        jet = on_jets(sketch.function([result]), np.column_stack([point, np.eye(2)]))
        np.testing.assert_allclose(jet[0], [value, *slopes], rtol=1e-10, atol=1e-14)


def test_nan_in_an_unused_branch_does_not_reach_the_slope():
    sketch = Sketch()
    (a,) = sketch.arguments(1)
    assert sketch.function(jacobian(sketch, [np.where(a > 0, np.log(a), 2 * a)], [a])[0])([0.0]) == [2.0]


def _huge(x, u, p):
    total = x.a
    for step in range(10**7):
        total = np.sin(total) + step
    return {"a": total * p.k}


@pytest.mark.parametrize(
    ("equations", "message"),
    [
        (lambda x, u, p: {"a": p.k if x.a > 0 else 0}, r"line \d+.*np\.where"),
        (lambda x, u, p: {"a": max(x.a, 0) * p.k}, "np.maximum"),
        (lambda x, u, p: {"a": math.sin(x.a) * p.k}, "np.sin, not math.sin"),
        (lambda x, u, p: {"a": scipy.special.gamma(x.a) * p.k}, "gamma cannot be traced"),
        (lambda x, u, p: {"a": np.linalg.det(np.array([[x.a, 1], [p.k, 2]]))}, "cannot be traced"),
        (lambda x, u, p: {"a": x.b * p.k}, "unknown state 'b'; the states are 'a'"),
        (lambda x, u, p: {"a": u.volts * p.k}, "unknown input 'volts'; the inputs are 'u'"),
        (lambda x, u, p: {"a": p.j}, "unknown parameter 'j'"),
        (lambda x, u, p: {"a": x[0] * p.k}, "by name"),
        (lambda x, u, p: {"a": -x.a}, "'k' is unused"),
        (lambda x, u, p: {}, "derivative of 'a' is missing"),
        (lambda x, u, p: {"a": p.k, "b": 0}, "derivative for 'b'"),
        (lambda x, u, p: [p.k], "must return a dict"),
        (lambda x, u, p: {"a": [p.k, 1]}, "equation for 'a'.*single number"),
        (lambda x, u, p: {"a": p.k * np.nan}, "equation for 'a'.*NaN"),
        (_huge, "too large"),
    ],
)
def test_errors_name_the_cause(equations, message):
    with pytest.raises(OptionError, match=message):
        fr.Model.from_equations(fr.ODE(equations, ["a"], {"k": 1.0}), 0.1, ["u"])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fr.Parameter(-1, lower=0), "outside its bounds"),
        (lambda: fr.State(lower=1, upper=1), "must be below"),
        (lambda: fr.Parameter(1, fixed=True, per_experiment=True), "both"),
        (lambda: fr.ODE(print, "ab"), "list of names"),
        (lambda: fr.ODE(print, ["a", "a"]), "names that differ"),
        (lambda: fr.ODE(print, ["a"], {"k": "1"}), "'k'.*finite number"),
        (lambda: fr.ODE(print, ["a"], hold="spline"), "hold must be"),
        (lambda: fr.ODE(print, ["a"], delay=0.5), "in samples"),
        (
            lambda: fr.Model.from_equations(fr.ODE(lambda x, u, p: {"a": 2 * p.n}, ["a"], {"n": fr.Network()}), 1),
            "call it",
        ),
        (lambda: fr.Model.from_equations(fr.ODE(print, ["a"]), None), "sample time"),
    ],
)
def test_bad_declarations_are_refused(build, message):
    with pytest.raises(OptionError, match=message):
        build()
