"""Optional packages, and names that suit them."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any

from freerun.errors import MissingExtraError


def require(module: str, purpose: str, package: str | None = None) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        package = package or module
        raise MissingExtraError(f"{purpose} needs {package}: pip install {package}") from error


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with underscores added to those that are empty or already taken."""
    taken: list[str] = []
    for name in names:
        while not name or name in taken:
            name += "_"
        taken.append(name)
    return taken


def control_signals(inputs: Iterable[str], outputs: Iterable[str], dt: float | None) -> dict[str, Any]:
    """The arguments of a python-control system. It reserves the dot, and takes True for an unknown sample time."""
    labels = [distinct(name.replace(".", "_") for name in names) for names in (inputs, outputs)]
    return {"inputs": labels[0], "outputs": labels[1], "dt": True if dt is None else dt}
