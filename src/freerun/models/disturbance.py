"""What no logged input explains: an offset for each experiment, drift, a load, coloured noise."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from freerun.arrays import Array
from freerun.errors import OptionError
from freerun.models.checks import frozen

_HIGHEST_ORDER = 16
_SETTLING = 600  # steps of the Riccati recursion


@dataclass(frozen=True, eq=False)
class Disturbance:
    """A linear stochastic model for each output, in scaled units. With G the plant,

        z(k) = transition z(k-1) + w(k),        y(k) = G(u)(k) + z(k)[0] + v(k),

    where w has the covariance `process` and v the variance `sensor`. In an experiment's first row z has the
    covariance `initial`. The three matrices have the shape (outputs, order, order).
    """

    transition: Array
    process: Array
    initial: Array
    sensor: Array

    def __post_init__(self) -> None:
        n_outputs, order = len(self.sensor), len(self.transition[0]) if len(self.transition) else 0
        if not 0 < order <= _HIGHEST_ORDER:
            raise OptionError(f"a disturbance has 1 to {_HIGHEST_ORDER} states for each output, got {order}")
        for field in fields(self):
            shape = (n_outputs,) if field.name == "sensor" else (n_outputs, order, order)
            object.__setattr__(self, field.name, frozen(field.name, getattr(self, field.name), shape))
        if (self.sensor < 0).any():
            raise OptionError("a sensor's variance cannot be negative")

    @property
    def n_outputs(self) -> int:
        return len(self.sensor)

    @property
    def order(self) -> int:
        return self.transition.shape[1]

    @cached_property
    def steady_gains(self) -> Array:
        """What an innovation adds to its output's states after a long history: (outputs, order)."""
        covariance = self.initial
        for _ in range(_SETTLING):
            variances = covariance[:, 0, 0] + self.sensor + 1e-300
            gains = covariance[:, 0] / variances[:, None]
            covariance = covariance - gains[:, :, None] * covariance[:, :1]
            covariance = self.transition @ covariance @ self.transition.mT + self.process
        return gains

    def drawn(self, steps: int, runs: int, random: np.random.Generator) -> tuple[Array, Array]:
        """Random states as (steps, runs, outputs, order), and the sensor's noise as (steps, runs, outputs)."""

        def normal(covariances: Array, *shape: int) -> Array:
            variances, directions = np.linalg.eigh(covariances)
            draws = random.standard_normal((*shape, *variances.shape)) * np.sqrt(variances.clip(0))
            return np.einsum("oij,...oj->...oi", directions, draws)

        states = normal(self.process, steps, runs)
        states[0] = normal(self.initial, runs)
        for step in range(1, steps):
            states[step] += np.einsum("oij,roj->roi", self.transition, states[step - 1])
        return states, np.sqrt(self.sensor) * random.standard_normal(states.shape[:3])
