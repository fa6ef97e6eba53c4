"""Writing files: only freerun's own output is replaced, and a failure leaves the earlier file untouched."""

import os
import re
import secrets
import shutil
import stat
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from freerun.errors import FileError

PathLike = str | os.PathLike[str]

_OPENING_BYTES = 1024  # every format names its maker well within this


class FileKind(NamedTuple):
    """Something that freerun writes, and how to tell that an existing file is one."""

    description: str
    recognises: Callable[[Path], bool]


def _opening(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _marked(description: str, pattern: bytes) -> FileKind:
    return FileKind(description, lambda path: bool(re.search(pattern, _opening(path, _OPENING_BYTES))))


def _is_own_fmu(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive, archive.open("modelDescription.xml") as description:
            return b'generationTool="freerun"' in description.read(_OPENING_BYTES)
    except Exception:  # zipfile has no common error for a damaged, encrypted or foreign archive
        return False


MODEL_FILE = _marked("a freerun model", rb'\A(\xef\xbb\xbf)?\s*\{\s*"format"\s*:\s*"freerun-model"')
C_FILE = _marked("C that freerun exported", rb"\A/\* .*, exported by freerun\.")
ONNX_FILE = _marked("an ONNX graph that freerun exported", rb"(?s)\A\x08.\x12\x07freerun")  # version, producer
FMU_FILE = FileKind("an FMU that freerun exported", _is_own_fmu)
PAGE_FILE = _marked(
    "a freerun report",  # those of release 0.1.0 name no generator
    rb'<meta name="generator" content="freerun">|<title>Validation of .*\s+<style>\s+body \{ font: 15px/1\.5 system-ui',
)
PLOT_FILE = _marked("a plot that freerun drew", rb"(?s)\A\x89PNG.*Software\x00Matplotlib")


def table_file(header: bytes) -> FileKind:
    """A result table under exactly this line of column names."""
    return FileKind("a result table with the same columns", lambda path: _opening(path, len(header)) == header)


def check_replaceable(path: PathLike, kind: FileKind | None, force: bool = False) -> None:
    """Refuse an existing file unless it is writable, and empty or of this kind. None admits any kind."""
    target = Path(path).expanduser()
    with _explained(path):
        if not target.exists():
            return
        status = target.stat()
        if not stat.S_ISREG(status.st_mode):
            raise OSError("it is not a regular file")
        if force:
            return
        remedy = "Choose another name, or give force=True to replace it"
        if not status.st_mode & 0o222 or not os.access(target, os.W_OK):  # access() admits root to any file
            raise OSError(f"it is read-only. {remedy}")
        if status.st_size and kind and not kind.recognises(target):
            raise OSError(f"it exists, and is not {kind.description}. {remedy}")


@contextmanager
def replacing(path: PathLike, kind: FileKind, force: bool = False) -> Iterator[Path]:
    """Yield a scratch path, with the same suffix, that replaces `path` once the block succeeds."""
    check_replaceable(path, kind, force)
    target = Path(path).expanduser().resolve()
    scratch = target.with_name(f".{secrets.token_hex(6)}{target.suffix}")
    with _explained(path):
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
        finally:
            if scratch.exists():
                scratch.unlink()


@contextmanager
def _explained(path: PathLike) -> Iterator[None]:
    try:
        yield
    except FileError:  # about another file of the same export
        raise
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from error
