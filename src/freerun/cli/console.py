"""Notes, warnings and errors as plain lines on standard error."""

import io
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields

from freerun.cli.options import Reading, Shape, Training
from freerun.errors import FreerunError

_OPTIONS = [field.name for group in (Reading, Shape, Training) for field in fields(group)]
_KEYWORD = re.compile(rf"(?<![\w'\"/\\-])({'|'.join([*_OPTIONS, 'steps', 'warmup', 'variable'])})=(\w|['\"(\[])?")


def say(text: object) -> None:
    print(as_options(str(text)), file=sys.stderr)


def as_options(text: str) -> str:
    """The library's messages name keyword arguments, such as time_unit=. Here those are options."""
    text = text.replace("dayfirst=True", "--dayfirst").replace("dayfirst=False", "--monthfirst")
    text = text.replace("force=True", "--force").replace("measurements=True", "--measurements")
    return _KEYWORD.sub(lambda m: f"--{m[1].replace('_', '-')}" + (f" {m[2]}" if m[2] else ""), text)


@contextmanager
def plain_messages() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a column's name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
        try:
            yield
        except (FreerunError, OSError, MemoryError) as error:
            say(f"Error: {str(error) or 'out of memory'}")
            sys.exit(1)
