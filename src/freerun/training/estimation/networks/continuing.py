"""Taking an existing network back into training."""

from __future__ import annotations

from dataclasses import dataclass, field, fields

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
