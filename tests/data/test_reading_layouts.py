"""The shapes in which instruments, terminals and historians save one and the same run."""

import datetime
import gzip
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_array_equal

import freerun as fr
from freerun.data.reading import table, text

N = 30
U = np.repeat([1.25, 4.5, 2.75], 10)
Y = np.round(12 + np.sin(np.arange(N) / 3), 3)
START = pd.Timestamp("2024-06-17 09:00")


def rows(form, step="2s"):
    stamps = pd.date_range(START, periods=N, freq=step)
    return "".join(form.format(k=k, at=stamps[k], u=U[k], y=Y[k], s=k / 50) + "\n" for k in range(N))


SEGMENT = "Channels\t2\t\t\nSamples\t15\t15\t\nDate\t2024/06/17\t2024/06/17\t\nDelta_X\t0.02\t0.02\t\n***End***\t\t\t\n"
UNTIMED = rows("\t{u}\t{y}").splitlines(keepends=True)
SETTINGS = "".join(f"Step {k},{k},{k * 1.5}\n" for k in range(8))
LAYOUTS = {
    "no time column": ("Rig\t\nVersion\t2\n\t\n" + SEGMENT + "X\tu\ty\tComment\n" + "".join(UNTIMED), 0.02),
    "segments": (
        "".join([SEGMENT, "X\tu\ty\tComment\n", *UNTIMED[:15], "\t\n", SEGMENT, "X\tu\ty\tComment\n", *UNTIMED[15:]]),
        0.02,
    ),
    "decimal commas under a preamble": ((SEGMENT + "X\tu\ty\tComment\n" + "".join(UNTIMED)).replace(".", ","), 0.02),
    "sections": ('[Info]\nMass: 2.5\n[Plan]\n{"a":1,"b":[2,3]}\n[Data]\nwhen,u,y\n' + rows("{at},{u},{y}"), 2),
    "a shorter table first": (f"name,id,gain\n{SETTINGS}\nt,u,y\n" + rows("{s},{u},{y}"), 0.02),
    "a shorter table last": ("t,u,y\n" + rows("{s},{u},{y}") + f"\nname,id,gain\n{SETTINGS}", 0.02),
    "increment": ("u,y,Start,Increment,\nVolt,Volt,-1e-03,5e-05\n" + rows("{u},{y},"), 5e-5),
    "sequence": ("X,u,y,Start,Increment,\nSequence,Volt,Volt,-1e-03,5e-05\n" + rows("{k},{u},{y},"), 5e-5),
    "sample interval": ("Model,Scope 2\nSample Interval,4e-07\nLength,30\n\nu,y\n" + rows("{u},{y}"), 4e-7),
    "row of formats": (
        "# gauge\n" * 40
        + "agency\tsite\tdatetime\tu\tcode\ty\n5s\t15s\t20d\t14n\t10s\t14n\n"
        + rows("AB\t0101\t{at:%Y-%m-%d}\t{u}\tA:e\t{y}", "D"),
        86400,
    ),
    "labels": ("=~=~= log 2024.06.17 09:00:00 =~=~=\nready\n" + rows("u: {u}, y: {y}, Supply: 12.1V"), None),
    "labels and tabs": (rows("u:\t{u}\ty:\t{y}"), None),
    "labels and spaces": (rows("u = {u} V  y = {y} rpm"), None),
    "labels after a stamp": (rows("{at:%H:%M:%S}.000 -> u={u} y={y}"), 2),
    "labels of words too": (rows("u: {u}, Direction: CW, y: {y}, Mode: AUTO"), None),
    "a date and an hour": ("Date,Hour,u,y\n" + rows("{at:%Y-%m-%d,%H},{u},{y}", "h"), 3600),
    "an unknown zone": ("Date,u,y\n" + rows("{at:%m/%d/%Y %I:%M %p} CST,{u},{y}", "15min"), 900),
    "a total under labels": ("name,u,y\n" + rows("run {k},{u},{y}") + "Total,85,360\n", None),
    "time as a label": (rows("Time: {s} s | u: {u} | y: {y}"), 0.02),
    "calendar": (" 46.8\n 353\n 2260\nYear Mnth Day Hr\tu\ty\n" + rows("{at:%Y %m %d} 12\t{u}\t{y}", "D"), 86400),
    "calendar and hours": ("year,month,day,hour,u,y\n" + rows("{at:%Y,%m,%d,%H},{u},{y}", "h"), 3600),
    "calendar and minutes": (
        "#YY MM DD hh mm u y\n#yr mo dy hr mn m/s degC\n" + rows("{at:%Y %m %d %H %M} {u} {y}", "10min"),
        600,
    ),
    "indexed": ("loop, time (us), u[0], y[0] (deg/s)\n" + rows("{k}, {k}000, {u}, {y}"), 0.001),
    "tall": (
        "tag;time;value;quality\n" + rows("u;{at};{u};Good") + rows("y;{at};{y};Good") + rows("z;{at};on;Good"),
        2,
    ),
    "tall, in turns": ("id,time,tag,value\n" + rows("{k},{at},u,{u}\n{k},{at}.2,y,{y}"), 2),
    "a clock for each tag": ("u time,u,y time,y\n" + rows("{at},{u},{at},{y}"), 2),
    "cut last line": ("t,u,y\n" + rows("{s},{u},{y}") + "0.6,2.75,1", 0.02),
    "cut last stamp": ("t,u,y\n" + rows("{at},{u},{y}") + "2024-06-17 09:0", 2),
    "summary": ("t,u,y\n" + rows("{s},{u},{y}") + "\nmin,1,2\nmax,4,5\n", 0.02),
    "modes named max and total": ("mode,t,u,y\n" + rows("max,{s},{u},{y}").replace("max,0.1", "total,0.1"), 0.02),
}


@pytest.mark.parametrize(("content", "dt"), LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(read_text, content, dt):
    record = read_text(content, "u", "y")
    assert_array_equal(np.hstack([record.u, record.y]).T, [U, Y])
    assert (record.dt, record.breaks) == (dt, ())


@pytest.mark.parametrize(
    ("content", "columns", "dt"),
    [
        ("x-axis,1,2\nsecond,Volt,Volt\n" + rows("{s},{u},{y}"), ("1", "2"), 0.02),
        ("Stamp,Payload\n" + rows("{at},{u},{y},1"), (1, 2), 2),
        (rows("{at:%m/%d/%Y %H:%M:%S} {u}C, {y}C, 3.1C"), (2, 3), 2),
        ("2.1,V, 0.5,A,\n" + rows("{y},N, {u},V, 0.5,A,"), (2, 0), None),
        ("5,12.3\n" + rows("{s},{u},{y}"), (1, 2), 0.02),
        ("Length,30,,0,1.25,12.0\nUnits,V,," + rows(",,,{s},{u},{y}").split("\n", 1)[1][3:], (4, 5), 0.02),
    ],
    ids=["units as names", "short header", "unit suffix", "cut first line", "cut first row", "settings at the side"],
)
def test_layouts_read_by_position(read_text, content, columns, dt):
    record = read_text(content, *columns)
    assert_array_equal(np.hstack([record.u, record.y]).T, [U, Y])
    assert record.dt == dt and record.input_names != record.output_names


@pytest.mark.parametrize(
    "content",
    [
        "Rig\t\nSeparator\tTab\n\t\nChannels\t1\t\nDelta_X\t0.02\t\nX\ty\tComment\n" + rows("\t{y}"),
        "X,y,Start,Increment,\nSequence,Volt,-1e-3,0.02\n" + rows("{k},{y},"),
    ],
    ids=["no time column", "sequence"],
)
def test_layouts_of_one_channel(read_text, content):
    record = read_text(content)
    assert (record.y[:, 0].tolist(), record.dt) == (Y.tolist(), 0.02)


def test_a_dropped_fragment_is_noted(read_text):
    assert "cut short" in read_text(LAYOUTS["cut last line"][0]).notes[0]


def test_a_whole_last_line_needs_no_line_end(read_text):
    assert read_text("u,y\n" + rows("{u},{y}") + "2.75,12").y[-1] == 12


def test_header_names_the_row(read_text):
    content = "u,y\nfirst,second\n1,2\n3,4\n"
    assert read_text(content, header=1).y[:, 0].tolist() == [2, 4]
    assert read_text("7,8\n1,2\n3,4\n", "7", "8", header=1).y[:, 0].tolist() == [2, 4]
    assert not read_text(content, 0, 1, header=False).inputs.named
    assert len(read_text("remark\n" * 1500 + "u,y\n1,2\n3,4\n", header=1501)) == 2
    with pytest.raises(fr.FreerunError, match="counted from 1"):
        read_text(content, header=0)


@pytest.mark.parametrize("state", ["Scan Off", "I/O Timeout", "Bad Input", "[-11059] No Good Data For Calculation"])
def test_historian_states_are_missing_values(read_text, state):
    assert_array_equal(read_text(f"t,u,y\n0,1,2\n1,1,{state}\n2,1,4\n").y[:, 0], [2, np.nan, 4])


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [("y_quality", "Good", "Bad"), ("Status", "OK", "BadNoCommunication"), ("Quality", 192, 24), ("q", "Good", "bad")],
)
def test_values_marked_bad_are_missing(read_text, name, good, bad):
    record = read_text(f"t,u,y,{name}\n0,1,2,{good}\n1,1,0,{bad}\n2,1,4,{good}\n3,1,5,{good}\n")
    assert_array_equal(record.y[:, 0], [2, np.nan, 4, 5])


def test_a_numeric_state_is_no_quality(read_text):
    assert read_text("u,y,state\n1,2,0\n1,3,1\n1,4,0\n").y[:, 0].tolist() == [2, 3, 4]


def test_declaring_a_word_does_not_hide_a_code(read_text):
    with pytest.raises(fr.DataError, match="missing=-9999"):
        read_text("u,y\n1,20\n2,-9999\n3,ERR\n4,21\n", missing="ERR")


def test_archives(tmp_path):
    content = "t,u,y\n" + rows("{s},{u},{y}")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(content.encode()))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("runs/a.csv", content)
    for name in ("a.csv.gz", "a.zip"):
        assert_array_equal(fr.read(tmp_path / name).y[:, 0], Y)
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("b.csv", content)
    with pytest.raises(fr.DataError, match="holds 2 files"):
        fr.read(tmp_path / "a.zip")


def test_too_many_rows_are_refused_unparsed(read_text, monkeypatch):
    for module in (text, table):
        monkeypatch.setattr(module, "MAX_SAMPLES", 500)
    monkeypatch.setattr(text, "parse", None)
    with pytest.raises(fr.DataError, match="more rows than the limit"):
        read_text("u,y\n" + "1,2\n" * 2000)


def test_a_capture_in_matlab_structs(tmp_path):
    signals = np.array([("Root/Drive/Out", U), ("Speed", Y)], [("Name", object), ("Data", object)])
    scipy.io.savemat(path := tmp_path / "a.mat", {"run": {"X": {"Name": "", "Data": np.arange(N) / 50}, "Y": signals}})
    for columns in (("Drive", "Speed"), ("Y(1).Data", "run.Y(2).Data")):
        record = fr.read(path, *columns)
        assert_array_equal(np.hstack([record.u, record.y]).T, [U, Y])
        assert record.dt == 0.02


def test_matlab_7_3_and_ascii(tmp_path):
    with pytest.importorskip("h5py").File(path := tmp_path / "a.mat", "w", userblock_size=512) as file:
        for name, values in {"log/u": [U, 2 * U], "y": [Y], "Ts": [[0.5]]}.items():
            file.create_dataset(name, data=values).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM")
    record = fr.read(path, "u", "y")
    assert_array_equal(np.hstack([record.u, record.y]).T, [U, 2 * U, Y])
    assert record.dt == 0.5
    np.savetxt(path, np.column_stack([U, Y]), fmt="%16.7e")
    assert_array_equal(fr.read(path, 0, 1).y[:, 0], Y)


def test_a_stray_cell_costs_no_memory(tmp_path):
    book = openpyxl.Workbook()
    for row in [("u", "y"), *zip(U, Y, strict=True)]:
        book.active.append(row)
    book.active["Z200000"] = " "
    book.save(tmp_path / "a.xlsx")
    tracemalloc.start()
    record = fr.read(tmp_path / "a.xlsx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(record.y[:, 0], Y)
    assert peak < 20e6


@pytest.mark.parametrize("form", ["h:mm:ss", "[h]:mm:ss"])
@pytest.mark.parametrize("step", [10, 7200])
def test_an_excel_clock_passes_midnight(tmp_path, form, step):
    book = openpyxl.Workbook()
    book.active.append(["time", "y"])
    for k in range(N):
        book.active.append([datetime.timedelta(hours=24, seconds=step * (k - 5)) / datetime.timedelta(1), Y[k]])
        book.active.cell(k + 2, 1).number_format = form
    book.save(tmp_path / "a.xlsx")
    record = fr.read(tmp_path / "a.xlsx")
    assert (len(record), record.dt, record.breaks) == (N, step, ())
