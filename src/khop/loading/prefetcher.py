"""Work through any iterable ahead of its consumer, on threads."""

import collections
import contextlib
import itertools
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

from khop.runtime import openmp, threads

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_THREAD_NAME = "khop-loader"


def prefetched(
    work: Callable[[_Item], _Result], items: Iterable[_Item], num_threads: int, depth: int
) -> Generator[_Result, None, None]:
    """Yield ``work(item)`` in order, with up to ``depth`` >= 1 later results under way or waiting.

    ``items`` is advanced by the consumer's thread. An exception is raised where its result was
    due. The threads end when the generator is exhausted, closed or dropped.
    """

    def alone(item: _Item) -> _Result:
        with threads.serial():
            return work(item)

    remaining = iter(items)
    pending: collections.deque[Future[_Result]] = collections.deque()
    with loader_threads(num_threads) as pool:
        while True:
            for item in itertools.islice(remaining, depth + 1 - len(pending)):
                pending.append(pool.submit(alone, item))
            if not pending:
                return
            yield pending.popleft().result()


@contextlib.contextmanager
def loader_threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """Give a pool whose waiting work is dropped at the end."""
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else None
    pool = ThreadPoolExecutor(count, _THREAD_NAME, _begin_thread, (gpu,))
    try:
        yield pool
    finally:
        # The garbage collector may drop a generator on one of its own threads.
        pool.shutdown(wait=not on_loader_thread(), cancel_futures=True)


def _begin_thread(gpu: int | None) -> None:
    openmp.work_alone()
    # A new thread starts on GPU 0, where any call would open a context, in every rank. Nobody has
    # chosen that one, so setting it would only open the context sooner.
    if gpu:
        torch.cuda.set_device(gpu)


def on_loader_thread() -> bool:
    """Say whether the caller is one of the threads that work ahead."""
    return threading.current_thread().name.startswith(_THREAD_NAME)
