"""What can go wrong around a writer."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from khop.io.claims import claimed


@contextlib.contextmanager
def claimed_elsewhere(path):
    """Have another thread write ``path``. Its lock is the one that another process would hold."""
    with ThreadPoolExecutor(1) as other, contextlib.ExitStack() as stack:
        other.submit(stack.enter_context, claimed(path)).result()
        yield


@contextlib.contextmanager
def room_for(size):
    """Fail each write that would make a file larger than ``size`` bytes, as a full disk does."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
