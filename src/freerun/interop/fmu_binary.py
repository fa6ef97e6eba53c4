"""Compiling an FMU's sources into a shared library for this machine."""

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path

from freerun.errors import FreerunError, FreerunWarning, OptionError

_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}  # where a system's word is not the standard's
_X86_FOLDERS = {"windows": "win64", "darwin": "darwin64", "linux": "linux64"}
_EXTENSIONS = {"windows": "dll", "darwin": "dylib"}


def binaries(name: str, sources: dict[str, str]) -> dict[str, bytes]:
    """The library under each of its names in the archive; nothing if there is no compiler."""
    if not (compiler := _compiler()):
        return {}
    system = platform.system().lower()
    library = f"{name}.{_EXTENSIONS.get(system, 'so')}"
    flags = ["-std=c99", "-O2", "-shared"]
    if system != "windows":
        flags += ["-fPIC", "-fvisibility=hidden"]
    libraries = [] if system == "windows" else ["-lm"]
    units = [file for file in sources if file.endswith(".c")]
    with tempfile.TemporaryDirectory() as folder:
        for file, text in sources.items():
            Path(folder, file).write_text(text, encoding="utf-8")
        command = [*compiler, *flags, *units, "-o", library, *libraries]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode or not Path(folder, library).exists():
            raise FreerunError(
                f"{compiler[0]} could not build the FMU's binary. Set CC to another compiler, or to none "
                f"for an FMU with source only. It said: {done.stderr.strip()[:500]}"
            )
        content = Path(folder, library).read_bytes()
    return {f"binaries/{folder}/{library}": content for folder in _folders(system, platform.machine().lower())}


def _folders(system: str, machine: str) -> list[str]:
    """FMI 2.0.4 keeps names such as linux64 for x86, but FMPy looks there on ARM too."""
    architecture = _ARCHITECTURES.get(machine, machine)
    standard = f"{architecture}-{system}"
    if system not in _X86_FOLDERS:
        return [standard]
    return [_X86_FOLDERS[system]] if architecture == "x86_64" else [standard, _X86_FOLDERS[system]]


def _compiler() -> list[str]:
    chosen = os.environ.get("CC", "").strip()
    if chosen == "none":
        return []
    if chosen:
        program, *options = shlex.split(chosen, posix=os.name == "posix")
        if not (found := shutil.which(program.strip('"'))):
            raise OptionError(
                f"CC is {chosen!r}, but there is no such program. Set it to a C compiler, or to none "
                "for an FMU with source only"
            )
        return [str(Path(found).absolute()), *options]  # it runs in another folder
    for program in ("cc", "gcc", "clang"):
        if shutil.which(program):
            return [program]
    warnings.warn(
        "no C compiler was found, so the FMU has source only, which most tools cannot run. "
        "Install gcc or clang, or name one in the environment variable CC",
        FreerunWarning,
        stacklevel=6,
    )
    return []
