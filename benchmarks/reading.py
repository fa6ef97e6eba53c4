"""The time that `fr.read` takes for logs of several forms.

python benchmarks/reading.py [--rows 1000000]
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import freerun as fr


def write_logs(folder, rows):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"time": np.arange(rows) / 10, "u": random.random(rows), "y": random.random(rows)}).round(5)
    dated = table.assign(time=pd.date_range("2024-05-14", periods=rows, freq="s"))
    table.to_csv(folder / "numbers.csv", index=False)
    table[["u", "y"]].to_csv(folder / "untimed.csv", index=False)
    dated.to_csv(folder / "iso_dates.csv", index=False)
    dated.to_csv(folder / "german.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M:%S")
    table.drop(index=range(500, rows, 1000)).to_csv(folder / "gaps.csv", index=False)
    table.to_csv(folder / "spaces.txt", index=False, sep=" ")
    (folder / "footer.csv").write_text(table.to_csv(index=False) + "End of log\n")
    table.to_parquet(folder / "numbers.parquet")
    dated[: rows // 20].to_excel(folder / "a_twentieth.xlsx", index=False)


def best_times(path):
    times = []
    for _ in range(3):
        start = time.perf_counter(), time.process_time()
        fr.read(path)
        times.append((time.perf_counter() - start[0], time.process_time() - start[1]))
    return np.min(times, axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    with TemporaryDirectory() as name:
        write_logs(Path(name), parser.parse_args().rows)
        for path in sorted(Path(name).iterdir()):
            print("{:20} {:6.3f} s, {:6.3f} s of CPU".format(path.name, *best_times(path)))
