"""Names match by name, and a forecast's times follow its history's."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_models import random_model, random_record, renamed

import freerun as fr

MODEL = renamed(random_model("multi_channel"), ["pump", "valve", "fan"], ["level", "heat"])
RECORD = random_record(MODEL, 40)
STATE = MODEL.initial_state(RECORD)


@given(st.permutations(["pump", "valve", "fan", "level"]))
def test_columns_in_any_order_feed_their_own_inputs(columns):
    table = RECORD.to_pandas()[columns]
    runs = MODEL.simulate_many(STATE, [table, RECORD, RECORD.u])
    np.testing.assert_array_equal(runs, MODEL.simulate_many(STATE, np.array([RECORD.u] * 3)))
    for row in (table[:1], table.iloc[0], next(table.itertuples()), dict(table.iloc[0])):
        np.testing.assert_array_equal(MODEL.stepper(STATE).step(row), MODEL.stepper(STATE).step(RECORD.u[0]))
    np.testing.assert_array_equal(MODEL.steady_state(table[:1]).u, RECORD.u[0])


def test_measurements_match_by_name():
    by_name, in_order = MODEL.stepper(STATE), MODEL.stepper(STATE)
    by_name.step(RECORD.u[0], RECORD.to_pandas()[["heat", "level"]][:1])
    in_order.step(RECORD.u[0], RECORD.y[0])
    np.testing.assert_array_equal(by_name.state, in_order.state)


def test_a_wrong_name_is_refused_even_for_one_input():
    model = renamed(random_model("narx"), ["pump"], ["level"])
    state, table = model.rest(0.0, 0.0), pd.DataFrame({"valve": [0.0]})
    calls = [model.stepper(state).step, model.steady_state, lambda table: model.simulate_many(state, [table])]
    for call in calls:
        with pytest.raises(fr.DataError, match="'pump'"):
            call(table)


CLOCKS = {
    "hours": pd.date_range("2024-03-30 12:00", periods=40, freq="h", tz="Europe/Paris"),
    "months": pd.date_range("2024-01-01", periods=40, freq="MS"),
    "periods": pd.period_range("2024-01", periods=40, freq="M"),
    "elapsed": pd.to_timedelta(np.arange(40), "h"),
    "seconds": pd.Index(np.arange(40) * 0.1),
    "years": pd.Index(np.arange(1980, 2020), name="year"),
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_a_forecast_must_start_at_the_next_sample(clock):
    record = RECORD.replace(index=CLOCKS[clock])
    assert MODEL.forecast(record[:20], record[20:25]).index.equals(record.index[20:25])
    assert len(MODEL.forecast(record[19:20], record[20:21])) == 1
    for start in (10, 19, 21, 30):
        with pytest.raises(fr.DataError, match="does not follow the history"):
            MODEL.forecast(record[:20], record[start:35])
    assert MODEL.forecast(record[:20], record.u[30:35]).index[0] == record.index[20]


def test_row_numbers_and_plans_from_zero_are_not_compared_with_the_history():
    timed = RECORD.replace(index=CLOCKS["seconds"])
    np.testing.assert_array_equal(MODEL.forecast(timed[:20], timed[:5]).y, MODEL.forecast(RECORD[:20], RECORD.u[:5]).y)
    assert len(MODEL.forecast(RECORD[:20], RECORD[30:35])) == 5
