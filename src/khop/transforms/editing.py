"""Copies of a graph with nodes or edges added or removed."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from khop import function
from khop.core import DGLGraph, contents
from khop.core.graph import slice_of
from khop.core.mutation import grow
from khop.core.names import Etype
from khop.errors import DGLError
from khop.runtime.limits import require_memory
from khop.runtime.watchers import is_symbolic
from khop.structure import Relation, index_dtype
from khop.transforms._graphs import require_one_node_type
from khop.transforms._pairs import joined

_REDUCERS = ("sum", "mean", "max", "min")


def add_nodes(
    g: DGLGraph, num: int, data: Mapping[str, Tensor] | None = None, ntype: str | None = None
) -> DGLGraph:
    """Return ``g`` with ``num`` more nodes, whose features are ``data`` (num, ...)."""
    g = g.clone()
    g.add_nodes(num, data, ntype)
    return g


def add_edges(
    g: DGLGraph, u: Any, v: Any, data: Mapping[str, Tensor] | None = None, etype: Etype = None
) -> DGLGraph:
    """Return ``g`` with edges from ``u`` (K,) to ``v`` (K,), whose features are ``data``."""
    g = g.clone()
    g.add_edges(u, v, data, etype)
    return g


def remove_nodes(
    g: DGLGraph, nids: Any, ntype: str | None = None, store_ids: bool = False
) -> DGLGraph:
    """Return ``g`` without the nodes ``nids`` (K,); ``store_ids`` keeps the old ids."""
    g = g.clone()
    g.remove_nodes(nids, ntype, store_ids)
    return g


def remove_edges(g: DGLGraph, eids: Any, etype: Etype = None, store_ids: bool = False) -> DGLGraph:
    """Return ``g`` without the edges ``eids`` (K,); ``store_ids`` keeps the old ids."""
    g = g.clone()
    g.remove_edges(eids, etype, store_ids)
    return g


def add_self_loop(
    g: DGLGraph,
    edge_feat_names: Iterable[str] | None = None,
    fill_data: float | str | None = 1.0,
    etype: Etype = None,
) -> DGLGraph:
    """Append one self-loop for every node, even if it has one. A batch becomes one graph.

    Args:
        g: The graph.
        edge_feat_names: The edge features (E, ...) to fill; by default all. Others are initialized.
        fill_data: A number, or "sum", "mean", "max" or "min" over the node's in-edges.
            With ``None`` all features are initialized.
        etype: A relation within one node type.

    Example:
        >>> khop.add_self_loop(khop.graph(([0], [1]))).edges()
        (tensor([0, 0, 1]), tensor([1, 0, 1]))
    """
    type_id = contents(g).schema.etype_id(etype)
    canonical = contents(g).schema.etypes[type_id]
    require_one_node_type(canonical, "add_self_loop")
    g, count = g.clone(), contents(g).relations[type_id].num_src
    if not is_symbolic(count) and not count:
        return g
    require_memory(16 * count, "self-loops", count)
    if g.is_block:
        g.add_nodes(
            max(count - contents(g).relations[type_id].num_dst, 0), ntype=f"DST/{canonical[2]}"
        )
    relations, frames = list(contents(g).relations), list(contents(g).edge_frames)
    names = frames[type_id] if edge_feat_names is None else edge_feat_names
    filled = () if fill_data is None else names
    data = {name: _loop_features(g, type_id, name, fill_data) for name in filled}
    frames[type_id] = frames[type_id].extended(count, data)
    old = relations[type_id]
    loops = torch.arange(count, dtype=index_dtype(count), device=g.device)
    src, dst = (joined([ends, loops]) for ends in old.coo())
    relations[type_id] = Relation.from_coo(src, dst, old.num_src, old.num_dst)
    grow(g, contents(g).node_frames, relations, frames)
    return g


def _loop_features(g: DGLGraph, type_id: int, name: str, fill: Any) -> Tensor:
    if name not in contents(g).edge_frames[type_id]:
        raise DGLError(f'"edge_feat_names" holds {name!r}, which is not an edge feature.')
    values, count = contents(g).edge_frames[type_id][name], contents(g).relations[type_id].num_src
    if isinstance(fill, numbers.Real):
        return values.new_full((count, *values.shape[1:]), fill)  # type: ignore[arg-type]
    if not isinstance(fill, str) or fill not in _REDUCERS:
        raise DGLError(f'"fill_data" must be a number or one of {_REDUCERS}, not {fill!r}.')
    part = slice_of(g, type_id).local_var()
    part.update_all(function.copy_e(name, "m"), getattr(function, fill)("m", "loop"))
    return part.dstdata["loop"][:count]


def remove_self_loop(g: DGLGraph, etype: Etype = None) -> DGLGraph:
    """Return ``g`` without the self-loops of a relation. A batch keeps its members."""
    type_id = contents(g).schema.etype_id(etype)
    require_one_node_type(contents(g).schema.etypes[type_id], "remove_self_loop")
    src, dst = contents(g).relations[type_id].coo()
    return remove_edges(g, (src == dst).nonzero()[:, 0].to(g.idtype), etype)
