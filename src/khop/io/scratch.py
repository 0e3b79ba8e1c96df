"""Rows that wait in nameless files, since they may not fit in memory."""

import math
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor

from khop.io.claims import writing
from khop.storage.disk import map_file


def mapped_zeros(shape: tuple[int, ...], dtype: torch.dtype, folder: Path) -> Tensor:
    """Return zeros of a ``shape`` that is not empty, in a nameless file in ``folder``."""
    size = math.prod(shape) * dtype.itemsize
    with writing(folder), tempfile.TemporaryFile(dir=folder) as file:
        # Claiming the space now turns a full disk into an error here, not a signal later.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        file.truncate(size)
        mapping = map_file(file.fileno(), shared=True)
    return torch.frombuffer(mapping, dtype=dtype).view(shape)


class Spool:
    """Arrays in ``scratch``, which other spools may share. They are read back in their order."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._places: list[tuple[int, tuple[int, ...], np.dtype]] = []

    def add(self, values: np.ndarray) -> None:
        """Append an array."""
        self._places.append((self._scratch.seek(0, os.SEEK_END), values.shape, values.dtype))
        self._scratch.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)

    def __iter__(self) -> Iterator[np.ndarray]:
        for offset, shape, dtype in self._places:
            values = np.empty(math.prod(shape), dtype)
            self._scratch.seek(offset)
            self._scratch.readinto(values.view(np.uint8).data)  # type: ignore[attr-defined]
            yield values.reshape(shape)
