"""A plant around an operating point, as a linear model of low order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from freerun.arrays import Array
from freerun.capacity import whole_number
from freerun.errors import OptionError
from freerun.extras import control_signals, require
from freerun.models.ensemble import Ensemble, shares
from freerun.models.operating import linearize, operating_state
from freerun.models.ranges import operating_inputs, usual_span
from freerun.models.reduction import Spectrum, System, frequencies, reduced
from freerun.models.steps import channel_grid

MAX_STATES = 1_000  # of one member: the reduction takes a time that grows with their cube


@dataclass(frozen=True, eq=False, repr=False)
class LinearModel:
    """x(k+1) = A x(k) + B du(k) and dy(k) = C x(k) + D du(k), for changes from `u` and `y` in the user's units."""

    A: Array
    B: Array
    C: Array
    D: Array
    dt: float | None
    u: Array
    y: Array
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]

    @property
    def order(self) -> int:
        return len(self.A)

    @property
    def poles(self) -> Spectrum:
        return np.linalg.eigvals(self.A).astype(complex)

    def __repr__(self) -> str:
        point = ", ".join(f"{name} = {value:.4g}" for name, value in zip(self.input_names, self.u, strict=True))
        return f"<LinearModel of order {self.order} for {', '.join(self.output_names)}, at {point}>"

    def frequency_response(self, omega: Any) -> Spectrum:
        """Complex, as (frequencies, outputs, inputs). `omega` is in rad/s, or radians a sample if `dt` is None."""
        return System(self.A, self.B, self.C, self.D).response(np.ravel(omega) * (self.dt or 1.0))

    def to_control(self) -> Any:
        """A discrete-time `control.StateSpace`."""
        signals = control_signals(self.input_names, self.output_names, self.dt)
        return require("control", "to_control").ss(self.A, self.B, self.C, self.D, **signals)

    def bode_curves(self) -> tuple[Array, Array, Array]:
        """The frequencies of a Bode plot, and at each the gain in dB and the phase in degrees, by output and input."""
        omega = frequencies(System(self.A, self.B, self.C, self.D)) / (self.dt or 1.0)
        response = self.frequency_response(omega)
        response = np.where(response == 0, np.nan, response)
        return omega, 20 * np.log10(np.abs(response)), np.degrees(np.unwrap(np.angle(response), axis=0))

    def bode(self, axes: Any = None) -> Any:
        """Draw on a grid of axes, and return it: magnitude and phase for each output, and a column for each input."""
        axes = channel_grid(axes, 2 * len(self.output_names), len(self.input_names))
        omega, decibels, degrees = self.bode_curves()
        for (row, channel), ax in np.ndenumerate(axes):
            ax.semilogx(omega, (degrees if row % 2 else decibels)[:, row // 2, channel], linewidth=1.4)
        for output, name in enumerate(self.output_names):
            axes[2 * output, 0].set_ylabel(f"{name}\ngain (dB)", parse_math=False)
            axes[2 * output + 1, 0].set_ylabel("phase (°)")
        for top, bottom, name in zip(axes[0], axes[-1], self.input_names, strict=True):
            top.set_title(f"from {name}", fontsize="medium", parse_math=False)
            bottom.set_xlabel(f"frequency (rad/{'s' if self.dt else 'sample'})")
        for ax in axes.flat:
            ax.grid(alpha=0.3)
        return axes


def linear(plant: Ensemble, u: Any, order: int | None) -> LinearModel:
    u, order = operating_inputs(plant, u), None if order is None else whole_number("order", order)
    largest = max(member.state_size for member in plant.members)
    if largest > MAX_STATES:
        raise OptionError(f"linear takes up to {MAX_STATES:,} states in a member, not {largest:,}; linearize takes any")
    full = linearize(plant, operating_state(plant, u), u)
    u_spans, y_spans = usual_span(plant, "input"), usual_span(plant, "output")[:, None]
    b, c, d = full.B * u_spans, full.C / y_spans, full.D * u_spans / y_spans / len(plant.members)
    owned = (slice(own.start, own.stop) for _, own in shares(plant))
    a, b, c, _ = reduced([System(full.sparse_A[own, own].toarray(), b[own], c[:, own], d) for own in owned], order)
    return LinearModel(a, b / u_spans, c * y_spans, full.D, plant.dt, u, full.y, plant.input_names, plant.output_names)
