"""Linear least squares, for starting points and for screening."""

import numpy as np

from freerun.arrays import Array


def regress(features: Array, targets: Array, ridge: Array | float = 1e-11) -> tuple[Array, Array]:
    """Weights, as (targets, features), and bias. `ridge` is relative to each feature's own variance."""
    centre, level = features.mean(axis=0), targets.mean(axis=0)
    centred = features - centre
    gram = centred.T @ centred
    gram[np.diag_indices_from(gram)] += ridge * gram.diagonal() + 1e-20 * len(features)
    weights = np.linalg.solve(gram, centred.T @ (targets - level)).T
    return weights, level - weights @ centre
