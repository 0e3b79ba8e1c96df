"""A partitioned graph that every rank sees whole."""

import copy
import numbers
import os
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Self

from khop.core import DGLGraph, contents
from khop.core.frame import Scheme
from khop.core.interface import ContentsHolder, new_contents, set_contents
from khop.core.names import ALL, CanonicalEtype, Etype, is_all
from khop.distributed import sampling, subgraph
from khop.distributed.context import open_partition
from khop.distributed.job import Job
from khop.distributed.opened import OpenPartition
from khop.distributed.source import RemoteSource
from khop.distributed.tensor import DistTensor, policies_of
from khop.distributed.views import DistData, Spaces
from khop.errors import DGLError
from khop.partition import GraphPartitionBook, PartitionPolicy
from khop.structure import as_ids


class DistGraph(ContentsHolder):
    """A graph that ``partition_graph`` wrote, served by the ranks of a job or by one process.

    All ranks must open it together. After that each reads and samples on its own, in the ids
    that the partition gave. Any number of ranks can serve any number of parts.

    Args:
        graph_name: The name that it was partitioned under.
        gpb: A partition book, which must be this graph's. It is not needed.
        part_config: The JSON file. By default, the graph that is already open under this name,
            or else the file that ``DGL_CONF_PATH`` names.

    Example:
        >>> g = khop.graph(([0, 1, 2, 3], [1, 2, 3, 0]))
        >>> g.ndata["x"] = torch.ones(4, 8)
        >>> folder = getfixture("tmp_path")
        >>> khop.distributed.partition_graph(g, "ring", 2, folder)
        >>> ring = khop.distributed.DistGraph("ring", part_config=folder / "ring.json")
        >>> ring.ndata["x"][[0, 3]].shape, ring.in_degrees()
        (torch.Size([2, 8]), tensor([1, 1, 1, 1]))
    """

    _tensor_class = DistTensor

    def __init__(
        self,
        graph_name: str,
        gpb: GraphPartitionBook | None = None,
        part_config: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(graph_name, str):
            raise DGLError(f'"graph_name" must be a string, not {graph_name!r}.')
        self.graph_name, self._partition = graph_name, open_partition(graph_name, part_config)
        layout = self._partition.layout
        if gpb is not None and getattr(gpb, "_layout", None) != layout:
            raise DGLError(f'"gpb" must be the partition book of {graph_name!r}, not {gpb!r}.')
        self._hold(self._stored(False), self._stored(True))

    @classmethod
    def _alone(cls, graph_name: str, part_config: Any) -> Self:
        """Open all parts in this process, whatever job it belongs to."""
        g = object.__new__(cls)
        g.graph_name = graph_name
        g._partition = OpenPartition(Job(is_alone=True), graph_name, part_config)
        g._hold(g._stored(False), g._stored(True))
        return g

    def _hold(self, node_data: list[DistData], edge_data: list[DistData]) -> None:
        self._node_data, self._edge_data, layout = node_data, edge_data, self._partition.layout
        num_nodes = [nodes.total for nodes in layout.nodes]
        frames = [[data.frame for data in side] for side in (self._node_data, self._edge_data)]
        set_contents(
            self, new_contents(layout.schema, num_nodes, (), torch.int64, frames[0], frames[1])
        )
        self._neighbor_source = RemoteSource(
            self, self._partition, self._node_data, self._edge_data
        )

    def _stored(self, of_edges: bool) -> list[DistData]:
        listed = [DistData(policy) for policy in policies_of(self._partition, of_edges)]
        for data, features in zip(listed, self._partition.stored[of_edges], strict=True):
            for key, feature in features.items():
                data[key] = self._tensor_class._of(feature, data.policy, key)
        return listed

    def __reduce__(self) -> Any:
        raise DGLError("A DistGraph stays in its process: it cannot be pickled.")

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Return another handle on the same edges and rows, with its own tables of features."""
        twin = memo[id(self)] = object.__new__(type(self))
        twin.graph_name, twin._partition = self.graph_name, self._partition
        twin._hold(*([one.clone() for one in side] for side in (self._node_data, self._edge_data)))
        others = {key: value for key, value in vars(self).items() if key not in vars(twin)}
        vars(twin).update(copy.deepcopy(others, memo))
        return twin

    def __repr__(self) -> str:
        return (
            f"DistGraph({self.graph_name!r}, num_nodes={self.num_nodes()}, "
            f"num_edges={self.num_edges()}, num_parts={self._partition.layout.num_parts})"
        )

    def rank(self) -> int:
        """Return this process's rank."""
        return self._partition.job.rank

    def barrier(self) -> None:
        """Wait for all ranks. Raise, naming it, if one has failed or ended instead."""
        self._partition.job.all_gather("barrier()")

    def get_partition_book(self) -> GraphPartitionBook:
        """Return the book, whose ``partid`` is this rank's home part."""
        return self._partition.book

    def get_node_partition_policy(self, ntype: str) -> PartitionPolicy:
        """Return the policy for a ``DistTensor`` with a row for each node of a type."""
        return self.nodes[ntype].data.policy

    def get_edge_partition_policy(self, etype: Etype) -> PartitionPolicy:
        """Return the policy for a ``DistTensor`` with a row for each edge of a relation."""
        return self.edges[etype].data.policy

    @property
    def local_partition(self) -> DGLGraph | None:
        """The home part as ``load_partition`` gives it, or ``None`` if it is not on this host."""
        return self._partition.home_graph

    @property
    def nodes(self) -> Spaces:
        """``g.nodes[ntype].data`` maps names to the ``DistTensor`` features of a node type."""
        return Spaces(self._node_data, contents(self).schema.ntype_id)

    @property
    def edges(self) -> Spaces:
        """``g.edges[etype].data`` maps names to the ``DistTensor`` features of a relation."""
        return Spaces(self._edge_data, contents(self).schema.etype_id)

    @property
    def ndata(self) -> DistData:
        """The features of the only node type."""
        return self.nodes[None].data

    @property
    def edata(self) -> DistData:
        """The features of the only relation."""
        return self.edges[None].data

    def node_attr_schemes(self, ntype: str | None = None) -> dict[str, Scheme]:
        """Return the row shape and dtype of each feature of a node type."""
        return self.nodes[ntype].data.frame.schemes

    def edge_attr_schemes(self, etype: Etype = None) -> dict[str, Scheme]:
        """Return the row shape and dtype of each feature of a relation."""
        return self.edges[etype].data.frame.schemes

    def is_pinned(self) -> bool:
        """Return ``False``."""
        return False

    @property
    def is_homogeneous(self) -> bool:
        """Whether there is one node type and one relation."""
        return self._partition.book.is_homogeneous

    @property
    def ntypes(self) -> list[str]:
        """Node type names by id."""
        return self._partition.book.ntypes

    @property
    def etypes(self) -> list[str]:
        """Relation names by id."""
        return self._partition.book.etypes

    @property
    def canonical_etypes(self) -> list[CanonicalEtype]:
        """Relations by id, as (source type, name, destination type)."""
        return self._partition.book.canonical_etypes

    def to_canonical_etype(self, etype: Etype) -> CanonicalEtype:
        """Return the triple of a relation."""
        return self._partition.book.to_canonical_etype(etype)

    def get_ntype_id(self, ntype: str | None) -> int:
        """Return a node type's position in ``ntypes``."""
        return contents(self).schema.ntype_id(ntype)

    def get_etype_id(self, etype: Etype) -> int:
        """Return a relation's position in ``canonical_etypes``."""
        return contents(self).schema.etype_id(etype)

    def num_nodes(self, ntype: str | None = None) -> int:
        """Count the nodes of one type, or of all."""
        return (
            sum(contents(self).num_nodes)
            if ntype is None
            else self.nodes[ntype].data.frame.num_rows
        )

    def num_edges(self, etype: Etype = None) -> int:
        """Count the edges of one relation, or of all."""
        frames = contents(self).edge_frames if etype is None else [self.edges[etype].data.frame]
        return sum(frame.num_rows for frame in frames)

    number_of_nodes = num_nodes
    number_of_edges = num_edges

    def in_degrees(self, v: Any = ALL, etype: Etype = None) -> Tensor | int:
        """Return the in-degrees (K,) of the nodes ``v`` (K,), or an int for a single int."""
        return self._degrees(v, "v", etype, outgoing=False)

    def out_degrees(self, u: Any = ALL, etype: Etype = None) -> Tensor | int:
        """Return the out-degrees (K,) of the nodes ``u`` (K,), or an int for a single int."""
        return self._degrees(u, "u", etype, outgoing=True)

    def _degrees(self, nodes: Any, name: str, etype: Etype, outgoing: bool) -> Tensor | int:
        feature = self._partition.degrees[contents(self).schema.etype_id(etype)][outgoing]
        degrees = feature.read(None if is_all(nodes) else as_ids(nodes, name, feature.shape[0]))
        return int(degrees) if isinstance(nodes, numbers.Integral) else degrees

    def find_edges(self, edges: Any, etype: Etype = None) -> tuple[Tensor, Tensor]:
        """Return the sources (K,) and destinations (K,) of the edges with these ids (K,)."""
        type_id = contents(self).schema.etype_id(etype)
        eids = as_ids(edges, "edges", contents(self).edge_frames[type_id].num_rows)
        src, dst = self._neighbor_source.ends(type_id, eids)
        return src.long(), dst.long()

    def edge_subgraph(
        self, edges: Any, relabel_nodes: bool = True, store_ids: bool = True
    ) -> DGLGraph:
        """Return the edges with these ids (K,), or a dict of them, as a graph in this process.

        It has every node type, but only the relations that ``edges`` names, and no features.

        Args:
            relabel_nodes: Keep only the nodes that the edges touch.
            store_ids: Store the ids in this graph under ``EID`` and, if relabelled, ``NID``.
        """
        return subgraph.edge_subgraph(self, edges, relabel_nodes, store_ids)

    def sample_neighbors(
        self,
        seed_nodes: Any,
        fanout: Any,
        edge_dir: str = "in",
        prob: str | None = None,
        exclude_edges: Any = None,
        replace: bool = False,
        etype_sorted: bool = True,
        output_device: Any = None,
    ) -> DGLGraph:
        """Call ``sample_neighbors`` on this graph. ``etype_sorted`` is a hint without effect."""
        options = (edge_dir, prob, exclude_edges, replace)
        return sampling.sample_neighbors(self, seed_nodes, fanout, *options).to(output_device)
