"""Make a fused graph of separate relations, and read one that was saved."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from khop import kernels
from khop.core import EID, ETYPE, NID, NTYPE, DGLGraph, contents
from khop.core.schema import Schema
from khop.errors import DGLError
from khop.graphbolt.data_files import load_torch_file
from khop.graphbolt.graph import FusedCSCSamplingGraph
from khop.graphbolt.names import ORIGINAL_EDGE_ID, etype_tuple_to_str
from khop.io.files import PathLike
from khop.runtime.limits import require_memory
from khop.storage import take_rows
from khop.structure.ids import cast, index_dtype


def fuse(
    schema: Schema,
    num_nodes: Sequence[int],
    edges: Sequence[Sequence[Tensor]],
    attributes: Mapping[str, Mapping[str, Sequence[Tensor]]],
    typed: bool,
    with_edge_ids: bool,
    idtype: torch.dtype | None,
) -> FusedCSCSamplingGraph:
    """Join each relation's checked sources (E,) and destinations (E,) into one graph.

    Args:
        attributes: Under "node" and "edge", by name, the rows of each type.
        idtype: The dtype of the ids, or ``None`` for the narrowest.
    """
    offsets, sizes = [0, *itertools.accumulate(num_nodes)], [len(src) for src, _ in edges]
    require_memory(8 * offsets[-1], "nodes", offsets[-1])
    inner = index_dtype(offsets[-1], sum(sizes))
    sources, targets = (
        _joined(
            [
                cast(e[side], inner) + offsets[ends[side]]
                for e, ends in zip(edges, schema.ends, strict=True)
            ]
        )
        for side in (0, 1)
    )
    indptr, indices, order = kernels.compress_edges(targets, sources, offsets[-1])
    del sources, targets
    node_type = torch.promote_types(idtype or torch.int32, index_dtype(offsets[-1]))
    edge_type = torch.promote_types(idtype or torch.int32, index_dtype(sum(sizes)))

    def in_csc_order(parts: Sequence[Tensor]) -> Tensor:
        return _joined(parts) if order is None else take_rows(_joined(parts), order)

    for name, parts in itertools.chain(*(table.items() for table in attributes.values())):
        if len(kinds := {(tuple(part.shape[1:]), part.dtype) for part in parts}) > 1:
            raise DGLError(f"The attribute {name!r} must be alike for all types, but is {kinds}.")
    of_edges = {name: in_csc_order(parts) for name, parts in attributes["edge"].items()}
    if with_edge_ids:
        ranges = [torch.arange(size, dtype=edge_type, device=indices.device) for size in sizes]
        of_edges[ORIGINAL_EDGE_ID] = in_csc_order(ranges)
    types: list[Any] = [None] * 4
    if typed:
        label = idtype or (torch.uint8 if len(sizes) <= 256 else torch.int32)
        types = [
            indices.new_tensor(offsets, dtype=node_type),
            in_csc_order([indices.new_full((n,), at, dtype=label) for at, n in enumerate(sizes)]),
            {ntype: number for number, ntype in enumerate(schema.ntypes)},
            {etype_tuple_to_str(etype): number for number, etype in enumerate(schema.etypes)},
        ]
    of_nodes = {name: _joined(parts) for name, parts in attributes["node"].items()}
    rest: list[Any] = [*types, of_nodes, of_edges]
    return FusedCSCSamplingGraph(cast(indptr, edge_type), cast(indices, node_type), *rest)


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


def from_dglgraph(
    DGLGraphInstance: DGLGraph, is_homogeneous: bool = False, include_original_edge_id: bool = False
) -> FusedCSCSamplingGraph:
    """Return a graph as a fused one. The features that all its types have become attributes.

    Args:
        is_homogeneous: Leave out the types, so that seeds and results are tensors and not dicts.
        include_original_edge_id: Let sampled edges report their ids, not their CSC positions.

    Example:
        >>> g = khop.graph(([0, 1, 2], [2, 2, 0]))
        >>> khop.graphbolt.from_dglgraph(g, is_homogeneous=True).indices
        tensor([2, 0, 1])
    """
    g = DGLGraphInstance
    if g.is_block or not contents(g).relations:
        raise DGLError("A fused graph is made of a graph with a relation, and not of a block.")
    attributes = {
        domain: {
            name: [frame[name] for frame in frames]
            for name in frames[0]
            if name not in (NID, NTYPE, EID, ETYPE) and all(name in frame for frame in frames)
        }
        for domain, frames in (("node", contents(g).node_frames), ("edge", contents(g).edge_frames))
    }
    edges = [relation.coo() for relation in contents(g).relations]
    options = (not is_homogeneous, include_original_edge_id, g.idtype)
    return fuse(contents(g).schema, contents(g).num_nodes, edges, attributes, *options)


def load_graph(path: PathLike, in_memory: bool = True) -> FusedCSCSamplingGraph:
    """Read a graph that khop or DGL has written with ``torch.save``."""
    saved = load_torch_file(path, in_memory)
    if isinstance(saved, FusedCSCSamplingGraph):
        return saved
    try:
        state = saved.state["_c_csc_graph"].state[0]
        arrays = state["independent_tensors"]
        ntypes, etypes = (
            {name: int(number) for name, number in state.get(key, {}).items()} or None
            for key in ("node_type_to_id", "edge_type_to_id")
        )
        types = (arrays.get("node_type_offset"), arrays.get("type_per_edge"), ntypes, etypes)
        attributes = (state.get("node_attributes"), state.get("edge_attributes"))
        return FusedCSCSamplingGraph(arrays["indptr"], arrays["indices"], *types, *attributes)
    except (AttributeError, LookupError, TypeError, RuntimeError):
        raise DGLError(f"{path} does not hold a FusedCSCSamplingGraph.") from None
