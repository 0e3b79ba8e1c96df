"""Pair graphs as DGL's distributed loaders make them."""

from collections.abc import Mapping
from typing import Any

from khop.core import contents
from khop.dataloading import TimedSeeds
from khop.dataloading.links import EdgePredictionSampler


class SeedRelationsSampler(EdgePredictionSampler):
    """Leaves the relations that a batch does not name out of its graph of seed edges.

    Models loop over that graph's relations. The graph of negative edges keeps all of them.
    """

    thread_safe = True

    def _ends_and_pairs(self, g: Any, seed_edges: Any) -> tuple[Any, list[Any], Any]:
        # Importing `dgl.dataloading` should not load the cluster's code.
        from khop.distributed.subgraph import with_relations

        ends, (seeds, *negatives), excluded = super()._ends_and_pairs(g, seed_edges)
        named = seed_edges.ids if isinstance(seed_edges, TimedSeeds) else seed_edges
        # A rank with too few edges gets empty batches, which name nothing.
        if isinstance(named, Mapping) and named:
            seeds = with_relations(seeds, sorted(set(map(contents(g).schema.etype_id, named))))
        return ends, [seeds, *negatives], excluded
