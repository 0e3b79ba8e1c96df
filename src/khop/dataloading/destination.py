"""Where a loader's batches go, and how the graph and its features are read from there."""

import threading
from collections.abc import Hashable, Mapping
from typing import Any

import torch
from torch import Tensor

from khop.core import DGLGraph, Frame, contents
from khop.core.column import Column, LazyColumn
from khop.errors import DGLError
from khop.loading import transfer
from khop.storage import CachedFeature, Feature, TensorFeature
from khop.storage.pinning import gpu_device
from khop.storage.slots import slot_bytes
from khop.structure.checked import as_count


class Destination:
    """A loader's device. The arguments are those of ``DataLoader``.

    Attributes:
        zero_copy: The GPU samples from a pinned graph.
        caches: The cache of each feature in ``gpu_cache``, by "node" or "edge", type id and name.
    """

    def __init__(
        self,
        graph: Any,
        device: Any,
        pin: bool = True,
        use_uva: bool = False,
        gpu_cache: Any = None,
    ) -> None:
        if use_uva or gpu_cache:
            device = gpu_device(device or (graph.device if graph.device.type == "cuda" else None))
        self.device = torch.empty(0, device=graph.device if device is None else device).device
        self.pin, self.zero_copy = pin, use_uva and graph.device.type == "cpu"
        self.graph, self._sizes = graph, _cache_sizes(graph, gpu_cache or {})
        self.caches: dict[tuple[str, int, str], CachedFeature] = {}
        self._marks: dict[tuple[str, int, str], Hashable] = {}
        self._lock = threading.Lock()
        if self.zero_copy:
            if not isinstance(graph, DGLGraph):
                raise DGLError(
                    f"use_uva=True needs a graph in memory, not a {type(graph).__name__}."
                )
            graph.pin_memory_()
        elif graph.device.type == "cuda":
            _finish_moves(graph)

    def __reduce__(self) -> tuple[Any, ...]:
        # Worker processes only sample, and must not touch the GPU.
        return Destination, (self.graph, None)

    def sampled_graph(self) -> Any:
        """Return the graph that samplers get."""
        if not self.zero_copy:
            return self.graph
        return contents(self.graph.pin_memory_()).pinned.view(self.graph, self.device)

    def move(self, item: Any) -> Any:
        """Return a tensor or a graph on the device, and anything else as it is."""
        if not isinstance(item, Tensor | DGLGraph):
            return item
        if not self.pin:
            return item.to(self.device)
        if isinstance(item, Tensor):
            return transfer.staged(item, self.device)
        return transfer.staged_graph(item, self.device)

    def read(self, column: LazyColumn) -> Tensor:
        """Return the values (K, ...) of ``column`` on the device."""
        source, rows = column.pending
        source = self._behind_cache(source) if self._sizes else source
        if self.pin:
            return transfer.staged_rows(source, rows, self.device).to(column.dtype)
        return source.read(rows).to(self.device).to(column.dtype)

    def _behind_cache(self, source: Feature) -> Feature:
        """Return the cache of ``source``, if it has one. A change to a tensor empties its cache."""
        for place, size in self._sizes.items():
            side, type_id, name = place
            column: Any = _frames(self.graph, side)[type_id].columns.get(name)
            own = column.pending[0] if isinstance(column, LazyColumn) else TensorFeature(column)
            if column is None or _address(own) != _address(source):
                continue
            mark = (_address(own), _version(own))
            with self._lock:
                if self._marks.get(place) != mark:
                    row_bytes = slot_bytes(source.shape[1:], source.dtype)
                    self.caches.pop(place, None)
                    self.caches[place] = CachedFeature(source, size * row_bytes, self.device)
                    self._marks[place] = mark
                return self.caches[place]
        return source


def _frames(graph: Any, side: str) -> list[Frame]:
    return contents(graph).node_frames if side == "node" else contents(graph).edge_frames


def _cache_sizes(graph: Any, gpu_cache: Any) -> dict[tuple[str, int, str], int]:
    is_nested = isinstance(gpu_cache, Mapping) and all(
        side in ("node", "edge") and isinstance(sizes, Mapping) for side, sizes in gpu_cache.items()
    )
    if not is_nested:
        raise DGLError(f'"gpu_cache" must be like {{"node": {{"feat": 1000}}}}, not {gpu_cache!r}.')
    found: dict[Any, int] = {}
    for side, sizes in gpu_cache.items():
        for name, size in sizes.items():
            types = [index for index, frame in enumerate(_frames(graph, side)) if name in frame]
            if not types:
                raise DGLError(f'"gpu_cache" names the {side} feature {name!r}, but there is none.')
            found |= {(side, index, name): as_count(size, "gpu_cache") for index in types}
    return found


def _address(source: Feature) -> Hashable:
    """Name a feature's memory, which a zero-copy view shares with its tensor."""
    if not isinstance(source, TensorFeature):
        return id(source)
    return source.tensor.data_ptr(), source.shape, source.tensor.stride(), source.dtype


def _version(source: Feature) -> int:
    has_versions = isinstance(source, TensorFeature) and not source.tensor.is_inference()
    return source.tensor._version if has_versions else 0  # type: ignore[attr-defined]


def _finish_moves(graph: DGLGraph) -> None:
    """Copy the features that ``graph.to`` left behind, or every batch would fetch its own rows."""
    for frame in (*contents(graph).node_frames, *contents(graph).edge_frames):
        for key, column in list(frame.columns.items()):
            if _is_unmoved(column):
                frame.columns[key] = frame[key]


def _is_unmoved(column: Column) -> bool:
    if isinstance(column, Tensor):
        return False
    source, _ = column.pending
    is_plain = type(source) is TensorFeature and not source.tensor.requires_grad
    return is_plain and source.device != column.device
