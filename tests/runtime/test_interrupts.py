import _thread
import ctypes
import operator
import pathlib
import signal
import subprocess
import sys
import time

import pytest
import torch

import khop
from khop.runtime import buffers, interrupts

pytestmark = pytest.mark.usefixtures("_python_handles_ctrl_c")


@pytest.fixture
def _python_handles_ctrl_c():
    # A shell's background job starts with the signal ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, TimeoutError])
def test_what_a_callback_raises_reaches_the_caller(error):
    def callback():
        raise error

    hook = sys.unraisablehook
    with pytest.raises(error):
        interrupts.call_with_callbacks(ctypes.CFUNCTYPE(None)(callback))
    assert sys.unraisablehook is hook


@pytest.mark.parametrize(
    "make", [lambda: buffers.empty((1 << 20,), torch.float32), lambda: khop.graph(([0], [1]))]
)
def test_an_interrupt_is_not_lost_while_memory_is_freed(make):
    held = [make()]
    with pytest.raises(KeyboardInterrupt):
        # No Python code runs between the two steps, so the first to run is a finaliser's.
        list(map(operator.methodcaller("__call__"), [_thread.interrupt_main, held.clear]))
        for _ in range(1000):
            time.sleep(0.01)


def test_a_second_interrupt_is_not_postponed():
    steps = []
    with pytest.raises(KeyboardInterrupt), interrupts.postponed():
        for step in range(3):
            signal.raise_signal(signal.SIGINT)
            steps.append(step)
    assert steps == [0] and signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.slow
def test_no_interrupt_is_lost_in_a_loop_of_threaded_kernels():
    program = pathlib.Path(__file__).with_name("interrupting.py")
    assert subprocess.check_output([sys.executable, program, "40"], text=True) == "0\n"
