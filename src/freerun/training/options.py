"""Checking `fit`'s arguments."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from freerun.capacity import MAX_MEMBERS, whole_number
from freerun.data.record import Record, same_rate
from freerun.diagnosis.glitches import find_glitches
from freerun.errors import DataError, OptionError
from freerun.training.runtime.budget import EFFORTS


@dataclass(frozen=True)
class Options:
    horizon: int | None
    validation: Any
    stable: bool | None
    closed_loop: bool | None
    integrating: Any
    bounds: Any
    gains: Any
    ensemble: int | None
    seed: int
    effort: str
    time_limit: float | None
    max_iterations: int | None
    n_jobs: int | None

    @property
    def holds_nothing_out(self) -> bool:
        return isinstance(self.validation, Real) and not self.validation

    def checked(self) -> Options:
        if not isinstance(self.effort, str) or self.effort not in EFFORTS:
            raise OptionError(f"effort must be 'quick', 'normal' or 'thorough', got {self.effort!r}")
        for name, switch in {"stable": self.stable, "closed_loop": self.closed_loop}.items():
            if switch is not None and not isinstance(switch, bool | np.bool_):
                raise OptionError(f"{name} must be True, False or None, got {switch!r}")
        if self.time_limit is not None and not (isinstance(self.time_limit, Real) and self.time_limit > 0):
            raise OptionError(f"time_limit must be a positive number of seconds, got {self.time_limit!r}")
        if isinstance(self.validation, Real) and not 0 <= float(self.validation) < 1:
            raise OptionError(f"validation must be records, or a fraction from 0 to below 1; got {self.validation!r}")
        if self.n_jobs is not None and whole_number("n_jobs", self.n_jobs, -4096, 4096) == 0:
            raise OptionError("n_jobs must be a number of workers, or -1 for one on each core; got 0")
        ensemble = {True: 8, False: 1}[self.ensemble] if isinstance(self.ensemble, bool) else self.ensemble
        counts: dict[str, Any] = {"horizon": self.horizon, "max_iterations": self.max_iterations}
        counts = {name: whole_number(name, value, 1) for name, value in counts.items() if value is not None}
        return replace(
            self,
            stable=None if self.stable is None else bool(self.stable),
            closed_loop=None if self.closed_loop is None else bool(self.closed_loop),
            seed=whole_number("seed", self.seed, most=2**64),
            ensemble=None if ensemble is None else whole_number("ensemble", ensemble, 1, MAX_MEMBERS),
            **counts,
        )


def validation_for(validation: Any, record: Record) -> Any:
    """A fraction or None as it is; records as one, with the training record's channels."""
    if validation is None or isinstance(validation, Real):
        return validation
    other = Record.join(validation)
    if not same_rate(other.dt, record.dt):
        raise DataError(f"the validation data's sample time is {other.dt:g} s, the training data's {record.dt:g} s")
    u = other.u[:, record.inputs.positions_in(other.inputs, "input")]
    y = other.y[:, record.outputs.positions_in(other.outputs, "output")]
    other = other.replace(u=u, y=y, input_names=record.inputs, output_names=record.outputs)
    return find_glitches(other).removed_from(other)
