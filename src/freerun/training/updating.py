"""Going on from a model: it follows the new log where that has something to say, and stays as it was elsewhere."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from freerun.arrays import Array
from freerun.data import signals
from freerun.data.record import Record
from freerun.diagnosis.findings import Finding, gravest_first
from freerun.errors import DivergenceError, FreerunWarning
from freerun.models import alignment
from freerun.models.dynamics import Dynamics
from freerun.models.ensemble import scaled, scaling, unscaled
from freerun.models.intervals import lingering
from freerun.models.member import Member
from freerun.models.model import Model
from freerun.training.dataset import Dataset
from freerun.training.estimation.constraints import Anchor
from freerun.training.search.probes import plant_response

_RUNS = 12
_CLEAR_OF_THE_LOG = 0.1  # of an input's range; in between, a model has room to pass from the new to the old
_ANOTHER_UNIT = 3.0  # a ratio of spreads that no wear explains
_COMPARED_ROWS = 20_000  # of a log, that are searched for a change of unit
_FEWEST_COMPARED = 10
_MOVES_WITH = 0.5  # a correlation; below it, the ratio of spreads says nothing of the unit
_ABOUT_EXCITATION = "weak_excitation", "collinear_inputs", "open_gain", "uncertain_gain"
_QUIET = 0.1  # of an output's training range
_SCORED_ROWS = 100_000


def aligned(record: Record, model: Model) -> Record:
    """Give the record the model's channels, in the model's order."""
    u, y = alignment.signals(model, record)
    sides = {"input_names": (model.inputs, record.inputs), "output_names": (model.outputs, record.outputs)}
    names = {key: own if own.named or len(own) != len(new) else new for key, (own, new) in sides.items()}
    return record.replace(u=u, y=y, dt=model.dt or record.dt, **names)


def in_the_units_of(record: Record, model: Model) -> Model:
    """If a sensor's zero or unit has changed, the model would start on a limit or saturate, with no gradient left.

    Such an output, which lies wholly elsewhere than the model's response and yet moves with it, is moved there.
    """
    if not len(model.inputs):
        return model
    rows = min(record.spans[0][1], _COMPARED_ROWS)
    u, y = scaled(model, record.u[:rows], "input"), record.y[:rows]
    response = unscaled(model, plant_response(model, u[None])[0], "output")
    spans = np.ptp(model.training.output_range, axis=0) if model.training else np.zeros(y.shape[1])
    shift, factor = np.array([_unit_map(*each) for each in zip(response.T, y.T, spans, strict=True)]).T
    integrating = list(model.members[0].integrating)
    shift[integrating], factor[integrating] = 0.0, 1.0
    if (shift == 0).all() and (factor == 1).all():
        return model
    offset, scale = scaling(model, "output")
    moved = np.hstack([scaling(model, "input"), [shift + factor * offset, factor * scale]])
    bounds = None if model.bounds is None else shift + factor * model.bounds
    return replace(model, scaling=moved, training=None, baseline=None, replicates=(), bounds=bounds)


def _unit_map(response: Array, measured: Array, span: float) -> tuple[float, float]:
    """The shift and the factor from a response to the measurements.

    Wear and loads explain whatever is small beside the `span` that the model was trained on, however quiet the log.
    """
    settled = np.flatnonzero(np.isfinite(response + measured))
    response, measured = (each[settled[len(settled) // 2 :]] for each in (response, measured))
    if len(response) < _FEWEST_COMPARED or not response.std() or not measured.std():
        return 0.0, 1.0
    factor = measured.std() / response.std()
    is_telling = np.corrcoef(response, measured)[0, 1] >= _MOVES_WITH and response.std() > _QUIET * span
    if not is_telling or 1 / _ANOTHER_UNIT < factor < _ANOTHER_UNIT:
        factor = 1.0
    shift = measured.mean() - factor * response.mean()
    lies_elsewhere = abs(shift) > max(2 * np.ptp(response) + 2 * np.ptp(measured), span)
    return (shift, factor) if factor != 1 or lies_elsewhere else (0.0, 1.0)


def dataset_for(record: Record, model: Model) -> Dataset:
    """Keep the model's own scaling and cover its ranges too, if it knows them."""
    if model.training is None:
        return Dataset.of(record)
    ranges = np.hstack([model.training.input_range, model.training.output_range])
    return Dataset.of(record, model.scaling).covering(ranges)


def anchor_for(model: Model, data: Dataset) -> Anchor | None:
    """The model's responses to steps over its old range, wherever those are clear of the new log's inputs."""
    if model.training is None or not data.varying_inputs:
        return None
    n_inputs, memory = len(data.inputs), max(model.training.time_constant, 3.0)
    low, high = np.sort(
        (np.array(model.training.input_range) - data.scaling[0, :n_inputs]) / data.scaling[1, :n_inputs], axis=0
    )
    steps = int(np.clip(15 * memory, 200, 1000))
    holds = [(1, max(round(steps / 3 * 0.5 ** (run % 4)), 2)) for run in range(_RUNS)]
    shares = np.array(
        [signals.steps(steps, 0, 1, hold=hold, channels=n_inputs, seed=n) for n, hold in enumerate(holds)]
    )
    inputs = low + (high - low) * shares
    seen = data.u[data.rows_after(0)]
    outside = np.maximum(seen.min(axis=0) - inputs, inputs - seen.max(axis=0)) / np.maximum(high - low, 1e-12)
    is_clear = np.array([lingering(run.max(axis=1).clip(0), min(memory, steps)) for run in outside]) > _CLEAR_OF_THE_LOG
    if not is_clear.any():
        return None
    return Anchor(inputs, np.where(is_clear[:, :, None], plant_response(model, inputs), np.nan))


def with_its_past(new: Model, old: Model, record: Record, anchor: Anchor | None) -> Model:
    """What the new log could not show comes from the old model, and a finding says what has changed."""
    if anchor and old.training and new.training:
        calibration = old.training.calibration
        if calibration and new.training.calibration:
            calibration = calibration.no_narrower_than(new.training.calibration)
        new = replace(
            new,
            members=tuple(map(_with_observer_of, old.members, new.members)),
            warmup=max(new.warmup, old.warmup),
            training=msgspec.structs.replace(
                new.training, calibration=calibration, time_constant=old.training.time_constant
            ),
            baseline=old.baseline or new.baseline,
            replicates=old.replicates,  # the new ones are all held to the old model, and so agree whatever it got wrong
            findings=gravest_first(_merged(new.findings, old.findings)),
        )
    return replace(new, findings=(*new.findings, _changes(new, old, record, anchor)))


def _with_observer_of(old: Dynamics, new: Dynamics) -> Dynamics:
    """An observer that is tuned on a narrow log would start badly everywhere else."""
    if not isinstance(old, Member) or not isinstance(new, Member):
        return new
    parameters = np.r_[new.parameters[: new.n_weights], old.parameters[new.n_weights :]]
    return replace(new, parameters=parameters, rest=old.rest, schedule=old.schedule, disturbance=old.disturbance)


def _merged(new: Sequence[Finding], old: Sequence[Finding]) -> Iterator[Finding]:
    """What a narrow log cannot show is known from the old one, with that one's doubts."""
    yield from (finding for finding in old if finding.code in _ABOUT_EXCITATION or finding.severity == "failure")
    for finding in new:
        if finding.code == "feedback":
            yield msgspec.structs.replace(finding, severity="caution")
        elif finding.code not in _ABOUT_EXCITATION:
            yield finding


def _changes(new: Model, old: Model, record: Record, anchor: Anchor | None) -> Finding:
    before, after = (_errors(model, record, max(new.warmup, old.warmup)) for model in (old, new))
    moves = (f"{name} from {b:.3g} to {a:.3g}" for name, b, a in zip(new.output_names, before, after, strict=True))
    text = f"The update took the free run's error on the new log for {', for '.join(moves)}."
    if anchor:
        moved = np.sqrt(np.nanmean((plant_response(new, anchor.inputs) - anchor.responses) ** 2))
        text += f" Outside that log's range the responses moved by {moved:.1%} of the outputs' spread."
    return Finding("updated", "note", text)


def _errors(model: Model, record: Record, warmup: int) -> Array:
    first, end = max(record.spans, key=lambda span: span[1] - span[0])
    part = record[first : min(end, first + _SCORED_ROWS)]
    with warnings.catch_warnings(action="ignore", category=FreerunWarning):
        try:
            errors = model.simulate(part, min(warmup, len(part) // 2)).y - part.y
        except DivergenceError:
            return np.full(len(model.outputs), np.inf)
    return np.sqrt(np.nansum(errors**2, axis=0) / np.isfinite(errors).sum(axis=0).clip(1))
