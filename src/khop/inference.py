"""Inference over a whole graph, one layer at a time, in bounded memory."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from khop.core import DGLGraph
from khop.core.frame import as_column
from khop.dataloading.sweep import (
    BlockFunction,
    Results,
    Sweep,
    by_node_type,
    cut_into_runs,
    work_of,
)
from khop.errors import DGLError
from khop.io.files import PathLike
from khop.io.scratch import mapped_zeros
from khop.storage import DiskFeature, Feature, TensorFeature
from khop.structure.checked import as_count

__all__ = ["infer_by_layer"]


@torch.no_grad()
def infer_by_layer(
    graph: DGLGraph,
    layers: Iterable[BlockFunction],
    features: Any,
    *,
    batch_edges: int = 500_000,
    folder: PathLike | None = None,
    device: Any = "cpu",
) -> Any:
    """Apply each layer to all nodes, with all their in-edges, before the next layer starts.

    Args:
        layers: Each is called as ``layer(block, x)`` with the sources' features (S, ...), and
            returns the destinations' (D, ...). Put modules in evaluation mode first.
        features: A tensor or ``Feature`` (N, ...). With a dict by node type, the layers take and
            return such dicts.
        batch_edges: About how many edges and nodes a block holds. A node's edges are never split.
        folder: Keep each layer's results in a nameless file there, rather than in memory.
        device: Where the layers run.

    Returns:
        The last layer's results (N, ...) on the CPU, in the form of ``features``.

    Example:
        >>> g, mean = khop.graph(([0, 1], [2, 2])), khop.ops.copy_u_mean
        >>> khop.inference.infer_by_layer(g, [mean], torch.tensor([1.0, 3.0, 0.0]))
        tensor([0., 0., 2.])
    """
    if graph.is_block or not as_count(batch_edges, "batch_edges"):
        raise DGLError('Inference needs a whole graph, not a block, and a positive "batch_edges".')
    inputs = {}
    for ntype, table in by_node_type(graph, features).items():
        as_column(f"features of {ntype}", table, graph.num_nodes(ntype))
        inputs[ntype] = table if isinstance(table, Feature) else TensorFeature(table)

    def stored(ntype: str, results: Results) -> Feature | None:
        output = None
        for nodes, rows in results:
            if output is None:
                output = _zeros((graph.num_nodes(ntype), *rows.shape[1:]), rows.dtype, folder)
            output.write(nodes.cpu(), rows.cpu())
        return output

    runs = {ntype: _runs(graph, ntype, batch_edges) for ntype in graph.ntypes}
    sweep = Sweep(
        graph,
        runs,
        lambda table, ids: table.read(ids),
        stored,
        isinstance(features, Mapping),
        device,
    )
    results = {ntype: table.read() for ntype, table in sweep.apply(layers, inputs).items()}
    return results if sweep.is_typed else results[graph.ntypes[0]]


def _runs(graph: DGLGraph, ntype: str, batch_edges: int) -> list[Tensor]:
    nodes = graph.nodes(ntype)
    return cut_into_runs(nodes, work_of(graph, ntype, nodes).cumsum_(0), batch_edges) or [nodes]


def _zeros(shape: tuple[int, ...], dtype: torch.dtype, folder: PathLike | None) -> Feature:
    if folder is None or not math.prod(shape):
        return TensorFeature(torch.zeros(shape, dtype=dtype, device="cpu"))
    return DiskFeature(mapped_zeros(shape, dtype, Path(folder)))
