"""Mini-batches of edges, for edge classification and link prediction."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from khop.core import DGLGraph, contents
from khop.core.zero_copy import seen_from
from khop.dataloading.base import Sampler
from khop.dataloading.features import set_edge_lazy_features
from khop.dataloading.kinds import (
    Exclusion,
    FeatureNames,
    GraphSampler,
    NegativeSampler,
    ReverseTypes,
    SeedIds,
    TypedIds,
)
from khop.dataloading.temporal import TemporalNeighborSampler
from khop.errors import DGLError
from khop.sampling import arguments, links
from khop.sampling.source import SampledGraph, source_of
from khop.sampling.timed_seeds import TimedSeeds


class EdgePredictionSampler(Sampler):
    """Samples around the ends of seed edges; see ``as_edge_prediction_sampler``."""

    thread_safe = True

    def __init__(
        self,
        sampler: GraphSampler,
        exclude: Exclusion = None,
        reverse_eids: TypedIds | None = None,
        reverse_etypes: ReverseTypes = None,
        negative_sampler: NegativeSampler | None = None,
        prefetch_labels: FeatureNames = None,
    ) -> None:
        try:
            inspect.signature(sampler.sample).bind("graph", "seeds", "excluded edges")
        except (AttributeError, TypeError):
            raise DGLError(
                f'"sampler" needs a method sample(g, nodes, exclude_eids): {sampler!r}.'
            ) from None
        links.check_exclusion(exclude, reverse_eids, reverse_etypes)
        self.sampler: Any = sampler
        self.negative_sampler = negative_sampler
        self.exclude, self.reverse_eids, self.reverse_etypes = exclude, reverse_eids, reverse_etypes
        self.prefetch_labels = prefetch_labels or []
        self.output_device = getattr(sampler, "output_device", None)

    @property
    def _parts(self) -> list[Any]:
        return [self.sampler, *filter(callable, (self.negative_sampler, self.exclude))]

    def assign_lazy_features(self, result: Any) -> Any:
        """Mark the labels to prefetch in a sampled batch, and return it."""
        set_edge_lazy_features(result[1], self.prefetch_labels)
        return result

    def sample(self, g: SampledGraph, seed_edges: SeedIds) -> tuple[Any, ...]:
        """Return the batch for ``seed_edges``: ids (B,), a dict of them, or ``TimedSeeds``."""
        g = seen_from(g, seed_edges.ids if isinstance(seed_edges, TimedSeeds) else seed_edges)
        ends, graphs, excluded = self._ends_and_pairs(g, seed_edges)
        inputs, _, blocks = self.sampler.sample(g, ends, excluded)
        return self.assign_lazy_features((inputs, *graphs, blocks))

    def _ends_and_pairs(
        self, g: SampledGraph, seed_edges: Any
    ) -> tuple[SeedIds, list[DGLGraph], Any]:
        """Return the edges' ends as seeds, the pair graphs over those, and the edges to exclude."""
        schema, source, nothing = contents(g).schema, source_of(g), arguments.no_ids(g)
        timed = seed_edges if isinstance(seed_edges, TimedSeeds) else None
        seed_edges = seed_edges if timed is None else timed.ids
        listed = arguments.edge_ids(g, seed_edges, "seed_edges")
        given = {
            etype: ids for etype, ids in zip(schema.etypes, listed, strict=True) if ids is not None
        }
        seed_edges = given if isinstance(seed_edges, Mapping) else listed[0]
        eids = [nothing if ids is None else ids for ids in listed]
        groups: list[links.Pairs] = [
            [source.ends(etype, ids) if len(ids) else (ids, ids) for etype, ids in enumerate(eids)]
        ]
        if self.negative_sampler is not None:
            groups.append(links.checked_pairs(g, self.negative_sampler(g, seed_edges), "negatives"))
        nodes, relations = links.number_ends(g, groups, self._times(g, eids, timed))
        graphs = [
            links.pair_graph(g, nodes, edges, ids).to(self.output_device)
            for edges, ids in zip(relations, (eids, None), strict=False)
        ]
        excluded = links.find_exclude_eids(
            g, seed_edges, self.exclude, self.reverse_eids, self.reverse_etypes
        )
        ends = arguments.by_node_type(schema, nodes.nodes)
        if nodes.times is not None:
            ends = TimedSeeds(ends, arguments.by_node_type(schema, nodes.times))
        return ends, graphs, excluded

    def _times(
        self, g: SampledGraph, eids: list[Tensor], timed: TimedSeeds | None
    ) -> list[Tensor] | None:
        """Return the times (B,) of each relation's seed edges, if they are sampled by time."""
        if timed is None:
            is_temporal = isinstance(self.sampler, TemporalNeighborSampler)
            return self.sampler._times_of_edges(g, eids) if is_temporal else None
        if timed.labels is not None:
            raise DGLError('Seed edges take no "labels": store them as an edge feature.')
        return arguments.listed_times(eids, timed.times, contents(g).schema.etype_id, g.device)


def as_edge_prediction_sampler(
    sampler: GraphSampler,
    exclude: Exclusion = None,
    reverse_eids: TypedIds | None = None,
    reverse_etypes: ReverseTypes = None,
    negative_sampler: NegativeSampler | None = None,
    prefetch_labels: FeatureNames = None,
) -> EdgePredictionSampler:
    """Turn a sampler of nodes into one of edges.

    A batch is (input nodes, pair graph, blocks), with a graph of negative edges before the blocks
    if there is a ``negative_sampler``. Both graphs are over the last block's destinations.

    With a ``TemporalNeighborSampler``, both ends of an edge are sampled as they were at that edge's
    time. Negative edges must come equally many for each seed edge, in its order, and take its time.

    Args:
        sampler: Its ``sample`` takes the edges to exclude as a third argument.
        exclude: What counts as absent while sampling: "self" for the seed edges, "reverse_id" or
            "reverse_types" for those and their reverses, fixed ids (X,) or a dict of them, or a
            function from the seed edges to such ids.
        reverse_eids: The id (E,) of each edge's reverse, or a dict of those by relation.
        reverse_etypes: For each relation, the one that holds its reverses under the same ids.
        negative_sampler: A function from the graph and the seed edges to (sources, destinations).
        prefetch_labels: Edge features for the loader to gather for the pair graph.

    Example:
        >>> g = khop.graph(([0, 1, 2], [1, 0, 1]))
        >>> nodes = khop.dataloading.NeighborSampler([5])
        >>> edges = khop.dataloading.as_edge_prediction_sampler(nodes, exclude="self")
        >>> inputs, pairs, blocks = edges.sample(g, [0])
        >>> blocks[0].edata[khop.EID]
        tensor([1, 2])
    """
    exclusion = (exclude, reverse_eids, reverse_etypes)
    return EdgePredictionSampler(sampler, *exclusion, negative_sampler, prefetch_labels)


class SpotTarget:
    """An ``exclude`` that hides only seed edges with an end of low in-degree (Zhu et al., 2024).

    Args:
        g: A graph with one relation.
        exclude: As in ``as_edge_prediction_sampler``, like the last two.
        degree_threshold: Edges are hidden if an end has fewer in-edges than this.
    """

    thread_safe = True

    def __init__(
        self,
        g: Any,
        exclude: Exclusion,
        degree_threshold: int = 10,
        reverse_eids: TypedIds | None = None,
        reverse_etypes: ReverseTypes = None,
    ) -> None:
        links.check_exclusion(exclude, reverse_eids, reverse_etypes)
        self.g, self.exclude, self.degree_threshold = g, exclude, degree_threshold
        self.reverse_eids, self.reverse_etypes = reverse_eids, reverse_etypes

    @property
    def _parts(self) -> list[Any]:
        return [self.exclude] if callable(self.exclude) else []

    def __call__(self, seed_edges: Tensor) -> Any:
        """Return the ids (X,) to exclude for ``seed_edges`` (B,)."""
        src, dst = map(self.g.in_degrees, self.g.find_edges(seed_edges))
        exposed = seed_edges[src.minimum(dst) < self.degree_threshold]
        return links.find_exclude_eids(
            self.g, exposed, self.exclude, self.reverse_eids, self.reverse_etypes
        )
