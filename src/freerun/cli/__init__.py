"""The command line: parse, call the library, print.

NumPy, pandas and Numba are imported only inside the commands, so that `--help` need not wait for them.
"""

import atexit
import gc
from collections.abc import Sequence
from typing import Annotated

import typer

import freerun as fr
from freerun.cli import comparing, controlling, exchange, fitting, planning, running
from freerun.cli.console import plain_messages
from freerun.cli.options import with_option_groups

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for _command in (
    fitting.demo,
    fitting.fit,
    running.validate,
    comparing.compare,
    running.simulate,
    running.predict,
    running.forecast,
    controlling.control,
    exchange.show,
    exchange.export,
    exchange.import_,
    planning.excite,
):
    app.command(_command.__name__.rstrip("_"))(with_option_groups(_command))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"freerun {fr.__version__}")
        raise typer.Exit


@app.callback()
def _freerun(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Learn neural models of dynamical systems from logged data. Start with: freerun demo"""


def main(arguments: Sequence[str] | None = None) -> None:
    # Searching the imported libraries for garbage, as they load and at exit, is a third of a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    with plain_messages():
        app(arguments, prog_name="freerun")
