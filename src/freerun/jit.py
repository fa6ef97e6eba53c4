"""How freerun's loops are compiled: once per installation, for every shape of network.

This module alone builds on the inside of Numba's cache, which is why pyproject.toml bounds Numba's version.
The public `cache=True` takes ten times as long to load, and fails for good on a damaged file or a full disk.
"""

import pickle
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba import types
from numba.core import serialize
from numba.core.caching import CompileResultCacheImpl, FunctionCache

from freerun.errors import FreerunError

if vars(numba.config)["DISABLE_JIT"]:
    raise FreerunError("freerun's loops run only as compiled code; unset the environment variable NUMBA_DISABLE_JIT")

# Kernels allocate nothing, so reference counting is off. "contract" allows fused multiply-adds, and
# unlike fastmath=True it keeps NaN and infinity meaningful.
_OPTIONS: dict[str, Any] = {"nogil": True, "_nrt": False, "error_model": "numpy", "fastmath": {"contract"}}
_compile: Any = numba.njit

_PACKAGE = Path(__file__).parent
_OWN_IMPORT = re.compile(r"^from freerun([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


class _CheckedEntries(CompileResultCacheImpl):
    """Machine code is stored with a checksum, as running a damaged copy could do anything."""

    def reduce(self, result: Any) -> tuple[int, bytes]:
        payload = serialize.dumps(super().reduce(result))
        return zlib.crc32(payload), payload

    def rebuild(self, context: Any, entry: tuple[int, bytes]) -> Any:
        checksum, payload = entry
        return super().rebuild(context, pickle.loads(payload)) if zlib.crc32(payload) == checksum else None


class _Cache(FunctionCache):
    """A cache that can only save time: whatever goes wrong with it, the kernel is compiled again."""

    _impl_class = _CheckedEntries

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:  # the inherited method first imports the whole compiler, which these kernels never call
            return self._load_overload(signature, context)
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, result)


@cache
def _source(path: Path) -> str:
    return path.read_text(encoding="utf-8")


@cache
def _imported_files(path: Path) -> list[Path]:
    """The modules of freerun that this file imports at its top level."""
    files = []
    for module, names in _OWN_IMPORT.findall(_source(path)):
        home = _PACKAGE.joinpath(*module.split("."))
        if home.is_dir():
            files += [home / "__init__.py", *(home / f"{name}.py" for name in re.findall(r"\w+", names))]
        else:
            files.append(home.with_suffix(".py"))
    return [file for file in files if file.is_file()]


def _revision(path: Path) -> int:
    """A checksum of the file and all that it imports from freerun: any code or constant that it can inline."""
    files = [path]
    for file in files:
        files += [imported for imported in dict.fromkeys(_imported_files(file)) if imported not in files]
    return zlib.crc32("".join(map(_source, files)).encode())


def reads(dtype: str, ndim: int = 1) -> Any:
    """The type of a C-contiguous array argument that a kernel leaves alone."""
    return types.Array(getattr(types, dtype), ndim, "C", readonly=True)


def writes(dtype: str, ndim: int = 1) -> Any:
    return types.Array(getattr(types, dtype), ndim, "C")


def inlined(function: Callable[..., Any]) -> Any:
    """A piece of a kernel, callable only from compiled code."""
    return _compile(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def subroutine(function: Callable[..., Any]) -> Any:
    """A large piece of a kernel. It is called and not copied into its callers, which saves time in compiling."""
    return _compile(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def kernel(*arguments: Any, **overrides: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile for exactly these argument types, and keep the result on disk."""
    options = _OPTIONS | {"no_cfunc_wrapper": True} | overrides

    def compiled(function: Callable[..., Any]) -> Any:
        # Numba's cache watches only the function's own file, but kernels inline code from others.
        function.__qualname__ += f"_{_revision(Path(function.__code__.co_filename)):08x}"
        dispatcher = _compile(**options)(function)
        with suppress(RuntimeError):  # nowhere to write a cache
            dispatcher._cache = _Cache(function)
        dispatcher.compile(arguments)
        dispatcher.disable_compile()
        return dispatcher

    return compiled
