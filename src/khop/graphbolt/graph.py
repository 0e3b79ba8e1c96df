"""The graph that GraphBolt samples from."""

import threading
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
from typing_extensions import Self

from khop import rng
from khop.convert import shared
from khop.errors import DGLError
from khop.graphbolt.errors import AbsentError, CheckError
from khop.graphbolt.names import etype_str_to_tuple
from khop.graphbolt.records import Ready, describe, first_tensor, moved
from khop.graphbolt.sources import FusedSource
from khop.graphbolt.subgraph import SampledSubgraphImpl
from khop.graphbolt.topology import Topology, check_type_names
from khop.runtime.versions import versions
from khop.sampling.labor import given_variates
from khop.sampling.negative import uniform_ids
from khop.sampling.request import ALL_EDGES, Hop, Seeds, Variates
from khop.sampling.weights import as_scalars
from khop.storage.pinning import Pin
from khop.structure import as_ids
from khop.structure.checked import as_count

_VERSION = 1
STRUCTURE = (
    "csc_indptr",
    "indices",
    "node_type_offset",
    "type_per_edge",
    "node_type_to_id",
    "edge_type_to_id",
)
FIELDS = (*STRUCTURE, "node_attributes", "edge_attributes")
_checking = threading.Lock()


class SamplingGraph:
    """What samplers need of a graph. Subclasses also give the ``sample_*`` methods they support."""

    @property
    def num_nodes(self) -> Any:
        """The number of nodes, or a dict of them by type."""
        raise NotImplementedError

    @property
    def num_edges(self) -> Any:
        """The number of edges, or a dict of them by relation."""
        raise NotImplementedError

    def copy_to_shared_memory(self, shared_memory_name: str) -> "SamplingGraph":
        """Return a copy that other processes can open by name."""
        raise NotImplementedError

    def to(self, device: Any) -> "SamplingGraph":
        """Return the graph on ``device``."""
        raise NotImplementedError


class FusedCSCSamplingGraph(SamplingGraph):
    """A graph of all its types in one CSC matrix. Its tensors are shared, not copied.

    They are checked when the graph is first sampled, and again after any of them has changed.
    Seeds are ids (R,), or a dict of them by node type. A result has a column for each seed, and is
    a dict by relation if the graph has types.

    Args:
        csc_indptr: Offsets (N + 1,): node v's in-edges are ``csc_indptr[v]:csc_indptr[v + 1]``.
        indices: The source (E,) of each edge. Nodes are numbered through, type after type.
        node_type_offset: The first node (T + 1,) of each type, and then N.
        type_per_edge: The relation's id (E,) of each edge.
        node_type_to_id: The id of each node type.
        edge_type_to_id: The id of each "source:name:destination".
        node_attributes: Tensors (N, ...) that samplers may read.
        edge_attributes: Tensors (E, ...), in the order of ``indices``. Sampled edges report their
            ``ORIGINAL_EDGE_ID`` if there is one, and otherwise their position.

    Example:
        >>> indptr, indices = torch.tensor([0, 2, 2, 3]), torch.tensor([1, 2, 0])
        >>> graph = khop.graphbolt.fused_csc_sampling_graph(indptr, indices)
        >>> graph.sample_neighbors(torch.tensor([2, 0]), [5]).sampled_csc.indices
        tensor([0, 1, 2])
    """

    thread_safe = True

    def __init__(
        self,
        csc_indptr: Tensor,
        indices: Tensor,
        node_type_offset: Tensor | None = None,
        type_per_edge: Tensor | None = None,
        node_type_to_id: dict[str, int] | None = None,
        edge_type_to_id: dict[str, int] | None = None,
        node_attributes: dict[str, Tensor] | None = None,
        edge_attributes: dict[str, Tensor] | None = None,
    ) -> None:
        check_type_names(node_type_to_id, edge_type_to_id, node_type_offset)
        if not all(isinstance(part, Tensor) and part.ndim == 1 for part in (csc_indptr, indices)):
            raise CheckError('"csc_indptr" and "indices" must be one-dimensional tensors.')
        self.csc_indptr, self.indices = csc_indptr, indices
        self.node_type_offset, self.type_per_edge = node_type_offset, type_per_edge
        self.node_type_to_id, self.edge_type_to_id = node_type_to_id, edge_type_to_id
        self.node_attributes = None if node_attributes is None else dict(node_attributes)
        self.edge_attributes = None if edge_attributes is None else dict(edge_attributes)
        self._checked: tuple[Any, list[Any], Topology] | None = None
        for domain, table in (("node", node_attributes), ("edge", edge_attributes)):
            for name, values in (table or {}).items():
                self._check_rows(domain, name, values)

    def _topology(self) -> Topology:
        """Return the checked structure, checking again if a field was replaced or written to."""
        fields = [getattr(self, name) for name in STRUCTURE]
        with _checking:
            if self._checked is None or self._checked[0] != versions(fields):
                # The fields are kept, so that no later object can take over one's identity.
                self._checked = (versions(fields), fields, Topology(self))
            return self._checked[2]

    @property
    def total_num_nodes(self) -> int:
        """The number of nodes of all types."""
        return len(self.csc_indptr) - 1

    @property
    def total_num_edges(self) -> int:
        """The number of edges of all relations."""
        return len(self.indices)

    @property
    def num_nodes(self) -> Any:
        """The number of nodes, or a dict of them by type."""
        if self.node_type_offset is None or self.node_type_to_id is None:
            return self.total_num_nodes
        counts = self.node_type_offset.diff().tolist()
        return {ntype: counts[number] for ntype, number in self.node_type_to_id.items()}

    @property
    def num_edges(self) -> Any:
        """The number of edges, or a dict of them by relation."""
        if self.type_per_edge is None or self.edge_type_to_id is None:
            return self.total_num_edges
        counts = self.type_per_edge.bincount().tolist() if len(self.type_per_edge) else []
        return {key: sum(counts[at : at + 1]) for key, at in self.edge_type_to_id.items()}

    def node_attribute(self, name: str | None) -> Tensor | None:
        """Return the node attribute (N, ...) of this name; for no name, ``None``."""
        return _looked_up(self.node_attributes, "Node", name)

    def edge_attribute(self, name: str | None) -> Tensor | None:
        """Return the edge attribute (E, ...) of this name; for no name, ``None``."""
        return _looked_up(self.edge_attributes, "Edge", name)

    def add_node_attribute(self, name: str, tensor: Tensor) -> None:
        """Set a node attribute (N, ...)."""
        self._check_rows("node", name, tensor)
        self.node_attributes = {**(self.node_attributes or {}), name: tensor}

    def add_edge_attribute(self, name: str, tensor: Tensor) -> None:
        """Set an edge attribute (E, ...), in the order of ``indices``."""
        self._check_rows("edge", name, tensor)
        self.edge_attributes = {**(self.edge_attributes or {}), name: tensor}

    def _check_rows(self, domain: str, name: str, values: Any) -> None:
        count = self.total_num_nodes if domain == "node" else self.total_num_edges
        if not isinstance(values, Tensor) or values.shape[:1] != (count,):
            found = tuple(values.shape) if isinstance(values, Tensor) else type(values)
            raise DGLError(f"The {domain} attribute {name!r} needs {count} rows, but is {found}.")

    def _fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in FIELDS}

    def to(self, device: Any) -> Self:
        """Return a graph whose tensors are on ``device``, or in "pinned" memory."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), **moved(self._fields(), device))
        if other.indices is self.indices:
            vars(other).update({name: getattr(self, name) for name in STRUCTURE[-2:]})
        else:
            other._checked = None
        return other

    def pin_memory_(self) -> Self:
        """Pin the tensors where they are, so that a GPU samples in place; return self."""
        self._pins = [Pin(x) for x in tree_leaves(self._fields()) if isinstance(x, Tensor)]
        return self

    def __repr__(self) -> str:
        return describe(self, {k: v for k, v in self._fields().items() if v is not None})

    def in_subgraph(self, nodes: Any) -> SampledSubgraphImpl:
        """Return all the in-edges of ``nodes`` (R,)."""
        return self._sample(nodes, ALL_EDGES)

    def sample_neighbors(
        self,
        seeds: Any,
        fanouts: Any,
        replace: bool = False,
        probs_name: str | None = None,
        returning_indices_and_original_edge_ids_are_optional: bool = False,
        async_op: bool = False,
    ) -> Any:
        """Pick in-edges for each of ``seeds`` (R,).

        Args:
            fanouts: One number for all of a seed's edges together, or one for each relation, by
                id; -1 takes all.
            replace: Pick with replacement.
            probs_name: An edge attribute (E,) of weights or a mask. Weight 0 is never picked.
            returning_indices_and_original_edge_ids_are_optional: A hint without effect.
            async_op: Return an object whose ``wait()`` gives the subgraph.
        """
        subgraph = self._sample(seeds, fanouts, replace, probs_name)
        return Ready(subgraph) if async_op else subgraph

    def sample_layer_neighbors(
        self,
        seeds: Any,
        fanouts: Any,
        replace: bool = False,
        probs_name: str | None = None,
        returning_indices_and_original_edge_ids_are_optional: bool = False,
        random_seed: Any = None,
        seed2_contribution: float = 0.0,
        async_op: bool = False,
    ) -> Any:
        """Do as ``sample_neighbors``, with one random number for each neighbour and all seeds.

        Args:
            random_seed: One or two integers. Calls with the same seed share their random numbers.
            seed2_contribution: The share of neighbours whose number comes from the second seed.
        """
        variates = given_variates(random_seed, seed2_contribution)
        subgraph = self._sample(seeds, fanouts, replace, probs_name, variates)
        return Ready(subgraph) if async_op else subgraph

    def temporal_sample_neighbors(
        self,
        seeds: Any,
        seeds_timestamp: Any,
        fanouts: Any,
        replace: bool = False,
        seeds_pre_time_window: Any = None,
        probs_name: str | None = None,
        node_timestamp_attr_name: str | None = None,
        edge_timestamp_attr_name: str | None = None,
    ) -> SampledSubgraphImpl:
        """Do as ``sample_neighbors``, among what is strictly earlier than each seed's time (R,).

        Args:
            seeds_pre_time_window: A span (R,): what is that much earlier, or more, is left out.
            node_timestamp_attr_name: The node attribute (N,) with the neighbours' times.
            edge_timestamp_attr_name: The edge attribute (E,) with the edges' times.
        """
        names = (edge_timestamp_attr_name, node_timestamp_attr_name)
        time = (seeds_timestamp, seeds_pre_time_window, *names)
        return self._sample(seeds, fanouts, replace, probs_name, None, time)

    def temporal_sample_layer_neighbors(
        self,
        seeds: Any,
        seeds_timestamp: Any,
        fanouts: Any,
        replace: bool = False,
        seeds_pre_time_window: Any = None,
        probs_name: str | None = None,
        node_timestamp_attr_name: str | None = None,
        edge_timestamp_attr_name: str | None = None,
        random_seed: Any = None,
        seed2_contribution: float = 0.0,
    ) -> SampledSubgraphImpl:
        """Do as ``sample_layer_neighbors``, among the edges of ``temporal_sample_neighbors``."""
        names = (edge_timestamp_attr_name, node_timestamp_attr_name)
        time = (seeds_timestamp, seeds_pre_time_window, *names)
        variates = given_variates(random_seed, seed2_contribution)
        return self._sample(seeds, fanouts, replace, probs_name, variates, time)

    def sample_negative_edges_uniform(
        self, edge_type: str | None, node_pairs: Tensor, negative_ratio: int
    ) -> Tensor:
        """Return ``node_pairs`` (K, 2), then ``negative_ratio`` of each with a random destination.

        The result is (K + K * negative_ratio, 2). A new pair may be an edge of the graph.
        """
        if node_pairs.shape[1:] != (2,):
            raise CheckError(
                "Only tensor with shape N*2 is supported for negative sampling, "
                f"but got {node_pairs.shape}."
            )
        bounds, counts = [self.total_num_nodes] * 2, self.num_nodes
        if edge_type is not None:
            ntypes = etype_str_to_tuple(edge_type)[::2]
            if not isinstance(counts, dict) or not set(ntypes) <= set(counts):
                raise CheckError(f"The graph lacks a node type of {edge_type!r}.")
            bounds = [counts[ntype] for ntype in ntypes]
        sources, _ = (as_ids(ids, "seeds", n) for ids, n in zip(node_pairs.T, bounds, strict=True))
        ratio = as_count(negative_ratio, "negative_ratio")
        targets = uniform_ids(rng.next_key(), len(sources) * ratio, bounds[1], sources.device)
        negatives = torch.stack([sources.repeat_interleave(ratio), targets], dim=1)
        return torch.cat([node_pairs, negatives.to(node_pairs.dtype)])

    def copy_to_shared_memory(self, shared_memory_name: str) -> "FusedCSCSamplingGraph":
        """Return a copy that ``load_from_shared_memory`` can open for as long as it lives."""
        return restore_graph(shared.share_state(self._state(), shared_memory_name))

    def _state(self) -> dict[str, Any]:
        return {"fused_version": _VERSION, **self._fields()}

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_graph, (self._state(),)

    def _attribute(self, domain: str, name: str) -> Tensor:
        values = getattr(self, f"{domain}_attribute")(name)
        self._check_rows(domain, name, values)
        return values

    def _scalars(self, domain: str, name: str) -> Tensor:
        return as_scalars(self._attribute(domain, name), name)

    def _sample(
        self,
        seeds: Any,
        fanouts: Any,
        replace: bool = False,
        weight: str | None = None,
        variates: Variates | None = None,
        time: tuple[Any, Any, str | None, str | None] | None = None,
    ) -> SampledSubgraphImpl:
        """Pick one hop. ``time`` has the seeds' times and windows, and two attributes' names."""
        source = FusedSource(self, seeds, weight, *(time or ())[2:])
        nodes = source.nodes(seeds)
        if first_tensor(seeds) is None:
            nodes = moved(nodes, self.indices.device)
        listed = Seeds(nodes) if time is None else source.timed(nodes, *time[:2])
        hop = Hop(source.fanouts(fanouts), rng.next_key(), bool(replace), variates=variates)
        return source.subgraph(source.pick(listed, hop), source.num_nodes)


def _looked_up(table: Mapping[str, Tensor] | None, domain: str, name: str | None) -> Any:
    if name is not None and name not in (table or {}):
        raise AbsentError(
            f"{domain} attribute {name} does not exist. There are {[*(table or ())]}."
        )
    return None if name is None else (table or {})[name]


fused_csc_sampling_graph = FusedCSCSamplingGraph


def restore_graph(state: Any) -> FusedCSCSamplingGraph:
    """Rebuild a pickled graph. Pickles name this function, so it can never move."""
    version = state.get("fused_version") if isinstance(state, Mapping) else None
    if version != _VERSION:
        raise DGLError(f"Expected a fused graph of version {_VERSION}, not {version!r}.")
    return FusedCSCSamplingGraph(**{name: state.get(name) for name in FIELDS})


def load_from_shared_memory(shared_memory_name: str) -> FusedCSCSamplingGraph:
    """Open, without copying it, the graph that ``copy_to_shared_memory`` has published."""
    return shared.open_shared(shared_memory_name, restore_graph)


torch.serialization.add_safe_globals([restore_graph])
