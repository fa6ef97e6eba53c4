"""A controller and a plant, simulated together."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from freerun.arrays import Array, Mask
from freerun.capacity import whole_number
from freerun.control import arguments
from freerun.control.processes import process_of
from freerun.control.tuning import Settings
from freerun.data.channels import quoted
from freerun.data.record import Record, as_numbers
from freerun.errors import OptionError
from freerun.models.model import Model
from freerun.models.ranges import usual_range

if TYPE_CHECKING:
    from freerun.control.mpc import MPC


@dataclass(frozen=True, eq=False, repr=False)
class ClosedLoop:
    """In row k the plant gave `y`, the sensors read `measured_y`, and then the controller chose `u`.

    `notes` counts the samples in which each unusual thing happened.
    """

    setpoints: Array
    y: Array
    measured_y: Array
    u: Array
    converged: Mask
    notes: dict[str, int]
    model: Model
    settings: Settings

    def __len__(self) -> int:
        return len(self.y)

    @property
    def time(self) -> pd.Index:
        dt = self.model.dt
        return pd.Index((np.arange(len(self)) * dt).round(12), name="time (s)") if dt else pd.RangeIndex(len(self))

    def to_pandas(self) -> pd.DataFrame:
        """The outputs, then `<output>_setpoint`, then the inputs."""
        outputs = self.model.output_names
        columns = [*outputs, *(f"{name}_setpoint" for name in outputs), *self.model.input_names]
        return pd.DataFrame(np.hstack([self.y, self.setpoints, self.u]), self.time, columns)

    def __repr__(self) -> str:
        lines = [f"Closed loop over {len(self):,} samples"]
        for name, errors in zip(self.model.output_names, (self.y - self.setpoints).T, strict=True):
            if len(errors := errors[~np.isnan(errors)]):
                lines.append(f"  {name}: RMS error {np.sqrt(np.mean(errors**2)):.4g}, last error {errors[-1]:.2g}")
        for channel, bounds in zip(self.settings.moved, self.settings.u_bounds.T, strict=True):
            name, u = self.model.input_names[channel], self.u[:, channel]
            share = np.isclose(u[:, None], bounds, rtol=0, atol=1e-6 * np.ptp(u)).any(axis=1).mean()
            lines.append(f"  {name}: {u.min():.4g} to {u.max():.4g}, at a bound {share:.0%} of the time")
        return "\n".join(lines + [f"  in {count:,} samples, {note}" for note, count in self.notes.items()])

    def plot(self, axes: Any = None) -> list[Any]:
        """Draw each output and then each input on axes of its own, and return them."""
        names = self.model.output_names + self.model.input_names
        if axes is None:
            from matplotlib import pyplot

            axes = pyplot.subplots(len(names), sharex=True, figsize=(9, 1 + 1.8 * len(names)), layout="constrained")[1]
        axes, time, n_outputs = list(np.ravel(axes)), self.time, self.y.shape[1]
        for output, ax in enumerate(axes[:n_outputs]):
            if not np.array_equal(self.y, self.measured_y):
                ax.plot(time, self.measured_y[:, output], color="0.75", linewidth=0.8, label="measured")
            ax.step(time, self.setpoints[:, output], "k--", where="post", linewidth=1, label="set point")
            ax.plot(time, self.y[:, output], linewidth=1.4, label="output")
            _draw_bounds(ax, self.settings.y_bounds[:, output])
        for u, ax in zip(self.u.T, axes[n_outputs:], strict=True):
            ax.step(time, u, where="post", color="C1", linewidth=1.2)
        for channel, bounds in zip(self.settings.moved, self.settings.u_bounds.T, strict=True):
            _draw_bounds(axes[n_outputs + channel], bounds)
        for ax, name in zip(axes, names, strict=True):
            ax.set_ylabel(name, parse_math=False)
        axes[0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False)
        axes[-1].set_xlabel(time.name or "sample")
        return axes


def _draw_bounds(ax: Any, bounds: Array) -> None:
    for bound in bounds[np.isfinite(bounds)]:
        ax.axhline(bound, color="C3", linestyle=":", linewidth=1)


def simulate(
    mpc: MPC, history: Record | None, setpoints: Any, plant: Any, measured: Any, load: Any, noise: Any,
    preview: bool, seed: int,
) -> ClosedLoop:  # fmt: skip
    model, settings = mpc.model, mpc.settings
    setpoints = arguments.finite_rows("setpoints", setpoints, model.output_names)
    if len(setpoints) < 2:
        raise OptionError("setpoints needs a row for each sample to simulate, such as np.repeat([1, 2], 100)")
    count = len(setpoints)
    loads = np.nan_to_num(arguments.held(_load_rows(mpc, load), count))
    errors = _sensor_errors(noise, model, count, seed)
    known = _measured_rows(mpc, measured, count)
    process = process_of(model if plant is None else plant, model, history, _first_inputs(mpc, known), settings.moved)
    if history is not None:
        mpc.start(history)
    y, u = np.empty(setpoints.shape), np.empty(loads.shape)
    converged, notes, y[0] = np.empty(count, dtype=bool), Counter[str](), process.y
    for k in range(count):
        wanted = setpoints[min(k + 1, count - 1) :][: settings.horizon] if preview else setpoints[k : k + 1]
        coming = None if known is None else known[k : k + 1 + settings.horizon * preview]
        u[k] = mpc.step(y[k] + errors[k], wanted, measured=coming, applied=None if k else process.u)
        plan = mpc.plan
        converged[k] = plan.converged
        notes.update(plan.notes)
        if k + 1 < count:
            y[k + 1] = process.advance(u[k] + loads[k])
    return ClosedLoop(setpoints, y, y + errors, u, converged, dict(notes), model, settings)


def _load_rows(mpc: MPC, load: Any) -> Array:
    """An array is for the moved inputs alone, unless it has a value or a column for every input."""
    names, moved = mpc.model.input_names, mpc.settings.moved
    if not arguments.has_names(load) and as_numbers(load, "load").shape[-1:] not in ((), (len(names),)):
        moved_names = tuple(names[at] for at in moved)
        load = dict(zip(moved_names, arguments.rows("load", load, moved_names).T, strict=True))
    return arguments.finite_rows("load", load, names)


def _sensor_errors(noise: Any, model: Model, count: int, seed: int) -> Array:
    deviations = arguments.amounts("noise", noise, model.output_names, np.zeros(len(model.outputs)))
    random = np.random.default_rng(whole_number("seed", seed, 0, 2**64))
    return deviations * random.standard_normal((count, len(deviations)))


def _measured_rows(mpc: MPC, measured: Any, count: int) -> Array | None:
    if measured is None:
        return None
    if not mpc.measured:
        raise OptionError("this controller has no measured disturbances; name them with MPC(model, measured=...)")
    rows = arguments.held(arguments.rows("measured", measured, mpc.measured), count)
    if not np.isfinite(rows).all():
        raise OptionError(f"measured needs a finite value in every row for each of {quoted(mpc.measured)}")
    return rows


def _first_inputs(mpc: MPC, known: Array | None) -> Array:
    u = usual_range(mpc.model, "input").mean(axis=0)
    u[mpc.settings.moved] = mpc.settings.u_window.mean(axis=0)
    if known is not None:
        u[np.isin(mpc.model.input_names, mpc.measured)] = known[0]
    return u
