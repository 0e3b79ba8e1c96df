"""``g._graph``: a graph's structure alone, whose types have numbers and no names."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import khop
from khop import DGLError, DGLGraph
from khop.core import Frame, assemble, contents
from khop.core.frame import checked_frame
from khop.core.interface import Contents, new_contents, set_contents
from khop.core.schema import Schema, block_schema, graph_schema
from khop.io.dgl_pickles import Record


class Metagraph:
    """The graph of types: a node for each node type, and an edge for each relation."""

    def __init__(self, count: int, ends: Sequence[tuple[int, int]]) -> None:
        self.count, self.ends = count, ends

    def find_edge(self, etype: int) -> tuple[int, int]:
        """Return the ids of a relation's source type and destination type."""
        return self.ends[etype]

    def num_nodes(self) -> int:
        """Count the node types."""
        return self.count

    def num_edges(self) -> int:
        """Count the relations."""
        return len(self.ends)

    number_of_nodes, number_of_edges = num_nodes, num_edges


class Subgraph(NamedTuple):
    """A part of a structure, with the parent's ids (K,) for each of its types."""

    graph: "HeteroGraphIndex"
    induced_nodes: list[Tensor]
    induced_edges: list[Tensor]


def _by_relation(name: str, **options: Any) -> Callable[..., Any]:
    def method(self: "HeteroGraphIndex", etype: int, *args: Any) -> Any:
        return getattr(self.bare, name)(*args, etype=str(int(etype)), **options)

    method.__doc__ = f"Call the graph's ``{name}`` on the relation with the id ``etype``."
    return method


# DGL's pickles name this class too, and for them it is an inert record.
class HeteroGraphIndex(Record):
    """A structure that never changes. Its methods take a type's id first.

    Attributes:
        bare: A graph without features, in which each type is named by its id.
    """

    def __init__(self, graph: DGLGraph | None = None) -> None:
        if graph is not None:
            parts = contents(graph)
            ntypes = [str(index) for index in range(len(parts.num_nodes))]
            schema = _named(parts.schema.ends, ntypes, list(map(str, range(len(parts.relations)))))
            self.bare = assemble(
                schema, parts.num_nodes, parts.relations, parts.idtype, formats=parts.formats
            )
            self.metagraph = Metagraph(len(ntypes), schema.ends)

    def __reduce__(self) -> tuple[Any, ...]:
        return HeteroGraphIndex, (self.bare,)

    @property
    def dtype(self) -> str:
        """The name of the id type: "int32" or "int64"."""
        return str(self.bare.idtype).removeprefix("torch.")

    @property
    def ctx(self) -> torch.device:
        """The device."""
        return self.bare.device

    def number_of_ntypes(self) -> int:
        """Count the node types."""
        return self.metagraph.num_nodes()

    def number_of_etypes(self) -> int:
        """Count the relations."""
        return self.metagraph.num_edges()

    def num_nodes(self, ntype: int) -> int:
        """Count the nodes of one type."""
        return self.bare.num_nodes(str(int(ntype)))

    num_edges = number_of_edges = _by_relation("num_edges")
    number_of_nodes = num_nodes
    has_edges_between = _by_relation("has_edges_between")
    predecessors, successors = _by_relation("predecessors"), _by_relation("successors")
    in_degrees, out_degrees = _by_relation("in_degrees"), _by_relation("out_degrees")
    in_edges = _by_relation("in_edges", form="all")
    out_edges = _by_relation("out_edges", form="all")
    edge_ids_one = _by_relation("edge_ids")
    edge_ids_all = _by_relation("edge_ids", return_uv=True)

    def is_multigraph(self) -> bool:
        """Say whether some relation has parallel edges."""
        return self.bare.is_multigraph

    def edges(self, etype: int, order: str | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Return a relation's sources (E,), destinations (E,) and edge ids (E,)."""
        return self.bare.all_edges("all", order, str(int(etype)))

    def find_edges(self, etype: int, eid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the sources (K,), destinations (K,) and ids of the edges ``eid`` (K,)."""
        return *self.bare.find_edges(eid, str(int(etype))), eid

    def adjacency_matrix_tensors(self, etype: int, transpose: bool, fmt: str) -> tuple[Any, ...]:
        """Return the numbers of rows and columns, and then ``adj_tensors`` for "coo" or "csr"."""
        if fmt not in ("coo", "csr"):
            raise DGLError(f'"fmt" must be "coo" or "csr", not {fmt!r}.')
        one = (self.reverse() if transpose else self).bare[str(int(etype))]
        return one.num_src_nodes(), one.num_dst_nodes(), *one.adj_tensors(fmt)

    def get_relation_graph(self, etype: int) -> "HeteroGraphIndex":
        """Return the structure of one relation."""
        return HeteroGraphIndex(self.bare[str(int(etype))])

    def reverse(self) -> "HeteroGraphIndex":
        """Return the structure with every edge turned around."""
        return HeteroGraphIndex(self.bare.reverse())

    def node_subgraph(self, induced_nodes: Sequence[Tensor]) -> Subgraph:
        """Return the part among the nodes (K,) that are listed for each type."""
        return _part(self.bare.subgraph(dict(zip(self.bare.ntypes, induced_nodes, strict=True))))

    def edge_subgraph(self, induced_edges: Sequence[Tensor], preserve_nodes: bool) -> Subgraph:
        """Return the part of the edges (K,) that are listed for each relation."""
        edges = dict(zip(self.bare.etypes, induced_edges, strict=True))
        return _part(self.bare.edge_subgraph(edges, relabel_nodes=not preserve_nodes))


def _part(g: DGLGraph) -> Subgraph:
    nodes = [g.nodes[ntype].data.get(khop.NID, g.nodes(ntype)) for ntype in g.ntypes]
    edges = [frame[khop.EID] for frame in contents(g).edge_frames]
    return Subgraph(HeteroGraphIndex(g), nodes, edges)


# Programs use an index as the key of a cache, so a graph keeps its own while its edges stay.
_INDICES: weakref.WeakKeyDictionary[DGLGraph, HeteroGraphIndex] = weakref.WeakKeyDictionary()


def index_of(g: DGLGraph) -> HeteroGraphIndex:
    """Return the structure that a graph has just now."""
    if g not in _INDICES or _structure(contents(_INDICES[g].bare)) != _structure(contents(g)):
        _INDICES[g] = HeteroGraphIndex(g)
    return _INDICES[g]


def _structure(parts: Contents) -> tuple[Any, ...]:
    return parts.relations, parts.num_nodes, parts.idtype, parts.formats


def fill(g: DGLGraph, index: Any, ntypes: Any, etypes: Any, nodes: Any, edges: Any) -> None:
    """Make ``g`` of an index, the names of its types, and a frame or ``None`` for each type.

    A tuple ``ntypes`` holds the source types and the destination types of a block.
    """
    if not isinstance(index, HeteroGraphIndex):
        raise DGLError(f"Expected the _graph of a graph, not a {type(index).__name__}.")
    parts, is_split = contents(index.bare), isinstance(ntypes, tuple)
    names = [*ntypes[0], *ntypes[1]] if is_split else list(ntypes)
    if (len(names), len(etypes)) != (len(parts.num_nodes), len(parts.relations)):
        raise DGLError(
            f"The structure has {len(parts.num_nodes)} node types and {len(parts.relations)} "
            f"relations, but the names are {ntypes} and {etypes}."
        )
    schema = _named(parts.schema.ends, names, etypes, len(ntypes[0]) if is_split else None)
    frames = (
        _frames(nodes, parts.num_nodes),
        _frames(edges, [relation.num_edges for relation in parts.relations]),
    )
    structure = schema, parts.num_nodes, parts.relations, parts.idtype
    set_contents(g, new_contents(*structure, *frames, parts.formats))


def _named(
    ends: tuple[tuple[int, int], ...], ntypes: list[str], names: Any, split: int | None = None
) -> Schema:
    etypes = [(ntypes[u], name, ntypes[v]) for name, (u, v) in zip(names, ends, strict=True)]
    if split is None and (schema := graph_schema(ntypes, etypes)).ends == ends:
        return schema
    # A name that stands at both ends can only be that of a block, whose sides are equally long.
    split = len(ntypes) // 2 if split is None else split
    if all(u < split <= v for u, v in ends):
        schema = block_schema(ntypes[:split], ntypes[split:], etypes)
        if schema.ends == ends:
            return schema
    raise DGLError(f"The node types {ntypes} do not fit relations between the types {ends}.")


def _frames(given: Sequence[Frame | None] | None, counts: Sequence[int]) -> list[Frame]:
    given = [None] * len(counts) if given is None else given
    if len(given) != len(counts):
        raise DGLError(f"There are {len(counts)} types, but {len(given)} frames.")
    return [
        frame
        if frame is not None and frame.num_rows == count
        else checked_frame(count, {} if frame is None else frame)
        for frame, count in zip(given, counts, strict=True)
    ]


def create_unitgraph_from_coo(
    num_ntypes: int,
    num_src: int,
    num_dst: int,
    row: Tensor,
    col: Tensor,
    formats: str | list[str],
    row_sorted: bool = False,
    col_sorted: bool = False,
) -> HeteroGraphIndex:
    """Return the structure of the edges from ``row`` (E,) to ``col`` (E,), over 1 or 2 node types.

    ``row_sorted`` and ``col_sorted`` are tuning hints without effect.
    """
    if num_ntypes not in (1, 2) or (num_ntypes == 1 and num_src != num_dst):
        raise DGLError(f"{num_ntypes} node type(s) cannot have {num_src} and {num_dst} nodes.")
    target = "v" if num_ntypes == 2 else "u"
    g = khop.heterograph({("u", "e", target): (row, col)}, {"u": num_src, target: num_dst})
    return HeteroGraphIndex(g.formats(formats))
