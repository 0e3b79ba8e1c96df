"""Refuse an allocation that cannot succeed, before the system kills the process for it."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from khop.errors import DGLError
from khop.runtime.watchers import is_symbolic


def _installed_bytes() -> int:
    if sys.platform == "win32":
        # A MEMORYSTATUSEX: its own size, then the physical memory, then six other figures.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _group_limits(root: Path) -> Iterator[int]:
    """Yield the limits of this process's Linux control groups, and of those that hold them."""
    try:
        lines = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        # A container may see its own group at the top, whatever the path says.
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # "max" means no limit.
                yield int((root / "sys/fs/cgroup" / controllers / folder / name).read_bytes())


_PHYSICAL_BYTES = min([_installed_bytes(), *_group_limits(Path("/"))])


def fits_in_memory(num_bytes: int) -> bool:
    """Say whether the machine, or the container that this runs in, has that much memory."""
    return num_bytes <= _PHYSICAL_BYTES


def require_memory(num_bytes: int, what: str, count: int) -> None:
    """Raise if ``count`` of ``what``, taking ``num_bytes`` in all, cannot fit in memory."""
    if not is_symbolic(num_bytes) and num_bytes > _PHYSICAL_BYTES:
        raise DGLError(
            f"{count} {what} need {num_bytes / 2**30:,.1f} GiB, "
            f"but this machine or container has {_PHYSICAL_BYTES / 2**30:,.1f} GiB of memory."
        )
