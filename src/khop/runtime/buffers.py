"""Memory for large results, reused once their tensors are freed.

Touching fresh memory costs more than most kernels do, so a large result lives in a private
mapping that returns to a pool when the last tensor on it dies. That can happen on any thread and
inside the garbage collector, so the pool takes no lock: each step is one atomic dict operation.
"""

import contextlib
import math
import mmap
import os
import weakref
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from khop.errors import DGLError
from khop.runtime.interrupts import weak_callback
from khop.runtime.limits import require_memory

_HUGE_PAGE = 1 << 21
_LEAST_BYTES = _HUGE_PAGE
_DEFAULT_POOL_MB = 1024
# A block may grow to this many times its first size, and serves requests this much smaller.
_SLACK = 1.25
_CPU = torch.device("cpu")


class _Block:
    """A private mapping. Only its first ``used`` bytes have ever been handed out."""

    def __init__(self, size: int) -> None:
        self.capacity, self.used = int(size * _SLACK), 0
        self._mapping = mmap.mmap(-1, self.capacity + _HUGE_PAGE, access=mmap.ACCESS_COPY)
        self._start = -np.frombuffer(self._mapping, np.uint8).ctypes.data % _HUGE_PAGE

    def lease(self, size: int) -> memoryview:
        """Return the first ``size`` bytes."""
        if size > self.used:
            self.used = size
            if hasattr(mmap, "MADV_HUGEPAGE"):
                # Whole pages only, so that the tail takes no more memory than it needs.
                with contextlib.suppress(OSError):
                    self._mapping.madvise(mmap.MADV_HUGEPAGE, self._start, size - size % _HUGE_PAGE)
        return memoryview(self._mapping)[self._start : self._start + size]


class _Pool:
    """Idle blocks, oldest first, of at most ``limit`` bytes in all."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.idle: dict[_Block, bool] = {}
        self._leased: dict[_Block, weakref.ref[memoryview]] = {}
        self._most_leased = 0

    def lease(self, size: int) -> memoryview:
        """Return ``size`` bytes, whose block becomes idle when the view is freed."""
        block = self._reuse(size) or self._grow(size)
        view = block.lease(size)
        self._leased[block] = weakref.ref(view, weak_callback(self._take_back, block))
        return view

    def _reuse(self, size: int) -> _Block | None:
        # Newest first: it is the likeliest to be in the processor's cache.
        for block in reversed(self.idle.copy()):
            if (
                block.used <= size * _SLACK
                and size <= block.capacity
                and self.idle.pop(block, False)
            ):
                return block
        return None

    def _grow(self, size: int) -> _Block:
        leased = size + sum(block.used for block in self._leased.copy())
        self._most_leased = max(self._most_leased, leased)
        # Idle blocks may add only a little to the peak that the tensors alone would reach.
        self._trim(int(self._most_leased * _SLACK) - leased)
        return _Block(size)

    def _take_back(self, block: _Block) -> None:
        # An interrupt makes this run twice.
        if self._leased.pop(block, None) and block.used <= self.limit:
            self.idle[block] = True
        self._trim(self.limit)

    def _trim(self, allowed: int) -> None:
        for block in reversed(self.idle.copy()):
            allowed -= block.used
            if allowed < 0:
                self.idle.pop(block, None)


def _configured_limit() -> int:
    megabytes = os.environ.get("KHOP_POOL_MB") or str(_DEFAULT_POOL_MB)
    if not megabytes.isdecimal():
        raise DGLError(f"KHOP_POOL_MB must be a whole number of megabytes, not {megabytes!r}.")
    return int(megabytes) << 20


_pool = _Pool(_configured_limit())


def empty(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Return an uninitialised, contiguous, 64-byte aligned CPU tensor that is not a view.

    It is an ordinary tensor, except that the storage of a large one cannot grow.

    Raises:
        DGLError: If it cannot fit in memory.
    """
    count = math.prod(shape)
    size = count * dtype.itemsize
    if size < _LEAST_BYTES:
        return torch.empty(shape, dtype=dtype, device=_CPU)
    what = f"values of a result shaped {tuple(shape)}"
    require_memory(size, what, count)
    try:
        view = _pool.lease(size)
    except OSError as error:
        raise DGLError(f"No memory for {count} {what} ({size / 2**30:,.1f} GiB).") from error
    return torch.frombuffer(view, dtype=dtype).resize_(shape)


def idle_bytes() -> int:
    """Return the memory that the pool holds for reuse."""
    return sum(block.used for block in _pool.idle.copy())


def release() -> None:
    """Give the memory that the pool holds for reuse back to the system."""
    _pool.idle.clear()


if hasattr(os, "register_at_fork"):
    # A child would have to copy each inherited page before writing to it.
    os.register_at_fork(after_in_child=release)
