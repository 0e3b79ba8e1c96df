"""Keep Ctrl-C from being lost.

Python raises ``KeyboardInterrupt`` in whatever code the main thread runs next. Where that is a
callback from C, the exception is printed and dropped.
"""

import _thread
import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from typing import Any


def call_with_callbacks(function: Callable[..., Any], *args: Any) -> None:
    """Call a C function, and then raise an interrupt or an exit that its callbacks dropped."""
    dropped: list[Any] = []
    hook = sys.unraisablehook
    try:
        # A hook written in Python could itself be interrupted.
        sys.unraisablehook = dropped.append
        function(*args)
    finally:
        sys.unraisablehook = hook
    for report in dropped:
        # A signal's handler may raise anything. What other objects' finalisers raise is theirs.
        if "ctypes callback" in (report.err_msg or "") or not isinstance(
            report.exc_value, Exception
        ):
            raise report.exc_value
        hook(report)


def weak_callback(function: Callable[..., Any], *args: Any) -> Callable[[Any], None]:
    """Return a callback for one weak reference, which passes Ctrl-C on and then calls again."""
    # A function can be interrupted before its `try` begins. A generator waits inside it.
    steps = _call_when_resumed(function, args)
    next(steps)
    return steps.send


def _call_when_resumed(function: Callable[..., Any], args: Any) -> Generator[None, Any, None]:
    try:
        yield
        function(*args)
    except KeyboardInterrupt:
        function(*args)
        # From another thread, so that it arrives once this callback is over.
        _thread.start_new_thread(_thread.interrupt_main, ())
    yield


@contextlib.contextmanager
def postponed() -> Iterator[None]:
    """Hold the first Ctrl-C back until the block ends. A second one interrupts at once."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    received = []

    def note(*arguments: Any) -> None:
        received.append(arguments)
        signal.signal(signal.SIGINT, handler)

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])
