"""Renumber nodes and edges, or order each node's neighbours."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from khop import kernels
from khop.core import EID, NID, DGLGraph, assemble, contents, derive
from khop.errors import DGLError
from khop.runtime.limits import require_memory
from khop.storage import take_rows
from khop.structure import Relation, as_ids, index_dtype
from khop.structure.ids import cast, copied, id_limit
from khop.transforms._graphs import homogeneous_relation
from khop.transforms._matrices import edge_matrix
from khop.transforms._pairs import composed, sort_edges


def reorder_graph(
    g: DGLGraph,
    node_permute_algo: str | None = None,
    edge_permute_algo: str = "src",
    store_ids: bool = True,
    permute_config: Mapping[str, Any] | None = None,
) -> DGLGraph:
    """Renumber a homogeneous graph's nodes and edges; features follow. A batch becomes one graph.

    Args:
        g: The graph.
        node_permute_algo: "rcmk" (reverse Cuthill-McKee), "metis", "custom", or ``None`` to keep.
        edge_permute_algo: "src" or "dst", to sort stably by that end, or "custom".
        store_ids: Keep the old ids under ``NID`` and ``EID``.
        permute_config: "k", the number of parts, for "metis"; and for "custom", "nodes_perm" (N,)
            or "edges_perm" (E,), the old ids in their new order.

    Example:
        >>> khop.reorder_graph(khop.graph(([2, 0, 1], [0, 1, 2]))).edata[khop.EID]
        tensor([1, 2, 0])
    """
    relation, config = homogeneous_relation(g, "reorder_graph"), permute_config or {}
    if edge_permute_algo not in ("src", "dst", "custom"):
        raise DGLError(
            f'"edge_permute_algo" must be src, dst or custom, not {edge_permute_algo!r}.'
        )
    (src, dst), count = relation.coo(), relation.num_src
    nodes, frame = _node_order(g, node_permute_algo, config), contents(g).node_frames[0].clone()
    if nodes is not None:
        new_ids = _inverse(nodes, count, "nodes_perm", src)
        src, dst = take_rows(new_ids, src), take_rows(new_ids, dst)
        frame = frame.take(copied(nodes, g.idtype).to(g.device), NID if store_ids else None)
    elif store_ids:
        frame[NID] = g.nodes()
    passes: list[Tensor | None] = [None, None]
    if edge_permute_algo == "custom":
        chosen = as_ids(_setting(config, "edges_perm"), "edges_perm", len(src)).to(g.device)
        _inverse(chosen, len(src), "edges_perm", src)
        src, dst, passes[0] = take_rows(src, chosen), take_rows(dst, chosen), chosen
    elif edge_permute_algo == "src" or nodes is not None:
        src, dst, passes[0] = sort_edges(src, dst, count)
    if edge_permute_algo == "dst":
        dst, src, passes[1] = sort_edges(dst, src, count)
    edges = copied(composed(passes, len(src), src), g.idtype)
    edge_frame = contents(g).edge_frames[0].take(edges, EID if store_ids else None)
    relation = Relation.from_coo(src, dst, count, count)
    return assemble(contents(g).schema, [count], [relation], g.idtype, [frame], [edge_frame])


def rcmk_order(g: DGLGraph) -> Tensor:
    """Return the nodes (N,) in reverse Cuthill-McKee order."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    if not g.num_nodes():
        return g.nodes()
    return torch.from_numpy(reverse_cuthill_mckee(edge_matrix(contents(g).relation())).copy())


def metis_order(g: DGLGraph, k: int) -> Tensor:
    """Return the nodes (N,) grouped by their part in a METIS partition into ``k``."""
    # Not at the top, which would load SciPy with every transform.
    from khop.cutting.assign import metis_partition_assignment

    return metis_partition_assignment(g.cpu(), k).argsort(stable=True)


def _node_order(g: DGLGraph, algorithm: str | None, config: Mapping[str, Any]) -> Tensor | None:
    if algorithm is None:
        return None
    if algorithm == "rcmk":
        return rcmk_order(g)
    if algorithm == "metis":
        return metis_order(g, _setting(config, "k"))
    if algorithm == "custom":
        return as_ids(_setting(config, "nodes_perm"), "nodes_perm", g.num_nodes())
    raise DGLError(f'"node_permute_algo" must be rcmk, metis, custom or None, not {algorithm!r}.')


def _setting(config: Mapping[str, Any], key: str) -> Any:
    if key not in config:
        raise DGLError(f'"permute_config" lacks {key!r}; it has {list(config)}.')
    return config[key]


def _inverse(order: Tensor, count: int, name: str, like: Tensor) -> Tensor:
    """Return the place (count,) of each id in ``order``, which must hold each once."""
    places = like.new_full((count,), -1)
    places[order] = torch.arange(len(order), dtype=like.dtype, device=like.device)
    if len(order) != count or (places < 0).any():
        raise DGLError(
            f'"{name}" must hold each id below {count} once, '
            f"but has {int((places >= 0).sum())} distinct ids among {len(order)}."
        )
    return places


def sort_csr_by_tag(
    g: DGLGraph, tag: Any, tag_offset_name: str = "_TAG_OFFSET", tag_type: str = "node"
) -> DGLGraph:
    """Return ``g`` with each node's out-edges stored in the order of their tags. Ids stay.

    Args:
        g: A graph with one relation.
        tag: Integers from 0 to T - 1, for each destination (N,) or each edge (E,).
        tag_offset_name: The source feature (N, T + 1) that tells where among a node's out-edges
            each tag starts.
        tag_type: "node" or "edge".
    """
    return _sort_by_tag(g, tag, tag_offset_name, tag_type, by_source=True)


def sort_csc_by_tag(
    g: DGLGraph, tag: Any, tag_offset_name: str = "_TAG_OFFSET", tag_type: str = "node"
) -> DGLGraph:
    """Do as ``sort_csr_by_tag`` for in-edges, with a tag for each source (N,) or edge (E,)."""
    return _sort_by_tag(g, tag, tag_offset_name, tag_type, by_source=False)


def _sort_by_tag(g: DGLGraph, tag: Any, name: str, tag_type: str, by_source: bool) -> DGLGraph:
    relation = contents(g).relation()
    rows, shape = relation.grouped(by_source), (relation.num_src, relation.num_dst)
    count, eids = shape[not by_source], rows.edge_ids()
    if tag_type not in ("node", "edge"):
        raise DGLError(f'"tag_type" must be "node" or "edge", not {tag_type!r}.')
    tags = as_ids(tag, "tag", None).to(g.device)
    needed = shape[by_source] if tag_type == "node" else len(eids)
    if len(tags) != needed:
        raise DGLError(f'"tag" has {len(tags)} entries, but there are {needed} {tag_type}s.')
    tags = take_rows(tags, rows.indices if tag_type == "node" else eids)
    num_tags = max(id_limit(tags, "tag"), 1)
    require_memory(24 * count * num_tags, "tag offsets", count * (num_tags + 1))
    dtype = index_dtype(count * num_tags, len(eids))
    keys = cast(rows.rows(), dtype) * num_tags + cast(tags, dtype)
    starts, indices, order = kernels.compress_edges(keys, rows.indices, count * num_tags)
    eids = eids if order is None else take_rows(eids, order)
    result = derive(
        g, [Relation("csr" if by_source else "csc", rows.indptr, indices, eids, *shape)]
    )
    vars(result).pop("_formats", None)
    ends = starts[1:].view(count, num_tags) - rows.indptr[:-1, None]
    offsets = torch.nn.functional.pad(ends, (1, 0)).to(g.idtype)
    contents(result).node_frames[contents(g).schema.ends[0][not by_source]][name] = offsets
    return result
