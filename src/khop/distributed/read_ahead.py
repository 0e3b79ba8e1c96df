"""Fetch with a batch the rows that the loop has read for the batches before it.

A program that reads ``g.ndata["x"][inputs]`` has named nothing to prefetch. So a loader notes which
features are read by a batch's input or output nodes, and its threads read those ahead. Rows are
handed over only for equal ids, and only if nothing has been written to the feature since.
"""

import contextlib
import threading
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from khop.errors import DGLError

_Slot = tuple[int, Any]
"""A place in a batch, and the node type if a dict stands there."""
_ID_TYPES = (torch.int32, torch.int64)
_loop = threading.local()


class Watched(Protocol):
    """What is needed here of ``Shards``."""

    version: object
    is_exposed: bool

    def read(self, ids: Tensor, watch: bool = False) -> Tensor:
        """Return the rows (K, ...) of ``ids`` (K,)."""


class Fetched(NamedTuple):
    """A batch's ``ids`` (K,), and by feature and slot its version and its ``rows`` (K, ...)."""

    ids: dict[_Slot, Tensor]
    rows: dict[tuple[Watched, _Slot], tuple[object, Tensor]]


class Habits:
    """What one loader's loop reads."""

    def __init__(self) -> None:
        self._wanted: dict[tuple[weakref.ref[Watched], _Slot], int] = {}
        self._written: weakref.WeakSet[Watched] = weakref.WeakSet()
        self._current = Fetched({}, {})

    def fetch(self, batch: Any) -> Fetched:
        """On any thread, read ahead for a batch as its sampler gave it."""
        found = Fetched(_ids_in(batch), {})
        for (reference, slot), count in self._wanted.copy().items():
            shards, ids = reference(), found.ids.get(slot)
            if shards is None or shards.is_exposed or ids is None or not len(ids):
                continue
            # A program may have used one batch's ids on the rows of another type.
            if ids.min() >= 0 and ids.max() < count:
                # The feature may be gone by now. If it is not, the loop's own read will raise.
                with contextlib.suppress(DGLError):
                    found.rows[shards, slot] = shards.version, shards.read(ids, watch=True)
        return found

    def offer(self, fetched: Fetched) -> None:
        """Let this thread's reads take the rows of the batch that it is about to get."""
        for shards, slot in self._current.rows:
            self._wanted.pop((weakref.ref(shards), slot), None)
        self._current, _loop.habits = fetched, weakref.ref(self)

    def _take(self, shards: Watched, count: int, ids: Tensor) -> Tensor | None:
        for slot, own in self._current.ids.items():
            if own.shape == ids.shape and own.equal(ids.to(own)):
                version, rows = self._current.rows.pop((shards, slot), (shards.version, None))
                if version is not shards.version or shards.is_exposed:
                    self._written.add(shards)
                if shards in self._written:
                    self._wanted.pop((weakref.ref(shards), slot), None)
                    return None
                self._wanted[weakref.ref(shards), slot] = count
                return rows
        return None


def read_already(shards: Watched, count: int, ids: Tensor) -> Tensor | None:
    """Return the rows (K, ...) of ``ids`` (K,) among ``count``, if they came with the batch."""
    habits = getattr(_loop, "habits", lambda: None)()
    return habits and habits._take(shards, count, ids)


def _ids_in(batch: Any) -> dict[_Slot, Tensor]:
    found = {}
    for place, item in enumerate(batch[:2] if isinstance(batch, tuple | list) else ()):
        for ntype, ids in item.items() if isinstance(item, Mapping) else [(None, item)]:
            if isinstance(ids, Tensor) and ids.is_cpu and ids.dtype in _ID_TYPES and ids.ndim == 1:
                found[place, ntype] = ids.to(torch.int64, copy=True)
    return found
