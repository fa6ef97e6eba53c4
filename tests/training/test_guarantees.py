"""What a fit promises, whatever it is given and whatever happens to its workers."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import psutil
import pytest
from scipy.signal import lfilter
from threadpoolctl import threadpool_info, threadpool_limits

import freerun as fr
from freerun.training.estimation.networks.initialise import NetworkRecipe
from freerun.training.runtime.clock import Clock
from freerun.training.runtime.workers import Workers
from freerun.training.search.probes import Perturbations

QUICK = {"effort": "quick", "n_jobs": 1}
SMALL = fr.NARX(2, 2, (2,))


@pytest.fixture(scope="module")
def train():
    return fr.plants.get("hammerstein").record(400)


def error(model, record):
    return np.sqrt(np.nanmean((model.simulate(record, 50).y - record.y) ** 2)) / record.y.std()


@pytest.mark.parametrize("held_out", [0, "records"])
def test_a_given_structure_trains_on_every_row_of_a_long_log(held_out):
    random = np.random.default_rng(0)
    u = random.normal(size=(200_000, 2))
    u[np.arange(len(u)) >= 300, 1] = 0.0  # only the first rows show the second input
    record = fr.Record(u, lfilter([0, 1], [1, -0.5], u.sum(axis=1)) + 0.1 * random.normal(size=len(u)))
    model = fr.fit(record, fr.NARX(1, 1, ()), validation=record[-500:] if held_out else 0, **QUICK)
    assert model.gains()["gain"].tolist() == pytest.approx([2, 2], rel=0.03)


def test_a_long_log_of_an_integrator_gets_a_network():
    u = fr.signals.steps(300_000, hold=(2, 20))[:, 0]
    y = lfilter([0, 0, 0.02], [1, -1.8, 0.8], np.tanh(2 * u))
    model = fr.fit(fr.Record(u, y + 0.01 * np.random.default_rng(0).normal(size=len(u))), effort="quick")
    assert model.integrating and error(model, fr.Record(u, y)[:3000]) < 0.02


def test_a_given_structures_baseline_knows_the_dead_time():
    u, noise = np.random.default_rng(0).normal(size=(2, 2000))
    record = fr.Record(u, lfilter([0] * 40 + [1], [1, -0.8], u) + 0.05 * noise)
    model = fr.fit(record, fr.NARX(1, [40], (2,)), **QUICK)
    assert error(model.baseline, record) < 1.1 * error(model, record)


def test_each_fold_of_a_given_structure_starts_from_its_own_rows(train, monkeypatch):
    begun, begin = [], NetworkRecipe.begin

    def noting(recipe, data, task):
        if not recipe.linear:
            begun.append(data.rows_after(0))
        return begin(recipe, data, task)

    monkeypatch.setattr(NetworkRecipe, "begin", noting)
    model = fr.fit(train, SMALL, n_jobs=1)
    left_out = [np.setdiff1d(np.arange(len(train)), rows) for rows in begun]
    assert len(model.replicates) == 4 and sorted(np.concatenate(left_out)) == list(range(len(train)))


def test_an_unsound_model_comes_with_a_warning(train, monkeypatch):
    monkeypatch.setattr(Perturbations, "die_out", lambda *_: False)
    with pytest.warns(fr.FindingWarning, match="does not recover"):
        fr.fit(train, SMALL, **QUICK)
    model = fr.fit(train, **QUICK)
    assert model.members[0].linear and "does not recover" in str(model.summary)


def test_a_model_that_goes_on_training_is_made_stable_if_asked():
    unstable = fr.Model.from_weights(fr.NARX(1, 1, ()), [([[1.02, 0.1]], [0.0])])
    model = fr.fit(fr.plants.get("linear").record(300), unstable, stable=True, max_iterations=1)
    assert abs(model.members[0].parts.bypass[0, 0]) < 1


def test_a_search_gives_as_many_members_as_asked_for(train):
    assert len(fr.fit(train[:200], ensemble=60, **QUICK).members) == 60


def test_a_horizon_beyond_the_log_is_the_log(train):
    assert "up to 400 step(s)" in fr.fit(train, SMALL, horizon=10**7, **QUICK).summary.choice


def test_the_summary_says_why_a_lower_error_lost_and_names_a_constant():
    model = fr.fit(fr.Record(*np.random.default_rng(0).normal(size=(2, 500))), **QUICK)
    (chosen,) = (trial for trial in model.summary.trials if trial.outcome == "chosen")
    assert chosen.description == "the mean alone" and "taps" not in str(model).splitlines()[0]
    assert all(trial.outcome != "higher error" for trial in model.summary.trials if trial.error < chosen.error)


def test_the_fit_outlives_a_killed_worker():
    parent = os.getpid()

    def job(number):
        if number == 2 and os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    with pytest.warns(fr.FreerunWarning, match="worker process was killed"):
        assert list(Workers(2, 0, Clock(), True).map(job, [(n,) for n in range(5)])) == list(range(5))


def test_workers_end_with_their_parent():
    code = """
import time
from freerun.training.runtime.clock import Clock
from freerun.training.runtime.workers import Workers
for _ in Workers(2, 0, Clock(), True).map(time.sleep, [(0,), (100,), (100,)]):
    print("started", flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        workers = psutil.Process(process.pid).children()
        process.terminate()

    def alive():
        return [worker for worker in workers if worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE]

    deadline = time.time() + 30
    while alive() and time.time() < deadline:
        time.sleep(0.1)
    assert len(workers) >= 2 and not alive()


def test_fits_in_threads_leave_blas_as_it_was(train):
    with threadpool_limits(2), ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda most: fr.fit(train, SMALL, max_iterations=most), [5, 60]))
        assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {2}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_multiprocessing_backend_gives_the_same_model(train):
    with joblib.parallel_config(backend="multiprocessing"):
        model = fr.fit(train, SMALL, n_jobs=2)
    np.testing.assert_array_equal(model.members[0].parameters, fr.fit(train, SMALL, n_jobs=1).members[0].parameters)
