"""Sort many integers. NumPy's sort is several times slower where it has no vector code."""

import numpy as np
import torch
from torch import Tensor

from khop.kernels.cpu._jit import jit
from khop.runtime import buffers

_MOST_BITS = 11


def sort_keys(keys: Tensor) -> Tensor:
    """Return the int64 ``keys`` (K,), none negative, in ascending order. They are overwritten."""
    bits = int(keys.max()).bit_length() if len(keys) else 0
    passes, spare = -(-bits // _MOST_BITS), buffers.empty(keys.shape, torch.int64)
    for digit in range(passes):
        low, high = bits * digit // passes, bits * (digit + 1) // passes
        _deal(keys.numpy(), low, np.zeros(1 << (high - low), np.int64), spare.numpy())
        keys, spare = spare, keys
    return keys


@jit
def _deal(keys: np.ndarray, shift: int, cursors: np.ndarray, out: np.ndarray) -> None:
    mask = len(cursors) - 1
    for key in keys:
        cursors[(key >> shift) & mask] += 1
    total = 0
    for digit in range(len(cursors)):
        cursors[digit], total = total, total + cursors[digit]
    for key in keys:
        digit = (key >> shift) & mask
        out[cursors[digit]] = key
        cursors[digit] += 1
