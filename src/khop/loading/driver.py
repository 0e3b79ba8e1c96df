"""Run one pass of a loader. The loader says what is to be done, and this where and when."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from khop.collectives import Steps
from khop.loading.lockstep import in_lockstep
from khop.loading.position import Position
from khop.loading.prefetcher import prefetched
from khop.loading.specs import BatchSpec, PassKeys
from khop.loading.timer import BatchTimer
from khop.loading.transfer import is_direct, one_by_one, overlapped
from khop.runtime.versions import versions

Specs = Generator[BatchSpec, None, None]
_MOST_DEFAULT_THREADS = 4
_CPU = torch.device("cpu")


class Phase(NamedTuple):
    """Work that this rank does on each batch by itself.

    Attributes:
        work: Returns the batch's new items.
        num_threads: How many threads work ahead of the loop. With 0, the loop's own does the work.
        device: Where the results go. For a GPU, the work runs on a side stream.
        reads_device: The work reads tensors on that GPU besides the batch's own.
        per_thread: How many batches each thread may be ahead.
        brief_for_relations: If given, the loop's thread does the work until batches prove slow
            enough to be worth threads. That limit grows with this count of the graph's relations.
        inputs: Lists what batches are made of. Once the loop changes any of it, what was made
            ahead is dropped, and the rest of the pass is made in the loop's thread.
    """

    work: Callable[[BatchSpec], Any]
    num_threads: int = 0
    device: torch.device = _CPU
    reads_device: bool = False
    per_thread: int = 1
    brief_for_relations: int | None = None
    inputs: Callable[[], list[Any]] | None = None


class JointPhase(NamedTuple):
    """Work that all ranks do together. ``steps`` is called in the loop's thread."""

    steps: Callable[[BatchSpec], Steps[Any]]
    num_threads: int = 0


class OutsidePhase(NamedTuple):
    """Work that something else schedules, such as PyTorch's worker processes."""

    run: Callable[[Iterator[BatchSpec]], Specs]


AnyPhase = Phase | JointPhase | OutsidePhase


def default_threads() -> int:
    """Return how many threads work ahead if the user gives no number."""
    return min(torch.get_num_threads(), _MOST_DEFAULT_THREADS)


class Driver:
    """Takes a loader's batches through their phases, and keeps its ``position``."""

    def __init__(self, position: Position) -> None:
        self.position = position
        self._timers: dict[int, BatchTimer] = collections.defaultdict(BatchTimer)

    def run(
        self, seeds: Iterable[Any], keys: PassKeys, phases: Sequence[AnyPhase]
    ) -> Generator[Any, None, None]:
        """Yield the rest of the pass that ``position`` has begun, given its remaining ``seeds``."""
        return self.position.counted(self._batches(keys.specs(seeds, self.position.batch), phases))

    def _batches(
        self, specs: Iterator[BatchSpec], phases: Sequence[AnyPhase]
    ) -> Generator[Any, None, None]:
        with contextlib.ExitStack() as running:
            for place, phase in enumerate(phases):
                if isinstance(phase, Phase):
                    results = _alone(phase, specs, self._timers[place])
                elif isinstance(phase, JointPhase):
                    steps = map(functools.partial(_begun, phase), specs)
                    results = in_lockstep(steps, phase.num_threads)
                else:
                    results = phase.run(specs)
                specs = running.enter_context(contextlib.closing(results))
            for spec in specs:
                yield spec.items


def _alone(phase: Phase, specs: Iterator[BatchSpec], timer: BatchTimer) -> Specs:
    def work(spec: BatchSpec) -> BatchSpec:
        return spec._replace(items=phase.work(spec))

    if not phase.num_threads:
        yield from overlapped(work, specs, phase.device, one_by_one, phase.reads_device)
        return
    if phase.brief_for_relations is not None and is_direct(phase.device):
        yield from timer.while_brief(work, specs, phase.brief_for_relations)
    depth, inputs = phase.num_threads * phase.per_thread, phase.inputs or list
    on_threads = functools.partial(prefetched, num_threads=phase.num_threads, depth=depth)
    # The inputs are held, so that no new object can take the identity of one.
    held = inputs()
    before = versions(held)
    # Not itertools.tee, which keeps dozens of past items, and GraphBolt's hold their whole batch.
    due: collections.deque[BatchSpec] = collections.deque()

    def ahead() -> Specs:
        for spec in specs:
            due.append(spec)
            yield spec

    results = overlapped(work, ahead(), phase.device, on_threads, phase.reads_device)
    with contextlib.closing(results):
        for result in results:
            due.popleft()
            yield result
            if versions(inputs()) != before:
                break
    yield from map(work, itertools.chain(due, specs))


def _begun(phase: JointPhase, spec: BatchSpec) -> Steps[BatchSpec]:
    steps = phase.steps(spec)

    def rest() -> Steps[BatchSpec]:
        return spec._replace(items=(yield from steps))

    return rest()
