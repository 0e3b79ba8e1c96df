"""The edges into and out of a part's nodes, for one range of nodes after another."""

from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

import torch
from torch import Tensor

from khop import kernels
from khop.partition.buckets import BUCKET_PIECES, Buckets
from khop.partition.folder import Folder, PartEdges
from khop.partition.pieces import PIECE_ITEMS, in_edges, row_ranges
from khop.structure.ids import cast


class Incident(NamedTuple):
    """The edges of the nodes ``start:stop``, as sources, destinations and maybe ids (2 or 3, K)."""

    start: int
    stop: int
    entering: Tensor
    leaving: Tensor


def incident_edges(
    folder: Folder,
    part: int,
    has_ids: bool,
    scratch: IO[bytes],
    progress: Callable[[float], object],
) -> Iterator[Incident]:
    """Yield all nodes of a part, of a graph with one relation. Out-edges wait in ``scratch``."""
    layout, edges, width = folder.layout, folder.edges(part, 0), 2 + has_ids
    start, stop = layout.nodes[0].bounds[part : part + 2]
    indptr, sources, eids = edges.owned.csc()
    dtype, first_edge = edges.halo.dtype, layout.edges[0].bounds[part]

    def entering(first: int, last: int) -> Tensor:
        src, dst = (cast(x, dtype) for x in in_edges(indptr, sources, first, last))
        columns = [src, dst + (start + first)]
        if has_ids:
            low, high = int(indptr[first]), int(indptr[last])
            own = torch.arange(low, high, dtype=dtype) if eids is None else eids[low:high]
            columns.append(cast(own, dtype) + first_edge)
        return torch.stack(columns)

    leaving = _out_offsets(edges, start, stop)
    ranges = row_ranges(leaving + indptr, BUCKET_PIECES)
    counts = [int(leaving[last] - leaving[first]) for first, last in ranges]
    waiting, seen = Buckets(scratch, ranges, counts, width, dtype), 0
    total = max(len(sources) + edges.halo.shape[1], 1)
    owned = (entering(*rows) for rows in row_ranges(indptr))
    for pieces in (owned, edges.halo[:width].split(PIECE_ITEMS, 1)):
        for piece in pieces:
            progress(0.3 * seen / total)
            src, *rest = selected(piece, (start <= piece[0]) & (piece[0] < stop))
            waiting.deal(src - start, *rest)
            seen += piece.shape[1]
    for bucket, (first, last) in enumerate(ranges):
        progress(0.3 + 0.7 * bucket / len(ranges))
        out = waiting.read(bucket)
        out[0] += start
        yield Incident(start + first, start + last, entering(first, last), out)


def selected(values: Tensor, is_kept: Tensor) -> Tensor:
    """Return ``values[..., is_kept]``, which NumPy finds several times faster."""
    if values.ndim > 1:
        return torch.stack([selected(row, is_kept) for row in values])
    return torch.from_numpy(values.numpy()[is_kept.numpy()])


def _out_offsets(edges: PartEdges, start: int, stop: int) -> Tensor:
    """Return how many edges leave the nodes before each (K + 1,) of ``start:stop``."""
    offsets = torch.zeros(stop - start + 1, dtype=torch.int64)
    for sources in (edges.owned.csc().indices, edges.halo[0]):
        offsets[1:] += kernels.count_ids(sources, edges.owned.num_src)[start:stop]
    return offsets.cumsum_(0)
