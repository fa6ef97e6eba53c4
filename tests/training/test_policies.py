"""Each rule of the search, on its own."""

from dataclasses import replace

import numpy as np
import pytest

import freerun as fr
from freerun.models.member import Member
from freerun.models.structures import wire
from freerun.training.calibration import safe_quantiles
from freerun.training.dataset import Dataset
from freerun.training.estimation.candidate import Task
from freerun.training.estimation.estimate import iterations_allowed
from freerun.training.estimation.networks.initialise import NetworkRecipe
from freerun.training.folds import folds_for, is_step_test
from freerun.training.runtime.budget import Stage, affordable, work_of
from freerun.training.runtime.workers import Workers
from freerun.training.search import halving, selection
from freerun.training.search.ensemble import MOST_MEMBERS, fewest_alike, greedy_ensemble
from freerun.training.search.probes import Perturbations
from freerun.training.search.scoring import Score, is_better
from freerun.training.search.screening import Screening, delay_variants, response_times
from freerun.training.search.trials import Pool


@pytest.fixture(scope="module")
def data():
    return Dataset.of(fr.plants.get("linear").record(600))


def recipe(data, structure, **settings):
    return NetworkRecipe(wire(structure, data.inputs, data.outputs, settings.get("integrating", ())), **settings)


def pool_for(data, budget=1.0):
    task = Task(None, 10)
    return Pool(data, folds_for(data, None, 5, 3.0), task, Workers(1, 0, task.clock, False), budget, lambda work: None)


def test_equal_models_seldom_differ_clearly_and_a_small_real_gain_shows():
    noise, first, second = np.random.default_rng(0).normal(size=(3, 200, 2400, 1))
    by_chance = [
        is_better(Score.of(n + 0.1 * a), Score.of(n + 0.1 * b), 0) for n, a, b in zip(noise, first, second, strict=True)
    ]
    by_merit = [is_better(Score.of(n), Score.of(n + 0.25 * b), 0) for n, b in zip(noise, second, strict=True)]
    assert np.mean(by_chance) < 0.12 and np.mean(by_merit) > 0.95


def test_a_log_of_few_time_constants_is_less_evidence():
    holder = np.ones((800, 1))
    challenger = Score.of(holder * np.repeat([0.5, 1.1, 0.6, 0.9, 0.5, 1.1, 0.6, 0.9], 100)[:, None])
    assert is_better(challenger, Score.of(holder), 40) and not is_better(challenger, Score.of(holder), 300)


def test_a_far_lower_error_is_better_however_few_the_events():
    holder = np.r_[np.full(100, 30.0), np.ones(700)][:, None]
    assert is_better(Score.of(np.ones((800, 1))), Score.of(holder), 1000)


def test_the_greedy_ensemble_takes_errors_that_cancel_and_leaves_a_poor_model_out():
    shared, other = np.random.default_rng(0).normal(size=(2, 2400, 1))
    errors = np.array([0.9 * shared + 0.1 * other, 5 * other, -shared, 1.2 * shared])
    assert greedy_ensemble(errors, 0) == [0, 2]


def test_members_that_agree_become_one_and_those_that_do_not_a_few_without_the_stray():
    random = np.random.default_rng(0)
    responses = random.normal(size=500) + 0.1 * random.normal(size=(12, 500))
    assert fewest_alike(responses, error=5.0) == (0,)
    responses[0] += 30
    kept = fewest_alike(responses, error=0.1)
    assert len(kept) == MOST_MEMBERS and 0 not in kept


def test_a_stage_gets_rows_first_and_then_iterations(data):
    network = recipe(data, fr.NARX(2, 2, (4,)))
    small, large, ample = (affordable(network, None, 100_000, work, (30, 100)) for work in (0.1, 0.5, 100.0))
    assert small.rows < large.rows < ample.rows == 100_000 and ample.iterations == 100
    assert work_of(network, [large]) == pytest.approx(0.5, rel=0.15)


def test_an_iteration_limit_leaves_some_for_the_last_stage():
    stages = [Stage(1, 100, 10), Stage(None, 100, 30)]
    assert [iterations_allowed(stages, limit, 0) for limit in (None, 100, 8)] == [10, 10, 2]
    assert iterations_allowed(stages[1:], 8, 2) == 6


@pytest.mark.parametrize("rows", [300, 5000, 50_000])
def test_no_fold_scores_a_row_that_it_trains_on(rows):
    random = np.random.default_rng(rows)
    data = Dataset.of(fr.Record.join([fr.Record(*random.normal(size=(2, n))) for n in (rows, rows // 3)]))
    folds = folds_for(data, None, 5, 3.0)
    assert len(folds) == (1 if rows > 12_000 else 4)
    for fold in folds:
        assert len(fold.held_out.scored_rows) and not np.isin(fold.held_out.scored_rows, fold.train.rows_after(0)).any()


def test_a_single_step_is_not_divided(data):
    step = Dataset.of(fr.Record(np.arange(200) > 60, np.arange(200.0)))
    assert is_step_test(step) and not is_step_test(data) and not len(folds_for(step, None, 2, 3.0)[0].held_out)


def test_screening_stays_within_its_share_and_promotion_favours_the_best(data):
    pool = pool_for(data, budget=20.0)
    halving.screen(pool, (recipe(data, fr.NARX(1, 1, (2,)), seed=(n,)) for n in range(1000)), 0.3)
    entries = list(pool.entries.values())
    assert 4 < len(entries) < 20 and pool.spent <= 0.3 and {len(entry.trials) for entry in entries} == {1}
    leader = pool.leaders(entries)[0]
    halving.cross_validate(pool, entries, 0.0)
    assert pool.complete(entries) == [leader]
    best = {pool.ranked(entries, fold)[0] for fold in pool.fold_numbers}
    before = {trial for entry in entries for trial in entry.trials.values()}
    halving.promote(pool, entries, 1, 0.5)
    assert before - {trial for entry in entries for trial in entry.trials.values()} <= best


def test_the_simplest_of_the_best_wins_and_a_stable_model_holds_against_an_integrating_one(data):
    pool = pool_for(data, budget=20.0)
    recipes = [recipe(data, fr.NARX(n, n, ())) for n in (1, 2, 5)] + [recipe(data, fr.NARX(3, 3, ()), integrating=(0,))]
    halving.screen(pool, recipes, 10.0)
    entries = pool.of(recipes)
    assert selection.simplest_of_the_best(pool.complete(entries)).recipe == recipes[1]
    assert selection.of_one_kind(pool, entries, [(), (0,)]) == entries[:3]


@pytest.mark.parametrize(
    ("times", "sets"), [([10, 20], [()]), ([10, 300], [(), (1,)]), ([900, 300], [(0,), (), (0, 1)])]
)
def test_slow_outputs_are_tried_as_integrating_unless_the_user_has_spoken(times, sets):
    screening = Screening(((0,),))
    assert screening.integrating_sets(np.array(times), 1000) == sets
    assert replace(screening, stable=True).integrating_sets(np.array(times), 1000) == [()]
    assert replace(screening, integrating=(1,)).integrating_sets(np.array(times), 1000) == [(1,)]


def test_dead_times_compete_with_prompt_inputs():
    data = Dataset.of(fr.Record(np.random.default_rng(0).normal(size=(50, 3)) * [1, 1, 0], np.arange(50)))
    assert delay_variants(data, {0: 9}, (1,)) == ((9, None, None), (1, 1, None))


def test_a_response_time_is_the_time_constant_and_the_dead_time(data):
    member = fr.Model.from_weights(fr.NARX(1, [10], ()), [([[np.exp(-1 / 30), 1.0]], [0.0])]).members[0]
    assert response_times(member, data) == pytest.approx([39], abs=1)


@pytest.mark.parametrize(("pull", "dies_out"), [(0.0, True), (2.0, False)])
def test_a_perturbation_that_latches_a_unit_does_not_die_out(data, pull, dies_out):
    layers = [([[0.0, 0.01], [100.0, 0.0]], [0.0, -300.0]), ([[100.0, pull]], [pull])]
    assert Perturbations(data, 3.0).die_out(fr.Model.from_weights(fr.NARX(1, 1, (2,)), layers).members[0]) == dies_out


@pytest.mark.parametrize(("memory", "dies_out"), [(0.0, True), (80.0, False)])
def test_an_integrator_may_keep_its_level_but_not_its_speed(data, memory, dies_out):
    # y(k) = y(k-1) + 0.1 u(k-1) + a unit that a large input wakes, and that the speed can then keep awake.
    wiring = wire(fr.NARX(2, 1, (1,)), data.inputs, data.outputs)
    parameters, top = np.zeros(wiring.n_parameters), data.ranges[1, 0]
    parts = wiring.parts(parameters)
    parts.hidden[0][0][:], parts.hidden[0][1][:] = [memory, -memory, 50.0], -50.0 * top - 0.075 * memory * top
    parts.readout[:], parts.bias[:], parts.bypass[:] = 2.0, 2.0, [1.0, 0.0, 0.1]
    quiet = replace(data, u=data.u / 4)
    assert Perturbations(quiet, 3.0).die_out(replace(Member.plain(wiring, parameters), integrating=(0,))) == dies_out


def test_quantiles_of_errors_that_come_in_spells_are_widened():
    errors = np.sort(np.abs(np.random.default_rng(0).normal(size=2000)))
    assert safe_quantiles(np.random.default_rng(1).permutation(errors))[2] == pytest.approx(1.66, abs=0.06)
    assert safe_quantiles(errors)[2] > 1.9
