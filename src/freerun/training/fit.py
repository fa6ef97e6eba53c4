"""`fit`: from records to a model."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from freerun.data.record import Record
from freerun.errors import DataError, OptionError
from freerun.models import alignment
from freerun.models.member import wired
from freerun.models.model import Model, Records
from freerun.models.structures import NARX, StateSpace, Structure, check_size
from freerun.training.assembly import model_of, summary_of, training_of
from freerun.training.clock import Clock
from freerun.training.dataset import Dataset
from freerun.training.finishing import finish
from freerun.training.given import train_model, train_structure
from freerun.training.options import Options, validation_for
from freerun.training.progress import Progress
from freerun.training.race import Race
from freerun.training.recipes import Choice, Space
from freerun.training.screening import own_feedback, seems_unstable
from freerun.training.search import Search, regressions
from freerun.training.selection import Judge, Selection
from freerun.training.spikes import without_spikes
from freerun.training.splits import Split, splits_for
from freerun.training.stress import Probe
from freerun.training.task import Task
from freerun.training.work import EFFORTS, budget
from freerun.training.workers import Workers, one_blas_thread

_LONGEST_WARMUP = 30
_SHORT_HORIZON = 10
_RESTARTS_IN_A_SEARCH = 60  # among a hundred candidates, some would pass a few restarts by luck


def fit(
    records: Records,
    structure: Structure | Model | None = None,
    *,
    horizon: int | None = None,
    validation: float | Records | None = None,
    stable: bool | None = None,
    ensemble: int | None = None,
    seed: int = 0,
    effort: str = "normal",
    time_limit: float | None = None,
    max_iterations: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Model:
    """Fit a model to one record or several. Whatever `structure` leaves open is chosen from the data.

    structure: a `NARX`, a `StateSpace`, or a `Model` to go on training.
    horizon: the objective. None is the free run, 1 the one-step prediction, and k windows of k steps.
    validation: the fraction of time to hold out, or records that are never trained on. 0 holds nothing out.
    stable: None decides from the data which outputs integrate, True allows none to, and False removes
        every constraint and limit.
    ensemble: the number of networks to average. By default a search averages where that helps.
    effort: "quick", "normal" or "thorough". It is counted in work, so the same seed gives the same model.
    time_limit: seconds after which the best model so far is returned, as it is after Ctrl-C.
    max_iterations: for each network.
    n_jobs: workers, by default one for each core. It does not change the result.
    progress: whether to show a bar; by default, on a terminal.
    """
    if isinstance(records, NARX | StateSpace | Model):
        raise OptionError(f"fit takes the data first, and then the {type(records).__name__}")
    options = Options(horizon, validation, stable, ensemble, seed, effort, time_limit, max_iterations, n_jobs).checked()
    bar = Progress(progress)
    clock = Clock(options.time_limit, bar.on_iteration)
    with clock.catching_ctrl_c(), one_blas_thread():
        record, spikes = without_spikes(Record.join(records))
        record, space = _prepare(record, structure, options)
        data, searching = space.data, not isinstance(structure, Model) and not space.fully_given
        lag = _checked_lag(space, structure)
        splits = splits_for(data, validation_for(validation, record), lag, space.time_constant)
        warmup = int(np.clip(data.typical_length // 8, 1, _LONGEST_WARMUP))
        restarts = _RESTARTS_IN_A_SEARCH if searching else 1
        task = Task(space.horizon, warmup, clock, options.max_iterations, space.time_constant, restarts)
        work = clock.within_limit(budget(data.n_rows, effort)) if searching else budget(data.n_rows, effort) / 4
        with bar.shown(work), Workers(options.n_jobs, data.n_rows, clock, searching) as workers:
            race, probe = Race(splits, _before_refit(task, splits[0], data), workers, bar.on_work), Probe(data)
            bar.finished("preparation")

            chosen, linear = _train(structure, space, Judge(race, probe), options, work, searching)
            bar.finished("search" if searching else "training")

            linear_won = chosen.members == linear.members
            chosen, candidates = finish(chosen, race, probe, task, 0.2 * work)
            baseline = candidates if linear_won else finish(linear, race, probe, task, 0.01 * work)[1]
            bar.finished("refit")

        model = model_of(candidates, race, probe, record.dt)
        linear_model = replace(model_of(baseline, race, probe, record.dt), warmup=model.warmup)
        training = training_of(model, len(record), data, race, chosen, linear)
        bar.finished("assessment")
    summary = summary_of(race, chosen, candidates[0], searching, spikes, bar.timings)
    return replace(model, summary=summary, training=training, baseline=linear_model)


def _before_refit(task: Task, split: Split, data: Dataset) -> Task:
    """Under an iteration limit, a few are kept back for the data that is held out at first."""
    if task.max_iterations and split.train.n_rows < data.n_rows:
        return replace(task, max_iterations=task.max_iterations - task.max_iterations // 6)
    return task


def _prepare(record: Record, structure: Structure | Model | None, options: Options) -> tuple[Record, Space]:
    if not isinstance(structure, NARX | StateSpace | Model | None):
        raise OptionError(f"the structure must be a NARX(...), a StateSpace(...) or a Model, got {structure!r}")
    if isinstance(structure, Model):
        if options.ensemble not in (None, len(structure.members)):
            raise OptionError("a model that goes on training keeps its members, so leave ensemble= out")
        u, y = alignment.signals(structure, record)
        sides = {"input_names": (structure.inputs, record.inputs), "output_names": (structure.outputs, record.outputs)}
        names = {key: own if own.named or len(own) != len(new) else new for key, (own, new) in sides.items()}
        record = record.replace(u=u, y=y, dt=structure.dt or record.dt, **names)
    data = Dataset.of(record)
    if isinstance(structure, Model) and structure.training:
        data = data.covering(np.hstack([structure.training.input_range, structure.training.output_range]))
    # With nothing to drive it, or with an unstable plant, a free run soon says nothing about a model.
    aimless = not data.varying_inputs or (options.stable is False and seems_unstable(own_feedback(data)))
    horizon = options.horizon or (_SHORT_HORIZON if aimless else None)
    return record, Space(
        None if isinstance(structure, Model) else structure, data, horizon, options.stable, options.seed
    )


def _checked_lag(space: Space, structure: Structure | Model | None) -> int:
    """The longest lag that cannot be avoided, if there is enough data for it."""
    smallest = space.recipe(Choice(space.families[-1], 1, space.prompt, input_order=1)).wiring
    wirings = (
        [wired(member, "going on").wiring for member in structure.members]
        if isinstance(structure, Model)
        else [smallest]
    )
    check_size(wirings[0])
    lag, needed = max(w.longest_lag for w in wirings), max(max(len(w.taps) for w in wirings) + 2, 5)
    if (found := space.data.measurements_after(lag)) < needed:
        raise DataError(
            f"too few samples for the lags: with the longest lag at {lag}, {found} measured samples are left "
            f"to fit, and at least {needed} are needed"
        )
    return lag


def _train(
    structure: Structure | Model | None, space: Space, judge: Judge, options: Options, work: float, searching: bool
) -> tuple[Selection, Selection]:
    """The model's members, and those of the best linear model, to compare it with."""
    race, effort = judge.race, EFFORTS[options.effort]
    if searching:
        eligible = Search(space, race, work).run()
        linear = judge.select([e for e in race.entries if e.linear and not e.recipe.integrating], None)
        if eligible:
            return judge.select(eligible, options.ensemble), linear
    else:
        linear = Selection([regressions(space, race, [space.prompt], few=True)[0].runners[0]], "")
    if isinstance(structure, Model):
        return train_model(structure, space, race, work, effort), linear
    return train_structure(space, judge, options.ensemble or 1, work, effort), linear
