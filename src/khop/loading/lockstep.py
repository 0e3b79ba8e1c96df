"""Prepare batches ahead of the loop when that takes collectives.

Only the consumer's thread starts a collective, and only while it asks for a batch: each batch under
way then starts its next one, the oldest first. So all ranks start the same collectives in the same
order, whatever their speed. Threads wait for them, and do the work in between.
"""

import collections
import contextlib
import itertools
from collections.abc import Generator, Iterable
from concurrent.futures import Future
from typing import Any

import torch

from khop.collectives import Steps, Swap, carried_out
from khop.loading.prefetcher import loader_threads
from khop.runtime import threads


def in_lockstep(batches: Iterable[Steps[Any]], num_threads: int) -> Generator[Any, None, None]:
    """Yield the result of each of ``batches``, which all take equally many steps.

    With 0 threads on every rank, a batch is made only when it is due.
    """
    if not num_threads:
        yield from map(carried_out, batches)
        return
    remaining = iter(batches)
    under_way: collections.deque[tuple[Steps[Any], Future[Any]]] = collections.deque()
    with loader_threads(num_threads) as pool:
        while True:
            ready, stream = [], torch.cuda.current_stream() if torch.cuda.is_initialized() else None
            for _ in range(len(under_way)):
                steps, future = under_way.popleft()
                if isinstance(outcome := future.result(), Swap):
                    under_way.append((steps, pool.submit(_resume, steps, outcome.start(), stream)))
                else:
                    ready.append(outcome)
            for steps in itertools.islice(remaining, 1):
                under_way.append((steps, pool.submit(_resume, steps, None, stream)))
            yield from ready
            if not under_way:
                return


def _resume(steps: Steps[Any], started: Swap | None, stream: Any) -> Any:
    """Return the next swap of ``steps``, or their result."""
    on_stream = contextlib.nullcontext() if stream is None else torch.cuda.stream(stream)
    with threads.serial(), on_stream:
        try:
            return next(steps) if started is None else steps.send(started.wait())
        except StopIteration as end:
            return end.value
