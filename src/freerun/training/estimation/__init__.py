"""Training one candidate on one set of rows."""
