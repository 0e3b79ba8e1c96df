"""Run the GPU's code path: on a card if there is one, and else on the pretend devices."""

import contextlib
import dataclasses
import importlib
import importlib.util
import warnings
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

HAS_CUDA = torch.cuda.is_available()
DEVICE = torch.device("cuda", 0)
needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="needs a real CUDA device")
needs_pretence = pytest.mark.skipif(HAS_CUDA, reason="reads the log of the pretend devices")


def need_triton():
    pytest.importorskip("triton", "3.6")


@contextlib.contextmanager
def gpu_path(interpreted=True):
    """Yield a GPU. On a pretend one, a hazard between streams fails the test."""
    need_triton()
    if HAS_CUDA:
        yield DEVICE
        return
    from gpu.pretend import pretend_cuda

    with pretend_cuda(interpreted) as log:
        yield DEVICE
    assert not log.hazards


def pretend_log():
    from gpu.pretend import machine

    return machine.state.log


@dataclasses.dataclass
class Waits:
    """Where the host has waited for the training stream, and for any other."""

    training: list = dataclasses.field(default_factory=list)
    loading: list = dataclasses.field(default_factory=list)


@contextlib.contextmanager
def counted_waits():
    """Yield ``Waits``, which are complete once the block has ended."""
    waits = Waits()
    if not HAS_CUDA:
        log = pretend_log().waits
        start = len(log)
        yield waits
        for is_side, where in log[start:]:
            (waits.loading if is_side else waits.training).append(where)
        return

    def count(message, category, file, line, *_):
        if "called a synchronizing" in str(message):
            is_side = torch.cuda.current_stream() != torch.cuda.default_stream()
            (waits.loading if is_side else waits.training).append(f"{file}:{line}")

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = count
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode("default")


@contextlib.contextmanager
def roomy_tiles():
    """In the interpreter, whose time goes by programs and steps, give message passing large tiles.

    ``test_message_passing.py`` runs the tiles that a GPU gets.
    """
    from khop.kernels.gpu import _tiles

    if HAS_CUDA:
        yield
        return
    filled = _tiles._filled

    def enlarged(*args):
        return dataclasses.replace(filled(*args), rows=16, entries=64)

    with mock.patch.multiple(_tiles, _WARP_BYTES=2048, _filled=enlarged):
        try:
            _tiles.flat_tile.cache_clear(), _tiles.head_tile.cache_clear()
            yield
        finally:
            _tiles.flat_tile.cache_clear(), _tiles.head_tile.cache_clear()


class Twin:
    """The module ``kernels.gpu.<stem>``, whose functions here take and return CPU tensors."""

    def __init__(self, stem):
        self.stem = stem

    def __repr__(self):
        return "gpu"

    def __getattr__(self, name):
        if name.startswith("_") or name == "pytestmark":
            raise AttributeError(name)
        return lambda *args, **kwargs: self._call(name, args, kwargs)

    def _call(self, name, args, kwargs):
        with gpu_path() as device:
            path = f"khop.kernels.gpu.{self.stem}"
            module = importlib.util.find_spec(path) and importlib.import_module(path)
            if not hasattr(module, name):
                pytest.skip(f"{name} runs its reference on a GPU")
            moved = tree_map_only(torch.Tensor, lambda x: x.to(device), (args, kwargs))
            with roomy_tiles():
                result = getattr(module, name)(*moved[0], **moved[1])
        # Some kernels write to their arguments.
        for old, new in zip(tree_leaves((args, kwargs)), tree_leaves(moved), strict=True):
            if isinstance(old, torch.Tensor) and old is not new and old.is_contiguous():
                old.detach().copy_(new)
        return tree_map_only(torch.Tensor, torch.Tensor.cpu, result)
