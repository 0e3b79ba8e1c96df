"""The memory of a cache of rows. Its holder decides when to use it, and keeps threads apart."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from khop.kernels.dispatch import dispatched
from khop.kernels.reference import routing
from khop.kernels.reference import slots as bookkeeping
from khop.runtime.limits import require_memory

_WAYS = 8
# A slot's id and time of last use.
_SLOT_BYTES = 16
_find, _claim = dispatched(bookkeeping.find), dispatched(bookkeeping.claim)
_copy_rows = dispatched(routing.copy_rows)


def slot_bytes(row_shape: Sequence[int], dtype: torch.dtype) -> int:
    """Return the memory that one cached row takes."""
    return math.prod(row_shape) * dtype.itemsize + _SLOT_BYTES


class Slots:
    """Room for some rows of a table of ``shape`` (N, ...), in at most ``max_bytes``.

    A row can stand in any of eight slots, and replaces the least recently used of them.

    Attributes:
        rows: The row (S, ...) in each slot.
    """

    def __init__(
        self, shape: Sequence[int], dtype: torch.dtype, max_bytes: int, device: torch.device
    ) -> None:
        size = slot_bytes(shape[1:], dtype)
        count = min(max_bytes // size, -(-shape[0] // _WAYS) * _WAYS)
        ways = min(_WAYS, count)
        require_memory(count * size, "cached rows", count)
        # What is made during inference must still be written to in training.
        with torch.inference_mode(False):
            self._ids = torch.full((count // max(ways, 1), ways), -1, device=device)
            self._last_used = torch.zeros_like(self._ids)
            # On a GPU, rows without a slot go to a spare one, which saves counting them.
            size = self._ids.numel()
            self._room = self._ids.new_empty(size + self._ids.is_cuda, *shape[1:], dtype=dtype)
            self.rows = self._room[:size]

    def tensors(self) -> tuple[Tensor, ...]:
        """Return all the memory that this holds."""
        return self._ids, self._last_used, self.rows

    def find(self, ids: Tensor, until: int) -> Tensor:
        """Return the slot (K,) of each of ``ids`` (K,), or -1. Those found stay ``until`` then."""
        return _find(self._ids, self._last_used, ids, until)

    def keep(self, ids: Tensor, rows: Tensor, now: int) -> None:
        """Keep those ``rows`` (K, ...) of ``ids`` (K,) for which there is room."""
        given = _claim(self._ids, self._last_used, ids, now)
        if given.is_cuda:
            self._room.index_copy_(0, given.where(given >= 0, len(self.rows)), rows)
            return
        kept = (given >= 0).nonzero()[:, 0]
        _copy_rows(self.rows, given[kept], rows, kept)

    def forget(self, ids: Tensor) -> None:
        """Free the slots of ``ids`` (K,)."""
        found = self.find(ids, 0)
        self._ids.view(-1).index_fill_(0, found[found >= 0], -1)
