"""Training one candidate: stages of growing horizon and growing data, with early stopping on held-out stretches."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from freerun.engine.segments import Segments
from freerun.models.account import Iteration
from freerun.optim.levenberg_marquardt import Minimiser
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Candidate, Task
from freerun.training.estimation.held_out import held_out_errors, mean_rms
from freerun.training.estimation.objectives import objective
from freerun.training.estimation.prior import Prior
from freerun.training.estimation.problem import rms
from freerun.training.runtime.budget import Stage, work_of

_EVIDENCE_EVERY, _CHECK_EVERY = 3, 6
_PATIENCE = 4  # checks without a better held-out error
_SETTLED = 1e-4  # a fall in cost, over a few steps in a row, that is not worth another
_EXACT = 1e-11
_LATER_IS_BETTER = 1.02  # an earlier state must beat a later one by more than chance would
_DAMPING = 1e-3


def estimate(candidate: Candidate, data: Dataset, held_out: Segments, stages: list[Stage], task: Task) -> Candidate:
    """Run the stages in turn. Returns the state that did best on the held-out stretches, or without any the last."""
    best = candidate
    for number, stage in enumerate(stages):
        iterations = iterations_allowed(stages[number:], task.max_iterations, len(candidate.history))
        if iterations < 1:
            continue
        stage_best, candidate = _StageRun(candidate, data, held_out, stage, task).run(iterations)
        best = _preferred(best, stage_best) if len(held_out) else stage_best
        if task.clock.expired():
            break
    account = {name: getattr(candidate, name) for name in ("history", "rows", "work", "stop_reason")}
    return replace(best, **account)


def iterations_allowed(stages: list[Stage], limit: int | None, done: int) -> int:
    """Count those of the first stage. What a limit leaves is shared, so that the last stage is reached."""
    wanted = stages[0].iterations
    if limit is None:
        return wanted
    return min(wanted, wanted * (limit - done) // sum(stage.iterations for stage in stages))


def _preferred(earlier: Candidate, later: Candidate) -> Candidate:
    return later if later.error <= _LATER_IS_BETTER * earlier.error else earlier


class _StageRun:
    def __init__(self, candidate: Candidate, data: Dataset, held_out: Segments, stage: Stage, task: Task) -> None:
        self.start, self.data, self.held_out, self.task = candidate, data, held_out, task
        part = data.thinned(stage.rows, candidate.recipe.history)
        self.stage = stage._replace(rows=part.n_rows)
        self.problem = objective(candidate, part, task, stage.horizon)
        self.name = {None: "free run", 1: "one step"}.get(stage.horizon, f"windows of {stage.horizon}")
        self.steps: list[Iteration] = []
        self.step_work = candidate.recipe.iteration_work(part.n_rows)

    def run(self, iterations: int) -> tuple[Candidate, Candidate]:
        """Returns the stage's best state on held-out data, and its last."""
        if not len(self.problem.errors):  # this part of the data holds no measurement
            return self.start, self.start
        self._set_up()
        checks: list[Candidate] = []
        reason, calm = "", 0
        while not reason and not (reason := self.task.clock.expired()):
            fall = self._step()
            calm = calm + 1 if fall < _SETTLED else 0
            if not fall or calm > _EVIDENCE_EVERY or self.steps[-1].error < _EXACT:
                reason = "converged"
            elif len(self.steps) == iterations:
                reason = "iteration limit"
            elif len(self.steps) % _CHECK_EVERY == 0 and len(self.held_out):
                checks.append(self._snapshot())
                if len(checks) - np.argmin([check.error for check in checks]) > _PATIENCE:
                    reason = "no gain on held-out data"
        last = replace(self._snapshot(), stop_reason=reason)
        return _preferred(min(checks, key=lambda check: check.error, default=last), last), last

    def _set_up(self) -> None:
        problem = self.problem
        problem.errors.balance(*problem.unpack(problem.start))
        self.prior = Prior(self.start, problem, trusts_history=self.task.disturbance is None)
        resuming = self.start.history and self.start.horizon == self.stage.horizon
        damping = float(np.clip(self.start.damping * 10, 1e-9, _DAMPING)) if resuming else _DAMPING
        self.minimiser = Minimiser(problem, problem.start, self.prior.first_centre(self.start), damping=damping)
        self._reweigh()

    def _step(self) -> float:
        fall = self.minimiser.step()
        self.steps.append(Iteration(self.name, rms(self.minimiser.residuals[: len(self.problem.errors)])))
        self.task.clock.tick(self.steps[-1], self.step_work)
        if len(self.steps) % _EVIDENCE_EVERY == 0:
            self.prior.update(self.minimiser)
            self._reweigh()
        return fall

    def _reweigh(self) -> None:
        """The prior and the penalties keep their weight relative to the errors as those shrink."""
        minimiser = self.minimiser
        minimiser.precision = self.prior.precision(minimiser.residuals[: len(self.problem.errors)])
        minimiser.residuals = self.problem.reweigh(minimiser.x, minimiser.residuals)

    def _snapshot(self) -> Candidate:
        problem, start = self.problem, self.start
        parameters, states = problem.unpack(self.minimiser.x)
        now = replace(
            start,
            parameters=start.form.admissible(parameters),
            spreads=self.prior.spreads,
            horizon=self.stage.horizon,
            rows=self.stage.rows,
            damping=self.minimiser.damping.value,
            history=(*start.history, *self.steps),
            work=start.work + work_of(start.recipe, [self.stage._replace(iterations=len(self.steps))]),
        )
        if problem.n_local:
            now = replace(now, starts=dict(zip(problem.errors.segments.first.tolist(), states, strict=True)))
        if not len(self.held_out):
            return now
        return replace(now, error=mean_rms(held_out_errors(now, self.data, self.task, self.held_out)))
