"""The state of the pretend machine: streams with vector clocks, and the log of what happened."""

import collections
import contextlib
import dataclasses
import sys
import threading

import torch
from torch.utils._python_dispatch import _disable_current_modes

NUM_DEVICES = 2


class DeviceError(RuntimeError):
    """CUDA would have refused this, or crashed."""


@dataclasses.dataclass
class Log:
    """What has happened.

    Attributes:
        waits: For each wait of the host, whether it was for a side stream, and where it was.
        hazards: Uses of memory whose result would depend on timing.
        contexts: The devices that a CUDA context was opened on.
    """

    waits: list = dataclasses.field(default_factory=list)
    hazards: list = dataclasses.field(default_factory=list)
    contexts: set = dataclasses.field(default_factory=set)


class _PerThread(threading.local):
    index, is_hidden, latest_device = 0, False, None

    def __init__(self):
        self.streams = {}


class _Machine:
    log = tape = None

    def reset(self):
        self.log, self.host_clock, self.streams = Log(), collections.Counter(), []
        self.default_streams = [Stream(index, is_side=False) for index in range(NUM_DEVICES)]


thread, state = _PerThread(), _Machine()


@contextlib.contextmanager
def switched_on():
    assert state.log is None, "the pretend devices are already there"
    state.reset()
    thread.index, thread.streams, thread.latest_device = 0, {}, None
    try:
        yield state.log
    finally:
        state.log = None


def is_pretending():
    return state.log is not None and not thread.is_hidden


@contextlib.contextmanager
def hidden():
    """Show this thread the tensors as they really are, on the CPU."""
    was_hidden, thread.is_hidden = thread.is_hidden, True
    try:
        with _disable_current_modes():
            yield
    finally:
        thread.is_hidden = was_hidden


def while_pretending(new, old):
    def either(*args, **kwargs):
        return (new if is_pretending() else old)(*args, **kwargs)

    return either


def resolved(device):
    """Return ``device`` with its index."""
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type == "cuda":
        return torch.device("cuda", thread.index) if device.index is None else device
    return torch.device(device.type)


def caller(depth=3):
    """Name the innermost lines of khop on the stack."""
    frame, found = sys._getframe(1), []
    while frame and len(found) < depth:
        _, is_khop, name = frame.f_code.co_filename.rpartition("/src/khop/")
        if is_khop and not name.endswith(("dispatch.py", "_launch.py")):
            found.append(f"{name}:{frame.f_lineno}")
        frame = frame.f_back
    return " < ".join(found) or "outside khop"


def report_hazard(what, where=None):
    if state.log is not None:
        state.log.hazards.append(f"{what}, at {where or caller()}")


class Stream:
    """``clock[other]`` is how much of the work on another stream this one is sure to follow."""

    def __init__(self, device=None, priority=0, is_side=True):
        self.device = resolved("cuda" if device is None else device)
        self.is_side, self.clock = is_side, collections.Counter()
        state.streams.append(self)

    def queue(self):
        """Queue some work, and return a mark of it."""
        state.log.contexts.add(self.device.index)
        self.clock |= state.host_clock.copy()
        self.clock[self] += 1
        return self, self.clock[self]

    def follows(self, mark):
        return self.clock[mark[0]] >= mark[1] or is_finished(mark)

    def record_event(self, event=None):
        event = event or Event()
        event.stream, event.clock = self, self.clock.copy()
        return event

    def wait_event(self, event):
        self.clock |= event.clock

    def wait_stream(self, other):
        self.wait_event(other.record_event())

    def synchronize(self, why="synchronize"):
        self.record_event().synchronize(why)


class Event:
    def __init__(self, **_):
        self.stream, self.clock = None, collections.Counter()

    def record(self, stream=None):
        (stream or current_stream()).record_event(self)

    def wait(self, stream=None):
        (stream or current_stream()).wait_event(self)

    def synchronize(self, why="synchronize"):
        if state.tape is not None:
            raise DeviceError(f"{why} is not permitted while a stream is capturing")
        state.log.waits.append((self.stream.is_side, f"{why}, at {caller()}"))
        state.host_clock = state.host_clock | self.clock


def is_finished(mark):
    """Say whether the host has waited for the work ``mark``."""
    return state.host_clock[mark[0]] >= mark[1]


def current_stream(device=None):
    index = resolved("cuda" if device is None else device).index
    return thread.streams.get(index) or state.default_streams[index]


def wait(why, device):
    """Have the host wait for the current stream."""
    current_stream(device).synchronize(why)
