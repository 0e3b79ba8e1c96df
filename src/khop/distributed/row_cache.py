"""A rank's cache of other ranks' rows, and how it is emptied when those rows are written.

Before an owner serves rows that will be cached, it notes the rank that asks. After a write it tells
each such rank to empty its cache, and only then is the write done. Emptying means starting a new
``KeptRows``, so a reply that was still on its way lands in the old one, which nobody reads again.
"""

import math
import threading

import torch
from torch import Tensor

from khop.core.frame import Scheme
from khop.distributed.job import Job
from khop.distributed.routing import IdGroup, copy_rows
from khop.errors import DGLError
from khop.storage.slots import Slots, slot_bytes
from khop.structure.checked import as_count

# A narrower row costs little more to fetch than its id costs to look up. All that a cache can save
# is then the round trip of a short read, such as that of a batch's labels.
_LEAST_ROW_BYTES, _MOST_NARROW_ROWS, _MOST_NARROW_BYTES = 32, 1 << 13, 1 << 24
# A row that was found within this many reads is not replaced, so rare rows only evict each other.
_PROTECTED_READS = 64
_LEAST_PAUSE = 4


class KeptRows:
    """The rows that are cached between two writes. Any number of threads may use them."""

    def __init__(self, slots: Slots) -> None:
        self.reads, self._slots, self._lock = 0, slots, threading.Lock()

    def fill(self, out: Tensor, group: IdGroup) -> IdGroup:
        """Copy the cached rows of ``group`` into ``out`` (K, ...), and return the rest of it."""
        with self._lock:
            found = self._slots.find(group.ids, self.reads + _PROTECTED_READS)
            hit = (found >= 0).numpy()
            copy_rows(out, _where(group.positions, hit), self._slots.rows, _where(found, hit))
        return IdGroup(group.holder, _where(group.ids, ~hit), _where(group.positions, ~hit))

    def keep(self, ids: Tensor, rows: Tensor) -> None:
        """Keep those ``rows`` (K, ...) of ``ids`` (K,) for which there is room."""
        with self._lock:
            self._slots.keep(ids, rows, self.reads)


class RowCache:
    """One feature's cache on one rank. It takes at most ``max_bytes``, from its first use on."""

    def __init__(self, scheme: Scheme, num_rows: int, max_bytes: int) -> None:
        is_wide = math.prod(scheme.shape) * scheme.dtype.itemsize >= _LEAST_ROW_BYTES
        self._most_rows = math.inf if is_wide else _MOST_NARROW_ROWS
        max_bytes = max_bytes if is_wide else min(max_bytes, _MOST_NARROW_BYTES)
        self._is_open = num_rows > 0 and max_bytes >= slot_bytes(*scheme)
        self._layout = ((num_rows, *scheme.shape), scheme.dtype, max_bytes, torch.device("cpu"))
        self._kept: KeptRows | None = None
        self._pause = self._pause_left = 0
        self._lock = threading.Lock()

    def visit(self, count: int) -> KeptRows | None:
        """Return the cached rows for a read of ``count``, or ``None`` if it should go without."""
        if count > self._most_rows:
            return None
        with self._lock:
            if self._pause_left or not self._is_open:
                self._pause_left = max(self._pause_left - 1, 0)
                return None
            self._kept = self._kept or KeptRows(Slots(*self._layout))
            self._kept.reads += 1
            return self._kept

    def forget(self) -> None:
        """Drop all rows. While writes come this often, wait ever longer before keeping any."""
        with self._lock:
            if self._kept is not None:
                has_paid = self._kept.reads > _LEAST_PAUSE
                self._pause = 0 if has_paid else max(2 * self._pause, _LEAST_PAUSE)
                self._kept, self._pause_left = None, self._pause

    def close(self) -> None:
        """Drop all rows, and keep none again."""
        with self._lock:
            self._kept, self._is_open = None, False


class Readers:
    """The ranks that keep rows which this one serves as ``key``."""

    def __init__(self, job: Job, key: str) -> None:
        self._job, self._key = job, key
        self._ranks: set[int] = set()
        self._revoking = threading.Lock()

    def add(self, rank: int) -> None:
        """Note a rank, before its rows are read."""
        if as_count(rank, "reader") == self._job.rank or rank >= self._job.size:
            raise DGLError(f"The reader {rank} is not another rank of the job.")
        self._ranks.add(rank)

    def revoke(self) -> None:
        """Return once no rank keeps a row that was read before this call."""
        with self._revoking:
            for rank in self._ranks.copy():
                self._ranks.discard(rank)
                self._job.call(rank, self._key, "forget")


def _where(values: Tensor, mask: object) -> Tensor:
    # NumPy selects several times faster than PyTorch.
    return torch.from_numpy(values.numpy()[mask])  # type: ignore[call-overload]
