"""Putting finished members together as a model, with what it remembers of its training."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from freerun.arrays import Array
from freerun.models.account import Training
from freerun.models.dynamics import Dynamics
from freerun.models.model import Model
from freerun.training.calibration import Check, calibration, held_out_scores
from freerun.training.finishing import Finished
from freerun.training.folds import all_of
from freerun.training.preparation import Log, Plan
from freerun.training.search.screening import response_times
from freerun.training.search.trials import Pool


def assemble(chosen: Finished, linear: Finished, log: Log, plan: Plan, pool: Pool, with_intervals: bool) -> Model:
    data, n_inputs = plan.data, len(plan.data.inputs)
    warmup = max(candidate.warmup(pool.task) for candidate in chosen.candidates)
    unscaled, scale = np.repeat([[0.0], [1.0]], data.scaling.shape[1], axis=1), data.scaling[1, n_inputs:]

    def model(members: tuple[Dynamics, ...], scaling: Array = data.scaling) -> Model:
        return Model(members, data.inputs, data.outputs, scaling, log.record.dt, warmup)

    final = model(chosen.members, unscaled)
    checks = [
        Check(fold.train, fold.held_out, model(own, unscaled), model(rivals, unscaled))
        for fold, own, rivals in zip(pool.folds, chosen.by_fold, linear.by_fold, strict=True)
        if own and rivals
    ]
    within = Check(data, all_of(data, plan.space.lag), final, final)  # for an undivided log
    inputs, outputs = (
        (tuple(low), tuple(high)) for low, high in map(np.ndarray.tolist, np.hsplit(data.user_ranges, [n_inputs]))
    )
    training = Training(
        len(log.record), inputs, outputs,
        held_out=held_out_scores(checks, scale) if checks else (),
        calibration=calibration(checks or [within], final, scale) if with_intervals and len(within.stretches) else None,
        time_constant=max(float(response_times(chosen.members[0].plant, data).max()), 1.0),
        season=plan.networks.screening.season,
        fingerprint=log.fingerprint,
    )  # fmt: skip
    replicates = tuple(model(group) for group in chosen.replicates if group)
    return replace(model(chosen.members), training=training, baseline=model(linear.members), replicates=replicates)
