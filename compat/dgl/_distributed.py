"""The signatures that DGL's distributed API had from 2020 on, besides today's."""

import types
from typing import Any

from khop import distributed
from khop.core import DGLGraph, contents
from khop.core.names import DEFAULT_ETYPE, DEFAULT_NTYPE
from khop.distributed.subgraph import with_relations
from khop.errors import DGLError
from khop.partition import GraphPartitionBook, PartitionPolicy
from khop.partition.layout import etype_to_text
from khop.partition.write import features_unfit_for_dgl
from khop.sampling.arguments import fanouts_of

_TRAINER = "default"


def initialize(
    ip_config: Any = None, *hints: Any, num_servers: int = 1, num_workers: int = 0, **options: Any
) -> None:
    """Call ``khop.distributed.initialize``. Counts of servers and samplers are hints too."""
    distributed.initialize(ip_config, **options)


def shutdown_servers() -> None:
    """Do nothing: a rank stops serving when the job ends."""


def get_role() -> str:
    """Return "default", the role of a trainer. No other process uses the graph."""
    return _TRAINER


def init_role(role: str) -> None:
    """Check that ``role`` is "default"."""
    if role != _TRAINER:
        raise DGLError(f'"role" must be {_TRAINER!r}, since samplers are threads; got {role!r}.')


def rank_in_role(role: str) -> int:
    """Return this process's rank among those of the role "default"."""
    init_role(role)
    return distributed.get_rank()


def partition_graph(g: Any, *args: Any, reshuffle: bool = True, **kwargs: Any) -> Any:
    """Call ``khop.distributed.partition_graph``, which gives new ids, for DGL's files."""
    if not reshuffle:
        raise DGLError('"reshuffle" must be True; return_mapping=True gives the old ids.')
    # With a dtype that DGL's files lack, no program can be counting on them.
    kwargs.setdefault("dgl_files", isinstance(g, DGLGraph) and not features_unfit_for_dgl(g))
    return distributed.partition_graph(g, *args, **kwargs)


class DistTensor(distributed.DistTensor):
    """``khop.distributed.DistTensor``, which may also be given the graph as a first argument."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        has_graph = bool(args) and isinstance(args[0], distributed.DistGraph)
        super().__init__(*args[has_graph:], **kwargs)


class DistGraph(distributed.DistGraph):
    """``khop.distributed.DistGraph``, also as ``DistGraph(ip_config, name, conf_file=path)``."""

    _tensor_class = DistTensor

    def __init__(
        self, *args: Any, ip_config: Any = None, conf_file: Any = None, **kwargs: Any
    ) -> None:
        has_ip_config = isinstance(args[1], str) if len(args) > 1 else "graph_name" in kwargs
        if conf_file is not None and kwargs.setdefault("part_config", conf_file) != conf_file:
            raise DGLError('"conf_file" is the old name of "part_config"; give only one.')
        super().__init__(*args[has_ip_config:], **kwargs)

    def sample_neighbors(self, seed_nodes: Any, fanout: Any, *args: Any, **kwargs: Any) -> DGLGraph:
        """Sample as khop's does, and leave out the relations whose fanout is 0, unless all are."""
        frontier = super().sample_neighbors(seed_nodes, fanout, *args, **kwargs)
        # Models loop over the result's relations, and have no layer for those not asked for.
        fanouts = fanouts_of(contents(self).schema, fanout)
        asked = [etype for etype, count in enumerate(fanouts) if count]
        return with_relations(frontier, asked) if 0 < len(asked) < len(fanouts) else frontier

    @property
    def _client(self) -> Any:
        # DGL's own example ended with `g._client.barrier()`, and its copies still do.
        return types.SimpleNamespace(barrier=self.barrier)


class NodePartitionPolicy(PartitionPolicy):
    """The policy of one node type."""

    def __init__(self, partition_book: GraphPartitionBook, ntype: str = DEFAULT_NTYPE) -> None:
        super().__init__(f"node~{ntype}", partition_book)


class EdgePartitionPolicy(PartitionPolicy):
    """The policy of one relation."""

    def __init__(self, partition_book: GraphPartitionBook, etype: Any = DEFAULT_ETYPE) -> None:
        super().__init__(f"edge~{etype_to_text(etype)}", partition_book)
