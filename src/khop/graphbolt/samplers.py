"""The stages that sample layers of edges around the seeds."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import functional_datapipe

from khop import rng
from khop.collectives import Steps, agree
from khop.graphbolt.cooperation import sample_together
from khop.graphbolt.errors import CheckError
from khop.graphbolt.graph import FusedCSCSamplingGraph, SamplingGraph
from khop.graphbolt.seeds import seed_nodes
from khop.graphbolt.sources import FusedSource, GraphSource, MethodSource
from khop.graphbolt.stages import JointStep, MiniBatchTransformer, OwnStep
from khop.loading.specs import current_spec
from khop.sampling.arguments import as_integer
from khop.sampling.hops import Plan, sample_alone
from khop.sampling.request import ALL_EDGES, Hop, Seeds, Variates
from khop.sampling.team import AllRanks

Fanouts = Sequence[int | Sequence[int] | torch.Tensor]


@functional_datapipe("sample_subgraph")
class SubgraphSampler(MiniBatchTransformer):
    """The base of stages that fill ``sampled_subgraphs``, ``input_nodes`` and ``compacted_seeds``.

    A subclass gives ``sample_subgraphs``; or else ``sampling_stages``, which gets the further
    arguments, and whose stages find the nodes in each batch's ``_seed_nodes``.
    """

    def __init__(self, datapipe: Any, *args: Any, **kwargs: Any) -> None:
        stages = self.sampling_stages(OwnStep(datapipe, _find_seed_nodes), *args, **kwargs)
        super().__init__(OwnStep(stages, _forget_seed_nodes))

    def sampling_stages(self, datapipe: Any) -> Any:
        """Return ``datapipe`` followed by the stages that sample."""
        return OwnStep(datapipe, self._sample, self)

    def _sample(self, batch: Any) -> Any:
        sampled = self.sample_subgraphs(batch._seed_nodes, batch._seeds_timestamp)
        batch.input_nodes, batch.sampled_subgraphs = sampled
        return batch

    def sample_subgraphs(
        self, seeds: Any, seeds_timestamp: Any, seeds_pre_time_window: Any = None
    ) -> tuple[Any, list[Any]]:
        """Return the input nodes (N,) and the layers, input layer first, for ``seeds`` (R,)."""
        raise NotImplementedError


def _find_seed_nodes(batch: Any) -> Any:
    found = seed_nodes(getattr(batch, "seeds", None), getattr(batch, "timestamp", None))
    batch._seed_nodes, batch._seeds_timestamp, batch.compacted_seeds = found
    return batch


def _forget_seed_nodes(batch: Any) -> Any:
    del batch._seed_nodes, batch._seeds_timestamp
    return batch


class _LayeredSampler(SubgraphSampler):
    """Describes its hops, and leaves the sampling to the engine: alone or with all other ranks.

    A graph that has replaced the method ``_method`` is asked through that, hop by hop.
    """

    _method: str
    replace, deduplicate = False, True
    prob_name: str | None = None

    def __init__(
        self, datapipe: Any, graph: SamplingGraph, fanouts: Fanouts, cooperative: bool
    ) -> None:
        self.cooperative = cooperative
        super().__init__(datapipe)
        if not hasattr(graph, "sample_neighbors") or not hasattr(graph, "node_type_to_id"):
            raise CheckError(
                f'"graph" must be a fused graph, not {type(graph)}; see from_dglgraph.'
            )
        self.graph: Any = graph
        self._parts = (graph,)
        self.fanouts = [torch.atleast_1d(torch.as_tensor(fanout)) for fanout in fanouts]
        if cooperative:
            self._team = AllRanks(self._checked_for_cooperation()._topology().schema.ntypes)

    def _checked_for_cooperation(self) -> FusedCSCSamplingGraph:
        if type(self).sample_subgraphs is not _LayeredSampler.sample_subgraphs:
            raise CheckError(f"{type(self).__name__} samples in its own way: it cannot cooperate.")
        if not self.fanouts:
            raise CheckError('To cooperate, "fanouts" needs at least one layer.')
        if not isinstance(graph := self.graph, FusedCSCSamplingGraph):
            raise CheckError(f"cooperative=True needs a fused graph, not {type(graph).__name__}.")
        return graph

    def sampling_stages(self, datapipe: Any) -> Any:
        """Return ``datapipe`` followed by the stage that samples."""
        if self.cooperative:
            return JointStep(datapipe, self._sample_together, self)
        return super().sampling_stages(datapipe)

    def sample_subgraphs(
        self, seeds: Any, seeds_timestamp: Any, seeds_pre_time_window: Any = None
    ) -> tuple[Any, list[Any]]:
        """Return the input nodes (N,) and the layers, input layer first, for ``seeds`` (R,)."""
        source = self._source(seeds)
        nodes = source.nodes(seeds)
        listed = self._seeds(source, source.widened(nodes), seeds_timestamp, seeds_pre_time_window)
        sample = sample_alone(source, listed, self._plan(source))
        layers = [source.layer(layer) for layer in sample.layers]
        for last in layers[-1:]:
            last.original_column_node_ids = source.by_node_type(nodes)
        return source.by_node_type(sample.inputs.nodes), layers

    def _sample_together(self, batch: Any) -> Steps[Any]:
        try:
            source = self._source(batch._seed_nodes)
            nodes = FusedSource(self.graph, None).nodes(batch._seed_nodes)
            nodes = [ids.to(self.graph.indices.dtype) for ids in nodes]
            seeds = self._seeds(source, nodes, batch._seeds_timestamp, None)
            plan = self._plan(source)._replace(merges_seeds=True)
        except Exception as error:
            return self._team.give_up(error)
        return sample_together(batch, source, seeds, plan, self._team)

    def _source(self, seeds: Any) -> GraphSource:
        method = getattr(getattr(self.graph, self._method), "__func__", None)
        if method is getattr(FusedCSCSamplingGraph, self._method):
            return FusedSource(self.graph, seeds, self.prob_name, *self._time_names())
        return MethodSource(self.graph, self._call_graph)

    def _time_names(self) -> tuple[str | None, str | None]:
        return None, None

    def _seeds(self, source: GraphSource, nodes: Any, times: Any, windows: Any) -> Seeds:
        return Seeds(nodes)

    def _plan(self, source: GraphSource) -> Plan:
        """Draw one batch's keys, and return its hops."""
        hops = [
            Hop(source.fanouts(fanouts), rng.next_key(), bool(self.replace), variates=variates)
            for variates, fanouts in zip(self._variates(), self.fanouts[::-1], strict=True)
        ]
        return Plan(hops, deduplicate=self.deduplicate)

    def _variates(self) -> Sequence[Variates | None]:
        """Return the neighbours' random numbers for each hop, if it picks by LABOR."""
        return [None] * len(self.fanouts)

    def _call_graph(self, hop: Hop, seeds: Any, times: Any, windows: Any) -> Any:
        rule = (torch.tensor(hop.fanouts), self.replace, self.prob_name)
        return getattr(self.graph, self._method)(seeds, *rule, **_seed_options(hop))


def _seed_options(hop: Hop) -> dict[str, Any]:
    if hop.variates is None:
        return {}
    return {"random_seed": torch.tensor(hop.variates[:2]), "seed2_contribution": hop.variates.drift}


@functional_datapipe("sample_in_subgraph")
class InSubgraphSampler(_LayeredSampler):
    """The stage ``.sample_in_subgraph(graph)``: one layer, of all the seeds' in-edges."""

    thread_safe = True
    _method = "in_subgraph"

    def __init__(self, datapipe: Any, graph: SamplingGraph) -> None:
        super().__init__(datapipe, graph, [ALL_EDGES], False)

    def _call_graph(self, hop: Hop, seeds: Any, times: Any, windows: Any) -> Any:
        return self.graph.in_subgraph(seeds)


@functional_datapipe("sample_neighbor")
class NeighborSampler(_LayeredSampler):
    """The stage ``.sample_neighbor(graph, fanouts)``: a few in-edges for each node, in each layer.

    Args:
        fanouts: For each layer, input layer first, one number for all of a node's edges together,
            or a tensor with one for each relation; -1 takes all.
        replace: Pick with replacement.
        prob_name: An edge attribute (E,) of weights or a mask.
        deduplicate: Give a node one row in a layer, rather than one for each edge.
        overlap_fetch: A tuning hint without effect, like the next three.
        cooperative: All ranks sample each batch together, and a node's owner picks its edges. The
            model then needs ``CooperativeConv``.
    """

    thread_safe = True
    _method = "sample_neighbors"

    def __init__(
        self,
        datapipe: Any,
        graph: SamplingGraph,
        fanouts: Fanouts,
        replace: bool = False,
        prob_name: str | None = None,
        deduplicate: bool = True,
        overlap_fetch: bool = False,
        num_gpu_cached_edges: int = 0,
        gpu_cache_threshold: int = 1,
        asynchronous: bool = False,
        cooperative: bool = False,
    ) -> None:
        super().__init__(datapipe, graph, fanouts, cooperative)
        self.replace, self.prob_name, self.deduplicate = replace, prob_name, deduplicate


@functional_datapipe("sample_layer_neighbor")
class LayerNeighborSampler(NeighborSampler):
    """The stage ``.sample_layer_neighbor(graph, fanouts)``: as many edges from fewer nodes.

    This is LABOR-0 (Balin and Catalyurek, 2023) with an exact fanout: each neighbour has one random
    number, and each seed keeps its lowest. The other arguments are ``NeighborSampler``'s.

    Args:
        layer_dependency: Give a node the same random number in all layers.
        batch_dependency: The number of batches over which all random numbers are redrawn, a few
            at a time, so that caches hit more often. With 0 they are never redrawn.
    """

    thread_safe = True
    _method = "sample_layer_neighbors"

    def __init__(
        self,
        datapipe: Any,
        graph: SamplingGraph,
        fanouts: Fanouts,
        replace: bool = False,
        prob_name: str | None = None,
        deduplicate: bool = True,
        layer_dependency: bool = False,
        batch_dependency: int = 1,
        overlap_fetch: bool = False,
        num_gpu_cached_edges: int = 0,
        gpu_cache_threshold: int = 1,
        asynchronous: bool = False,
        cooperative: bool = False,
    ) -> None:
        picking = (replace, prob_name, deduplicate)
        super().__init__(datapipe, graph, fanouts, *picking, cooperative=cooperative)
        self.layer_dependency = layer_dependency
        self.batch_dependency = max(as_integer(batch_dependency, "batch_dependency"), 0)
        self._root = rng.next_key()
        if cooperative:
            (self._root,) = agree({}, self._root)[0]

    def _variates(self) -> list[Variates]:
        spec = current_spec.get()
        if self.batch_dependency == 1 or spec is None:
            variates = Variates(rng.next_key())
        else:
            variates = Variates.at_step(self._root, spec.step, self.batch_dependency)
        depths = range(len(self.fanouts))
        return [variates.derive(0 if self.layer_dependency else depth) for depth in depths]


@functional_datapipe("temporal_sample_neighbor")
class TemporalNeighborSampler(_LayeredSampler):
    """The stage ``.temporal_sample_neighbor(graph, fanouts, ...)``, which sees only the past.

    Each seed has a time (B,) in the item set's column "timestamp". In all layers it gets only edges
    and neighbours that are strictly earlier, so each edge has a row of its own. The first arguments
    are ``NeighborSampler``'s.

    Args:
        node_timestamp_attr_name: The node attribute (N,) with the nodes' times.
        edge_timestamp_attr_name: The edge attribute (E,) with the edges' times.
        cooperative: As in ``NeighborSampler``. A node is handled once for each of its times.
    """

    thread_safe = True
    deduplicate = False
    _method = "temporal_sample_neighbors"

    def __init__(
        self,
        datapipe: Any,
        graph: SamplingGraph,
        fanouts: Fanouts,
        replace: bool = False,
        prob_name: str | None = None,
        node_timestamp_attr_name: str | None = None,
        edge_timestamp_attr_name: str | None = None,
        cooperative: bool = False,
    ) -> None:
        super().__init__(datapipe, graph, fanouts, cooperative)
        self.replace, self.prob_name = replace, prob_name
        self.node_timestamp_attr_name = node_timestamp_attr_name
        self.edge_timestamp_attr_name = edge_timestamp_attr_name

    def _time_names(self) -> tuple[str | None, str | None]:
        return self.edge_timestamp_attr_name, self.node_timestamp_attr_name

    def _seeds(self, source: GraphSource, nodes: Any, times: Any, windows: Any) -> Seeds:
        return source.timed(nodes, times, windows)

    def _call_graph(self, hop: Hop, seeds: Any, times: Any, windows: Any) -> Any:
        rule = (torch.tensor(hop.fanouts), self.replace, windows, self.prob_name)
        sample = getattr(self.graph, self._method)
        return sample(seeds, times, *rule, *self._time_names()[::-1], **_seed_options(hop))


@functional_datapipe("temporal_sample_layer_neighbor")
class TemporalLayerNeighborSampler(TemporalNeighborSampler):
    """The stage ``.temporal_sample_layer_neighbor(...)``: it picks as ``LayerNeighborSampler``."""

    thread_safe = True
    _method = "temporal_sample_layer_neighbors"

    def _variates(self) -> list[Variates]:
        return [Variates(rng.next_key()) for _ in self.fanouts]
