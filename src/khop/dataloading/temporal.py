"""The sampler that shows each seed the graph as it was at the seed's own time."""

import numbers
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from khop.core import Frame, contents
from khop.dataloading.kinds import Device, Fanout, FeatureNames, SeedIds
from khop.dataloading.neighbor import NeighborSampler
from khop.errors import DGLError
from khop.sampling import arguments
from khop.sampling.request import Hop, Seeds, TimeRule
from khop.sampling.source import SampledGraph
from khop.sampling.timed_seeds import TimedSeeds
from khop.sampling.weights import scalars_at


class TemporalNeighborSampler(NeighborSampler):
    """Pick neighbours as ``NeighborSampler`` does, but only from each seed's past.

    Give the seeds as ``TimedSeeds``. Plain ids take their own times: nodes those in ``node_time``,
    and the edges of ``as_edge_prediction_sampler`` those in ``edge_time``.

    In every layer, a seed sees only edges whose time is strictly earlier than its own. An edge's
    time is the later of its own and its neighbour's. An edge with neither is always seen, and one
    whose time is NaN never. A node has one row in a block for each seed time that reaches it, and
    the node feature ``SEED_TIME`` (N,) holds that time.

    Args:
        fanouts: As in ``NeighborSampler``, like the arguments after ``strategy``.
        edge_time: The edge feature (E,) that holds times. A relation may lack it.
        node_time: The node feature (N,) that holds times. A node type may lack it.
        window: Leave out the edges that are earlier than the seed by this much or more.
        strategy: "uniform" picks at random, and "latest" takes the most recent edges.

    Example:
        >>> g = khop.graph(([1, 2, 3], [0, 0, 0]))
        >>> g.edata["t"] = torch.tensor([10, 20, 30])
        >>> sampler = khop.dataloading.TemporalNeighborSampler([1], "t", strategy="latest")
        >>> _, _, (block,) = sampler.sample(g, khop.dataloading.TimedSeeds([0, 0], [15, 30]))
        >>> block.edata["t"], block.srcdata[khop.dataloading.SEED_TIME]
        (tensor([10, 20]), tensor([15, 30, 15, 30]))
    """

    thread_safe = True

    def __init__(
        self,
        fanouts: Sequence[Fanout],
        edge_time: str | None = None,
        node_time: str | None = None,
        window: float | None = None,
        strategy: str = "uniform",
        edge_dir: str = "in",
        prob: str | None = None,
        replace: bool = False,
        prefetch_node_feats: FeatureNames = None,
        prefetch_labels: FeatureNames = None,
        prefetch_edge_feats: FeatureNames = None,
        output_device: Device = None,
    ) -> None:
        prefetched = (prefetch_node_feats, prefetch_labels, prefetch_edge_feats)
        super().__init__(fanouts, edge_dir, prob, None, replace, *prefetched, output_device)
        self.edge_time, self.node_time = edge_time, node_time
        self.window, self.strategy = window, strategy
        self._time_rule()

    def _time_rule(self) -> TimeRule:
        if self.edge_time is None and self.node_time is None:
            raise DGLError('Name the feature that holds the times: "edge_time" or "node_time".')
        if self.strategy not in ("uniform", "latest"):
            raise DGLError(f'"strategy" must be "uniform" or "latest", not {self.strategy!r}.')
        if self.strategy == "latest" and (self.prob is not None or self.replace):
            raise DGLError('strategy="latest" draws nothing, so it takes no "prob" or "replace".')
        window: Any = self.window.item() if isinstance(self.window, Tensor) else self.window
        if window is not None:
            if not (isinstance(window, numbers.Real) and float(window) > 0):
                raise DGLError(f'"window" must be a positive number, not {self.window!r}.')
            window = int(window) if isinstance(window, numbers.Integral) else float(window)
        return TimeRule(self.edge_time, self.node_time, window, self.strategy == "latest")

    def _hops(self, g: SampledGraph) -> list[Hop]:
        rule = self._time_rule()
        arguments.check_feature(contents(g).edge_frames, "an edge", rule.edge_time, "edge_time")
        arguments.check_feature(contents(g).node_frames, "a node", rule.node_time, "node_time")
        return [hop._replace(time=rule) for hop in super()._hops(g)]

    def _seeds(self, g: SampledGraph, seed_nodes: SeedIds) -> Seeds:
        if not isinstance(seed_nodes, TimedSeeds):
            nodes = arguments.node_ids(g, seed_nodes, "seed_nodes")
            return Seeds(
                nodes, _own_times(nodes, contents(g).node_frames, self.node_time, "node_time", g)
            )
        nodes = arguments.node_ids(g, seed_nodes.ids, "seed_nodes")
        times = arguments.listed_times(
            nodes, seed_nodes.times, contents(g).schema.ntype_id, g.device
        )
        return Seeds(nodes, times)

    def _times_of_edges(self, g: SampledGraph, eids: Sequence[Tensor]) -> list[Tensor]:
        """Return the times (K,) of each relation's seed edges (K,), which were given none."""
        return _own_times(eids, contents(g).edge_frames, self.edge_time, "edge_time", g)


def _own_times(
    ids: Sequence[Tensor], frames: Sequence[Frame], name: str | None, option: str, g: SampledGraph
) -> list[Tensor]:
    times = {}
    for type_id, (own, frame) in enumerate(zip(ids, frames, strict=True)):
        if len(own):
            times[type_id] = scalars_at(frame, name, own)
            if times[type_id] is None:
                raise DGLError(
                    f'These seeds have no time of their own in "{option}". '
                    "Give them as TimedSeeds(ids, times)."
                )
    return arguments.listed_times(ids, times, int, g.device)
