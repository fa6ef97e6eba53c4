"""What a search needs to know of the candidates that the user allows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from freerun.training.estimation.candidate import Recipe, Task
from freerun.training.search.selection import Selection
from freerun.training.search.trials import Pool

Round = Callable[[Pool], Iterable[Recipe]]  # it proposes, in the light of what has trained; the budget may stop it


class Space(Protocol):
    @property
    def lag(self) -> int:
        """The rows of history that held-out stretches must leave to every candidate."""

    @property
    def is_open(self) -> bool:
        """Whether the structure is to be chosen. If not, there are few candidates, and a smaller budget."""

    def sample_recipe(self, task: Task) -> Recipe:
        """One that costs what the pilots do."""

    def prepared(self, pool: Pool) -> Pool:
        """The empty pool to search in, after any work that may change its task."""
        return pool

    def pilots(self, pool: Pool) -> list[Recipe]:
        """The first few. They train on every fold, whatever they cost, and show what a disturbance must explain."""

    def kept(self, pool: Pool) -> Pool:
        """The pool to go on in, where `pool` has won on forecasts."""
        return pool

    @property
    def rounds(self) -> Sequence[Round]: ...

    def allows(self, recipe: Recipe) -> bool:
        """Whether the user would accept it. A pool also holds linear models that are only there to compare with."""

    def select(self, pool: Pool, size: int | None) -> Selection: ...
