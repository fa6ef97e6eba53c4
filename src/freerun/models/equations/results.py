"""What a model of equations tells its user: parameters, learned terms and estimated states."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from freerun.arrays import Array
from freerun.data.record import Record, as_numbers
from freerun.equations.system import Term
from freerun.errors import DataError, OptionError
from freerun.models import alignment
from freerun.models.ensemble import Ensemble, shares
from freerun.models.equations.estimates import Visited
from freerun.models.equations.integrated import Integrated, integrated
from freerun.models.running import corrected_states


def _members(model: Ensemble, purpose: str) -> list[Integrated]:
    return [integrated(member, purpose) for member in model.members]


def parameter_table(model: Ensemble) -> pd.DataFrame:
    members = _members(model, "parameters")
    system, estimates = members[0].system, members[0].estimates
    numbers = np.array([member.parameters for member in members])
    values, scatter = numbers.mean(axis=0), numbers.std(axis=0)
    rows: dict[str, tuple[float, float | None]] = {}
    for at, (name, spec) in enumerate(system.parameters):
        std = estimates.std[at] if estimates else np.nan
        rows[name] = values[at], 0.0 if spec.fixed else std and np.hypot(std, scatter[at])
        if estimates and spec.per_experiment:
            own = estimates.experiments[system.carried.index(at)]
            rows |= {f"{name}[{number}]": row for number, row in enumerate(zip(own.values, own.std, strict=True))}
    table = [(value, np.inf if std is None else std) for value, std in rows.values()]
    return pd.DataFrame(table, pd.Index(list(rows), name="parameter"), ["value", "std"], dtype=float)


def parameter_lines(model: Ensemble) -> list[str]:
    """The table's values for a model's description. Those of an ensemble are the members' average."""
    table, lines = parameter_table(model), []
    for name, spec in _members(model, "parameters")[0].system.parameters:
        value, std = table["value"][name], table["std"][name]
        note = " (fixed)" if spec.fixed else " (mean of the experiments)" if spec.per_experiment else ""
        lines.append(f"{name} = {value:.5g}{f' ± {std:.2g}' if 0 < std < np.inf else ''}{note}")
    return lines


@dataclass(frozen=True, eq=False, repr=False)
class LearnedTerm:
    """A network of the equations. Call it on numbers or arrays, in the user's units.

    `visited` has the lowest, median and highest value of each input in the training data. Beyond, it is a guess.
    """

    term: Term
    numbers: Sequence[Array]  # by member
    visited: Visited | None

    @property
    def kept(self) -> bool:
        """False if it did not help on held-out data, and so is zero."""
        return any(own[self.term.scale_position] for own in self.numbers)

    def __call__(self, *inputs: Any) -> Any:
        if len(inputs) != self.term.n_inputs:
            raise OptionError(f"the network {self.term.name!r} takes {self.term.n_inputs} input(s), got {len(inputs)}")
        arrays = [as_numbers(values, "a network's input") for values in inputs]
        return np.mean([self.term.value(own, arrays) for own in self.numbers], axis=0)

    def __repr__(self) -> str:
        size = f"{self.term.n_weights} weights" if self.kept else "zero"
        return f"<Learned term {self.term.name!r} of {self.term.n_inputs} input(s): {size}>"


def learned_terms(model: Ensemble) -> dict[str, LearnedTerm]:
    members = _members(model, "networks")
    system, estimates = members[0].system, members[0].estimates
    return {
        term.name: LearnedTerm(term, [m.parameters[own] for m in members], estimates.visited[at] if estimates else None)
        for at, (term, own) in enumerate(zip(system.terms, system.term_slices, strict=True))
    }


def state_table(model: Ensemble, record: Record) -> pd.DataFrame:
    system = _members(model, "states")[0].system
    if not len(record):
        raise DataError("the record is empty")
    u, y = alignment.signals(model, record)
    positions = np.array([own[: system.n_states] for _, own in shares(model)])
    runs = [corrected_states(model, u[first:end], y[first:end], positions.ravel()) for first, end in record.spans]
    values = np.concatenate(runs).reshape(len(u), *positions.shape).mean(axis=1)
    return pd.DataFrame(values, record.index, [name for name, _ in system.all_states])
