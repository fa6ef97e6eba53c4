"""Starting points: a stable linear model, with hidden units that do not yet contribute."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from freerun.arrays import Array, Indices
from freerun.engine.program import no_limits
from freerun.engine.wiring import Wiring
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Candidate, Task
from freerun.training.estimation.networks.basis import Basis
from freerun.training.estimation.networks.design import Design
from freerun.training.estimation.networks.form import NetworkForm
from freerun.training.estimation.networks.hidden_states import long_arx, random_states, reduced_states, rest_map
from freerun.training.estimation.networks.stability import LinearPath, limits_for, pole_margin, stabilise
from freerun.training.estimation.regression import regress

_NO_RIDGE = 1e-11


@dataclass(frozen=True)
class NetworkRecipe(Design):
    def begin(self, data: Dataset, task: Task) -> Candidate:
        """Regress what the network should compute on what it will read."""
        wiring, random = self.wiring, np.random.default_rng([*self.seed, int(data.spans.sum())])  # unlike in each fold
        sample = data.sample(self.history)
        if task.disturbance or self.levelled:
            sample = sample.levelled()
        rows = sample.rows_after(self.history)
        taps, targets = sample.tapped(wiring.taps, rows), sample.y[rows]
        rest = np.zeros((0, wiring.n_inputs + wiring.n_outputs + 1))
        if wiring.n_states:
            if self.start == "random":
                states, following = random_states(wiring, sample, rows, random)
            else:
                long = NetworkRecipe(long_arx(wiring, sample, self.controlled), self.integrating).begin(data, task)
                states, following = reduced_states(wiring, long.member, sample, rows, task, random)
            taps[:, wiring.columns("state")], targets = states, np.hstack([targets, following])
            rest = rest_map(sample, rows, states, self.integrating)
        basis, trainable = Basis.of(wiring, self.integrating, taps, self.least_variance), trainable_weights(self)
        features, parameters = taps if basis.plain else taps @ basis.matrix.T, np.zeros(wiring.n_parameters)
        activations = _scatter_units(self, trainable, parameters, features, random)
        if wiring.bypass:
            _regress_path(self, trainable, parameters, features, targets - taps @ basis.anchor.T)
            if self.bounded:
                stabilise(basis, parameters, features.mean(axis=0), data)
        else:
            parts = wiring.parts(parameters)
            parts.readout[:], parts.bias[:] = regress(activations, targets, ridge=1e-6)
        form = form_of(self, basis, parameters, rest, data)
        return Candidate(form, parameters, _centre(wiring, parameters), horizon=task.horizon)


def form_of(recipe: NetworkRecipe, basis: Basis, parameters: Array, rest: Array, data: Dataset) -> NetworkForm:
    wiring, margin = recipe.wiring, None
    limits = limits_for(wiring, data, recipe.integrating) if recipe.bounded else no_limits(wiring)
    if recipe.bounded:
        radius = LinearPath(wiring, len(recipe.integrating)).radii(basis.folded(parameters))[0]
        margin = pole_margin(basis, radius, data)
    return NetworkForm(recipe, basis, limits, trainable_weights(recipe), rest, margin, recipe.series_parallel)


def trainable_weights(design: Design) -> Indices:
    wiring, trainable = design.wiring, np.ones(design.wiring.n_parameters)
    parts = wiring.parts(trainable)
    parts.gain[:] = 0
    if design.nonlinearity == "output":
        parts.readout[wiring.n_outputs :] = 0
    elif design.nonlinearity == "input":
        parts.hidden[0][0][:, wiring.columns("output", "state", "residual")] = 0
    elif design.nonlinearity == "feedback":
        parts.hidden[0][0][:, wiring.columns("input")] = 0
    if instant := [at for at, tap in enumerate(wiring.taps) if not tap.lag and tap.channel in design.controlled]:
        # Half of a single layer may still take these inputs to the hidden states, if no output reads that half.
        drivers = wiring.hidden[0] // 2 if wiring.n_states and len(wiring.hidden) == 1 else 0
        for matrix, _ in parts.hidden[:1]:
            matrix[drivers:, instant] = 0
        parts.readout[: wiring.n_outputs, :drivers] = 0
        if wiring.bypass:
            parts.bypass[: wiring.n_outputs, instant] = 0
    return np.flatnonzero(trainable)


def _mask(wiring: Wiring, trainable: Indices) -> Array:
    mask = np.zeros(wiring.n_parameters)
    mask[trainable] = 1.0
    return mask


def _scatter_units(
    design: Design, trainable: Indices, parameters: Array, features: Array, random: np.random.Generator
) -> Array:
    """Give each hidden unit a random direction, and a sample of its own to turn at. Returns the last activations."""
    wiring, activations = design.wiring, features
    layers = wiring.parts(parameters).hidden, wiring.parts(_mask(wiring, trainable)).hidden, wiring.activations
    for (matrix, bias), (mask, _), name in zip(*layers, strict=True):
        matrix[:] = random.standard_normal(matrix.shape) * mask * activations.any(axis=0)
        spreads = (activations @ matrix.T).std(axis=0)
        matrix *= (design.sharpness / np.where(spreads > 1e-9, spreads, 1.0))[:, None]
        sums = activations @ matrix.T
        bias[:] = -sums[random.integers(len(sums), size=len(bias)), np.arange(len(bias))]
        activations = np.tanh(sums + bias) if name == "tanh" else 0.5 + 0.5 * np.tanh((sums + bias) / 2)
    return activations


def _regress_path(design: Design, trainable: Indices, parameters: Array, features: Array, targets: Array) -> None:
    wiring = design.wiring
    parts, ridge = wiring.parts(parameters), _ridge(design, features, targets)
    parts.bypass[:], parts.bias[:] = regress(features, targets, ridge)
    allowed, outputs = wiring.parts(_mask(wiring, trainable)).bypass[0], slice(wiring.n_outputs)
    if not allowed.all():
        parts.bypass[outputs], parts.bias[outputs] = regress(features * allowed, targets[:, outputs], ridge)


def _ridge(design: Design, features: Array, targets: Array) -> Array | float:
    """A regression that is a model in itself gets a prior that weights fade with their lag."""
    if not design.closed_form or not design.regularisation:
        return _NO_RIDGE
    weights, bias = regress(features, targets)
    variance = (targets - features @ weights.T - bias).var()
    first = {tap[:2]: tap.lag for tap in reversed(design.wiring.taps)}
    ages = np.array([tap.lag - first[tap[:2]] for tap in design.wiring.taps])
    return _NO_RIDGE + design.regularisation * variance / len(features) * 30 * (1.0 + ages) ** 2


def _centre(wiring: Wiring, parameters: Array) -> Array:
    """Hidden layers decay to zero, and the linear feedback to where it is: that also pins the states' scale."""
    centre = np.zeros(wiring.n_parameters)
    if wiring.bypass:
        fed = wiring.columns("output", "state")
        wiring.parts(centre).bypass[:, fed] = wiring.parts(parameters).bypass[:, fed]
    return centre
