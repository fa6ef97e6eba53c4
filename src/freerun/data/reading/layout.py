"""The table among the rows of a text file or a sheet.

The last of the first rows show which columns hold values, and of what kind. The table is the longest block of rows
like them. Its names are the nearest row above with words in those columns, or the row above that if they are units.
"""

import re
from bisect import bisect
from collections.abc import Callable, Sequence
from itertools import islice, zip_longest
from statistics import mode

from freerun.data.reading.spelling import SECONDS_PER, SWITCHES, VALUES, Kind, kind_of, unit_in_name, usual_kind
from freerun.data.reading.table import PREVIEW_ROWS, Options, Table, counted, preview_of
from freerun.errors import DataError

Row = Sequence[str]

_COMMENT = re.compile(r"(#+|%+(?=\W|$|\w+ )|//)\s*")
_RULE = re.compile(r"[-=_+:| ]*")
_UNIT = re.compile(
    r"[(\[{].*[)\]}]|.*[°º%/²³^].*|-+|1|deg.*|(?i:units?|hh:mm.*|yyyy.*|dd.mm.*|ts|rn|utc|rpm|volts?|amps?|pct)"
    r"|(?i:yr|mo|dy|sequence|index)"
    r"|[kMmµunhc]?(?:V|A|W|Wh|Pa|bar[ag]?|m|m3|g|N|Nm|Hz|J|[lL]|K|mol|[oO]hm|rad)|C|F|psi[ag]?|ppm|pH|[lg]pm|dB"
)
_STEP_LABEL = re.compile(r"(?i)(delta.?[xt]|x?.?increment|sampl(e|ing).?(interval|period)|time.?step)\W*(\w+\W*)?")
_QUOTE_ADVICE = "If a number or text holds the delimiter, put it in quotes; else give delimiter= or header="


class Layout:
    """`start` is the position of the first row of data, and `names` and `units` are those of rows above it.

    `values` are the kinds of the columns that hold values; if there are none, there is no table. Most rows have
    `width` cells, and `filled` without the empty ones at the end.
    """

    def __init__(self, rows: Sequence[Row], header: int | None) -> None:
        self.rows, self.kinds = rows, [_kinds(row) for row in rows]
        valued = [i for i in range(header or 0, len(rows)) if VALUES.intersection(self.kinds[i])]
        sample = valued[:PREVIEW_ROWS] if header else valued[len(valued) // 2 :][-PREVIEW_ROWS:]
        columns = enumerate(zip_longest(*(self.kinds[i] for i in sample), fillvalue=Kind.WORD))
        self.values = {c: kind for c, column in columns if (kind := usual_kind(column)) in VALUES}
        if self.values:
            self.width, self.filled = (mode(size(rows[i]) for i in sample) for size in (len, _filled_width))
            like = [i for i in valued if self._is_like(self.kinds[i]) and (rows[sample[-1]][0] or not rows[i][0])]
            first, names = self._longest_block(like or valued)
            if header is False or (names is None and not header):
                first, names = self._without_heading(first, may_be_names=header is None)
            self.names, self.units = self._names_and_units(header - 1 if header else names, first, bool(header))
            below = range(first if self.names is None else max(self.names, self.units or 0) + 1, first)
            missing = [i for i in below if set(self.kinds[i]) == {Kind.BLANK} and not _RULE.fullmatch("".join(rows[i]))]
            self.start = min([first, *missing, *filter(self._agreement, below)])

    def _is_like(self, kinds: list[Kind]) -> bool:
        """Whether a row has every column of values, and nothing but such values and blanks in them."""
        found = {kinds[c] is k for c, k in self.values.items() if c < len(kinds) and kinds[c] is not Kind.BLANK}
        return len(kinds) > max(self.values) and found == {True}

    def _agreement(self, i: int) -> float:
        return sum(self.kinds[i][c : c + 1] == [kind] for c, kind in self.values.items()) / len(self.values)

    def _longest_block(self, like: list[int]) -> tuple[int, int | None]:
        """The block's first row, and the nearest row above it that could be its header.

        A header ends a block, unless it repeats an earlier one or stands right under data: that is a row of bad data.
        """
        rows, is_wide = self.rows, len(self.values) > 1
        headings = [i for i in range(like[-1]) if self._could_be_header(i)]
        plain = [i for i in headings if self.kinds[i]]
        varied = [i for i in plain if len(set(self._over_values(i).values())) > 1 or not is_wide]
        fresh = [i for i in varied if is_wide and self.kinds[i - 1] != self.kinds[like[-1]] and rows[i] not in rows[:i]]
        ends = [i for i in varied if i in fresh or (i == plain[0] and bisect(like, i) < 3)]
        blocks = [bisect(ends, i) for i in like]
        at = blocks.index(mode(reversed(blocks)))
        above = range(like[at - 1] if at else 0, like[at])
        return like[at], next((i for group in (varied, plain, headings) for i in reversed(group) if i in above), None)

    def heading(self, at: int | None) -> list[str]:
        """The cells of a row of names or units, without the mark of a comment."""
        cells = [] if at is None else [" ".join(cell.split()) for cell in self.rows[at]]
        has_mark = at is not None and not self.kinds[at] and cells[0] not in ("#", "%")
        return [_COMMENT.sub("", cells[0], count=1), *cells[1:]] if has_mark else cells

    def _over_values(self, at: int) -> dict[int, str]:
        return {c: cell for c, cell in enumerate(self.heading(at)) if c in self.values and not _RULE.fullmatch(cell)}

    def _could_be_header(self, at: int) -> bool:
        """Most of its cells over the values are of another kind, and the first is. "No" and "On" are also names."""
        row, cells, count = self.rows[at], self._over_values(at), len(self.values)
        names = [s for c, s in cells.items() if kind_of(s) not in (self.values[c], Kind.BLANK) or s.lower() in SWITCHES]
        if Kind.WORD not in map(kind_of, names) or (not self.kinds[at] and len(row) < self.width):
            return False
        enough = len(cells) >= min(count, max(2, count / 2)) or (len(row) == 2 == self.filled and not row[0])
        return enough and 2 * len(names) > len(cells) and (cells[min(cells)] == names[0] or len(row) < self.filled)

    def _without_heading(self, first: int, may_be_names: bool) -> tuple[int, int | None]:
        """The first row of data, and of names if they are numbers, as in `time,101,102`."""
        rows = self.rows
        first += first == 0 and len(rows[0]) < self.width  # a capture that began within a line
        while first and len(rows[first - 1]) == self.width and self._agreement(first - 1) >= 0.5:
            first -= 1  # rows with a bad cell must be reported, not passed over as titles
        cells, below = [cell for cell in rows[first] if cell], rows[first + 1 :]
        if may_be_names and below and len(cells) > 1 and cells == [str(i) for i in range(len(cells))]:
            # pandas heads unnamed columns with 0, 1, 2, over floats that all have a point
            return first + all("." in cell for row in below for cell in row[-len(cells) :] if cell), None
        is_named = may_be_names and below and self.kinds[first][min(self.values) :][:1] == [Kind.WORD]
        return (first + 1, first) if is_named else (first, None)

    def _names_and_units(self, names: int | None, first: int, is_given: bool) -> tuple[int | None, int | None]:
        for at in () if names is None else (names + 1,) if is_given else (names + 1, names, names - 1):
            if 0 < at < first and len(self.rows[at]) > min(self.values) + (len(self.values) > 1):
                cells = [cell for c, cell in enumerate(self.heading(at)) if c in self.values and cell]
                units = sum(cell.lower() in SECONDS_PER or bool(_UNIT.fullmatch(cell)) for cell in cells)
                is_named = at - 1 == names or 2 * len(self._over_values(at - 1)) > len(self.values)
                if is_named and 2 * units > len(cells) and cells[0] != "t":  # t, V, A are names
                    return at - 1, at
        return names, None

    def table(self, label: str, options: Options, names: Row, units: Row, load: Callable, decimal: str | None) -> Table:
        data = list(islice((r for r in self.rows[self.start :] if VALUES.intersection(_kinds(r))), PREVIEW_ROWS))
        unnamed = "" if names else "It has no header"
        if 0 < len(names) < self.filled:
            names, unnamed = [], f"Its {_too_wide(self.start + 1, self.filled, len(names))}"
        width = max(self.filled, *map(_filled_width, [names] if names else data), 0)
        labels = [
            f"{name} [{unit.strip('()[]{} ')}]" if name and unit.strip("()[]{}- ") else name or f"column {position}"
            for position, name, unit in islice(zip_longest(range(width), names, units, fillvalue=""), width)
        ]
        preview = preview_of([row[c] for row in data if c < len(row)] for c in range(width))
        table = Table(label, options, labels, preview, load, unnamed, decimal, dt=_stated_step(self.rows[: self.start]))
        if above := sum(any(row) for i, row in enumerate(self.rows[: self.start]) if i not in (self.names, self.units)):
            table.note(f"Skipped {counted(above, 'line')} above the data.")
        return table

    def data_rows(self, rows: dict[int, list[str]], last_plain: int, table: Table) -> list[int]:
        """The numbers of those doubtful `rows` that are data or blank. The last row beyond doubt is `last_plain`.

        Comments, remarks and what repeats the rows above the table are skipped. So is a footer: everything from the
        first row that opens with a word, after the last row of data; and a last row that alone is labelled Total.
        """
        width, key, above = len(table.names), min(self.values), self.rows[: self.start]
        labels = {row[0] for row in above if row and kind_of(row[0]) is Kind.WORD} - set(table.preview[0])
        repeats = {tuple(filter(None, row)) for row in above}
        end = max(last_plain, next((n for n in reversed(rows) if self._is_like(_kinds(rows[n]))), 0))
        kept, skipped, in_footer = [], [], False
        for number, row in rows.items():
            filled, kinds = _filled_width(row), _kinds(row)
            is_remark = width > 1 and Kind.WORD in kinds and not VALUES.intersection(kinds) and filled != width
            is_total = number >= end and row[0].lower() in ("total", "totals") and table.preview[0].count(row[0]) < 2
            in_footer |= is_total or (number > end and (Kind.WORD in kinds[key : key + 1] or is_remark))
            if not filled:
                if len(row) > 1 or width == 1:  # an empty line has no cells that could be missing
                    table.blank_rows.add(number)
                    kept.append(number)
            elif in_footer or is_remark or not kinds or row[0] in labels or tuple(filter(None, row)) in repeats:
                skipped.append(number)
            elif filled > width:
                raise DataError(f"{table.label}, {_too_wide(number, filled, width)}")
            else:
                kept.append(number)
        if skipped:
            table.note(f"Skipped {counted(len(skipped), 'row')} of text, from row {skipped[0]}.")
        return kept


def _kinds(row: Row) -> list[Kind]:
    """The kind of each cell; a comment has none."""
    return [] if row and _COMMENT.match(row[0]) and kind_of(row[0]) is not Kind.BLANK else list(map(kind_of, row))


def _filled_width(row: Row) -> int:
    return max((i + 1 for i, cell in enumerate(row) if cell), default=0)


def _too_wide(number: int, cells: int, width: int) -> str:
    return f"row {number}: {cells} cells, but the table has {counted(width, 'column')}. {_QUOTE_ADVICE}"


def _stated_step(above: Sequence[Row]) -> float | None:
    """The sample time in the rows above a table: the number beside or under a label such as `Increment`."""
    for row, below in zip_longest(above, above[1:], fillvalue=()):
        for c in (c for c, label in enumerate(row) if _STEP_LABEL.fullmatch(label)):
            for cell in (*row[c + 1 : c + 2], *below[c : c + 1]):
                if found := re.fullmatch(r"\+?(\d+[.,]?\d*(?:[eE][-+]?\d\d?)?)\s*(\w*)", cell):
                    return float(found[1].replace(",", ".")) * (unit_in_name(f"{row[c]} {found[2]}") or 1) or None
    return None
