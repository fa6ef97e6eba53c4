"""What a fit of equations settles first, and what it has to say of their parameters afterwards."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from freerun.arrays import Array
from freerun.data.channels import quoted
from freerun.data.record import Record
from freerun.diagnosis.findings import Finding
from freerun.equations.structure import ODE
from freerun.equations.system import System
from freerun.equations.tracing import fixed_delays, trace
from freerun.errors import DataError
from freerun.models.equations.integrated import Integrated
from freerun.models.model import Model
from freerun.training.dataset import MOST_ROWS, Dataset
from freerun.training.estimation.equations.setting import Setting
from freerun.training.options import Options
from freerun.training.search.equations import EquationSpace
from freerun.training.search.screening import Screening
from freerun.training.search.timing import Timing


@dataclass(frozen=True, eq=False)
class Given:
    """Equations on a record's channels, with the numbers to start from and what is fixed of the inputs' timing."""

    system: System
    numbers: Array
    dt: float
    hold: str | None
    delays: tuple[int | None, ...]
    trained: Model | None = None

    @classmethod
    def of(cls, structure: object, record: Record) -> Given | None:
        """None if the structure is of another kind."""
        if isinstance(structure, Model) and isinstance(member := structure.members[0], Integrated):
            sampling, trained = member.sampling, structure if structure.training else None
            return cls(member.system, member.parameters, sampling.dt, sampling.hold, sampling.delays, trained)
        if not isinstance(structure, ODE):
            return None
        if record.dt is None:
            raise DataError(
                "equations give derivatives per second, but the record has no sample time; "
                "give it one with Record(..., dt=), read(..., dt=) or record.replace(dt=)"
            )
        system = trace(structure, record.inputs, record.outputs if len(record.outputs) else None).system
        return cls(system, system.guesses, record.dt, structure.hold, tuple(fixed_delays(structure, record.inputs)))

    def dataset(self, record: Record) -> Dataset:
        """Each experiment counts from its first row, measured or not, since known initial states belong to that."""
        if self.trained and self.trained.training:
            ranges = np.hstack([self.trained.training.input_range, self.trained.training.output_range])
            data = Dataset.of(record, self.trained.scaling).covering(ranges)
        else:
            data = Dataset.of(record, _exactly_reversible(Dataset.of(record)))
        if len(record) > MOST_ROWS:
            return data
        firsts = np.array(record.spans)[:, 0]
        own = firsts[np.searchsorted(firsts, data.spans[:, 0], side="right") - 1]
        return replace(data, spans=np.column_stack([own, data.spans[:, 1]]))

    def space(self, record: Record, data: Dataset, screening: Screening, options: Options) -> EquationSpace:
        n_experiments, sizes = len(data.spans) * (len(record) <= MOST_ROWS), np.ones(len(self.system.parameters))
        setting = Setting(
            self.system,
            data.outputs.names,
            data.scaling,
            data.spans[:, 0],
            n_experiments,
            data.n_rows,
            self.numbers,
            sizes,
        )
        measurements, unknowns = np.count_nonzero(~np.isnan(data.y)), len(setting.physics) + self.system.n_unknown
        if measurements <= unknowns:
            raise DataError(
                f"too few samples: {measurements} measurements cannot give {unknowns} parameters and states"
            )
        # A state takes a sample to respond, and that one is no delay.
        suggested = tuple(max((dead_time or 0) - 1, 0) for dead_time in screening.delays[0])
        timing = Timing(self.dt, self.hold, self.delays, suggested)
        return EquationSpace(setting, timing, options.seed, options.ensemble or 1, resumed=self.trained is not None)


def _exactly_reversible(data: Dataset) -> Array:
    """A scaling under which equations get back the very inputs that were logged, as np.sign(u) and u == 1 need.

    Scales are powers of two, and an offset is taken off only where all values are within a factor of two of it.
    """
    scaling, inputs = data.scaling.copy(), slice(0, len(data.inputs))
    (offset, scale), sizes = scaling[:, inputs], data.user_ranges[:, inputs] * np.sign(scaling[0, inputs])
    is_near = (sizes.min(axis=0) >= np.abs(offset) / 2) & (sizes.max(axis=0) <= 2 * np.abs(offset))
    scaling[:, inputs] = np.where(is_near, offset, 0.0), 2.0 ** np.round(np.log2(scale))
    return scaling


def about_parameters(model: Model) -> Iterator[Finding]:
    member = model.members[0]
    if not isinstance(member, Integrated) or member.estimates is None:
        return
    names = [name for name, _ in member.system.parameters]
    for group in member.estimates.confounded:
        listed = quoted([names[at] for at in group])
        if len(group) > 1:
            text = f"The log cannot tell the parameters {listed} apart: other values of them fit as well."
            advice = "Fix one of them with Parameter(value, fixed=True), or measure another state."
        else:
            cause = ", or a network can stand in for it" if member.active_terms else ""
            text = f"The log does not determine the parameter {listed}{cause}."
            advice = "Fix it with Parameter(value, fixed=True), or run an experiment in which it matters."
        yield Finding("confounded_parameters", "caution", text, advice=advice)
    for at in member.estimates.on_bound:
        text = (
            f"The parameter {names[at]!r} sits on its bound, at {member.parameters[at]:.4g}: the log pushes it further."
        )
        yield Finding(
            "parameter_on_bound", "caution", text, advice="Check the bound, and the equation's signs and units."
        )
