import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from random_models import model_of

import freerun as fr
from freerun.engine.segments import Segments


def test_a_later_process_runs_every_kernel_without_loading_the_compiler():
    code = (
        "import sys, freerun as fr; data = fr.plants.get().record(300)\n"
        "fr.fit(data, fr.NARX(2, 2, (3,)), max_iterations=3).predict(data, 5)\n"
        "print('numba.np.arraymath' in sys.modules)"
    )
    for _ in range(2):  # the first may have to compile
        output = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert output.strip() == "False"


KERNEL = """
import numba
from freerun.first.factor import FACTOR
from freerun.jit import kernel

@kernel(numba.float64)
def scaled(x):
    return FACTOR * x
"""


class Installation:
    """A copy of freerun's compiler with one small kernel, which inlines a constant from two imports away."""

    def __init__(self, folder):
        self.package, self.cache = folder / "freerun", folder / "cache"
        for name in ("first", "second"):
            (self.package / name).mkdir(parents=True)
            (self.package / name / "__init__.py").touch()
        for name in ("jit.py", "errors.py"):
            shutil.copy(Path(fr.__file__).with_name(name), self.package)
        (self.package / "__init__.py").touch()
        (self.package / "example.py").write_text(KERNEL)
        (self.package / "first/factor.py").write_text("from freerun.second import (\n    base,\n)\nFACTOR = base.BASE")
        (self.package / "second/base.py").write_text("BASE = 3.0")

    def run(self, before="", **variables):
        """The kernel's result for 2, and whether it came from the cache; or the error."""
        code = f"{before}\nfrom freerun.example import scaled; print(scaled(2.0), bool(scaled.stats.cache_hits))"
        variables = os.environ | {"NUMBA_CACHE_DIR": str(self.cache), "PYTHONPATH": ""} | variables
        done = subprocess.run(
            [sys.executable, "-Bc", code], cwd=self.package.parent, env=variables, capture_output=True, text=True
        )
        return (done.stdout + done.stderr).strip()


@pytest.fixture
def installation(tmp_path):
    return Installation(tmp_path)


def test_a_change_to_anything_that_a_kernel_imports_compiles_it_again(installation):
    assert installation.run() == "6.0 False"
    (installation.package / "second/base.py").write_text("BASE = 4.0")
    assert installation.run() == "8.0 False"


def test_a_damaged_cache_is_replaced(installation):
    installation.run()
    (index,), (code,) = installation.cache.rglob("*.nbi"), installation.cache.rglob("*.nbc")
    zeroed = bytearray(code.read_bytes())
    zeroed[500:1000] = bytes(500)
    for file, content in ((code, zeroed), (index, b"")):
        file.write_bytes(content)
        assert [installation.run(), installation.run()] == ["6.0 False", "6.0 True"]


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_full_disk_only_costs_time(installation):
    full = "import numba, resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))"
    assert installation.run(full) == "6.0 False"


def test_disabling_the_compiler_is_explained(installation):
    assert installation.run(NUMBA_DISABLE_JIT="1").endswith("unset the environment variable NUMBA_DISABLE_JIT")


@pytest.mark.parametrize("segment", [(-1, 0, 0, 5), (0, 0, 0, 11), (0, 0, 7, 10)])
def test_a_segment_outside_the_signals_never_reaches_a_kernel(segment):
    model = model_of([fr.NARX(2, 2, (3,))])
    u, y = np.zeros((10, len(model.inputs))), np.zeros((6, len(model.outputs)))
    with pytest.raises(IndexError):
        model.program.run(u, y, Segments(np.array([segment])), np.zeros((1, model.program.state_size)))
