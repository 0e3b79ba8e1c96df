"""Choose a kernel's back end from its arguments."""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from khop.runtime.watchers import is_plain

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])
_OLDEST_TRITON = (3, 6)

# Tests set this to send CPU tensors down the GPU's path, where Triton's interpreter runs them.
_interpreting = False


@functools.cache
def has_triton() -> bool:
    """Say whether a Triton that can compile khop's kernels is installed."""
    if importlib.util.find_spec("triton") is None:
        return False
    version = importlib.import_module("triton").__version__
    return tuple(map(int, version.split(".")[:2])) >= _OLDEST_TRITON


def is_gpu(device: torch.device) -> bool:
    """Say whether tensors on ``device`` take the GPU's path."""
    return device.type == "cuda" or (_interpreting and device.type == "cpu")


def dispatched(reference: _Kernel) -> _Kernel:
    """Wrap a reference kernel so that plain tensors go to its twin for their device.

    One CUDA tensor among the positional arguments chooses the GPU, so the others may be pinned.
    """

    # Imported on first use, since Numba and Triton each take longer to import than all of khop.
    @functools.cache
    def on_cpu() -> Callable[..., Any]:
        module = importlib.import_module(reference.__module__.replace(".reference.", ".cpu."))
        return getattr(module, reference.__name__)

    @functools.cache
    def on_gpu() -> Callable[..., Any]:
        name = reference.__module__.replace(".reference.", ".gpu.")
        if not has_triton() or importlib.util.find_spec(name) is None:
            return reference
        return getattr(importlib.import_module(name), reference.__name__, reference)

    @functools.wraps(reference)
    def kernel(first: Tensor, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(kernel)(first, *args, **kwargs)
        if not ((first.is_cpu or first.is_cuda) and is_plain(first, *args)):
            return reference(first, *args, **kwargs)
        twin = on_gpu if _interpreting or first.is_cuda else on_cpu
        for value in args:
            if isinstance(value, Tensor) and value.is_cuda:
                twin = on_gpu
        return twin()(first, *args, **kwargs)

    return cast(_Kernel, kernel)
