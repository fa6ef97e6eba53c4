"""What may end a fit early: the time limit, the iteration limit and Ctrl-C."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from freerun.models.account import Iteration

_WORK_PER_SECOND = 1.4  # on two cores, with some to spare


class Clock:
    """Threads share one. A worker process gets a copy that knows only the deadline."""

    def __init__(
        self, time_limit: float | None = None, on_iteration: Callable[[Iteration, float], None] | None = None
    ) -> None:
        self._time_limit = time_limit
        self.deadline = None if time_limit is None else time.time() + time_limit
        self.interrupted, self.stopped, self._on_iteration = False, "", on_iteration

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_on_iteration": None}

    def expired(self) -> str:
        """The reason to stop now, if there is one."""
        late = self.deadline is not None and time.time() >= self.deadline
        reason = "interrupted" if self.interrupted else "time limit" if late else ""
        self.stopped = reason or self.stopped
        return reason

    def within_limit(self, work: float) -> float:
        """A search that cannot finish in time does better to be planned smaller than to be cut off."""
        if self._time_limit is None or work <= _WORK_PER_SECOND * self._time_limit:
            return work
        self.stopped = "time limit"
        return _WORK_PER_SECOND * self._time_limit

    def tick(self, iteration: Iteration, work: float) -> None:
        if self._on_iteration:
            self._on_iteration(iteration, work)

    @contextmanager
    def catching_ctrl_c(self) -> Iterator[None]:
        """The first Ctrl-C ends the fit in good order; a second one is an ordinary KeyboardInterrupt."""
        if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
            yield
            return

        def interrupt(*_: object) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, previous)

        previous = signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)
