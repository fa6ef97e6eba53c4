"""Bringing a record to a coarser sample time, without looking ahead.

Each new sample is a weighted mean of old ones. The weights form a triangle two new samples wide that ends
at the present: two moving averages in a row. It has double zeros at the frequencies that would alias to
zero, passes at most 5% above the new sampling frequency, and delays by at most one new sample. Inputs and
outputs are delayed alike, which leaves the linear dynamics between them as they were. No weight is negative,
so nothing overshoots, and missing samples, like those before the start, simply drop out of the mean.
"""

import math
from numbers import Real

import numpy as np
import pandas as pd

from freerun.arrays import Array
from freerun.data.record import RATE_TOLERANCE, Record, same_rate
from freerun.errors import OptionError


def checked_dt(dt: object) -> float:
    if isinstance(dt, bool) or not isinstance(dt, Real) or not 0 < float(dt) < math.inf:
        raise OptionError(f"dt must be a positive number of seconds, got {dt!r}")
    return float(dt)


def resample(record: Record, dt: float) -> Record:
    """`record` with one sample every `dt` seconds. A matching or unknown rate is only relabelled."""
    dt = checked_dt(dt)
    if record.dt is None or same_rate(record.dt, dt) or not len(record):
        return record if record.dt == dt else record.replace(dt=dt)
    if dt < record.dt:
        raise OptionError(f"cannot resample from {record.dt:g} s to {dt:g} s: that would invent measurements")
    ratio = min(dt / record.dt, 2.0 * len(record))
    if math.isclose(ratio, round(ratio), rel_tol=RATE_TOLERANCE / 2):  # a clock that runs a little fast or slow
        ratio = float(round(ratio))
    spans = record.spans
    places = [start + ratio * np.arange(int((stop - start - 1) / ratio + 1e-9) + 1) for start, stop in spans]
    u, y = (
        np.concatenate([_decimate(s[a:b], ratio, len(at)) for (a, b), at in zip(spans, places, strict=True)])
        for s in (record.u, record.y)
    )
    return record.replace(
        u=u,
        y=y,
        dt=dt,
        index=index_between(record.index, np.concatenate(places)),
        breaks=np.cumsum([len(at) for at in places[:-1]], dtype=int).tolist(),
        notes=[*record.notes, f"Resampled from {record.dt:g} s to {dt:g} s, with a causal anti-aliasing filter."],
    )


def _decimate(signal: Array, ratio: float, length: int) -> Array:
    # Under a triangle each old sample counts towards just two new ones. With a whole ratio the present
    # sample can be among them; otherwise that would make the delay vary.
    rows = np.arange(len(signal))
    centres = (rows + (ratio - 1 if ratio.is_integer() else ratio)) / ratio
    nearer = centres.astype(np.intp)
    share = centres - nearer

    def weighted_sums(values: np.ndarray) -> Array:
        sums = np.bincount(nearer, values * (1 - share), length)[:length]
        return np.add(sums, np.bincount(nearer + 1, values * share, length)[:length], dtype=np.float64)

    result = np.full((length, signal.shape[1]), np.nan)
    for channel, values in enumerate(signal.T):
        known = ~np.isnan(values)
        level = values[np.argmax(known)]  # summing deviations keeps a constant signal exact
        is_fresh = np.bincount(nearer, known, length)[:length] > 0
        sums, weights = weighted_sums(np.where(known, values - level, 0)), weighted_sums(known)
        result[is_fresh, channel] = level + sums[is_fresh] / weights[is_fresh]
    result[0] = signal[0]
    return result


def index_between(index: pd.Index, places: Array) -> pd.Index:
    """The index at fractional row positions. Labels that are not times or numbers take the row before."""
    before = (places + 1e-9).astype(np.intp)
    share = np.where(places - before > 1e-9, places - before, 0)
    labels = index[before]
    if not share.any() or index.dtype.kind not in "iufmM":
        return labels
    steps = index[np.minimum(before + 1, len(index) - 1)] - labels
    if index.dtype.kind in "mM":
        microseconds = np.rint(steps / pd.Timedelta(microseconds=1) * share)
        return labels + np.asarray(microseconds).astype("timedelta64[us]")
    return labels + steps * share
