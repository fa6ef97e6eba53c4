"""The search, for every kind of space: pilots, the disturbance, successive halving, and the selection."""

from __future__ import annotations

from typing import NamedTuple

from freerun.training.search.baselines import run_baselines
from freerun.training.search.choices import Networks
from freerun.training.search.disturbances import piloted_with_disturbance
from freerun.training.search.halving import run_pilots, successive_halving
from freerun.training.search.selection import Selection, choose
from freerun.training.search.space import Space
from freerun.training.search.trials import Pool


class Outcome(NamedTuple):
    pool: Pool
    chosen: Selection
    linear: Selection  # to compare it with


def search(space: Space, networks: Networks, empty: Pool, size: int | None) -> Outcome:
    def pilot(pool: Pool) -> Pool:
        run_baselines(networks, pool, few=True)
        run_pilots(space, pool)
        return pool

    pool = space.kept(piloted_with_disturbance(space.prepared(empty), networks, pilot))
    if space.is_open:
        run_baselines(networks, pool, few=False)
    successive_halving(space, pool)
    chosen = space.select(pool, size)
    if space.is_open and chosen.winner.recipe.linear and not chosen.winner.recipe.integrating:
        return Outcome(pool, chosen, chosen)
    stable = [entry for recipe, entry in pool.entries.items() if recipe.linear and not recipe.integrating]
    rivals = [entry for entry in stable if space.is_open or not space.allows(entry.recipe)]
    return Outcome(pool, chosen, choose(pool, rivals, 1))
