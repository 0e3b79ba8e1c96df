"""The disk cache, and other processors."""

import functools
import importlib.util
import os
import signal
import subprocess
import sys

import numba
import pytest

from khop.kernels.cpu import _jit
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


@pytest.fixture
def restart(folder, monkeypatch):
    """Import the sample anew, with its constant among the reference kernels, and call it."""
    (folder / "sample.py").write_text(KERNEL.replace("cpu._step", "reference._step"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(folder / "cache"))

    def restart():
        monkeypatch.setattr(_jit, "_source_stamp", functools.cache(_jit._source_stamp.__wrapped__))
        for name in ("reference._step", "cpu.sample"):
            path = folder / f"{name.partition('.')[2]}.py"
            spec = importlib.util.spec_from_file_location(f"khop.kernels.{name}", path)
            module = importlib.util.module_from_spec(spec)
            monkeypatch.setitem(sys.modules, spec.name, module)
            spec.loader.exec_module(module)
        kernel = module.scaled(2)
        return kernel(10), "compiled" if kernel.stats.cache_misses else "loaded"

    assert restart() == (21, "compiled")
    return restart


def refuse(*_):
    raise OSError("This cannot be written.")


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_kernel_is_compiled_again(restart, folder, suffix):
    (path,) = folder.rglob(f"*.{suffix}")
    whole, half = path.read_bytes(), path.stat().st_size // 2
    for damaged in (b"", whole[:half], whole[:half] + b"\xff" * 8 + whole[half + 8 :]):
        path.write_bytes(damaged)
        assert [restart(), restart()] == [(21, "compiled"), (21, "loaded")]


def test_a_failed_write_after_an_upgrade_leaves_no_old_code(restart, folder, monkeypatch):
    (folder / "_step.py").write_text("STEP = 50")
    with monkeypatch.context() as patch:
        patch.setattr(_jit._CheckedFiles, "_save_data", refuse)
        assert restart() == (70, "compiled")
    assert [restart(), restart()] == [(70, "compiled"), (70, "loaded")]


def test_a_cache_that_has_become_read_only_is_still_read(restart, monkeypatch):
    assert _jit.cache_folder().startswith(numba.config.CACHE_DIR)
    # This is how Numba tries whether it can write to a folder.
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: refuse())
    assert (_jit.cache_folder(), restart()) == (None, (21, "loaded"))


def test_ctrl_c_waits_until_the_kernel_is_whole(restart, folder, monkeypatch, request):
    # A shell starts its background jobs with Ctrl-C ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    (folder / "_step.py").write_text("STEP = 50")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_jit._CheckedFiles, "load", lambda *_: signal.raise_signal(signal.SIGINT))
        restart()
    assert restart() == (70, "loaded")


def test_a_closure_without_a_stable_name_is_refused():
    table = [1, 2]
    with pytest.raises(TypeError, match="numbers and strings"):
        jit(lambda i: table[i])
