"""The model predictive controller."""

from __future__ import annotations

from contextlib import suppress
from copy import copy
from math import inf, isfinite
from typing import Any

import numpy as np

from freerun.arrays import Array
from freerun.control import arguments
from freerun.control.closed_loop import ClosedLoop, simulate
from freerun.control.kernels.estimator import LOST
from freerun.control.kernels.sqp import FAILED
from freerun.control.plan import WILD_INPUT, Plan, plan_of
from freerun.control.tuning import settings_for
from freerun.control.workspace import Workspace, plausible_changes
from freerun.data.channels import quoted
from freerun.data.record import Record
from freerun.errors import DataError, OptionError
from freerun.models import alignment
from freerun.models.ensemble import plant_state, scaling
from freerun.models.model import Model, Records, check_model, warn_of_failures
from freerun.models.ranges import usual_span
from freerun.models.running import latest_measured_rows

_HISTORY = 40  # adaptation times, after which the estimator has forgotten its start
_MAX_HISTORY = 20_000  # samples


class MPC:
    """A nonlinear, offset-free model predictive controller, in the user's units.

    At sample k it chooses u(k) to u(k + horizon - 1) to minimise the sum of `weights * (y - setpoint)**2` over the
    next `horizon` samples, plus that of `move_weights * (change of u)**2`. Each setting is a number, a sequence or a
    dict by channel; those that are left out follow from the model, and `settings` has the values in use.

    u_bounds: hard, as (lower, upper); the training range by default
    rate: the hard bound on an input's change in one sample
    y_bounds: soft, as (lower, upper)
    moves: how many moves are free before the input is held, or the samples for which each is held
    measured: the inputs that are measured disturbances, which the controller may not move
    adaptation: roughly the samples over which a load is estimated; more is calmer under noise and model error
    """

    def __init__(
        self, model: Model, horizon: int | None = None, *, u_bounds: Any = None, rate: Any = None, weights: Any = None,
        move_weights: Any = None, y_bounds: Any = None, moves: Any = None, measured: Any = None,
        adaptation: float | None = None, max_iterations: int = 50,
    ) -> None:  # fmt: skip
        check_model(model, "MPC")
        warn_of_failures(model)
        self.model = model
        self.settings = settings_for(
            model.plant, horizon, u_bounds, rate, weights, move_weights, y_bounds, moves, measured, adaptation,
            max_iterations,
        )  # fmt: skip
        self._measured = [at for at in range(len(model.inputs)) if at not in self.settings.moved]
        self._work = Workspace(model.plant, self.settings)
        self._plausible_inputs = plausible_changes(model, usual_span(model, "input"))
        self._single = len(model.outputs) == 1
        self._started = False
        self._history: Record | None = None
        self._flags: int | None = None

    @property
    def horizon(self) -> int:
        return self.settings.horizon

    @property
    def measured(self) -> tuple[str, ...]:
        """The inputs that the controller may not move."""
        return tuple(self.model.input_names[at] for at in self._measured)

    def start(self, history: Records) -> None:
        """Take over without a bump, from a record that ends with the sample before the first step."""
        model, history = self.model, Record.join(history)
        if not len(history) or not len(history.outputs):
            raise DataError("the history needs at least one row, with inputs and outputs")
        history = history[history.spans[-1][0] :]
        u, y = alignment.signals(model, history)
        # The model's own observer finds the state, and over the later rows the estimator finds the loads.
        split = min(max(model.warmup, (len(u) + 1) // 2, len(u) - self._memory), len(u))
        state, now = model.initial_state(history[:split]), u[split - 1]
        expected = self._plausible(_outputs_under(model, state, now))
        state = plant_state(model, state)
        self._work.reset(state, now, expected, expected - self._plausible(_outputs_under(model.plant, state, now)))
        for row in range(split, len(u)):
            if self._work.observe(u[row], y[row]) & LOST:
                self._rest(u[row], self._work.estimator.believed)
        self._work.hold(u[-1])
        self._started, self._flags, self._history = True, None, history

    def step(self, y: Any, setpoint: Any, *, measured: Any = None, applied: Any = None) -> Array:
        """Take in the outputs that were measured just now, and return all the inputs to apply now.

        y: NaN is a missing measurement
        setpoint: a value for each output, or rows of them from the next sample on; NaN leaves an output free
        measured: the measured disturbances now, or rows of them from now on; left out, they stay as they were
        applied: the inputs that the plant really had over the last sample, if they were not those returned
        """
        work = self._work
        if self._single and isinstance(y, float) and isinstance(setpoint, float) and -inf < setpoint < inf:
            work.estimator.measured[0] = y
            work.objective.setpoints.fill(setpoint)
        else:
            work.estimator.measured[:] = self._outputs(y)
            work.objective.setpoints[:] = self._setpoints(setpoint)
        input_flags = 0
        if self._measured or measured is not None or applied is not None or not self._started:
            input_flags = self._take_inputs(measured, applied)
        self._flags = work.step()
        if self._flags & LOST:
            self._recover()
        self._flags |= input_flags
        return work.estimator.applied.copy()

    @property
    def plan(self) -> Plan:
        """This is the plan that the last step made."""
        if self._flags is None:
            raise OptionError("there is no plan before the first step")
        return plan_of(self._work, self._flags)

    def simulate(
        self, setpoints: Any, plant: Any = None, *, measured: Any = None, load: Any = 0.0, noise: Any = 0.0,
        preview: bool = False, seed: int = 0,
    ) -> ClosedLoop:  # fmt: skip
        """Close the loop for as many samples as `setpoints` has rows. This controller is left as it is.

        The loop starts from the history that `start` was given, or else at rest.

        plant: the controller's model if None, another model, one of `fr.plants`, or a function that takes the
            inputs and returns the next sample's outputs
        measured: the measured disturbances
        load: unmeasured, and added to the plant's inputs; for all of them, or for the moved ones alone
        noise: the standard deviation of each sensor's noise
        preview: whether the controller knows the set points and measured disturbances ahead
        """
        twin = copy(self)
        twin._work, twin._started = Workspace(self.model.plant, self.settings), False
        return simulate(twin, self._history, setpoints, plant, measured, load, noise, preview, seed)

    @property
    def _memory(self) -> int:
        return min(int(_HISTORY * self.settings.adaptation), _MAX_HISTORY)

    def _outputs(self, y: Any) -> Array:
        if type(y) is np.ndarray and y.dtype == np.float64 and y.shape == self._work.estimator.measured.shape:
            return y
        return arguments.sample("y", y, self.model.output_names)

    def _setpoints(self, values: Any) -> Array:
        names = self.model.output_names
        plain = type(values) is np.ndarray and values.dtype == np.float64 and values.shape == (len(names),)
        if plain and isfinite(sum(values.tolist())):
            return values
        return arguments.held(arguments.finite_rows("setpoint", values, names), self.horizon)

    def _take_inputs(self, measured: Any, applied: Any) -> int:
        """Whatever is not given, or no sensor can have meant, stays as it was last known. Returns the flags."""
        work, names = self._work, self.model.input_names
        if measured is not None and not self._measured:
            raise OptionError("this controller has no measured disturbances; name them with MPC(model, measured=...)")
        given = np.full((self.horizon + 2, len(names)), np.nan)  # from the last sample on
        if applied is not None:
            given[0] = arguments.sample("applied", applied, names)
        if measured is not None:
            rows = arguments.rows("measured", measured, self.measured)
            given[1:, self._measured] = arguments.held(rows, self.horizon + 1)
        is_wild = np.abs(given - scaling(self.model, "input")[0]) > self._plausible_inputs
        given[is_wild] = np.nan
        if not self._started:
            self._start_at_rest(np.where(np.isnan(given[0]), given[1], given[0]))
        given[0] = work.estimator.applied[:] = np.where(np.isnan(given[0]), work.estimator.applied, given[0])
        work.prediction.u[:] = np.take_along_axis(given, latest_measured_rows(given), axis=0)[1:]
        return WILD_INPUT if is_wild.any() else 0

    def _start_at_rest(self, given: Array) -> None:
        """With no history, the plant is taken to have been as it is now for a long time."""
        if np.isnan(given[self._measured]).any():
            raise OptionError(f"the first step needs measured=, the values of {quoted(self.measured)}")
        work, y = self._work, self._work.estimator.measured.copy()
        u = self._resting_inputs(given)
        self._rest(u, y)
        if any(work.observe(u, y) & LOST for _ in range(self._memory)):
            self._rest(u, y)
        self._started = True

    def _resting_inputs(self, given: Array) -> Array:
        """Those that are not given are the ones that best explain the outputs."""
        u = scaling(self.model, "input")[0].copy()
        u[self.settings.moved] = self.settings.u_window.mean(axis=0)
        if not np.isfinite(given[self.settings.moved]).all():
            with suppress(OptionError):
                u = self.model.plant.steady_input(self._plausible(self._work.estimator.measured)).u
            u[self.settings.moved] = u[self.settings.moved].clip(*self.settings.u_bounds)
        return np.where(np.isfinite(given), given, u)

    def _plausible(self, y: Array) -> Array:
        """Put the training mean in the place of whatever no sensor can have meant."""
        middle = scaling(self.model, "output")[0]
        return np.where(np.abs(y - middle) <= self._work.estimator.impossible, y, middle)

    def _rest(self, u: Array, y: Array) -> None:
        y = self._plausible(y)
        self._work.reset(self.model.plant.rest(u, y), u.copy(), y, np.zeros(len(y)))

    def _recover(self) -> None:
        """Start the estimator again at rest. If even that diverges, hold the inputs, within their bounds."""
        work, moved = self._work, self.settings.moved
        ahead = work.prediction.u.copy()
        self._rest(work.estimator.applied, work.estimator.believed)
        work.prediction.u[:] = ahead
        self._flags = LOST | (flags := work.step())
        if flags & LOST:
            work.estimator.applied[moved] = work.estimator.applied[moved].clip(*self.settings.u_bounds)
            work.hold(work.estimator.applied.copy())
            self._flags |= FAILED

    def __repr__(self) -> str:
        return self.settings.describe(self.model)


def _outputs_under(model: Model, state: Array, u: Array) -> Array:
    return model.program.run_many(u[None], np.zeros(1, dtype=np.int64), state[None], 1)[0][0, 0]
