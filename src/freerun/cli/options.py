"""Options that commands share, in groups, and the spelling of their values."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from freerun.capacity import MAX_LAG, whole_number
from freerun.errors import OptionError

T = TypeVar("T")
Texts = list[str] | None

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model file.")]
DataFile = Annotated[Path, Argument(metavar="FILE", help="A text, Excel, MATLAB or Parquet file.")]
DataFiles = Annotated[list[Path], Argument(metavar="FILE...", help="Text, Excel, MATLAB or Parquet files.")]
ModelOutput = Annotated[Path, Option("--output", "-o", help="The model file to write.")]
CsvOutput = Annotated[Path | None, Option("--output", "-o", help="A CSV file; by default, standard output.")]
Warmup = Annotated[int | None, Option(help="Rows of measured outputs that start each experiment.")]
Level = Annotated[float | None, Option(help="Add intervals with this probability, such as 0.9.")]
Seed = Annotated[int, Option(help="Of the random numbers.")]


def _text(metavar: str, explanation: str) -> Any:
    return Option(metavar=metavar, help=explanation)


@dataclass(frozen=True)
class Reading:
    inputs: Annotated[Texts, _text("COLUMNS", "Names, or positions from 0, with commas between.")] = None
    outputs: Annotated[Texts, _text("COLUMNS", "As --inputs. Both default to the model's names.")] = None
    sheet: Annotated[Texts, _text("SHEETS", "Names or positions; by default all that fit.")] = None
    time: Annotated[Texts, _text("COLUMNS", "The time column, those of its parts, or none.")] = None
    time_unit: Annotated[str | None, _text("UNIT", "Of numeric time: ns, us, ms, s, min, h or d.")] = None
    dt: Annotated[float | None, _text("SECONDS", "Resample to this, or declare it if there is no time.")] = None
    header: Annotated[str | None, _text("ROW|none", "The row that holds the names, counted from 1.")] = None
    decimal: Annotated[str | None, _text("MARK", "The decimal mark: . or ,")] = None
    delimiter: Annotated[str | None, _text("MARK", r"Between cells; \t is a tab.")] = None
    encoding: Annotated[str | None, _text("NAME", "Such as utf-8 or cp1252.")] = None
    missing: Annotated[Texts, _text("TEXT", "A code for a missing value, such as -9999. Repeatable.")] = None
    dayfirst: Annotated[bool | None, Option("--dayfirst/--monthfirst", help="How to read 01/02/2024.")] = None
    timezone: Annotated[str | None, _text("NAME", "Of the time stamps, such as Europe/Paris.")] = None
    blank_rows: Annotated[str | None, _text("skip|missing", "What a blank row is, if there is no time.")] = None
    max_gap: Annotated[int | None, _text("SAMPLES", "A longer gap starts a new experiment.")] = None


@dataclass(frozen=True)
class Shape:
    """A structure's fields. Those left out are chosen from the data."""

    family: Annotated[str | None, _text("narx|state-space", "By default, whichever does better.")] = None
    y_lags: Annotated[Texts, _text("LAGS", "3 is lags 1 to 3; 1,2,5-8 is exactly those; 0 is none.")] = None
    u_lags: Annotated[Texts, _text("LAGS", "As --y-lags. For each channel, repeat as NAME=LAGS.")] = None
    e_lags: Annotated[Texts, _text("LAGS", "Lags of past residuals (NARMAX).")] = None
    order: Annotated[int | None, Option(help="The number of states of a state-space model.")] = None
    hidden: Annotated[str | None, _text("WIDTHS", "Units in each hidden layer, such as 16,8; 0 is linear.")] = None
    activation: Annotated[str | None, _text("NAMES", "tanh or logistic, or one for each layer.")] = None
    bypass: Annotated[bool | None, Option(help="Keep a linear path around the hidden layers.")] = None


@dataclass(frozen=True)
class Training:
    horizon: Annotated[int | None, Option(help="Fit predictions this far ahead, not the free run.")] = None
    validation: Annotated[Texts, _text("SHARE|FILE", "The share to hold out, or files never to train on.")] = None
    stable: Annotated[bool | None, Option(help="Insist on a stable model, or allow any.")] = None
    closed_loop: Annotated[
        bool | None, Option("--closed-loop/--open-loop", help="Whether a controller was acting.")
    ] = None
    integrating: Annotated[Texts, _text("NAMES|none", "The outputs that integrate.")] = None
    bounds: Annotated[Texts, _text("OUTPUT=LOW:HIGH", "Bounds of an output; leave out an end that has none.")] = None
    gains: Annotated[Texts, _text("INPUT,OUTPUT=LOW:HIGH", "Bounds of a steady-state gain.")] = None
    ensemble: Annotated[int | None, Option(help="The number of networks to average.")] = None
    effort: Annotated[str | None, _text("quick|normal|thorough", "How hard to search.")] = None
    time_limit: Annotated[float | None, _text("SECONDS", "Then stop, with the best model so far.")] = None
    max_iterations: Annotated[int | None, Option(help="Of the optimiser.")] = None
    n_jobs: Annotated[int | None, Option("--n-jobs", "-j", help="The number of cores to use.")] = None
    progress: Annotated[bool | None, Option(help="Show a bar; by default, on a terminal.")] = None
    seed: Seed = 0


def given(group: object) -> dict[str, Any]:
    """The options that were set, so that the library's own defaults hold for the rest."""
    return {name: value for name, value in vars(group).items() if value is not None}


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show each dataclass parameter to Typer as that class's fields, and collect them again for the call."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def collected(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in members[name]})
        command(**values)

    flat = [p for name, p in own.items() if name not in groups]
    flat += [p for fields in members.values() for p in fields.values()]
    collected.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    collected.__annotations__ = {p.name: p.annotation for p in flat}
    return collected


def names(texts: Sequence[str]) -> list[str]:
    """Split at commas, except those inside brackets or double quotes."""
    items = [item.strip() for t in texts for item in re.findall(r'(?:"[^"]*"|\([^()]*\)|\[[^][]*\]|[^,])+', t)]
    return [re.sub(r'^"(.*)"$', r"\1", item) for item in items if item]


def numbers(option: str, text: str, kind: Callable[[str], T]) -> list[T]:
    try:
        return [kind(item) for item in text.split(",")]
    except ValueError:
        what = "whole numbers" if kind is int else "numbers"
        raise OptionError(f"{option} takes {what} with commas between, got {text!r}") from None


def intervals(option: str, texts: Sequence[str]) -> dict[str, tuple[float | None, ...]]:
    """Parse NAME=LOW:HIGH, where either end may be left out."""
    found = {}
    for text in texts:
        name, _, ends = text.rpartition("=")
        if not name or ends.count(":") != 1:
            raise OptionError(f"{option} takes a name and its bounds, such as flow=0:10 or flow=0:, got {text!r}")
        found[name] = tuple(numbers(option, end, float)[0] if end.strip() else None for end in ends.split(":"))
    return found


def lags(option: str, texts: Sequence[str]) -> Any:
    """One set of lags for all channels, or NAME=LAGS for each."""
    if len(texts) == 1 and "=" not in texts[0]:
        return _lag_set(option, texts[0])
    pairs = dict(text.rpartition("=")[::2] for text in texts)
    if "" in pairs or len(pairs) < len(texts):
        raise OptionError(f"give {option} once, or once for each channel as NAME=LAGS")
    return {name: _lag_set(option, text) for name, text in pairs.items()}


def _lag_set(option: str, text: str) -> int | list[int]:
    found = [re.fullmatch(r"\s*(\d{1,9})(?:[-:](\d{1,9}))?\s*", item) for item in text.rstrip(",").split(",")]
    ranges = [(int(match[1]), int(match[2] or match[1])) for match in found if match]
    if len(ranges) < len(found) or any(last < first for first, last in ranges):
        raise OptionError(f"{option} takes a count such as 3, or exact lags such as 0,1,4-6; got {text!r}")
    if text.strip().isdecimal():
        return int(text)
    return [lag for first, last in ranges for lag in range(first, whole_number(option, last, 0, MAX_LAG) + 1)]
