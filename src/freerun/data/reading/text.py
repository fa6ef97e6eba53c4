"""Text files: the first lines show the table, and then its columns are parsed."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from charset_normalizer import from_bytes
from pyarrow.csv import ParseOptions

from freerun.capacity import MAX_SAMPLES
from freerun.data.reading.cells import Dialect, aligned, find_dialect, parse, split, split_all
from freerun.data.reading.layout import Layout
from freerun.data.reading.numbers import decimal_mark, matches
from freerun.data.reading.spelling import VALUES, kind_of
from freerun.data.reading.table import HEAD_ROWS, PREVIEW_ROWS, TEXT, Options, check_length
from freerun.errors import DataError

_SAMPLE_BYTES = 2**15
_LONGEST_LINE = 2**21
_NOT_ASCII = bytes(range(128, 256))  # a sample that ended in these could end within a character
# A log has too few words to tell code pages apart, so of the usual encodings the first that decodes it is taken.
_DETECTION: dict = {"cp_isolation": ["utf_8", "utf_16", "utf_32", "cp1252"], "steps": 1, "chunk_size": 1}
_OPENS_WITH_NUMBER = r"\s*[-+]?\.?\d"
_LOCAL_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?")


class TextFile:
    def __init__(self, path: Path, label: str, options: Options) -> None:
        self.path, self.label, self.options = path, label, options
        with path.open("rb") as file:
            sample = file.read(_SAMPLE_BYTES).rstrip(_NOT_ASCII)
            file.seek(max(0, path.stat().st_size - _SAMPLE_BYTES))
            self.tail = file.read().replace(b"\0", b"").decode("latin-1")  # digits read alike in any encoding
        self.encoding = options.encoding or getattr(from_bytes(sample, **_DETECTION).best(), "encoding", None)
        self.head = self._first_lines() if self.encoding else []
        if not self.head or sum(line.count("\0") for line in self.head) > sum(map(len, self.head)) / 10:
            raise DataError(f"{label} is not text, a workbook, Parquet or .mat. If it is text, give encoding=")
        if path.stat().st_size > MAX_SAMPLES:
            check_length(label, self._count_lines() - len(self.head))
        self._lay_out(find_dialect(self.head[options.header or 0 :], options.delimiter, options.decimal))
        if self.dialect.is_aligned and len(self._heading(self.layout.names)) == self.layout.width - 1:
            self._lay_out(aligned(joins_date_and_clock=True))  # they may share one name
        cells = [cell for row in self.rows[self.layout.start :][:PREVIEW_ROWS] for cell in row]
        decimal = decimal_mark(cells, in_doubt=self.dialect.delimiter == ";")
        self.table = self.layout.table(label, options, *self._headings(), self._load, decimal)

    def _lines(self) -> Iterator[str]:
        with self.path.open(encoding=self.encoding, errors="replace") as file:
            for line in iter(lambda: file.readline(_LONGEST_LINE), ""):
                yield line.strip("\ufeff\0\x1a\n")

    def _first_lines(self) -> list[str]:
        """Enough to show the table: up to a long run of lines that open with a number."""
        head, run, room = [], 0, _LONGEST_LINE
        for line in islice(self._lines(), HEAD_ROWS + (self.options.header or 0)):
            head.append(line)
            if len(head) > (self.options.header or 0):
                run, room = run + 1 if re.match(_OPENS_WITH_NUMBER, line) else 0, room - len(line)
            if room <= 0 and len(head) < 3:
                raise DataError(f"{self.label} has lines of a million characters; time must run down the rows")
            if run > PREVIEW_ROWS or room <= 0:
                break
        return head

    def _count_lines(self) -> int:
        end = "\n" if "\n" in self.tail else "\r"
        with self.path.open("rb") as file:
            blocks = (np.frombuffer(block, np.uint8) for block in iter(lambda: file.read(2**20), b""))
            return sum(int(np.count_nonzero(block == ord(end))) for block in blocks) + (not self.tail.endswith(end))

    def _lay_out(self, dialect: Dialect) -> None:
        self.dialect, self.rows = dialect, split_all(self.head, dialect)
        self.layout = Layout(self.rows, False if dialect.names else self.options.header)
        if not self.layout.values:
            raise DataError(f"{self.label} holds no rows of numbers")
        self.skip = sum(1 + "".join(row).count("\n") for row in self.rows[: self.layout.start])

    def _heading(self, row: int | None) -> list[str]:
        if row is None or not self.dialect.is_aligned:
            return self.layout.heading(row)
        line = self.head[row].strip().lstrip("#%").strip()
        words, phrases = split_all([line], self.dialect)[0], re.split(r"\s{2,}|\t", line)
        # Names may hold single spaces where wider ones set the columns apart.
        return phrases if len(words) != self.layout.width == len(phrases) else words

    def _headings(self) -> tuple[list[str], list[str]]:
        names, units = list(self.dialect.names) or self._heading(self.layout.names), self._heading(self.layout.units)
        data = self.rows[self.layout.start :]
        is_counted = self.dialect.delimiter != "," and all(row[0] == str(i + 1) for i, row in enumerate(data[:3]))
        if names and len(names) == self.layout.filled - 1 and (is_counted or self.head[self.skip].startswith('"')):
            return ["", *names], ["", *units]  # R heads every column but that of the row names
        if self.dialect.is_aligned and len(names) > max(map(len, data)):
            advice = "Put names that hold spaces in quotes, or give delimiter= or header="
            raise DataError(f"{self.label}: the header has {len(names)} names, more than the rows have cells. {advice}")
        return names, units

    def _load(self, positions: Sequence[int]) -> pd.DataFrame:
        cells = None
        if not self.dialect.rewrite and max(positions) < self.layout.width:
            with suppress(pa.ArrowInvalid, UnicodeError):
                cells = self._plain_table(positions)
        cells = self._any_table(positions) if cells is None else cells
        if len(cells) > 1 and not self.options.forecast and self._ends_within_a_row():
            self.table.note("Left out the last line, which was cut short.")
            return cells.iloc[:-1]
        return cells

    def _plain_table(self, positions: Sequence[int]) -> pd.DataFrame | None:
        """Straight from the file, as numbers where the first rows promise them. None if any row needs a closer look."""
        width, has_quotes = self.layout.width, any('"' in line for line in self.head[self.skip :])
        watched = (*positions, 0, min(self.layout.values), *range(len(self.table.names), width))
        decimal = self.options.decimal or self.table.decimal
        types = {position: self._type(position, decimal) for position in watched}
        form = ParseOptions(delimiter=self.dialect.delimiter, quote_char=has_quotes and '"', ignore_empty_lines=False)
        with pa.OSFile(str(self.path)) as file:
            cells = parse(file, width, types, form, decimal or ".", skip_rows=self.skip, encoding=self.encoding)
        lost_rows = has_quotes and self.skip + len(cells) != self._count_lines()  # to a quote that was left open
        empty_lines = len(self.tail[len(self.tail.rstrip("\r\n")) :].splitlines()[1:])
        cells = cells.set_axis(pd.RangeIndex(len(cells)) + self.skip + 1).iloc[: len(cells) - empty_lines]
        return None if lost_rows or self._doubtful(cells).any() else cells[list(positions)]

    def _type(self, position: int, decimal: str | None) -> pa.DataType:
        cells = self.table.preview[position] if position < len(self.table.names) else []
        if cells and decimal and all(map(re.compile(rf"[-+]?[\d{decimal}]+([eE][-+]?\d+)?").fullmatch, cells)):
            return pa.float64()
        return pa.timestamp("us") if cells and all(map(_LOCAL_TIME.fullmatch, cells)) else pa.string()

    def _doubtful(self, cells: pd.DataFrame) -> np.ndarray:
        """The rows that may be something other than data."""
        key = min(self.layout.values)
        doubtful = ~matches(cells[key], _OPENS_WITH_NUMBER) if cells[key].dtype == TEXT else np.array(cells[key].isna())
        if key and cells[0].dtype == TEXT:
            labels = [row[0] for row in self.rows[: self.layout.start] if row[0]]
            doubtful |= cells[0].isin(labels).to_numpy() | matches(cells[0], "[#%]|//|(?i:total)")
        for position in range(len(self.table.names), self.layout.width):
            doubtful |= matches(cells[position], ".")
        return doubtful

    def _any_table(self, positions: Sequence[int]) -> pd.DataFrame:
        cells, others = split(islice(self._lines(), self.skip, None), self.dialect, self.layout.width)
        cells.index += self.skip + 1
        doubtful = self._doubtful(cells) | matches(cells[self.layout.width - 1], r".*\n")
        rows = dict(zip(cells.index[doubtful], cells[doubtful].to_numpy().tolist(), strict=True))
        rows = dict(sorted((rows | {number + self.skip + 1: row for number, row in others.items()}).items()))
        cells = cells[~doubtful].reindex(columns=positions).astype(TEXT)
        last_plain = cells.index[-1] if len(cells) else 0
        kept = self.layout.data_rows(rows, last_plain, self.table)
        for number, row in rows.items():
            if any(line.count(self.dialect.delimiter) >= self.layout.width - 1 for line in row[-1].split("\n")[1:]):
                raise DataError(f"{self.label}, row {number}: a quote is out of place, and swallows the rows after it")
            # Between spaces a blank cell leaves no trace. Only the last rows, to forecast, may be short.
            is_short = len(row) < self.layout.width and kind_of(row[0]) in VALUES
            if self.dialect.is_aligned and is_short and number < last_plain:
                advice = "and no telling which is missing. Write NaN in its place"
                raise DataError(f"{self.label}, row {number}: fewer than {self.layout.width} cells, {advice}")
        picked = [[rows[number][p] if p < len(rows[number]) else "" for p in positions] for number in kept]
        return pd.concat([cells, pd.DataFrame(picked, kept, positions, TEXT)]).sort_index() if kept else cells

    def _ends_within_a_row(self) -> bool:
        """A last line without its end was cut if it lacks cells, or if its last one is too short and far off."""
        if self.tail.endswith(("\n", "\r")) or len(lines := self.tail.splitlines()[1:][-11:]) < 4:
            return False
        *before, last = split_all(lines, self.dialect)
        if VALUES.isdisjoint(map(kind_of, last)) and not re.match(_OPENS_WITH_NUMBER, last[0]):
            return False
        if len(last) != len(before[-1]):
            return len(last) < len(before[-1])
        numbers = pd.to_numeric([row[-1].replace(",", ".") for row in (*before, last)], errors="coerce")
        is_near = abs(numbers[-1] - numbers[-2]) <= max(np.ptp(numbers[:-1]), abs(numbers[-2]) / 2)
        return len(last[-1]) < min(len(row[-1]) for row in before) and np.isfinite(numbers).all() and not is_near
