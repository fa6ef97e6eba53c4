"""`fit` as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from freerun.arrays import Array
from freerun.data.record import Record, as_columns
from freerun.extras import require
from freerun.models.structures import Structure
from freerun.training.fit import Interval, fit

require("sklearn", "Regressor", "scikit-learn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.metrics import r2_score  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402


class Regressor(RegressorMixin, BaseEstimator):
    """Rows are consecutive samples: X holds the inputs and y the outputs. The parameters are those of `fit`.

    `predict(X)` runs freely on from the end of the training data, so split with `TimeSeriesSplit`, without a
    gap, and never shuffle. After `fit`, `model_` is the `Model` and `state_` is where predictions start.
    """

    def __init__(
        self, structure: Structure | None = None, *, horizon: int | None = None,
        validation: float | None = None, stable: bool | None = None, closed_loop: bool | None = None,
        integrating: Sequence[str] | None = None, bounds: Mapping[str, Interval] | None = None,
        gains: Mapping[tuple[str, str], Interval] | None = None, ensemble: int | None = None,
        seed: int = 0, effort: str = "normal", time_limit: float | None = None,
        max_iterations: int | None = None, n_jobs: int | None = None,
    ) -> None:  # fmt: skip
        self.structure, self.horizon, self.validation = structure, horizon, validation
        self.stable, self.ensemble, self.seed, self.effort = stable, ensemble, seed, effort
        self.closed_loop, self.integrating, self.bounds, self.gains = closed_loop, integrating, bounds, gains
        self.time_limit, self.max_iterations, self.n_jobs = time_limit, max_iterations, n_jobs

    def fit(self, X: Any, y: Any) -> Regressor:
        u = validate_data(self, X, ensure_min_features=0)
        record = Record(u, y, input_names=getattr(self, "feature_names_in_", None))
        options = {name: value for name, value in self.get_params(deep=False).items() if value is not None}
        self.model_ = fit(record, progress=False, **options)
        self.state_ = self.model_.initial_state(record)
        self._flat = np.asarray(y).ndim == 1
        return self

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        u = validate_data(self, X, reset=False, ensure_min_features=0)
        y = self.model_.simulate_many(self.state_, u[None])[0]
        return y[:, 0] if self._flat else y

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the free run, averaged over the outputs, on the samples at which each was measured."""
        measured, predicted = as_columns(y, "y"), as_columns(self.predict(X), "y")
        weights = np.ones(len(measured)) if sample_weight is None else np.asarray(sample_weight)
        scores = [
            r2_score(actual[known], guess[known], sample_weight=weights[known])
            for actual, guess, known in zip(measured.T, predicted.T, ~np.isnan(measured.T), strict=True)
        ]
        return float(np.mean(scores))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
