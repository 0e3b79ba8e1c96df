"""Lock host memory in place, and see it from a GPU as an ordinary tensor.

Under CUDA's unified addressing a locked page has one address for the host and every GPU. So a
CUDA tensor at that address serves Triton's kernels and PyTorch's operators alike.
"""

import os
import threading
import weakref
from typing import Any

import torch
from torch import Tensor

from khop.errors import DGLError
from khop.storage.feature import TensorFeature

# cudaHostRegisterPortable | cudaHostRegisterMapped: for every GPU, and readable by kernels.
_FLAGS = 0x1 | 0x2


def gpu_device(device: Any = None) -> torch.device:
    """Return ``device`` with its index, by default the current GPU. Anything else is refused."""
    found = torch.device(
        ("cuda" if torch.cuda.is_available() else "cpu") if device is None else device
    )
    if found.type != "cuda" or not torch.cuda.is_available():
        raise DGLError(f"This needs a CUDA device, and {device or 'this machine'} offers none.")
    return torch.empty(0, device=found).device


class _Region:
    """A storage's memory, which stays locked for as long as it has users."""

    def __init__(self, storage: torch.UntypedStorage, is_locked: bool) -> None:
        self.storage, self.start = storage, storage.data_ptr()
        self.stop, self.users = self.start + storage.nbytes(), 0
        self.readers: set[torch.device] = set()
        self._is_ours, self._pid = not is_locked, os.getpid()
        if self._is_ours:
            status = torch.cuda.cudart().cudaHostRegister(self.start, storage.nbytes(), _FLAGS)
            if int(status):
                raise DGLError(
                    f"CUDA cannot pin {storage.nbytes():,} bytes (error {int(status)}). They must "
                    "fit in memory, and not be a read-only mapping of a file."
                )

    def leave(self) -> None:
        """Lose a user. After the last, wait for the kernels that may still read, and unlock."""
        with _lock:
            self.users -= 1
            if self.users or os.getpid() != self._pid:
                return
            _regions.remove(self)
            for device in self.readers:
                torch.cuda.synchronize(device)
            if self._is_ours:
                torch.cuda.cudart().cudaHostUnregister(self.start)


_regions: list[_Region] = []
# Re-entrant, since the garbage collector may release a pin at any point.
_lock = threading.RLock()


def _region_of(tensor: Tensor) -> _Region | None:
    start = tensor.untyped_storage().data_ptr()
    stop = start + tensor.untyped_storage().nbytes()
    for region in _regions.copy():
        if region.users and region.start < stop and start < region.stop:
            if region.storage.data_ptr() != region.start:
                raise DGLError("A pinned tensor has moved: share or resize it before pinning it.")
            if start < region.start or region.stop < stop:
                raise DGLError("Only a part of this tensor is pinned; pin the whole of it first.")
            return region
    return None


class Pin:
    """Keeps the storage of a CPU tensor page-locked, until it is dropped or unpinned."""

    def __init__(self, tensor: Tensor) -> None:
        if not isinstance(tensor, Tensor) or not tensor.is_cpu or tensor.layout != torch.strided:
            found = tensor.type() if isinstance(tensor, Tensor) else type(tensor).__name__
            raise DGLError(f"Only a dense tensor on the CPU can be pinned, not a {found}.")
        gpu_device()
        with _lock:
            region = _region_of(tensor)
            if region is None:
                region = _Region(tensor.untyped_storage(), is_pinned(tensor))
                _regions.append(region)
            region.users += 1
        self._region, self._release = region, weakref.finalize(self, region.leave)
        self._release.atexit = False

    def unpin_memory_(self) -> None:
        """Let go. The memory stays locked while another pin, graph or batch needs it."""
        self._release()


def is_pinned(tensor: Tensor) -> bool:
    """Say whether a GPU can read a CPU tensor where it is."""
    if not tensor.untyped_storage().nbytes() or _region_of(tensor) is not None:
        return True
    return tensor.is_pinned()


def can_read_in_place(table: Tensor, ids: Any) -> bool:
    """Say whether ``ids`` are on a GPU, and ``table`` is pinned and needs no gradient."""
    is_asked_from_gpu = isinstance(ids, Tensor) and ids.is_cuda
    return is_asked_from_gpu and table.is_cpu and not table.requires_grad and is_pinned(table)


def mapped(tensor: Tensor, device: torch.device) -> Tensor:
    """Return a tensor on the GPU ``device`` whose memory is that of ``tensor``, which it pins."""
    pin, host = Pin(tensor), tensor.untyped_storage()
    if not tensor.numel():
        return torch.empty_like(tensor, device=device)
    # `__cuda_array_interface__` would copy memory that was locked under another GPU.
    storage = torch._C._construct_storage_from_data_pointer(host.data_ptr(), device, host.nbytes())
    storage._pin = pin  # type: ignore[attr-defined]
    pin._region.readers.add(device)
    view = torch.empty(0, dtype=tensor.dtype, device=device)
    return view.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def is_mapped(tensor: Tensor) -> bool:
    """Say whether the memory of ``tensor`` came from ``mapped``, and so from no allocator."""
    return hasattr(tensor.untyped_storage(), "_pin")


class PinnedFeature(TensorFeature):
    """Rows of a CPU tensor (N, ...), which a GPU reads and writes in place, without a copy.

    The tensor is pinned for as long as this lives. No gradient flows to it.

    Args:
        device: The GPU; by default the current one.
    """

    def __init__(self, tensor: Tensor, device: Any = None) -> None:
        super().__init__(mapped(tensor, gpu_device(device)))
        self._host = tensor

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return PinnedFeature, (self._host, self.device)
