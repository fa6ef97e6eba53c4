"""A model's outputs over time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from freerun.arrays import Array, Mask

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Response:
    """`y` has a row for each row of `index`, and is NaN during a warm-up.

    `limited` marks the rows at which the model reached one of its limits. `lower` and `upper` are None
    unless a `level` was asked for.
    """

    y: Array
    index: pd.Index
    output_names: tuple[str, ...]
    limited: Mask
    measured: Array | None = None
    level: float | None = None
    lower: Array | None = None
    upper: Array | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        limited = f"; on a limit in {self.limited.sum():,} rows" if self.limited.any() else ""
        return f"<Response: {len(self):,} samples of {', '.join(self.output_names)}{limited}>"

    def to_pandas(self) -> pd.DataFrame:
        """The outputs, and then `<name>_lower` and `<name>_upper` if there are intervals."""
        kinds = {"": self.y, "_lower": self.lower, "_upper": self.upper}
        present = {suffix: values for suffix, values in kinds.items() if values is not None}
        columns = [name + suffix for suffix in present for name in self.output_names]
        return pd.DataFrame(np.hstack(list(present.values())), index=self.index, columns=columns)

    def plot(self, axes: Any = None, label: str = "model") -> list[Axes]:
        """Draw each output on axes of its own, and return them. Measurements are drawn on empty axes only."""
        if axes is None:
            from matplotlib import pyplot

            count = len(self.output_names)
            axes = pyplot.subplots(count, sharex=True, figsize=(9, 1 + 2.2 * count), layout="constrained")[1]
        axes = list(np.ravel(axes))
        ordered = self.index.is_monotonic_increasing and self.index.dtype.kind in "iufM"
        time = self.index if ordered else np.arange(len(self))
        for output, (ax, name) in enumerate(zip(axes, self.output_names, strict=True)):
            if self.measured is not None and not ax.lines:
                ax.plot(time, self.measured[:, output], color="0.6", linewidth=1, label="measured")
            (line,) = ax.plot(time, self.y[:, output], linewidth=1.2, label=label)
            if self.lower is not None and self.upper is not None:
                band = self.lower[:, output], self.upper[:, output]
                ax.fill_between(time, *band, color=line.get_color(), alpha=0.2, label=f"{self.level:.0%} interval")
            ax.set_ylabel(name, parse_math=False)
        axes[0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False)
        default = "time" if time.dtype.kind == "M" else "sample"
        axes[-1].set_xlabel(str((ordered and self.index.name) or default), parse_math=False)
        return axes
