"""Divide the nodes or edges that a mask selects among the ranks."""

import collections
import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from khop.core.names import DEFAULT_ETYPE, DEFAULT_NTYPE, Etype
from khop.distributed.context import get_num_client, get_rank, open_partitions
from khop.distributed.placement import Placement
from khop.distributed.tensor import DistTensor
from khop.errors import DGLError
from khop.partition import GraphPartitionBook
from khop.partition.layout import Entity
from khop.rng import random_bits
from khop.structure.checked import as_count

_PIECE_ROWS = 1 << 22
_MOST_REMEMBERED = 256
# For the latest shares, every rank's size. A loader learns from it how many batches the
# others have without asking them, which it cannot: a rank may run a loader alone.
_sizes_by_content: collections.OrderedDict[tuple[int, int], list[int]] = collections.OrderedDict()
# Two splits can give one rank equal shares, such as empty ones, so the tensor itself comes first.
_sizes_by_tensor: Any = WeakIdKeyDictionary()


def node_split(
    nodes: Any,
    partition_book: GraphPartitionBook | None = None,
    ntype: str = DEFAULT_NTYPE,
    rank: int | None = None,
    force_even: bool = True,
    node_trainer_ids: Any = None,
) -> Tensor:
    """Return one rank's share (K,) of the nodes at which a mask is not zero. No rank is waited for.

    Args:
        nodes: The mask (N,): a ``DistTensor``, a tensor or an array.
        partition_book: Needed unless the mask is a ``DistTensor``.
        ntype: The nodes' type. A ``DistTensor`` knows its own.
        rank: Whose share to return. By default, this process's.
        force_even: Make sizes differ by at most one, at the price of some remote nodes.
            Otherwise a rank gets only nodes of its own parts.
        node_trainer_ids: The "trainer_id" feature (N,), which keeps neighbours on one rank when
            several ranks share a part.
    """
    book = _book(nodes, partition_book)
    entity = _own_entity(nodes, ntype == DEFAULT_NTYPE, True) or book._nodes(ntype)
    return _split(nodes, book, entity, rank, force_even, node_trainer_ids)


def edge_split(
    edges: Any,
    partition_book: GraphPartitionBook | None = None,
    etype: Etype = DEFAULT_ETYPE[1],
    rank: int | None = None,
    force_even: bool = True,
    edge_trainer_ids: Any = None,
) -> Tensor:
    """Return one rank's share (K,) of the edges in a mask (E,), as ``node_split`` does."""
    book = _book(edges, partition_book)
    entity = _own_entity(edges, etype == DEFAULT_ETYPE[1], False) or book._edges(etype)
    return _split(edges, book, entity, rank, force_even, edge_trainer_ids)


def sizes_of_all_shares(ids: Tensor) -> list[int] | None:
    """Return every rank's size if ``ids`` (K,), in any order, are a recent share."""
    return _sizes_by_tensor.get(ids) or _sizes_by_content.get(_fingerprint(ids))


def _remember(share: Tensor, sizes: list[int]) -> Tensor:
    _sizes_by_tensor[share] = sizes
    # Programs often cut every share to the shortest. That one stays a share, so the others must.
    for ids in (share[: min(sizes)], share) if len(share) > min(sizes) else (share,):
        _sizes_by_content[key := _fingerprint(ids)] = sizes
        _sizes_by_content.move_to_end(key)
    while len(_sizes_by_content) > _MOST_REMEMBERED:
        _sizes_by_content.popitem(last=False)
    return share


def _fingerprint(ids: Tensor) -> tuple[int, int]:
    return len(ids), int(random_bits(0, ids).sum())


def _book(mask: Any, book: Any) -> GraphPartitionBook:
    if book is None and isinstance(mask, DistTensor):
        return mask.part_policy.partition_book
    if not isinstance(book, GraphPartitionBook):
        raise DGLError(f'"partition_book" must be a partition book, not {book!r}.')
    return book


def _own_entity(mask: Any, is_default: bool, is_node: bool) -> Entity | None:
    if is_default and isinstance(mask, DistTensor) and mask.part_policy.is_node == is_node:
        return mask.part_policy._entity
    return None


def _split(
    mask: Any, book: GraphPartitionBook, entity: Entity, rank: Any, even: bool, trainers: Any
) -> Tensor:
    mask, size = _as_column(mask, entity.total, "mask"), get_num_client()
    rank = get_rank() if rank is None else as_count(rank, "rank")
    if rank >= size:
        raise DGLError(f'"rank" is {rank}, but the job has {size} ranks.')
    if trainers is not None:
        trainers = _as_column(trainers, entity.total, "trainer ids")
    placement = _placement(book, size)
    if even:
        cut = _selected(mask, 0, entity.total, trainers).tensor_split(size)
        shares = [cut[placement.position(other)] for other in range(size)]
        return _remember(shares[rank].clone(), [len(ids) for ids in shares])
    pieces, sizes = [torch.empty(0, dtype=torch.int64, device="cpu")], [0] * size
    for part, (start, stop) in enumerate(itertools.pairwise(entity.bounds)):
        ids, workers = _selected(mask, start, stop, trainers), placement.workers(part)
        for worker, piece in zip(workers, ids.tensor_split(len(workers)), strict=True):
            sizes[worker] += len(piece)
            pieces += [piece] * (worker == rank)
    return _remember(torch.cat(pieces), sizes)


def _as_column(values: Any, count: int, name: str) -> Any:
    if not isinstance(values, DistTensor | Tensor):
        values = torch.tensor(np.asarray(values))
    if tuple(values.shape) not in ((count,), (count, 1)):
        raise DGLError(f"The {name} must have the shape ({count},), not {tuple(values.shape)}.")
    return values


def _placement(book: GraphPartitionBook, size: int) -> Placement:
    for partition in open_partitions():
        if partition.layout == book._layout and partition.job.size == size:
            return partition.placement
    return Placement(book.num_partitions(), [range(book.num_partitions())] * size)


def _selected(mask: Any, start: int, stop: int, trainers: Any) -> Tensor:
    """Return the selected ids (K,) in ``start:stop``, grouped by trainer if those are given."""
    pieces = [
        mask[first : min(first + _PIECE_ROWS, stop)].nonzero()[:, 0].cpu() + first
        for first in range(start, max(stop, start + 1), _PIECE_ROWS)
    ]
    ids = torch.cat(pieces)
    return ids if trainers is None else ids[trainers[ids].flatten().cpu().argsort(stable=True)]
