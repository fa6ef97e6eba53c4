"""Choosing how the inputs of equations move between samples, and their delays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from freerun.capacity import MAX_LAG
from freerun.equations.holds import HOLDS
from freerun.equations.integrator import Sampling
from freerun.training.estimation.equations.form import form_of
from freerun.training.estimation.equations.recipe import EquationRecipe, recipe_after
from freerun.training.search.scoring import PROBABLY
from freerun.training.search.trials import Entry, Pool

_MOST_MOVES = 12


@dataclass(frozen=True)
class Timing:
    """What the user has fixed of the inputs' timing, and the delays that the log suggests."""

    dt: float
    hold: str | None
    delays: tuple[int | None, ...]
    suggested: tuple[int, ...]

    def sampling(self, open_delays: Sequence[int]) -> Sampling:
        delays = (guess if fixed is None else fixed for fixed, guess in zip(self.delays, open_delays, strict=True))
        return Sampling(self.dt, self.hold or "zero", tuple(delays))

    @property
    def plain(self) -> Sampling:
        return self.sampling([0] * len(self.delays))

    def settling(self, inputs: Sequence[int]) -> Timing:
        """The same timing, with the open delays of these inputs fixed at the suggested ones."""
        settled = self.sampling(self.suggested).delays
        return replace(self, delays=tuple(settled[at] if at in inputs else own for at, own in enumerate(self.delays)))

    def neighbours(self, now: Sampling, stride: int) -> Iterator[Sampling]:
        """Holds of like degree, and each open delay moved either way. A line is half a sample earlier than a step."""
        is_open = np.array([delay is None for delay in self.delays], dtype=np.int64)
        moves = [
            (now.hold, sign * size * unit) for unit in np.diag(is_open) for size in {1, stride} for sign in (1, -1)
        ]
        if self.hold is None and self.delays:
            degree = len(HOLDS[now.hold]) - 1
            near = [hold for hold, knots in HOLDS.items() if abs(len(knots) - 1 - degree) <= 2]
            moves += [(hold, 0 * is_open) for hold in near if hold != "backward" or not all(now.delays)]
            moves.append(("linear", is_open) if now.hold == "zero" else ("zero", -is_open))
        for hold, move in moves:
            delays = tuple((np.array(now.delays) + move).clip(0, MAX_LAG).tolist())
            yield replace(now, hold=hold, delays=delays)

    def best(self, pool: Pool, start: Entry, train: Callable[[list[EquationRecipe]], list[Entry]]) -> Entry:
        """A walk downhill on the held-out error. The plainest timing holds unless another is clearly better."""
        tried: dict[Sampling, Entry] = {}
        best, stride = start, 1
        for _ in range(_MOST_MOVES):
            candidate = best.trials[0].candidate
            now = form_of(candidate).recipe.sampling
            plain = replace(self.plain, substeps=now.substeps)
            # The present one trains on as well, or the others would win by their further iterations.
            wanted = dict.fromkeys([now, *self.neighbours(now, stride), plain])
            recipes = {each: recipe_after(candidate, sampling=each) for each in wanted if each not in tried}
            entries = train(list(recipes.values())) if len(wanted) > 1 else []
            if len(entries) < len(recipes):  # time is up, or there is nothing to choose
                return best
            tried |= {each: pool.entries[recipe] for each, recipe in recipes.items()}
            best = tried[now]
            if not entries or not pool.beats(entries[0], best, PROBABLY):
                break
            best, stride = entries[0], 2 * stride
        return best if pool.beats(best, tried[plain]) else tried[plain]
