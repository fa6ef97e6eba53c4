"""The held-out scores and interval widths that a model carries with it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from freerun.arrays import Array, Indices
from freerun.engine.segments import Segments
from freerun.models.account import ByOutput, Calibration, HeldOutScore
from freerun.models.ensemble import Ensemble
from freerun.models.running import forecast_paths, free_run, latest_measured_rows
from freerun.training.dataset import Dataset

SCORED_HORIZONS = (1, 10, 100)
_NEAR, _FAR = np.array([1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100]), np.array([200, 500, 1000, 2000, 5000])
_NEAR_ORIGINS, _FAR_ORIGINS = 3000, 200
_LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)
_FEWEST = 10  # errors from which a quantile is taken
_MOST_STRETCHES = 100
_LEAD = 50  # rows before the first origin
_BLOCKS = 8
_DOUBT = 0.75  # standard errors that are added to each quantile


class Check(NamedTuple):
    """Stretches of a log, and models that have not seen them. All are on scaled signals."""

    data: Dataset
    stretches: Segments
    model: Ensemble
    linear: Ensemble


def held_out_scores(checks: Sequence[Check], scale: Array) -> tuple[HeldOutScore, ...]:
    horizons = _reached(checks, np.array(SCORED_HORIZONS))
    rolling = _forecasts(checks, [(check.model, check.linear) for check in checks], horizons, _NEAR_ORIGINS)
    free = np.concatenate([_free_runs(check) for check in checks], axis=1)
    return _score(None, free, scale), *(_score(int(h), rolling[:, :, at], scale) for at, h in enumerate(horizons))


def calibration(checks: Sequence[Check], final: Ensemble, scale: Array) -> Calibration | None:
    """Use the held-out errors, or the final model's on those rows where they are larger: its observer differs."""
    horizons, widths = [], []
    for wanted, origins in ((_NEAR, _NEAR_ORIGINS), (_FAR, _FAR_ORIGINS)):
        if len(reached := _reached(checks, wanted)):
            measured, *forecasts, _ = _forecasts(checks, [(check.model, final) for check in checks], reached, origins)
            for at, horizon in enumerate(reached.tolist()):
                errors = [np.abs(forecast[:, at] - measured[:, at]).T for forecast in forecasts]
                if np.isfinite(errors).sum(axis=2).min() >= _FEWEST:
                    horizons.append(horizon)
                    widths.append(np.max([[safe_quantiles(own) for own in each] for each in errors], axis=0).T)
    if not horizons:
        return None
    table, member = np.array(widths) * np.abs(scale), final.members[0]
    disturbed, by_output = member.plant is not member, table[:, _LEVELS.index(0.9)].T
    growth = [_growth(horizons, own, output in member.integrating, disturbed) for output, own in enumerate(by_output)]
    return Calibration(tuple(horizons), _LEVELS, tuple(tuple(map(tuple, w)) for w in table.tolist()), tuple(growth))


def safe_quantiles(errors: Array) -> Array:
    """Take quantiles of absolute errors, in order of time, and widen them by how much parts of the log differ.

    Few independent errors, as a short log has at a long horizon, show as a large difference.
    """
    errors = errors[~np.isnan(errors)]
    sizes = np.array([part.mean() for part in np.array_split(errors, _BLOCKS)])
    doubt = sizes.std(ddof=1) / np.sqrt(_BLOCKS) / (sizes.mean() + 1e-300)
    return np.quantile(errors, _LEVELS, method="weibull") * (1 + _DOUBT * doubt)


def _growth(horizons: list[int], widths: Array, integrating: bool, disturbed: bool) -> float:
    """The power of the horizon with which the last widths grew: a random walk has 0.5, and a false slope 1."""
    if not integrating and not disturbed:
        return 0.0
    last = np.array(horizons) >= horizons[-1] / 5
    power = np.polyfit(np.log(horizons)[last], np.log(widths[last] + 1e-300), 1)[0] if last.sum() > 1 else 0.5
    return float(np.clip(power, 0.0, 1.0 if integrating else 0.5))


def _reached(checks: Sequence[Check], horizons: Indices) -> Indices:
    longest = max(int((check.stretches.end - check.stretches.first).max()) for check in checks)
    return horizons[horizons <= max(longest // 2, 1)]


def _last_measured(y: Array) -> Array:
    return np.take_along_axis(y, latest_measured_rows(y).clip(0), axis=0)


def _free_runs(check: Check) -> Array:
    """Stack the measured, the model's, the linear model's and the held values: (4, rows, outputs)."""
    data, stretches, rows = check.data, check.stretches, check.stretches.scored_rows
    last = [
        _last_measured(data.y[first:start])[-1] for first, start in zip(stretches.first, stretches.scored, strict=True)
    ]
    runs = (free_run(model, data.u, data.y, stretches).y[rows] for model in (check.model, check.linear))
    return np.array([data.y[rows], *runs, np.repeat(last, stretches.end - stretches.scored, axis=0)])


def _forecasts(checks: Sequence[Check], models: Sequence[Sequence[Ensemble]], horizons: Indices, count: int) -> Array:
    """Stack what `_free_runs` does for forecasts from about `count` origins: (4, origins, horizons, outputs)."""
    every = -(-sum(len(check.stretches) for check in checks) // _MOST_STRETCHES)
    stride = max(1, sum(len(check.stretches.scored_rows) for check in checks) // (count * every))
    parts = []
    for check, own in zip(checks, models, strict=True):
        for first, start, _, end in check.stretches.bounds[::every]:
            u, y = check.data.u[first:end], check.data.y[first:end]
            origins = np.arange(min(start - first, max(_LEAD, *(model.warmup for model in own))), end - first, stride)
            rows = origins[:, None] + horizons - 1
            scored = (rows >= start - first) & (rows < len(y))
            measured = np.where(scored[:, :, None], y[rows.clip(0, len(y) - 1)], np.nan)
            paths = [forecast_paths(model, u, y, origins, horizons[-1])[0][:, horizons - 1] for model in own]
            held = np.broadcast_to(_last_measured(y)[origins - 1, None], measured.shape)
            parts.append(np.array([measured, *paths, held]))
    return np.concatenate(parts, axis=1)


def _score(horizon: int | None, values: Array, scale: Array) -> HeldOutScore:
    scored = ~np.isnan(values).any(axis=0)

    def rms(deviations: Array) -> ByOutput:
        columns = [deviations[rows, output] for output, rows in enumerate(np.transpose(scored))]
        return tuple(
            float(abs(s) * np.sqrt(np.mean(c**2))) if len(c) else None for c, s in zip(columns, scale, strict=True)
        )

    mean = np.where(scored, values[0], 0).sum(axis=0) / scored.sum(axis=0).clip(1)
    return HeldOutScore(horizon, *(rms(other - values[0]) for other in (*values[1:], mean)))
