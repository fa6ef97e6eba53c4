"""Seeded random models of every kind, built without training. All are stable."""

from dataclasses import replace

import numpy as np

from freerun.data.channels import Channels
from freerun.data.record import Record
from freerun.engine.program import no_limits
from freerun.models.disturbance import Disturbance
from freerun.models.member import Member
from freerun.models.model import Model
from freerun.models.structures import NARX, StateSpace, wire

_BY_CHANNEL = NARX({"y1": [1, 3], "y2": 0}, {"u1": [0, 4], "u2": 0, "u3": 2}, (9,), e_lags={"y1": 0, "y2": 2})
_MIXED = [
    NARX(2, [0, 1], (5,)),
    StateSpace(3, (4,)),
    NARX(1, [3], ()),
    NARX(3, 1, (3, 2), "logistic", e_lags=1, bypass=False),
]

# Inputs, outputs and the structure of each member.
_KINDS = {
    "narx": (1, 1, [NARX(4, 4, (16,))]),
    "nar": (0, 1, [NARX(3, 0, (5,))]),
    "time_delay": (2, 1, [NARX(0, [0, 1, 5], (6,))]),
    "linear": (1, 1, [NARX(2, [0, 2], ())]),
    "narmax": (1, 2, [NARX(2, 2, (7,), e_lags=2)]),
    "state_space": (2, 2, [StateSpace(3, (6,))]),
    "integrating": (1, 2, [StateSpace(2, (4,), u_lags=[0, 2])]),
    "deep": (1, 1, [NARX(2, 3, (9, 4, 3), ("tanh", "logistic", "tanh"))]),
    "logistic": (1, 1, [NARX([1, 4], [2], (5,), "logistic")]),
    "no_bypass": (1, 1, [NARX(2, 1, (3,), bypass=False)]),
    "multi_channel": (3, 2, [_BY_CHANNEL]),
    "no_taps": (1, 1, [NARX(0, 0, (2,))]),
    "no_taps_linear": (0, 2, [NARX(0, 0, ())]),
    "limited": (1, 2, [StateSpace(2, (5,)), NARX(2, [0, 1], (4,))]),
    "ensemble": (2, 2, _MIXED),
    "scheduled": (1, 1, [StateSpace(3, (4,))]),
    "disturbed": (1, 2, [NARX(2, [0, 2], (4,)), StateSpace(2, (3,))]),
}
KINDS = tuple(_KINDS)
EXPORTED_KINDS = (*KINDS, "bounded")


def random_model(kind, seed=0):
    """Only the kind "limited" reaches its limits, and so warns when it is simulated."""
    if kind == "bounded":
        return _bounded(random_model("ensemble", seed))
    n_inputs, n_outputs, structures = _KINDS[kind]
    integrating, limit = (0,) * (kind == "integrating"), {"limited": 0.3, "ensemble": 50.0}.get(kind)
    model = model_of(structures, n_inputs, n_outputs, seed, integrating, limit)
    if kind in ("scheduled", "disturbed"):
        members = (_observed(member, np.random.default_rng(seed), kind == "disturbed") for member in model.members)
        model = replace(model, members=tuple(members))
    return model


def _bounded(model):
    """Its first output is often at either bound, and its second at the only one that it has."""
    bounds = np.quantile(model.simulate(random_record(model, 200)).y[model.warmup :], [0.3, 0.7], axis=0)
    bounds[1, 1] = np.inf
    return replace(model, bounds=bounds)


def _observed(member, random, disturbed):
    """With a schedule of five gains and, if `disturbed`, a level and a fading part for each output."""
    n_outputs, disturbance = member.n_outputs, None
    if disturbed:
        each = np.ones((n_outputs, 1, 1))
        covariance = each * [[0.02, 0.01], [0.01, 0.01]]
        disturbance = Disturbance(each * [[1, -0.3], [0, 0.7]], covariance, 10 * covariance, np.full(n_outputs, 0.01))
    schedule = 0.05 * random.standard_normal((5, member.wiring.n_fed + 2 * n_outputs * disturbed, n_outputs))
    if disturbed:
        schedule[:, member.wiring.n_fed :: 2] += 0.4 * np.eye(n_outputs)
    return replace(member, schedule=schedule, disturbance=disturbance)


def model_of(structures, n_inputs=1, n_outputs=1, seed=0, integrating=(), limit=None):
    """A member for each structure, on signals with offsets and scales far from 0 and 1."""
    random = np.random.default_rng(seed)
    inputs, outputs = Channels.unnamed("u", n_inputs), Channels.unnamed("y", n_outputs)
    wirings = [wire(structure, inputs, outputs, integrating) for structure in structures]
    members = tuple(_member(wiring, random, integrating, limit) for wiring in wirings)
    scale = 10.0 ** random.uniform(-2, 2, n_inputs + n_outputs)
    scaling = np.array([scale * random.uniform(-5, 5, len(scale)), scale])
    return Model(members, inputs, outputs, scaling, 0.1, max(wiring.longest_lag for wiring in wirings))


def renamed(model, inputs, outputs):
    return replace(model, inputs=Channels(tuple(inputs)), outputs=Channels(tuple(outputs)))


def random_record(model, n_samples, seed=0, missing=0.0):
    """Noise in the model's ranges. The fraction `missing` of the outputs after the first row is NaN."""
    random = np.random.default_rng([seed, 1])
    offset, scale = model.scaling
    u, y = np.hsplit(offset + scale * random.standard_normal((n_samples, len(scale))), [len(model.inputs)])
    y[1:][random.random(y[1:].shape) < missing] = np.nan
    return Record(u, y, model.dt, input_names=model.inputs, output_names=model.outputs)


def _member(wiring, random, integrating, limit):
    parameters = random.standard_normal(wiring.n_parameters)
    parts = wiring.parts(parameters)
    parts.bias[:] *= 0.1
    parts.gain[:] *= 0.1
    for weights in (parts.readout, parts.bypass, *(weights for weights, _ in parts.hidden)):
        weights /= np.sqrt(max(weights.shape[1], 1))
    _make_contraction(wiring, parts)
    for column, (source, channel, lag) in enumerate(wiring.taps):
        if source == "output" and channel in integrating:  # its level acts on nothing but itself
            parts.hidden[0][0][:, column] = parts.bypass[:, column] = 0.0
            parts.bypass[channel, column] = lag == 1
    limits = no_limits(wiring) if limit is None else limit * random.uniform(1, 2, (2, wiring.n_computed))
    limits[0] = -np.abs(limits[0])
    rest = 0.3 * random.standard_normal((wiring.n_states, wiring.n_inputs + wiring.n_outputs + 1))
    return Member(wiring, parameters, limits, rest, tuple(integrating))


def _make_contraction(wiring, parts):
    """Shrink the weights on fed-back taps until no loop can have a gain above 0.8."""
    fed = wiring.columns("output", "state", "residual")
    paths = [parts.bypass] if wiring.bypass else []
    bound = sum(np.abs(weights[:, fed]).sum(axis=1) for weights in paths)
    if parts.hidden:
        paths.append(parts.hidden[0][0])
        through = np.abs(paths[-1][:, fed]).sum(axis=1)
        for weights in (*(weights for weights, _ in parts.hidden[1:]), parts.readout):
            through = np.abs(weights) @ through
        bound = bound + through
    for weights in paths:
        weights[:, fed] *= 0.8 / max(bound.max(), 0.8)
