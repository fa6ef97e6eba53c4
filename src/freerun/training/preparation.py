"""Everything that is settled before any candidate trains: the data, what it shows, the space and the task."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from freerun.data.record import Record
from freerun.diagnosis.delays import dead_times
from freerun.diagnosis.feedback import Feedback, find_feedback
from freerun.diagnosis.findings import Finding, log_findings
from freerun.diagnosis.fingerprint import fingerprint
from freerun.diagnosis.glitches import find_glitches
from freerun.diagnosis.seasons import season
from freerun.equations.structure import ODE
from freerun.errors import DataError, OptionError
from freerun.models.model import Model
from freerun.models.structures import NARX, StateSpace, Structure, check_size
from freerun.training import updating
from freerun.training.dataset import Dataset
from freerun.training.equations import Given
from freerun.training.estimation.candidate import Task
from freerun.training.folds import Fold, folds_for, is_step_test
from freerun.training.knowledge import gain_bounds, integrating_outputs
from freerun.training.options import Options, validation_for
from freerun.training.runtime.budget import EFFORTS, budget
from freerun.training.runtime.clock import Clock
from freerun.training.search.choices import Networks
from freerun.training.search.given import GivenModel, GivenStructure, starts_paid_for
from freerun.training.search.open_space import OpenSpace
from freerun.training.search.screening import Screening, delay_variants, own_feedback, seems_unstable, time_constants
from freerun.training.search.space import Space

_LONGEST_WARMUP = 30
_SHORT_HORIZON = 10
_KEPT_BACK = 6  # one in this many iterations
_GIVEN_SHARE = 0.2  # of a search's budget, for each member of a given structure


@dataclass(frozen=True)
class Log:
    """A record without its glitches, and what was found in it."""

    record: Record
    feedback: Feedback
    findings: tuple[Finding, ...]
    fingerprint: tuple[int, ...]

    @classmethod
    def of(cls, given: Record, closed_loop: bool | None) -> Log:
        glitches = find_glitches(given)
        record = glitches.removed_from(given)
        feedback = Feedback() if closed_loop is False else find_feedback(record)
        findings = log_findings(given, glitches, feedback)
        if closed_loop and not feedback.inputs:
            feedback = Feedback(tuple(range(len(record.inputs))))
        return cls(record, feedback, findings, fingerprint(given))


@dataclass(frozen=True)
class Plan:
    data: Dataset
    networks: Networks
    space: Space
    task: Task
    folds: list[Fold]
    budget: float


def plan_for(log: Log, structure: Structure | ODE | Model | None, options: Options, clock: Clock) -> Plan:
    if given := Given.of(structure, log.record):
        return _plan_for_equations(log, given, options, clock)
    assert not isinstance(structure, ODE)
    model = structure if isinstance(structure, Model) else None
    data = updating.dataset_for(log.record, model) if model else Dataset.of(log.record)
    fixed = None if isinstance(structure, Model) else structure
    networks = Networks(fixed, data, _screening(log, data, options), options.seed)
    space = _space(structure, networks, options)
    if is_step_test(data):
        data = data.after_rest(space.lag)
    task = _task(data, networks.screening, model, options, clock)
    _check_length(data, networks)
    folds = folds_for(data, validation_for(options.validation, log.record), space.lag, task.time_constant)
    work = budget(data.n_rows, options.effort)
    if space.is_open:
        return Plan(data, networks, space, task, folds, clock.within_limit(work))
    # Where training is costly, not every fold gets a start.
    work, size = _GIVEN_SHARE * work, len(model.members) if model else options.ensemble or 1
    starts = starts_paid_for(space.sample_recipe(task), data.n_rows, work, task)
    return Plan(data, networks, space, task, folds[: starts if model else max(starts, size)], work * size)


def _plan_for_equations(log: Log, given: Given, options: Options, clock: Clock) -> Plan:
    data = given.dataset(log.record)
    networks = Networks(None, data, _screening(log, data, options), options.seed)
    space = given.space(log.record, data, networks.screening, options)
    # Physics holds beyond the new log without an anchor, and the space finds out itself how long a run may be.
    anchored = given.trained if given.system.active_terms(given.numbers) else None
    task = replace(_task(data, networks.screening, anchored, options, clock), horizon=options.horizon)
    folds = folds_for(data, validation_for(options.validation, log.record), space.lag, 0.0, inner=True)
    share = _GIVEN_SHARE * (3 if given.system.terms else 1)  # networks bring a small search with them
    work = share * budget(data.n_rows, options.effort) * (options.ensemble or 1)
    starts = starts_paid_for(space.sample_recipe(task), data.n_rows, 4 * work, task)
    return Plan(data, networks, space, task, folds[:starts], work)


def _screening(log: Log, data: Dataset, options: Options) -> Screening:
    integrating = integrating_outputs(options.integrating, data.outputs)
    if integrating and options.stable:
        raise OptionError("stable=True allows no output to integrate, so leave it out or integrating= empty")
    controlled = log.feedback.inputs
    delays = delay_variants(data, dead_times(log.record, log.feedback), controlled)
    period = None if data.varying_inputs else season(log.record)
    return Screening(delays, controlled, period, options.stable, integrating)


def _space(structure: Structure | Model | None, networks: Networks, options: Options) -> Space:
    if isinstance(structure, Model):
        if options.ensemble not in (None, len(structure.members)):
            raise OptionError("a model that goes on training keeps its members, so leave ensemble= out")
        return GivenModel(structure, networks)
    if not isinstance(structure, NARX | StateSpace | None):
        raise OptionError(
            f"the structure must be a NARX(...), a StateSpace(...), an ODE(...) or a Model, got {structure!r}"
        )
    check_size(networks.smallest())
    return GivenStructure(networks, options.ensemble or 1) if networks.fully_given else OpenSpace(networks)


def _task(data: Dataset, screening: Screening, model: Model | None, options: Options, clock: Clock) -> Task:
    feedback, horizon = own_feedback(data), options.horizon
    # With nothing to drive it, or with an unstable plant, a free run soon says nothing about a model.
    if horizon is None and (not data.varying_inputs or (options.stable is False and seems_unstable(feedback))):
        horizon = max(_SHORT_HORIZON, screening.season or 0)
    times = time_constants(feedback)
    if model and model.training and model.training.time_constant:
        times = np.full(len(times), model.training.time_constant)
    anchor = updating.anchor_for(model, data) if model else None
    gains = gain_bounds(options.gains, data, float(times.max()) + screening.longest_delay)
    return Task(
        horizon and min(horizon, int(np.diff(data.spans).max())),
        int(np.clip(data.typical_length // 8, 1, _LONGEST_WARMUP)),
        clock,
        options.max_iterations,
        EFFORTS[options.effort],
        times,
        controlled=screening.controlled,
        constraints=(*gains, *filter(None, [anchor])),
    )


def _check_length(data: Dataset, networks: Networks) -> None:
    wiring = networks.smallest()
    lag, needed = wiring.longest_lag, max(len(wiring.taps) + 2, 5)
    if (found := data.measurements_after(lag)) < needed:
        raise DataError(
            f"too few samples for the lags: with the longest lag at {lag}, {found} measured samples are left "
            f"to fit, and at least {needed} are needed"
        )


def before_refit(task: Task) -> Task:
    """Under an iteration limit, a few are kept back for the data that is held out at first."""
    if task.max_iterations is None:
        return task
    return replace(task, max_iterations=task.max_iterations - task.max_iterations // _KEPT_BACK)
