"""``torch.cuda``, and the calls to CUDA's runtime that pin memory."""

import contextlib
import gc
import types

import torch

from gpu.pretend import capture, machine, memory
from gpu.pretend.machine import DeviceError, current_stream, resolved, thread
from gpu.pretend.tensors import locked
from khop.loading import transfer
from khop.storage import pinning

MEMORY_BYTES = 16 << 30


def _set_device(device):
    thread.index = resolved(device).index
    machine.state.log.contexts.add(thread.index)


def _set_stream(stream):
    if stream.device.index != thread.index:
        _set_device(stream.device)
    thread.streams[thread.index] = stream


@contextlib.contextmanager
def _using_stream(stream):
    # As in PyTorch, leaving sets the earlier device again, which opens a context there.
    earlier, replaced = current_stream(), current_stream(stream.device)
    _set_stream(stream)
    try:
        yield
    finally:
        _set_stream(replaced)
        _set_stream(earlier)


@contextlib.contextmanager
def _using_device(device):
    earlier = thread.index
    if device != -1:
        _set_device(device)
    try:
        yield
    finally:
        thread.index = earlier


def _synchronize(device=None):
    device = resolved("cuda" if device is None else device)
    everything = machine.state.default_streams[device.index].record_event()
    for stream in machine.state.streams:
        if stream.device == device:
            everything.clock |= stream.clock
    everything.synchronize("a wait for the whole device")


class _Runtime:
    """Locks nothing, but refuses what CUDA would."""

    def __init__(self):
        self._views = {}

    def cudaHostRegister(self, start, size, flags):
        is_apart = all(stop <= start or start + size <= other for other, stop in locked.items())
        if not (size and is_apart and flags & 2):
            raise DeviceError("Memory must be mapped, and registered only once")
        locked[start] = start + size
        return 0

    def cudaHostUnregister(self, start):
        del locked[start]
        marks = [mark for tag in self._views.pop(start, ()) for mark, _ in tag.reads.values()]
        if not all(map(machine.is_finished, marks)):
            machine.report_hazard("unpinned while a kernel may read it")

    def storage_at(self, address, device, size, make=torch._C._construct_storage_from_data_pointer):
        storage = make(address, memory.CPU, size)
        storage._tag = memory.Tag(device, is_borrowed=True)
        for start, stop in locked.items():
            if start <= address < stop:
                self._views.setdefault(start, []).append(storage._tag)
        return storage


def _release_pins():
    """A pin that outlived the devices would call the real runtime."""
    if pinning._regions:
        gc.collect()
    for region in pinning._regions:
        region._pid = None
    pinning._regions.clear()
    locked.clear()


def install(patch, stack):
    runtime = _Runtime()
    card = types.SimpleNamespace(name="Pretend GPU", total_memory=MEMORY_BYTES)
    for name, new in {
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "device_count": lambda: machine.NUM_DEVICES,
        "get_device_name": lambda device=None: card.name,
        "get_device_properties": lambda device=None: card,
        "get_device_capability": lambda device=None: (9, 0),
        "mem_get_info": lambda device=None: (MEMORY_BYTES, MEMORY_BYTES),
        "memory_allocated": lambda device=None: 0,
        "max_memory_allocated": lambda device=None: 0,
        "reset_peak_memory_stats": lambda device=None: None,
        "current_device": lambda: thread.index,
        "set_device": _set_device,
        "device": _using_device,
        "Stream": machine.Stream,
        "Event": machine.Event,
        "current_stream": current_stream,
        "stream": _using_stream,
        "synchronize": _synchronize,
        "_sleep": lambda cycles: None,
        "CUDAGraph": capture.CUDAGraph,
        "graph": capture.graph,
        "is_current_stream_capturing": lambda: machine.state.tape is not None,
        "cudart": lambda: runtime,
        # All devices draw from the CPU's generator.
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda state, device=None: None,
        "get_rng_state_all": list,
        "manual_seed_all": lambda seed: None,
    }.items():
        patch(torch.cuda, name, new)
    patch(torch._C, "_construct_storage_from_data_pointer", runtime.storage_at)
    # PyTorch would choose oneDNN for what it takes to be the CPU's tensors.
    stack.callback(torch._C._set_mkldnn_enabled, torch._C._get_mkldnn_enabled())
    torch._C._set_mkldnn_enabled(False)
    stack.callback(transfer._side_stream.cache_clear)
    stack.callback(_release_pins)
