"""A trained candidate as it ships: with its filter, its standard errors and the ranges that its networks saw."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from freerun.arrays import Array
from freerun.models.equations.estimates import Estimates, Experiments, Visited
from freerun.models.equations.integrated import Integrated
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Candidate, Task
from freerun.training.estimation.equations.loads import kept_on_track, with_offsets_set
from freerun.training.estimation.equations.observer import with_filter
from freerun.training.estimation.equations.probing import Windows
from freerun.training.estimation.equations.uncertainty import Uncertainty, uncertainty

_MOST_MEASUREMENTS = 200_000  # of a longer log, a sample is taken and its standard errors are scaled
_LEAST_VARIETY = 0.1  # of its size: how much a parameter may differ in a new experiment, if the logged ones agree


def deployed(candidate: Candidate, data: Dataset, task: Task) -> Integrated:
    part = data.thinned(_MOST_MEASUREMENTS // len(data.outputs))
    horizon, trained = candidate.horizon, task
    if task.disturbance and not task.clock.expired() and not task.max_iterations:
        if task.controlled:
            candidate, trained = kept_on_track(candidate, part, task)
        candidate = with_offsets_set(candidate, part, task, horizon)
    runs = Windows(candidate, part, trained, candidate.horizon)
    member, setting = runs.form.member(candidate.parameters), runs.form.setting
    typical, carried = runs.typical, slice(len(setting.system.states), None)
    typical[1, carried] = np.maximum(typical[1, carried], _LEAST_VARIETY * np.abs(typical[0, carried]))
    member = with_filter(replace(member, typical=typical), runs, task)

    if data.n_rows < setting.n_rows:  # a fold's model is only run
        return member
    found = uncertainty(runs) if len(setting.physics) else Uncertainty(np.zeros(0), [], np.zeros(0))
    found = found._replace(std=found.std * np.sqrt(part.n_rows / data.n_rows))
    numbers, shared = member.parameters.copy(), found.beyond[: len(setting.shared)]
    numbers[setting.shared] = np.where(np.isnan(shared), numbers[setting.shared], shared)
    snapped = replace(member, parameters=numbers)
    return replace(snapped if _runs_as_well(snapped, member, runs) else member, estimates=_estimates(runs, found))


def _runs_as_well(changed: Integrated, member: Integrated, runs: Windows) -> bool:
    """Whether parameters may lie exactly on their bounds, which a time constant of zero may not."""
    data, rows = runs.data, runs.segments.scored_rows
    states = runs.form.plant_states(runs.candidate.parameters, data.u, runs.segments.first, runs.starts)[0]
    outputs = (each.plant.program.run(data.u, data.y, runs.segments, states).y[rows] for each in (changed, member))
    new, old = (np.nansum((y - data.y[rows]) ** 2) for y in outputs)
    return bool(new <= 1.01 * old)


def _known(std: Array) -> tuple[float | None, ...]:
    return tuple(value if np.isfinite(value) else None for value in std.tolist())


def _estimates(runs: Windows, found: Uncertainty) -> Estimates:
    form, parameters = runs.form, runs.candidate.parameters
    setting, system, values = form.setting, form.setting.system, form.physics(parameters)
    std, experiments = np.zeros(len(system.parameters)), []
    std[setting.shared] = found.std[: len(setting.shared)]
    for parameter in system.carried:
        own = setting.physics == parameter
        std[parameter] = np.sqrt(np.sum(found.std[own] ** 2)) / own.sum() if own.any() else np.inf
        experiments.append(Experiments(tuple(values[own].tolist()), _known(found.std[own])))
    inputs = system.inputs_of("network", form.numbers_for(parameters), *runs.visited)
    return Estimates(
        _known(std),
        tuple(experiments),
        tuple(
            Visited(*map(tuple, np.quantile(own, [0, 0.5, 1], axis=0).tolist())) for _, own in sorted(inputs.items())
        ),
        tuple(dict.fromkeys(tuple(np.unique(setting.physics[group]).tolist()) for group in found.confounded)),
        tuple(np.unique(setting.physics[~np.isnan(found.beyond)]).tolist()),
    )
