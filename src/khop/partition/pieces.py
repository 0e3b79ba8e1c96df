"""Take a graph that is larger than memory in pieces of a bounded size."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from khop import kernels
from khop.structure.ids import cast, index_dtype

Progress = Callable[[str, float], object]
"""Hears the name of a step, and the share of it that is done."""

PIECE_ITEMS = 1 << 22


def unheard(step: str, done: float) -> None:
    """Be a ``Progress`` that nobody listens to."""


def row_ranges(indptr: Tensor, scale: int = 1) -> list[tuple[int, int]]:
    """Cut the rows of ``indptr`` (R + 1,) into ranges of about ``scale`` pieces' entries and rows.

    A row is never split.
    """
    offsets, size, count = indptr.numpy(), PIECE_ITEMS * scale, len(indptr) - 1
    by_entries = np.searchsorted(offsets, np.arange(size, offsets[-1], size, dtype=offsets.dtype))
    return list(itertools.pairwise(sorted({*range(0, count, size), *by_entries.tolist(), count})))


def in_edges(indptr: Tensor, sources: Tensor, first: int, last: int) -> tuple[Tensor, Tensor]:
    """Return the sources (E,) of the rows ``first:last``, and their rows (E,) from ``first`` on."""
    offsets = indptr[first : last + 1]
    rows, some = kernels.expand_edges(offsets - offsets[0], sources[offsets[0] : offsets[-1]], None)
    return some, rows


def grouped(keys: Tensor, count: int) -> tuple[Tensor, list[int]]:
    """Return the positions (K,) of ``keys`` (K,) below ``count``, sorted stably, and the bounds."""
    keys = cast(keys, index_dtype(len(keys), count))
    bounds, _, order = kernels.compress_edges(keys, keys, count)
    return torch.arange(len(keys), dtype=keys.dtype) if order is None else order, bounds.tolist()


def groups(bounds: list[int]) -> Iterator[tuple[int, slice]]:
    """Yield the number and the span of each group that is not empty."""
    for group, (start, stop) in enumerate(itertools.pairwise(bounds)):
        if stop > start:
            yield group, slice(start, stop)
