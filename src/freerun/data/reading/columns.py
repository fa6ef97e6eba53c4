"""Which of a table's columns are the inputs and the outputs.

Process historians add two habits: a quality beside each value, and one row for each tag and time.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import pandas as pd

from freerun.capacity import MAX_CHANNELS
from freerun.data.channels import Channels, find_name
from freerun.data.reading.numbers import matches
from freerun.data.reading.spelling import Kind, is_named_as_time
from freerun.data.reading.table import TEXT, Table, as_list, counted
from freerun.errors import DataError, OptionError

_MOST_LISTED = 60
_QUALITY = re.compile(r"(?i)(.*?)[\W_]*(quality|qual|status|state|flag)\W*\d*")
_BAD = r"\s*(?i:bad|([1-5]?\d|6[0-3])(\.0)?\s*$)"  # as an OPC code, 192 is good, and from 64 on uncertain


def choose(table: Table, inputs: Any, outputs: Any) -> tuple[Table, list[int], list[int]]:
    """The table to load the signals from, and the positions of the inputs and of the outputs in it."""
    table = _unstacked(_without_bad_values(table), as_list(inputs) + as_list(outputs))
    if inputs is None and outputs is None:
        u, y = _conventional(table, "u"), _conventional(table, "y")
    else:
        u, y = positions(table, inputs), positions(table, outputs)
    if not u and not y:
        raise DataError(f"{table.label}: say which columns are the inputs and outputs. {_listing(table)}")
    if max(len(u), len(y)) > MAX_CHANNELS:
        raise DataError(f"{table.label}: {max(len(u), len(y))} channels, above the limit of {MAX_CHANNELS}")
    # R and pandas put row numbers before the columns, which moves every position by one.
    counts = [[str(first + i) for i in range(len(table.preview[0]))] for first in (0, 1)]
    if 0 in u + y and not table.unnamed and table.names[0] == "column 0" and table.preview[0] in counts:
        raise DataError(f"{table.label}: column 0 only numbers the rows. {_listing(table)}")
    return table, u, y


def channels(table: Table, chosen: list[int], letter: str) -> Channels:
    if table.unnamed or not chosen:
        return Channels.unnamed(letter, len(chosen))
    names = [table.names[p] for p in chosen]
    return Channels(tuple(n if names.count(n) == 1 else f"{n} #{p}" for n, p in zip(names, chosen, strict=True)))


def _listing(table: Table) -> str:
    if table.unnamed:
        return f"{table.unnamed}. Choose among its columns by position, 0 to {len(table.names) - 1}."
    listed = [f"{position}: {name!r}" for position, name in enumerate(table.names) if name]
    more = f", and {len(listed) - _MOST_LISTED:,} more" if len(listed) > _MOST_LISTED else ""
    advice = "look garbled, give encoding=" if re.search("[\x80-\xff]{3}", "".join(listed)) else "are not, give header="
    return f"Its columns are {', '.join(listed[:_MOST_LISTED])}{more}. If they {advice}"


def _conventional(table: Table, letter: str) -> list[int]:
    pattern = re.compile(rf"(?:\w+\.)?{letter}_?(\d*)\s*(?:[(\[].*[)\]])?", re.IGNORECASE)
    found = {p: match for p, name in enumerate(table.names) if (match := pattern.fullmatch(name))}
    return sorted(found, key=lambda p: int(found[p][1] or 0))


def positions(table: Table, wanted: Any) -> list[int]:
    if wanted is None or pd.api.types.is_list_like(wanted):
        return [position for column in as_list(wanted) for position in positions(table, column)]
    if isinstance(wanted, bool) or not isinstance(wanted, str | Integral):
        raise OptionError(f"a column is chosen by its name or its position, got {wanted!r}")
    if isinstance(wanted, str):
        if wanted not in table.names and (alias := table.aliases.get(wanted.replace(" ", ""))):
            return alias
        try:
            if (position := find_name(wanted, table.names)) is not None:
                return [position]
        except DataError as error:
            raise DataError(f"{table.label}: {error}; choose by position. {_listing(table)}") from None
    if str(wanted).strip().isdecimal() and int(wanted) < len(table.names):
        return [int(wanted)]
    raise DataError(f"{table.label} has no column {wanted!r}. {_listing(table)}")


def _without_bad_values(table: Table) -> Table:
    """A quality speaks for the column that it is named after, else for all if it is the only one, else for its left."""
    qualities = [p for p, name in enumerate(table.names) if _is_quality(name, table.kinds[p], table.preview[p])]
    signals = [p for p in _numeric(table, Kind.BLANK) if p not in qualities]
    quality_of: dict[int, int] = {}
    for q in qualities:
        stem = _QUALITY.sub(r"\1", table.names[q])
        namesakes = [p for p in signals if stem and _has([table.names[p]], stem)]
        quality_of |= dict.fromkeys(namesakes or (signals if len(qualities) == 1 and not stem else [q - 1]), q)

    def load(wanted: Sequence[int]) -> pd.DataFrame:
        judged = {p: quality_of[p] for p in wanted if p in quality_of and p in signals}
        cells = table.load(list(dict.fromkeys([*wanted, *judged.values()])))
        for p, q in judged.items():
            if (bad := matches(cells[q].astype(TEXT), _BAD)).any():
                cells[p] = cells[p].mask(bad)
                table.note(f"{counted(bad.sum(), 'value')} of {table.names[p]!r}, marked bad, count as missing.")
        return cells[list(wanted)]

    return replace(table, load=load) if qualities else table


def _is_quality(name: str, kind: Kind, cells: list[str]) -> bool:
    """A preview leaves out the cells that say Bad, as it does all missing values."""
    if _QUALITY.fullmatch(name):
        return kind is not Kind.NUMBER or 2 * (cells.count("192") + cells.count("192.0")) > len(cells)
    return 2 * sum(cell.lower().startswith(("good", "uncertain")) for cell in cells) > len(cells)


def _numeric(table: Table, also: Kind) -> list[int]:
    numeric = (p for p, kind in enumerate(table.kinds) if kind in (Kind.NUMBER, also))
    return [p for p in numeric if not is_named_as_time(table.names[p])]


def _unstacked(table: Table, wanted: list[Any]) -> Table:
    """The table with a column for each tag, if one column holds the wanted tags and another their values."""
    words, numbers = [p for p, kind in enumerate(table.kinds) if kind is Kind.WORD], _numeric(table, Kind.QUANTITY)
    values = [p for p in numbers if re.search(r"(?i)val|wert", table.names[p])][:1] or numbers
    if not words or len(values) != 1 or all(_has(table.names, name) for name in wanted):
        return table
    columns, width = (cells.str.strip() for _, cells in table.load(words).astype(TEXT).items()), len(table.names)
    if (labels := next((c for c in columns if _has(c.dropna().unique().tolist(), wanted[0])), None)) is None:
        return table
    tags = labels.dropna().unique().tolist()

    def load(wanted: Sequence[int]) -> pd.DataFrame:
        cells = table.load([values[0], *(p for p in wanted if p < width)])
        own = {p: labels.reindex(cells.index).isin([tags[p - width]]) for p in wanted if p >= width}
        return pd.DataFrame({p: cells[values[0]].where(own[p]) if p in own else cells[p] for p in wanted})

    names, preview = table.names + tags, table.preview + [[]] * len(tags)
    return replace(table, names=names, preview=preview, load=load, unnamed="", tags=range(width, len(names)))


def _has(names: list[str], wanted: Any) -> bool:
    return not isinstance(wanted, str) or any(find_name(wanted, [name]) is not None for name in names)
