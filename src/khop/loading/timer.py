"""Whether a loader's batches take long enough to be worth other threads."""

from collections.abc import Callable, Iterator
from time import perf_counter
from typing import TypeVar

_Batch = TypeVar("_Batch")
# Every small operator hands Python's lock to another thread, and a relation needs dozens of them.
_BRIEF_SECONDS, _SECONDS_PER_RELATION = 2e-3, 5e-4
# One long batch proves nothing: it may have compiled a kernel or sorted the graph.
_LONG_IN_A_ROW = 2


class BatchTimer:
    """Times a loader's batches, over all its epochs, until they prove to be long."""

    def __init__(self) -> None:
        self._long_in_a_row = 0

    def while_brief(
        self, work: Callable[[_Batch], _Batch], batches: Iterator[_Batch], num_relations: int
    ) -> Iterator[_Batch]:
        """Work on ``batches`` in the caller's thread, and leave the rest once they take long."""
        limit = _BRIEF_SECONDS + _SECONDS_PER_RELATION * num_relations
        while self._long_in_a_row < _LONG_IN_A_ROW and (given := next(batches, None)) is not None:
            start = perf_counter()
            batch = work(given)
            is_long = perf_counter() - start > limit
            self._long_in_a_row = self._long_in_a_row + 1 if is_long else 0
            yield batch
