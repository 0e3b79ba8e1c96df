"""Every kernel compiles for Ampere and Hopper, as the scripts in ``launches`` launch it."""

import importlib
import pathlib
import pkgutil

import pytest

from gpu.compiling import compile_launches, recorded_launches
from gpu.harness import gpu_path, need_triton

SCRIPTS = sorted(path.stem for path in pathlib.Path(__file__).with_name("launches").glob("*.py"))
SHARED_BYTES_OF_SMALL_CARDS = 99 * 1024


@pytest.fixture(scope="module")
def launches_of():
    found = {}

    def launches(script):
        if script not in found:
            with gpu_path() as device, recorded_launches() as recorded:
                importlib.import_module(f"gpu.launches.{script}").launch_all(device)
            found[script] = recorded
        return found[script]

    return launches


@pytest.mark.parametrize("script", SCRIPTS)
def test_launches_compile_without_spilling(script, launches_of):
    launches = launches_of(script)
    reports = compile_launches(launches)
    assert {(x["kernel"], x["capability"]) for x in reports} == {
        (f"{x.module}.{x.name}", capability) for x in launches for capability in (80, 90)
    }
    assert [x for x in reports if x["spilled"] or x["shared"] > SHARED_BYTES_OF_SMALL_CARDS] == []


def test_no_kernel_is_left_out(launches_of):
    need_triton()
    from khop.kernels import gpu as package
    from khop.kernels.gpu._launch import Kernel

    declared = set()
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        members = vars(importlib.import_module(found.name)).values()
        declared |= {(x.module, x.name) for x in members if isinstance(x, Kernel)}
    assert declared == {(x.module, x.name) for script in SCRIPTS for x in launches_of(script)}
