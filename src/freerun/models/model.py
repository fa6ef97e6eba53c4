"""The fitted model, and everything that a user can ask of it."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from freerun.arrays import Array
from freerun.capacity import MAX_CHANNELS, whole_number
from freerun.data.record import Record
from freerun.diagnosis.findings import Finding
from freerun.engine.runnable import Flags
from freerun.engine.segments import Segments
from freerun.engine.wiring import Layer
from freerun.errors import DataError, FindingWarning, OptionError
from freerun.models import alignment
from freerun.models.checks import frozen
from freerun.models.ensemble import Ensemble
from freerun.models.intervals import interval, warn_of_extrapolation
from freerun.models.member import Member, pack_layers, wired
from freerun.models.notebook import model_html
from freerun.models.response import Response
from freerun.models.running import check_flags, forecast_paths, free_run, many_runs, rest_states
from freerun.models.screening import screened
from freerun.models.stepper import Stepper
from freerun.models.structures import NARX, Structure, check_size, structure_of, wire

if TYPE_CHECKING:
    from freerun.equations.structure import ODE
    from freerun.models.equations.results import LearnedTerm
    from freerun.models.linear import LinearModel
    from freerun.models.operating import Linearization, SteadyState
    from freerun.models.steps import StepResponse

Records = Record | Sequence[Record]


@dataclass(frozen=True, eq=False, repr=False)
class Model(Ensemble):
    """A model of a plant. Everything that a method takes or gives is in the user's units.

    `baseline` is a linear model fitted to the same data, and `findings` say what that data cannot support.
    """

    baseline: Model | None = None
    findings: tuple[Finding, ...] = ()

    @classmethod
    def from_weights(
        cls, structure: NARX, layers: Sequence[tuple[Any, Any]], n_inputs: int = 1, n_outputs: int = 1,
        *, dt: float | None = None, input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
    ) -> Model:  # fmt: skip
        """The plain layered network with these (W, b): no scaling, bypass or limits.

        W is (units, inputs). The first layer reads the output taps, then the input taps, then any residual
        taps; lags ascend, and within a lag come the channels.
        """
        counts = (
            whole_number("n_inputs", n_inputs, 0, MAX_CHANNELS),
            whole_number("n_outputs", n_outputs, 1, MAX_CHANNELS),
        )
        u, y = (np.empty((0, count)) for count in counts)
        names = Record(u, y, dt, input_names=input_names, output_names=output_names)
        if (
            not isinstance(structure, NARX)
            or None in (structure.y_lags, structure.hidden)
            or (n_inputs and structure.u_lags is None)
        ):
            raise OptionError("from_weights needs a NARX with y_lags, u_lags and hidden all given")
        wiring = check_size(wire(replace(structure, bypass=False), names.inputs, names.outputs))
        member = Member.plain(wiring, pack_layers(wiring, layers))
        return cls((member,), names.inputs, names.outputs, member.program.scaling, names.dt, wiring.longest_lag)

    @classmethod
    def from_equations(
        cls, structure: ODE, dt: float, input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
    ) -> Model:  # fmt: skip
        """The equations with their first guesses, unfitted. Names that are left out are those that they use."""
        from freerun.models.equations.unfitted import unfitted

        member, inputs, outputs = unfitted(structure, dt, input_names, output_names)
        return cls((member,), inputs, outputs, member.scaling, member.sampling.dt, member.system.n_unknown)

    @property
    def parameters(self) -> pd.DataFrame:
        """For a model of equations, this table has each parameter's "value", and its standard error, "std"."""
        from freerun.models.equations import results

        return results.parameter_table(self)

    @property
    def networks(self) -> dict[str, LearnedTerm]:
        """For a model of equations, this maps each network's name to a function of arrays in the user's units."""
        from freerun.models.equations import results

        return results.learned_terms(self)

    def states(self, record: Records) -> pd.DataFrame:
        """Estimate the states of a model of equations at each row, from the measurements up to that row."""
        from freerun.models.equations import results

        return results.state_table(self, Record.join(record))

    @property
    def structure(self) -> Structure:
        """For an ensemble, this is the first member's structure."""
        return structure_of(wired(self.members[0], "structure").wiring, self.inputs, self.outputs)

    @property
    def weights(self) -> list[Layer]:
        """(W, b) of the first member's layers, on scaled signals. Its linear path is in `members[0].parts`."""
        return wired(self.members[0], "weights").layers

    def simulate(self, record: Records, warmup: int | None = None, level: float | None = None) -> Response:
        """The free run: reads all inputs, and only the first `warmup` outputs of each experiment."""
        record = Record.join(record)
        u, y = alignment.signals(self, record)
        spans = alignment.scored_spans(self, record, warmup)
        result = free_run(self, *screened(self, u, y, spans[:, :2]), Segments.after_warm_up(*spans.T))
        for first, end in zip([0, *spans[:, 2]], [*spans[:, 1], len(u)], strict=True):
            result.y[first:end] = np.nan
        horizons = None
        if level is not None:
            horizons = np.ones(len(u), dtype=np.int64)
            for _, start, stop in spans:
                horizons[start:stop] += np.arange(stop - start)
        return self._response(u, result.y, result.flags, record.index, y, level, horizons)

    def predict(
        self, record: Records, horizon: int = 1, warmup: int | None = None, level: float | None = None
    ) -> Response:
        """Rolling prediction: row k reads the inputs up to row k and the outputs up to row k - horizon."""
        record, horizon = Record.join(record), whole_number("horizon", horizon, 1)
        if not len(record.outputs):
            raise DataError("predict needs measured outputs; for inputs alone, use simulate")
        u, y = alignment.signals(self, record)
        predicted, flags = np.full(y.shape, np.nan), np.zeros(len(y), dtype=np.uint8)
        for first, start, stop in alignment.scored_spans(self, record, warmup, horizon - 1):
            origins = np.arange(start - first, stop - first) - (horizon - 1)
            paths, path_flags = forecast_paths(self, u[first:stop], y[first:stop], origins, horizon, horizon - 1)
            predicted[start:stop], flags[start:stop] = paths[:, 0], path_flags[:, 0]
        return self._response(u, predicted, flags, record.index, y, level, np.array([horizon]))

    def forecast(
        self, history: Records, future_u: Any = None, level: float | None = None, *, steps: int | None = None
    ) -> Response:
        """The free run over the rows that follow `history`. A model without inputs takes `steps` instead."""
        u, index = alignment.future_inputs(self, self._last_experiment(history), future_u, steps)
        unread = np.empty((0, len(self.outputs)))
        result = self.program.run(u, unread, Segments.free_run(0, len(u)), self.initial_state(history)[None])
        return self._response(u, result.y, result.flags, index, None, level, np.arange(1, len(u) + 1))

    def simulate_many(self, history: Records | Array, u: Any) -> Array:
        """Free runs from one history, or one state, for inputs of shape (runs, steps, inputs) or a list of tables."""
        inputs = alignment.many_inputs(self, u)
        runs, steps, width = inputs.shape
        rows, starts = inputs.reshape(runs * steps, width), np.arange(runs) * steps
        y, flags = many_runs(self, rows, starts, self._state_after(history)[None], steps)
        check_flags(flags)
        warn_of_extrapolation(self, rows, stacklevel=3)
        return y

    def initial_state(self, history: Records) -> Array:
        """The state for the sample after the last of `history`, in scaled units."""
        history = Record.join(history)
        u, y = alignment.signals(self, self._last_experiment(history))
        u, y = screened(self, u, y, np.array([[0, len(u)]]), len(history) - len(u))
        result = free_run(self, u, y, Segments.warm_up(0, len(u)))
        return result.states[0]

    def rest(self, u: Any, y: Any) -> Array:
        """The state with `u` and `y` in every tap. NaN in `y` stands for the training mean."""
        u, y = alignment.one_sample(self, u, "input"), alignment.one_sample(self, y, "output")
        return rest_states(self, u[None], y[None])[0]

    def stepper(self, history: Records | Array) -> Stepper:
        """Run one sample at a time, from the end of a history or from a state."""
        return Stepper(self, self._state_after(history))

    def linearize(self, state: Any, u: Any = ()) -> Linearization:
        """The exact derivatives of one step by the state and the inputs."""
        from freerun.models import operating

        return operating.linearize(self, state, u)

    def steady_state(self, u: Any = (), *, near: Any = None) -> SteadyState:
        """The equilibrium under constant inputs. Where there are several, `near` is a state to start from."""
        from freerun.models import operating

        return operating.steady_state(self, u, near)

    def steady_input(self, y: Any, *, near: Any = None) -> SteadyState:
        """The equilibrium whose outputs are `y`, with the constant inputs that hold it."""
        from freerun.models import operating

        return operating.steady_input(self, y, near)

    def gains(self, u: Any = None) -> pd.DataFrame:
        """Tabulate, by (input, output), the plant's gain with a 90% interval, its time constant and its dead time.

        They hold for small changes from the steady state under `u`, by default the middle of the training range.
        """
        from freerun.models.gains import gains

        return gains(self, u)

    def step_response(self, u: Any = None, size: Any = None, steps: int | None = None) -> StepResponse:
        """The plant's response to a step in each input from the steady state under `u`, per unit of that step.

        The steps are small unless `size` is given, and the responses last until they settle unless `steps` is.
        """
        from freerun.models.steps import step_response

        return step_response(self, u, size, steps)

    def linear(self, u: Any = None, order: int | None = None) -> LinearModel:
        """The plant, linearised at the steady state under `u`, at the lowest order that matches it within 1%."""
        from freerun.models.linear import linear

        return linear(self.plant, u, order)

    def _last_experiment(self, history: Records) -> Record:
        history = Record.join(history)
        if not len(history):
            raise DataError("the history is empty; it needs at least one row")
        return history[history.breaks[-1] :] if history.breaks else history

    def _state_after(self, history: Records | Array) -> Array:
        if isinstance(history, np.ndarray):
            return frozen("the state", history, (self.program.state_size,))
        return self.initial_state(history)

    def _response(
        self,
        u: Array,
        y: Array,
        flags: Flags,
        index: pd.Index,
        measured: Array | None,
        level: float | None,
        horizons: Any,
    ) -> Response:
        check_flags(flags)
        warn_of_extrapolation(self, u)
        if level is None:
            return Response(y, index, self.output_names, flags.view(bool), measured)
        lower, upper = interval(self, u, y, level, horizons)
        return Response(y, index, self.output_names, flags.view(bool), measured, level, lower, upper)

    def _repr_html_(self) -> str:
        return model_html(self, self.findings)

    def _parameter_lines(self) -> list[str]:
        if isinstance(self.members[0], Member):
            return []
        from freerun.models.equations import results

        return results.parameter_lines(self)

    def __repr__(self) -> str:
        best = self.members[0]
        kind, size = best.describe(), f"{self.n_parameters:,} weights"
        if len(self.members) > 1:
            kind = f"average of {len(self.members)} models, the first of them a {kind}"
            size += " in all"
        rate = "unknown" if self.dt is None else f"{self.dt:g} s"
        lines = [
            f"{kind[0].upper()}{kind[1:]} ({size})",
            f"  outputs: {', '.join(self.output_names)}",
            *(f"  {line}" for line in self._parameter_lines()),
            *(f"  {line}" for line in best.details(self.inputs, self.outputs)),
            f"  sample time: {rate}; warm-up: {self.warmup} samples",
        ]
        if self.integrating:
            lines.append(f"  integrating: {', '.join(self.integrating)}")
        if best.disturbance:
            lines.append("  with a disturbance model: a warm-up takes up offsets, drift and loads")
        for name, (lower, upper) in zip(self.output_names, self.limits.T, strict=True):
            if np.isfinite(upper):
                lines.append(f"  limits on {name}: {lower:.6g} to {upper:.6g}")
        return "\n".join(lines)


def warn_of_failures(model: Model) -> None:
    """Repeat the gravest findings where a model is put to use, which may be long after the fit and by someone else."""
    for finding in model.findings:
        if finding.severity == "failure":
            warnings.warn(f"Do not rely on this model. {finding}", FindingWarning, stacklevel=3)


def check_model(model: object, caller: str) -> None:
    if not isinstance(model, Model):
        raise OptionError(f"{caller} takes a Model first, got {type(model).__name__}")
