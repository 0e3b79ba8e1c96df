"""Make batches on a GPU's side stream, while the loop's own stream trains on earlier ones.

Events order the two streams, and no step waits for the whole device. Staging buffers come from
PyTorch's pinned allocator, which reuses one as soon as the copy out of it has finished.
"""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from khop.core import NID, DGLGraph, Frame, contents, derive
from khop.core.column import LazyColumn
from khop.kernels.dispatch import dispatched
from khop.kernels.reference import routing
from khop.storage import Feature, TensorFeature
from khop.storage.pinning import is_mapped
from khop.structure import Relation, check_range
from khop.structure.ids import measured

_copy_rows = dispatched(routing.copy_rows)
# Ids this few may be seeds, which the host checks far sooner than it can ask a GPU.
_MOST_SEEDS = 1 << 16
_HOLDERS = (Frame, LazyColumn, Relation, TensorFeature)


def one_by_one(work: Callable[[Any], Any], items: Iterable[Any]) -> Generator[Any, None, None]:
    """Map on the consumer's own thread."""
    yield from map(work, items)


def overlapped(
    work: Callable[[Any], Any],
    items: Iterable[Any],
    device: torch.device,
    run: Callable[..., Generator[Any, None, None]] = one_by_one,
    reads_device: bool = False,
) -> Generator[Any, None, None]:
    """Yield ``work(item)`` for each item, ready for use on the consumer's current stream.

    Args:
        run: Maps a function over an iterable, which it advances on the consumer's thread.
        reads_device: ``work`` reads tensors on ``device`` besides those in its item, so it must
            always follow what the consumer had queued when the item was taken.
    """
    if is_direct(device):
        yield from run(work, items)
        return
    side = _side_stream(device)

    def hand_over(item: Any) -> tuple[Any, Any]:
        is_needed = _share_with(side, item, device) or reads_device
        return item, torch.cuda.current_stream(device).record_event() if is_needed else None

    def work_aside(order: tuple[Any, Any]) -> tuple[Any, Any]:
        item, ready = order
        # Leaving a stream alone would set the thread's earlier device, and open a context there.
        with torch.cuda.device(device), torch.cuda.stream(side):
            if ready is not None:
                side.wait_event(ready)
            return work(item), side.record_event()

    def receive(parcel: tuple[Any, Any]) -> Any:
        (batch, done), stream = parcel, torch.cuda.current_stream(device)
        stream.wait_event(done)
        _share_with(stream, batch, device)
        return batch

    try:
        with contextlib.closing(run(work_aside, map(hand_over, items))) as parcels:
            yield from map(receive, parcels)
    finally:
        # Batches that were never received may still be reading the graph, or filling its caches.
        torch.cuda.current_stream(device).wait_stream(side)


def is_direct(device: torch.device) -> bool:
    """Say whether batches reach ``device`` without ``overlapped``."""
    return device.type != "cuda"


@functools.cache
def _side_stream(device: torch.device) -> Any:
    # One for all loaders, since the allocator keeps memory by stream. Its kernels are short and
    # the host waits for them, so they go first.
    return torch.cuda.Stream(device, priority=-1)


def _share_with(stream: Any, batch: Any, device: torch.device) -> bool:
    """Keep the memory of a batch until ``stream`` is done with it; say if it has any there."""
    tensors = [tensor for tensor in _tensors_in(batch) if tensor.device == device]
    for tensor in tensors:
        if tensor.layout == torch.strided and not is_mapped(tensor):
            tensor.record_stream(stream)
    return bool(tensors)


def _tensors_in(batch: Any) -> Iterator[Tensor]:
    waiting, seen = [batch], set()
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple | dict):
            waiting += list(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, _HOLDERS) or hasattr(value, "to"):
            waiting += list(getattr(value, "__dict__", {}).values())


def _pinned_buffer(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)


def _needs_staging(tensor: Tensor, device: torch.device) -> bool:
    is_plain = type(tensor) is Tensor and tensor.layout == torch.strided
    is_aside = device.type == "cuda" and torch.cuda.current_stream(device) == _side_stream(device)
    return is_aside and is_plain and tensor.is_cpu and not tensor.requires_grad


def staged(tensor: Tensor, device: torch.device, non_blocking: bool = False) -> Tensor:
    """Return ``tensor`` on ``device``. In ``overlapped`` work it goes through a pinned buffer."""
    source = tensor
    if _needs_staging(tensor, device):
        source, non_blocking = _pinned_buffer(tensor.shape, tensor.dtype).copy_(tensor), True
    moved = source.to(device, non_blocking=non_blocking)
    is_seed_like = tensor.layout == torch.strided and tensor.numel() <= _MOST_SEEDS
    return measured(moved, tensor) if is_seed_like else moved


def staged_rows(source: Feature, rows: Tensor | None, device: torch.device) -> Tensor:
    """Return the ``rows`` (K,) of ``source`` on ``device``, gathered straight into the buffer."""
    table = source.tensor if type(source) is TensorFeature else None
    if (
        rows is None
        or table is None
        or not (_needs_staging(table, device) and table.is_contiguous())
    ):
        return staged(source.read(rows), device)
    rows = rows.to("cpu", torch.int64).contiguous()
    check_range(rows, table.shape[0], "rows")
    buffer = _pinned_buffer((len(rows), *table.shape[1:]), table.dtype)
    _copy_rows(buffer, torch.arange(len(rows), device="cpu"), table.resolve_conj(), rows)
    return buffer.to(device, non_blocking=True)


def staged_graph(graph: DGLGraph, device: torch.device) -> DGLGraph:
    """Return ``graph`` on ``device``. Its structure and original ids are copied now."""
    if is_direct(device) or graph.device.type != "cpu":
        return graph.to(device)
    move = functools.partial(staged, device=device)
    ahead = derive(graph, [relation.mapped(move) for relation in contents(graph).relations])
    for frame in (*contents(ahead).node_frames, *contents(ahead).edge_frames):
        if isinstance(ids := frame.columns.get(NID), Tensor):
            frame.columns[NID] = move(ids)
    return ahead.to(device, non_blocking=True)
