"""The controller's settings: what the user gave, and for the rest, what the model's step responses suggest."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from freerun.arrays import Array, Indices
from freerun.capacity import whole_number
from freerun.control import arguments
from freerun.control.behaviour import SHORTEST, Behaviour, behaviour_of
from freerun.errors import OptionError
from freerun.models.ensemble import scaling
from freerun.models.model import Model

MAX_HORIZON = 10_000
MAX_UNKNOWNS = 1_000  # moves times inputs: a step then takes a tenth of a second
_MAX_JACOBIAN = 20_000_000  # numbers
_MAX_SOFT_ROWS = 4_000

_LONGEST_HORIZON = 200  # by default, and beyond the dead time
_DEFAULT_MOVES = 8  # for each input: more change the first move little, and cost time
_PACE = 10  # settling times over this set the loop's and the estimator's time scale: about twice the plant's speed
_QUICKEST_ADAPTATION = 3.0  # samples


@dataclass(frozen=True, eq=False)
class Settings:
    """Everything is in the user's units. Bounds have two rows; inputs are the manipulated ones."""

    horizon: int
    moves: tuple[int, ...]  # the samples for which each move is held
    moved: Indices  # among the model's inputs
    u_bounds: Array
    rate: Array
    y_bounds: Array
    weights: Array
    move_weights: Array
    adaptation: float
    max_iterations: int
    scouting: bool  # nudges change the cost that a user's weights state, and need a horizon that shows steady states
    u_window: Array  # finite bounds, within which the model is trusted
    y_ranges: Array
    strengths: Array  # the largest share of an output's range that each input's whole range moves

    @property
    def u_ranges(self) -> Array:
        return self.u_window[1] - self.u_window[0]

    def describe(self, model: Model) -> str:
        lines = [f"MPC over {self.horizon} samples, with {len(self.moves)} moves; adaptation {self.adaptation:.3g}"]
        inputs = zip(self.moved, self.u_bounds.T, self.rate, self.move_weights, strict=True)
        for at, (low, high), rate, weight in inputs:
            limit = f", rate {rate:.4g}" if np.isfinite(rate) else ""
            lines.append(f"  moves {model.input_names[at]}: {low:.4g} to {high:.4g}{limit}, move weight {weight:.3g}")
        lines += [f"  measures {name}" for at, name in enumerate(model.input_names) if at not in self.moved]
        for name, (low, high), weight in zip(model.output_names, self.y_bounds.T, self.weights, strict=True):
            limit = f", kept from {low:.4g} to {high:.4g}" if np.isfinite([low, high]).any() else ""
            lines.append(f"  controls {name}: weight {weight:.3g}{limit}")
        return "\n".join(lines)


def settings_for(
    model: Model, horizon: Any, u_bounds: Any, rate: Any, weights: Any, move_weights: Any, y_bounds: Any, moves: Any,
    measured: Any, adaptation: Any, max_iterations: Any,
) -> Settings:  # fmt: skip
    moved = _manipulated(model, measured)
    inputs, outputs = tuple(model.input_names[at] for at in moved), model.output_names
    trained = np.array(model.training.input_range)[:, moved] if model.training else _unbounded(len(moved))
    u_bounds = arguments.bounds("u_bounds", u_bounds, inputs, trained)
    window = _window(u_bounds, trained, scaling(model, "input")[:, moved])
    behaviour = behaviour_of(model, moved, window)
    usual = int(np.clip(behaviour.memory - behaviour.dead_time, SHORTEST, _LONGEST_HORIZON))
    samples = behaviour.dead_time + usual if horizon is None else whole_number("horizon", horizon, 1, MAX_HORIZON)
    y_ranges = _output_ranges(model, behaviour)
    weights = arguments.amounts("weights", weights, outputs, y_ranges**-2.0)
    span, natural = min(behaviour.settling, samples), min(behaviour.settling, behaviour.dead_time + usual)
    effects = behaviour.effects(span, y_ranges)
    calm = max(span / _PACE, 1.0) ** 2 * (weights @ effects**2) / np.ptp(window, axis=0) ** 2
    if adaptation is None:
        adaptation = max(natural / _PACE, _QUICKEST_ADAPTATION)
    elif not isinstance(adaptation, Real) or not 1 <= float(adaptation) < np.inf:
        raise OptionError(f"adaptation is a number of samples, at least 1; got {adaptation!r}")
    settings = Settings(
        horizon=samples,
        moves=_blocks(moves, samples, horizon is None),
        moved=moved,
        u_bounds=u_bounds,
        rate=arguments.amounts("rate", rate, inputs, np.full(len(moved), np.inf)),
        y_bounds=arguments.bounds("y_bounds", y_bounds, outputs, _unbounded(len(outputs))),
        weights=weights,
        move_weights=arguments.amounts("move_weights", move_weights, inputs, calm),
        adaptation=float(adaptation),
        max_iterations=whole_number("max_iterations", max_iterations, 1),
        scouting=move_weights is None and behaviour.rests and samples >= behaviour.settling,
        u_window=window,
        y_ranges=y_ranges,
        strengths=(behaviour.effects(natural, y_ranges) / y_ranges[:, None]).max(axis=0),
    )
    _check(settings, None if horizon is None else behaviour.dead_time)
    return settings


def _unbounded(count: int) -> Array:
    return np.repeat([[-np.inf], [np.inf]], count, axis=1)


def _manipulated(model: Model, measured: Any) -> Indices:
    names = () if measured is None else measured
    if isinstance(names, str) or not np.iterable(names):
        names = [names]
    fixed = {arguments.position("measured", name, model.input_names) for name in names}
    if len(fixed) == len(model.inputs):
        raise OptionError("the controller has no input to move")
    return np.array([at for at in range(len(model.inputs)) if at not in fixed])


def _window(bounds: Array, trained: Array, scaling: Array) -> Array:
    """The bounds within the training range. Where that is empty or endless, the model's own scale stands in."""
    overlap = np.array([np.maximum(bounds[0], trained[0]), np.minimum(bounds[1], trained[1])])
    window = np.where(overlap[0] < overlap[1], overlap, bounds)
    around = scaling[0].clip(*window) + np.abs(scaling[1]) * [[-1.0], [1.0]]
    return np.where(np.isfinite(window) & (window[0] < window[1]), window, around)


def _output_ranges(model: Model, behaviour: Behaviour) -> Array:
    known = np.ptp(model.training.output_range, axis=0) if model.training else np.zeros(len(model.outputs))
    reached = behaviour.within(behaviour.settling).max(axis=1)
    return np.where(known > 0, known, np.where(reached > 0, reached, np.abs(scaling(model, "output")[1])))


def _blocks(moves: Any, horizon: int, default_horizon: bool) -> tuple[int, ...]:
    if moves is None and default_horizon:  # single samples at first, and then ever longer blocks
        ends = np.geomspace(1, horizon, _DEFAULT_MOVES).round().clip(np.arange(1, _DEFAULT_MOVES + 1))
        return tuple(np.diff(ends, prepend=0).astype(int).tolist())
    if np.iterable(moves):
        lengths = [whole_number("each of moves", length, 1) for length in moves]
        if not 0 < sum(lengths) <= horizon:
            raise OptionError(f"moves lasts {sum(lengths)} samples in all, and the horizon {horizon}")
    else:
        lengths = [1] * (horizon if moves is None else whole_number("moves", moves, 1, horizon))
    return (*lengths[:-1], horizon - sum(lengths[:-1]))


def _check(settings: Settings, dead_time: int | None) -> None:
    if not np.isfinite([*settings.weights, *settings.move_weights]).all():
        raise OptionError("weights and move_weights must be finite")
    if dead_time is not None and settings.horizon < dead_time:
        raise OptionError(f"horizon={settings.horizon} is shorter than an output's delay of {dead_time} samples")
    unknowns, n_outputs = len(settings.moves) * len(settings.moved), len(settings.weights)
    if unknowns > MAX_UNKNOWNS or unknowns * settings.horizon * n_outputs > _MAX_JACOBIAN:
        raise OptionError(f"the plan would have {unknowns:,} unknowns, too many; set moves= to fewer, such as 10")
    soft_rows = settings.horizon * np.isfinite(settings.y_bounds).any(axis=0).sum()
    if soft_rows > _MAX_SOFT_ROWS:
        raise OptionError(f"y_bounds are {soft_rows:,} constraints at this horizon; the limit is {_MAX_SOFT_ROWS:,}")
