"""Effort, counted in work rather than on the clock, so that a fit is repeatable.

The unit is about one second on one core of a current desktop.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

EFFORTS = {"quick": 0.2, "normal": 1.0, "thorough": 4.0}

_SETUP = 2  # iterations' worth of work that a stage spends on starting and on being scored


class Stage(NamedTuple):
    horizon: int | None  # None is the free run
    rows: int
    iterations: int


class Costed(Protocol):
    def iteration_work(self, rows: int) -> float: ...

    @property
    def fewest_rows(self) -> int:
        """This many rows say enough to start training."""


def budget(rows: int, effort: str) -> float:
    """It grows slowly with the rows, since most of a search runs on a part of them."""
    return EFFORTS[effort] * float(np.clip(14 * np.cbrt(rows / 2000), 13, 43))


def work_of(recipe: Costed, stages: list[Stage]) -> float:
    return sum((stage.iterations + _SETUP) * recipe.iteration_work(stage.rows) for stage in stages)


def affordable(recipe: Costed, horizon: int | None, available: int, work: float, iterations: tuple[int, int]) -> Stage:
    """The stage that spends `work` best: as many rows as allow the fewer `iterations`, then more of those."""
    (fewer, most), rows, least = iterations, available, min(available, recipe.fewest_rows)
    while rows > least and recipe.iteration_work(rows) * fewer > work:
        rows = max(least, int(rows / 1.25))
    even_if_too_costly = min(fewer // 3 + 2, most)
    return Stage(horizon, rows, int(np.clip(work / recipe.iteration_work(rows), even_if_too_costly, most)))
