"""Two pretend CUDA devices, on a build of PyTorch that has none.

A tensor on one is an ordinary tensor whose storage carries a tag, so that Triton's interpreter can
read it. Work is done at once, and the bookkeeping tells what a card would have made of it: mixed
devices are refused, each wait of the host is logged, and so is any use of memory that the order of
streams leaves to chance. It says nothing about speed, or about races inside a kernel.
"""

import contextlib
import threading
from unittest import mock

from gpu.pretend import autocast, kernels, machine, operators, runtime, tensors
from gpu.pretend.machine import DeviceError

__all__ = ["DeviceError", "pretend_cuda"]


@contextlib.contextmanager
def pretend_cuda(interpreted=True):
    """Yield the machine's ``Log``. Threads that start inside see the devices too.

    Without ``interpreted``, the references stand in for Triton's kernels, which is far quicker.
    """
    with contextlib.ExitStack() as stack:

        def patch(owner, name, new):
            stack.enter_context(mock.patch.object(owner, name, new))

        log = stack.enter_context(machine.switched_on())
        kernels.install(patch, interpreted)
        operators.install(patch)
        tensors.install(patch)
        autocast.install(patch, stack)
        runtime.install(patch, stack)
        patch(threading.Thread, "start", _with_devices(threading.Thread.start))
        with operators.Devices():
            yield log


def _with_devices(start):
    def start_inside(thread):
        run = thread.run

        def run_inside():
            with operators.Devices():
                run()

        thread.run = run_inside
        start(thread)

    return start_inside
