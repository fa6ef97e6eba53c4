"""The equations of a model's equilibria, in scaled units.

At an equilibrium every delay line holds one level, so the *levels* are the inputs and each member's outputs
and hidden states, however long the lags. Each computed signal gives one equation: a step leaves it as it is.
Members never agree exactly on the input that stops an integrating output. So they share one level for it,
and its one equation is that their mean does not drift.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import least_squares

from freerun.arrays import Array, Indices, Mask
from freerun.engine.runnable import RUNAWAY
from freerun.engine.segments import Segments
from freerun.engine.wiring import Tap
from freerun.models.derivatives import Jets, jet
from freerun.models.ensemble import Ensemble, scaling, shares
from freerun.models.member import wired

_SETTLING_STEPS = 3000
_MAX_EVALUATIONS = 100


class Balance:
    """Levels are laid out as the inputs, the integrating outputs, and then each member's own signals."""

    def __init__(self, model: Ensemble) -> None:
        self.model, n_inputs = model, len(model.inputs)
        self.integrating = sorted({output for member in model.members for output in member.integrating})
        self.inputs = slice(0, n_inputs)
        self.shared = slice(n_inputs, n_inputs + len(self.integrating))
        self.size = self.shared.stop
        self._signals: list[Indices] = []  # by member: the level of each computed signal
        self._newest: list[Indices] = []  # by member: where its state holds each computed signal
        held = []
        for member in (wired(each, "this search for steady states") for each in model.members):
            lines, state = member.computed_lines, member.wiring.state
            signals = [self._place(signal, signal in member.integrating) for signal in range(len(lines))]
            level = dict(zip(lines, signals, strict=True)) | {("input", i): i for i in range(n_inputs)}
            held += [level.get((source, channel), -1) for source, channel, _ in state]
            held += [-1] * member.network.tail_size
            self._signals.append(np.array(signals))
            self._newest.append(np.array([state.index(Tap(*line, 1)) for line in lines]))
        self._spread = np.equal.outer(held, np.arange(self.size)).astype(float)  # residuals and disturbances hold zero

    def _place(self, signal: int, integrating: bool) -> int:
        if integrating:
            return self.shared.start + self.integrating.index(signal)
        self.size += 1
        return self.size - 1

    def state(self, levels: Array) -> Array:
        return self._spread @ levels

    def levels(self, state: Array) -> Array:
        """The mean of each delay line; zero for an input that has none."""
        return state @ self._spread / np.maximum(self._spread.sum(axis=0), 1)

    def outputs(self, levels: Array) -> Array:
        return np.mean([levels[own[: len(self.model.outputs)]] for own in self._signals], axis=0)

    def beyond_limits(self, levels: Array) -> Mask:
        """The levels of each member that has one on or past a limit."""
        beyond = np.zeros(self.size, dtype=bool)
        for member, own in zip(self.model.members, self._signals, strict=True):
            lower, upper = member.limits.clip(-RUNAWAY / 2, RUNAWAY / 2)
            beyond[own] |= not ((lower < levels[own]) & (levels[own] < upper)).all()
        return beyond

    def settled(self, levels: Array) -> Array:
        """Where a long free run from `levels` ends. Integrators and runaway members stay as they were."""
        offset, scale = scaling(self.model, "input")
        u = np.tile(offset + scale * levels[self.inputs], (_SETTLING_STEPS, 1))
        unread, segments = np.empty((0, len(self.model.outputs))), Segments.free_run(0, len(u))
        ended = self.levels(self.model.program.run(u, unread, segments, self.state(levels)[None]).states[0])
        ended[: self.shared.stop] = levels[: self.shared.stop]
        return np.where(self.beyond_limits(ended * (1 + 1e-9)), levels, ended)  # a mean rounds off a limit

    def drift(self, levels: Array) -> Array:
        """A jet of how much one step moves each level."""
        current = jet(levels, np.eye(self.size))
        state, moved = self.state(current), np.zeros_like(current)
        for (member, share), own, newest in zip(shares(self.model), self._signals, self._newest, strict=True):
            after, _ = member.lower_step(Jets(limits=False), state[share], current[self.inputs])
            moved[own] += after[newest] - current[own]
        moved[self.shared] /= len(self.model.members)
        return moved

    def solve(self, start: Array, target: Array | None = None) -> tuple[Array, float]:
        """The levels that come nearest to balancing, and their largest imbalance.

        Without a target, the inputs and integrating outputs are held. With one they are free, and the outputs
        that are not NaN in it must meet it.
        """
        free = slice(self.shared.stop if target is None else 0, None)
        levels = start.copy()
        if not len(levels[free]):
            return levels, 0.0

        def equations(unknowns: Array) -> Array:
            levels[free] = unknowns
            rows = self.drift(levels)[free]
            if target is None:
                return rows
            misses = jet(self.outputs(levels) - target, self.outputs(np.eye(self.size)))
            return np.vstack([rows[self.inputs.stop :], misses[~np.isnan(target)]])

        with np.errstate(all="ignore"):  # the solver divides by a gradient that may vanish exactly
            found = least_squares(
                lambda x: equations(x)[:, 0], start[free], lambda x: equations(x)[:, 1:][:, free],
                method="dogbox", ftol=1e-10, xtol=1e-14, gtol=None, max_nfev=_MAX_EVALUATIONS,
            )  # fmt: skip
        levels[free] = found.x
        return levels, float(np.abs(found.fun).max() / max(1.0, np.abs(start).max()))
