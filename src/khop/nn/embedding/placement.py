"""Where the rows of a table live when several ranks train it."""

import math
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from khop import collectives
from khop.errors import DGLError
from khop.runtime import buffers
from khop.runtime.limits import require_memory

_MEMORY_FOLDER = "/dev/shm" if os.path.isdir("/dev/shm") else None


def host_zeros(shape: Sequence[int], dtype: torch.dtype, world_size: int) -> Tensor:
    """Return zeros on the CPU. With several ranks, all call this and get the same memory."""
    count = math.prod(shape)
    require_memory(count * dtype.itemsize, "table entries", count)
    if world_size <= 1 or not count:
        return buffers.empty(shape, dtype).zero_()
    # The file goes once every rank has mapped it, so a later crash leaves nothing behind.
    # Windows lets nobody else open a NamedTemporaryFile, and removes no file that is mapped.
    with tempfile.TemporaryDirectory(
        "", "khop-", _MEMORY_FOLDER, ignore_cleanup_errors=True
    ) as own:
        # Each rank makes a file before it is named, so none looks for rank 0's too early.
        offered = Path(own, "table")
        offered.touch()
        path, free = _from_all_ranks((str(offered), shutil.disk_usage(own).free))[0]
        if count * dtype.itemsize > free:
            # The mapping would succeed, and a later write would kill the process.
            raise DGLError(
                f"A shared table of shape {tuple(shape)} needs {count * dtype.itemsize:,} bytes, "
                f"but {os.path.dirname(own)} has {free:,} free."
            )
        if collectives.own_rank() == 0:
            os.truncate(path, count * dtype.itemsize)
        seen = _from_all_ranks(os.path.exists(path))
        if not all(seen):
            raise DGLError(
                f"A NodeEmbedding on the CPU is shared memory, but rank {seen.index(False)} is not "
                "on rank 0's machine. Use DistEmbedding across machines."
            )
        table = torch.from_file(path, shared=True, size=count, dtype=dtype)
        dist.barrier()
    return table.view(*shape)


def _from_all_ranks(value: Any) -> list[Any]:
    values = [None] * collectives.world_size()
    dist.all_gather_object(values, value)
    return values
