"""The period with which a series repeats, such as a year in daily data."""

from __future__ import annotations

import numpy as np
from scipy.ndimage import median_filter

from freerun.arrays import Array
from freerun.data.record import Record
from freerun.diagnosis.regression import least_squares, standardised, with_constant

_MOST_ROWS = 2**17
_FEWEST_CYCLES = 2
_FALSE_ALARM = 1e-5
_BACKGROUND = 41  # frequencies
_LEAST_SHARE = 0.02  # of the variance
_MOST_MULTIPLES = 7
_CLEARLY_LESS = 0.9
_CALENDAR = (86_400, 7 * 86_400, 365.24 * 86_400)  # seconds; a few noisy cycles cannot tell 365 days from 362


def season(record: Record) -> int | None:
    """Find the period, in samples, of the first seasonal output in the longest experiment. It must come round twice."""
    start, stop = max(record.spans, key=lambda span: span[1] - span[0])
    for y in record.y[max(start, stop - _MOST_ROWS) : stop].T:
        known = np.flatnonzero(~np.isnan(y))
        if len(known) < 24:
            continue
        series = standardised(np.interp(np.arange(known[0], known[-1] + 1), known, y[known])[:, None])[:, 0]
        trend = with_constant(np.linspace(-1, 1, len(series)))
        series = series - trend @ least_squares(trend, series)
        if series.std() > 1e-6 and (cycles := _strongest_line(series)):
            period = len(series) / _refined(series, cycles)
            calendar = [seconds / record.dt for seconds in _CALENDAR] if record.dt else []
            return _best_repeat(series, next((c for c in calendar if abs(c / period - 1) < 0.03), period))
    return None


def _strongest_line(series: Array) -> int | None:
    """The cycles of the strongest line that stands out of the periodogram around it (Fisher's test)."""
    # Without its lag-1 correlation the background is flat, even for a random walk.
    persistence = series[1:] @ series[:-1] / (series @ series)
    whitened = np.abs(np.fft.rfft(series[1:] - persistence * series[:-1], len(series))) ** 2
    background = median_filter(whitened, _BACKGROUND, mode="mirror") / np.log(2)
    power = np.abs(np.fft.rfft(series)) ** 2
    is_line = (whitened > np.log(len(power) / _FALSE_ALARM) * background) & (power > _LEAST_SHARE * power.sum())
    is_line[:_FEWEST_CYCLES] = False
    return int(np.argmax(power * is_line)) if is_line.any() else None


def _refined(series: Array, cycles: float) -> float:
    """The cycles, to a fraction, of the sine that fits best together with a trend."""
    time = np.linspace(0, 1, len(series), endpoint=False)

    def misfit(count: float) -> float:
        features = with_constant(time, np.sin(2 * np.pi * count * time), np.cos(2 * np.pi * count * time))
        return float(np.sum((series - features @ least_squares(features, series)) ** 2))

    for step in (0.25, 0.05, 0.01, 0.002):
        cycles = min(cycles + step * np.arange(-3, 4), key=misfit)
    return cycles


def _best_repeat(series: Array, period: float) -> int:
    """The line may be a harmonic, or a day within a week. A longer lag is taken if it repeats clearly better."""

    def misfit(lag: int) -> float:
        return float(np.var(series[lag:] - series[:-lag]))

    best = max(2, round(period))
    for multiple in range(1, _MOST_MULTIPLES + 1):
        lag = round(multiple * period)
        nearby = range(max(2, lag - lag // 100), min(lag + lag // 100, len(series) // _FEWEST_CYCLES) + 1)
        rival = min(nearby[:: len(nearby) // 50 + 1], key=misfit, default=best)
        # Few cycles leave much to chance.
        if misfit(rival) < (_CLEARLY_LESS - rival / len(series)) * misfit(best):
            best = rival
    return best
