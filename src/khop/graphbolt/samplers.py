"""The stages that sample layers of edges around the seeds."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import functional_datapipe

from khop import rng
from khop.collectives import Steps, agree
from khop.dataloading.preparation import current_job
from khop.graphbolt import compaction
from khop.graphbolt.cooperation import Hop, Partner
from khop.graphbolt.errors import CheckError
from khop.graphbolt.records import per_type
from khop.graphbolt.seeds import seed_nodes
from khop.graphbolt.stages import JointStep, MiniBatchTransformer, OwnStep
from khop.graphbolt.subgraph import SampledSubgraphImpl
from khop.sampling.labor import Variates, as_integer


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


class _GraphSampler(SubgraphSampler):
    def __init__(self, datapipe: Any, graph: Any, fanouts: Sequence[Any]) -> None:
        super().__init__(datapipe)
        if not hasattr(graph, "sample_neighbors") or not hasattr(graph, "node_type_to_id"):
            raise CheckError(
                f'"graph" must be a fused graph, not {type(graph)}; see from_dglgraph.'
            )
        self.graph, self._parts = graph, (graph,)
        self.fanouts = [torch.atleast_1d(torch.as_tensor(fanout)) for fanout in fanouts]

    def _of_all_types(self, values: Any) -> Any:
        """Give every node type an entry, so that each layer has the same types."""
        ntypes = self.graph.node_type_to_id or ()
        if values is None or (len(ntypes) != 1 and not isinstance(values, Mapping)):
            return values
        if not isinstance(values, Mapping):
            return dict.fromkeys(ntypes, values)
        return dict.fromkeys(ntypes, next(iter(values.values()))[:0]) | dict(values)


class _LayeredSampler(_GraphSampler):
    """Samples one layer after the other, alone or with all other ranks."""

    _is_timed = False

    def __init__(
        self, datapipe: Any, graph: Any, fanouts: Sequence[Any], distinct: bool, cooperative: bool
    ) -> None:
        self.cooperative = cooperative
        super().__init__(datapipe, graph, fanouts)
        if cooperative:
            if type(self).sample_subgraphs is not _LayeredSampler.sample_subgraphs:
                raise CheckError(
                    f"{type(self).__name__} samples in its own way: it cannot cooperate."
                )
            if not self.fanouts:
                raise CheckError('To cooperate, "fanouts" needs at least one layer.')
            self._partner = Partner(graph, distinct)

    def sampling_stages(self, datapipe: Any) -> Any:
        """Return ``datapipe`` followed by the stage that samples."""
        if self.cooperative:
            return JointStep(datapipe, self._sample_together, self)
        return super().sampling_stages(datapipe)

    def sample_subgraphs(
        self, seeds: Any, seeds_timestamp: Any, seeds_pre_time_window: Any = None
    ) -> tuple[Any, list[Any]]:
        """Return the input nodes (N,) and the layers, input layer first, for ``seeds`` (R,)."""
        given = (seeds, seeds_timestamp, seeds_pre_time_window)
        seeds, times, spans = map(self._of_all_types, given)
        seeds = _copies(seeds)
        layers: list[Any] = []
        for hop in self._hops():
            layer, times, spans = hop(seeds, times, spans)
            seeds, layers = layer.original_row_node_ids, [layer, *layers]
        return seeds, layers

    def _sample_together(self, batch: Any) -> Steps[Any]:
        batch._seed_nodes = self._of_all_types(batch._seed_nodes)
        batch._seeds_timestamp = self._of_all_types(batch._seeds_timestamp)
        return self._partner.sample(batch, self._hops(), self._is_timed)

    def _hops(self) -> list[Hop]:
        """Draw one batch's keys, and return its hops from the seeds outwards."""

        def hop(key: int, fanouts: Any, options: dict[str, Any], *seeds: Any) -> Any:
            with rng.keyed(key):
                return self._layer(fanouts, options, *seeds)

        return [functools.partial(hop, rng.next_key(), *rule) for rule in self._rules()]

    def _rules(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Yield each hop's fanouts and further options."""
        return ((fanouts, {}) for fanouts in self.fanouts[::-1])

    def _layer(self, fanouts: Any, options: Any, seeds: Any, times: Any, spans: Any) -> Any:
        raise NotImplementedError


def _copies(seeds: Any) -> Any:
    """A layer keeps its columns' ids, and the batch's own seeds may be edited later."""
    return per_type(lambda ids: torch.as_tensor(ids).clone(), seeds)


def _compacted(picked: Any, seeds: Any, compact: Callable[[Any, Any], Any]) -> SampledSubgraphImpl:
    rows, matrices = compact(picked.sampled_csc, seeds)
    return SampledSubgraphImpl(matrices, seeds, rows, picked._edge_columns())


@functional_datapipe("sample_in_subgraph")
class InSubgraphSampler(_GraphSampler):
    """The stage ``.sample_in_subgraph(graph)``: one layer, of all the seeds' in-edges."""

    _threadsafe = True

    def __init__(self, datapipe: Any, graph: Any) -> None:
        super().__init__(datapipe, graph, [])

    def sample_subgraphs(
        self, seeds: Any, seeds_timestamp: Any, seeds_pre_time_window: Any = None
    ) -> tuple[Any, list[Any]]:
        """Return the input nodes (N,) and the one layer for ``seeds`` (R,)."""
        seeds = _copies(self._of_all_types(seeds))
        picked = self.graph.in_subgraph(seeds)
        layer = _compacted(picked, seeds, compaction.unique_and_compact_csc_formats)
        return layer.original_row_node_ids, [layer]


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

    _threadsafe = True
    _method = "sample_neighbors"

    def __init__(
        self,
        datapipe: Any,
        graph: Any,
        fanouts: Sequence[Any],
        replace: bool = False,
        prob_name: str | None = None,
        deduplicate: bool = True,
        overlap_fetch: bool = False,
        num_gpu_cached_edges: int = 0,
        gpu_cache_threshold: int = 1,
        asynchronous: bool = False,
        cooperative: bool = False,
    ) -> None:
        super().__init__(datapipe, graph, fanouts, deduplicate, cooperative)
        self.replace, self.prob_name, self.deduplicate = replace, prob_name, deduplicate

    def _layer(self, fanouts: Any, options: Any, seeds: Any, times: Any, spans: Any) -> Any:
        sample = getattr(self.graph, self._method)
        picked = sample(seeds, fanouts, self.replace, self.prob_name, **options)
        if self.deduplicate:
            return _compacted(picked, seeds, compaction.unique_and_compact_csc_formats), None, None
        return _compacted(picked, seeds, compaction.compact_csc_format), None, None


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

    _threadsafe = True
    _method = "sample_layer_neighbors"

    def __init__(
        self,
        datapipe: Any,
        graph: Any,
        fanouts: Sequence[Any],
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

    def _rules(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        job = current_job.get()
        if self.batch_dependency == 1 or job is None:
            variates = Variates(rng.next_key())
        else:
            variates = Variates.at_step(self._root, job.step, self.batch_dependency)
        for hop, fanouts in enumerate(self.fanouts[::-1]):
            *keys, drift = variates.derive(0 if self.layer_dependency else hop)
            yield fanouts, {"random_seed": torch.tensor(keys), "seed2_contribution": drift}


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

    _threadsafe = _is_timed = True
    _method = "temporal_sample_neighbors"

    def __init__(
        self,
        datapipe: Any,
        graph: Any,
        fanouts: Sequence[Any],
        replace: bool = False,
        prob_name: str | None = None,
        node_timestamp_attr_name: str | None = None,
        edge_timestamp_attr_name: str | None = None,
        cooperative: bool = False,
    ) -> None:
        super().__init__(datapipe, graph, fanouts, False, cooperative)
        self.replace, self.prob_name = replace, prob_name
        self.node_timestamp_attr_name = node_timestamp_attr_name
        self.edge_timestamp_attr_name = edge_timestamp_attr_name

    def _layer(self, fanouts: Any, options: Any, seeds: Any, times: Any, spans: Any) -> Any:
        names = (self.prob_name, self.node_timestamp_attr_name, self.edge_timestamp_attr_name)
        sample = getattr(self.graph, self._method)
        picked = sample(seeds, times, fanouts, self.replace, spans, *names)
        inherited = functools.partial(compaction.inherited, picked.sampled_csc)
        layer = _compacted(picked, seeds, compaction.compact_csc_format)
        return layer, inherited(times), None if spans is None else inherited(spans)


@functional_datapipe("temporal_sample_layer_neighbor")
class TemporalLayerNeighborSampler(TemporalNeighborSampler):
    """The stage ``.temporal_sample_layer_neighbor(...)``: it picks as ``LayerNeighborSampler``."""

    _threadsafe = True
    _method = "temporal_sample_layer_neighbors"
