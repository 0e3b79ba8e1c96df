"""Apply layers to all nodes of a graph, one layer at a time, wherever its features are kept."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from khop import rng
from khop.core import NID, DGLGraph
from khop.core.base import by_type
from khop.core.frame import as_column
from khop.dataloading.kinds import Device
from khop.dataloading.neighbor import NeighborSampler
from khop.loading.prefetcher import prefetched

BlockFunction = Callable[[DGLGraph, Any], Any]
"""From a block and its sources' features (S, ...) to its destinations' (D, ...)."""
Results = Iterator[tuple[Tensor, Tensor]]
"""Runs of nodes (K,), each with its rows (K, ...)."""
_Batch = tuple[Tensor, DGLGraph, dict[str, Tensor]]


class Sweep(NamedTuple):
    """How this process goes over ``graph``.

    Attributes:
        runs: By node type, the runs of nodes (K,) that it computes.
        read: Returns the rows (K, ...) of a table, given it and ids (K,).
        store: Returns a new table of one node type's results, or ``None`` if there are none.
        is_typed: The layers take and return dicts by node type.
        num_threads: How many threads sample and read ahead.
    """

    graph: Any
    runs: Mapping[str, list[Tensor]]
    read: Callable[[Any, Tensor], Tensor]
    store: Callable[[str, Results], Any]
    is_typed: bool
    device: Device
    num_threads: int = 0

    def apply(self, layers: Iterable[BlockFunction], tables: dict[str, Any]) -> dict[str, Any]:
        """Return the last layer's tables by node type, given the first layer's."""
        for layer in layers:
            outputs = {ntype: self._output(layer, ntype, tables) for ntype in self.runs}
            tables = {ntype: table for ntype, table in outputs.items() if table is not None}
        return tables

    def _output(self, layer: BlockFunction, ntype: str, tables: dict[str, Any]) -> Any:
        fetch, count = functools.partial(self._fetch, ntype, tables), self.num_threads
        runs = self.runs[ntype]
        batches = prefetched(fetch, runs, count, count) if count else (fetch(run) for run in runs)
        with contextlib.closing(batches):
            return self.store(ntype, self._results(layer, ntype, batches))

    def _fetch(self, ntype: str, tables: dict[str, Any], nodes: Tensor) -> _Batch:
        # Nothing is drawn, so the global generator need not move.
        with rng.keyed(0):
            (block,) = NeighborSampler([-1]).sample(self.graph, {ntype: nodes})[2]
        x = {name: self.read(tables[name], block.srcnodes[name].data[NID]) for name in tables}
        return nodes, block, x

    def _results(self, layer: BlockFunction, ntype: str, batches: Iterable[_Batch]) -> Results:
        for nodes, block, x in batches:
            block, x = block.to(self.device), {name: x[name].to(self.device) for name in x}
            result = layer(block, x).get(ntype) if self.is_typed else layer(block, x[ntype])
            if result is not None:
                as_column(f"results for {ntype}", result, len(nodes))
                yield nodes, result


def by_node_type(graph: Any, features: Any) -> dict[str, Any]:
    """Return a caller's table, or dict of tables, under the names of the graph's node types."""
    return {graph.ntypes[graph.get_ntype_id(kind)]: x for kind, x in by_type(features).items()}


def work_of(graph: Any, ntype: str, nodes: Tensor) -> Tensor:
    """Return one more than the number of in-edges (K,) of each of ``nodes`` (K,)."""
    work = torch.ones_like(nodes, dtype=torch.int64)
    for etype in graph.canonical_etypes:
        if etype[2] == ntype:
            work += graph.in_degrees(nodes, etype)
    return work


def cut_into_runs(nodes: Tensor, work_so_far: Tensor, most: int) -> list[Tensor]:
    """Cut ``nodes`` (K,) wherever the running total of their work (K,) passes ``most`` again."""
    sizes = (work_so_far // most).unique_consecutive(return_counts=True)[1]
    return list(nodes.split(sizes.tolist())) if len(sizes) else []
