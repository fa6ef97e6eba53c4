"""Starting points: a stable linear model, with hidden units that do not yet contribute."""

from __future__ import annotations

import numpy as np

from freerun.arrays import Array, Indices
from freerun.engine.program import no_limits
from freerun.engine.wiring import Wiring
from freerun.training.candidate import Candidate, Form, Recipe
from freerun.training.dataset import Dataset
from freerun.training.hidden_states import random_states, rest_map, taught_states, teacher_wiring
from freerun.training.regression import regress
from freerun.training.stability import limits_for


def begin(recipe: Recipe, data: Dataset) -> Candidate:
    """Regress what the network should compute on what it will read."""
    wiring, random = recipe.wiring, np.random.default_rng(recipe.seed)
    sample = data.sample(wiring.longest_measured_lag)
    rows = sample.rows_after(wiring.longest_measured_lag)
    taps, targets = sample.tapped(wiring.taps, rows), sample.y[rows]
    rest = np.zeros((0, wiring.n_inputs + wiring.n_outputs + 1))
    if wiring.n_states:
        if recipe.start == "random":
            states, following = random_states(recipe, sample, rows, random)
        else:
            teacher = begin(Recipe(teacher_wiring(wiring, sample), recipe.integrating), data).member
            states, following = taught_states(recipe, teacher, sample, rows, random)
        taps[:, wiring.columns("state")], targets = states, np.hstack([targets, following])
        rest = rest_map(recipe, sample, rows, states)
    form = form_of(recipe, data, taps)
    features, parameters = taps if form.plain_basis else taps @ form.basis.T, np.zeros(wiring.n_parameters)
    parts, activations = wiring.parts(parameters), _scatter_units(form, parameters, features, random)
    if wiring.bypass:
        targets = targets - taps @ form.anchor.T
        parts.bypass[:], parts.bias[:] = regress(features, targets, _ridge(recipe, features, targets))
        if recipe.bounded:
            _stabilise(form, parameters, features, 1 - _least_pole_margin(recipe, data))
    else:
        parts.readout[:], parts.bias[:] = regress(activations, targets, ridge=1e-6)
    return Candidate(form, parameters, rest, _centre(wiring, parameters), pole_margin(form, parameters, data))


def _scatter_units(form: Form, parameters: Array, features: Array, random: np.random.Generator) -> Array:
    """Give each hidden unit a random direction, and a sample of its own to turn at. Returns the last activations."""
    wiring, activations = form.wiring, features
    allowed = wiring.parts(np.isin(np.arange(wiring.n_parameters), form.free).astype(np.float64)).hidden
    for (matrix, bias), (mask, _), name in zip(
        wiring.parts(parameters).hidden, allowed, wiring.activations, strict=True
    ):
        matrix[:] = random.standard_normal(matrix.shape) * mask * activations.any(axis=0)
        spreads = (activations @ matrix.T).std(axis=0)
        matrix *= (form.recipe.sharpness / np.where(spreads > 1e-9, spreads, 1.0))[:, None]
        sums = activations @ matrix.T
        bias[:] = -sums[random.integers(len(sums), size=len(bias)), np.arange(len(bias))]
        activations = np.tanh(sums + bias) if name == "tanh" else 0.5 + 0.5 * np.tanh((sums + bias) / 2)
    return activations


def _ridge(recipe: Recipe, features: Array, targets: Array) -> Array | float:
    """For a regression that is a model in itself: a prior that weights fade with their lag."""
    if recipe.horizons or not recipe.caution:
        return 1e-11
    weights, bias = regress(features, targets)
    variance = (targets - features @ weights.T - bias).var()
    first = {tap[:2]: tap.lag for tap in reversed(recipe.wiring.taps)}
    ages = np.array([tap.lag - first[tap[:2]] for tap in recipe.wiring.taps])
    return 1e-11 + recipe.caution * variance / len(features) * 30 * (1.0 + ages) ** 2


def _least_pole_margin(recipe: Recipe, data: Dataset) -> float:
    """No data shows a mode slower than itself, and a second slow mode beside an integrator only fits its drift."""
    return min((20 if recipe.integrating else 0.5) / data.total_rows, 0.02)


def pole_margin(form: Form, parameters: Array, data: Dataset) -> float:
    """Hidden units can mask a linear path that drifts, so theirs may not get much slower than it starts."""
    radius = form.path.radii(form.folded(parameters))[0]
    return max(min((1 - radius) / 2, 0.02) * bool(form.wiring.hidden), _least_pole_margin(form.recipe, data))


def _centre(wiring: Wiring, parameters: Array) -> Array:
    """Hidden layers decay to zero, and the linear feedback to where it is: that also pins the states' scale."""
    centre = np.zeros(wiring.n_parameters)
    if wiring.bypass:
        fed = wiring.columns("output", "state")
        wiring.parts(centre).bypass[:, fed] = wiring.parts(parameters).bypass[:, fed]
    return centre


def form_of(recipe: Recipe, data: Dataset, taps: Array) -> Form:
    wiring = recipe.wiring
    limits = limits_for(wiring, data, recipe.integrating) if recipe.bounded else no_limits(wiring)
    return Form(recipe, _basis(recipe, taps), limits, _free_weights(recipe))


def _basis(recipe: Recipe, taps: Array) -> Array:
    wiring = recipe.wiring
    basis = np.eye(len(wiring.taps))
    for source, channel in wiring.lines:
        own = [at for at, tap in enumerate(wiring.taps) if tap[:2] == (source, channel)]
        if source == "output" and channel in recipe.integrating:
            basis[own[1:], own[:-1]], basis[own[0], own[0]] = -1.0, 0.0
            own = own[1:]
            basis[own] /= (taps @ basis[own].T).std(axis=0)[:, None] + 1e-12
        if source in ("output", "input") and len(own) > 1 and recipe.whitening < 1 and taps[:, own].any():
            variances, directions = np.linalg.eigh(np.cov(basis[own] @ taps.T))
            basis[own] = (directions / np.sqrt(variances.clip(recipe.whitening))).T @ basis[own]
    return basis


def _free_weights(recipe: Recipe) -> Indices:
    wiring, free = recipe.wiring, np.ones(recipe.wiring.n_parameters)
    parts = wiring.parts(free)
    parts.gain[:] = 0
    if recipe.nonlinearity == "output":
        parts.readout[wiring.n_outputs :] = 0
    elif recipe.nonlinearity == "input":
        parts.hidden[0][0][:, wiring.columns("output", "state", "residual")] = 0
    elif recipe.nonlinearity == "feedback":
        parts.hidden[0][0][:, wiring.columns("input")] = 0
    return np.flatnonzero(free)


def _stabilise(form: Form, parameters: Array, features: Array, most: float) -> None:
    """Pull the linear path's poles within the radius `most`, keeping the outputs' mean."""
    wiring = form.wiring
    parts, fed = wiring.parts(parameters), wiring.columns("output", "state")
    means, lags = features[:, fed].mean(axis=0), np.array([wiring.taps[column].lag for column in fed])
    for attempt in range(200):
        radius = form.path.radii(form.folded(parameters))[0]
        if radius <= most:
            return
        if form.plain_basis:  # this scales every pole alike
            shrunk = parts.bypass[:, fed] * ((most - 1e-6 * 1.1**attempt) / radius) ** lags
        else:
            shrunk = parts.bypass[:, fed] * (1 - 1e-3 * 1.3 ** min(attempt, 25))
        parts.bias[:] += (parts.bypass[:, fed] - shrunk) @ means
        parts.bypass[:, fed] = shrunk
