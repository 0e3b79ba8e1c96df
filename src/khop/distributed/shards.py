"""A feature whose rows are spread over the parts."""

import functools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Self

from khop.core.frame import Scheme
from khop.distributed.job import Job
from khop.distributed.read_ahead import read_already
from khop.distributed.routing import Router, copy_rows
from khop.distributed.row_cache import Readers, RowCache
from khop.errors import DGLError
from khop.runtime import buffers, threads
from khop.storage import Feature
from khop.structure import as_ids

# A larger read or write goes in pieces, which bounds a request and an owner's memory.
_PIECE_BYTES = 1 << 26


class Shards:
    """The rows that this process holds, and the way to the others.

    Args:
        tables: By part, a function that gives its contiguous rows. Besides the parts that this
            rank owns there may be mapped files of others, which serve until the first write.

    Attributes:
        version: Changes once any row changes that this process holds or has read with ``watch``.
        is_exposed: Some rank has handed its rows to a user, whose edits ``version`` would miss.
    """

    def __init__(
        self,
        job: Job,
        key: str,
        bounds: Sequence[int],
        scheme: Scheme,
        owners: Sequence[int],
        tables: Mapping[int, Callable[[], Tensor]],
    ) -> None:
        self.job, self.key, self.bounds, self.scheme = job, key, bounds, scheme
        self.owners, self.tables = owners, tables
        self.here = frozenset(tables)
        self._router = Router(bounds, owners, self.here)
        self.version, self.is_exposed = object(), False
        self._writing, self._readers = threading.Lock(), Readers(job, key)
        self.cache = RowCache(scheme, bounds[-1], job.settings.cache_bytes)

    def owned(self) -> dict[int, Tensor]:
        """Return the rows of the parts that this rank owns. Call ``changed`` after editing them."""
        return {p: self.tables[p]() for p in self.tables if self.owners[p] == self.job.rank}

    def changed(self) -> None:
        """Have the other ranks forget the rows that they cached from this one."""
        self.version = object()
        self._readers.revoke()

    def read_into(
        self, out: Tensor, ids: Tensor, forward: bool = True, watch: bool = False
    ) -> None:
        """Fill ``out`` (K, ...) with the rows ``ids`` (K,), asking all owners at once."""
        local, remote = self._router.split(ids, forward)
        visit = self.cache.visit(len(ids)) if remote else None
        if visit is not None:
            remote = [rest for group in remote if len((rest := visit.fill(out, group)).ids)]
        reader = self.job.rank if watch or visit is not None else None
        replies = [self.job.ask(rank, self.key, "read", some, reader) for rank, some, _ in remote]
        for part, some, positions in local:
            copy_rows(out, positions, self.tables[part](), some - self.bounds[part])
        for (_, some, positions), reply in zip(remote, replies, strict=True):
            rows = self.checked_rows(reply.result(), len(some))
            copy_rows(out, positions, rows, None)
            if visit is not None:
                visit.keep(some, rows)

    def read(self, ids: Tensor, watch: bool = False) -> Tensor:
        """Return the rows (K, ...) of ``ids`` (K,), which are in range, read piece by piece."""
        out = buffers.empty((len(ids), *self.scheme.shape), self.scheme.dtype)
        for start in range(0, len(ids), step := self.piece_rows()):
            self.read_into(out[start : start + step], ids[start : start + step], watch=watch)
        return out

    def write_from(self, values: Tensor, ids: Tensor, forward: bool = True) -> None:
        """Set the rows ``ids`` (K,) to ``values`` (K, ...). Of repeated ids the last counts."""
        local, remote = self._router.split(ids, forward)
        replies = [
            self.job.ask(rank, self.key, "write", some, values.index_select(0, positions))
            for rank, some, positions in remote
        ]
        with self._writing, threads.serial():
            for part, some, positions in local:
                copy_rows(self.tables[part](), some - self.bounds[part], values, positions)
                torch.autograd.graph.increment_version(self.tables[part]())
        if local:
            self.changed()
        for reply in replies:
            reply.result()

    def checked_rows(self, values: Any, count: int) -> Tensor:
        """Return ``values``, which must be ``count`` rows of this feature."""
        wanted = ((count, *self.scheme.shape), self.scheme.dtype)
        found = (tuple(values.shape), values.dtype) if isinstance(values, Tensor) else type(values)
        if found != wanted:
            raise DGLError(f"Expected rows of shape and dtype {wanted}, not {found}.")
        return values

    def serve_read(self, ids: Any, reader: Any = None) -> Tensor:
        """Return the rows ``ids`` (K,), which must be held here. The rank ``reader`` keeps them."""
        ids = as_ids(ids, "ids", self.bounds[-1])
        if len(ids) > self.piece_rows():
            raise DGLError(f"{len(ids)} rows exceed the {self.piece_rows()} of one request.")
        if reader is not None:
            self._readers.add(reader)
        out = buffers.empty((len(ids), *self.scheme.shape), self.scheme.dtype)
        self.read_into(out, ids, forward=False)
        return out

    def serve_write(self, ids: Any, values: Any) -> None:
        """Set the rows ``ids`` (K,), which must be owned here."""
        ids = as_ids(ids, "ids", self.bounds[-1])
        self.write_from(self.checked_rows(values, len(ids)), ids, forward=False)

    def serve_unshare(self) -> None:
        """From now on ask the owners, since a write is about to make their files stale."""
        self.here = frozenset(part for part in self.tables if self.owners[part] == self.job.rank)
        self._router = Router(self.bounds, self.owners, self.here)
        self.version = object()

    def serve_forget(self) -> None:
        """Empty the cache, since an owner's rows have changed."""
        self.cache.forget()
        self.version = object()

    def serve_uncache(self) -> None:
        """Give up the cache, since an owner's rows may change unnoticed."""
        self.cache.close()
        self.is_exposed = True

    def piece_rows(self) -> int:
        """Return how many rows one request may name."""
        row_bytes = math.prod(self.scheme.shape) * self.scheme.dtype.itemsize
        return max(_PIECE_BYTES // (row_bytes + torch.int64.itemsize), 1)


class ShardedFeature(Feature):
    """A user's hold on ``Shards``, which are served for as long as any rank has one.

    Args:
        is_mapped: Other ranks may be reading the files directly.
    """

    def __init__(self, shards: Shards, is_mapped: bool) -> None:
        self.shards, self._is_mapped, self._is_exposed = shards, is_mapped, False
        shards.job.offer(shards.key, shards, self)

    @classmethod
    def over(cls, job: Job, bounds: Sequence[int], values: Tensor) -> Self:
        """In a job of one rank, return a feature whose rows are ``values`` (N, ...) themselves."""
        parts = plain(values).tensor_split(list(bounds[1:-1]))
        tables = {part: functools.partial(parts.__getitem__, part) for part in range(len(parts))}
        scheme = Scheme(tuple(values.shape[1:]), values.dtype)
        return cls(Shards(job, "", bounds, scheme, [0] * len(parts), tables), is_mapped=False)

    def __reduce__(self) -> Any:
        raise DGLError("The rows of a distributed graph stay in its job: they cannot be pickled.")

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape (N, ...) over all parts."""
        return (self.shards.bounds[-1], *self.shards.scheme.shape)

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the values."""
        return self.shards.scheme.dtype

    def read(self, ids: Tensor | None = None) -> Tensor:
        """Return the rows ``ids`` (K,) as a new tensor (K, ...), or else all rows."""
        self.shards.job.check_usable()
        ids = as_ids(range(self.shape[0]) if ids is None else ids, "ids", self.shape[0])
        rows = read_already(self.shards, self.shape[0], ids)
        return self.shards.read(ids) if rows is None else rows

    def write(self, ids: Tensor, values: Tensor) -> None:
        """Set the rows ``ids`` (K,) to ``values`` (K, ...) at their owners, and wait for that."""
        self.shards.job.check_usable()
        ids, step = as_ids(ids, "ids", self.shape[0]), self.shards.piece_rows()
        values = plain(self.shards.checked_rows(values, len(ids)))
        self.unshare()
        for start in range(0, len(ids), step):
            self.shards.write_from(values[start : start + step], ids[start : start + step])

    def unshare(self) -> None:
        """Have every rank read from the owners, as must happen before the first write."""
        if self._is_mapped:
            self.shards.serve_unshare()
            self.shards.job.ask_all(self.shards.key, "unshare")
            self._is_mapped = False

    def expose(self, part: int) -> Tensor:
        """Return an owned part's rows (K, ...) for a user, who may edit them at any time."""
        self.shards.job.check_usable()
        self.unshare()
        if not self._is_exposed:
            self.shards.job.ask_all(self.shards.key, "uncache")
            self._is_exposed = self.shards.is_exposed = True
        return self.shards.tables[part]()


def plain(values: Tensor) -> Tensor:
    """Return ``values`` as kernels take them: dense, contiguous, on the CPU, without a gradient."""
    return values.detach().to_dense().cpu().resolve_conj().resolve_neg().contiguous()
