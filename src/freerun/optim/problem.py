"""What the optimiser needs to know of a least-squares problem."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from freerun.arrays import Array


class Problem(Protocol):
    """Residuals r(x), where x holds `n_shared` parameters and then `n_local` more for each group of rows.

    A group's local parameters affect only its own rows, so a Jacobian has `n_shared + n_local` columns however
    many groups there are.
    """

    n_shared: int
    n_local: int
    groups: NDArray[np.int32]  # the group of each row
    curvature_weights: Array  # of each row in J'J, to estimate it from a sample of rows; empty for all rows
    keeps_jacobian: bool  # whether the blocks stay valid until `jacobian` is called again

    def residuals(self, x: Array) -> Array | None:
        """None if x is not allowed."""

    def jacobian(self, x: Array) -> Iterable[Array]:
        """Consecutive blocks of rows."""
