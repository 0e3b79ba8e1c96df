"""Inference over a whole graph, one layer at a time, in bounded memory."""

import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from khop.core import NID, DGLGraph
from khop.core.base import by_type
from khop.core.frame import as_column
from khop.dataloading import NeighborSampler
from khop.errors import DGLError
from khop.io.claims import writing
from khop.io.files import PathLike
from khop.storage import DiskFeature, Feature, TensorFeature
from khop.storage.disk import map_file
from khop.structure.checked import as_count

__all__ = ["infer_by_layer"]

Layer = Callable[[DGLGraph, Any], Any]


@torch.no_grad()
def infer_by_layer(
    graph: DGLGraph,
    layers: Iterable[Layer],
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
    typed, inputs = isinstance(features, Mapping), {}
    for ntype, table in by_type(features).items():
        name = graph.ntypes[graph.get_ntype_id(ntype)]
        as_column(f"features of {name}", table, graph.num_nodes(name))
        inputs[name] = table if isinstance(table, Feature) else TensorFeature(table)
    for layer in layers:
        outputs: dict[str, Feature] = {}
        for ntype, nodes, block in _blocks(graph, batch_edges):
            x = {
                name: table.read(block.srcnodes[name].data[NID]).to(device)
                for name, table in inputs.items()
            }
            block = block.to(device)
            result = layer(block, x).get(ntype) if typed else layer(block, x[ntype])
            if result is not None:
                as_column(f"results for {ntype}", result, len(nodes))
                if ntype not in outputs:
                    shape = (graph.num_nodes(ntype), *result.shape[1:])
                    outputs[ntype] = _zeros(shape, result.dtype, folder)
                outputs[ntype].write(nodes, result.cpu())
        inputs = outputs
    results = {ntype: table.read() for ntype, table in inputs.items()}
    return results if typed else results[graph.ntypes[0]]


def _blocks(graph: DGLGraph, batch_edges: int) -> Iterator[tuple[str, Tensor, DGLGraph]]:
    """Cut each node type into runs of ids with about equal work; yield each with its block."""
    sampler = NeighborSampler([-1])
    for type_id, ntype in enumerate(graph.ntypes):
        work = torch.ones(graph.num_nodes(ntype), dtype=torch.int64, device=graph.device)
        for relation, (_, dst) in zip(graph._relations, graph._schema.ends, strict=True):
            if dst == type_id:
                work += relation.degrees(False)
        sizes = (work.cumsum_(0) // batch_edges).unique_consecutive(return_counts=True)[1]
        for nodes in graph.nodes(ntype).split(sizes.tolist() or [0]):
            yield ntype, nodes.cpu(), sampler.sample(graph, {ntype: nodes})[2][0]


def _zeros(shape: tuple[int, ...], dtype: torch.dtype, folder: PathLike | None) -> Feature:
    size = math.prod(shape) * dtype.itemsize
    if folder is None or not size:
        return TensorFeature(torch.zeros(shape, dtype=dtype, device="cpu"))
    with writing(Path(folder)), tempfile.TemporaryFile(dir=folder) as file:
        # Claiming the space now turns a full disk into an error here, not a signal later.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        file.truncate(size)
        mapping = map_file(file.fileno(), shared=True)
    return DiskFeature(torch.frombuffer(mapping, dtype=dtype).view(shape))
