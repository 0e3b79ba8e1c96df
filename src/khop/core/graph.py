"""The graph class: its construction, slicing, pickling, and the methods that later layers serve."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any

import torch

from khop.core import pickling
from khop.core.edge_data import common_placement, read_edges
from khop.core.frame import Frame
from khop.core.fronts import LaterModule
from khop.core.interface import BatchSizes, new_contents
from khop.core.placement import PlacementMethods
from khop.core.schema import HOMOGENEOUS, Schema, block_schema, graph_schema
from khop.errors import DGLError, DGLWarning
from khop.structure import Relation
from khop.structure.relation import FORMATS

if TYPE_CHECKING:
    from khop import convert, sampling, transforms
    from khop import subgraph as subgraphs
    from khop.convert import flatten, matrices, shared
    from khop.io import dgl_pickles
    from khop.sparse import adjacency
else:
    convert, sampling = LaterModule("convert"), LaterModule("sampling")
    subgraphs, transforms = LaterModule("subgraph"), LaterModule("transforms")
    flatten, matrices = LaterModule("convert.flatten"), LaterModule("convert.matrices")
    shared, dgl_pickles = LaterModule("convert.shared"), LaterModule("io.dgl_pickles")
    adjacency = LaterModule("sparse.adjacency")

# DGL 0.4's constructor took these. Every graph is now mutable and may have parallel edges.
_OBSOLETE_KEYWORDS = frozenset({"multigraph", "readonly", "sort_csr"})


class DGLGraph(PlacementMethods):
    """A directed multigraph with typed nodes and relations, and features on both.

    Make one with ``graph``, ``heterograph`` or ``create_block``. Calling the class gives an empty
    graph, or one from any edges that ``graph`` takes. It may be subclassed, and attributes that
    are set on a graph survive copies, moves and pickling.

    Example:
        >>> g = khop.DGLGraph()
        >>> g.add_edges([0, 1], [1, 2])
        >>> g.ndata["x"] = torch.ones(3, 4)
        >>> g.num_nodes(), g.in_degrees()
        (3, tensor([0, 1, 1]))
    """

    def __init__(self, data: Any = None, **obsolete: Any) -> None:
        if obsolete.keys() - _OBSOLETE_KEYWORDS:
            raise DGLError(f"DGLGraph takes no {sorted(obsolete.keys() - _OBSOLETE_KEYWORDS)}.")
        if obsolete:
            warnings.warn(f"{sorted(obsolete)} no longer have any effect.", DGLWarning, 2)
        edges = read_edges([] if data is None else data)
        count = max(edges.num_src, edges.num_dst)
        idtype, device = common_placement([edges], None, None)
        relations = [edges.relation(count, count, device)]
        self._contents = new_contents(HOMOGENEOUS, [count], relations, idtype)

    def __repr__(self) -> str:
        if self.is_homogeneous:
            return (
                f"Graph(num_nodes={self.num_nodes()}, num_edges={self.num_edges()},\n"
                f"      ndata_schemes={self.node_attr_schemes()}\n"
                f"      edata_schemes={self.edge_attr_schemes()})"
            )
        nodes = dict(zip(self.ntypes, self._contents.num_nodes, strict=True))
        return f"Graph(num_nodes={nodes},\n      {self._describe_relations()})"

    def _describe_relations(self) -> str:
        etypes = self._contents.schema.etypes
        edges = {etype: self.num_edges(etype) for etype in etypes}
        return f"num_edges={edges},\n      metagraph={[(u, v, name) for u, name, v in etypes]}"

    def __getitem__(self, key: Any) -> DGLGraph:
        """Select relations by name or triple, where ":" matches anything.

        One relation gives a graph that shares this one's features. Several are merged into one
        relation, with the original types and ids under ``NTYPE``, ``NID``, ``ETYPE`` and ``EID``.
        """
        anything = slice(None)
        pattern = key if isinstance(key, tuple) else (anything, key, anything)
        if len(pattern) != 3:
            raise DGLError(f"Select by name or by (source, name, destination), not by {key!r}.")
        matches = [
            index
            for index, etype in enumerate(self._contents.schema.etypes)
            if all(wanted in (anything, part) for wanted, part in zip(pattern, etype, strict=True))
        ]
        if not matches:
            raise DGLError(
                f"No relation matches {key!r}; there are {self._contents.schema.etypes}."
            )
        return slice_of(self, matches[0]) if len(matches) == 1 else self._flatten(matches)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reduce(self, all_formats=False)

    def __setstate__(self, state: Any) -> None:
        # khop's pickles arrive here with only their user's attributes left; DGL's arrive blank.
        attributes = state if "_contents" in vars(self) else self._adopt_dgl_state(state)
        vars(self).update({name: attributes[name] for name in attributes if name != "_contents"})

    _adopt_dgl_state = dgl_pickles.adopt_state
    _flatten = flatten.flatten_relations
    adj_external = matrices.adj_external
    inc = incidence_matrix = matrices.inc
    to_networkx = convert.to_networkx
    shared_memory = shared.to_shared_memory
    adj = adjacency_matrix = adjacency.adj

    subgraph = subgraphs.node_subgraph
    edge_subgraph = subgraphs.edge_subgraph
    in_subgraph = subgraphs.in_subgraph
    out_subgraph = subgraphs.out_subgraph
    khop_in_subgraph = subgraphs.khop_in_subgraph
    khop_out_subgraph = subgraphs.khop_out_subgraph
    node_type_subgraph = subgraphs.node_type_subgraph
    edge_type_subgraph = subgraphs.edge_type_subgraph

    add_self_loop = transforms.add_self_loop
    remove_self_loop = transforms.remove_self_loop
    line_graph = transforms.line_graph
    reorder_graph = transforms.reorder_graph
    reverse = transforms.reverse
    to_simple = transforms.to_simple

    sample_neighbors = sampling.sample_neighbors
    sample_neighbors_biased = sampling.sample_neighbors_biased
    sample_neighbors_fused = sampling.sample_neighbors_fused
    sample_etype_neighbors = sampling.sample_etype_neighbors
    sample_labors = sampling.sample_labors
    select_topk = sampling.select_topk
    global_uniform_negative_sampling = sampling.global_uniform_negative_sampling


class DGLBlock(DGLGraph):
    """One layer of a mini-batch: edges from a set of sources to a separate set of destinations."""

    def __repr__(self) -> str:
        if len(self._contents.num_nodes) == 2 and len(self._contents.relations) == 1:
            sizes = f"num_src_nodes={self.num_src_nodes()}, num_dst_nodes={self.num_dst_nodes()}"
            return f"Block({sizes}, num_edges={self.num_edges()})"
        src = {ntype: self.num_src_nodes(ntype) for ntype in self.srctypes}
        dst = {ntype: self.num_dst_nodes(ntype) for ntype in self.dsttypes}
        return (
            f"Block(num_src_nodes={src},\n      num_dst_nodes={dst},\n"
            f"      {self._describe_relations()})"
        )


def assemble(
    schema: Schema,
    num_nodes: Sequence[int],
    relations: Sequence[Relation],
    idtype: torch.dtype,
    node_frames: Sequence[Frame] | None = None,
    edge_frames: Sequence[Frame] | None = None,
    formats: tuple[str, ...] = FORMATS,
    batch_nodes: BatchSizes = None,
    batch_edges: BatchSizes = None,
) -> DGLGraph:
    """Make a graph or block of parts that are known to agree, as ``Contents`` lists them."""
    graph = object.__new__(DGLBlock if schema.is_block else DGLGraph)
    optional = (node_frames, edge_frames, formats, batch_nodes, batch_edges)
    graph._contents = new_contents(schema, num_nodes, relations, idtype, *optional)
    return graph


def slice_of(graph: DGLGraph, type_id: int) -> DGLGraph:
    """Return one relation as a graph that shares the features of ``graph``."""
    etype, ends = graph._contents.schema.etypes[type_id], graph._contents.schema.ends[type_id]
    node_types = ends[:1] if ends[0] == ends[1] else ends
    if graph.is_block:
        schema = block_schema(etype[:1], etype[2:], [etype])
    else:
        schema = graph_schema(
            [graph._contents.schema.ntypes[index] for index in node_types], [etype]
        )
    return assemble(
        schema,
        [graph._contents.num_nodes[index] for index in node_types],
        [graph._contents.relations[type_id]],
        graph._contents.idtype,
        [graph._contents.node_frames[index] for index in node_types],
        [graph._contents.edge_frames[type_id]],
        graph._contents.formats,
    )


def restore_graph(state: dict[str, Any], subclass: type[DGLGraph] | None = None) -> DGLGraph:
    """Rebuild a pickled graph. Pickles name this function, so it can never move."""
    standard = DGLGraph if state.get("block_split") is None else DGLBlock
    if subclass is not None and not issubclass(subclass, DGLGraph):
        raise DGLError(f"A pickled graph names {subclass!r}, which is not a graph class.")
    graph = object.__new__(subclass or standard)
    pickling.load_state(graph, state)
    return graph


def _reduce(graph: DGLGraph, all_formats: bool = True) -> tuple[Any, ...]:
    subclass = None if type(graph) in (DGLGraph, DGLBlock) else type(graph)
    attributes = {name: value for name, value in vars(graph).items() if name != "_contents"}
    return restore_graph, (pickling.graph_state(graph, all_formats), subclass), attributes or None


# Between processes tensors travel in shared memory, so every built format goes along.
ForkingPickler.register(DGLGraph, _reduce)
ForkingPickler.register(DGLBlock, _reduce)
torch.serialization.add_safe_globals([restore_graph, DGLGraph, DGLBlock])
