import numpy as np
import pytest
from known_logs import closed_loop, lag, open_loop

import freerun as fr
from freerun.diagnosis.delays import dead_times
from freerun.diagnosis.seasons import season

NOISE = np.random.default_rng(0).standard_normal(12_000)


@pytest.mark.parametrize("delay", [0, 1, 17, 240, 700, 4000])
def test_a_dead_time_of_any_length_is_found(delay):
    assert dead_times(open_loop(12_000, delay=delay))[0] in (delay - 1, delay)


def test_an_idle_or_constant_input_is_absent():
    log = open_loop(3000, delay=5)
    assert dead_times(fr.Record(np.c_[fr.signals.steps(3000, seed=9), np.ones(3000), log.u], log.y)) == {2: 5}


def test_drift_and_offsets_do_not_move_a_dead_time():
    logs = [open_loop(1000, seed, delay=9) for seed in range(3)]
    drift = 0.01 * NOISE[:1000, None].cumsum(axis=0)
    assert dead_times(fr.Record.join([log.replace(y=log.y + 5 * k + drift) for k, log in enumerate(logs)])) == {0: 9}


def test_a_controller_does_not_make_the_dead_time_zero():
    assert dead_times(closed_loop()) == dead_times(closed_loop(set_points=1)) == {0: 1}


def test_a_step_in_the_first_rows_counts():
    u = 1.0 * (np.arange(600) >= 5)
    assert 12 <= dead_times(fr.Record(u, lag(u, 0.98, 12) + 0.002 * NOISE[:600]))[0] <= 13


def test_a_periodic_input_is_not_found_a_period_late():
    u = np.tile(fr.signals.steps(400), (10, 1))
    assert dead_times(fr.Record(u, lag(u, delay=3) + 0.01 * NOISE[:4000])[400:]) == {0: 3}


def test_seasons_are_found():
    k = np.arange(1200)
    year = 8 * np.sin(2 * np.pi * k / 365.25) + 5 * lag(NOISE[:1200], 0.7) + 0.002 * k
    assert season(fr.Record(None, year, dt=86_400)) == 365
    assert season(fr.Record(None, year)) == pytest.approx(365, abs=6)
    assert season(fr.Record(None, (k % 12 == 3) + 0.1 * NOISE[:1200])) == 12
    assert season(fr.Record(None, np.sin(2 * np.pi * k / 24) + (k % 168 >= 120) + 0.1 * NOISE[:1200])) == 168


@pytest.mark.parametrize("series", [NOISE, NOISE.cumsum(), lag(NOISE), np.arange(500.0), np.ones(500)])
def test_noise_and_trends_have_no_season(series):
    assert season(fr.Record(None, series)) is None
