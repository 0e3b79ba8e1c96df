"""Merge parallel edges."""

from typing import Any

from torch import Tensor

from khop.core import EID, DGLGraph, Frame, assemble, contents
from khop.errors import DGLError
from khop.kernels.reference._shared import sum_by, widened
from khop.storage import take_rows
from khop.transforms._graphs import cloned, refuse_block
from khop.transforms._pairs import Merged, merge_parallel

_AGGREGATORS = ("arbitrary", "sum", "mean")


def to_simple(
    g: DGLGraph,
    return_counts: str | None = "count",
    writeback_mapping: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = False,
    aggregator: str = "arbitrary",
) -> Any:
    """Merge parallel edges, and order the result by source and then by destination.

    Args:
        g: The graph. A batch becomes one graph.
        return_counts: The key under which to store how many edges (E',) were merged into each.
        writeback_mapping: Also return the new id (E,) of each old edge, as a dict by relation if
            there are several.
        copy_ndata: Share the node features.
        copy_edata: Merge the edge features.
        aggregator: How: "sum", "mean", or "arbitrary", which takes the first edge's.

    Example:
        >>> simple = khop.to_simple(khop.graph(([1, 0, 1], [0, 2, 0])))
        >>> simple.edges(), simple.edata["count"]
        ((tensor([0, 1]), tensor([2, 0])), tensor([1, 2]))
    """
    refuse_block(g, "to_simple")
    if aggregator not in _AGGREGATORS:
        raise DGLError(f'"aggregator" must be one of {_AGGREGATORS}, not {aggregator!r}.')
    merged = [merge_parallel(relation) for relation in contents(g).relations]
    frames = []
    for pairs, old in zip(merged, contents(g).edge_frames, strict=True):
        frame = (
            _merge_frame(old, pairs, aggregator) if copy_edata else Frame(pairs.relation.num_edges)
        )
        if return_counts is not None:
            frame[return_counts] = pairs.starts.diff().to(g.idtype)
        frames.append(frame)
    relations, nodes = (
        [pairs.relation for pairs in merged],
        cloned(contents(g).node_frames, copy_ndata),
    )
    simple = assemble(contents(g).schema, contents(g).num_nodes, relations, g.idtype, nodes, frames)
    if not writeback_mapping:
        return simple
    maps = [pairs.new_ids().to(g.idtype) for pairs in merged]
    return simple, maps[0] if len(maps) == 1 else dict(
        zip(contents(g).schema.etypes, maps, strict=True)
    )


def _merge_frame(frame: Frame, pairs: Merged, aggregator: str) -> Frame:
    if aggregator == "arbitrary":
        return frame.take(take_rows(pairs.order(), pairs.starts[:-1]).long(), EID)
    counts, new_ids = pairs.starts.diff(), pairs.new_ids()

    def merge(values: Tensor) -> Tensor:
        if aggregator == "sum":
            return sum_by(new_ids, values, len(counts))
        is_float = values.is_floating_point()
        sums = sum_by(new_ids, widened(values) if is_float else values, len(counts))
        means = sums / counts.view(-1, *[1] * (values.ndim - 1))
        return means.to(values.dtype) if is_float else means

    return Frame(len(counts), {key: merge(values) for key, values in frame.items()})
