"""The base classes of samplers."""

from collections.abc import Sequence
from typing import Any

from khop.core import DGLGraph, contents
from khop.core.zero_copy import seen_from
from khop.dataloading.features import (
    set_dst_lazy_features,
    set_edge_lazy_features,
    set_src_lazy_features,
)
from khop.dataloading.kinds import Blocks, Device, Fanout, FeatureNames, SeedIds, TypedIds
from khop.errors import DGLError
from khop.sampling import arguments
from khop.sampling.graphs import block_of
from khop.sampling.hops import Plan, Sample, sample_alone
from khop.sampling.request import Hop, Seeds
from khop.sampling.source import SampledGraph, source_of
from khop.sampling.timed_seeds import TimedSeeds


class Sampler:
    """Turns a batch of ids into a mini-batch. Subclasses define ``sample``."""

    def sample(self, g: SampledGraph, indices: SeedIds) -> Any:
        """Return the mini-batch of ``indices``: ids (B,), or a dict of them by type."""
        raise NotImplementedError


class BlockSampler(Sampler):
    """A sampler that gives a block for each layer. Subclasses define ``sample_blocks``.

    Blocks have all the graph's features, gathered on first read. A loader gathers those named
    here ahead of time. Each argument is a list of names, or a dict of such lists by type.

    Args:
        prefetch_node_feats: For the first block's sources.
        prefetch_labels: For the last block's destinations.
        prefetch_edge_feats: For every block's edges.
        output_device: Where the blocks go.
    """

    def __init__(
        self,
        prefetch_node_feats: FeatureNames = None,
        prefetch_labels: FeatureNames = None,
        prefetch_edge_feats: FeatureNames = None,
        output_device: Device = None,
    ) -> None:
        super().__init__()
        self.prefetch_node_feats, self.prefetch_labels, self.prefetch_edge_feats = (
            names or [] for names in (prefetch_node_feats, prefetch_labels, prefetch_edge_feats)
        )
        self.output_device = output_device

    def sample_blocks(
        self, g: SampledGraph, seed_nodes: SeedIds, exclude_eids: TypedIds | None = None
    ) -> Blocks:
        """Return the input nodes (N,), the output nodes (B,) and the blocks, input layer first."""
        raise NotImplementedError

    def assign_lazy_features(self, result: Any) -> Any:
        """Mark the features to prefetch in what ``sample_blocks`` returned, and return it."""
        blocks = list(result[-1])
        for mark, chosen, names in (
            (set_src_lazy_features, blocks[:1], self.prefetch_node_feats),
            (set_dst_lazy_features, blocks[-1:], self.prefetch_labels),
            (set_edge_lazy_features, blocks, self.prefetch_edge_feats),
        ):
            for block in chosen:
                mark(block, names)
        return tuple(result)

    def sample(
        self, g: SampledGraph, seed_nodes: SeedIds, exclude_eids: TypedIds | None = None
    ) -> Blocks:
        """Return what ``sample_blocks`` does, with the features to prefetch marked."""
        return self.assign_lazy_features(
            self.sample_blocks(g, seed_nodes, exclude_eids=exclude_eids)
        )


class HopSampler(BlockSampler):
    """A sampler that only describes its hops, and leaves the sampling to ``sample_hops``."""

    fanouts: Sequence[Fanout]

    def _hops(self, g: SampledGraph) -> list[Hop]:
        """Draw one batch's keys, and return its hops from the seeds outwards."""
        raise NotImplementedError

    def _seeds(self, g: SampledGraph, seed_nodes: SeedIds) -> Seeds:
        return Seeds(arguments.node_ids(g, seed_nodes, "seed_nodes"))

    def _blocks(self, g: SampledGraph, sample: Sample, plan: Plan) -> list[DGLGraph]:
        return [
            block_of(g, layer, hop.outgoing).to(self.output_device)
            for layer, hop in zip(sample.layers, plan.hops[::-1], strict=True)
        ]

    def _check_cooperation(self) -> None:
        """Raise unless a node's edges can be picked without knowing the rest of the batch."""
        if not len(self.fanouts):
            raise DGLError('To cooperate, "fanouts" needs at least one layer.')

    def sample_blocks(
        self, g: SampledGraph, seed_nodes: SeedIds, exclude_eids: TypedIds | None = None
    ) -> Blocks:
        """Return the input nodes (N,), ``seed_nodes`` (B,) and the blocks, input layer first."""
        g = seen_from(g, seed_nodes.ids if isinstance(seed_nodes, TimedSeeds) else seed_nodes)
        seeds = self._seeds(g, seed_nodes)
        excluded = arguments.edge_ids(g, exclude_eids, "exclude_eids")
        plan = Plan(self._hops(g), excluded)
        sample = sample_alone(source_of(g), seeds, plan)
        inputs = arguments.copies_for_user(
            contents(g).schema, sample.inputs.nodes, self.output_device
        )
        return inputs, seed_nodes, self._blocks(g, sample, plan)
