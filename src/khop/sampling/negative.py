"""Pairs of nodes that have no edge."""

import itertools
from typing import Any

import torch
from torch import Tensor

from khop import kernels, rng
from khop.core import DGLGraph, contents
from khop.errors import DGLError
from khop.runtime.limits import require_memory
from khop.structure import Relation
from khop.structure.checked import as_count
from khop.structure.ids import vouched
from khop.structure.lookup import edge_ranges

# With more pairs than this for each edge and sample, most random pairs are usable.
_SPARSE = 4


def uniform_ids(key: int, count: int, bound: int, device: torch.device, draw: int = 0) -> Tensor:
    """Return ``count`` independent int64 ids (count,) below ``bound``."""
    require_memory(32 * count, "random ids", count)
    if count and not bound:
        raise DGLError(f"Cannot draw {count} ids, since there is nothing to draw from.")
    bits = rng.random_bits(key, torch.arange(count, device=device), draw)
    return vouched(bits % max(bound, 1), bound)


def global_uniform_negative_sampling(
    g: DGLGraph,
    num_samples: int,
    exclude_self_loops: bool = True,
    replace: bool = False,
    etype: Any = None,
    redundancy: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Draw pairs uniformly among those that have no edge in ``etype``, by default the first.

    Args:
        exclude_self_loops: Within one node type, never pair a node with itself.
        replace: Let a pair be drawn more than once.
        redundancy: A tuning hint without effect.

    Returns:
        Sources (K,) and destinations (K,). K is ``num_samples`` unless there are too few pairs.

    Example:
        >>> khop.sampling.global_uniform_negative_sampling(khop.graph(([0], [1])), 5)
        (tensor([1]), tensor([0]))
    """
    if not isinstance(g, DGLGraph):
        raise DGLError(f"Global negatives need a graph in memory, not a {type(g).__name__}.")
    type_id = 0 if etype is None else contents(g).schema.etype_id(etype)
    relation, (src_type, dst_type) = (
        contents(g).relations[type_id],
        contents(g).schema.ends[type_id],
    )
    count, num_pairs = as_count(num_samples, "num_samples"), relation.num_src * relation.num_dst
    if num_pairs >= 2**63:
        raise DGLError(f"The relation has {num_pairs} pairs of nodes, too many to number.")
    is_sparse = num_pairs > _SPARSE * (relation.num_edges + count + 1)
    draw = _by_rejection if is_sparse else _from_all_pairs
    no_loops = exclude_self_loops and src_type == dst_type
    pairs = draw(relation, count, no_loops, replace, rng.next_key())
    columns = max(relation.num_dst, 1)
    src, dst = (pairs // columns).to(g.idtype), (pairs % columns).to(g.idtype)
    return vouched(src, relation.num_src), vouched(dst, relation.num_dst)


def _by_rejection(
    relation: Relation, count: int, no_loops: bool, replace: bool, key: int
) -> Tensor:
    num_pairs = relation.num_src * relation.num_dst
    found = torch.empty(0, dtype=torch.int64, device=relation.device)
    attempts = itertools.count()
    while len(found) < count:
        needed = (count - len(found)) * 9 // 8 + 16
        pairs = uniform_ids(key, needed, num_pairs, relation.device, next(attempts))
        src, dst = pairs // relation.num_dst, pairs % relation.num_dst
        usable = edge_ranges(relation, src, dst)[2] == 0
        found = torch.cat([found, pairs[usable & (src != dst) if no_loops else usable]])
        if not replace:
            found, _ = kernels.relabel_ids(found, [], num_pairs)
    return found[:count]


def _from_all_pairs(
    relation: Relation, count: int, no_loops: bool, replace: bool, key: int
) -> Tensor:
    shape = (relation.num_src, relation.num_dst)
    require_memory(32 * shape[0] * shape[1], "pairs of nodes", shape[0] * shape[1])
    usable = torch.ones(shape, dtype=torch.bool, device=relation.device)
    usable[relation.coo()] = False
    if no_loops:
        usable.fill_diagonal_(False)
    pairs = usable.flatten().nonzero()[:, 0]
    if replace and len(pairs):
        return pairs[uniform_ids(key, count, len(pairs), pairs.device)]
    return pairs[rng.random_bits(key, pairs).topk(min(count, len(pairs))).indices]
