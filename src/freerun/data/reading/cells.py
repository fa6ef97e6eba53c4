"""Lines of text as cells. Arrow is the one parser; lines without a delimiter are first rewritten to have one."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from freerun.data.reading.spelling import CLOCK, MISSING, UNIT, VALUES, Kind, kind_of
from freerun.data.reading.table import TEXT

_UNUSED = "\x1f"  # a delimiter that no line holds
_SAMPLE_LINES = 40
_ALIGNED_CELL = r'"[^"]*"|\S+(?: [(\[][^)\]]*[)\]])?'
_DATE_AND_CLOCK = rf"\d+[-/.]\d+[-/.]\d+ +{CLOCK}\S*"
_LABEL = r"(?<![\w.])([^\W\d][\w ()\[\]/%°]{0,40}?)(?!(?:(?<= \d)|(?<= \d\d)):\d\d) *[:=]\s*"  # not a clock
_LABELLED = re.compile(rf"{_LABEL}[-+]?\.?\d[^\s,;|]*(?: {UNIT}(?=\s\s|[\t,;|]))?")
_NULLS = [spell(word) for word in MISSING for spell in (str.lower, str.upper, str.title)] + ["NaN"]


class Dialect(NamedTuple):
    delimiter: str = _UNUSED
    rewrite: Callable[[str], str] | None = None
    names: tuple[str, ...] = ()  # if every line gives them
    is_aligned: bool = False


def aligned(joins_date_and_clock: bool = False) -> Dialect:
    """Cells between runs of spaces, perhaps after a comma. A unit in brackets belongs to the name before it."""
    cell = re.compile(f"{_DATE_AND_CLOCK}|{_ALIGNED_CELL}" if joins_date_and_clock else _ALIGNED_CELL)

    def rewrite(line: str) -> str:
        is_plain = not joins_date_and_clock and '"' not in line and "(" not in line and "[" not in line
        return _UNUSED.join(line.split() if is_plain else cell.findall(line)).replace("," + _UNUSED, _UNUSED)

    return Dialect(rewrite=rewrite, is_aligned=True)


def find_dialect(lines: Sequence[str], delimiter: str | None, decimal: str | None) -> Dialect:
    """By default, take the delimiter under which most of the last lines' text falls into numbers and times."""
    if delimiter:
        return aligned() if delimiter == " " else Dialect(delimiter)
    data = [line for line in lines if re.search(r"\d", line) and not line.startswith(("#", "%"))]
    sample = data[len(data) // 2 :][-_SAMPLE_LINES:]
    scores = {d: _share_of_values(sample, d) for d in ("\t", ";", "|", ",", r"\s+")}
    if sample and (max(scores.values()) < 0.7 or _LABELLED.match(sample[0])) and (dialect := _labelled(sample)):
        return dialect
    best = next(d for d in scores if scores[d] >= 0.9 * max(scores.values()))
    if scores[best] < 0.9 and _share_of_values(sample, r",?\s+") == 1:
        return aligned()
    if not scores[best] or (best in (",", r"\s+") and _is_one_column(lines, best, decimal)):
        return Dialect()
    return aligned() if best == r"\s+" or (best == "\t" and _is_padded_with_tabs(lines)) else Dialect(best)


def _share_of_values(lines: Sequence[str], delimiter: str) -> float:
    rows = [row for line in lines if len(row := re.split(delimiter.replace("|", r"\|"), line.strip(" "))) > 1]
    values = "".join(cell for row in rows for cell in row if kind_of(cell.strip('" \t')) in VALUES)
    inside, in_all = (len(re.sub(r'[\s,;|"]', "", text)) for text in (values, "".join(lines)))
    return inside / max(in_all, 1) if 4 * len(rows) >= len(lines) else 0


def _is_padded_with_tabs(lines: Sequence[str]) -> bool:
    """Runs of tabs that only align: without the empty cells, all rows are equally wide, and not with them."""
    rows = [line.split("\t") for line in lines if "\t" in line.strip()]
    filled_widths = {len(row) - row.count("") for row in rows}
    return len(filled_widths) == 1 and len(set(map(len, rows))) > 1 and all(row[-1] for row in rows)


def _is_one_column(lines: Sequence[str], delimiter: str, decimal: str | None) -> bool:
    """Under a header of one name, `1,5` and `1 500` are single numbers."""
    filled = [line.strip() for line in lines if line.strip()]
    start = max((i + 1 for i, line in enumerate(filled) if kind_of(line) is Kind.WORD), default=0)
    has_one_name = start > 0 and not re.search(delimiter, filled[start - 1])
    is_grouped = any("." in line and re.search(delimiter, line) for line in filled[start:])
    return start < len(filled) and (decimal == delimiter or (has_one_name and not is_grouped))


def _labelled(lines: Sequence[str]) -> Dialect | None:
    """Lines such as `Duty: 3.1, Speed=10`, whose labels are the names. A stamp may stand before the first label."""
    [(labels, count)] = Counter(tuple(_LABELLED.findall(line)) for line in lines).most_common(1)
    fields = (rf"[\s,;|]*{re.escape(label)} *[:=]\s*((?:[^\s,;|]|,(?=\d))*+)" for label in labels)
    pattern = re.compile("(.*?)" + ".*?".join(fields))
    has_stamp = any((found := pattern.match(line)) and re.search(r"\d", found[1]) for line in lines[:3])

    def rewrite(line: str) -> str:
        if not (found := pattern.match(line)):
            return f"# {line}"
        stamp, *cells = found.groups()
        return _UNUSED.join([stamp.strip(" []->:"), *cells] if has_stamp else cells)

    names = ("", *labels) if has_stamp else labels
    return Dialect(rewrite=rewrite, names=names) if labels and 2 * count > len(lines) else None


def parse(source: Any, width: int, types: dict, layout: ParseOptions, decimal: str, **reading: Any) -> pd.DataFrame:
    """The columns at the positions in `types`, from rows of `width` cells. Anything else raises ArrowInvalid."""
    named = {str(position): kind for position, kind in types.items()}
    convert = ConvertOptions(column_types=named, include_columns=list(named), decimal_point=decimal, null_values=_NULLS)
    parsed = read_csv(source, ReadOptions(column_names=list(map(str, range(width))), **reading), layout, convert)
    cells = parsed.to_pandas(split_blocks=True, self_destruct=True, types_mapper={pa.string(): TEXT}.get)
    return cells.rename(columns=int)


def split(lines: Iterable[str], dialect: Dialect, width: int) -> tuple[pd.DataFrame, dict[int, list[str]]]:
    """The rows of `width` cells as a frame of text, and the others as lists, both by row number from 0."""
    text, by_width = bytearray(), defaultdict[int, dict[int, str]](dict)
    for line in lines:
        if '"' in line:  # in a comment, a quote must not swallow the lines after it
            is_stray = line.startswith(("#", "%")) and line.count('"') % 2
            line = line.replace('"', "") if is_stray else re.sub(r'(?<=[,;\t]) +"(?![,;\t]|$)', '"', line)
        text += f"{(dialect.rewrite(line) if dialect.rewrite else line) or ' '}\n".encode()

    def set_aside(row: Any) -> str:
        by_width[row.actual_columns][row.number - 1] = row.text
        return "skip"

    def text_cells(data: bytes | bytearray, count: int) -> pd.DataFrame:
        layout = ParseOptions(delimiter=dialect.delimiter, newlines_in_values=True, invalid_row_handler=set_aside)
        types, in_order = dict.fromkeys(range(count), pa.string()), {"use_threads": False, "block_size": 2**24}
        cells = parse(pa.py_buffer(data), count, types, layout, ".", **in_order)
        return pd.DataFrame({position: column.str.strip() for position, column in cells.items()})

    cells, others = text_cells(text or b" \n", width), dict[int, list[str]]()
    for count, texts in list(by_width.items()):
        rows = text_cells("\n".join([*texts.values(), ""]).encode(), count)
        others |= dict(zip(texts, rows.to_numpy().tolist(), strict=True))
    return cells.set_axis(np.delete(np.arange(len(cells) + len(others)), list(others))), others


def split_all(lines: Iterable[str], dialect: Dialect) -> list[list[str]]:
    single, others = split(lines, dialect, 1)
    return [row for _, row in sorted([*others.items(), *((number, [cell]) for number, cell in single[0].items())])]
