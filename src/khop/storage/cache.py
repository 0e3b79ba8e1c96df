"""A cache of a set size in front of any feature."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from khop import kernels
from khop.storage.feature import Feature
from khop.storage.slots import Slots
from khop.structure import as_ids
from khop.structure.checked import as_count
from khop.structure.ids import cast, uploaded, vouched


class CachedFeature(Feature):
    """Keeps the recently read rows of ``source`` (N, ...) in at most ``max_bytes`` of memory.

    A row can stand in any of eight slots, and replaces the least recently used of them. Writes
    go through to the source. It is safe to use from several threads.

    Args:
        device: Where the cache is kept and its rows are returned, such as a GPU; by default,
            the source's device.

    Attributes:
        hits: How many rows were served from the cache.
        misses: How many were read from the source.

    Example:
        >>> cached = khop.storage.CachedFeature(khop.storage.TensorFeature(torch.eye(9)), 1 << 20)
        >>> for _ in range(4):
        ...     rows = cached.read(torch.tensor([1, 5]))
        >>> cached.hit_rate
        0.75
    """

    def __init__(self, source: Feature, max_bytes: int, device: Any = None) -> None:
        self.source, self.max_bytes = source, as_count(max_bytes, "max_bytes")
        self.hits = self.misses = self._reads = self._writes = 0
        device = source.device if device is None else device
        self._slots = Slots(source.shape, source.dtype, self.max_bytes, device)
        self._rows = self._slots.rows
        if self._rows.is_cuda:
            self._stream = torch.cuda.current_stream(self.device)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return CachedFeature, (self.source, self.max_bytes, self.device)

    @property
    def shape(self) -> tuple[int, ...]:
        """The source's shape (N, ...)."""
        return self.source.shape

    @property
    def dtype(self) -> torch.dtype:
        """The source's dtype."""
        return self.source.dtype

    @property
    def device(self) -> torch.device:
        """The device of the cached rows."""
        return self._rows.device

    @property
    def hit_rate(self) -> float:
        """The share of the rows read so far that came from the cache."""
        return self.hits / max(1, self.hits + self.misses)

    def read(self, ids: Tensor | None = None) -> Tensor:
        """Return the rows ``ids`` (K,) as (K, ...). Reading all rows bypasses the cache."""
        if ids is None:
            return self.source.read().to(self.device)
        ids = self._checked(ids)
        if not len(self._rows):
            self.misses += len(ids)
            return self._fetch(ids)
        with self._turn():
            self._reads += 1
            writes, found = self._writes, self._slots.find(ids, self._reads)
            rows = kernels.gather_rows(self._rows, found.clamp(min=0))
            absent = (found < 0).nonzero()[:, 0]
            self.hits, self.misses = self.hits + len(ids) - len(absent), self.misses + len(absent)
        if len(absent):
            fetched = (
                self._fetch(wanted := vouched(ids[absent], self.shape[0])).detach().contiguous()
            )
            rows.index_copy_(0, absent, fetched)
            with self._turn():
                # What was read while another thread wrote may already be stale.
                if writes == self._writes:
                    self._slots.keep(wanted, fetched, self._reads)
        return rows

    def write(self, ids: Tensor, values: Tensor) -> None:
        """Set the source's rows ``ids`` (K,) to ``values`` (K, ...), and forget the old ones."""
        ids, home = self._checked(ids), self.source.device
        with self._turn():
            self._writes += 1
            self.source.write(ids.to(home), values.to(home))
            if len(self._rows):
                self._slots.forget(ids)

    def _checked(self, ids: Tensor) -> Tensor:
        return uploaded(cast(as_ids(ids, "ids", self.shape[0]), torch.int64), self.device)

    def _fetch(self, ids: Tensor) -> Tensor:
        rows = self.source.read(ids.to(self.source.device))
        return rows.to(self.device, non_blocking=self._rows.is_cuda)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Use the tables after the last thread that did, and on a GPU after the last stream."""
        with self._lock:
            if self._rows.is_cuda:
                stream = torch.cuda.current_stream(self.device)
                if stream != self._stream:
                    stream.wait_stream(self._stream)
                    for table in self._slots.tensors():
                        table.record_stream(stream)
                    self._stream = stream
            yield
