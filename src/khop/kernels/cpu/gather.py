"""Row gathering. Rows are copied as bytes, so that one kernel serves every dtype."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from khop.kernels.cpu._jit import jit
from khop.kernels.cpu._memory import copy_span, get, pointer, prefetch, prefetch_span, put
from khop.kernels.reference import gather as reference
from khop.runtime import buffers, threads

_BYTE = np.uint8(0)
_WORDS = {1: _BYTE, 4: np.int32(0), 8: np.int64(0)}
_AHEAD, _FAR_AHEAD = 16, 32
# The hardware follows a longer row by itself.
_MOST_REQUESTED_BYTES = 512


def gather_rows(table: Tensor, rows: Tensor) -> Tensor:
    """See ``reference.gather.gather_rows``."""
    if table.is_quantized or table.is_conj() or table.is_neg():
        # The bytes alone do not give the values.
        return reference.gather_rows(table, rows)
    count, row_shape = rows.shape[0], table.shape[1:]
    out = buffers.empty((count, *row_shape), table.dtype)
    size = math.prod(row_shape) * table.itemsize
    sample = _WORDS.get(size, _BYTE)
    arguments = ((table.data_ptr(), sample), pointer(rows), (out.data_ptr(), sample))
    if size in _WORDS:
        threads.run_range(_gather_words, count, threads.MISS // 4, *arguments)
    elif size:
        threads.run_range(_gather_bytes, count, threads.MISS + size // 2, *arguments, size)
    return out


@jit
def _gather_words(start: int, stop: int, table: Any, rows: Any, out: Any) -> None:
    for i in range(start, stop):
        prefetch(table, get(rows, min(i + _FAR_AHEAD, stop - 1)))
        put(out, i, get(table, get(rows, i)))


@jit
def _gather_bytes(start: int, stop: int, table: Any, rows: Any, out: Any, size: int) -> None:
    requested = min(size, _MOST_REQUESTED_BYTES)
    for i in range(start, stop):
        prefetch(table, get(rows, min(i + _FAR_AHEAD, stop - 1)) * size)
        prefetch_span(table, get(rows, min(i + _AHEAD, stop - 1)) * size, requested)
        copy_span(out, i * size, table, get(rows, i) * size, size)


def put_rows(table: Tensor, rows: Tensor, values: Tensor) -> None:
    """See ``reference.gather.put_rows``."""
    size = math.prod(table.shape[1:]) * table.itemsize
    arguments = ((table.data_ptr(), _BYTE), pointer(rows), (values.data_ptr(), _BYTE), size)
    threads.run_range(_put_bytes, rows.shape[0], threads.MISS + size // 2, *arguments)


@jit
def _put_bytes(start: int, stop: int, table: Any, rows: Any, values: Any, size: int) -> None:
    requested = min(size, _MOST_REQUESTED_BYTES)
    for i in range(start, stop):
        prefetch_span(table, get(rows, min(i + _AHEAD, stop - 1)) * size, requested)
        copy_span(table, get(rows, i) * size, values, i * size, size)
