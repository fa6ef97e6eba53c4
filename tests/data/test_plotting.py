import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import dates, pyplot

import freerun as fr
from freerun.data.plotting import distinct_labels


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


def test_outputs_come_first_and_no_line_joins_two_experiments():
    record = fr.Record(np.arange(6.0), [[1, 2]] * 6, 60.0, output_names=["$^$", "b"], breaks=[2])
    axes = record.plot()
    axes[0].figure.canvas.draw()
    assert [ax.get_title("left") for ax in axes] == ["$^$", "b", "u"] and axes[2].get_xlabel() == "time (min)"
    assert np.array_equal(axes[2].lines[0].get_ydata(), [0, 1, np.nan, 2, 3, 4, 5], equal_nan=True)


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_a_dated_log_is_drawn_against_its_dates(zone):
    index = pd.date_range("2031-10-25", periods=72, freq="h", tz=zone)
    (ax,) = fr.Record(y=pd.Series(np.arange(72.0), index)).plot()
    assert ax.lines[0].get_xdata() == pytest.approx(dates.date2num(index.to_pydatetime()), abs=1e-6)


@pytest.mark.parametrize("second_start", ["2031-01-01", "2031-09-01"])
def test_experiments_that_overlap_or_lie_months_apart_stand_side_by_side(second_start):
    indexes = (pd.date_range(start, periods=10, freq="s") for start in ("2031-01-01", second_start))
    (ax,) = fr.Record.join([fr.Record(y=pd.Series(np.arange(10.0), index)) for index in indexes]).plot()
    assert ax.get_xlim() == (0, 19)


@given(st.lists(st.text("ab", min_size=1, max_size=40), min_size=1, max_size=6, unique=True), st.integers(10, 30))
def test_labels_are_short_and_distinct(stems, width):
    labels = distinct_labels([f"Temperature {stem} (degC)" for stem in stems], width)
    assert len(set(labels)) == len(stems) and max(map(len, labels)) <= width + len("6: ")
