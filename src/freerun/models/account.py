"""What a fitted model remembers of its training."""

from __future__ import annotations

from numbers import Real
from statistics import NormalDist

import msgspec
import numpy as np

from freerun import display
from freerun.arrays import Array, Indices
from freerun.errors import OptionError

Numbers = tuple[float, ...]
ByOutput = tuple[float | None, ...]  # None where an output had no measurement to score


class Iteration(msgspec.Struct, frozen=True, array_like=True):
    stage: str
    error: float  # on the stage's training data, as a fraction of the outputs' spread


class Trial(msgspec.Struct, frozen=True):
    """A candidate of the structure search."""

    description: str
    n_parameters: int
    error: float | None  # on held-out data, as a fraction of the outputs' spread; None if it diverged
    outcome: str


class Summary(msgspec.Struct, frozen=True):
    """How a fit went. `history` follows the first member; `iterations` also counts a given structure's other starts."""

    iterations: int
    stop_reason: str
    choice: str
    history: tuple[Iteration, ...] = ()
    trials: tuple[Trial, ...] = ()
    timings: dict[str, float] = {}  # seconds by phase. Not saved, so equal fits give equal files

    def __str__(self) -> str:
        seconds = f" in {sum(self.timings.values()):.1f} s" if self.timings else ""
        lines = [f"{self.iterations:,} iterations{seconds}; stopped: {self.stop_reason}", self.choice]
        if len(self.trials) > 1:
            width = max(len(trial.description) for trial in self.trials)
            lines.append(f"{'candidate':{width}}  weights  held-out error  outcome")
            for trial in self.trials:
                error = "-" if trial.error is None else f"{100 * trial.error:.3g}%"
                lines.append(f"{trial.description:{width}}  {trial.n_parameters:7}  {error:>14}  {trial.outcome}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        title, *details = str(msgspec.structs.replace(self, trials=())).splitlines()
        errors = ["-" if trial.error is None else f"{100 * trial.error:.3g}%" for trial in self.trials]
        rows = [[t.description, str(t.n_parameters), e, t.outcome] for t, e in zip(self.trials, errors, strict=True)]
        table = display.table(["candidate", "weights", "held-out error", "outcome"], rows, words=(0, 3))
        return display.block(display.heading(title), display.lines(details), table)


class HeldOutScore(msgspec.Struct, frozen=True):
    """RMSE in the user's units on held-out data, from before the final refit on all the data."""

    horizon: int | None  # None is the free run
    model: ByOutput
    linear: ByOutput
    hold: ByOutput  # of holding the last measured value
    spread: ByOutput  # the standard deviation of the scored measurements


class Calibration(msgspec.Struct, frozen=True):
    """Quantiles of the absolute held-out error, in the user's units."""

    horizons: tuple[int, ...]
    levels: Numbers
    widths: tuple[tuple[Numbers, ...], ...]  # by horizon, level and output
    growth: Numbers  # past the last horizon, each output's width grows with this power of the horizon

    def half_widths(self, level: float, horizons: Indices) -> Array:
        if not isinstance(level, Real) or not 0 < level < 1:
            raise OptionError(f"level must be between 0 and 1, such as 0.9; got {level!r}")
        # Per Gaussian quantile a width changes slowly with the level, so it interpolates well.
        wanted, *known = (NormalDist().inv_cdf((1 + p) / 2) for p in (level, *self.levels))
        ratios = np.array(self.widths) / np.array(known)[:, None]
        columns = []
        for output, growth in enumerate(self.growth):
            by_horizon = [wanted * np.interp(wanted, known, row) for row in ratios[:, :, output]]
            widths = np.interp(horizons, self.horizons, by_horizon)
            columns.append(widths * np.maximum(horizons / self.horizons[-1], 1) ** growth if growth else widths)
        return np.column_stack(columns)

    def no_narrower_than(self, other: Calibration) -> Calibration:
        horizons = np.array(self.horizons)
        others = np.stack([other.half_widths(level, horizons) for level in self.levels], axis=1)
        widths = tuple(tuple(map(tuple, table)) for table in np.maximum(self.widths, others).tolist())
        return Calibration(self.horizons, self.levels, widths, tuple(map(max, self.growth, other.growth)))


class Training(msgspec.Struct, frozen=True):
    """Facts about the training data, and about how the model did on the part that was held out."""

    n_samples: int
    input_range: tuple[Numbers, Numbers]  # lowest and highest
    output_range: tuple[Numbers, Numbers]
    held_out: tuple[HeldOutScore, ...] = ()
    calibration: Calibration | None = None
    time_constant: float = 0.0  # of the slowest step response, in samples; 0 if it is not known
    season: int | None = None
    fingerprint: tuple[int, ...] = ()
