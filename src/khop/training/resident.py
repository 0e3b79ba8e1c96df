"""Copies on the model's device of what a step reads and writes, so that the host never waits."""

import math
import os

import torch
from torch import Tensor

from khop.distributed import DistEmbedding, DistTensor
from khop.distributed.optim import SparseAdam
from khop.kernels.dispatch import dispatched, has_triton
from khop.kernels.reference import row_updates
from khop.runtime.limits import fits_in_memory

_adam_rows = dispatched(row_updates.adam_rows)
# The rest is for the batches and for scoring.
_MOST_SHARE = 1 / 3
_PIECE_BYTES = 1 << 26


def has_room(device: torch.device, size: int) -> bool:
    """Say whether each rank that uses ``device`` can hold ``size`` bytes there."""
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    if device.type == "cpu":
        return _MOST_SHARE > 0 and fits_in_memory(int(size * ranks / _MOST_SHARE))
    sharing = -(-ranks // torch.cuda.device_count())
    return has_triton(device) and size * sharing <= _MOST_SHARE * torch.cuda.mem_get_info(device)[0]


def _size(table: DistTensor) -> int:
    return math.prod(table.shape) * table.dtype.itemsize


def _pieces(table: DistTensor) -> list[slice]:
    step = max(_PIECE_BYTES * table.shape[0] // max(_size(table), 1), 1)
    return [slice(start, start + step) for start in range(0, table.shape[0], step)]


def _copied(table: DistTensor, device: torch.device) -> Tensor:
    copy = torch.empty(table.shape, dtype=table.dtype, device=device)
    for rows in _pieces(table):
        copy[rows] = table[rows]
    return copy


class ResidentEmbedding:
    """A table that one rank trains alone, and its optimiser's state. Call it with distinct ids."""

    def __init__(self, table: DistEmbedding, optimizer: SparseAdam, device: torch.device) -> None:
        self._stored, self._settings = _tables(table), optimizer.param_groups[0]
        self._copies = [_copied(stored, device) for stored in self._stored]
        self._trace: list[tuple[Tensor, Tensor]] = []

    @classmethod
    def if_room(
        cls, table: DistEmbedding, optimizer: SparseAdam, device: torch.device
    ) -> "ResidentEmbedding | None":
        """Return a copy on ``device``, if there is room for it."""
        is_roomy = has_room(device, sum(map(_size, _tables(table))))
        return cls(table, optimizer, device) if is_roomy else None

    def __call__(self, ids: Tensor) -> Tensor:
        """Return the rows (K, width) of ``ids`` (K,)."""
        rows = self._copies[0].index_select(0, ids)
        if torch.is_grad_enabled():
            self._trace.append((ids, rows.requires_grad_()))
        return rows

    def step(self) -> None:
        """Step the rows that were read, as ``SparseAdam`` does."""
        for ids, rows in self._trace:
            assert rows.grad is not None
            weight, steps, means, squares = self._copies
            _adam_rows(weight, steps, means, squares, ids, rows.grad, **self._settings)

    def zero_grad(self) -> None:
        """Forget the rows that were read."""
        self._trace = []

    def write_back(self) -> None:
        """Bring the table and the optimiser up to date."""
        for stored, copy in zip(self._stored, self._copies, strict=True):
            for rows in _pieces(stored):
                stored[rows] = copy[rows].cpu()


def _tables(table: DistEmbedding) -> list[DistTensor]:
    return [table.weight, *(table.optm_state or ())]
