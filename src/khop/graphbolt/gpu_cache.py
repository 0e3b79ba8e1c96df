"""GraphBolt's spelling of a cache on the GPU."""

from typing import Any

from torch import Tensor

from khop import storage
from khop.graphbolt.features import CPUCachedFeature, Feature, with_caches
from khop.storage.pinning import gpu_device


class _AskedFromGpu(storage.Feature):
    """A feature that gets its ids on a GPU, so that pinned rows are read there in place."""

    def __init__(self, feature: Feature) -> None:
        self.feature, self._device = feature, gpu_device()

    shape = property(lambda self: self.feature.shape)
    dtype = property(lambda self: self.feature.dtype)
    device = property(lambda self: self._device)

    def read(self, ids: Tensor | None = None) -> Tensor:
        return self.feature.read(ids)

    def write(self, ids: Tensor, values: Tensor) -> None:
        self.feature.update(values, ids)

    def update(self, value: Tensor) -> None:
        self.feature.update(value)


class GPUCachedFeature(CPUCachedFeature):
    """Keeps the recently read rows (K, ...) of another feature on the current GPU.

    Rows are returned there, and the cache takes at most ``max_cache_size_in_bytes`` of its memory.
    """

    thread_safe = True

    def __init__(self, fallback_feature: Feature, max_cache_size_in_bytes: int) -> None:
        super().__init__(fallback_feature, 0)
        self._rows = storage.CachedFeature(_AskedFromGpu(fallback_feature), max_cache_size_in_bytes)


def gpu_cached_feature(fallback_features: Any, max_cache_size_in_bytes: int) -> Any:
    """Return a ``GPUCachedFeature``, or for a dict of features a dict that shares the memory."""
    return with_caches(GPUCachedFeature, fallback_features, max_cache_size_in_bytes)
