"""Simulated nonlinear plants, for trying freerun out and for developing its defaults."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from freerun.arrays import Array
from freerun.capacity import whole_number
from freerun.data import signals
from freerun.data.record import Record, as_numbers
from freerun.errors import OptionError

State = list[float]


@dataclass(frozen=True)
class Plant:
    """x(k+1) = advance(x(k), u(k)) and y(k) = measure(x(k)), from x(0) = 0."""

    order: int
    advance: Callable[[State, State], State]
    measure: Callable[[State], State] = lambda x: x[:1]
    inputs: tuple[str, ...] = ("u",)
    outputs: tuple[str, ...] = ("y",)
    input_range: tuple[float, float] = (-1.0, 1.0)
    hold: tuple[int, int] = (2, 20)  # the shortest and longest step of an experiment, in samples
    dt: float = 1.0

    def simulate(self, u: Any) -> Array:
        """The noise-free outputs for inputs of shape (samples, inputs)."""
        state, outputs = [0.0] * self.order, []
        for row in as_numbers(u, "u").reshape(-1, len(self.inputs)).tolist():
            outputs.append(self.measure(state))
            state = self.advance(state, row)
        return np.array(outputs)

    def record(self, n_samples: int, seed: int = 0, sensor_noise: float = 0.02, process_noise: float = 0.0) -> Record:
        """An experiment with random steps.

        Sensor noise is a fraction of each output's spread. Process noise is an unmeasured disturbance that
        adds to the inputs, as a fraction of their spread.
        """
        n_samples, (low, high) = whole_number("n_samples", n_samples, 2), self.input_range
        u = signals.steps(n_samples, [low] * len(self.inputs), high, hold=self.hold, seed=seed)
        random = np.random.default_rng([seed, 1])
        y = self.simulate(u + process_noise * u.std(axis=0) * random.standard_normal(u.shape))
        y += sensor_noise * y.std(axis=0) * random.standard_normal(y.shape)
        return Record(u, y, self.dt, input_names=self.inputs, output_names=self.outputs)


def _clip(value: float, lower: float, upper: float) -> float:
    return min(max(value, lower), upper)


def _tanks(x: State, u: State) -> State:
    lower, upper = math.sqrt(x[0]), math.sqrt(x[1])
    return [max(x[0] + 0.12 * upper - 0.1 * lower, 0.0), _clip(x[1] + 0.2 * u[0] - 0.12 * upper, 0.0, 1.8)]


def _friction(x: State, u: State) -> State:
    return [0.8 * x[0] + 0.2 * x[1], 0.92 * x[1] + 0.2 * u[0] - 0.07 * math.tanh(15 * x[1])]


def _coupled(x: State, u: State) -> State:
    exchange = 0.08 * math.tanh(2 * (x[0] - x[1]))
    return [0.9 * x[0] - exchange + 0.15 * u[0] * (1 + 0.4 * u[1]), 0.85 * x[1] + exchange + 0.2 * u[1] ** 3]


def _dead_times(x: State, u: State) -> State:
    return [0.7 * x[0] + 0.3 * math.tanh(1.5 * x[1]) + 0.25 * x[2], u[0], *x[3:], u[1]]


_PLANTS = {
    "tanks": Plant(2, _tanks, inputs=("pump",), outputs=("level",), input_range=(0.0, 1.0), hold=(5, 60), dt=5.0),
    "linear": Plant(2, lambda x, u: [1.5 * x[0] - 0.7 * x[1] + 0.2 * u[0], x[0]]),
    "wiener": Plant(2, lambda x, u: [1.4 * x[0] - 0.6 * x[1] + 0.2 * u[0], x[0]], lambda x: [x[0] + 0.8 * x[0] ** 2]),
    "hammerstein": Plant(2, lambda x, u: [1.3 * x[0] - 0.5 * x[1] + 0.2 * (u[0] ** 3 + 0.5 * u[0] ** 2), x[0]]),
    "saturation": Plant(2, lambda x, u: [0.85 * x[0] + 0.15 * x[1], _clip(0.8 * x[1] + 0.4 * u[0], -0.6, 1.0)]),
    "friction": Plant(2, _friction, hold=(3, 30)),
    "dead_time": Plant(8, _dead_times, inputs=("u1", "u2")),
    "resonance": Plant(
        2, lambda x, u: [1.6 * x[0] - 0.9 * x[1] - 0.15 * x[0] * math.tanh(x[0]) ** 2 + 0.2 * u[0], x[0]], hold=(1, 8)
    ),
    "integrator": Plant(2, lambda x, u: [x[0] + 0.1 * x[1], 0.8 * x[1] + 0.2 * math.tanh(2 * u[0])]),
    "coupled": Plant(2, _coupled, lambda x: x, inputs=("u1", "u2"), outputs=("y1", "y2")),
}

NAMES = tuple(_PLANTS)


def get(name: str = "tanks") -> Plant:
    """One of the plants in `NAMES`."""
    if name not in _PLANTS:
        raise OptionError(f"there is no plant {name!r}; choose from {', '.join(NAMES)}")
    return _PLANTS[name]
