import pickle

import numpy as np
import pandas as pd
import pytest

from freerun import DataError, Record


def test_signals_become_read_only_columns_of_their_own():
    u = np.arange(3.0)
    record = Record(u, [4, None, 6], dt=2)
    u[0] = 9
    for copy in (record, pickle.loads(pickle.dumps(record))):
        assert copy.u.tolist() == [[0], [1], [2]]
        assert np.isnan(copy.y[1, 0])
        assert not copy.u.flags.writeable


def test_pandas_gives_names_index_and_sample_time():
    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]}, index=pd.date_range("2024", periods=2, freq="min"))
    record = Record(frame["a"], frame[["b"]])
    assert (record.input_names, record.output_names, record.dt) == (("a",), ("b",), 60)
    assert record.to_pandas().equals(frame.astype(float))


def test_slices_and_joins_keep_breaks():
    record = Record.join([Record(y=[1, 2, 3], dt=1), Record(y=[4, 5, 6], breaks=[2])])
    assert (record.breaks, record.dt, record[2:5].breaks) == ((3, 5), 1, (1,))
    assert [len(piece) for piece in record.pieces] == [3, 2, 1]


def test_joining_matches_channels_by_name_and_refuses_other_rates():
    first = Record(y=[[1, 2]], output_names=["a", "b"], dt=1)
    assert Record.join([first, Record(y=[[4, 3]], output_names=["B", "A"])]).y.tolist() == [[1, 2], [3, 4]]
    with pytest.raises(DataError, match="different sample times"):
        Record.join([first, first.replace(dt=1.1)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs inputs"),
        ({"u": [1, 2], "y": [1]}, "unequal lengths"),
        ({"u": [1, np.nan]}, "missing.*row 1"),
        ({"y": [np.inf]}, "infinite"),
        ({"y": ["1"]}, "text"),
        ({"y": [1j]}, "real numbers"),
        ({"y": np.zeros((2, 500))}, "transposing"),
        ({"y": [1], "dt": -1}, "positive"),
        ({"u": pd.Series([1]), "y": pd.Series([1], index=[5])}, "different indexes"),
    ],
)
def test_bad_signals_are_refused(arguments, message):
    with pytest.raises(DataError, match=message):
        Record(**arguments)


@pytest.mark.parametrize("dt", [None, 60])
@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2024", periods=6, freq="min", tz="Asia/Tokyo"),
        pd.timedelta_range(0, periods=6, freq="min"),
        pd.Index(np.arange(6), name="time [min]"),
    ],
    ids=["dates", "durations", "numbers"],
)
def test_an_index_of_times_is_put_in_order_and_on_a_grid(index, dt):
    frame = pd.DataFrame({"u": np.arange(6.0), "y": np.arange(6.0)}, index).drop(index[3])[::-1]
    record = Record(frame["u"], frame["y"], dt)
    assert (record.dt, record.index.tolist()) == (60, index.tolist())
    np.testing.assert_array_equal(record.to_pandas().T, [[0, 1, 2, 2, 4, 5], [0, 1, 2, np.nan, 4, 5]])
    assert any("reversed" in note for note in record.notes)


def test_given_breaks_leave_the_rows_alone():
    series = pd.Series([1, 2, 3, 4], pd.to_timedelta([0, 2, 0, 2], unit="s"))
    record = Record(y=series, breaks=[2])
    assert (record.dt, record.y[:, 0].tolist()) == (2, [1, 2, 3, 4])


def test_an_index_without_a_step_is_refused():
    with pytest.raises(DataError, match="give Record arrays"):
        Record(y=pd.Series(np.arange(40.0), pd.to_timedelta(np.arange(40) // 4, unit="s")))
