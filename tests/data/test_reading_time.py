import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import freerun as fr

NAN = np.nan


def log(stamps, name="time", delimiter=";"):
    rows = [(name, "u", "y"), *((stamp, row, 10 + row) for row, stamp in enumerate(stamps))]
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def read_rows(times, u=None, y=None, **options):
    rows = np.arange(len(times), dtype=float)
    return fr.read(pd.DataFrame({"t": times, "u": rows if u is None else u, "y": rows if y is None else y}), **options)


@pytest.mark.parametrize(
    ("name", "dt"),
    [("t", 2), ("Time (ms)", 0.002), ("time_min", 120), ("Zeit [h]", 7200), ("timeUs", 2e-6), ("seconds", 2), ("T", 2)],
)
def test_numeric_time_keeps_its_unit_and_name(read_text, name, dt):
    record = read_text(log([4, 6, 8], name))
    assert (record.dt, record.index.name, record.index.tolist()) == (dt, name, [4, 6, 8])


@pytest.mark.parametrize("name", ["T", "T [°C]", "k", "h", "dead time"])
def test_other_rising_columns_are_not_the_time(read_text, name):
    assert read_text(log([20, 21, 23, 27], name)).dt is None


def test_time_options(read_text):
    assert read_text(log([0, 5, 10], "k"), time="k", time_unit="ms").dt == 0.005
    assert read_text(log([0, 0, 9]), time=False, dt=3).dt == 3
    assert read_text(log([1_700_000_000_000, 1_700_000_000_020, 1_700_000_000_040])).dt == 0.02


def test_spreadsheet_day_counts_need_a_unit(read_text):
    content = log(45000 + np.arange(50) / 1440)
    with pytest.raises(fr.DataError, match="time_unit='d'"):
        read_text(content)
    assert read_text(content, time_unit="d").dt == 60


@pytest.mark.parametrize("delimiter", [";", " "])
@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M", "%Y/%m/%d %H:%M", "%d.%m.%Y %H:%M:%S,%f", "%d/%m/%y %H:%M"]
)
def test_dates_between_any_delimiter(read_text, form, delimiter):
    dates = pd.date_range("2024-01-31 23:00", periods=5, freq="30min")
    assert read_text(log(dates.strftime(form), delimiter=delimiter)).index.tolist() == dates.tolist()


@pytest.mark.parametrize(
    "form",
    [
        "%m/%d/%Y %I:%M:%S %p",
        "%d-%b-%Y %H:%M:%S",
        "%b %d, %Y %H:%M",
        "%a %d %B %Y %H:%M",
        "%Y%m%d%H%M",
        "%Y%m%dT%H%M%S",
    ],
)
def test_date_spellings(read_text, form):
    dates = pd.date_range("2024-05-31 23:00", periods=5, freq="30min")
    record = read_text(log(dates.strftime(form)))
    assert (record.index.tolist(), record.dt) == (dates.tolist(), 1800)


def test_ambiguous_dates_are_not_guessed(read_text):
    content = log(["01/02/2024 10:00", "01/02/2024 10:01"])
    with pytest.raises(fr.DataError, match=r"'time', row 2: '01/02/2024 10:00'.*dayfirst="):
        read_text(content)
    assert [read_text(content, dayfirst=first).index[0].month for first in (True, False)] == [2, 1]
    assert read_text(content.replace("time", "DD/MM/YYYY")).index[0].month == 2
    assert read_text(log(["01/02/2024 23:59", "02/02/2024 00:00"])).dt == 60
    with pytest.raises(fr.DataError, match="not a valid date"):
        read_text(log(["13/02/2024", "14/02/2024"]), dayfirst=False)


def test_date_and_clock_in_two_columns(read_text):
    assert read_text("date time u y\n2024-01-31 10:00:00 1 2\n2024-01-31 10:00:05 3 4\n", 2, 3).dt == 5
    record = read_text("Date,Time,u,y\n2024-01-31,23:59:30,1,2\n2024-02-01,00:00:00,3,4\n,00:00:30,5,6\n")
    assert (record.dt, record.index[-1]) == (30, pd.Timestamp("2024-02-01 00:00:30"))


@pytest.mark.parametrize(
    ("stamps", "dt"),
    [
        (["23:59:58", "23:59:59", "00:00:00"], 1),
        (["11:30 AM", "12:00 PM", "12:30 PM", "1:00 PM"], 1800),
        (["59:59.0", "59:59.5", "00:00.0"], 0.5),
        (["23:00:00", "24:00:00", "25:00:00"], 3600),
        (["0 days 23:00:00", "1 days 00:00:00"], 3600),
        (["10:00:00,1", "10:00:00,2", "10:00:00,3"], 0.1),
        (["10:00:00:100", "10:00:00:200"], 0.1),
    ],
)
def test_clock_times(read_text, stamps, dt):
    record = read_text(log(stamps))
    assert (record.dt, len(record), record.breaks) == (dt, len(stamps), ())


@pytest.mark.parametrize("day", ["2024-03-31", "2024-10-27"])
@pytest.mark.parametrize("step", ["15min", "1h"])
def test_daylight_saving(read_text, day, step):
    dates = pd.date_range(day, periods=20, freq=step, tz="Europe/Paris")
    for form in ("%Y-%m-%d %H:%M:%S%z", "%d.%m.%Y %H:%M %Z"):
        assert read_text(log(dates.strftime(form))).index.tolist() == dates.tolist()
    local = log(dates.tz_localize(None))
    with pytest.raises(fr.DataError, match="timezone="):
        read_text(local)
    index = read_text(local, timezone="Europe/Paris").index
    assert (index.tolist(), str(index.tz)) == (dates.tolist(), "Europe/Paris")


def test_monthly_rows_keep_their_dates():
    months = pd.date_range("2020-01-01", periods=30, freq="MS")
    assert read_rows(months).index.tolist() == months.tolist()


@pytest.mark.parametrize("dt", [0.01, 1 / 256, 1 / 3, 1800])
def test_an_exact_clock_gives_its_exact_step(dt):
    assert read_rows(np.arange(5000) * dt).dt == pytest.approx(dt, rel=1e-11)


@pytest.mark.parametrize("drifts", [False, True])
@pytest.mark.parametrize("jitter", [0.02, 0.2, 0.35])
def test_a_jittered_clock_keeps_every_row(jitter, drifts):
    errors = np.random.default_rng(0).uniform(-jitter, jitter, 2000)
    record = read_rows(0.1 * (np.arange(2000) + (np.cumsum(errors) if drifts else errors)))
    assert_array_equal(record.y[:, 0], np.arange(2000))
    assert record.dt == pytest.approx(0.1, rel=0.01)


@given(st.sets(st.integers(1, 98), max_size=15), st.integers(0, 99))
def test_dropped_rows_come_back_as_missing_samples(dropped, seed):
    kept = np.array(sorted(set(range(100)) - dropped))
    record = read_rows(kept + np.random.default_rng(seed).uniform(-0.1, 0.1, len(kept)), kept, kept)
    assert_array_equal(record.y[:, 0], [NAN if row in dropped else row for row in range(100)])
    assert_array_equal(record.u[:, 0], np.fmax.accumulate(record.y[:, 0]))
    assert_allclose(record.index, np.arange(100), atol=0.1)


def test_gaps_in_dates_are_dated():
    dates = pd.date_range("2024-01-01", periods=9, freq="s", tz="Asia/Tokyo", unit="s")
    assert read_rows(dates.delete([3, 4])).index.tolist() == dates.tolist()


def test_a_long_gap_starts_an_experiment():
    times = [0, 1, 2, 3, 50, 51, 52]
    record = read_rows(times)
    assert (len(record), record.breaks) == (7, (4,))
    assert "1 long gap, first at row 4" in record.notes[-1]
    assert len(read_rows(times, max_gap=46)) == 53


@pytest.mark.parametrize("stamp", [1e15, -1e15, 0, NAN])
def test_one_bad_stamp_is_mended(stamp):
    record = read_rows([10, 11, 12, stamp, 14, 15, 16])
    assert (record.index.tolist(), record.y[:, 0].tolist()) == (list(range(10, 17)), list(range(7)))


def test_a_wild_last_stamp_makes_no_grid():
    assert read_rows([0, 1, 2, 3, 1e300]).breaks == (4,)


def test_a_giant_grid_is_refused():
    with pytest.raises(fr.DataError, match="Lower max_gap"):
        read_rows(np.cumsum([1, 1, 90_000] * 20), max_gap=100_000)


@pytest.mark.parametrize(
    "order",
    [
        range(9, -1, -1),
        [0, 1, 3, 2, 4, 5, 6, 7, 8, 9],
        [7, 2, 9, 0, 4, 1, 8, 3, 6, 5],
        [*range(6), *range(3, 10)],
        [0, 1, 1, *range(2, 10)],
    ],
)
def test_rows_out_of_order_or_written_twice(order):
    record = read_rows(order, order, order)
    assert (record.y[:, 0].tolist(), record.breaks) == (list(range(10)), ())


@pytest.mark.parametrize("offset", [0, 0.03, 0.5])
def test_a_restarted_clock_starts_an_experiment(offset):
    record = read_rows(np.r_[np.arange(10), np.arange(8) + offset])
    assert (record.y[:, 0].tolist(), record.breaks, record.dt) == (list(range(18)), (10,), 1)


def test_a_stamp_that_was_cut_short_is_no_repeat():
    assert read_rows([0, 1, 2, 2, 4, 5]).y[:, 0].tolist() == list(range(6))


def test_coarse_stamps_are_refused_or_averaged():
    times = np.arange(40) // 4
    with pytest.raises(fr.DataError, match=r"row 1: '0' repeats.*time=False"):
        read_rows(times)
    assert read_rows(times, dt=1).y[:2, 0].tolist() == [1.5, 5.5]


def test_irregular_stamps_need_a_sample_time():
    times = np.cumsum(np.random.default_rng(0).exponential(1, 300))
    with pytest.raises(fr.DataError, match="Give dt="):
        read_rows(times)
    record = read_rows(times, times, times, dt=10)
    assert_allclose(np.diff(record.index), 10)
    assert (record.y[:, 0] <= record.index + 1e-9).all()


def test_dt_resamples_but_never_to_a_finer_rate():
    assert read_rows(np.arange(10), dt=3).index.tolist() == [0, 3, 6, 9]
    with pytest.raises(fr.FreerunError, match="invent"):
        read_rows(np.arange(10), dt=0.5)


def test_short_gaps_in_inputs_hold_the_last_value():
    record = read_rows(range(6), [NAN, 1, NAN, NAN, 4, NAN])
    assert record.u[:, 0].tolist() == [1, 1, 1, 1, 4, 4]
    assert "Filled 4 missing values of input 'u'" in record.notes[-1]


def test_inputs_are_not_held_across_a_break():
    assert read_rows([0, 1, 2, 90, 91, 92], [1, 1, NAN, NAN, 5, 5]).u[:, 0].tolist() == [1, 1, 1, 5, 5, 5]


def test_a_long_gap_in_an_input_starts_an_experiment():
    record = read_rows(range(7), [0, 1, NAN, NAN, 4, 5, 6], max_gap=1)
    assert (record.y[:, 0].tolist(), record.breaks) == ([0, 1, 4, 5, 6], (2,))
    with pytest.raises(fr.DataError, match=r"'u' is missing in too many rows.*max_gap"):
        read_rows(range(7), [0, *[NAN] * 6], max_gap=1)


@pytest.mark.parametrize("future", ["2,5,\n3,6,\n", "2,5\n3,6\n"])
def test_rows_to_forecast_are_kept(read_text, future):
    record = read_text("t,u,y\n0,1,2\n1,3,4\n" + future, forecast=True)
    assert_array_equal(np.hstack([record.u, record.y]), [[1, 2], [3, 4], [5, NAN], [6, NAN]])


def test_future_inputs_are_never_made_up(read_text):
    content = "t,u,y\n0,1,2\n1,3,4\n2,5,\n3,,\n"
    assert len(read_text(content, None, "y", forecast=True)) == 4
    assert read_text(content).u[:, 0].tolist() == [1, 3, 5]
    with pytest.raises(fr.DataError, match="future inputs are missing in 1 row, first for 'u' at row 5"):
        read_text(content, forecast=True)


@pytest.mark.parametrize(("name", "step", "dt"), [("Runtime (s)", 5, 5), ("x", 0.25, 0.25), ("Laufzeit [min]", 1, 60)])
def test_an_even_column_is_the_time_whatever_its_name(read_text, name, step, dt):
    assert read_text(log(np.arange(9) * step, name)).dt == dt
    assert read_text(log(np.arange(9)[::-1] * step, name)).y[:, 0].tolist() == list(range(18, 9, -1))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("k", range(9)),
        ("depth [cm]", range(0, 18, 2)),
        ("angle", np.arange(400) * 3 % 360),
        ("time left", range(9, 0, -1)),
        ("ramp", np.arange(400).clip(0, 150) / 2),
    ],
)
def test_a_note_says_when_no_time_was_found(read_text, name, values):
    record = read_text(log(values, name))
    assert record.dt is None and "No time column" in record.notes[0]


@pytest.mark.parametrize(("name", "step"), [("Time(m)", 1), ("timestamp", 10_000)])
def test_an_unclear_unit_is_asked_for(read_text, name, step):
    with pytest.raises(fr.DataError, match="time_unit="):
        read_text(log(21_000_000 + np.arange(9) * step, name))


def test_max_gap_counts_samples_at_the_rate_asked_for():
    times = np.r_[:200, 300:500]
    assert (read_rows(times).breaks, read_rows(times, dt=10).breaks) == ((200,), ())


def test_each_signal_keeps_its_own_clock(read_text):
    record = read_text("Time,u,Time,y\n" + "".join(f"{k + 5},{k + 5},{k},{k}\n" for k in range(20)))
    assert_array_equal(record.u[:15], record.y[:15])
    assert record.index[0] == 5


@pytest.mark.parametrize("steps", [[1.0] * 100 + [1.4] * 100, 2 + np.sin(np.arange(200) / 9)], ids=["two", "solver"])
def test_a_step_that_varies_is_interpolated(steps):
    times = np.cumsum(steps)
    record = read_rows(times, 2 * times, 3 * times)
    assert_allclose(np.diff(record.index), record.dt)
    assert_allclose(np.hstack([record.u, record.y]), np.outer(record.index, [2, 3]))


def test_extra_rows_do_not_bend_the_step():
    times = np.sort(np.r_[np.arange(40) * 900, 2220, 2280, 9400, 20000])
    record = read_rows(times, times, times)
    assert (record.dt, record.y[:, 0].tolist()) == (900, list(range(0, 36000, 900)))


def test_a_repeated_stamp_is_a_jump():
    record = read_rows([0, 1, 2, 2, 3, 4], [0, 0, 0, 8, 8, 8], [5, 5, 5, 5, 6, 7])
    assert record.u[:, 0].tolist() == [0, 0, 8, 8, 8]


def test_an_input_written_on_change_holds():
    u = np.full(200, NAN)
    u[[0, 7, 50, 61, 140]] = [1, 4, 2, 5, 3]
    assert_array_equal(read_rows(range(200), u).u[:, 0], pd.Series(u).ffill())


def test_rows_written_on_change_hold():
    u, y, kept = np.repeat(np.random.default_rng(0).uniform(0, 50, 12), 80), [0.0], [0]
    for k in range(1, len(u)):
        y.append(0.9 * y[-1] + 0.1 * u[k - 1])
        kept += [k] if abs(y[k] - y[kept[-1]]) > 0.1 or u[k] != u[k - 1] else []
    record = read_rows(kept, u[kept], np.array(y)[kept])
    assert_array_equal(record.u[:, 0], u[: kept[-1] + 1])
    assert_allclose(record.y[:, 0], y[: kept[-1] + 1], atol=0.1)


def test_clock_times_without_colons(read_text):
    record = read_text(log(pd.date_range("2024-01-01 23:50", periods=90, freq="10s").strftime("%H%M%S")))
    assert (record.dt, len(record)) == (10, 90)


def test_dates_in_three_columns(read_text):
    days = pd.date_range("2023-12-20", periods=50)
    content = "a,b,c,y\n" + "".join(f"{day:%Y,%m,%d},1\n" for day in days)
    assert read_text(content, time=["a", "b", "c"]).index.tolist() == days.tolist()


def test_dates_without_a_year_and_with_hour_24(read_text):
    stamps = [f" {day}  {hour:02}:00:00" for day in ("12/30", "12/31", "01/01") for hour in range(1, 25)]
    record = read_text(log(stamps, "Date/Time", ","))
    assert (record.dt, len(record), record.breaks) == (3600, 72, ())


def test_runs_between_empty_rows_can_be_split(read_text):
    content = "u,y\n1,2\n3,4\nNaN,NaN\n5,6\n7,8\n"
    assert any("max_gap=0" in note for note in read_text(content).notes)
    assert read_text(content, max_gap=0).breaks == (2,)


def test_parquet_keeps_a_range_index(tmp_path):
    pd.DataFrame({"y": [1.0, 2, 3]}, pd.RangeIndex(10, 25, 5, name="time")).to_parquet(tmp_path / "a.parquet")
    record = fr.read(tmp_path / "a.parquet")
    assert (record.dt, record.index.tolist()) == (5, [10, 15, 20])
