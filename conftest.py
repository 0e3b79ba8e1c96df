"""Fixtures shared by the tests and the examples in docstrings."""

import contextlib
import os
import pathlib
import sys

import pytest
import torch

import khop

# Triton reads this as it is imported, which PyTorch may do at any time.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# `benchmarks/gpu.py` runs its tests on machines that lack Hypothesis.
with contextlib.suppress(ModuleNotFoundError):
    import hypothesis

    hypothesis.settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        max_examples=40,
        database=None,
        suppress_health_check=[hypothesis.HealthCheck.too_slow],
    )
    hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--mirror", action="store_true", help="repeat public calls on a GPU")


def pytest_configure(config):
    if config.getoption("--mirror"):
        config.pluginmanager.import_plugin("gpu.mirror")


def pytest_ignore_collect(collection_path, config):
    """Helpers and programs among the tests hold no doctests, and some run when imported."""
    among_tests = collection_path.is_relative_to(config.rootpath / "tests")
    is_helper = collection_path.suffix == ".py" and not collection_path.name.startswith("test_")
    return (among_tests and is_helper) or None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Whatever takes the GPU's path is slow, since it runs in Triton's interpreter or compiler."""
    for item in items:
        backend = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
        is_in_folder = item.path.is_relative_to(config.rootpath / "tests" / "gpu")
        if is_in_folder or backend == "gpu" or "gpu" in item.fixturenames:
            item.add_marker("slow")


@pytest.fixture(autouse=True)
def _seeded(doctest_namespace):
    doctest_namespace.update(khop=khop, torch=torch)
    torch.manual_seed(0)
    khop.seed(0)


@pytest.fixture(autouse=True)
def _alone():
    """A test's distributed graphs are closed, or the next would find them by name."""
    yield
    if "khop.distributed" in sys.modules:
        khop.distributed.exit_client()


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets."""
    if not os.environ.get("KHOP_TEST_DATA"):
        pytest.skip("KHOP_TEST_DATA does not name a folder of real data sets")
    return pathlib.Path(os.environ["KHOP_TEST_DATA"]).resolve()


@pytest.fixture
def gpu():
    """A card, or else a pretend one whose kernels run in Triton's interpreter."""
    from gpu import harness

    with harness.gpu_path() as device:
        yield device
