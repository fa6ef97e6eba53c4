"""The held-out scores and interval widths that a model carries with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from freerun.arrays import Array, Indices
from freerun.engine.segments import Segments
from freerun.models.account import ByOutput, Calibration, HeldOutScore
from freerun.models.model import Model
from freerun.models.running import forecast_paths, free_run, latest_measured_rows
from freerun.training.dataset import rows_of
from freerun.training.splits import Split

SCORED_HORIZONS = (1, 10, 100)
_HORIZONS = np.array([1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 200, 500])
_LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)
_ORIGINS = 3000
_FEWEST = 10  # errors from which a quantile is taken
_MOST_SEGMENTS = 100


def assess(
    folds: Sequence[tuple[Split, Model, Model, Model]], scale: Array
) -> tuple[tuple[HeldOutScore, ...], Calibration | None]:
    """Each fold is a split, a model and a linear one trained on it, and the final model, all on scaled signals."""
    segments = np.vstack([split.held_out for split, *_ in folds])
    horizons = _HORIZONS[np.maximum(np.diff(segments[:, [0, 3]]).max() // 2, 1) >= _HORIZONS]
    stride = max(1, int(np.diff(segments[:, [1, 3]]).sum()) // _ORIGINS // -(-len(segments) // _MOST_SEGMENTS))
    share = slice(None, None, -(-len(segments) // _MOST_SEGMENTS))
    rolling = np.concatenate([
        _rolling(replace(split, held_out=split.held_out[share]), models, horizons, stride) for split, *models in folds
    ], axis=1)  # fmt: skip
    free = np.concatenate([_free(split, models) for split, *models, _ in folds], axis=1)
    scores = [_score(None, free, scale)]
    scores += [
        _score(int(h), rolling[[0, 1, 2, 4], :, at], scale) for at, h in enumerate(horizons) if h in SCORED_HORIZONS
    ]
    integrating = {output for member in folds[0][-1].members for output in member.integrating}
    return tuple(scores), _calibration(np.abs(rolling[[1, 3]] - rolling[0]), horizons, scale, integrating)


def _last_measured(y: Array) -> Array:
    return np.take_along_axis(y, latest_measured_rows(y).clip(0), axis=0)


def _free(split: Split, models: Sequence[Model]) -> Array:
    """Measured, each model's and held values: (models + 2, rows, outputs)."""
    data, segments = split.train, split.held_out
    rows = rows_of(segments[:, [1, 3]])
    last = np.array([_last_measured(data.y[first:start])[-1] for first, start, _, _ in segments]).reshape(
        -1, data.y.shape[1]
    )
    held = np.repeat(last, segments[:, 3] - segments[:, 1], axis=0)
    return np.array(
        [
            data.y[rows],
            *(free_run(model, data.u, data.y, Segments(np.ascontiguousarray(segments))).y[rows] for model in models),
            held,
        ]
    )


def _rolling(split: Split, models: Sequence[Model], horizons: Indices, stride: int) -> Array:
    """The same for forecasts of held-out rows: (models + 2, targets, horizons, outputs)."""
    stretches = [np.empty((len(models) + 2, 0, len(horizons), split.train.y.shape[1]))]
    for first, start, _, end in split.held_out:
        u, y = split.train.u[first:end], split.train.y[first:end]
        origins = np.arange(min(start - first, 50), end - first, stride)
        rows = origins[:, None] + horizons - 1
        scored = (rows >= start - first) & (rows < len(y))
        measured = np.where(scored[:, :, None], y[rows.clip(0, len(y) - 1)], np.nan)
        paths = [forecast_paths(model, u, y, origins, horizons[-1])[0][:, horizons - 1] for model in models]
        held = np.broadcast_to(_last_measured(y)[origins - 1, None], measured.shape)
        stretches.append(np.array([measured, *paths, held]))
    return np.concatenate(stretches, axis=1)


def _score(horizon: int | None, values: Array, scale: Array) -> HeldOutScore:
    scored = ~np.isnan(values).any(axis=0)

    def rms(deviations: Array) -> ByOutput:
        columns = [deviations[rows, output] for output, rows in enumerate(np.transpose(scored))]
        return tuple(
            float(abs(s) * np.sqrt(np.mean(c**2))) if len(c) else None for c, s in zip(columns, scale, strict=True)
        )

    mean = np.where(scored, values[0], 0).sum(axis=0) / scored.sum(axis=0).clip(1)
    return HeldOutScore(horizon, *(rms(other - values[0]) for other in (*values[1:], mean)))


def _calibration(errors: Array, horizons: Indices, scale: Array, integrating: set[int]) -> Calibration | None:
    """From the held-out errors, or the final model's on those rows where they are larger: its observer differs."""
    enough = (np.count_nonzero(~np.isnan(errors[0]), axis=0) >= _FEWEST).all(axis=1)
    if not enough.any():
        return None
    quantiles = np.nanquantile(errors[:, :, enough], _LEVELS, axis=1, method="weibull").max(axis=1)
    widths = quantiles.transpose(1, 0, 2) * np.abs(scale)
    growth = tuple(0.75 * (output in integrating) for output in range(len(scale)))  # between a random walk and a drift
    return Calibration(
        tuple(horizons[enough].tolist()), _LEVELS, tuple(tuple(map(tuple, w)) for w in widths.tolist()), growth
    )
