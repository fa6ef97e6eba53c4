import numpy as np
import pytest
from known_logs import changed, closed_loop, lag, open_loop
from scipy.signal import lfilter

import freerun as fr
from freerun.diagnosis.feedback import Feedback, find_feedback


@pytest.mark.parametrize("late", [0, 1, 3])
@pytest.mark.parametrize("options", [{}, {"kick": 0.0}, {"dither": 0.02}])
def test_a_controller_is_found_and_what_excites_it_is_seen(late, options):
    assert find_feedback(closed_loop(late=late, **options)) == Feedback((0,))


@pytest.mark.parametrize("late", [0, 2])
def test_a_fixed_set_point_does_not_excite(late):
    log = closed_loop(set_points=1, late=late)
    rounded = log.replace(u=log.u.round(3), y=log.y.round(3))
    assert not find_feedback(log).excited and not find_feedback(rounded).excited


@pytest.mark.parametrize(("late", "dither", "set_points"), [(0, 0.02, 1), (0, 0.05, 10), (1, 0.05, 10)])
def test_most_controllers_show_under_a_test_signal_larger_than_their_reaction_to_noise(late, dither, set_points):
    logs = [closed_loop(seed=seed, late=late, dither=dither, set_points=set_points) for seed in range(6)]
    assert sum(find_feedback(log).inputs == (0,) for log in logs) >= 4


def test_a_little_noise_on_the_input_does_not_hide_a_fixed_set_point():
    assert find_feedback(closed_loop(set_points=1, dither=0.005)) == Feedback((0,), (0,))


def test_gaps_experiments_and_a_free_input_do_not_hide_a_controller():
    log = fr.Record.join([closed_loop(600, seed, 4) for seed in range(3)])
    log = changed(log, np.random.default_rng(0).random(1800) < 0.03, np.nan)
    assert find_feedback(fr.Record(np.c_[fr.signals.steps(1800), log.u], log.y, breaks=log.breaks)).inputs == (1,)


def test_a_thermostat_is_found():
    loads = lfilter([0.02], [1, -0.99], np.random.default_rng(0).standard_normal(1500))
    u, y = np.zeros(1500), np.zeros(1500)
    for k in range(1, 1500):
        y[k] = 0.97 * y[k - 1] + 0.03 * (u[k - 1] + loads[k])
        u[k] = 1.0 if y[k] < 0.4 else 0.0 if y[k] > 0.6 else u[k - 1]
    assert find_feedback(fr.Record(u, y)) == Feedback((0,))


INPUTS = {
    "steps": fr.signals.steps(2000)[:, 0],
    "binary": np.sign(fr.signals.steps(2000))[:, 0],
    "square": np.arange(2000) // 70 % 2.0,
    "multisine": fr.signals.multisine(2000)[:, 0],
    "white": np.random.default_rng(1).standard_normal(2000),
    "coloured": lag(np.random.default_rng(2).standard_normal(2000)),
}


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("feedthrough", [0.0, 0.5, -0.3])
@pytest.mark.parametrize("noise", [0.0, 0.02])
def test_open_loop_is_not_taken_for_feedback(kind, feedthrough, noise):
    u = INPUTS[kind]
    y = np.tanh(lag(u)) + feedthrough * u + noise * np.random.default_rng(3).standard_normal(2000)
    assert find_feedback(fr.Record(u, y)) == Feedback()


def test_a_log_too_short_to_tell_counts_as_open_loop():
    assert find_feedback(open_loop(12)) == Feedback()
