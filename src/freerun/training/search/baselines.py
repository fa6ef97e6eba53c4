"""Linear models at almost no cost: the yardstick of every fit, and the start of a search."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from freerun.capacity import MAX_LAG
from freerun.models.structures import NARX, StateSpace
from freerun.training.estimation.candidate import Task
from freerun.training.estimation.networks.initialise import NetworkRecipe
from freerun.training.search.choices import Choice, Networks
from freerun.training.search.halving import first_stages
from freerun.training.search.screening import Delays
from freerun.training.search.trials import Job, Pool

_ORDERS, _FEW_ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48), (2, 4, 8, 16)
_WHITENED_ORDERS = (1, 2, 4)
_MOST_REGRESSORS = 300
_MEASUREMENTS_PER_WEIGHT = 3
SEASONAL_REACH = 8  # lags on either side of the season; averaging over them smooths last season's noise


def regression(networks: Networks, order: int, delays: Delays, task: Task, ridge: float = 0.0) -> NetworkRecipe:
    """A least-squares ARX model."""
    recipe = networks.recipe(Choice(NARX, order, delays, regularisation=ridge), task)
    return replace(recipe, closed_form=True, bounded=networks.screening.stable is not False)


def long_regression(networks: Networks, task: Task) -> NetworkRecipe:
    """It has enough lags to hold the noise as well as the plant, so that feedback does not bias it much."""
    data = networks.data
    n_signals = len(data.inputs) + len(data.outputs)
    order = max(1, min(20, data.typical_length // 8, data.n_rows // (15 * n_signals), 100 // n_signals))
    recipe = regression(replace(networks, structure=None), order, networks.screening.delays[0], task)
    return replace(recipe, levelled=True)


def run_baselines(networks: Networks, pool: Pool, few: bool) -> None:
    """The mean, and ARX models of growing order for as long as that helps."""
    networks, task = replace(networks, structure=None), pool.task
    _run(pool, [regression(networks, 0, (None,) * len(pool.data.inputs), task), *_seasonal(networks, pool)])
    for delays in networks.screening.delays:
        errors: list[float] = []
        for order in _FEW_ORDERS if few else _ORDERS:
            ridges = [0.0] if few or order < 4 else [0.0, 1.0]
            recipes = [regression(networks, order, delays, task, ridge) for ridge in ridges]
            too_large = len(recipes[0].wiring.taps) > _MOST_REGRESSORS
            if _has_stalled(errors) or too_large or (errors and task.clock.expired()):
                break
            if not pool.has_data_for(recipes[0], _MEASUREMENTS_PER_WEIGHT):
                break
            _run(pool, recipes)
            errors.append(min(entry.error for entry in pool.of(recipes)))
    if task.disturbance:  # least squares knows nothing of it, so these are trained
        orders = (order + len(pool.data.outputs) - 1 for order in _WHITENED_ORDERS)
        recipes = [networks.recipe(Choice(StateSpace, n, networks.screening.delays[0]), task) for n in orders]
        _run(pool, recipes, here=False)


def _has_stalled(errors: list[float]) -> bool:
    """The last three orders have gained less than 1% over the best before them."""
    return len(errors) > 4 and min(errors[-3:]) > 0.99 * min(errors[:-3])


def _run(pool: Pool, recipes: list[NetworkRecipe], here: bool = True) -> None:
    new = [recipe for recipe in recipes if recipe not in pool.entries]
    pool.run([Job(recipe, fold, first_stages(recipe, pool)) for recipe in new for fold in pool.fold_numbers], here)


def _seasonal(networks: Networks, pool: Pool) -> Iterator[NetworkRecipe]:
    season = networks.screening.season
    if season is None or season + SEASONAL_REACH > MAX_LAG:
        return
    for recent, reach in product((0, 1, 3), (0, 1, 3, SEASONAL_REACH)):
        lags = [*range(1, recent + 1), *range(max(season - reach, 1), season + reach + 1)]
        seasonal = replace(networks, structure=NARX(lags, hidden=()))
        recipe = regression(seasonal, 1, networks.screening.delays[0], pool.task)
        if pool.has_data_for(recipe, _MEASUREMENTS_PER_WEIGHT):
            yield replace(recipe, bounded=False)  # finding the poles of so long a delay line would take too long
