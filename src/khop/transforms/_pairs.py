"""Edges as arrays of pairs: joining and sorting them, and merging the parallel ones."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from khop import kernels
from khop.kernels.dispatch import dispatched
from khop.kernels.reference.merging import distinct_entries
from khop.runtime import buffers
from khop.runtime.watchers import is_plain
from khop.storage import take_rows
from khop.structure import Relation
from khop.structure.lookup import sorted_pairs

# Below this many edges PyTorch is as quick as a kernel, and Numba need not be imported.
_FEW_EDGES = 1 << 11
_MOST_NODES_PER_EDGE = 32
_distinct_entries = dispatched(distinct_entries)


class Merged(NamedTuple):
    """The distinct pairs (U,) of a relation, by source and then by destination."""

    relation: Relation
    starts: Tensor
    """Where each pair starts in ``order()``, and then E: (U + 1,)."""
    passes: tuple[Tensor | None, ...]

    def order(self) -> Tensor:
        """Return the old edge ids (E,) pair by pair, ascending within a pair."""
        return composed(self.passes, int(self.starts[-1]), self.starts)

    def new_ids(self) -> Tensor:
        """Return the pair (E,) that each old edge belongs to."""
        order = self.order()
        pairs = torch.repeat_interleave(self.starts.diff(), output_size=order.shape[0])
        return torch.empty_like(pairs).index_put_((order,), pairs)


def composed(passes: Sequence[Tensor | None], count: int, like: Tensor) -> Tensor:
    """Return the permutation (count,) that ``passes`` make in turn; ``None`` changes nothing."""
    moves = [order for order in passes if order is not None]
    if not moves:
        return torch.arange(count, dtype=like.dtype, device=like.device)
    return functools.reduce(take_rows, moves)


def joined(arrays: Sequence[Tensor]) -> Tensor:
    """Concatenate id arrays (K,), in reused memory if they are long."""
    count = sum(array.shape[0] for array in arrays)
    if not is_plain(*arrays) or count < _FEW_EDGES or not arrays[0].is_cpu:
        return torch.cat(list(arrays))
    dtype = max((array.dtype for array in arrays), key=lambda dtype: dtype.itemsize)
    return torch.cat(list(arrays), out=buffers.empty((count,), dtype))


def sort_edges(rows: Tensor, columns: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor | None]:
    """Sort edges (E,) stably by row, below ``count``; return rows, columns and their order."""
    if _is_compared(rows.shape[0], count):
        rows, order = rows.sort(stable=True)
        return rows, columns.index_select(0, order), order
    indptr, columns, moved = kernels.compress_edges(rows, columns, count)
    return rows if moved is None else kernels.expand_edges(indptr, columns, None)[0], columns, moved


def merge_parallel(relation: Relation) -> Merged:
    """Find the distinct (source, destination) pairs."""
    (src, dst), sizes = relation.coo(), (relation.num_src, relation.num_dst)
    if _is_compared(src.shape[0], max(sizes)):
        # A relation of its own, so that the graph's does not keep the keys.
        keys, order = sorted_pairs(Relation.from_coo(src, dst, *sizes))
        starts = pad(keys.unique_consecutive(return_counts=True)[1].cumsum(0), (1, 0))
        first = order.index_select(0, starts[:-1])
        src, dst = src.index_select(0, first), dst.index_select(0, first)
        return Merged(Relation.from_coo(src, dst, *sizes), starts, (order,))
    dst, src, by_dst = sort_edges(dst, src, relation.num_dst)
    indptr, dst, by_src = kernels.compress_edges(src, dst, relation.num_src)
    src, dst, starts = _distinct_entries(indptr, dst)
    return Merged(Relation.from_coo(src, dst, *sizes), starts, (by_dst, by_src))


def _is_compared(num_edges: int, num_nodes: int) -> bool:
    """Say whether a comparison sort suits better than a counting sort."""
    return num_edges < _FEW_EDGES or num_nodes > _MOST_NODES_PER_EDGE * num_edges
