"""Stand-ins for CUDA's runtime that record what they are asked, for machines without it."""

import contextlib
import threading
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from gpu.harness import HAS_CUDA


class Runtime:
    """Page-locks nothing, but refuses what CUDA would."""

    def __init__(self):
        self.locked, self.calls, self.status = {}, [], 0

    def cudaHostRegister(self, start, size, flags):
        assert size > 0 and flags == 3
        assert all(stop <= start or start + size <= other for other, stop in self.locked.items())
        if not self.status:
            self.locked[start] = start + size
            self.calls.append("lock")
        return self.status

    def cudaHostUnregister(self, start):
        del self.locked[start]
        self.calls.append("unlock")

    def covers(self, tensor):
        return any(start <= tensor.data_ptr() < stop for start, stop in self.locked.items())


@contextlib.contextmanager
def pinning_runtime():
    """Yield a function that says whether CUDA, or its stand-in, has a tensor's pages locked."""
    if HAS_CUDA:
        yield torch.Tensor.is_pinned
        return
    runtime = Runtime()
    with mock.patch.multiple(
        torch.cuda, cudart=lambda: runtime, synchronize=lambda _: runtime.calls.append("wait")
    ):
        yield runtime.covers


class Streams:
    """Streams with vector clocks: ``stream.clock[name]`` is how much of that stream it follows."""

    class Stream:
        def __init__(self, name):
            self.name, self.clock = name, {"main": 0, "side": 0}

        def queue(self):
            """Queue some work, and return a mark of it."""
            self.clock[self.name] += 1
            return self.name, self.clock[self.name]

        def follows(self, mark):
            return self.clock[mark[0]] >= mark[1]

        def record_event(self):
            return dict(self.clock)

        def wait_event(self, event):
            self.clock = {name: max(done, event[name]) for name, done in self.clock.items()}

        def wait_stream(self, other):
            self.wait_event(other.record_event())

    def __init__(self):
        self.main, self.side = self.Stream("main"), self.Stream("side")
        self.buffers, self._shared, self._thread = [], [], threading.local()

    def current(self, device=None):
        return getattr(self._thread, "stream", self.main)

    def is_shared(self, tensor, stream):
        return any(x.data_ptr() == tensor.data_ptr() and s is stream for x, s in self._shared)

    def _buffer(self, shape, dtype):
        self.buffers.append((torch.empty(shape, dtype=dtype), self.current()))
        return self.buffers[-1][0]

    @contextlib.contextmanager
    def _using(self, stream):
        self._thread.stream = stream
        try:
            yield
        finally:
            del self._thread.stream

    @contextlib.contextmanager
    def installed(self):
        """Make the loaders treat the CPU as a device with these streams."""
        from khop.loading import transfer

        transfer._side_stream.cache_clear()
        made = mock.Mock(side_effect=[self.side])
        cuda = {"Stream": made, "current_stream": self.current, "stream": self._using}
        with (
            mock.patch.multiple(torch.cuda, synchronize=None, **cuda),
            mock.patch.multiple(transfer, _has_streams=bool, _pinned_buffer=self._buffer),
            mock.patch.object(torch.Tensor, "record_stream", lambda *x: self._shared.append(x)),
        ):
            yield self
        transfer._side_stream.cache_clear()


class HostTraffic(TorchFunctionMode):
    """Refuses whatever would bring an array to the host or make one there, and counts waits."""

    TO_HOST = frozenset({"cpu", "numpy", "__array__", "from_numpy", "__iter__"})
    WAITS = frozenset({"item", "tolist", "__int__", "__float__", "__bool__", "__index__", "equal"})
    ALSO_WAITS = frozenset({"nonzero", "unique", "bincount", "masked_select"})
    MAKERS = frozenset({"arange", "empty", "zeros", "ones", "full", "tensor", "rand", "randint"})

    def __init__(self):
        super().__init__()
        self.waits = self.launches = 0
        self._in_kernel = False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        result = function(*args, **kwargs)
        if not self._in_kernel:
            assert name not in self.TO_HOST, f"{name} brings an array to the host"
            assert name != "tolist" or args[0].numel() < 9, "tolist brings an array to the host"
            if name in self.MAKERS and result.numel() > 1:
                assert kwargs.get("device") is not None, f"{name} makes a tensor on the host"
            assert "cpu" not in [x for x in tree_leaves((args, kwargs)) if isinstance(x, str)]
            self.waits += name in self.WAITS | self.ALSO_WAITS
        return result

    @contextlib.contextmanager
    def watching(self):
        from khop.kernels.gpu._launch import Kernel

        launch = Kernel.launch

        def counted(*args, **kwargs):
            self.launches, self._in_kernel = self.launches + 1, True
            launch(*args, **kwargs)
            self._in_kernel = False

        with mock.patch.object(Kernel, "launch", counted), self:
            yield self
