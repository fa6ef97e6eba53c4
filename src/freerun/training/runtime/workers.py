"""Running independent jobs on all cores, or on whatever joblib backend the caller has configured."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

import joblib
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

from freerun.errors import FreerunWarning
from freerun.optim.gram import spare_core
from freerun.training.runtime.clock import Clock

Result = TypeVar("Result")

_THREADS_FROM_ROWS = 20_000  # with less data, Python's share of an iteration makes threads wait for each other
_ORPHAN_CHECK_SECONDS = 0.5


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


class _OneBlasThread:
    """Sums come out differently with another thread count, and whole candidates use the cores better.

    The setting belongs to the process, so the first thread to enter makes it and the last to leave undoes it.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(_libraries().limit(limits=1, user_api="blas"))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


one_blas_thread = _OneBlasThread()


def _pinned(function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    with one_blas_thread:
        return function(*arguments)


def _start_worker() -> None:
    """Ctrl-C is the parent's to handle, and a parent that is killed must leave no worker behind."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    threading.Thread(target=_exit_when_orphaned, args=(parent.pid if parent else os.getppid(),), daemon=True).start()


def _exit_when_orphaned(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_ORPHAN_CHECK_SECONDS)
    os._exit(1)


def _load(module: str) -> None:
    import_module(module)


class Workers:
    def __init__(self, n_jobs: int | None, rows: int, clock: Clock, much_work: bool) -> None:
        self._n_jobs, self._clock = -1 if n_jobs is None else n_jobs, clock
        self._prefer = "threads" if rows >= _THREADS_FROM_ROWS or not much_work else "processes"
        self._streams = get_active_backend(prefer=self._prefer)[0].supports_return_generator
        self._starting: Iterable[None] = ()

    def warm_up(self, module: str) -> None:
        """Processes take a second to start and import the jobs' module, which the first screening can overlap."""
        if self._prefer == "processes" and self._streams:
            count = joblib.effective_n_jobs(self._n_jobs)
            self._starting = self._parallel()(joblib.delayed(_load)(module) for _ in range(count))

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(Exception):  # a failure that matters has come up with a real job
            list(self._starting)

    def _parallel(self) -> joblib.Parallel:
        return joblib.Parallel(
            self._n_jobs, prefer=self._prefer, return_as="generator" if self._streams else "list", batch_size=1,
            max_nbytes=None, initializer=_start_worker,
        )  # fmt: skip

    def _alone(self, function: Callable[..., Result], job: tuple[Any, ...]) -> Result:
        token = spare_core.set(self._n_jobs != 1)
        try:
            return function(*job)
        finally:
            spare_core.reset(token)

    def map(
        self, function: Callable[..., Result], jobs: Sequence[tuple[Any, ...]], here: bool = False
    ) -> Iterator[Result]:
        """Results in order. Once the clock runs out no more jobs start, so there may be fewer.

        Jobs that run `here` are not worth sending anywhere, and all of them are done.
        """
        if here or len(jobs) < 2:
            yield from (self._alone(function, job) for job in jobs)
            return
        wanted, done = (job for job in jobs if not self._clock.expired()), 0
        try:
            for result in self._parallel()(joblib.delayed(_pinned)(function, job) for job in wanted):
                done += 1
                yield result
        except BrokenExecutor:
            if self._clock.interrupted:  # Ctrl-C kills a worker that is still starting
                return
            message = "a worker process was killed, perhaps for lack of memory; the fit goes on without workers"
            warnings.warn(message, FreerunWarning, stacklevel=2)
            self._n_jobs = 1
            yield from self.map(function, jobs[done:])
