"""Input signals for an identification experiment."""

from typing import Any

import numpy as np

from freerun.arrays import Array
from freerun.capacity import MAX_CHANNELS, MAX_SAMPLES, whole_number
from freerun.data.record import as_numbers
from freerun.data.resampling import checked_dt
from freerun.errors import OptionError

_CLIPPING_ROUNDS = 200
_CLIPPING_WORK = 20_000_000  # samples times rounds: long periods get fewer rounds


def steps(
    samples: int,
    low: Any = -1.0,
    high: Any = 1.0,
    *,
    hold: int | tuple[int, int] = (5, 50),
    channels: int | None = None,
    seed: int = 0,
) -> Array:
    """Steps to random levels between `low` and `high`, of shape (samples, channels).

    The limits are numbers, or one for each channel. A level lasts `hold` samples, or a random number in the
    range `hold=(shortest, longest)`. Each channel's levels cover its range evenly, in random order.
    """
    low, high = _limits(samples, low, high, channels)
    shortest, longest = _pair("hold", hold if np.ndim(hold) else (hold, hold))
    shortest = whole_number("the shortest hold", shortest, 1)
    longest = whole_number("the longest hold", longest, shortest)
    columns = [_unit_steps(samples, shortest, longest, random) for random in _generators(seed, len(low))]
    return _scaled(np.column_stack(columns), low, high)


def multisine(
    samples: int,
    low: Any = -1.0,
    high: Any = 1.0,
    *,
    band: tuple[float, float] | None = None,
    dt: float = 1.0,
    periods: int = 1,
    channels: int | None = None,
    seed: int = 0,
) -> Array:
    """Sums of equally strong sines that span `low` to `high`, of shape (samples, channels).

    `band` is the lowest and highest frequency in Hz, at a sample time of `dt` seconds; by default, up to a
    fifth of the sampling frequency. The signal repeats `periods` times. The channels take turns at the
    frequencies in the band, so they are uncorrelated at every lag.
    """
    low, high = _limits(samples, low, high, channels)
    period, rest = divmod(samples, whole_number("periods", periods, 1))
    if rest:
        raise OptionError(f"samples must be a multiple of periods, got {samples} and {periods}")
    lines = _lines(period, band, checked_dt(dt), len(low))
    randoms = _generators(seed, len(low))
    columns = [_unit_multisine(period, lines[i :: len(low)], random) for i, random in enumerate(randoms)]
    return _scaled(np.tile(np.column_stack(columns), (periods, 1)), low, high)


def _limits(samples: int, low: Any, high: Any, channels: int | None) -> tuple[Array, Array]:
    lows, highs = np.atleast_1d(as_numbers(low, "low")), np.atleast_1d(as_numbers(high, "high"))
    count = whole_number("channels", max(len(lows), len(highs)) if channels is None else channels, 1, MAX_CHANNELS)
    whole_number("samples", samples, 1, MAX_SAMPLES // count)
    if not {lows.shape, highs.shape} <= {(1,), (count,)}:
        raise OptionError(f"low and high must each be one number or {count}, got {low!r} and {high!r}")
    if not (np.isfinite(lows).all() and np.isfinite(highs).all() and (lows < highs).all()):
        raise OptionError(f"low must be below high, and both finite; got {low!r} and {high!r}")
    return np.broadcast_to(lows, count), np.broadcast_to(highs, count)


def _pair(name: str, value: Any) -> tuple[Any, Any]:
    if np.shape(value) != (2,):
        raise OptionError(f"{name} must be a pair (least, most), got {value!r}")
    return value[0], value[1]


def _generators(seed: int, count: int) -> list[np.random.Generator]:
    return np.random.default_rng(whole_number("seed", seed, 0, 2**64)).spawn(count)


def _scaled(unit: Array, low: Array, high: Array) -> Array:
    return np.clip(low * (1 - unit) + high * unit, low, high)


def _unit_steps(samples: int, shortest: int, longest: int, random: np.random.Generator) -> Array:
    ends = np.cumsum(random.integers(shortest, longest + 1, samples // shortest + 1))
    count = int(np.searchsorted(ends, samples)) + 1
    # One level from each of `count` equal bands: a short experiment leaves no part of the range unvisited.
    levels = (random.permutation(count) + random.random(count)) / count
    return np.repeat(levels, np.diff(np.minimum(ends[:count], samples), prepend=0))


def _lines(period: int, band: Any, dt: float, channels: int) -> np.ndarray:
    """The harmonics of the period that lie in the band."""
    lowest, highest = (0, 0.2 / dt) if band is None else _pair("band", as_numbers(band, "band"))
    if not 0 <= lowest <= highest <= 0.5 / dt * (1 + 1e-9):
        raise OptionError(f"band must rise from 0 or more to at most {0.5 / dt:g} Hz, half of 1/dt; got {band!r}")
    first, last = np.ceil(lowest * period * dt - 1e-9), np.floor(highest * period * dt + 1e-9)
    lines = np.arange(max(int(first), 1), min(int(last), (period - 1) // 2) + 1)
    if len(lines) < channels:
        raise OptionError(
            f"a period of {period} samples has {len(lines)} frequencies in the band, too few for "
            f"{channels} channel(s). Widen the band, or make the period longer"
        )
    return lines


def _unit_multisine(period: int, lines: np.ndarray, random: np.random.Generator) -> Array:
    """One period between 0 and 1. From random phases, clip the peaks and restore the spectrum, repeatedly."""
    spectrum = np.zeros(period // 2 + 1, complex)
    phases = random.uniform(0, 2 * np.pi, len(lines))
    best = np.array([-np.inf, np.inf])
    for level in np.linspace(0.6, 0.95, np.clip(_CLIPPING_WORK // period, 20, _CLIPPING_ROUNDS)):
        spectrum[lines] = np.exp(1j * phases)
        wave = np.fft.irfft(spectrum, period)
        if np.ptp(wave) < np.ptp(best):
            best = wave
        limit = level * np.abs(wave).max()
        phases = np.angle(np.fft.rfft(np.clip(wave, -limit, limit))[lines])
    return (best - best.min()) / np.ptp(best)
