"""Conversion from and to NetworkX."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from khop.convert.construct import graph, heterograph
from khop.convert.flatten import to_homogeneous
from khop.core import DGLGraph, Frame, contents
from khop.errors import DGLError
from khop.structure import as_ids

if TYPE_CHECKING:
    import networkx

_Attributes = dict[Any, Any]
_Edge = tuple[Any, Any, _Attributes]


def from_networkx(
    nx_graph: networkx.Graph,
    node_attrs: Sequence[str] | None = None,
    edge_attrs: Sequence[str] | None = None,
    edge_id_attr_name: str | None = None,
    idtype: torch.dtype | None = None,
    device: Any = None,
) -> DGLGraph:
    """Build a graph whose nodes are numbered by their sorted labels.

    An undirected edge becomes one edge each way.

    Args:
        node_attrs: Attributes to stack into node features (N, ...).
        edge_attrs: Likewise for edge features (E, ...), of a directed graph only.
        edge_id_attr_name: The attribute that holds each edge's id, in a directed graph.
        idtype: By default, int64.
        device: By default, the CPU.

    Example:
        >>> import networkx
        >>> khop.from_networkx(networkx.path_graph(2)).edges()
        (tensor([0, 1]), tensor([1, 0]))
    """
    if not nx_graph.is_directed() and (edge_attrs is not None or edge_id_attr_name is not None):
        raise DGLError("Edge attributes and ids need a directed graph; call to_directed() first.")
    rank, edges = _ranks(nx_graph), _ordered_edges(nx_graph, edge_id_attr_name)
    src, dst = _ends(edges, rank, rank)
    if not nx_graph.is_directed():
        src, dst = _both_ways(src, dst, np.argsort([rank[label] for label in nx_graph]))
    g = graph((src, dst), num_nodes=len(rank), idtype=idtype, device=device)
    _store(g.ndata, node_attrs, (nx_graph.nodes[label] for label in rank), g.device)
    _store(g.edata, edge_attrs, (data for _, _, data in edges), g.device)
    return g


def bipartite_from_networkx(
    nx_graph: networkx.DiGraph,
    utype: str,
    etype: str,
    vtype: str,
    u_attrs: Sequence[str] | None = None,
    e_attrs: Sequence[str] | None = None,
    v_attrs: Sequence[str] | None = None,
    edge_id_attr_name: str | None = None,
    idtype: torch.dtype | None = None,
    device: Any = None,
) -> DGLGraph:
    """As ``from_networkx``, for edges from nodes whose attribute "bipartite" is 0 to those with 1.

    ``u_attrs``, ``e_attrs`` and ``v_attrs`` become features (U, ...), (E, ...) and (V, ...).
    """
    if not nx_graph.is_directed():
        raise DGLError("A bipartite graph must be directed, from its first side to its second.")
    if utype == vtype:
        raise DGLError(f"The two sides need different node types, but both are {utype!r}.")
    sides = dict(nx_graph.nodes(data="bipartite"))
    for label, side in sides.items():
        if side not in (0, 1):
            raise DGLError(f'Node {label!r} has the attribute "bipartite" {side!r}, not 0 or 1.')
    top, bottom = (_ranks(n for n in sides if sides[n] == side) for side in (0, 1))
    edges = _ordered_edges(nx_graph, edge_id_attr_name)
    counts = {utype: len(top), vtype: len(bottom)}
    g = heterograph({(utype, etype, vtype): _ends(edges, top, bottom)}, counts, idtype, device)
    _store(g.srcdata, u_attrs, (nx_graph.nodes[label] for label in top), g.device)
    _store(g.dstdata, v_attrs, (nx_graph.nodes[label] for label in bottom), g.device)
    _store(g.edata, e_attrs, (data for _, _, data in edges), g.device)
    return g


def to_networkx(
    g: DGLGraph,
    node_attrs: Sequence[str] | None = None,
    edge_attrs: Sequence[str] | None = None,
    ntype_attr: str = "ntype",
    etype_attr: str = "etype",
    eid_attr: str = "id",
) -> networkx.MultiDiGraph:
    """Return a NetworkX graph, numbered as ``to_homogeneous`` numbers it.

    Args:
        node_attrs: Features (N, ...) whose rows become attributes, for the types that have them.
        edge_attrs: Likewise, for edge features (E, ...).
        ntype_attr: The attribute for a node's type, unless the graph is homogeneous.
        etype_attr: Likewise, for an edge's (source type, name, destination type).
        eid_attr: The attribute for an edge's id.
    """
    import networkx

    nodes = _attributes(contents(g).node_frames, node_attrs)
    edges = _attributes(contents(g).edge_frames, edge_attrs)
    if not g.is_homogeneous:
        if ntype_attr in (node_attrs or ()) or {etype_attr, eid_attr} & set(edge_attrs or ()):
            raise DGLError(f"No feature may be named {ntype_attr}, {etype_attr} or {eid_attr}.")
        _label(nodes, ntype_attr, contents(g).node_frames, g.ntypes)
        _label(edges, etype_attr, contents(g).edge_frames, g.canonical_etypes)
    for eid, data in enumerate(edges):
        data.setdefault(eid_attr, eid)
    src, dst = contents(to_homogeneous(g, store_type=False)).relations[0].coo()
    result = networkx.MultiDiGraph()
    result.add_nodes_from(enumerate(nodes))
    result.add_edges_from(zip(src.tolist(), dst.tolist(), edges, strict=True))
    return result


def _ranks(labels: Iterable[Any]) -> dict[Any, int]:
    try:
        return {label: rank for rank, label in enumerate(sorted(labels))}
    except TypeError as error:
        raise DGLError(f"The node labels cannot be sorted: {error}") from None


def _ordered_edges(nx_graph: networkx.Graph, id_attribute: str | None) -> list[_Edge]:
    edges = list(iter(nx_graph.edges(data=True)))
    if id_attribute is None or not edges:
        return edges
    ids = _stacked(id_attribute, [data for _, _, data in edges]).flatten()
    ids = as_ids(ids.tolist(), id_attribute, len(edges))
    if len(ids) != len(edges) or len(ids.unique()) != len(edges):
        raise DGLError(f"The attribute {id_attribute!r} must hold each id below {len(edges)} once.")
    return [edges[index] for index in ids.argsort().tolist()]


def _ends(edges: list[_Edge], sources: dict[Any, int], targets: dict[Any, int]) -> tuple[Any, Any]:
    try:
        src, dst = [sources[u] for u, _, _ in edges], [targets[v] for _, v, _ in edges]
    except KeyError as error:
        raise DGLError(f"Node {error} is at the wrong end of an edge for its side.") from None
    return np.array(src, dtype=np.int64), np.array(dst, dtype=np.int64)


def _both_ways(src: np.ndarray, dst: np.ndarray, places: np.ndarray) -> tuple[Any, Any]:
    """Add reverse edges, except of self-loops, and group by the ``places`` (N,) of the sources."""
    kept = np.stack([np.ones_like(src, dtype=bool), src != dst], 1)
    src, dst = np.stack([src, dst], 1)[kept], np.stack([dst, src], 1)[kept]
    order = places[src].argsort(kind="stable")
    return src[order], dst[order]


def _store(
    features: Any, keys: Sequence[str] | None, items: Iterable[_Attributes], device: torch.device
) -> None:
    rows = list(items) if keys else []
    for key in keys or ():
        features[key] = _stacked(key, rows).to(device)


def _stacked(key: str, rows: list[_Attributes]) -> Tensor:
    try:
        values = [row[key] for row in rows]
    except KeyError:
        raise DGLError(f"Some nodes or edges lack the attribute {key!r}.") from None
    try:
        if values and isinstance(values[0], Tensor):
            return torch.stack(values)
        if values and isinstance(values[0], np.ndarray):
            return torch.from_numpy(np.stack(values))
        return torch.tensor(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DGLError(f"The attribute {key!r} does not make a tensor: {error}") from None


def _attributes(frames: list[Frame], keys: Sequence[str] | None) -> list[_Attributes]:
    """Return the attributes of each row of each frame."""
    for key in keys or ():
        if not any(key in frame for frame in frames):
            raise DGLError(f"The graph has no feature {key!r}.")
    rows: list[_Attributes] = []
    for frame in frames:
        # Copied, so that changing an attribute leaves the graph alone.
        columns = {key: frame[key].clone().unbind() for key in keys or () if key in frame}
        rows += ({key: x[row] for key, x in columns.items()} for row in range(frame.num_rows))
    return rows


def _label(rows: list[_Attributes], key: str, frames: list[Frame], names: Sequence[Any]) -> None:
    each = (name for name, frame in zip(names, frames, strict=True) for _ in range(frame.num_rows))
    for data, name in zip(rows, each, strict=True):
        data[key] = name
