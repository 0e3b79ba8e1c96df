"""Rows that wait in nameless files, since they may not fit in memory."""

import math
import os
from collections.abc import Iterator
from typing import IO

import numpy as np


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
