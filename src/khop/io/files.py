"""Open files so that a failed write loses nothing and a failed read names the file."""

import contextlib
import mmap
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from khop.errors import DGLError
from khop.io.claims import draft_of

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the place of ``path`` once it is complete and on disk.

    Writers of one path take turns.
    """
    target = Path(_local(path)).resolve()
    if target.exists() and not target.is_file():
        raise DGLError(f"Cannot write {path}: it exists and is not a regular file.")
    with draft_of(target) as partial:
        with open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)


@contextlib.contextmanager
def mapped(path: PathLike) -> Iterator[mmap.mmap]:
    """Yield the bytes of a file, and put its name into any ``DGLError`` that reading raises."""
    if not os.path.isfile(_local(path)):
        raise DGLError(f"Cannot read {path}: there is no such file.")
    if not os.path.getsize(path):
        raise DGLError(f"Cannot read {path}: it is empty.")
    with open(path, "rb") as file:
        # Unmapped when the last array that looks into it is gone.
        contents = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        yield contents
    except DGLError as error:
        raise DGLError(f"Cannot read {path}: {error}") from None


def _local(path: PathLike) -> str:
    if "://" in os.fspath(path):
        raise DGLError(f"{path} is a URL, but only local files are supported.")
    return os.fspath(path)
