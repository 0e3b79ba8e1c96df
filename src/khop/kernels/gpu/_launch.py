"""Declare and launch Triton kernels."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from khop.errors import DGLError


class Kernel:
    """A decorator for a Triton entry point, which is launched as ``kernel[grid](*args)``.

    A parameter annotated ``tl.int64`` or ``tl.int32`` is never specialised on, so a new size
    compiles nothing. The launch goes to the device of the first CUDA tensor among the positional
    arguments, and to PyTorch's current stream there. An empty grid launches nothing.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.module, self.name = function.__module__, function.__name__
        self.types = {p.name: p.annotation for p in inspect.signature(function).parameters.values()}
        self.sizes = [name for name, x in self.types.items() if x is tl.int64 or x is tl.int32]
        self.jitted = triton.jit(function, do_not_specialize=self.sizes)

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., None]:
        return functools.partial(self.launch, grid)

    def launch(
        self, grid: tuple[int, ...], *args: Any, also_reaches: Any = (), **kwargs: Any
    ) -> None:
        """Run one program for each point of ``grid``.

        ``also_reaches`` holds the tensors that are passed by address, for tests to check bounds.
        """
        if 0 in grid:
            return
        index = next((x.get_device() for x in args if isinstance(x, Tensor) and x.is_cuda), -1)
        with torch.cuda.device(index):
            self.jitted.run(*args, grid=grid, warmup=False, **kwargs)


def same_dtype(*operands: Tensor | None) -> torch.dtype:
    """Return the dtype of the ``operands`` that are given. They must all have one."""
    first, *others = {values.dtype for values in operands if values is not None}
    if others:
        raise DGLError(f"A kernel's operands must share a dtype, but are {first} and {others[0]}.")
    return first


def ceil_div(count: int, size: int) -> int:
    """Return the number of blocks of ``size`` that cover ``count``."""
    return -(-count // size)


def power_of_two(least: int) -> int:
    """Return the smallest power of two that is at least ``least``."""
    return 1 << max(least - 1, 0).bit_length()
