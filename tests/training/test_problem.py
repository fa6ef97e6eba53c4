"""The least-squares problem of a candidate, against finite differences and textbook formulas."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import freerun as fr
from freerun.engine.segments import Segments
from freerun.models.disturbance import Disturbance
from freerun.models.structures import wire
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Task
from freerun.training.estimation.constraints import Anchor
from freerun.training.estimation.disturbance import fit_disturbance, offset_free
from freerun.training.estimation.networks.initialise import NetworkRecipe
from freerun.training.estimation.objectives import objective
from freerun.training.estimation.whitening import Cells, Whitener
from freerun.training.knowledge import gain_bounds

TRANSITION, PROCESS = np.array([[1.0, -0.3], [0.0, 0.7]]), np.array([[0.03, 0.02], [0.02, 0.02]])
DISTURBANCE = Disturbance([TRANSITION] * 2, [PROCESS] * 2, [[[2.0, 0.04], [0.04, 0.04]]] * 2, [0.05, 0.2])


@pytest.fixture(scope="module")
def data():
    records = [fr.plants.get("coupled").record(90, seed) for seed in (0, 1)]
    y = fr.Record.join(records).y.copy()
    y[np.random.default_rng(0).random(y.shape) < 0.05] = np.nan
    return Dataset.of(fr.Record.join(records).replace(y=y))


def problem_of(data, structure, horizon, task, **settings):
    wiring = wire(structure, data.inputs, data.outputs, settings.get("integrating", ()))
    candidate = NetworkRecipe(wiring, **settings).begin(data, task)
    moved = candidate.parameters + 0.003 * np.random.default_rng(0).normal(size=len(candidate.parameters))
    # A margin this wide puts the barrier to work.
    candidate = replace(candidate, parameters=moved, form=replace(candidate.form, pole_margin=0.6))
    problem = objective(candidate, data, task, horizon)
    problem.errors.balance(*problem.unpack(problem.start))
    problem.reweigh(problem.start, problem.residuals(problem.start))
    return problem


def largest_miss(problem):
    rows = np.vstack([block.copy() for block in problem.jacobian(problem.start)])
    local = problem.n_shared + problem.groups[:, None] * problem.n_local + np.arange(problem.n_local)
    misses = []
    for direction in np.random.default_rng(1).normal(size=(4, len(problem.start))):
        exact = rows[:, : problem.n_shared] @ direction[: problem.n_shared]
        exact += (rows[:, problem.n_shared :] * direction[local]).sum(axis=1)
        ahead, behind = (problem.residuals(problem.start + step * direction) for step in (1e-7, -1e-7))
        misses.append(np.max(np.abs(exact - (ahead - behind) / 2e-7) / (1 + np.abs(exact))))
    return max(misses)


@pytest.mark.parametrize("disturbance", [None, DISTURBANCE])
@pytest.mark.parametrize("horizon", [None, 1, 15])
@pytest.mark.parametrize(
    ("structure", "settings"),
    [
        (fr.NARX(2, 2, (3,)), {"least_variance": 0.03}),
        (fr.NARX(2, 2, (3,)), {"integrating": (1,), "nonlinearity": "input"}),
        (fr.NARX(2, 2, (3, 2), e_lags=1), {}),
        (fr.StateSpace(3, (4,)), {"nonlinearity": "output"}),
        (fr.StateSpace(3, (4,)), {"controlled": (0,), "integrating": (0,)}),
    ],
)
def test_the_whole_jacobian_matches_finite_differences(data, structure, settings, horizon, disturbance):
    problem = problem_of(data, structure, horizon, Task(horizon, 5, disturbance=disturbance), **settings)
    assert problem.residuals(problem.start)[len(problem.errors) :].any()
    assert largest_miss(problem) < 1e-5


def test_so_does_that_of_the_constraints(data):
    inputs, responses = np.random.default_rng(0).normal(size=(2, 3, 20, 2))
    responses[responses > 1] = np.nan
    constraints = Anchor(inputs, responses), *gain_bounds({("u1", "y2"): (5, None)}, data, 3)
    problem = problem_of(data, fr.NARX(2, 2, (3,)), None, Task(None, 5, constraints=constraints))
    assert problem.residuals(problem.start)[-1] < 0 and largest_miss(problem) < 1e-4


def test_the_check_catches_a_wrong_barrier(data, monkeypatch):
    monkeypatch.setattr(
        "freerun.training.estimation.networks.stability.LinearPath.slopes", lambda _, p: np.zeros((4, len(p)))
    )
    assert largest_miss(problem_of(data, fr.NARX(2, 2, (3,)), None, Task(None, 5))) > 0.01


@pytest.mark.parametrize("seed", range(3))
def test_innovations_give_the_exact_likelihood_across_gaps(seed):
    random = np.random.default_rng(seed)
    errors = np.where(random.random((30, 2)) < 0.3, np.nan, random.normal(size=(30, 2)))
    errors[0] = 1.0
    cells = Cells.of(Segments.free_run(0, 30), errors)
    whitener = Whitener(DISTURBANCE, cells)
    innovations = whitener.innovations(errors[cells.rows, cells.outputs])
    states = [DISTURBANCE.initial[0]]
    for _ in range(29):
        states.append(TRANSITION @ states[-1] @ TRANSITION.T + PROCESS)
    for output, sensor in enumerate(DISTURBANCE.sensor):
        own = cells.outputs == output
        rows = cells.rows[own]
        covariance = [
            [(np.linalg.matrix_power(TRANSITION, abs(i - j)) @ states[min(i, j)])[0, 0] for j in rows] for i in rows
        ]
        wanted = errors[rows, output] @ np.linalg.solve(covariance + sensor * np.eye(len(rows)), errors[rows, output])
        assert np.sum(innovations[own] ** 2) / whitener.variances[own].min() == pytest.approx(wanted)


def fitted(errors):
    return fit_disturbance(
        errors, Cells.of(Segments.free_run(0, len(errors)), errors[:, None]), [np.zeros((len(errors), 0))], ()
    )


def test_white_noise_needs_no_disturbance_and_drift_and_colour_are_recovered():
    noise, shocks = np.random.default_rng(0).normal(size=(2, 4000))
    assert fitted(noise) is None
    drift = fitted(noise + 0.3 * shocks.cumsum())
    assert (drift.sensor[0], drift.process[0, 0, 0]) == pytest.approx((1, 0.09), rel=0.2)
    colour = fitted(0.3 * noise + lfilter([1], [1, -0.9], shocks))
    assert np.abs(np.linalg.eigvals(colour.transition[0]) - 0.9).min() < 0.03
    adaptive = offset_free(colour)
    assert adaptive.process[0, 0, 0] > colour.process[0, 0, 0]
    assert adaptive.steady_gains[0, 0] == pytest.approx(colour.steady_gains[0, 0], rel=0.05)
