"""What ``dgl.multiprocessing`` adds to ``torch.multiprocessing``."""

import contextlib
import functools
import math
import os
import secrets
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import torch.multiprocessing
from torch import Tensor

from khop.collectives import own_rank
from khop.errors import DGLError

__all__ = ["Process", "call_once_and_share", "shared_tensor", "thread_wrapped_func"]

_SHARED_FOLDER = "/dev/shm" if os.path.isdir("/dev/shm") else tempfile.gettempdir()


def thread_wrapped_func(func: Callable[..., Any]) -> Callable[..., Any]:
    """Make ``func`` run on a new thread. After a fork, OpenMP hangs on the inherited one."""

    @functools.wraps(func)
    def on_new_thread(*args: Any, **kwargs: Any) -> Any:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(func, *args, **kwargs).result()

    return on_new_thread


class Process(torch.multiprocessing.Process):
    """A process whose target may use OpenMP even if its parent did before the fork."""

    def run(self) -> None:
        """Call the target."""
        thread_wrapped_func(super().run)()


def call_once_and_share(
    func: Callable[[], Tensor], shape: Sequence[int], dtype: torch.dtype, rank: int = 0
) -> Tensor:
    """Call ``func`` on one rank, and share the memory of its result with this host's ranks."""
    is_owner = own_rank() == rank
    token = _total(secrets.randbits(62) if is_owner else 0)
    path, size = os.path.join(_SHARED_FOLDER, f"khop-{token:x}"), math.prod(shape)
    with contextlib.ExitStack() as cleanup:
        ready = False
        try:
            if is_owner:
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
                cleanup.callback(_remove, path)
                torch.from_file(path, True, size, dtype=dtype).view(*shape)[...] = func()
                ready = True
        finally:
            # Also after an error, so that the others do not wait for ever.
            ready = bool(_total(ready))
        found = ready and os.path.exists(path)
        shared = torch.from_file(path, True, size, dtype=dtype) if found else None
        if _total(not found) or shared is None:
            raise DGLError(f"Rank {rank} failed to make the tensor, or is on another host.")
    return shared.view(*shape)


def _remove(path: str) -> None:
    with contextlib.suppress(PermissionError):  # Windows removes no file that is mapped.
        os.unlink(path)


def _total(value: int) -> int:
    device = "cuda" if torch.distributed.get_backend() == "nccl" else "cpu"
    total = torch.tensor([int(value)], device=device)
    torch.distributed.all_reduce(total)
    return int(total)


def shared_tensor(shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
    """Return zeros of ``shape`` in memory that all ranks, on one host, share."""
    return call_once_and_share(lambda: torch.zeros((), dtype=dtype), shape, dtype)
