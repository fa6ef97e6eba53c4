"""Running a model one sample at a time."""

from __future__ import annotations

from math import isfinite, nan
from typing import Any, Literal

import numpy as np

from freerun.arrays import Array
from freerun.engine.runnable import DIVERGED
from freerun.models.alignment import one_sample
from freerun.models.checks import frozen
from freerun.models.ensemble import Ensemble
from freerun.models.running import check_flags


class Stepper:
    """A model and its changing state. `limited` says whether the last step reached one of its limits."""

    def __init__(self, model: Ensemble, state: Any, steps: int = 0) -> None:
        self.model, self.steps, self.limited = model, steps, False
        u, y, out = (np.zeros((1, len(side))) for side in (model.inputs, model.outputs, model.outputs))
        self._state = np.zeros((1, model.program.state_size))
        self._advance = model.program.single_step(u, y, self._state, out)
        self._u, self._y, self._out = u[0], y[0], out[0]
        self._y.fill(nan)
        self.state = state

    def __reduce__(self) -> tuple[Any, ...]:
        return Stepper, (self.model, self.state, self.steps)

    @property
    def state(self) -> Array:
        """A copy of the state. Assign one to resume from it."""
        return self._state[0].copy()

    @state.setter
    def state(self, state: Any) -> None:
        self._state[0] = frozen("the state", state, self._state.shape[1:])

    def step(self, u: Any = (), y: Any = None) -> Array:
        """Return the outputs for these inputs. Then, if `y` is given, take in that measurement."""
        if isinstance(u, float) and len(self._u) == 1 and isfinite(u):
            self._u[0] = u
        else:
            self._set(self._u, u, "input")
        if y is None:
            flags = self._advance()
        else:
            try:
                self._set(self._y, y, "output")
                flags = self._advance()
            finally:
                self._y.fill(nan)
        self.steps += 1
        if flags or self.limited:
            if flags & DIVERGED or not self.limited:  # one warning for each arrival at a limit
                check_flags(np.array([flags], dtype=np.uint8), self.steps - 1)
            self.limited = bool(flags)
        return self._out.copy()

    def _set(self, buffer: Array, values: Any, role: Literal["input", "output"]) -> None:
        try:  # the usual case is checked at once; anything else takes the careful way below
            numbers = values.tolist() if type(values) is np.ndarray else values
            numbers = [numbers] if isinstance(numbers, float | int) else numbers
            if type(numbers) in (list, tuple) and len(numbers) == len(buffer) and isfinite(sum(numbers)):
                buffer[:] = values
                return
        except (TypeError, ValueError):
            pass
        buffer[:] = one_sample(self.model, values, role)
