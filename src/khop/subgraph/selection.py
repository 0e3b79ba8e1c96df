"""Read a caller's choice of nodes or edges, and make the graph of such a choice."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from khop import kernels
from khop.core import EID, NID, DGLGraph, Frame, assemble, contents
from khop.core.base import by_type
from khop.core.mutation import take_each
from khop.errors import DGLError
from khop.structure import Relation
from khop.structure.ids import cast, copied


def chosen_nodes(graph: DGLGraph, nodes: Any, name: str = "nodes") -> list[Tensor]:
    """Return checked ids (K,) by type id, from ids, a mask (N,), or a dict of either by type."""
    schema = contents(graph).schema
    known = schema.without_absent(by_type(nodes))
    return _chosen(graph, known, name, contents(graph).node_frames, schema.ntype_id)


def chosen_edges(graph: DGLGraph, edges: Any) -> list[Tensor]:
    """As ``chosen_nodes``, for edges."""
    return _chosen(
        graph, edges, "edges", contents(graph).edge_frames, contents(graph).schema.etype_id
    )


def _chosen(
    graph: DGLGraph, choice: Any, name: str, frames: list[Frame], find_type: Callable[[Any], int]
) -> list[Tensor]:
    chosen: dict[int, Tensor] = {}
    for key, value in by_type(choice).items():
        type_id = find_type(key)
        if type_id in chosen:
            raise DGLError(f'"{name}" names the type {key!r} twice.')
        count = frames[type_id].num_rows
        if isinstance(value, Tensor | np.ndarray) and value.dtype in (torch.bool, bool):
            if value.ndim != 1:
                raise DGLError(f'The mask "{name}" has shape {tuple(value.shape)}, not ({count},).')
            value = torch.as_tensor(value).nonzero()[:, 0].to(graph.device, graph.idtype)
        # Features are gathered later, when the caller may have reused the tensor.
        chosen[type_id] = copied(contents(graph).ids(value, name, count), graph.idtype)
    return [chosen[index] if index in chosen else no_ids(graph) for index in range(len(frames))]


def no_ids(graph: DGLGraph) -> Tensor:
    """Return an empty tensor (0,) of the graph's ids."""
    return torch.empty(0, dtype=graph.idtype, device=graph.device)


def refuse_block(graph: DGLGraph, action: str) -> None:
    """Raise if ``graph`` is a block."""
    if graph.is_block:
        raise DGLError(f"{action} takes no block; see block_to_graph().")


def destination(graph: DGLGraph, choice: Any, output_device: Any) -> Any:
    """Return the device of the result. For a pinned graph, the default is that of the ids."""
    if output_device is None and contents(graph).pinned:
        tensors = (ids for ids in by_type(choice).values() if isinstance(ids, Tensor))
        return next((ids.device for ids in tensors), None)
    return output_device


def compacted(
    graph: DGLGraph, relations: Sequence[Relation], ends: Sequence[tuple[int, int]], first: Any
) -> tuple[list[Tensor], list[Relation]]:
    """Number the nodes of ``graph`` that ``relations`` touch by first appearance.

    ``ends`` holds each relation's node type ids, and ``first`` the ids (K,) of each type to put
    in front. Returns the old ids (U,) of each type, and the relations in the new ones.
    """
    touched: list[list[Tensor]] = [[] for _ in contents(graph).num_nodes]
    for relation, types in zip(relations, ends, strict=True):
        for type_id, ids in zip(types, relation.coo(), strict=True):
            touched[type_id].append(ids)
    numbered = list(map(kernels.relabel_ids, first, touched, contents(graph).num_nodes))
    nodes, new = [old for old, _ in numbered], [iter(arrays) for _, arrays in numbered]
    return nodes, [
        Relation.from_coo(next(new[src]), next(new[dst]), len(nodes[src]), len(nodes[dst]))
        for src, dst in ends
    ]


def part_of(
    graph: DGLGraph,
    nodes: list[Tensor] | None,
    relations: Sequence[Relation],
    eids: Sequence[Tensor],
    store_ids: bool,
) -> DGLGraph:
    """Return the graph of ``relations``, with the features of ``eids`` and ``nodes`` (or all)."""
    if nodes is None:
        node_frames = [frame.clone() for frame in contents(graph).node_frames]
    else:
        node_frames = take_each(contents(graph).node_frames, nodes, NID if store_ids else None)
    edges = [cast(ids, graph.idtype) for ids in eids]
    edge_frames = take_each(contents(graph).edge_frames, edges, EID if store_ids else None)
    num_nodes = [frame.num_rows for frame in node_frames]
    return assemble(
        contents(graph).schema, num_nodes, relations, graph.idtype, node_frames, edge_frames
    )
