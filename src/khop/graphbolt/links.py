"""Stages for link prediction: negative pairs, and keeping the seed edges out of the blocks."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import functional_datapipe

from khop.collectives import Steps
from khop.graphbolt.cooperation import with_out_degrees
from khop.graphbolt.errors import CheckError
from khop.graphbolt.exclusion import check_pairs
from khop.graphbolt.minibatch import MiniBatch
from khop.graphbolt.records import Ready
from khop.graphbolt.seeds import labels_and_indexes
from khop.graphbolt.stages import MiniBatchTransformer, follows_cooperation
from khop.structure.checked import as_count


@functional_datapipe("sample_negative")
class NegativeSampler(MiniBatchTransformer):
    """The base of stages that append ``negative_ratio`` negative pairs for each seed pair.

    A subclass gives ``_sample_with_etype(seeds, etype=None)``, which returns the new seeds (K, 2),
    labels (K,) and indexes (K,).
    """

    def __init__(self, datapipe: Any, negative_ratio: int) -> None:
        super().__init__(datapipe, self._sample)
        self.negative_ratio = as_count(negative_ratio, "negative_ratio")
        if not self.negative_ratio:
            raise CheckError('"negative_ratio" must be positive, not 0.')

    def _sample(self, batch: MiniBatch) -> MiniBatch:
        if not isinstance(batch.seeds, Mapping):
            batch.seeds, batch.labels, batch.indexes = self._sample_with_etype(batch.seeds)
            return batch
        made = {key: self._sample_with_etype(pairs, key) for key, pairs in batch.seeds.items()}
        batch.seeds, batch.labels, batch.indexes = (
            {key: fields[place] for key, fields in made.items()} for place in range(3)
        )
        return batch

    def _sample_with_etype(self, seeds: Tensor, etype: str | None = None) -> tuple[Tensor, ...]:
        raise NotImplementedError


@functional_datapipe("sample_uniform_negative")
class UniformNegativeSampler(NegativeSampler):
    """The stage ``.sample_uniform_negative(graph, negative_ratio)``.

    After the seed pairs (B, 2) it puts, for each, pairs of its source and a random destination.
    ``labels`` become 1 and 0, and ``indexes`` tell which seed pair each belongs to.
    """

    thread_safe = True

    def __init__(self, datapipe: Any, graph: Any, negative_ratio: int) -> None:
        super().__init__(datapipe, negative_ratio)
        self.graph, self._parts = graph, (graph,)

    def _sample_with_etype(self, seeds: Tensor, etype: str | None = None) -> tuple[Tensor, ...]:
        pairs = self.graph.sample_negative_edges_uniform(etype, seeds, self.negative_ratio)
        return pairs, *labels_and_indexes(len(seeds), self.negative_ratio, seeds.device)


def add_reverse_edges(edges: Any, reverse_etypes_mapping: Mapping[str, str] | None = None) -> Any:
    """Return pairs (K, 2) followed by their reverses; for a dict, under the mapped relations.

    Example:
        >>> khop.graphbolt.add_reverse_edges(torch.tensor([[0, 5]])).tolist()
        [[0, 5], [5, 0]]
    """
    if not isinstance(edges, Mapping):
        check_pairs(edges)
        return torch.cat([edges, edges.flip(1)])
    if reverse_etypes_mapping is None:
        raise CheckError('Edges by relation need a "reverse_etypes_mapping".')
    parts = {etype: [pairs] for etype, pairs in edges.items()}
    for etype, pairs in edges.items():
        check_pairs(pairs)
        if etype in reverse_etypes_mapping:
            parts.setdefault(reverse_etypes_mapping[etype], []).append(pairs.flip(1))
    return {etype: torch.cat(pairs) for etype, pairs in parts.items()}


def exclude_seed_edges(
    minibatch: MiniBatch,
    include_reverse_edges: bool = False,
    reverse_etypes_mapping: Mapping[str, str] | None = None,
    async_op: bool = False,
) -> MiniBatch:
    """Remove from all layers every edge that joins one of the batch's seed pairs (B, 2).

    Args:
        include_reverse_edges: Also those that join one the other way round.
        reverse_etypes_mapping: With types, the reverse of each relation.
        async_op: Leave in place of each subgraph an object whose ``wait()`` gives it.
    """
    if minibatch.sampled_subgraphs is None:
        raise CheckError("Seed edges are excluded after sampling, but this batch has no layers.")
    if any(minibatch.edge_features or ()):
        raise CheckError(
            "Exclude seed edges before fetching edge features, which follow the edges."
        )
    pairs = minibatch.seeds if minibatch._all_pairs is None else minibatch._all_pairs
    if isinstance(pairs, Mapping) and (foreign := sorted(minibatch.seeds.keys() - pairs.keys())):
        raise CheckError(f"Cooperating ranks exclude only relations of the graph, not {foreign}.")
    if include_reverse_edges:
        pairs = add_reverse_edges(pairs, reverse_etypes_mapping)
        known = {key for layer in minibatch.sampled_subgraphs for key in _relations(layer)}
        mapping = reverse_etypes_mapping or {}
        # A misspelt name would silently leave the answers in the blocks.
        etypes = pairs if isinstance(pairs, Mapping) else ()
        unknown = [key for key in etypes if key in mapping.values() and key not in known]
        unknown += [key for key in mapping if str(key).count(":") != 2]
        if known and unknown:
            raise CheckError(f'"reverse_etypes_mapping" names {unknown}, but there are {known}.')
    layers = [layer.exclude_edges(pairs) for layer in minibatch.sampled_subgraphs]
    minibatch.sampled_subgraphs = list(map(Ready, layers)) if async_op else layers
    return minibatch


def _relations(layer: Any) -> list[str]:
    return list(layer.sampled_csc) if isinstance(layer.sampled_csc, Mapping) else []


@functional_datapipe("exclude_seed_edges")
class SeedEdgesExcluder(MiniBatchTransformer):
    """The stage ``.exclude_seed_edges()``. ``asynchronous`` is a tuning hint without effect."""

    thread_safe = True

    def __init__(
        self,
        datapipe: Any,
        include_reverse_edges: bool = False,
        reverse_etypes_mapping: Mapping[str, str] | None = None,
        asynchronous: bool = False,
    ) -> None:
        exclude = functools.partial(
            exclude_seed_edges,
            include_reverse_edges=include_reverse_edges,
            reverse_etypes_mapping=reverse_etypes_mapping,
        )
        super().__init__(datapipe, exclude)
        self._cooperates = follows_cooperation(datapipe)

    def _steps(self, batch: MiniBatch) -> Steps[MiniBatch]:
        return with_out_degrees(self._process(batch))
