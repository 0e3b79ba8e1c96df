"""The disk cache and other processors, each in a fresh interpreter."""

import os
import subprocess
import sys

import pytest

from khop.kernels.cpu._jit import jit

# A kernel and its helper, in a folder that is added to the package.
KERNEL = """
from khop.kernels.cpu._jit import jit
from khop.kernels.cpu._step import STEP

def scaled(factor):
    @jit
    def kernel(x):
        return factor * x + STEP
    return kernel
"""
CALL = """
import khop.kernels.cpu
khop.kernels.cpu.__path__.append(".")
from khop.kernels.cpu.sample import scaled
both = scaled(2), scaled(3)
print([kernel(10) for kernel in both], sum(len(kernel.stats.cache_misses) for kernel in both))
"""
EVERY_HALF = """
import torch
from khop import kernels
from khop.kernels.cpu import _target
assert not _target.HAS_MASKS
ids = torch.arange(1 << 16, dtype=torch.int32)
for dtype in (torch.float16, torch.bfloat16):
    x = ids.short().view(dtype).repeat(3).view(-1, 1, 3)
    y = x[torch.randperm(1 << 16, generator=torch.manual_seed(0))]
    expected = (x.float() * y.float()).to(dtype)
    actual = kernels.sddmm_coo(x, ids, "mul", y, None)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
"""


def run(code, folder, **settings):
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", "NUMBA_CACHE_DIR": "", **settings}
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).strip()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "sample.py").write_text(KERNEL)
    (tmp_path / "_step.py").write_text("STEP = 1")
    return tmp_path


@pytest.mark.slow
def test_only_an_edit_makes_a_later_process_compile(folder):
    assert run(CALL, folder) == "[21, 31] 2"
    assert run(CALL, folder) == "[21, 31] 0"
    (folder / "_step.py").write_text("STEP = 5")
    assert run(CALL, folder) == "[25, 35] 2"


@pytest.mark.slow
def test_kernels_run_where_nothing_can_be_written(folder):
    # A file in place of a folder stops even the superuser.
    (blocked := folder / "__pycache__").touch()
    assert run(CALL, folder, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == "[21, 31] 2"


@pytest.mark.slow
def test_halves_round_alike_on_a_processor_without_extensions(tmp_path):
    run(EVERY_HALF, tmp_path, NUMBA_CPU_NAME="generic")


def test_a_closure_without_a_stable_name_is_refused():
    table = [1, 2]
    with pytest.raises(TypeError, match="numbers and strings"):
        jit(lambda i: table[i])
