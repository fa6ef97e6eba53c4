import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_models import KINDS, model_of, random_model

from freerun import NARX, StateSpace
from freerun.engine.program import Network, Program
from freerun.engine.segments import Segments
from freerun.engine.sensitivity import Columns, jacobian_blocks

# A one-step stretch, a free run after a warm-up, and a free run from a given state.
SEGMENTS = Segments.of(first=[0, 15, 170], scored=[3, 22, 170], free=[20, 25, 170], end=[20, 170, 200])


def jacobian_gap(member, seed, block_rows=37, spoil=0.0):
    """The largest difference from central differences, by the parameters and the fed-back starting state."""
    wiring, random = member.wiring, np.random.default_rng(seed)
    u, y = random.normal(size=(200, wiring.n_inputs)), random.normal(size=(200, wiring.n_outputs))
    y[random.random(y.shape) < 0.2] = np.nan
    states, weights = 0.1 * random.normal(size=(3, len(wiring.state))), random.uniform(1, 2, wiring.n_outputs)
    fitted = np.r_[wiring.positions("output"), wiring.positions("state")]
    rows = np.r_[3:20, 22:200]

    def outputs(change):
        parameters, moved = member.parameters + change[: wiring.n_parameters], states.copy()
        moved[:, fitted] += change[wiring.n_parameters :]
        result = Program.of([Network(wiring, parameters, member.limits)]).run(u, y, SEGMENTS, moved)
        return (result.y[rows] * weights)[~np.isnan(y[rows])]

    columns = Columns(wiring.n_parameters, fitted, np.empty((0, 0)), weights)
    program = Program.of([Network(wiring, member.parameters + spoil, member.limits)])
    exact = np.vstack([b.copy() for b in jacobian_blocks(program, u, y, SEGMENTS, states, columns, block_rows)])
    numeric = np.column_stack([(outputs(h) - outputs(-h)) / 2e-7 for h in 1e-7 * np.eye(exact.shape[1])])
    return np.abs(exact - numeric).max() / np.abs(numeric).max()


@pytest.mark.parametrize("kind", KINDS)
def test_jacobians_match_finite_differences(kind):
    for member in random_model(kind).members:
        assert jacobian_gap(member, seed=1) < 1e-6


def lags(least):
    return st.lists(st.integers(least, 6), max_size=3)


@st.composite
def structures(draw):
    layers = draw(st.lists(st.tuples(st.integers(1, 11), st.sampled_from(["tanh", "logistic"])), max_size=3))
    common = {"hidden": [w for w, _ in layers], "activation": [name for _, name in layers]}
    common |= {"u_lags": draw(lags(0)), "bypass": draw(st.booleans())}
    if draw(st.booleans()):
        return StateSpace(draw(st.integers(1, 5)), **common)
    return NARX(draw(lags(1)), e_lags=draw(lags(1)), **common)


@given(structures(), st.integers(0, 2), st.integers(1, 3), st.integers(0, 10**6), st.integers(1, 600))
def test_jacobians_of_random_wirings(structure, n_inputs, n_outputs, seed, block_rows):
    (member,) = model_of([structure], n_inputs, n_outputs, seed).members
    assert jacobian_gap(member, seed, block_rows) < 1e-6


def test_the_check_catches_a_wrong_jacobian():
    assert jacobian_gap(random_model("narx").members[0], seed=1, spoil=1e-3) > 1e-4
