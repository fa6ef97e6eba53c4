"""Taking an existing network back into training."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace

import numpy as np

from freerun.arrays import Array
from freerun.models.member import Member
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Candidate, Task
from freerun.training.estimation.networks.basis import Basis
from freerun.training.estimation.networks.initialise import NetworkRecipe, form_of
from freerun.training.estimation.networks.stability import SLOWEST_POLE, LinearPath, stabilise


@dataclass(frozen=True)
class ResumedRecipe(NetworkRecipe):
    """It starts at a member's weights, and is regularised towards them. The seed tells one from another."""

    member: Member = field(kw_only=True, compare=False)
    must_be_stable: bool = False

    @classmethod
    def of(cls, like: NetworkRecipe, member: Member, stable: bool | None) -> ResumedRecipe:
        settings = {own.name: getattr(like, own.name) for own in fields(like)}
        return cls(**settings, member=member, must_be_stable=bool(stable))

    def begin(self, data: Dataset, task: Task) -> Candidate:
        sample = data.sample(self.history)
        taps = sample.tapped(self.wiring.taps, sample.rows_after(self.history))
        basis = Basis.of(self.wiring, self.integrating, taps)
        parameters = basis.unfolded(self.member.parameters)
        radius = LinearPath(self.wiring, len(self.integrating)).radii(self.member.parameters)[0]
        if self.must_be_stable and radius >= SLOWEST_POLE:
            stabilise(basis, parameters, (taps @ basis.matrix.T).mean(axis=0), data)
        form = form_of(self, basis, parameters, self.member.rest, data)
        return Candidate(form, parameters, parameters, horizon=task.horizon)


def rescaled(member: Member, old: Array, new: Array) -> Member:
    """The same network, for signals scaled by `new` instead of `old`."""
    wiring, parameters = member.wiring, member.parameters.copy()
    factor, shift = new[1] / old[1], (new[0] - old[0]) / old[1]  # old signal = factor * new signal + shift
    outputs = slice(wiring.n_inputs, None)
    tap_factors, tap_shifts = np.ones(len(wiring.taps)), np.zeros(len(wiring.taps))
    for column, (source, channel, _) in enumerate(wiring.taps):
        if source != "state":
            signal = channel + wiring.n_inputs * (source != "input")
            tap_factors[column], tap_shifts[column] = factor[signal], shift[signal] * (source != "residual")
    parts = wiring.parts(parameters)
    for matrix, bias in parts.hidden[:1] + [(parts.bypass, parts.bias)] * wiring.bypass:
        bias += matrix @ tap_shifts
        matrix *= tap_factors
    parts.bias[: wiring.n_outputs] -= shift[outputs]
    for matrix in (parts.bias[:, None], parts.readout, parts.bypass):
        matrix[: wiring.n_outputs] /= factor[outputs, None]
    parts.gain[:] *= factor[outputs]
    rest = np.column_stack([member.rest[:, :-1] * factor, member.rest[:, -1] + member.rest[:, :-1] @ shift])
    return replace(Member.plain(wiring, parameters), rest=rest, integrating=member.integrating)
