"""Inference over a whole distributed graph, one layer at a time."""

import functools
import itertools
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from khop.dataloading.sweep import (
    BlockFunction,
    Results,
    Sweep,
    by_node_type,
    cut_into_runs,
    work_of,
)
from khop.distributed.graph import DistGraph
from khop.distributed.tensor import DistTensor
from khop.errors import DGLError
from khop.partition.arrays import DTYPES, dtype_name
from khop.structure.checked import as_count

_STEP = "infer_by_layer()"
_THREADS = 2


@torch.no_grad()
def infer_by_layer(
    graph: DistGraph,
    layers: Iterable[BlockFunction],
    features: Any,
    *,
    batch_edges: int = 500_000,
    device: Any = "cpu",
) -> Any:
    """Do what ``khop.inference.infer_by_layer`` does, with each rank working on its own nodes.

    All ranks call it together.

    Args:
        layers: Each is called as ``layer(block, x)``, as often as this rank needs. So they must
            run no collectives: take them from ``model.module``, not from its DDP wrapper.
        features: A ``DistTensor`` (N, ...), or a dict of them by node type.

    Returns:
        The last layer's results as a ``DistTensor`` (N, ...), or a dict of them by node type.
    """
    if not isinstance(graph, DistGraph) or not as_count(batch_edges, "batch_edges"):
        raise DGLError('Inference needs a DistGraph and a positive "batch_edges".')
    job, inputs = graph._partition.job, by_node_type(graph, features)
    for name, table in inputs.items():
        if not isinstance(table, DistTensor) or len(table) != graph.num_nodes(name):
            raise DGLError(
                f"The features of {name!r} must be a DistTensor of its nodes: {table!r}."
            )
    # This also lets every rank finish writing the features.
    runs = job.together(_STEP, lambda: {t: _own_runs(graph, t, batch_edges) for t in graph.ntypes})
    store, is_typed = functools.partial(_collect, graph), isinstance(features, Mapping)
    sweep = Sweep(graph, runs, operator.getitem, store, is_typed, device, _THREADS)
    outputs = sweep.apply(layers, inputs)
    return outputs if is_typed else outputs[graph.ntypes[0]]


def _own_runs(graph: DistGraph, ntype: str, batch_edges: int) -> list[Tensor]:
    """Cut this rank's nodes into runs (K,) of about equal work."""
    runs: list[Tensor] = []
    partition = graph._partition
    bounds = partition.layout.nodes[graph.get_ntype_id(ntype)].bounds
    for part, (start, stop) in enumerate(itertools.pairwise(bounds)):
        if start < stop and graph.rank() in (workers := partition.placement.workers(part)):
            nodes = torch.arange(start, stop, device="cpu")
            work = work_of(graph, ntype, nodes)
            before = work.cumsum(0) - work
            own = before * len(workers) // work.sum() == workers.index(graph.rank())
            runs += cut_into_runs(nodes[own], before[own], batch_edges)
    # A type without nodes still needs one call, to learn the shape of its results.
    return runs if bounds[-1] else [torch.arange(0, device="cpu")]


def _collect(graph: DistGraph, ntype: str, results: Results) -> DistTensor | None:
    """Write all ranks' results into a new tensor, whose shape the first result anywhere gives."""
    job = graph._partition.job
    first = job.together(_STEP, lambda: list(itertools.islice(results, 1)))
    own = [[rows.shape[1:], dtype_name(rows.dtype)] for _, rows in first]
    schemes = list(itertools.chain.from_iterable(job.all_gather(_STEP, own)))
    if not schemes:
        return None
    (row_shape, dtype), policy = schemes[0], graph.get_node_partition_policy(ntype)
    shape = (graph.num_nodes(ntype), *row_shape)
    output = graph._tensor_class(shape, DTYPES[dtype], part_policy=policy)

    def write() -> None:
        for nodes, rows in itertools.chain(first, results):
            output[nodes] = rows

    job.together(_STEP, write)
    return output
