"""Several models, scored on the same rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from freerun.data.record import Record
from freerun.errors import OptionError
from freerun.models.model import Model, Records
from freerun.models.response import Response
from freerun.validation import scores
from freerun.validation.runs import Case
from freerun.validation.tables import Table, percent, rmse


def compare(
    models: Sequence[Model] | Mapping[str, Model], records: Records, warmup: int | None = None,
    *, horizons: Iterable[int] = (10,),
) -> Ranking:  # fmt: skip
    """Score models in free run, one step ahead and at the given horizons. A dict names them.

    All have the same warm-up, by default the longest that any of them needs, and so the same rows.
    """
    named = _named(models)
    record = Record.join(records)
    warmup = max(model.warmup for model in named.values()) if warmup is None else warmup
    cases = {name: Case.of(model, record, warmup) for name, model in named.items()}
    return Ranking(cases, {name: scores.compare(case, horizons) for name, case in cases.items()})


def _named(models: Any) -> dict[str, Model]:
    if isinstance(models, Iterable) and not isinstance(models, Mapping):
        models = {f"model {number}": model for number, model in enumerate(models, 1)}
    if not isinstance(models, Mapping) or not models or not all(isinstance(each, Model) for each in models.values()):
        raise OptionError("compare takes a list of models, or a dict of them by name, and then the records")
    return {str(name): model for name, model in models.items()}


@dataclass(frozen=True, eq=False, repr=False)
class Ranking:
    """The scores of several models. It prints as a table, with each output's best free run first."""

    cases: dict[str, Case]
    scores: dict[str, list[scores.Comparison]]

    def to_pandas(self) -> pd.DataFrame:
        """A row for each (output, horizon, model), with "rmse", "nrmse" and "fit"."""
        rows = [
            (each.output, each.horizon or "free run", name, each.model.rmse, each.model.nrmse, each.model.fit)
            for name, own in self.scores.items()
            for each in own
        ]
        table = pd.DataFrame(rows, columns=["output", "horizon", "model", "rmse", "nrmse", "fit"])
        return table.set_index(["output", "horizon", "model"])

    def plot(self, axes: Any = None) -> Any:
        """Draw the free runs over the measurements, on axes for each output, and return the axes."""
        outputs = next(iter(self.cases.values())).model.outputs
        for name, case in self.cases.items():
            order = outputs.positions_in(case.model.outputs, "output")
            y = np.where(np.isinf(case.simulation.y), np.nan, case.simulation.y)
            run = Response(y[:, order], case.record.index, outputs.names, case.simulation.limited, case.y[:, order])
            axes = run.plot(axes, name.replace("$", r"\$"))
        return axes

    def __repr__(self) -> str:
        found = {(name, each.output, each.horizon): each.model for name, own in self.scores.items() for each in own}
        horizons = sorted({horizon for _, _, horizon in found if horizon})
        header = ["output", "model", "weights", "free-run RMSE", "fit", *(f"{h}-step RMSE" for h in horizons)]
        rows = []
        for output in dict.fromkeys(output for _, output, _ in found):
            free = {name: found[name, output, None] for name in self.scores if (name, output, None) in found}
            for name, score in sorted(free.items(), key=lambda pair: pair[1].rmse):
                row = [output, name, f"{self.cases[name].model.n_parameters:,}", rmse(score), percent(score.fit)]
                rows.append(row + [rmse(found.get((name, output, horizon))) for horizon in horizons])
        return str(Table(header, rows, labels=2))
