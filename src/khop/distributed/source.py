"""The neighbour source of a distributed graph."""

from collections.abc import Sequence

from torch import Tensor

from khop.distributed.local_edges import PickedBy
from khop.distributed.opened import OpenPartition
from khop.distributed.shards import ShardedFeature, Shards
from khop.distributed.views import DistData
from khop.errors import DGLError
from khop.sampling.request import Picks, Request
from khop.sampling.source import NeighborSource, SampledGraph


class RemoteSource(NeighborSource):
    """Answers samplers from all parts, with weights and times from the graph's features."""

    def __init__(
        self,
        g: SampledGraph,
        partition: OpenPartition,
        node_data: Sequence[DistData],
        edge_data: Sequence[DistData],
    ) -> None:
        super().__init__(g)
        self._partition, self._node_data, self._edge_data = partition, node_data, edge_data

    def pick(self, requests: Sequence[Request]) -> list[Picks]:
        """Answer the requests of one hop."""
        self._partition.job.check_usable()
        return self._partition.picker.pick(requests, [*map(self._features, requests)])

    def ends(self, etype: int, eids: Tensor) -> tuple[Tensor, Tensor]:
        """Return the sources (K,) and destinations (K,) of the edges ``eids`` (K,)."""
        ends = self._partition.ends[etype].read(eids)
        return ends[:, 0].contiguous(), ends[:, 1].contiguous()

    def _features(self, request: Request) -> PickedBy:
        edges = self._edge_data[request.etype]
        neighbors = self._node_data[self.schema.ends[request.etype][request.outgoing]]
        return PickedBy(
            self._shards(edges, request.weight),
            self._shards(edges, request.edge_time),
            self._shards(neighbors, request.node_time),
        )

    def _shards(self, data: DistData, name: str | None) -> Shards | None:
        if name is None or name not in data:
            return None
        if not isinstance(data[name], Tensor):
            return data[name]._feature.shards
        job = self._partition.job
        if job.size > 1:
            raise DGLError(
                f"The other ranks cannot sample by {name!r}, which is a plain tensor of this one. "
                "Store it in a DistTensor."
            )
        return ShardedFeature.over(job, data.policy._entity.bounds, data[name]).shards
