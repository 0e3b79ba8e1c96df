"""Whole copies of small relations. Edges never change, and a copy saves a round trip a hop."""

import collections
import threading
from collections.abc import Callable

import torch
from torch import Tensor

from khop.partition.layout import Layout
from khop.structure import Relation, index_dtype
from khop.structure.checked import checked_relation

# A copy is made once the round trips have cost as much, so a short job never pays for one.
_LEAST_TRIPS, _BYTES_PER_TRIP = 16, 1 << 20

Arrays = tuple[Tensor, Tensor, Tensor | None]
"""A part's in-edges: offsets (K + 1,), sources (E,), and its own edge ids (E,) unless in order."""


class EdgeCopies:
    """Copies that take at most ``max_bytes`` in all. ``fetch(part, etype)`` gives a part's."""

    def __init__(self, layout: Layout, max_bytes: int, fetch: Callable[[int, int], Arrays]) -> None:
        self._layout, self._room, self._fetch = layout, max_bytes, fetch
        self._trips: collections.Counter[int] = collections.Counter()
        self._copying = threading.Lock()
        self.held: dict[int, Relation] = {}

    def note_trip(self, etype: int) -> None:
        """Count a hop that had to ask another rank, and copy its relation if that is due."""
        layout = self._layout
        src, dst = (layout.nodes[end].total for end in layout.schema.ends[etype])
        count = layout.edges[etype].total
        size = index_dtype(src, dst, count).itemsize * (2 * count + dst)
        self._trips[etype] += 1
        if self._trips[etype] < _LEAST_TRIPS + size / _BYTES_PER_TRIP:
            return
        # Other threads go on asking meanwhile.
        if size <= self._room and self._copying.acquire(blocking=False):
            try:
                if etype not in self.held:
                    self.held[etype] = self._copy(etype)
                    self._room -= size
            finally:
                self._copying.release()

    def _copy(self, etype: int) -> Relation:
        layout, edges = self._layout, self._layout.edges[etype]
        src, dst = (layout.nodes[end] for end in layout.schema.ends[etype])
        dtype = index_dtype(src.total, dst.total, edges.total)
        indptr, sources = (
            torch.zeros(dst.total + 1, dtype=dtype),
            torch.empty(edges.total, dtype=dtype),
        )
        eids = None
        for part in range(layout.num_parts):
            arrays, (first, last) = self._fetch(part, etype), edges.bounds[part : part + 2]
            own = checked_relation("csc", *arrays, src.total, dst.size(part), copy=False).csc()
            indptr[dst.bounds[part] : dst.bounds[part + 1] + 1] = own.indptr.to(dtype) + first
            sources[first:last] = own.indices
            if own.eids is not None:
                eids = torch.arange(edges.total, dtype=dtype) if eids is None else eids
                eids[first:last] = own.eids.to(dtype) + first
        return Relation.from_csc(indptr, sources, eids, src.total)
