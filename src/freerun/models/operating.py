"""A model around an operating point: its linearisation and its steady states."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from freerun.arrays import Array, Indices
from freerun.data.channels import quoted
from freerun.engine.segments import Segments
from freerun.errors import OptionError
from freerun.models.alignment import one_sample
from freerun.models.checks import frozen
from freerun.models.derivatives import Jets
from freerun.models.ensemble import Ensemble, scaled, scaling, shares, unscaled
from freerun.models.equilibrium import Balance
from freerun.models.lowering import step
from freerun.models.running import rest_states

_TOLERANCE = 1e-10  # of the change in one step, in scaled units
_TRIAL_INPUTS, _TRIED = 16, 4  # the search for an input starts from the best few of a spread of inputs
_EXTRAPOLATION = 0.5  # how far past its training range an input may lie, as a fraction of that range
_LARGEST_LOOP = 1_000  # states whose eigenvalues take under a second
_NUDGE, _ROUNDS = 1e-6, 100


@dataclass(frozen=True, eq=False)
class Linearization:
    """For small changes dx of the state and du of the inputs, one step gives
    `next_state + A dx + B du` and `y + C dx + D du`. Inputs and outputs are in the user's units.
    """

    sparse_A: sparse.csr_array
    B: Array
    C: Array
    D: Array
    next_state: Array
    y: Array

    @cached_property
    def A(self) -> Array:
        """It is built on first use, since its size is the square of the lags."""
        return self.sparse_A.toarray()


@dataclass(frozen=True, eq=False)
class SteadyState:
    """An equilibrium. It is `stable` if small disturbances die out, which an integrator's do not."""

    state: Array
    u: Array
    y: Array
    stable: bool


def linearize(model: Ensemble, state: Any, u: Any) -> Linearization:
    size = model.program.state_size
    jets = Jets(np.concatenate([frozen("the state", state, (size,)), one_sample(model, u, "input")]))
    (next_state, ab), (y, cd) = map(jets.split, step(jets, model, range(size), range(size, len(jets.point))))
    c, d = np.hsplit(cd.toarray(), [size])
    return Linearization(ab[:, :size], ab[:, size:].toarray(), c, d, next_state, y)


def steady_state(model: Ensemble, u: Any, near: Any) -> SteadyState:
    balance, u = Balance(model), one_sample(model, u, "input")
    levels = _balanced(balance, u, near)
    _refuse_drift(balance, levels, u)
    return _found(balance, levels, u)


def operating_state(model: Ensemble, u: Array) -> Array:
    """The steady state under `u`, except that an integrator is caught at its usual level, and may be moving."""
    balance = Balance(model)
    try:
        return balance.state(_balanced(balance, u, None))
    except OptionError:
        if not all(member.linear for member in model.members):
            raise
    # Any state will do for a linear model. One that nearly integrates would come to rest only beyond its limits.
    return rest_states(model, u[None], np.full((1, len(model.outputs)), np.nan))[0]


def _balanced(balance: Balance, u: Array, near: Any) -> Array:
    start = _start(balance, near, u, np.full(len(balance.model.outputs), np.nan))
    start[balance.inputs] = scaled(balance.model, u, "input")
    # Unless told where to look, find the equilibrium that the model itself settles in.
    starts = [start, balance.settled(start)]
    reason = "its outputs do not come to rest there"
    for levels, imbalance in map(balance.solve, starts if near is not None else starts[::-1]):
        if imbalance < _TOLERANCE and not balance.beyond_limits(levels).any():
            return levels
        if imbalance < _TOLERANCE:
            reason = "it would lie beyond the model's limits"
    raise OptionError(f"found no steady state for u = {_listed(u)}: {reason}")


def steady_input(model: Ensemble, y: Any, near: Any) -> SteadyState:
    balance, y = Balance(model), one_sample(model, y, "output")
    if not len(model.inputs):
        raise OptionError("the model has no inputs to choose; steady_state() gives its equilibrium")
    if np.isnan(y).all():
        raise OptionError("steady_input needs a value for at least one output")
    if model.bounds is not None and ((y < model.bounds[0]) | (y > model.bounds[1])).any():
        raise OptionError(f"y = {_listed(y)} lies outside the bounds that the model was fitted with")
    target = scaled(model, y, "output")
    reasons = []
    for start in _starts_towards(balance, near, y):
        levels, imbalance = balance.solve(start, target)
        u = unscaled(model, levels[balance.inputs], "input")
        reasons.append(_objection(balance, levels, u) if imbalance < _TOLERANCE else _miss(balance, y))
        if not reasons[-1]:
            return _found(balance, levels, u)
    raise OptionError(f"found no constant input that holds y = {_listed(y)}: {reasons[0]}")


def _start(balance: Balance, near: Any, u: Array, y: Array) -> Array:
    model = balance.model
    if near is None:
        return balance.levels(rest_states(model, u[None], y[None])[0])
    return balance.levels(frozen("near, a state,", near, (model.program.state_size,)))


def _starts_towards(balance: Balance, near: Any, y: Array) -> Iterator[Array]:
    model, n_inputs = balance.model, len(balance.model.inputs)
    start = _start(balance, near, scaling(model, "input")[0], y)
    if near is not None:
        yield start
    # In scaled units, the middle of the training data and then a Latin hypercube around it.
    grid = np.linspace(np.full(n_inputs, -1.5), 1.5, _TRIAL_INPUTS)
    spread = [np.zeros(n_inputs), *np.random.default_rng(0).permuted(grid, axis=0)]
    trials = [balance.settled(np.concatenate([u, start[n_inputs:]])) for u in spread]
    target = scaled(model, y, "output")
    trials.sort(key=lambda levels: np.nansum((balance.outputs(levels) - target) ** 2))
    yield from trials[:_TRIED]


def _miss(balance: Balance, y: Array) -> str:
    n_inputs = len(balance.model.inputs)
    integrating = (output for member in balance.model.members for output in member.integrating)
    if len({*np.flatnonzero(~np.isnan(y)), *integrating}) > n_inputs:
        return f"{n_inputs} input(s) cannot set more outputs than that; give NaN for those that may be free"
    return "it is out of the model's reach"


def _objection(balance: Balance, levels: Array, u: Array) -> str:
    """Why a solution of the equations is not to be trusted; empty if it is."""
    model = balance.model
    if balance.beyond_limits(levels).any():
        return "it lies beyond the model's limits"
    ranges = zip(model.input_names, u, *model.training.input_range, strict=True) if model.training else ()
    for name, value, low, high in ranges:
        if max(low - value, value - high) > _EXTRAPOLATION * (high - low) > 0:
            span = f"{low:.6g} to {high:.6g}"
            return f"it would take {name!r} = {value:.6g}, far outside the training data's {span}"
    return ""


def _refuse_drift(balance: Balance, levels: Array, u: Array) -> None:
    model, (drift, y) = balance.model, balance.step(levels)
    drift = drift[balance.shared, 0]
    if np.abs(drift).max(initial=0) > 10 * _TOLERANCE * max(1.0, np.abs(levels).max()):
        rates = y[:, 1:][:, balance.shared] @ drift * scaling(model, "output")[1]
        moving = [name for name, rate in zip(model.output_names, rates, strict=True) if rate]
        what = f"{quoted(moving)} integrates, and moves by {_listed(rates[rates != 0])} a sample"
        raise OptionError(
            f"there is no steady state for u = {_listed(u)}: {what if moving else 'a state integrates'}; "
            "steady_input(y) gives the input that holds it still"
        )


def _found(balance: Balance, levels: Array, u: Array) -> SteadyState:
    model, state = balance.model, balance.state(levels)
    y = unscaled(model, balance.outputs(levels), "output")
    return SteadyState(state, u, y if model.bounds is None else y.clip(*model.bounds), _is_stable(model, state, u))


def _is_stable(model: Ensemble, state: Array, u: Array) -> bool:
    """The eigenvalues are those of each feedback loop, which leaves out the delay lines of the inputs."""
    own = np.array([share[at] for member, share in shares(model) for at in member.plant_positions])
    a = linearize(model, state, u).sparse_A[own][:, own]
    _, loops = connected_components(a, connection="strong")
    sizes = np.bincount(loops)
    if sizes.max(initial=0) > _LARGEST_LOOP:
        return _nudge_fades(model, state, u, own, _ROUNDS * sizes.max())
    blocks = (np.flatnonzero(loops == loop) for loop in np.flatnonzero(sizes > 1))
    poles = [a.diagonal()[sizes[loops] == 1], *(np.linalg.eigvals(a[at][:, at].toarray()) for at in blocks)]
    return bool(np.abs(np.concatenate(poles)).max(initial=0) < 1 - 1e-9)


def _nudge_fades(model: Ensemble, state: Array, u: Array, positions: Indices, steps: int) -> bool:
    nudged = state.copy()
    nudged[positions] += _NUDGE * np.random.default_rng(0).uniform(size=len(positions))
    unread, segments = np.empty((0, len(model.outputs))), Segments.free_run(0, steps)
    (ended,) = model.program.run(np.tile(u, (steps, 1)), unread, segments, nudged[None]).states
    return bool(np.abs(ended - state)[positions].max() < _NUDGE / 2)


def _listed(values: Array) -> str:
    return f"[{', '.join(f'{value:.6g}' for value in values)}]"
