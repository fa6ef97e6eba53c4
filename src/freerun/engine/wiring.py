"""One static network wired to delay lines: the description that every kind of model comes down to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from freerun.arrays import Array, Indices

Source = Literal["output", "state", "residual", "input"]
Activation = Literal["tanh", "logistic"]
Layer = tuple[Array, Array]


class Tap(NamedTuple):
    source: Source
    channel: int
    lag: int


class Parts(NamedTuple):
    """Views into a flat parameter vector, so writing to them changes it."""

    hidden: list[Layer]  # W is (units, inputs)
    bias: Array  # of the output layer: outputs, then next hidden states
    readout: Array  # on the last hidden layer
    bypass: Array  # on the taps; no columns if the wiring has no linear path
    gain: Array  # (states, outputs): what a residual adds to the hidden states

    @property
    def on_taps(self) -> list[Array]:
        """The matrices that have a column for each tap."""
        return [matrix for matrix, _ in self.hidden[:1]] + [self.bypass] * bool(self.bypass.size)


@dataclass(frozen=True)
class Wiring:
    """The network reads `taps`, and gives the outputs and then the next values of the hidden states."""

    n_inputs: int
    n_outputs: int
    n_states: int
    taps: tuple[Tap, ...]
    hidden: tuple[int, ...] = ()
    activations: tuple[Activation, ...] = ()
    bypass: bool = True  # always so without hidden layers

    @property
    def n_computed(self) -> int:
        return self.n_outputs + self.n_states

    @cached_property
    def n_weights(self) -> int:
        """Without the observer gain, which follows the weights in a parameter vector."""
        sizes = (len(self.taps), *self.hidden)
        inner = sum((fan_in + 1) * units for fan_in, units in zip(sizes, self.hidden, strict=False))
        return inner + self.n_computed * (1 + sum(self.hidden[-1:]) + self.bypass * len(self.taps))

    @property
    def n_parameters(self) -> int:
        return self.n_weights + self.n_states * self.n_outputs

    @cached_property
    def longest_lag(self) -> int:
        return max((tap.lag for tap in self.taps), default=0)

    @cached_property
    def longest_measured_lag(self) -> int:
        """The rows of history that the taps need; hidden states need none."""
        return max((tap.lag for tap in self.taps if tap.source != "state"), default=0)

    @cached_property
    def n_fed(self) -> int:
        """The past outputs and hidden states, which lead the state vector."""
        return sum(tap.source in ("output", "state") for tap in self.state)

    def columns(self, *sources: Source) -> list[int]:
        """Where the taps on these sources stand in the regressor."""
        return [column for column, tap in enumerate(self.taps) if tap.source in sources]

    @cached_property
    def lines(self) -> dict[tuple[Source, int], int]:
        """The depth of each signal's delay line. An output keeps its last value, for `correct`."""
        counts: dict[Source, int] = {
            "output": self.n_outputs,
            "state": self.n_states,
            "residual": self.n_outputs,
            "input": self.n_inputs,
        }
        depths = {
            (source, channel): int(source in ("output", "state"))
            for source, count in counts.items()
            for channel in range(count)
        }
        for source, channel, lag in self.taps:
            depths[source, channel] = max(depths[source, channel], lag)
        return depths

    @cached_property
    def state(self) -> tuple[Tap, ...]:
        """What each element of the state vector holds."""
        return tuple(Tap(*line, lag) for line, depth in self.lines.items() for lag in range(1, depth + 1))

    @cached_property
    def state_lines(self) -> Indices:
        """The number of the line that each element of the state vector belongs to."""
        return np.repeat(np.arange(len(self.lines)), list(self.lines.values()))

    def positions(self, source: Source) -> Indices:
        """Where the state vector holds values of `source`."""
        return np.array([at for at, tap in enumerate(self.state) if tap.source == source], dtype=np.int64)

    @property
    def window_size(self) -> int:
        return len(self.state) + len(self.lines)

    @cached_property
    def plan(self) -> list[int]:
        """The wiring as the kernels read it."""
        heads = dict(zip(self.lines, np.cumsum([0, *(d + 1 for d in self.lines.values())]), strict=False))

        def slots(taps: Sequence[Tap]) -> list[int]:
            return [heads[source, channel] + lag for source, channel, lag in taps]

        sizes = [self.n_inputs, self.n_outputs, self.n_states, len(self.taps), len(self.hidden), self.bypass]
        sizes += [self.window_size, len(self.state), self.n_weights]
        logistic = [name == "logistic" for name in self.activations]
        lists = [*self.hidden, *logistic, *slots(self.taps), *heads.values(), *slots(self.state)]
        return [int(number) for number in sizes + lists]

    def parts(self, parameters: Array) -> Parts:
        hidden, start, fan_in = [], 0, len(self.taps)
        for units in self.hidden:
            block = parameters[start : start + (fan_in + 1) * units].reshape(fan_in + 1, units)
            hidden.append((block[1:].T, block[0]))
            start, fan_in = start + block.size, units
        rows = parameters[start : self.n_weights].reshape(self.n_computed, -1)
        split = 1 + sum(self.hidden[-1:])
        gain = parameters[self.n_weights :].reshape(self.n_states, self.n_outputs)
        return Parts(hidden, rows[:, 0], rows[:, 1:split], rows[:, split:], gain)

    def transition(self, slopes: Array) -> tuple[Array, Array]:
        """A and B of one step, given the derivatives of the network's outputs by its taps."""
        size = len(self.state)
        column = {tap: at for at, tap in enumerate(self.state)}
        column |= {Tap("input", channel, 0): size + channel for channel in range(self.n_inputs)}
        matrix = np.zeros((size, size + self.n_inputs))
        tapped = [column[tap] for tap in self.taps]
        for row, (source, channel, lag) in enumerate(self.state):
            if lag > 1 or source == "input":
                matrix[row, column[Tap(source, channel, lag - 1)]] = 1.0
            elif source != "residual":
                matrix[row, tapped] = slopes[channel + (self.n_outputs if source == "state" else 0)]
        return matrix[:, :size], matrix[:, size:]
