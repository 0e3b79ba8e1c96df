"""Shared memory that the processes of one host open by name."""

import contextlib
import hashlib
import mmap
import os
import secrets
import sys
import weakref
from collections.abc import Iterator
from multiprocessing.shared_memory import SharedMemory

from khop.errors import DGLError

# macOS allows 31 bytes, with the leading slash.
_LONGEST_NAME = 30
_MARK_BYTES = 16


def _system_name(name: str) -> str:
    plain = f"khop-{name}"
    # To Windows, a backslash ends a namespace.
    if len(os.fsencode(plain)) <= _LONGEST_NAME and "\\" not in plain:
        return plain
    return f"khop.{hashlib.sha256(os.fsencode(name)).hexdigest()}"[:_LONGEST_NAME]


def create(name: str, size: int) -> mmap.mmap:
    """Map ``size`` bytes of zeros. The name goes with the mapping, or with this process."""
    try:
        return _create(_system_name(name), size)
    except FileExistsError:
        raise DGLError(
            f"The shared memory {name!r} is still in use; choose another name."
        ) from None
    except OSError as error:
        raise DGLError(f"Shared memory has no room for {size} bytes: {error}") from None


def attach(name: str) -> mmap.mmap:
    """Map what ``create`` made, perhaps with spare bytes at its end, or raise ``OSError``."""
    return _attach(_system_name(name))


if sys.platform == "win32":
    # Windows itself removes the name when the last mapping closes.
    def _create(segment: str, size: int) -> mmap.mmap:
        with contextlib.closing(SharedMemory(segment, create=True, size=size)):
            return mmap.mmap(-1, size, tagname=segment)

    def _attach(segment: str) -> mmap.mmap:
        with contextlib.closing(SharedMemory(segment)) as existing:
            return mmap.mmap(-1, existing.size, tagname=segment)

else:
    import _posixshmem  # type: ignore[import-not-found]

    @contextlib.contextmanager
    def _opened(segment: str) -> Iterator[int]:
        # Before Python 3.13, a process that attaches through `SharedMemory` removes it on exit.
        descriptor = _posixshmem.shm_open(f"/{segment}", os.O_RDWR, 0o600)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def _create(segment: str, size: int) -> mmap.mmap:
        with contextlib.suppress(FileNotFoundError):
            SharedMemory(segment).unlink()
        owner = SharedMemory(segment, create=True, size=size + _MARK_BYTES)
        owner.close()
        try:
            with _opened(segment) as descriptor:
                # Without reserving the pages, a full device would show as SIGBUS in a write.
                if sys.platform == "linux":
                    os.posix_fallocate(descriptor, 0, size + _MARK_BYTES)
                # This tells it from a later segment of its name. On macOS they have no inode.
                mark = secrets.token_bytes(_MARK_BYTES)
                mmap.mmap(descriptor, size + _MARK_BYTES)[size:] = mark
                memory = mmap.mmap(descriptor, size)
        except OSError:
            owner.unlink()
            raise
        weakref.finalize(memory, _release, owner, os.getpid(), size, mark)
        return memory

    def _attach(segment: str) -> mmap.mmap:
        with _opened(segment) as descriptor:
            # macOS does not take a length of 0 to mean all of it.
            return mmap.mmap(descriptor, os.fstat(descriptor).st_size)

    def _release(owner: SharedMemory, pid: int, size: int, mark: bytes) -> None:
        """Remove the name, unless this is a forked child or the name has since been taken over."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            if os.getpid() == pid and _attach(owner.name)[size : size + _MARK_BYTES] == mark:
                owner.unlink()
