"""The gate that ids pass on their way in. Kernels check no bounds, so all are checked here."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from khop import kernels
from khop.errors import DGLError
from khop.runtime.watchers import assert_none, hides_values, is_symbolic
from khop.structure.known import as_known, facts_of, note

ID_DTYPES = (torch.int32, torch.int64)
INT32_MAX = 2**31 - 1
# Below this many ids PyTorch is as quick as a kernel, and Numba need not be imported.
_FEW = 1 << 16


def index_dtype(*sizes: int) -> torch.dtype:
    """Return the narrowest dtype that can count to each of ``sizes``."""
    if is_symbolic(sum(sizes)):
        return torch.int64
    return torch.int32 if max(sizes) <= INT32_MAX else torch.int64


def check_idtype(idtype: Any) -> None:
    """Raise unless ``idtype`` is int32 or int64."""
    if idtype not in ID_DTYPES:
        raise DGLError(f"idtype must be torch.int32 or torch.int64, not {idtype}.")


def copied(ids: Tensor, dtype: torch.dtype) -> Tensor:
    """Return ``ids`` (K,) as a new contiguous array of ``dtype``."""
    if ids.is_cuda:
        return as_known(ids.to(dtype, copy=True), ids)
    if is_symbolic(ids.shape[0]) or ids.shape[0] < _FEW or torch.compiler.is_dynamo_compiling():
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
    if isinstance(value, list | tuple) and value and getattr(value[0], "is_cuda", False):
        value = [ids.cpu() if isinstance(ids, Tensor) else ids for ids in value]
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
    ends = torch.aminmax(ids)
    low, high = torch.stack(ends).tolist() if ids.is_cuda else map(int, ends)
    if low < 0:
        raise DGLError(f'"{name}" holds the negative id {low}.')
    return high + 1


def check_range(ids: Tensor, bound: int, name: str) -> None:
    """Raise unless all ``ids`` (K,) are in [0, bound)."""
    if hides_values():
        return assert_none(
            (ids < 0) | (ids >= bound), f'"{name}" holds an id that is out of range.'
        )
    if ids.is_cuda and facts_of(ids).get("bound", math.inf) <= bound:
        return
    limit = id_limit(ids, name)
    if limit > bound:
        raise DGLError(f'"{name}" holds the id {limit - 1}, but ids must be below {bound}.')


def vouched(ids: Tensor, bound: int) -> Tensor:
    """Return ``ids`` (K,), which khop made in [0, bound), and spare a GPU later checks of that."""
    return note(ids, bound=bound) if ids.is_cuda else ids


def measured(moved: Tensor, original: Tensor) -> Tensor:
    """Return a copy that has gone to a GPU. If it holds ids, their range is noted on the host."""
    if moved.is_cuda and original.is_cpu and original.dtype in ID_DTYPES and original.numel():
        low, high = map(int, torch.aminmax(original))
        return vouched(moved, high + 1) if low >= 0 else moved
    return moved


def uploaded(ids: Tensor, device: torch.device) -> Tensor:
    """Return ``ids`` on ``device``. A copy to a GPU makes nobody wait, nor do checks there."""
    if device.type != "cuda":
        return ids.to(device)
    # A GPU reads pinned memory only later, when its owner may have changed it.
    source = ids.clone() if ids.is_cpu and ids.is_pinned() else ids
    return measured(source.to(device, non_blocking=True), ids)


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
    if device is None or ids.device == device:
        return ids.to(dtype=idtype).contiguous()
    return uploaded(ids.to(dtype=idtype).contiguous(), device)
