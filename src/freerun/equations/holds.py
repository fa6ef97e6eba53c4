"""How the inputs move between samples. A step integrates from the previous sample, at time 0, to the present, at 1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

# The times of the samples that the input's polynomial passes through.
HOLDS = {"zero": (0,), "linear": (0, 1), "cubic": (-2, -1, 0, 1), "quintic": (-4, -3, -2, -1, 0, 1), "backward": (1,)}


def knots(hold: str, delay: int) -> tuple[int, ...]:
    """Behind a delay later samples are already known, and a polynomial is most exact in its middle."""
    shift = min(delay, max(len(HOLDS[hold]) // 2 - 1, 0))
    return tuple(time + shift for time in HOLDS[hold])


def interpolated(times: Sequence[int], values: Sequence[Any], time: Any) -> Any:
    """Lagrange's polynomial, written so that a constant input is exactly constant."""
    total = values[0]
    for own, value in zip(times[1:], values[1:], strict=True):
        others = [other for other in times if other != own]
        weight = math.prod(time - other for other in others) * (1 / math.prod(own - other for other in others))
        total = total + weight * (value - values[0])
    return total
