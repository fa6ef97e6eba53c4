"""The memory that the controller's kernel works in."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from freerun.arrays import Array
from freerun.control import parts
from freerun.control.kernels.estimator import Estimator
from freerun.control.kernels.objective import Objective
from freerun.control.kernels.packing import table
from freerun.control.kernels.prediction import Prediction
from freerun.control.kernels.qp import QP
from freerun.control.kernels.sample import Controller, take_sample
from freerun.control.kernels.sqp import Search
from freerun.control.kernels.traps import Traps
from freerun.control.tuning import Settings
from freerun.engine.simd import LANES, aligned_zeros, padded
from freerun.models.ensemble import scaling, shares
from freerun.models.model import Model

_PENALTY = 1e3  # on passing an output's bound, relative to missing its set point by as much
_SURPRISING = 0.5  # of an output's range, in one sample
_IMPOSSIBLE, _IMPOSSIBLE_IF_UNTRAINED = 20.0, 1e6  # ranges; without training data a range is only a guess


def plausible_changes(model: Model, ranges: Array) -> Array:
    """A reading that is off by more than this comes from a broken sensor."""
    return (_IMPOSSIBLE if model.training else _IMPOSSIBLE_IF_UNTRAINED) * ranges


class Workspace:
    """It owns every array whose address the kernel has. `step` and `observe` return the kernel's flags."""

    def __init__(self, plant: Model, settings: Settings) -> None:
        self.plant, self.settings = plant, settings
        self.parts = [parts.part_of(member, plant, settings) for member in plant.members]
        self.planned_y = np.zeros((settings.horizon, len(plant.outputs)))
        self.prediction = self._prediction()
        self.estimator = self._estimator()
        self.objective = self._objective()
        self.qp = self._qp()
        self.search = self._search()
        self.traps = self._traps()
        stages = self.estimator, self.prediction, self.objective, self.qp, self.search, self.traps
        self._controller = Controller(*(table([stage]) for stage in stages), self.planned_y)  # type: ignore[call-arg]
        entry = take_sample.get_overload(take_sample.signatures[0])  # the types are fixed, so skip the dispatch
        self.step: Callable[[], int] = partial(entry, table([self._controller]), True)
        self._observe: Callable[[], int] = partial(entry, table([self._controller]), False)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy gets new memory, and so new addresses, with the same contents."""
        return Workspace, (self.plant, self.settings), self._memory()

    def __setstate__(self, memory: list[Any]) -> None:
        for own, saved in zip(self._memory(), memory, strict=True):
            own[...] = saved

    def _memory(self) -> list[Any]:
        """What lasts from one sample to the next."""
        e, s, t = self.estimator, self.search, self.traps
        lasting = [self.planned_y, self.prediction.u, self.objective.setpoints, t.probe_phases, t.target, t.counts]
        lasting += [s.x, s.iterations, s.cost, e.elapsed, e.applied, e.believed, e.doubts]
        for part in self.parts:
            lasting += [part.window, part.offsets, part.loads, part.covariance]
        return lasting

    def reset(self, state: Array, u: Array, y: Array, offsets: Array) -> None:
        """Start from this plant state, reached under the inputs `u`, with the outputs near `y`, offsets included."""
        offsets = offsets / scaling(self.plant, "output")[1]
        for part, (member, own) in zip(self.parts, shares(self.plant), strict=True):
            parts.reset(part, member, state[own], offsets, self.estimator.sensor_noise.mean())
        self.estimator.elapsed[0], self.estimator.doubts[:] = 0, 0
        self.estimator.believed[:] = self.planned_y[:] = y
        self.hold(u)

    def observe(self, u: Array, y: Array) -> int:
        """Take in one logged sample, and plan nothing."""
        self.prediction.u[0], self.estimator.measured[:] = u, y
        flags = self._observe()
        self.estimator.applied[:] = u
        return flags

    def hold(self, u: Array) -> None:
        """Take `u` as the inputs applied last, and plan to keep them."""
        self.estimator.applied[:] = self.prediction.u[:] = u
        self.traps.counts[:] = 0
        self.search.x[: self.objective.size] = np.tile(u[self.settings.moved], len(self.settings.moves))

    def _prediction(self) -> Prediction:
        plant, s = self.plant, self.settings
        n_inputs, n_outputs, width = len(plant.inputs), len(plant.outputs), padded(len(s.moves) * len(s.moved))
        stride = width * max(parts.wiring_of(member).n_computed for member in plant.members)
        blocks = np.repeat(np.arange(len(s.moves)), s.moves)
        return Prediction(
            n_members=len(self.parts),
            parts=table(self.parts),
            n_inputs=n_inputs,
            n_outputs=n_outputs,
            n_moved=len(s.moved),
            horizon=s.horizon,
            width=width,
            stride=stride,
            moved=s.moved.copy(),
            blocks=np.append(blocks, blocks[-1]),
            offset=plant.scaling[0].copy(),
            scale=plant.scaling[1].copy(),
            per_unit=1 / plant.scaling[1, s.moved],
            u=np.zeros((s.horizon + 1, n_inputs)),
            scaled_u=np.zeros((s.horizon + 1, n_inputs)),
            y=np.zeros((s.horizon, n_outputs)),
            jacobian=aligned_zeros(s.horizon * n_outputs * width),
            sensitivities=aligned_zeros((s.horizon + 1) * stride),
        )

    def _estimator(self) -> Estimator:
        plant, s = self.plant, self.settings
        n_inputs, n_outputs = len(plant.inputs), len(plant.outputs)
        return Estimator(
            fading=1 - 1 / (parts.MEMORY * s.adaptation),
            elapsed=np.zeros(1, dtype=np.int64),
            applied=np.zeros(n_inputs),
            measured=np.zeros(n_outputs),
            believed=np.zeros(n_outputs),
            expected=self.planned_y,
            surprising=_SURPRISING * s.y_ranges,
            impossible=plausible_changes(plant, s.y_ranges),
            doubts=np.zeros(n_outputs, dtype=np.int64),
            sensor_noise=parts.sensor_noise(plant, s),
            u=np.zeros(n_inputs),
            y=np.zeros(n_outputs),
        )

    def _objective(self) -> Objective:
        s, p = self.settings, self.prediction
        size, n_rows = len(s.moves) * p.n_moved, s.horizon * p.n_outputs
        typical = float(max(s.weights * s.y_ranges**2) or max(s.move_weights * s.u_ranges**2) or 1.0)
        first_samples = np.searchsorted(p.blocks, np.arange(0, p.width, LANES) // p.n_moved)
        return Objective(
            size=size,
            typical_cost=typical,
            previous=self.estimator.applied,
            setpoints=np.zeros((s.horizon, p.n_outputs)),
            weights=s.weights,
            y_lower=s.y_bounds[0].copy(),
            y_upper=s.y_bounds[1].copy(),
            penalties=_PENALTY * typical / s.y_ranges**2,
            move_weights=s.move_weights.copy(),
            nudges=np.zeros(p.n_moved),
            u_lower=s.u_bounds[0].copy(),
            u_upper=s.u_bounds[1].copy(),
            rates=s.rate,
            u_ranges=s.u_ranges,
            first_rows=np.maximum(first_samples - 1, 0) * p.n_outputs,
            row_weights=np.zeros(n_rows),
            factors=np.zeros(max(n_rows, size)),
            pivots=np.zeros(size),
        )

    def _qp(self) -> QP:
        s, p, o = self.settings, self.prediction, self.objective
        soft = np.flatnonzero(np.tile(np.isfinite(s.y_bounds).any(axis=0), s.horizon))
        n_rows, capacity = 2 * o.size + len(soft), padded(o.size + len(soft) + 2)
        return QP(
            size=o.size,
            width=p.width,
            n_moved=p.n_moved,
            n_rows=n_rows,
            capacity=capacity,
            upper_factor=aligned_zeros(o.size * p.width),
            roots=aligned_zeros(p.width),
            gradient=aligned_zeros(p.width),
            jacobian=p.jacobian,
            jacobian_rows=soft,
            lower=np.full(n_rows, -np.inf),
            upper=np.full(n_rows, np.inf),
            per_range=1 / np.concatenate([np.tile(s.u_ranges, 2 * len(s.moves)), s.y_ranges[soft % p.n_outputs]]),
            softness=np.concatenate([np.zeros(2 * o.size), 1 / o.penalties[soft % p.n_outputs]]),
            is_active=np.zeros(n_rows, dtype=np.int64),
            count=np.zeros(1, dtype=np.int64),
            active=np.zeros(capacity, dtype=np.int64),
            sides=np.zeros(capacity),
            m=aligned_zeros(capacity * p.width),
            right=np.zeros(capacity),
            triangle=aligned_zeros(capacity * capacity),
            pivots=np.zeros(capacity),
            multipliers=np.zeros(capacity),
            targets=aligned_zeros(capacity),
            step=aligned_zeros(p.width),
            curvature=np.zeros(1),
        )

    def _search(self) -> Search:
        s, p = self.settings, self.prediction
        starts = np.cumsum([0, *s.moves[:-1]])
        return Search(
            max_iterations=s.max_iterations,
            x=aligned_zeros(p.width),
            trial=aligned_zeros(p.width),
            gradient=aligned_zeros(p.width),
            successors=p.blocks[starts + 1],
            iterations=np.zeros(1, dtype=np.int64),
            cost=np.zeros(2),
        )

    def _traps(self) -> Traps:
        s, p = self.settings, self.prediction
        return Traps(
            may_scout=s.scouting,
            probe_lower=s.u_window[0].copy(),
            probe_strides=_golden_ratio(p.n_moved) ** -np.arange(1.0, p.n_moved + 1),
            probe_phases=np.full(p.n_moved, 0.5),
            target=np.zeros(p.n_moved),
            kept=aligned_zeros(p.width),
            counts=np.zeros(2, dtype=np.int64),
        )


def _golden_ratio(dimensions: int) -> float:
    """The positive root of x^(dimensions + 1) = x + 1, whose inverse powers make a low-discrepancy sequence."""
    return float(np.roots([1, *[0] * (dimensions - 1), -1, -1]).real.max())
