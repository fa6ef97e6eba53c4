"""`fit`: from records to a model."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

from freerun.data.record import Record
from freerun.diagnosis.findings import gravest_first
from freerun.equations.structure import ODE
from freerun.errors import FindingWarning, FreerunWarning, OptionError
from freerun.models.gains import gain_findings
from freerun.models.member import Member
from freerun.models.model import Model, Records
from freerun.models.structures import NARX, StateSpace, Structure
from freerun.training import updating
from freerun.training.assembly import assemble
from freerun.training.equations import about_parameters
from freerun.training.estimation.constraints import Anchor
from freerun.training.finishing import finish
from freerun.training.knowledge import about_bounds, about_gains, output_bounds
from freerun.training.options import Options
from freerun.training.preparation import Log, before_refit, plan_for
from freerun.training.runtime.clock import Clock
from freerun.training.runtime.progress import Progress
from freerun.training.runtime.workers import Workers, one_blas_thread
from freerun.training.search.disturbances import refitted_task
from freerun.training.search.search import search
from freerun.training.search.trials import Pool
from freerun.training.summary import about_soundness, summary_of

Interval = tuple[float | None, float | None]

_REFIT_SHARE = 0.2  # of the budget, and on top of it


def fit(
    records: Records,
    structure: Structure | ODE | Model | None = None,
    *,
    horizon: int | None = None,
    validation: float | Records | None = None,
    stable: bool | None = None,
    closed_loop: bool | None = None,
    integrating: Sequence[str] | None = None,
    bounds: Mapping[str, Interval] | None = None,
    gains: Mapping[tuple[str, str], Interval] | None = None,
    ensemble: int | None = None,
    seed: int = 0,
    effort: str = "normal",
    time_limit: float | None = None,
    max_iterations: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Model:
    """Fit a model to one record or several. Whatever `structure` leaves open is chosen from the data.

    structure: a `NARX`, a `StateSpace`, an `ODE`, or a `Model` to go on training.
    horizon: the objective. None is the free run, 1 the one-step prediction, and k windows of k steps.
    validation: the fraction of time to hold out, or records that are never trained on. 0 holds nothing out.
    stable: None decides from the data which outputs integrate, True allows none to, and False removes
        every constraint and limit.
    closed_loop: whether a controller was moving the inputs. None decides from the log.
    integrating: the outputs that integrate. None decides, and [] allows none.
    bounds: (lower, upper) by output, with None for no bound. They hold in every response, interval and export.
    gains: (lower, upper) by (input, output), on the steady-state gain everywhere in the training range.
    ensemble: the number of networks to average. By default a search averages where that helps.
    effort: "quick", "normal" or "thorough". It is counted in work, so the same seed gives the same model.
    time_limit: seconds after which the best model so far is returned, as it is after Ctrl-C.
    max_iterations: for each network.
    n_jobs: workers, by default one for each core. It does not change the result.
    progress: whether to show a bar; by default, on a terminal.
    """
    if isinstance(records, NARX | StateSpace | ODE | Model):
        raise OptionError(f"fit takes the data first, and then the {type(records).__name__}")
    options = Options(
        horizon, validation, stable, closed_loop, integrating, bounds, gains, ensemble, seed, effort, time_limit,
        max_iterations, n_jobs,
    ).checked()  # fmt: skip
    bar = Progress(progress)
    clock = Clock(options.time_limit, bar.on_iteration)
    with clock.catching_ctrl_c(), one_blas_thread:
        model = _fit(Record.join(records), structure, options, clock, bar)
    for finding in model.findings:
        if finding.severity != "note":
            warnings.warn(str(finding), FindingWarning, stacklevel=2)
    if clock.stopped == "interrupted":
        warnings.warn("the fit was interrupted, so this is only the best model so far", FreerunWarning, stacklevel=2)
    return model


def _fit(
    record: Record, structure: Structure | ODE | Model | None, options: Options, clock: Clock, bar: Progress
) -> Model:
    old = structure if isinstance(structure, Model) else None
    log = Log.of(updating.aligned(record, old) if old else record, options.closed_loop)
    if old and isinstance(old.members[0], Member):
        structure = old = updating.in_the_units_of(log.record, old)
    bounds = old.bounds if old and options.bounds is None else output_bounds(options.bounds, log.record.outputs)
    plan = plan_for(log, structure, options, clock)
    bar.finished("preparation")

    with bar.shown(plan.budget), Workers(options.n_jobs, plan.data.n_rows, clock, plan.space.is_open) as workers:
        workers.warm_up(__name__)
        empty = Pool(plan.data, plan.folds, before_refit(plan.task), workers, plan.budget, bar.on_work)
        pool, chosen, linear = search(plan.space, plan.networks, empty, options.ensemble)
        bar.finished("search" if plan.space.is_open else "training")

        task = replace(refitted_task(pool, chosen.members[0].candidate), max_iterations=options.max_iterations)
        finished = finish(chosen, pool, task, _REFIT_SHARE * plan.budget)
        baseline = finished if linear is chosen else finish(linear, pool, task, 0.0)
        bar.finished("refit")

    model = assemble(finished, baseline, log, plan, pool, with_intervals=not options.holds_nothing_out)
    findings = (
        *log.findings,
        *about_soundness(finished, pool),
        *about_parameters(model),
        *about_gains(options.gains, model, plan.data),
        *about_bounds(bounds, log.record),
        *gain_findings(model),
    )
    model = replace(model, findings=gravest_first(findings), bounds=bounds)
    if old:
        anchor = next((each for each in task.constraints if isinstance(each, Anchor)), None)
        model = updating.with_its_past(model, old, log.record, anchor)
    bar.finished("assessment")
    notes = [finding.text for finding in model.findings if finding.code == "glitches"]
    return replace(model, summary=summary_of(finished, plan.space, pool, notes, bar.timings))
