"""Model predictive control on a fitted model."""
