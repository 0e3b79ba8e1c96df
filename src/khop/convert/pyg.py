"""Conversion from and to PyTorch Geometric. Features are shared; the edge lists are copied."""

from typing import Any

import torch
from torch import Tensor

from khop.convert.construct import graph, heterograph
from khop.core import DGLGraph, contents
from khop.core.names import DEFAULT_ETYPE, DEFAULT_NTYPE
from khop.errors import DGLError

_STRUCTURE = ("edge_index", "num_nodes")
_BATCH = ("batch", "ptr")


def from_pyg(data: Any) -> DGLGraph:
    """Build a graph from a ``Data`` or ``HeteroData``, or a batch from a ``Batch`` of them.

    Tensors with a row for each node (N, ...) or edge (E, ...) become features under the same
    keys, without a copy. Other attributes, such as a graph's label, go into the dict
    ``graph_data`` of the result, those of one type under ``(type, key)``.
    """
    from torch_geometric.data import Batch, Data, HeteroData

    if isinstance(data, HeteroData):
        nodes, edges = dict(data.node_items()), dict(data.edge_items())
        ends = {etype: _ends(store) for etype, store in edges.items()}
        g = heterograph(ends, {ntype: store.num_nodes or 0 for ntype, store in nodes.items()})
        rest = dict(data.stores[0])
    elif isinstance(data, Data):
        nodes, edges, rest = {DEFAULT_NTYPE: data.stores[0]}, {DEFAULT_ETYPE: data.stores[0]}, {}
        device = next((x.device for _, x in data if isinstance(x, Tensor)), None)
        g = graph(_ends(data.stores[0]), num_nodes=data.num_nodes or 0, device=device)
    else:
        raise DGLError(f"Expected a Data or a HeteroData, not {type(data).__name__}.")
    skipped = (*_STRUCTURE, *_BATCH) if isinstance(data, Batch) else _STRUCTURE
    for name, store in (
        {None: data.stores[0]} if isinstance(data, Data) else nodes | edges
    ).items():
        for key, value in store.items():
            if key in skipped:
                continue
            if isinstance(value, Tensor) and store.is_node_attr(key):
                g.nodes[name].data[key] = value
            elif isinstance(value, Tensor) and store.is_edge_attr(key) and "index" not in key:
                g.edges[name].data[key] = value
            else:
                rest[key if name is None else (name, key)] = value
    if isinstance(data, Batch):
        _set_batch_sizes(g, {ntype: store.ptr for ntype, store in nodes.items()})
    if rest:
        vars(g)["graph_data"] = rest
    return g


def to_pyg(g: DGLGraph) -> Any:
    """Return a ``Data``, or for a graph with named types a ``HeteroData``, sharing the features.

    ``edge_index`` (2, E) is int64. A batch also gets ``batch`` (N,) and ``ptr`` (B + 1,), and the
    entries of ``graph_data``, as ``from_pyg`` leaves them, become attributes again.
    """
    from torch_geometric.data import Data, HeteroData

    if g.is_block:
        raise DGLError("to_pyg takes no block; see block_to_graph().")
    typed = g.canonical_etypes != [DEFAULT_ETYPE] or not g.is_homogeneous
    data = HeteroData() if typed else Data()
    for ntype, frame in zip(g.ntypes, contents(g).node_frames, strict=True):
        values: dict[str, Any] = {"num_nodes": frame.num_rows}
        if g.batch_size > 1:
            sizes = g.batch_num_nodes(ntype).long()
            values["batch"] = torch.repeat_interleave(sizes)
            values["ptr"] = torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
        _fill(data[ntype] if typed else data, values, frame)
    for etype, relation, frame in zip(
        contents(g).schema.etypes, contents(g).relations, contents(g).edge_frames, strict=True
    ):
        values = {"edge_index": torch.stack(relation.coo()).long()}
        _fill(data[etype] if typed else data, values, frame)
    for key, value in getattr(g, "graph_data", {}).items():
        owner, name = (data[key[0]], key[1]) if isinstance(key, tuple) else (data, key)
        setattr(owner, name, value)
    return data


def _ends(store: Any) -> tuple[Any, Any]:
    if "edge_index" not in store:
        if "adj_t" in store or "adj" in store:
            raise DGLError('The edges must be given as "edge_index", not as a sparse matrix.')
        return [], []
    index = store["edge_index"]
    if index.ndim != 2 or len(index) != 2 or index.layout != torch.strided:
        raise DGLError(f'"edge_index" must be dense and (2, E), but is {tuple(index.shape)}.')
    # PyG's own tensor subclass wraps a plain tensor.
    return tuple(index.as_tensor() if hasattr(index, "as_tensor") else index)


def _set_batch_sizes(g: DGLGraph, starts: dict[str, Tensor]) -> None:
    g.set_batch_num_nodes({ntype: ptr.diff() for ntype, ptr in starts.items()})
    edges = {}
    for etype, relation in zip(contents(g).schema.etypes, contents(g).relations, strict=True):
        stops = starts[etype[0]][1:]
        members = torch.searchsorted(stops, relation.coo()[0].long(), right=True)
        if bool((members.diff() < 0).any()):
            raise DGLError(f"The edges of {etype} are not grouped by the graphs of the batch.")
        edges[etype] = members.bincount(minlength=len(stops))
    g.set_batch_num_edges(edges)


def _fill(store: Any, structure: dict[str, Any], features: Any) -> None:
    for key, value in (*structure.items(), *features.items()):
        if key in store:
            raise DGLError(f"PyG keeps all in one table, where the key {key!r} would stand twice.")
        store[key] = value
