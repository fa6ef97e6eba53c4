"""The choices that make up one wired network and its training."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from freerun.engine.wiring import Wiring
from freerun.models.structures import describe
from freerun.optim.gram import SINGLE_PRECISION_FROM
from freerun.training.estimation.problem import sampling_step

MEAN_ALONE = "the mean alone"
Nonlinearity = Literal["anywhere", "output", "input", "feedback"]
Start = Literal["linear", "random"]


@dataclass(frozen=True)
class Design:
    wiring: Wiring
    integrating: tuple[int, ...] = ()
    bounded: bool = True  # a stable linear path, and limits
    start: Start = "linear"
    nonlinearity: Nonlinearity = "anywhere"  # or only on the way out (Wiener) or in (Hammerstein)
    curriculum: tuple[int, ...] = ()
    closed_form: bool = False  # a plain regression
    levelled: bool = False  # whether its start allows for an offset in each experiment, as under a disturbance
    controlled: tuple[int, ...] = ()  # inputs that react to the outputs, and so may not act on them at once
    series_parallel: bool = False
    least_variance: float = 1.0  # below it, a direction of the taps is no longer magnified
    sharpness: float = 1.0  # the spread of a hidden unit's sum at the start
    regularisation: float = 1.0  # multiplies the prior's precision
    seed: tuple[int, ...] = (0,)

    @property
    def n_weights(self) -> int:
        return self.wiring.n_weights

    @property
    def linear(self) -> bool:
        return not self.wiring.hidden

    @property
    def history(self) -> int:
        return self.wiring.longest_measured_lag

    @property
    def fewest_rows(self) -> int:
        n_outputs = self.wiring.n_outputs
        return max(4000 // min(n_outputs, 3), 10 * self.n_weights // n_outputs, 4 * self.wiring.longest_lag)

    @cached_property
    def _n_fed(self) -> int:
        return len(self.wiring.columns("output", "state", "residual"))

    def iteration_work(self, rows: int) -> float:
        """A model of the nanoseconds that each part takes, fitted to timings."""
        weights, n_outputs = self.n_weights, self.wiring.n_outputs
        simulations = 4.5 * (35 + 0.12 * weights)
        sensitivities = self.wiring.n_computed * (30 + weights * (0.35 + 0.025 * self._n_fed))
        per_product = 0.018 if weights > SINGLE_PRECISION_FROM else 0.033
        curvature = n_outputs * per_product * weights**2 / sampling_step(rows * n_outputs, weights)
        solves = 0.03 * weights**3 + 20 * weights**2
        return 1e-9 * (rows * (simulations + sensitivities + 0.7 * weights * n_outputs + curvature) + solves + 800_000)

    @property
    def title(self) -> str:
        wiring = self.wiring
        if not wiring.taps:
            return MEAN_ALONE
        delays = {tap.channel: tap.lag for tap in reversed(wiring.taps) if tap.source == "input"}
        notes = [describe(wiring)]
        if self.closed_form:
            notes.append("ridge regression" if self.regularisation else "least squares")
        if max(delays.values(), default=0) > 1:
            notes.append(f"dead time {'/'.join(str(delays[channel]) for channel in sorted(delays))}")
        if len(delays) < wiring.n_inputs:
            notes.append(f"{len(delays)} of {wiring.n_inputs} inputs")
        if self.nonlinearity != "anywhere":
            notes.append(f"nonlinear {self.nonlinearity}")
        if self.integrating:
            notes.append("integrating")
        return ", ".join(notes)
