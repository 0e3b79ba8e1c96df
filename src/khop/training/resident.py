"""Copies on a GPU of what a training step reads and writes, so that the host never waits for it."""

import math
import os
from collections.abc import Sequence

import torch
from torch import Tensor

from khop.core import DGLGraph, assemble, contents
from khop.distributed import DistEmbedding, DistTensor
from khop.distributed.optim import SparseAdam
from khop.kernels.dispatch import dispatched, has_triton
from khop.kernels.reference import row_updates
from khop.structure import Relation
from khop.structure.ids import vouched
from khop.training.messages import TYPE, MessageGraph

_adam_rows = dispatched(row_updates.adam_rows)
# The rest is for the batches and for scoring.
_MOST_SHARE = 1 / 3
# The pairs, the sources, both ends of the seed edges, and the types.
_EDGE_BYTES = 8 + 4 + 4 + 4
_PIECE_BYTES = 1 << 26


def _has_room(device: torch.device, size: int) -> bool:
    if not has_triton(device):
        return False
    sharing = -(-int(os.environ.get("LOCAL_WORLD_SIZE", "1")) // torch.cuda.device_count())
    return size * sharing <= _MOST_SHARE * torch.cuda.mem_get_info(device)[0]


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


class ResidentGraph:
    """The graph of messages, with the same ids, so that it gives the same samples.

    Attributes:
        graph: It has the node ``columns``, and the edges' ``TYPE``.
    """

    def __init__(
        self, messages: MessageGraph, columns: Sequence[str], device: torch.device
    ) -> None:
        stored, size = messages.graph, messages.graph.num_nodes()
        self._pairs = torch.cat([part.to(device) for part in messages.sorted_pairs()])
        self._most_parallel = messages.num_types if messages.is_typed else 1
        indptr = torch.searchsorted(self._pairs, torch.arange(size + 1, device=device) * size)
        edges = Relation.from_csc(indptr, self._pairs % size, None, size)
        self.graph: DGLGraph = assemble(contents(stored).schema, [size], [edges], stored.idtype)
        self.graph.ndata.update({name: _copied(stored.ndata[name], device) for name in columns})
        if messages.is_typed:
            self.graph.edata[TYPE] = vouched(
                _copied(stored.edata[TYPE], device), messages.num_types
            )

    @classmethod
    def if_room(
        cls, messages: MessageGraph, columns: Sequence[str], device: torch.device
    ) -> "ResidentGraph | None":
        """Return a copy on ``device``, if that is a GPU with room for it."""
        size = sum(_size(messages.graph.ndata[name]) for name in columns)
        is_roomy = _has_room(device, size + _EDGE_BYTES * messages.graph.num_edges())
        return cls(messages, columns, device) if is_roomy else None

    def between(self, one: Tensor, other: Tensor) -> Tensor:
        """Do as ``MessageGraph.between`` for nodes that are linked, but let ids repeat."""
        size, one, other = self.graph.num_nodes(), one.long(), other.long()
        wanted = torch.cat([one * size + other, other * size + one])[:, None]
        first = torch.searchsorted(self._pairs, wanted)
        last = torch.searchsorted(self._pairs, wanted, right=True) - 1
        found = (first + torch.arange(self._most_parallel, device=first.device)).minimum(last)
        return vouched(found.flatten(), len(self._pairs))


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
        """Return a copy on ``device``, if that is a GPU with room for it."""
        is_roomy = _has_room(device, sum(map(_size, _tables(table))))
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
