"""From a point of the search space to a network's recipe, within what the user has fixed."""

from __future__ import annotations

from dataclasses import dataclass, replace

from freerun.engine.wiring import Tap, Wiring
from freerun.models.structures import NARX, StateSpace, Structure, lags_field, wire
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Task
from freerun.training.estimation.networks.design import Nonlinearity, Start
from freerun.training.estimation.networks.initialise import NetworkRecipe
from freerun.training.search.screening import Delays, Outputs, Screening

_NARX_HORIZONS, _STATE_SPACE_HORIZONS = (1, 20, 150), (100,)


@dataclass(frozen=True)
class Choice:
    family: type
    order: int
    delays: Delays
    width: int = 0
    input_order: int | None = None  # of a NARX; by default one more than `order`
    integrating: Outputs = ()
    curriculum: bool = False
    start: Start = "linear"
    nonlinearity: Nonlinearity = "anywhere"
    least_variance: float = 1.0
    sharpness: float = 0.8
    regularisation: float = 0.5
    number: int = 0


@dataclass(frozen=True)
class Networks:
    """It makes recipes, and overrules a choice wherever the user has spoken."""

    structure: Structure | None  # with None wherever the search has a say
    data: Dataset
    screening: Screening
    seed: int

    def leaves_open(self, field: str) -> bool:
        return getattr(self.structure, field, None) is None

    @property
    def fully_given(self) -> bool:
        fields = ["hidden", "order" if isinstance(self.structure, StateSpace) else "y_lags"]
        return not any(map(self.leaves_open, [*fields, "u_lags"] if len(self.data.inputs) else fields))

    def families(self, task: Task) -> list[type]:
        if self.structure is not None:
            return [type(self.structure)]
        return [NARX] if task.horizon == 1 or not self.data.varying_inputs else [StateSpace, NARX]

    def wiring(self, choice: Choice) -> Wiring:
        state_space = choice.family is StateSpace
        count = 1 if state_space else choice.input_order or choice.order + 1
        # A hidden state already delays an input by one sample.
        delays = [delay - 1 if state_space and delay == 1 else delay for delay in choice.delays]
        lags = [() if delay is None else tuple(range(delay, delay + count)) for delay in delays]
        fields = {"u_lags": lags_field(lags, self.data.inputs), "hidden": (choice.width,) if choice.width else ()}
        fields["order" if state_space else "y_lags"] = choice.order
        fields |= {name: value for name, value in vars(self.structure or choice.family()).items() if value is not None}
        return wire(choice.family(**fields), self.data.inputs, self.data.outputs, choice.integrating)

    def smallest(self) -> Wiring:
        family = type(self.structure) if self.structure else NARX
        shortest_delays = self.screening.delays[-1]
        return self.wiring(Choice(family, 1, shortest_delays, input_order=1))

    def integrating_sets(self, task: Task) -> list[Outputs]:
        """List the sets that the user's structure can express."""
        wiring = self.smallest()
        times = task.time_constants.copy()
        for output in range(wiring.n_outputs):
            if not wiring.bypass or not (wiring.n_states or Tap("output", output, 1) in wiring.taps):
                times[output] = 0.0
        if not self.recipe_for(wiring, (), False, task).bounded:
            times[:] = 0.0
        return self.screening.integrating_sets(times, self.data.typical_length)

    def recipe(self, choice: Choice, task: Task) -> NetworkRecipe:
        wiring = self.wiring(choice)
        driven = len(wiring.columns("input"))
        can_be_shaped = wiring.hidden and wiring.bypass and 0 < driven < len(wiring.taps)
        is_shaped = can_be_shaped and (wiring.n_states or choice.nonlinearity != "output")
        return replace(
            self.recipe_for(wiring, choice.integrating, choice.curriculum, task),
            start=choice.start if wiring.n_states and driven else "linear",
            nonlinearity=choice.nonlinearity if is_shaped else "anywhere",
            least_variance=choice.least_variance,
            sharpness=choice.sharpness,
            regularisation=choice.regularisation,
            seed=(self.seed, choice.number),
        )

    def recipe_for(self, wiring: Wiring, integrating: Outputs, curriculum: bool, task: Task) -> NetworkRecipe:
        """Short horizons only ease the way to a free run. Whitened errors are short-sighted already."""
        early: tuple[int, ...] = ()
        if wiring.columns("residual") or (curriculum and not wiring.n_states and wiring.columns("output")):
            early = _NARX_HORIZONS
        elif curriculum and wiring.n_states and task.horizon is None:
            early = _STATE_SPACE_HORIZONS
        longest = 0 if task.disturbance else task.horizon or self.data.typical_length / 3
        is_static = task.horizon == 1 and not wiring.n_states and not wiring.columns("residual")
        return NetworkRecipe(
            wiring,
            integrating,
            bounded=not is_static if self.screening.stable is None else self.screening.stable,
            curriculum=tuple(horizon for horizon in early if horizon < longest),
            controlled=self.screening.controlled if self.leaves_open("u_lags") or wiring.n_states else (),
            series_parallel=isinstance(self.structure, NARX),
        )
