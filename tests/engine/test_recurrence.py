from itertools import pairwise

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_models import KINDS, random_model, random_record

import freerun as fr
from freerun.engine.segments import Segments

pytestmark = pytest.mark.filterwarnings("ignore::freerun.LimitWarning")


def lags(least):
    return st.lists(st.integers(least, 9), max_size=4, unique=True).map(sorted)


LAYERS = st.lists(st.tuples(st.integers(1, 19), st.sampled_from(["tanh", "logistic"])), max_size=3)


@given(lags(1), lags(0), LAYERS, st.integers(0, 3), st.integers(1, 3), st.integers(0, 10**6))
def test_both_forms_follow_the_equations(y_lags, u_lags, hidden, n_inputs, n_outputs, seed):
    random = np.random.default_rng(seed)
    widths, activations = [w for w, _ in hidden], [name for _, name in hidden]
    sizes = [len(y_lags) * n_outputs + len(u_lags) * n_inputs, *widths, n_outputs]
    layers = [
        (random.uniform(-0.9, 0.9, (units, fan_in)) / max(fan_in, 1), random.normal(size=units))
        for fan_in, units in pairwise(sizes)
    ]
    model = fr.Model.from_weights(fr.NARX(y_lags, u_lags, widths, activations), layers, n_inputs, n_outputs)
    u, y = random.normal(size=(200, n_inputs)), random.normal(size=(200, n_outputs))
    y[10:][random.random(y[10:].shape) < 0.2] = np.nan
    for call, parallel in ((model.simulate, True), (model.predict, False)):
        expected = naive.narx(layers, activations, y_lags, u_lags, u, y, model.warmup, parallel)
        np.testing.assert_allclose(call(fr.Record(u, y)).y, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_every_wiring_follows_the_equations(kind):
    model = random_model(kind)
    record, scale = random_record(model, 180, missing=0.2), model.scaling[1, len(model.inputs) :]
    for response, measured_rows in ((model.simulate(record, 12), 12), (model.predict(record, 1, 12), 180)):
        expected = naive.model_outputs(model, record, measured_rows)
        np.testing.assert_allclose(response.y[12:] / scale, expected[12:] / scale, rtol=0, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("runs", [1, 8, 21])
def test_many_runs_equal_single_runs(kind, runs):
    model = random_model(kind)
    program, record = model.program, random_record(model, 400)
    starts, states = 7 * np.arange(runs), np.random.default_rng(0).normal(size=(runs, program.state_size))
    outputs, flags = program.run_many(record.u, starts, states, 150)
    for start, state, many, many_flags in zip(starts, states, outputs, flags, strict=True):
        single = program.run(record.u, record.y, Segments.free_run(start, start + 150), state[None])
        np.testing.assert_allclose(many, single.y[start : start + 150], rtol=0, atol=1e-12 * np.abs(many).max())
        np.testing.assert_array_equal(many_flags, single.flags[start : start + 150])


def test_threads_do_not_change_many_runs():
    model = random_model("narx")
    u, state = random_record(model, 3000).u, np.zeros((1, model.program.state_size))
    one, three = (model.program.run_many(u, np.arange(99), state, 2000, threads=n)[0] for n in (1, 3))
    np.testing.assert_array_equal(one, three)


def test_tanh_is_exact_to_rounding_at_every_scale():
    x = np.r_[0.0, np.geomspace(1e-300, 1e300, 4000), np.linspace(0, 25, 20_001)]
    x = np.r_[x, -x]
    model = fr.Model.from_weights(fr.NARX(0, [0], (1,)), [([[1.0]], [0.0]), ([[1.0]], [0.0])])
    np.testing.assert_allclose(model.simulate(fr.Record(x)).y[:, 0], np.tanh(x), rtol=3e-15, atol=0)


def test_kernels_are_never_handed_arrays_that_do_not_fit():
    program = random_model("narx").program
    u, state = np.zeros((10, 1)), np.zeros((1, program.state_size))
    with pytest.raises(IndexError):
        program.run(u, u, Segments.free_run(0, 11), state)
    with pytest.raises(IndexError):
        program.run_many(u, np.array([5]), state, 6)
