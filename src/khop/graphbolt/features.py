"""GraphBolt's spelling of ``khop.storage``'s features."""

import copy
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Self

from khop import storage
from khop.errors import DGLError
from khop.graphbolt.arrays import beside, checked_rows
from khop.graphbolt.errors import CheckError
from khop.graphbolt.records import Ready, describe, moved
from khop.storage import pinning
from khop.structure.checked import as_count

_POLICIES = (None, "s3-fifo", "sieve", "lru", "clock")


class Feature(storage.Feature):
    """A table of rows (N, ...). Subclasses give ``read``, ``size``, ``count`` and ``update``.

    It is a ``khop.storage.Feature``, so it can also stand in ``g.ndata``.
    """

    def read(self, ids: Tensor | None = None) -> Tensor:
        """Return the rows ``ids`` (K,) as (K, ...), or else all rows."""
        raise NotImplementedError(f"{type(self).__name__} does not define read().")

    def size(self) -> torch.Size:
        """Return the shape of one row."""
        raise NotImplementedError(f"{type(self).__name__} does not define size().")

    def count(self) -> int:
        """Return the number of rows."""
        raise NotImplementedError(f"{type(self).__name__} does not define count().")

    def update(self, value: Tensor, ids: Tensor | None = None) -> None:
        """Set the rows ``ids`` (K,) to ``value`` (K, ...), or else replace the whole table."""
        raise NotImplementedError(f"{type(self).__name__} does not define update().")

    def metadata(self) -> dict[str, Any]:
        """Return what else is known about the feature."""
        return {}

    def read_async(self, ids: Tensor) -> Iterator[Any]:
        """Yield one object, whose ``wait()`` returns the rows ``ids`` (K,)."""
        yield Ready(self.read(ids))

    def read_async_num_stages(self, ids_device: torch.device) -> int:
        """Return how often ``read_async`` yields."""
        return 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape (N, ...) of the whole table."""
        return (self.count(), *self.size())

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the values."""
        return self.read(torch.arange(min(self.count(), 1))).dtype

    def write(self, ids: Tensor, values: Tensor) -> None:
        """Set the rows ``ids`` (K,) to ``values`` (K, ...)."""
        self.update(values, ids)


class StoredFeature(Feature):
    """The rows of a ``khop.storage.Feature``, with ids and values checked."""

    def __init__(self, rows: Any, metadata: dict[str, Any] | None = None) -> None:
        self._rows, self._metadata = rows, metadata

    def read(self, ids: Tensor | None = None) -> Tensor:
        """Return the rows ``ids`` (K,) as (K, ...), or else all rows."""
        if ids is None:
            return self._rows.read()
        return beside(self._rows.read(checked_rows(ids, self.count())), ids)

    def size(self) -> torch.Size:
        """Return the shape of one row."""
        return torch.Size(self._rows.shape[1:])

    def count(self) -> int:
        """Return the number of rows."""
        return self._rows.shape[0]

    def update(self, value: Tensor, ids: Tensor | None = None) -> None:
        """Set the rows ``ids`` (K,) to ``value`` (K, ...), or else replace the whole table."""
        if ids is None:
            self._replace(value)
            return
        ids = checked_rows(ids, self.count())
        if value.shape != (len(ids), *self.size()) or value.dtype != self.dtype:
            raise CheckError(
                f"{len(ids)} rows of this feature are {self.dtype} in the shape "
                f"{(len(ids), *self.size())}, not {value.dtype} in {tuple(value.shape)}."
            )
        self._rows.write(ids.to(self.device), value.to(self.device))

    def _replace(self, value: Tensor) -> None:
        self._rows = storage.TensorFeature(_as_table(value))

    def metadata(self) -> dict[str, Any]:
        """Return what else is known about the feature."""
        return {} if self._metadata is None else self._metadata

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the values."""
        return self._rows.dtype

    @property
    def device(self) -> torch.device:
        """The device of the rows."""
        return self._rows.device

    def is_pinned(self) -> bool:
        """Say whether the rows are in pinned memory."""
        return isinstance(self._rows, storage.TensorFeature) and self._rows.tensor.is_pinned()

    def to(self, device: Any) -> Self:
        """Return the feature itself: its rows go to the device of the ids that ask for them."""
        return self

    def pin_memory_(self) -> Self:
        """Return the feature itself, which is not held in memory as a whole."""
        return self

    def __repr__(self) -> str:
        return describe(
            self, {"shape": self.shape, "dtype": self.dtype, "metadata": self.metadata()}
        )


class TorchBasedFeature(StoredFeature):
    """The rows of a tensor (N, D, ...), which is shared if it is contiguous.

    Example:
        >>> khop.graphbolt.TorchBasedFeature(torch.eye(3)).read(torch.tensor([2]))
        tensor([[0., 0., 1.]])
    """

    thread_safe = True

    def __init__(self, torch_feature: Tensor, metadata: dict[str, Any] | None = None) -> None:
        super().__init__(storage.TensorFeature(_as_table(torch_feature)), metadata)
        self._pins: dict[torch.device | None, Any] = {}

    def read(self, ids: Tensor | None = None) -> Tensor:
        """Return the rows ``ids`` (K,), or else all. A GPU reads pinned rows where they are."""
        if ids is None or not pinning.can_read_in_place(self._rows.tensor, ids):
            return super().read(ids)
        if ids.device not in self._pins:
            self._pins[ids.device] = pinning.PinnedFeature(self._rows.tensor, ids.device)
        return self._pins[ids.device].read(checked_rows(ids, self.count()))

    def _replace(self, value: Tensor) -> None:
        super()._replace(value)
        self._pins = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pins": {}}

    def to(self, device: Any) -> Self:
        """Return a copy of the feature whose tensor is on ``device``, or in "pinned" memory."""
        other = copy.copy(self)
        other._replace(moved(self._rows.tensor, device))
        return other

    def pin_memory_(self) -> Self:
        """Pin the tensor where it is, and return self."""
        self._pins[None] = pinning.Pin(self._rows.tensor)
        return self


def _as_table(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise CheckError(f"A feature must be a tensor, not {type(tensor)}.")
    if tensor.ndim < 2:
        raise CheckError(
            "dimension of torch_feature in TorchBasedFeature must be greater than 1, "
            f"but got {tensor.ndim} dimension."
        )
    return tensor.contiguous()


class DiskBasedFeature(StoredFeature):
    """The rows (N, ...) of a ``.npy`` file, which is mapped and never changed.

    Args:
        num_threads: A tuning hint without effect.
    """

    thread_safe = True

    def __init__(
        self,
        path: str | os.PathLike[str],
        metadata: dict[str, Any] | None = None,
        num_threads: int | None = None,
    ) -> None:
        super().__init__(storage.DiskFeature(path), metadata)

    def read_into_memory(self) -> TorchBasedFeature:
        """Return the same rows as a feature in memory."""
        return TorchBasedFeature(self.read().clone(), self._metadata)


class CPUCachedFeature(StoredFeature):
    """Keeps the recently read rows of another feature in at most ``max_cache_size_in_bytes``.

    Args:
        policy: A tuning hint without effect, like ``pin_memory``: the least recently used row goes.

    Example:
        >>> gb = khop.graphbolt
        >>> cached = gb.cpu_cached_feature(gb.TorchBasedFeature(torch.eye(9)), 1 << 20)
        >>> for _ in range(4):
        ...     rows = cached.read(torch.tensor([1, 5]))
        >>> cached.miss_rate
        0.25
    """

    thread_safe = True

    def __init__(
        self,
        fallback_feature: Feature,
        max_cache_size_in_bytes: int,
        policy: str | None = None,
        pin_memory: bool = False,
    ) -> None:
        if not isinstance(fallback_feature, Feature):
            raise CheckError(f'"fallback_feature" must be a Feature, not {type(fallback_feature)}.')
        if policy not in _POLICIES:
            raise DGLError(f'"policy" must be one of {_POLICIES}, not {policy!r}.')
        cache = storage.CachedFeature(fallback_feature, max_cache_size_in_bytes)
        super().__init__(cache, fallback_feature.metadata())
        self._parts = (fallback_feature,)

    def _replace(self, value: Tensor) -> None:
        self._rows.source.update(value)
        self._rows = storage.CachedFeature(self._rows.source, self._rows.max_bytes)

    @property
    def cache_size_in_bytes(self) -> int:
        """The most memory that the cache takes."""
        return self._rows.max_bytes

    @property
    def miss_rate(self) -> float:
        """The share of the rows read so far that the cache did not hold."""
        return self._rows.misses / max(1, self._rows.hits + self._rows.misses)


def cpu_cached_feature(
    fallback_features: Any,
    max_cache_size_in_bytes: int,
    policy: str | None = None,
    pin_memory: bool = False,
) -> Any:
    """Return a ``CPUCachedFeature``, or for a dict of features a dict that shares the memory."""
    return with_caches(
        CPUCachedFeature, fallback_features, max_cache_size_in_bytes, policy, pin_memory
    )


def with_caches(kind: type, features: Any, max_bytes: int, *options: Any) -> Any:
    """Put a cache in front of a feature, or of each in a dict in proportion to its size."""
    if not isinstance(features, Mapping):
        return kind(features, max_bytes, *options)
    sizes = {key: math.prod(rows.shape) * rows.dtype.itemsize for key, rows in features.items()}
    budget, total = as_count(max_bytes, "max_cache_size_in_bytes"), max(sum(sizes.values()), 1)
    return {key: kind(features[key], budget * sizes[key] // total, *options) for key in features}
