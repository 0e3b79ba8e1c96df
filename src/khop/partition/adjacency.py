"""The neighbours of every node, along edges of any type and direction, sorted on disk.

A folder holds in-edges only. So each edge is dealt to the bucket of its source, in a scratch file,
and each bucket is then sorted in memory together with the in-edges of the same nodes.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np
import torch
from torch import Tensor

from khop import kernels
from khop.cutting.balance import Adjacency
from khop.partition.arrays import as_bytes
from khop.partition.buckets import BUCKET_PIECES, Buckets
from khop.partition.layout import Layout
from khop.partition.pieces import Progress, in_edges, row_ranges
from khop.storage.disk import map_file
from khop.structure import Relation, index_dtype
from khop.structure.ids import cast


class _Placed(NamedTuple):
    """A relation, and where its two node types start among the nodes of all types."""

    relation: Relation
    first_src: int
    first_dst: int


def sort_neighbors(
    layout: Layout, relations: Sequence[Relation], scratch: IO[bytes], progress: Progress
) -> tuple[Adjacency, np.ndarray]:
    """Return the adjacency, whose neighbours (2 E,) map ``scratch``, and the in-degrees (N,)."""
    starts = [0, *itertools.accumulate(entity.total for entity in layout.nodes)]
    placed = [
        _Placed(relation, starts[src], starts[dst])
        for relation, (src, dst) in zip(relations, layout.schema.ends, strict=True)
    ]
    progress("Sorting neighbours", 0.0)
    degrees, indptr = _count(placed, starts[-1])
    dtype, buckets = index_dtype(starts[-1]), row_ranges(indptr, BUCKET_PIECES)
    # A bucket's out-edges wait as pairs, and it is then overwritten with its sorted neighbours. The
    # room is the larger of the two, and writing never overtakes reading.
    leaving = [int(indptr[b] - indptr[a] - degrees[a:b].sum()) for a, b in buckets]
    rooms = [
        max(2 * n, int(indptr[b] - indptr[a])) for n, (a, b) in zip(leaving, buckets, strict=True)
    ]
    waiting = Buckets(scratch, buckets, leaving, 2, dtype, rooms)
    ranges = [(one, *rows) for one in placed for rows in row_ranges(one.relation.csc().indptr)]
    for done, ((relation, first_src, first_dst), first, last) in enumerate(ranges):
        progress("Sorting neighbours", 0.5 * done / len(ranges))
        src, dst = in_edges(*relation.csc()[:2], first, last)
        waiting.deal(cast(src, dtype) + first_src, cast(dst, dtype) + first_dst + first)
    for bucket, (first, last) in enumerate(buckets):
        progress("Sorting neighbours", 0.5 + 0.5 * bucket / len(buckets))
        pairs = waiting.read(bucket)
        pieces = [(pairs[1], pairs[0]), *_entering(placed, first, last, dtype)]
        others, rows = (torch.cat(side) for side in zip(*pieces, strict=True))
        del pairs, pieces
        wide = index_dtype(starts[-1], len(rows))
        others = kernels.compress_edges(
            cast(rows.sub_(first), wide), cast(others, wide), last - first
        )[1]
        scratch.seek(dtype.itemsize * int(indptr[first]))
        scratch.write(as_bytes(cast(others, dtype)).data)
    scratch.truncate(dtype.itemsize * int(indptr[-1]))
    scratch.flush()
    neighbors = torch.empty(0, dtype=dtype)
    if indptr[-1]:
        neighbors = torch.frombuffer(map_file(scratch.fileno(), shared=False), dtype=dtype)
    return Adjacency(indptr, neighbors, None), degrees.numpy()


def _count(placed: Sequence[_Placed], count: int) -> tuple[Tensor, Tensor]:
    """Return the in-degrees (N,), and where each node's neighbours start (N + 1,)."""
    degrees, indptr = (torch.zeros(size, dtype=torch.int64) for size in (count, count + 1))
    for relation, first_src, first_dst in placed:
        offsets, sources, _ = relation.csc()
        degrees[first_dst : first_dst + relation.num_dst] += offsets.diff()
        indptr[1 + first_src :][: relation.num_src] += kernels.count_ids(sources, relation.num_src)
    indptr[1:] += degrees
    return degrees, indptr.cumsum_(0)


def _entering(
    placed: Sequence[_Placed], first: int, last: int, dtype: torch.dtype
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the sources (E,) and destinations (E,) of the edges into the nodes ``first:last``."""
    for relation, first_src, first_dst in placed:
        low, high = max(first - first_dst, 0), min(last - first_dst, relation.num_dst)
        if low < high:
            src, dst = in_edges(*relation.csc()[:2], low, high)
            yield cast(src, dtype) + first_src, cast(dst, dtype) + (first_dst + low)
