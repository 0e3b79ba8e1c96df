"""Borrow PyTorch's OpenMP threads.

After each operator they spin for several milliseconds. Other threads would have to share cores
with them, which leaves a short kernel no faster than on one thread.
"""

import ctypes
import os
import threading
from collections.abc import Callable

import torch

from khop.runtime.interrupts import call_with_callbacks

_Body = ctypes.CFUNCTYPE(None, ctypes.py_object)
_call = _Body(lambda task: task())
# The GNU, LLVM and Intel runtimes all have this entry point. The search covers dependencies.
_library = ctypes.CDLL(torch._C.__file__)
_parallel = getattr(_library, "GOMP_parallel", None)
if _parallel is not None:
    _parallel.argtypes = [_Body, ctypes.py_object, ctypes.c_uint, ctypes.c_uint]
    _parallel.restype = None
_PROCESS = os.getpid()
ENTRY_POINTS = tuple(
    ctypes.cast(getattr(_library, name), ctypes.c_void_p).value
    for name in ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")
    if _parallel is not None
)
"""The addresses by which compiled code starts the team, and finds its place in it and its size."""


def has_team(size: int) -> bool:
    """Say whether the calling thread can borrow exactly ``size`` threads, itself included.

    Another size would rebuild PyTorch's team, and another thread would start a second one. In a
    forked child the team is gone, and GNU OpenMP would wait for it for ever.
    """
    return (
        _parallel is not None
        and size == torch.get_num_threads()
        and threading.current_thread() is threading.main_thread()
        and os.getpid() == _PROCESS
    )


def work_alone() -> None:
    """Keep this thread's PyTorch operators on this thread for good, so it starts no second team."""
    if _parallel is not None:
        # PyTorch sets a thread's count on first use, which must not come afterwards.
        torch.get_num_threads()
        _library.omp_set_num_threads(1)


def run_on_team(task: Callable[[], None], size: int) -> None:
    """Run ``task`` on each thread of the team, wait for them all, and raise what one raised."""
    assert _parallel is not None
    call_with_callbacks(_parallel, _call, task, size, 0)
