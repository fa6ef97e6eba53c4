"""The equations of a plant's equilibria, in scaled units.

At an equilibrium every delay line holds one level, so the *levels* are the inputs and the signals that each member
computes, however long the lags. Each computed signal gives one equation: a step leaves it as it is.
Members never agree exactly on the input that stops an integrator. So they share one level for it, and its one
equation is that their mean does not drift.
"""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
from scipy import sparse
from scipy.optimize import least_squares
from scipy.sparse.csgraph import connected_components

from freerun.arrays import Array, Mask
from freerun.engine.runnable import RUNAWAY
from freerun.engine.segments import Segments
from freerun.models.derivatives import Element, Jets, jet
from freerun.models.dynamics import Dynamics
from freerun.models.ensemble import Ensemble, shares, unscaled
from freerun.models.equations.integrated import Integrated
from freerun.models.member import Member

_SETTLING_STEPS = 3000
_MAX_EVALUATIONS = 100
_ROUNDING = 1e-12
_GENERIC = 0.137  # a level at which no slope vanishes by symmetry


def _units(member: Dynamics) -> Array:
    """The centre and the scale of each element of the state. Equations keep theirs in the user's units."""
    units = np.repeat([[0.0], [1.0]], member.state_size, axis=1)
    if isinstance(member, Integrated):
        lines = member.scaling[0, : member.n_inputs].repeat(member.sampling.lines)
        units[:, member.plant_positions] = np.concatenate([member.typical[0], [0.0], lines]), member.state_scales
    return units


class _Signals:
    """What one member's plant computes. Its own unknowns are the inputs, and then these signals."""

    def __init__(self, plant: Dynamics) -> None:
        self.plant, self.wired, n_inputs = plant, isinstance(plant, Member), plant.n_inputs
        jets = Jets(np.full(n_inputs + plant.state_size, _GENERIC))
        after, _ = plant.lower_step(jets, range(n_inputs, len(jets.point)), range(n_inputs))
        self.positions: list[int] = []  # where the state holds each signal's newest value
        self.held: list[int | None] = []  # the unknown that each element of the state holds
        for at, element in enumerate(after):
            if element is None or (isinstance(element, int) and element < n_inputs + at):
                self.held.append(element if element is None or element < n_inputs else self.held[element - n_inputs])
            else:
                self.held.append(n_inputs + len(self.positions))
                self.positions.append(at)
        self._units = np.hstack([np.repeat([[0.0], [1.0]], n_inputs, axis=1), _units(plant)[:, self.positions]])
        self._slopes = self.step(np.full(n_inputs + len(self.positions), _GENERIC))[0][:, 1:]

    def step(self, point: Array) -> tuple[Array, Array]:
        """Jets of how far a step moves each signal, and of the outputs."""
        n_inputs, (centre, scale) = self.plant.n_inputs, self._units
        # A network's limits are no physics, and would only leave a solver on a flat side.
        jets = Jets(centre + scale * point, limits=not self.wired)
        after, y = self.plant.lower_step(jets, self.held, range(n_inputs))
        newest: list[Element] = [after[at] for at in self.positions]
        drift, columns = jets.add("drift", newest, range(n_inputs, len(point)), -1), np.concatenate([[1.0], scale])
        return drift * columns / scale[n_inputs:, None], jets.dense(y) * columns

    def integrators(self) -> list[int]:
        """The signals that nothing pulls back to a level: neither they themselves, nor others that they act on."""
        acts = ~(np.abs(self._slopes[:, self.plant.n_inputs :]) <= _ROUNDING)
        _, loops = connected_components(sparse.csr_array(acts), connection="strong")
        found = np.flatnonzero((np.bincount(loops)[loops] == 1) & ~acts.diagonal()).tolist()
        return sorted({*found, *(self.plant.integrating if self.wired else ())})

    def constants(self) -> list[int]:
        """The integrators of nothing, such as a parameter of each experiment."""
        return np.flatnonzero(~self._slopes.any(axis=1)).tolist()

    def identity(self, signal: int) -> Hashable:
        """Equal for the same quantity in different members, which a network's hidden states never are."""
        return (id(self), signal) if self.wired and signal >= self.plant.n_outputs else signal

    def within_limits(self, values: Array) -> bool:
        limits = self.plant.limits if self.wired else np.array([-np.inf, np.inf])
        lower, upper = limits.clip(-RUNAWAY / 2, RUNAWAY / 2)
        return bool(((lower < values) & (values < upper)).all())


class Balance:
    """Levels are laid out as the inputs, the integrators, and then each member's own signals."""

    def __init__(self, model: Ensemble) -> None:
        self.model, n_inputs = model, len(model.inputs)
        self._members = [_Signals(member.plant) for member in model.members]
        shared = list(dict.fromkeys(each.identity(signal) for each in self._members for signal in each.integrators()))
        self.inputs, self.shared = slice(0, n_inputs), slice(n_inputs, n_inputs + len(shared))
        self.size = self.shared.stop
        self._unknowns = []  # by member: the level of each of its own unknowns
        self._constants: list[int] = []
        held: dict[int, int] = {}
        for each, (member, share) in zip(self._members, shares(model), strict=True):
            places = {signal: n_inputs + shared.index(each.identity(signal)) for signal in each.integrators()}
            own = [*range(n_inputs), *(places.get(at, -1) for at in range(len(each.positions)))]
            own = [self._new_level() if level < 0 else level for level in own]
            self._unknowns.append(np.array(own, dtype=np.int64))
            self._constants += [own[n_inputs + signal] for signal in each.constants()]
            pairs = zip(member.plant_positions, each.held, strict=True)
            held |= {share[at]: own[unknown] for at, unknown in pairs if unknown is not None}
        cells = np.array([list(held), list(held.values())], dtype=np.int64)  # residuals and disturbances hold zero
        self._spread = sparse.csr_array((np.ones(len(held)), tuple(cells)), (model.program.state_size, self.size))
        self._centre, self._scale = np.hstack([_units(member) for member in model.members])
        self._sharers = np.bincount(np.concatenate(self._unknowns), minlength=self.size)

    def _new_level(self) -> int:
        self.size += 1
        return self.size - 1

    def state(self, levels: Array) -> Array:
        return self._centre + self._scale * (self._spread @ levels)

    def levels(self, state: Array) -> Array:
        """The mean of each delay line; zero for an input that has none."""
        return (state - self._centre) / self._scale @ self._spread / np.maximum(self._spread.sum(axis=0), 1)

    def step(self, levels: Array) -> tuple[Array, Array]:
        """Jets of how far a step moves each level, and of the outputs."""
        drift, outputs = np.zeros((self.size, 1 + self.size)), np.zeros((len(self.model.outputs), 1 + self.size))
        for member, own in zip(self._members, self._unknowns, strict=True):
            moved, y = member.step(levels[own])
            columns = np.concatenate([[0], 1 + own])
            drift[np.ix_(own[self.inputs.stop :], columns)] += moved
            outputs[:, columns] += y
        return drift / self._sharers[:, None], outputs / len(self._members)

    def outputs(self, levels: Array) -> Array:
        return self.step(levels)[1][:, 0]

    def beyond_limits(self, levels: Array) -> Mask:
        """The levels of each member that has one on or past a limit."""
        beyond = np.zeros(self.size, dtype=bool)
        for member, unknowns in zip(self._members, self._unknowns, strict=True):
            own = unknowns[self.inputs.stop :]
            beyond[own] |= not member.within_limits(levels[own])
        return beyond

    def settled(self, levels: Array) -> Array:
        """Find where a long free run from `levels` ends. Integrators and runaway members stay as they were."""
        u = np.tile(unscaled(self.model, levels[self.inputs], "input"), (_SETTLING_STEPS, 1))
        unread, segments = np.empty((0, len(self.model.outputs))), Segments.free_run(0, len(u))
        ended = self.levels(self.model.program.run(u, unread, segments, self.state(levels)[None]).states[0])
        ended[: self.shared.stop] = levels[: self.shared.stop]
        return np.where(self.beyond_limits(ended * (1 + 1e-9)), levels, ended)  # a mean rounds off a limit

    def solve(self, start: Array, target: Array | None = None) -> tuple[Array, float]:
        """The levels that come nearest to balancing, and their largest imbalance.

        Without a target, the inputs and integrators are held. With one they are free, and the outputs that are
        not NaN in it must meet it.
        """
        free = np.setdiff1d(np.arange(self.shared.stop if target is None else 0, self.size), self._constants)
        levels = start.copy()
        if not len(free):
            return levels, 0.0

        def equations(unknowns: Array) -> Array:
            levels[free] = unknowns
            drift, y = self.step(levels)
            if target is None:
                return drift[free]
            return np.vstack([drift[self.inputs.stop :], jet(y[:, 0] - target, y[:, 1:])[~np.isnan(target)]])

        with np.errstate(all="ignore"):  # the solver divides by a gradient that may vanish exactly
            if not np.isfinite(equations(start[free])).all():
                return levels, np.inf
            found = least_squares(
                lambda x: equations(x)[:, 0], start[free], lambda x: equations(x)[:, 1:][:, free],
                method="dogbox", ftol=1e-10, xtol=1e-14, gtol=None, max_nfev=_MAX_EVALUATIONS,
            )  # fmt: skip
        levels[free] = found.x
        return levels, float(np.abs(found.fun).max() / max(1.0, np.abs(start).max()))
