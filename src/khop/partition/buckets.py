"""Group more edges than fit in memory by ranges of nodes, each of which then sorts in memory."""

import itertools
from collections.abc import Sequence
from typing import IO

import torch
from torch import Tensor

from khop import kernels
from khop.partition.arrays import as_bytes
from khop.partition.pieces import grouped, groups
from khop.runtime import buffers

BUCKET_PIECES = 2
"""The ``scale`` of the ``row_ranges`` that make good buckets."""


class Buckets:
    """Edges that wait in ``scratch``, as ``width`` integers each. The first chooses the bucket.

    Args:
        ranges: The nodes of each bucket, which follow each other from 0 on.
        counts: How many edges each bucket will get.
        rooms: How many integers each takes in the file, if more than it needs.
    """

    def __init__(
        self,
        scratch: IO[bytes],
        ranges: Sequence[tuple[int, int]],
        counts: Sequence[int],
        width: int,
        dtype: torch.dtype,
        rooms: Sequence[int] | None = None,
    ) -> None:
        self._scratch, self._counts, self._width, self._dtype = scratch, counts, width, dtype
        self._starts = [0, *itertools.accumulate(rooms or [width * count for count in counts])]
        self._dealt = [0] * len(ranges)
        names = torch.arange(len(ranges), dtype=torch.uint8 if len(ranges) <= 256 else torch.int32)
        sizes = torch.tensor([last - first for first, last in ranges], dtype=torch.int64)
        self._bucket_of = torch.from_numpy(names.numpy().repeat(sizes.numpy()))

    def deal(self, *columns: Tensor) -> None:
        """Add edges, given as ``width`` columns (K,). Each bucket keeps their order."""
        keys = kernels.gather_rows(self._bucket_of, columns[0])
        order, bounds = grouped(keys, len(self._counts))
        for lane, column in enumerate(columns):
            values = kernels.gather_rows(column, order).to(self._dtype)
            for bucket, span in groups(bounds):
                self._seek(bucket, lane * self._counts[bucket] + self._dealt[bucket])
                self._scratch.write(as_bytes(values[span]).data)
        for bucket, span in groups(bounds):
            self._dealt[bucket] += span.stop - span.start

    def read(self, bucket: int) -> Tensor:
        """Return a bucket's edges (width, K), once all have been dealt."""
        assert self._dealt[bucket] == self._counts[bucket]
        edges = buffers.empty((self._width, self._counts[bucket]), self._dtype)
        self._seek(bucket, 0)
        self._scratch.readinto(as_bytes(edges).data)  # type: ignore[attr-defined]
        return edges

    def _seek(self, bucket: int, place: int) -> None:
        self._scratch.seek(self._dtype.itemsize * (self._starts[bucket] + place))
