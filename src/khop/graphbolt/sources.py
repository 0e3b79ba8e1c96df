"""GraphBolt's graphs as sources for the sampling engine, and its results as subgraphs."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from khop import rng
from khop.core.column import deferred
from khop.core.schema import HOMOGENEOUS, Schema, graph_schema
from khop.graphbolt.errors import CheckError
from khop.graphbolt.matrix import CheckedArrays
from khop.graphbolt.names import ORIGINAL_EDGE_ID, etype_str_to_tuple
from khop.graphbolt.picking import Attributes, pick_hop
from khop.graphbolt.records import first_tensor, moved
from khop.graphbolt.subgraph import SampledSubgraph, SampledSubgraphImpl
from khop.graphbolt.topology import in_id_order
from khop.graphbolt.zero_copy import seen_from
from khop.sampling.arguments import as_fanout, listed_times
from khop.sampling.hops import Excluded, Layer
from khop.sampling.request import Hop, Picks, Seeds
from khop.sampling.source import no_picks
from khop.sampling.temporal import TensorTimes
from khop.structure import as_ids
from khop.structure.ids import cast, copied, index_dtype, vouched

if TYPE_CHECKING:
    from khop.graphbolt.graph import FusedCSCSamplingGraph

_NO_BOUND = 2**63 - 1


class GraphSource:
    """Converts between the engine's lists by type id and GraphBolt's tensors or dicts.

    Attributes:
        relation_keys: Each relation's name as users write it, or ``None`` without types.
        dtypes: Those in which users get a matrix's ``indptr`` and ``indices``.
    """

    schema: Schema
    num_nodes: Sequence[int]
    relation_keys: list[str] | None
    dtypes: tuple[torch.dtype, torch.dtype]

    def pick_hop(self, seeds: Seeds, hop: Hop, excluded: Excluded = ()) -> list[Picks]:
        """Return each relation's edges, with the edge ids that users get."""
        raise NotImplementedError

    def fanouts(self, given: Any) -> list[int]:
        """Return a caller's one fanout for all relations together, or one for each."""
        listed = given.tolist() if hasattr(given, "tolist") else given
        listed = listed if isinstance(listed, list | tuple) else [listed]
        if len(listed) not in (1, count := len(self.schema.etypes)):
            raise CheckError(f'"fanouts" needs one number or {count}, one a relation: {listed}.')
        return [as_fanout(fanout, "fanouts") for fanout in listed]

    def nodes(self, given: Any) -> list[Tensor]:
        """Return a copy of the checked ids (R,) of each node type, in their own dtype."""
        typed = self._by_type_id(given, "seeds")
        checked = {at: as_ids(ids, "seeds", self.num_nodes[at]) for at, ids in typed.items()}
        nothing = next(iter(checked.values()), torch.empty(0, dtype=self.dtypes[1]))[:0]
        return [
            copied(checked[at], checked[at].dtype) if at in checked else nothing
            for at in range(len(self.num_nodes))
        ]

    def timed(self, nodes: list[Tensor], times: Any, windows: Any) -> Seeds:
        """Return ``nodes`` as seeds with a caller's ``times`` (R,) and perhaps ``windows`` (R,)."""
        if first_tensor(times) is None:
            raise CheckError('Temporal sampling needs a "timestamp" tensor for the seeds.')

        def listed(values: Any, name: str) -> list[Tensor]:
            typed = self._by_type_id(values, name)
            shapes = [tuple(getattr(typed.get(at), "shape", [0])) for at in range(len(nodes))]
            if shapes != [ids.shape for ids in nodes]:
                raise CheckError(f'"{name}" needs one number for each seed, not shapes {shapes}.')
            return listed_times(nodes, typed, int, nodes[0].device)

        spans = None if windows is None else listed(windows, "seeds_pre_time_window")
        return Seeds(nodes, listed(times, "timestamp"), spans)

    def _by_type_id(self, values: Any, name: str) -> dict[int, Any]:
        ntypes = self.schema.ntypes
        if not isinstance(values, Mapping):
            if len(ntypes) > 1:
                raise CheckError(f'"{name}" must be a dict, by the node types {ntypes}.')
            return {0: values}
        if self.relation_keys is None:
            raise CheckError(f'"{name}" must be a tensor, since the graph has no types.')
        if unknown := [ntype for ntype in values if ntype not in ntypes]:
            raise CheckError(f'"{name}" names {unknown}, but the node types are {ntypes}.')
        return {ntypes.index(ntype): own for ntype, own in values.items()}

    def widened(self, nodes: list[Tensor]) -> list[Tensor]:
        """Return each type's ``nodes`` in a dtype that also holds the neighbours of that type."""
        sources = {src for src, _ in self.schema.ends} if self.dtypes[1] == torch.int64 else ()
        return [ids.long() if ntype in sources else ids for ntype, ids in enumerate(nodes)]

    def by_node_type(self, values: Sequence[Tensor] | None) -> Any:
        """Return what is listed by node type as users get it."""
        if values is None or self.relation_keys is None:
            return values and values[0]
        return dict(zip(self.schema.ntypes, values, strict=True))

    def _by_relation(self, values: list[Any]) -> Any:
        keys = self.relation_keys
        return values[0] if keys is None else dict(zip(keys, values, strict=True))

    def subgraph(self, picks: Sequence[Picks], num_rows: Sequence[int]) -> SampledSubgraphImpl:
        """Return the subgraph of ``picks``, whose neighbours are below their type's count."""
        matrices = []
        for picked, (src, _) in zip(picks, self.schema.ends, strict=True):
            indptr, indices = picked.indptr, picked.neighbors
            # As a block stores them, so that the training loop's thread has nothing to convert.
            dtype = index_dtype(num_rows[src], indptr.shape[0] - 1, indices.shape[0])
            arrays = cast(indptr, dtype), cast(indices, dtype)
            matrices.append(CheckedArrays(*arrays, num_rows[src], self.dtypes).matrix())
        eids = [picked.eids for picked in picks]
        known = None if any(ids is None for ids in eids) else self._by_relation(eids)
        return SampledSubgraphImpl(self._by_relation(matrices), original_edge_ids=known)

    def layer(self, layer: Layer) -> SampledSubgraphImpl:
        """Return a layer of a sample as a subgraph with the ids of its rows and columns."""
        subgraph = self.subgraph(layer.picks, [ids.shape[0] for ids in layer.reached.nodes])
        subgraph.original_column_node_ids = self.by_node_type(layer.seeds.nodes)
        subgraph.original_row_node_ids = self.by_node_type(layer.reached.nodes)
        return subgraph


class FusedSource(GraphSource):
    """A fused ``graph``, as the device of ``seeds`` sees it, with the attributes named here."""

    def __init__(
        self,
        graph: "FusedCSCSamplingGraph",
        seeds: Any,
        weight: str | None = None,
        edge_time: str | None = None,
        node_time: str | None = None,
    ) -> None:
        topology, originals = graph._topology(), None
        weights = {weight: graph._scalars("edge", weight)} if weight else {}
        if ORIGINAL_EDGE_ID in (graph.edge_attributes or ()):
            originals = graph._scalars("edge", ORIGINAL_EDGE_ID)
        times = [
            None if name is None else TensorTimes(name, graph._attribute(domain, name))
            for domain, name in (("edge", edge_time), ("node", node_time))
        ]
        if not any(times):
            seen = seen_from(seeds, graph.indices, topology, weights, originals)
            topology, weights, originals = seen
        self._topology, self._originals, self._read = (
            topology,
            originals,
            Attributes(weights, *times),
        )
        self.schema, self.num_nodes = topology.schema, topology.num_nodes
        self.relation_keys = topology.relation_keys
        self.dtypes = (topology.offset_type, topology.idtype)

    def pick_hop(self, seeds: Seeds, hop: Hop, excluded: Excluded = ()) -> list[Picks]:
        """Pick as the graph's public methods do when they are called under ``hop.key``."""
        return self.pick(seeds, hop._replace(key=rng.derive_key(hop.key, 0)))

    def pick(self, seeds: Seeds, hop: Hop) -> list[Picks]:
        """Return each relation's edges, on the device of the seeds."""
        topology, device = self._topology, seeds.nodes[0].device
        if device != topology.device:
            seeds = moved(seeds, topology.device)
        hop = hop._replace(weight=next(iter(self._read.weights), None))
        picks = [
            Picks(picked.indptr, picked.neighbors, self._reported_ids(picked))
            for picked in pick_hop(topology, self._read, seeds, hop)
        ]
        return picks if device == topology.device else moved(picks, device)

    def _reported_ids(self, picks: Picks) -> Any:
        if self._originals is None:
            return deferred(picks.eids, dtype=self.dtypes[0])
        return deferred(self._originals, vouched(picks.edge_ids(), len(self._originals)))


class MethodSource(GraphSource):
    """A user's ``graph`` with a sampling method of its own, whose results are checked.

    Args:
        call: Calls that method, given the hop and the seeds, times and windows as users get them.
    """

    def __init__(self, graph: Any, call: Callable[..., SampledSubgraph]) -> None:
        self._call, self.schema, self.relation_keys = call, HOMOGENEOUS, None
        if getattr(graph, "edge_type_to_id", None) and graph.node_type_to_id:
            self.relation_keys = in_id_order(graph.edge_type_to_id, "edge_type_to_id")
            ntypes = in_id_order(graph.node_type_to_id, "node_type_to_id")
            self.schema = graph_schema(ntypes, map(etype_str_to_tuple, self.relation_keys))
        self.num_nodes = [_NO_BOUND] * len(self.schema.ntypes)
        self.dtypes = (torch.int64, getattr(getattr(graph, "indices", None), "dtype", torch.int64))

    def pick_hop(self, seeds: Seeds, hop: Hop, excluded: Excluded = ()) -> list[Picks]:
        """Return each relation's edges, as the graph's method picks them."""
        with rng.keyed(hop.key):
            picked = self._call(hop, *map(self.by_node_type, seeds[:3]))
        matrices, eids, picks = picked.sampled_csc, picked._edge_columns(), []
        if isinstance(matrices, Mapping) != (self.relation_keys is not None):
            raise CheckError("The sampled matrices must be a dict exactly if the graph has types.")
        if self.relation_keys is None:
            matrices, eids = {None: matrices}, {None: eids}
        keys: Sequence[str | None] = self.relation_keys or (None,)
        for key, (_, dst) in zip(keys, self.schema.ends, strict=True):
            if key not in matrices:
                picks.append(no_picks(seeds.nodes[dst]))
                continue
            indptr, indices, _, self.dtypes = matrices[key]._checked()
            if len(indptr) - 1 != (count := len(seeds.nodes[dst])):
                raise CheckError(f"{key!r} has {len(indptr) - 1} columns for {count} nodes.")
            picks.append(Picks(indptr, indices, (eids or {}).get(key)))  # type: ignore[arg-type]
        return picks
