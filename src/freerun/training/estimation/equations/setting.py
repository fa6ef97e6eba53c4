"""What all candidates of one fit of equations have in common."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import shortest_path

from freerun.arrays import Array, Indices, Mask
from freerun.equations.system import System
from freerun.training.estimation.equations.chart import Chart


@dataclass(frozen=True, eq=False)
class Setting:
    """The *physics* are the parameters that are fitted once, and then those of each experiment, one after another."""

    system: System
    output_names: tuple[str, ...]
    scaling: Array
    origins: Indices  # the first row of each experiment, and then of each that is only validated on
    n_experiments: int  # 0 if the rows are only a sample of the log, so that no experiment is known
    n_rows: int
    numbers: Array  # that the fit starts from
    sizes: Array  # by parameter, for those whose guess gives none

    @cached_property
    def shared(self) -> list[int]:
        return [at for at, (_, spec) in enumerate(self.system.parameters) if not spec.fixed and not spec.per_experiment]

    @cached_property
    def physics(self) -> Indices:
        """The parameter that each of the physics is a value of."""
        return np.array([*self.shared, *np.repeat(self.system.carried, self.n_experiments)], dtype=np.int64)

    @cached_property
    def chart(self) -> Chart:
        bounds = np.array([spec.bounds for _, spec in self.system.parameters]).reshape(-1, 2)[self.physics]
        return Chart(self.numbers[self.physics], bounds[:, 0], bounds[:, 1], self.sizes[self.physics])

    @cached_property
    def initial(self) -> Array:
        """By state; NaN where it is not known."""
        return np.array([spec.initial for _, spec in self.system.all_states], dtype=float)

    def experiment_of(self, rows: Indices) -> Indices:
        return np.searchsorted(self.origins, rows, side="right") - 1

    @cached_property
    def _reads(self) -> Mask:
        """For each derivative and then each output: which states it reads and, last, whether anything fitted."""
        system, count = self.system, len(self.system.states)
        first = count + system.n_inputs
        fitted = {first + at for at, (_, spec) in enumerate(system.parameters) if not spec.fixed}
        reads: list[set[int]] = []
        for operation, operands, value in system.function.nodes:
            reads.append(set().union(*(reads[operand] for operand in operands)))
            if operation == "network" or (operation == "argument" and value in fitted):
                reads[-1].add(count)
            elif operation == "argument" and value < count:
                reads[-1].add(int(value))
        return np.array([[at in reads[result] for at in range(count + 1)] for result in system.function.results])

    @cached_property
    def _depends(self) -> Mask:
        """Whether each state depends on each other, however indirectly, or is that one."""
        count = len(self.system.states)
        return np.isfinite(shortest_path(self._reads[:count, :count].astype(float)))

    @cached_property
    def _levels(self) -> tuple[Mask, Mask]:
        """By output: whether it reads a state that nothing pulls back to a level, and whether any other."""
        acts, outputs = np.vsplit(self._reads[:, :-1], [len(self.system.states)])
        on_a_loop = (acts @ self._depends).diagonal()
        return outputs @ ~on_a_loop, outputs @ on_a_loop

    @property
    def drifting(self) -> tuple[int, ...]:
        """The outputs that have no level of their own to return to."""
        return tuple(np.flatnonzero(self._levels[0]).tolist())

    @property
    def integrating(self) -> tuple[int, ...]:
        """Those that are nothing but integrals, so that a disturbance acts on their rate."""
        return tuple(np.flatnonzero(self._levels[0] & ~self._levels[1]).tolist())

    @cached_property
    def determined(self) -> Mask:
        """The hidden states that the inputs alone give at every row, as a battery's current gives its charge."""
        count = len(self.system.states)
        is_open: Mask = self._reads[:count, -1] | np.isnan(self.initial[:count]) | (self.n_experiments == 0)
        is_open[list(self.system.measured)] = True
        return np.pad(~(self._depends @ is_open), (0, len(self.system.carried)))
