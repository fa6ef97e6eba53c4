"""The compiled part of the controller: one call estimates the state and solves for the plan."""
