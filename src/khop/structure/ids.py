"""The gate that ids pass on their way in. Kernels check no bounds, so all are checked here."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from khop import kernels
from khop.errors import DGLError

ID_DTYPES = (torch.int32, torch.int64)
INT32_MAX = 2**31 - 1
# Below this many ids PyTorch is as quick as a kernel, and Numba need not be imported.
_FEW = 1 << 16


def index_dtype(*sizes: int) -> torch.dtype:
    """Return the narrowest dtype that can count to each of ``sizes``."""
    return torch.int32 if max(sizes) <= INT32_MAX else torch.int64


def check_idtype(idtype: Any) -> None:
    """Raise unless ``idtype`` is int32 or int64."""
    if idtype not in ID_DTYPES:
        raise DGLError(f"idtype must be torch.int32 or torch.int64, not {idtype}.")


def copied(ids: Tensor, dtype: torch.dtype) -> Tensor:
    """Return ``ids`` (K,) as a new contiguous array of ``dtype``."""
    if ids.shape[0] < _FEW or torch.compiler.is_dynamo_compiling():
        return ids.to(dtype, copy=True)
    return kernels.copy_ids(ids.contiguous(), dtype)


def cast(ids: Tensor, dtype: torch.dtype) -> Tensor:
    """Return ``ids`` (K,) as a contiguous array of ``dtype``, copying only if needed."""
    return ids.contiguous() if ids.dtype == dtype else copied(ids, dtype)


def to_integers(value: Any, name: str) -> Tensor:
    """Return a number, sequence, array or tensor of whole numbers as int32 or int64 (K,)."""
    if isinstance(value, Tensor):
        if value.dtype not in ID_DTYPES:
            if value.numel() and (value.is_floating_point() or value.dtype == torch.bool):
                raise DGLError(f'"{name}" must hold integer ids, but its dtype is {value.dtype}.')
            value = value.long()
    else:
        value = _from_python(value, name)
    if value.ndim > 1:
        raise DGLError(f'"{name}" must be one-dimensional, but has shape {tuple(value.shape)}.')
    return value if value.ndim else value[None]


def _from_python(value: Any, name: str) -> Tensor:
    if isinstance(value, range):
        return torch.arange(len(value)) * value.step + value.start
    try:
        array = np.asarray(list(value) if isinstance(value, set | frozenset) else value)
    except (TypeError, ValueError) as error:
        raise DGLError(f'"{name}" cannot be read as ids: {error}') from None
    if array.shape[1:] == (1,) and isinstance(value, list | tuple) and torch.is_tensor(value[0]):
        array = array[:, 0]  # A tensor of one element counts as a number.
    if array.size and array.dtype.kind != "i":
        if array.dtype.kind not in "uf":
            raise DGLError(f'"{name}" must hold 64-bit integer ids, not {repr(value)[:80]}.')
        whole = (np.abs(array) < 2**63) & (array == np.round(array))
        if not whole.all():
            raise DGLError(f'"{name}" holds {array[~whole].flat[0]}, which cannot be an id.')
    return torch.from_numpy(array.astype(np.int64))


def id_limit(ids: Tensor, name: str) -> int:
    """Return one more than the largest of ``ids`` (K,), refusing negative ones."""
    if not ids.shape[0]:
        return 0
    low, high = map(int, torch.aminmax(ids))
    if low < 0:
        raise DGLError(f'"{name}" holds the negative id {low}.')
    return high + 1


def check_range(ids: Tensor, bound: int, name: str) -> None:
    """Raise unless all ``ids`` (K,) are in [0, bound)."""
    limit = id_limit(ids, name)
    if limit > bound:
        raise DGLError(f'"{name}" holds the id {limit - 1}, but ids must be below {bound}.')


def as_ids(
    value: Any,
    name: str,
    bound: int | None,
    idtype: torch.dtype | None = None,
    device: torch.device | None = None,
) -> Tensor:
    """Return a caller's ids as a contiguous tensor (K,), checked to be in [0, bound).

    A tensor must already have ``idtype`` and ``device``, where those are given; anything else is
    converted. With ``bound=None`` the range is the caller's to check.
    """
    if isinstance(value, Tensor):
        if idtype is not None and value.dtype != idtype:
            raise DGLError(f'"{name}" must have the dtype {idtype}, but has {value.dtype}.')
        if device is not None and value.device != device:
            raise DGLError(f'"{name}" must be on {device}, but is on {value.device}.')
    ids = to_integers(value, name)
    if bound is not None:
        check_range(ids, bound, name)
    elif idtype == torch.int32 != ids.dtype and len(ids) and ids.abs().max() > INT32_MAX:
        raise DGLError(f'"{name}" holds {int(ids[ids.abs().argmax()])}, which int32 cannot hold.')
    return ids.to(device=device, dtype=idtype).contiguous()
