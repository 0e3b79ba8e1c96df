"""Threads for kernels that release the GIL.

A kernel takes ``(start, stop, *args)`` and does that part of the job. The job is cut into more
chunks than there are threads, and each thread, the caller included, claims the next one, so a
slow thread does less. The threads are PyTorch's own where ``openmp`` allows, and else the pool's.
Where the cuts fall depends on the thread count, so a kernel's result must not depend on them.

Work is counted in units of about one float read and added; a cache miss is worth ``MISS``.
"""

import bisect
import contextlib
import itertools
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from khop.runtime import openmp

MISS = 32
# A few tenths of a millisecond. Waking a thread and passing it the GIL costs a good part of that.
_LEAST_CHUNK_WORK = 1 << 21
_CHUNKS_PER_THREAD = 6
# About ten microseconds, which is enough for a thread that is spinning and needs no GIL.
_LEAST_SHARE_WORK = 1 << 16


class _ThreadState(threading.local):
    serial = False


_state = _ThreadState()


def num_threads() -> int:
    """Return how many threads a kernel that is called from this thread may use."""
    return 1 if _state.serial else torch.get_num_threads()


@contextlib.contextmanager
def serial() -> Iterator[None]:
    """Keep the kernels that this thread calls on this thread, as a loader's threads should."""
    before, _state.serial = _state.serial, True
    try:
        yield
    finally:
        _state.serial = before


def num_chunks(work: int, per_thread: int = _CHUNKS_PER_THREAD) -> int:
    """Return how many chunks, at most ``per_thread`` for each thread, ``work`` units deserve."""
    if work < 2 * _LEAST_CHUNK_WORK or (threads := num_threads()) == 1:
        return 1
    return min(work // _LEAST_CHUNK_WORK, threads * per_thread)


def _cuts(total: int, chunks: int) -> list[int]:
    """Cut ``total`` into chunks. Given enough, they shrink steadily, so threads end together."""
    threads = num_threads()
    if chunks < 2 * threads:
        chunks = min(chunks, threads)
        return [total * chunk // chunks for chunk in range(chunks + 1)]
    return [total - total * left**2 // chunks**2 for left in range(chunks, -1, -1)]


def _num_shares(kernel: Any, work: int) -> int:
    """Return among how many of PyTorch's threads a short, compiled job is split, or else 0."""
    if work < 2 * _LEAST_SHARE_WORK or (threads := num_threads()) == 1:
        return 0
    is_short = work < 2 * threads * _LEAST_CHUNK_WORK
    if is_short and hasattr(kernel, "run_shares") and openmp.has_team(threads):
        return min(work // _LEAST_SHARE_WORK, threads)
    return 0


def run_range(kernel: Any, count: int, cost: int, *args: Any) -> None:
    """Run ``kernel(start, stop, *args)`` over ``count`` items that each take ``cost`` units."""
    if shares := _num_shares(kernel, count * cost):
        kernel.run_shares(shares, count, None, args)
    elif (chunks := num_chunks(count * cost)) == 1:
        kernel(0, count, *args)
    else:
        run_chunks(kernel, sorted(set(_cuts(count, chunks))), *args)


def run_rows(kernel: Any, indptr: Tensor, cost: int, *args: Any) -> None:
    """Run ``kernel(first_row, stop_row, *args)`` over the rows that ``indptr`` (R + 1,) delimits.

    Each entry and each row takes ``cost`` units. A row is never split.
    """
    offsets = indptr.numpy().data
    rows = len(offsets) - 1
    total = rows + offsets[rows] - offsets[0]
    if shares := _num_shares(kernel, total * cost):
        kernel.run_shares(shares, rows, indptr, args)
        return
    chunks = num_chunks(total * cost)
    if chunks == 1:
        kernel(0, rows, *args)
        return
    bounds = {
        bisect.bisect_left(range(rows), cut + offsets[0], key=lambda row: row + offsets[row])
        for cut in _cuts(total, chunks)
    }
    run_chunks(kernel, sorted(bounds), *args)


def run_chunks(kernel: Callable[..., Any], bounds: Sequence[int], *args: Any) -> None:
    """Run ``kernel(bounds[i], bounds[i + 1], *args)`` for each i, in parallel, and wait.

    The first exception is raised here, once no thread is inside the kernel any more.
    """
    helpers = min(num_threads(), len(bounds) - 1) - 1
    if helpers <= 0:
        for start, stop in itertools.pairwise(bounds):
            kernel(start, stop, *args)
        return
    job = _Chunks(lambda start, stop: kernel(start, stop, *args), bounds)
    try:
        if openmp.has_team(helpers + 1):
            openmp.run_on_team(job.help, helpers + 1)
        else:
            _pool.offer(job, helpers)
        job.work()
    finally:
        job.close()


class _Chunks:
    """Chunks that any thread may claim."""

    def __init__(self, call: Callable[[int, int], Any], bounds: Sequence[int]) -> None:
        self._chunks = [(call, *chunk) for chunk in itertools.pairwise(bounds)][::-1]
        self._helping: list[threading.Lock] = []
        self._errors: list[BaseException] = []

    def work(self) -> None:
        """Run chunks until none is left."""
        while True:
            try:
                call, start, stop = self._chunks.pop()
            except IndexError:
                return
            call(start, stop)

    def help(self) -> None:
        """Work on behalf of the caller."""
        with (busy := threading.Lock()):
            self._helping.append(busy)
            try:
                self.work()
            except BaseException as error:
                self._errors.append(error)
                self._chunks.clear()

    def close(self) -> None:
        """Wait for the helpers that have begun; a later one finds nothing to do."""
        self._chunks.clear()
        while self._helping:
            try:
                with self._helping[0]:
                    del self._helping[0]
            except BaseException as interrupt:
                # Not even Ctrl-C may free the arrays while a helper writes to them.
                self._errors.append(interrupt)
        if self._errors:
            raise self._errors.pop(0)


class _Pool:
    """Threads that are started on demand and shared by all callers."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start afresh, as a forked child must: it inherits no thread."""
        self._jobs: queue.SimpleQueue[_Chunks] = queue.SimpleQueue()
        self._growing = threading.Lock()
        self._size = 0

    def offer(self, job: _Chunks, helpers: int) -> None:
        """Invite ``helpers`` threads to ``job``."""
        with self._growing:
            while self._size < helpers:
                threading.Thread(target=self._serve, name="khop-kernels", daemon=True).start()
                self._size += 1
        for _ in range(helpers):
            self._jobs.put(job)

    def _serve(self) -> None:
        _state.serial = True
        while True:
            self._jobs.get().help()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)
