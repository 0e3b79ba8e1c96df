"""Samplers that pick a few neighbours of each node, layer by layer."""

from collections.abc import Sequence
from typing import Any

from khop.dataloading.base import HopSampler
from khop.dataloading.kinds import Device, Fanout, FeatureNames
from khop.errors import DGLError
from khop.sampling import arguments
from khop.sampling.neighbors import neighbor_hop
from khop.sampling.request import Hop
from khop.sampling.source import SampledGraph


class NeighborSampler(HopSampler):
    """Pick up to a fixed number of edges for each node and relation, in each layer.

    Args:
        fanouts: For each layer, input layer first, a number or a dict by relation; -1 takes all.
        edge_dir: "in", or "out" for blocks that lead from out-neighbours back to the seeds.
        prob: An edge feature (E,) of weights. An edge of weight 0 is never picked.
        mask: A boolean edge feature (E,) that tells the eligible edges. Not with ``prob``.
        replace: Pick with replacement.
        prefetch_node_feats: As in ``BlockSampler``, like the next three.
        fused: A tuning hint without effect: blocks are always built directly.

    Example:
        >>> g = khop.graph(([1, 2, 3, 4], [0, 0, 1, 1]))
        >>> inputs, outputs, blocks = khop.dataloading.NeighborSampler([2, 2]).sample(g, [0])
        >>> inputs, blocks[-1]
        (tensor([0, 1, 2, 3, 4]), Block(num_src_nodes=3, num_dst_nodes=1, num_edges=2))
    """

    thread_safe = True

    def __init__(
        self,
        fanouts: Sequence[Fanout],
        edge_dir: str = "in",
        prob: str | None = None,
        mask: str | None = None,
        replace: bool = False,
        prefetch_node_feats: FeatureNames = None,
        prefetch_labels: FeatureNames = None,
        prefetch_edge_feats: FeatureNames = None,
        output_device: Device = None,
        fused: bool = True,
    ) -> None:
        super().__init__(prefetch_node_feats, prefetch_labels, prefetch_edge_feats, output_device)
        if prob is not None and mask is not None:
            raise DGLError(f'Give "prob" ({prob!r}) or "mask" ({mask!r}), or their product.')
        arguments.is_outgoing(edge_dir)
        self.fanouts, self.edge_dir, self.replace = fanouts, edge_dir, replace
        self.prob, self.fused = mask if prob is None else prob, fused

    def _hops(self, g: SampledGraph) -> list[Hop]:
        return [
            neighbor_hop(g, fanout, "fanouts", self.edge_dir, self.prob, self.replace)
            for fanout in list(self.fanouts)[::-1]
        ]


class MultiLayerFullNeighborSampler(NeighborSampler):
    """Take every neighbour in each of ``num_layers`` layers; options are ``NeighborSampler``'s."""

    thread_safe = True

    def __init__(self, num_layers: int, **kwargs: Any) -> None:
        super().__init__([-1] * num_layers, **kwargs)
