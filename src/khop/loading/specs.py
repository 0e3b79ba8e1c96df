"""What decides a batch, so that any thread or process makes the same one."""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from khop import rng


class BatchSpec(NamedTuple):
    """One batch on its way through a loader.

    Attributes:
        key: The random stream of this batch alone.
        items: Its seeds at first, and later what the phases so far have made of them.
        run_key: A stream that all batches share, for samplers whose batches depend on each other.
        step: The batch's number, counted across epochs.
    """

    key: int
    items: Any
    run_key: int
    step: int


class PassKeys(NamedTuple):
    """The keys of one pass over the seeds, and the number of batches in all earlier passes."""

    key: int
    run_key: int
    steps_before: int

    def specs(self, batches: Iterable[Any], first: int) -> Iterator[BatchSpec]:
        """Give keys to ``batches``, which start at the number ``first`` of their pass."""
        return (self.spec(number, items) for number, items in enumerate(batches, first))

    def spec(self, number: int, items: Any) -> BatchSpec:
        """Give keys to one batch."""
        key = rng.derive_key(self.key, number)
        return BatchSpec(key, items, self.run_key, self.steps_before + number)


current_spec: contextvars.ContextVar[BatchSpec | None] = contextvars.ContextVar(
    "spec", default=None
)


@contextlib.contextmanager
def working_on(spec: BatchSpec) -> Iterator[None]:
    """Make ``spec`` this thread's current batch, and draw from its key."""
    outer = current_spec.set(spec)
    try:
        with rng.keyed(spec.key):
            yield
    finally:
        current_spec.reset(outer)
