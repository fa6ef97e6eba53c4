"""A plant's gains, time constants and dead times at an operating point, and what the log leaves open of them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import splu

from freerun.arrays import Array, Indices
from freerun.diagnosis.findings import Finding
from freerun.errors import OptionError
from freerun.models.ensemble import Ensemble
from freerun.models.operating import Linearization, linearize, operating_state
from freerun.models.ranges import operating_inputs, usual_span
from freerun.models.steps import SMALL, settled_responses
from freerun.models.uncertainty import LEVEL, half_widths

_NEAR_ONE = 1e-7  # the transfer function is read this far from z = 1, where an integrator has its pole
_LARGE = 0.4  # of an input's range: steps up and down that show its effect even where its slope is zero
_MATTERS = 0.02  # of an output's range, which is about a sensor's noise
_SUBSTANTIAL = 0.1  # of an output's range: an uncertain gain that could move it by less is not worth a finding
_WIDE = 0.5  # of a gain: a loop that is tuned with the usual gain margin of two bears no more


def gains(model: Ensemble, u: Any) -> pd.DataFrame:
    plant, u = model.plant, operating_inputs(model, u)
    state, spans, dt = operating_state(plant, u), usual_span(model, "input"), model.dt or 1.0
    gain, width, poles = _gains_with_widths(model, state, u)
    small = settled_responses(plant, state, u, np.diag(SMALL * spans))[0] / (SMALL * spans)
    lag, delay = _first_order_fits(small, gain * dt**poles, poles)
    effect = _effects(plant, state, u)
    columns = {
        "gain": gain,
        "low": gain - width,
        "high": gain + width,
        "time_constant": lag * dt,
        "dead_time": delay * dt,
        "integrating": poles > 0,
        "integrators": poles,
        "effect": effect,
        "matters": effect > _MATTERS,
    }
    index = pd.MultiIndex.from_product([model.input_names, model.output_names], names=["input", "output"])
    return pd.DataFrame({name: values.T.ravel() for name, values in columns.items()}, index)


def _gains_with_widths(model: Ensemble, state: Array, u: Array) -> tuple[Array, Array, Indices]:
    """The gains, their intervals' half widths, and their integrators, each as (outputs, inputs)."""
    linear = linearize(model.plant, state, u)
    poles = _poles_at_one(linear, usual_span(model, "input") / usual_span(model, "output")[:, None])
    width = half_widths(model, lambda each: _static_gains(linearize(each, operating_state(each, u), u), poles))
    seconds = (model.dt or 1.0) ** poles
    return _static_gains(linear, poles) / seconds, width / seconds, poles


def _transfer(linear: Linearization, distance: float) -> Array:
    """The transfer function at z = 1 + distance."""
    identity = sparse.eye_array(len(linear.B))
    return linear.C @ splu(((identity - linear.sparse_A) + distance * identity).tocsc()).solve(linear.B) + linear.D


def _poles_at_one(linear: Linearization, units: Array) -> Indices:
    """How many integrators lie between each input and output. Each doubles the response as z comes twice as near."""
    near, far = (np.abs(_transfer(linear, distance)) * units + _NEAR_ONE for distance in (_NEAR_ONE, 2 * _NEAR_ONE))
    return np.log2(near / far).round().clip(0).astype(np.int64)


def _static_gains(linear: Linearization, poles: Indices) -> Array:
    """The limit of (z - 1)^poles G(z) at z = 1, by Richardson's extrapolation."""
    gains = np.zeros(poles.shape)
    for count in np.unique(poles):
        step = _NEAR_ONE if count < 2 else _NEAR_ONE ** (1.5 / count)  # a multiple pole magnifies rounding
        near, far = (_transfer(linear, distance) * distance**count for distance in (step, 2 * step))
        gains = np.where(poles == count, 2 * near - far, gains)
    return gains


def _first_order_fits(y: Array, gains: Array, poles: Indices) -> tuple[Array, Array]:
    """The time constant and the dead time, in samples, of each unit step response, or of its slope if it is a ramp."""
    fits = np.full((2, *gains.shape), np.nan)
    for pair, gain in np.ndenumerate(gains):
        if gain:
            order = int(poles[pair])
            rise = np.diff(y[:, pair[0], pair[1]], order, prepend=np.zeros(order)) / gain
            fits[:, pair[0], pair[1]] = _two_point_fit(rise)
    return fits[0], fits[1]


def _two_point_fit(rise: Array) -> tuple[float, float]:
    """Smith's method: a lag reaches 28% after a third of its time constant, and 63% after the whole."""
    elapsed = -np.log(np.maximum(1 - rise, 1e-300))  # in time constants, which is a straight line for a pure lag
    if elapsed.max() < 1:
        return np.nan, np.nan
    after = int((elapsed >= 1).argmax())
    if after == 0 or rise[after] - rise[after - 1] > 1 - 1e-3:  # all of it within one sample
        return 0.0, float(max(after - 1, 0))
    third, whole = (_first_crossing(elapsed, level) for level in (1 / 3, 1.0))
    lag = min(1.5 * (whole - third), whole)
    return lag, round(whole - lag, 2)


def _first_crossing(values: Array, level: float) -> float:
    at = int((values >= level).argmax())
    return at - (values[at] - level) / (values[at] - values[at - 1]) if at else 0.0


def _effects(plant: Ensemble, state: Array, u: Array) -> Array:
    """The largest share of each output's range that large steps move it by, for the whole range of each input."""
    changes = np.diag(_LARGE * usual_span(plant, "input"))
    y = settled_responses(plant, state, u, np.vstack([changes, -changes]))[0]
    peaks = np.abs(y).max(axis=0).reshape(len(plant.outputs), 2, -1).mean(axis=1)
    return np.minimum(peaks / _LARGE / usual_span(plant, "output")[:, None], 1.0)


def gain_findings(model: Ensemble) -> tuple[Finding, ...]:
    """One for each gain, in the middle of the training range, that could matter and that the log leaves open."""
    if len(model.replicates) < 2:
        return ()
    try:
        u = operating_inputs(model, None)
        gain, width, _ = _gains_with_widths(model, operating_state(model.plant, u), u)
        if not (width > _WIDE * np.abs(gain)).any():  # which spares the step responses
            return ()
        table = gains(model, u)
    except OptionError:  # it has no inputs, or no steady state there
        return ()
    shares = (usual_span(model, "input")[:, None] / usual_span(model, "output")).ravel()
    shares = shares * np.where(table.integrating, (model.dt or 1.0) * _samples(model), 1.0)
    size, doubt = table.gain.abs() * shares, (table.high - table.gain) * shares
    is_open = (doubt > _WIDE * np.maximum(size, table.effect)) & (size + doubt > _SUBSTANTIAL)
    return tuple(_finding(source, output, row) for (source, output), row in table[is_open].iterrows())


def _samples(model: Ensemble) -> int:
    """How long an integrator has had to gather an input's effect."""
    return model.training.n_samples if model.training else 1


def _finding(source: str, output: str, row: Any) -> Finding:
    what = "even the sign of the gain" if row.low < 0 < row.high else "the gain"
    text = (
        f"The log leaves {what} from {source} to {output} open: it is {row.gain:.3g}, "
        f"with a {LEVEL:.0%} interval from {row.low:.3g} to {row.high:.3g}."
    )
    advice = f"Log larger steps in {source}, and hold each until {output} has settled."
    return Finding("uncertain_gain", "caution", text, source, advice)
