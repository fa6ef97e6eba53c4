"""What a fit of equations found out, besides the values of their numbers."""

from __future__ import annotations

import msgspec

Numbers = tuple[float, ...]


class Experiments(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A parameter that was fitted for each experiment."""

    values: Numbers
    std: tuple[float | None, ...]


class Visited(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a network's inputs did in the training data."""

    lowest: Numbers
    median: Numbers
    highest: Numbers


class Estimates(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    std: tuple[float | None, ...]  # by parameter; None where the log does not determine it
    experiments: tuple[Experiments, ...]  # for each parameter that has them
    visited: tuple[Visited, ...]  # by network
    confounded: tuple[tuple[int, ...], ...] = ()  # groups of parameters that the log cannot tell apart
    on_bound: tuple[int, ...] = ()
