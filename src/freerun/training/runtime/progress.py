"""The progress bar of a fit, and the time that its phases take."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from freerun.models.account import Iteration


class Progress:
    """Draws on standard error: always if `show`, never if it is False, and by default on a terminal."""

    def __init__(self, show: bool | None) -> None:
        self.timings: dict[str, float] = {}
        self._show = bool(sys.stderr and sys.stderr.isatty()) if show is None else show
        self._bar: Any = None
        self._since, self._budget, self._done, self._running = time.perf_counter(), 1.0, 0.0, 0.0

    @contextmanager
    def shown(self, budget: float) -> Iterator[None]:
        if not self._show:
            yield
            return
        from rich import progress
        from rich.console import Console

        columns = (progress.TextColumn("{task.description}"), progress.BarColumn(), progress.TimeElapsedColumn())
        self._budget = budget
        with progress.Progress(
            *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
        ) as self._bar:
            self._task = self._bar.add_task("Fitting", total=1.0)
            yield

    def on_iteration(self, iteration: Iteration, work: float) -> None:
        self._running += work
        self._draw(f"Fitting: {iteration.stage}, error {100 * iteration.error:.3g}%")

    def on_work(self, work: float) -> None:
        self._done = work
        self._draw(None)

    def _draw(self, description: str | None) -> None:
        if self._bar:
            fraction = min(max(self._done, self._running) / self._budget, 0.99)
            self._bar.update(self._task, description=description, completed=fraction)

    def finished(self, phase: str) -> None:
        now = time.perf_counter()
        self.timings[phase], self._since = now - self._since, now
