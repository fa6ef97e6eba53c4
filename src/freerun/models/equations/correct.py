"""The `correct` of equations in the lowered operations. `equations/recurrence.py` describes the filter."""

from __future__ import annotations

from freerun.equations.derivatives import jacobian
from freerun.equations.graph import Function
from freerun.equations.symbols import Sketch, clip, maximum, where
from freerun.models.equations.layout import Layout, dot, present
from freerun.models.operations import Operations, Vector, picks


class Correct(Layout):
    def __call__(self, ops: Operations, state: Vector, y: Vector) -> Vector:
        estimate, measured = self.estimate_in(state), picks(y, range(self.system.n_outputs))
        if not self.filter:
            replaced = ops.evaluate("replaced", self._replacement(), ops.select("given", estimate + measured))
            return ops.select("state", self.estimate_in(replaced))
        covariance, size = self.covariance_in(ops, state), self.n_filtered
        for j, sensor in enumerate(self.filter.sensor.tolist()):  # in turn, so that sensors may report one at a time
            seen = ops.evaluate(f"seen{j}", self._measurement(j), ops.select(f"given{j}", estimate + measured))
            slopes = ops.select(f"slopes{j}", picks(seen, range(size)))
            reach = ops.product(f"reach{j}", covariance, slopes, size)
            known = ops.select(f"known{j}", estimate + picks(seen, range(size + 1)) + picks(reach, range(size)))
            updated = ops.evaluate(f"updated{j}", self._update(sensor), known)
            gain = ops.select(f"gain{j}", picks(updated, range(size)))
            noise = ops.select(f"noise{j}", picks(updated, range(size, 2 * size)))
            half = ops.add(f"half{j}", covariance, ops.product(f"first{j}", reach, gain, 1), -1)
            left = ops.add(f"left{j}", ops.product(f"row{j}", slopes, half, size), noise, -1)
            covariance = ops.add(f"covariance{j}", half, ops.product(f"second{j}", gain, left, 1), -1)
            estimate = self.estimate_in(updated, 2 * size)
        return ops.select("state", estimate + picks(covariance, range(size * size)))

    def _replacement(self) -> Function:
        sketch = Sketch()
        state, y = self.estimate(sketch).flat, self.measurements(sketch)
        for at, output in self.system.measured.items():
            state[at] = where(present(y[output]), clip(y[output], *self.system.state_bounds[:, at]), state[at])
        return sketch.function(state)

    def _measurement(self, output: int) -> Function:
        """From the estimate and the outputs to h and the innovation, which are zero if the output is missing."""
        sketch = Sketch()
        estimate, y = self.estimate(sketch), self.measurements(sketch)[output]
        predicted = self.outputs(sketch, estimate)[output]
        (slopes,) = jacobian(sketch, [predicted], estimate.x + estimate.disturbance)
        return sketch.function(where(present(y), value, 0.0) for value in (*slopes, y - predicted))

    def _update(self, sensor: float) -> Function:
        """From the estimate, h, the innovation and P h to the gain, r times the gain, and the new estimate."""
        sketch, size = Sketch(), self.n_filtered
        old, slopes = self.estimate(sketch), sketch.arguments(size)
        (innovation,), reach = sketch.arguments(1), sketch.arguments(size)
        variance = maximum(dot(slopes, reach), 0.0) + sensor
        gain = [value / variance for value in reach]
        z = [value + own * innovation for value, own in zip(old.x + old.disturbance, gain, strict=True)]
        new = old._replace(x=self.system.bounded(z[: self.n_states]), disturbance=z[self.n_states :])
        return sketch.function([*gain, *(sensor * own for own in gain), *new.flat])
