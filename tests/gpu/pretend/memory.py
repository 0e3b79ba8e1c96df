"""The tags that put a storage on a device, and the streams that have used it."""

import contextlib

import torch

from gpu.pretend import machine

CPU = torch.device("cpu")
Base = torch._C.TensorBase


class Tag:
    """The place of one storage.

    Attributes:
        is_open: PyTorch made it in C++ like some other tensor, so its first use settles the device.
        is_borrowed: The memory is the host's, and so belongs to no allocator.
        home: The stream whose allocator gets the memory back.
        written: The mark of the latest write by a GPU.
        reads: For each stream, the mark of its latest use and where that was.
        recorded: The streams that the allocator was told of.
    """

    def __init__(self, device, is_open=False, is_borrowed=False):
        self.is_borrowed = is_borrowed
        self.device, self.is_open, self.log = device, is_open, machine.state.log
        self.written, self.reads, self.recorded = None, {}, set()
        self.home = machine.current_stream(device) if device.type == "cuda" else None

    def __del__(self):
        if self.home is None or self.is_borrowed or self.log is not machine.state.log:
            return
        for stream, (mark, where) in self.reads.items():
            if stream not in self.recorded and not self.home.follows(mark):
                machine.report_hazard("freed while another stream may use it", where)


def storage_of(tensor):
    if tensor.layout != torch.strided:
        with machine.hidden(), torch.no_grad():
            tensor = tensor._values() if tensor.layout == torch.sparse_coo else tensor.values()
    with torch._C.DisableTorchFunctionSubclass():
        return Base.untyped_storage(tensor)


def tag_of(tensor):
    try:
        return getattr(storage_of(tensor), "_tag", None)
    except RuntimeError:  # The wrappers of torch.func have no storage.
        return None


def place(tensor, device, is_open=False):
    """Put ``tensor`` on ``device``, and return it."""
    with contextlib.suppress(RuntimeError):
        storage_of(tensor)._tag = Tag(device, is_open)
    return tensor


def device_of(tensor):
    tag = tag_of(tensor)
    return tag.device if tag else Base.device.__get__(tensor)


def is_on_gpu(tensor):
    return device_of(tensor).type == "cuda"


def use(device, read, written=()):
    """Queue work on the current stream of ``device``, and report the races that it enters."""
    stream = machine.current_stream(device)
    mark = stream.queue()
    for tag in _live_tags((*read, *written)):
        if tag.written and not stream.follows(tag.written):
            machine.report_hazard("used before another stream has written it")
        tag.reads[stream] = mark, None if stream is tag.home else machine.caller()
    for tag in _live_tags(written):
        if not all(stream.follows(earlier) for earlier, _ in list(tag.reads.values())):
            machine.report_hazard("written while another stream may read it")
        tag.written = mark


def use_on_host(tensors):
    """Report any of ``tensors`` that a GPU may still be copying into."""
    if any(tag.written and not machine.is_finished(tag.written) for tag in _live_tags(tensors)):
        machine.report_hazard("read by the host before the copy has arrived")


def _live_tags(tensors):
    tags = [tag_of(tensor) for tensor in tensors if tensor.numel()]
    return [tag for tag in tags if tag and tag.log is machine.state.log]


def is_being_uploaded(tensor):
    """Say whether a GPU may yet read ``tensor``. Memory that is not pinned is staged at once."""
    tag = tag_of(tensor)
    if not (tag and tag.log is machine.state.log and hasattr(storage_of(tensor), "_is_locked")):
        return False
    return not all(machine.is_finished(mark) for mark, _ in list(tag.reads.values()))
