"""Let one writer at a time work on a path.

The claim is a lock on a hidden file beside it, so it ends with a process that is killed. The
``filelock`` package would leave that file in every folder that khop writes.
"""

import contextlib
import errno
import itertools
import os
import secrets
import shutil
import socket
import sys
import threading
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from khop.errors import DGLError

_SECONDS_BETWEEN_TRIES = 0.02
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# By process, thread and path: whether the file system could lock it.
_held: dict[tuple[int, int, Path], bool] = {}


class NoRoomError(DGLError, OSError):
    """A write that failed because the disk is full."""


@contextlib.contextmanager
def claimed(path: Path, wait: bool = False) -> Iterator[bool]:
    """Keep other writers off ``path``; this thread may claim it again. Its folder is made.

    Yields:
        Whether they are kept off. Some network file systems have no locks.

    Raises:
        DGLError: If another writer has it and ``wait`` is false, or the disk fills up.
    """
    folder = path.parent.resolve()
    key = (os.getpid(), threading.get_ident(), folder / path.name)
    with contextlib.ExitStack() as stack:
        stack.enter_context(writing(path))
        if key not in _held:
            absent = itertools.takewhile(lambda one: not one.exists(), (folder, *folder.parents))
            stack.callback(_remove_if_empty, list(absent))
            while (is_locked := _try_lock(_beside(key[2], "lock"), stack)) is None:
                if not wait:
                    raise DGLError(
                        f"Another process is writing {path}. Let it end, or write somewhere else."
                    )
                time.sleep(_SECONDS_BETWEEN_TRIES)
            stack.callback(_held.pop, key, None)
            _held[key] = is_locked
        yield _held[key]


@contextlib.contextmanager
def draft_of(path: Path, kind: str = "partial") -> Iterator[Path]:
    """Wait for ``path``, and yield a free name beside it, which is cleared again afterwards.

    The name is the same each time, so what a killed writer has left is removed by the next.
    """
    with claimed(path, wait=True) as is_locked:
        # On some shared disks a lock holds only within one host.
        owner = socket.gethostname() if is_locked else secrets.token_hex(8)
        draft = _beside(path, kind, owner)
        _remove(draft)
        try:
            yield draft
        finally:
            _remove(draft)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name ``path`` if the disk fills up, whichever library notices and however it says so."""
    try:
        yield
    except DGLError:
        raise
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None and not _is_out_of_room(cause):
            cause = cause.__context__
        if cause is None:
            raise
        reason = getattr(cause, "strerror", None) or os.strerror(errno.ENOSPC)
        failure = NoRoomError(f"Cannot write {path}: {reason}. Make room, or write somewhere else.")
        failure.errno = getattr(cause, "errno", None) or errno.ENOSPC
        raise failure from None


def require_room(path: Path, size: float, what: str) -> None:
    """Raise unless the disk of ``path``, which may not exist yet, has ``size`` bytes free."""
    folder = next(one for one in (path.absolute(), *path.absolute().parents) if one.exists())
    disk = shutil.disk_usage(folder)
    # Some network file systems report no size at all.
    if disk.total and size > disk.free:
        failure = NoRoomError(
            f"Writing {what} needs about {size / 1e9:,.1f} GB more on the disk of {path}, which "
            f"has {disk.free / 1e9:,.1f} GB free. Make room, or write somewhere else."
        )
        failure.errno = errno.ENOSPC
        raise failure


def _is_out_of_room(error: BaseException) -> bool:
    # NumPy gives no number, only how many values were "requested and" how many "written".
    return isinstance(error, OSError) and (
        error.errno in _NO_ROOM or " requested and " in str(error)
    )


def _beside(path: Path, kind: str, owner: str = "") -> Path:
    # The whole name may be as long as a name can be.
    return path.with_name(
        f".{path.name[:40]}.{zlib.crc32(os.fsencode(path.name + owner)):x}.{kind}"
    )


def _try_lock(path: Path, stack: contextlib.ExitStack) -> bool | None:
    """Lock until ``stack`` ends. Return ``None`` if it is taken, or false if nothing locks."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as opened:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            if not path.parent.exists():
                return None  # A holder that wrote nothing has just removed the folder.
            raise OSError(error.errno, error.strerror, str(path.parent)) from None
        opened.callback(os.close, descriptor)
        with contextlib.suppress(BlockingIOError, PermissionError, FileNotFoundError):
            is_locked = _lock(descriptor)
            # A holder that has just ended has removed the file that was opened here.
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                opened.pop_all()
                stack.callback(_unlock, descriptor, path)
                return is_locked
    return None


if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> bool:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        return True

    def _unlock(descriptor: int, path: Path) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
        # Windows removes no file that is open, here or in the next writer.
        os.close(descriptor)
        _remove(path)

else:
    import fcntl

    def _lock(descriptor: int) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP):
                return False
            raise
        return True

    def _unlock(descriptor: int, path: Path) -> None:
        # While it is still locked, or the next writer's file could be the one to go.
        _remove(path)
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def _remove_if_empty(folders: list[Path]) -> None:
    with contextlib.suppress(OSError):
        for folder in folders:
            folder.rmdir()
