from dataclasses import replace

import numpy as np
import pytest
from known_logs import changed, open_loop
from true_models import linear

import freerun as fr
from freerun.models.account import HeldOutScore, Training

ONE_STEP = HeldOutScore(1, (0.014,), (0.014,), (0.05,), (0.4,))
MODEL = replace(linear((0.9,)), training=Training(1000, ((-1.0,), (1.0,)), ((-1.0,), (1.0,)), (ONE_STEP,)))
LOG = open_loop(2000)
FUTURE = np.zeros(5)


@pytest.mark.parametrize("rows", [8, 30, 250, 2000])
@pytest.mark.parametrize("back", [1, 2])
@pytest.mark.parametrize("size", [1.5, 32767])
def test_a_glitch_at_the_end_of_a_history_is_left_out_and_named(rows, back, size):
    history, row = LOG[:rows], rows - back
    with pytest.warns(fr.GlitchWarning, match=f"1 faulty value of y, in row {row}\\."):
        forecast = MODEL.forecast(changed(history, row, history.y[row, 0] + size), FUTURE)
    assert forecast.y == pytest.approx(MODEL.forecast(changed(history, row, np.nan), FUTURE).y)


def test_rows_are_named_as_in_the_history_given_and_a_wild_input_is_bridged():
    with pytest.warns(fr.GlitchWarning, match="Bridged 1 faulty value of u, in row 399"):
        forecast = MODEL.forecast([LOG[:100], changed(LOG[:300], 299, -9999, "u")], FUTURE)
    assert np.abs(forecast.y).max() < 1


def test_a_free_run_screens_its_warm_up_and_still_returns_the_measurements():
    damaged = changed(LOG, 19, 32767)
    with pytest.warns(fr.GlitchWarning, match="row 19"):
        response = MODEL.simulate(damaged, warmup=20)
    assert np.nanmax(np.abs(response.y - LOG.y)) < 0.1 and response.measured[19] == 32767


def test_clean_histories_a_step_after_rest_and_a_lasting_shift_are_believed():
    stepped = fr.Record(np.r_[np.zeros(18), 1, 1], np.r_[np.zeros(19), 0.1])
    shifted = changed(LOG[:300], slice(290, None), LOG.y[290:300, 0] + 0.5)
    for history in (stepped, shifted, *(LOG[:rows] for rows in range(1, 200))):
        assert np.array_equal(MODEL.initial_state(history), linear((0.9,)).initial_state(history))
