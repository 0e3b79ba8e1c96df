"""Build a relation from arrays that come from outside: a caller, a pickle or a file."""

import operator
from typing import Any

import torch
from torch import Tensor

from khop import kernels
from khop.errors import DGLError
from khop.runtime.watchers import is_symbolic
from khop.structure.ids import check_range, copied, index_dtype
from khop.structure.relation import FORMATS, Relation


def as_count(value: Any, name: str) -> int:
    """Return ``value``, which may be a NumPy or tensor scalar, as a non-negative int."""
    if is_symbolic(value) or (isinstance(value, Tensor) and torch.jit.is_tracing()):
        return value
    try:
        count = operator.index(value)
    except TypeError:
        number = value.item() if getattr(value, "ndim", None) == 0 else value
        count = int(number) if isinstance(number, float) and number.is_integer() else -1
    if not 0 <= count < 2**63:
        raise DGLError(f'"{name}" must be a non-negative 64-bit integer, not {value!r}.')
    return count


def checked_relation(
    layout: str,
    first: Tensor,
    second: Tensor,
    eids: Tensor | None,
    num_src: int,
    num_dst: int,
    copy: bool = True,
    in_range: bool = False,
) -> Relation:
    """Check integer arrays, given as ``Relation`` takes them, and build the relation.

    Args:
        copy: Keep private copies, so that later changes to the arrays cannot corrupt it.
        in_range: The caller has already checked the range of COO ids.
    """
    if layout not in FORMATS:
        raise DGLError(f'The format must be "coo", "csr" or "csc", not {layout!r}.')
    if layout == "coo":
        check_same_length(first, second)
        if not in_range:
            check_range(first, num_src, "sources")
            check_range(second, num_dst, "destinations")
    else:
        num_rows, num_columns = (num_src, num_dst) if layout == "csr" else (num_dst, num_src)
        _check_indptr(first, num_rows, len(second))
        check_range(second, num_columns, "indices")
        if eids is not None:
            _check_permutation(eids, len(second))
    if copy:
        dtype = index_dtype(num_src, num_dst, second.shape[0])
        first, second = copied(first, dtype), copied(second, dtype)
        eids = None if eids is None else copied(eids, dtype)
    return Relation(layout, first, second, eids, num_src, num_dst)


def checked_formats(formats: list[Relation]) -> Relation:
    """Join relations that were each read, and checked, in one format of the same edges."""
    if len(formats) == 1:
        return formats[0]
    sizes = {(relation.num_src, relation.num_dst, relation.num_edges) for relation in formats}
    if len(sizes) != 1:
        raise DGLError(f"The stored formats of a relation disagree on its size: {sizes}.")
    arrays = {relation.layout: relation.arrays for relation in formats}
    return Relation.from_formats(arrays, formats[0].num_src, formats[0].num_dst)


def check_same_length(src: Tensor, dst: Tensor) -> None:
    """Raise unless there are as many sources (E,) as destinations (E,)."""
    if src.shape != dst.shape:
        raise DGLError(f"Got {len(src)} source nodes but {len(dst)} destination nodes.")


def _check_indptr(indptr: Tensor, num_rows: int, num_edges: int) -> None:
    if len(indptr) != num_rows + 1:
        raise DGLError(f'"indptr" has {len(indptr)} entries, but there are {num_rows} rows.')
    if indptr[0] != 0 or indptr[-1] != num_edges or bool((indptr[1:] < indptr[:-1]).any()):
        raise DGLError(f'"indptr" must rise from 0 to the number of edges, {num_edges}.')


def _check_permutation(eids: Tensor, num_edges: int) -> None:
    check_range(eids, num_edges, "edge ids")
    if len(eids) != num_edges or not kernels.is_permutation(eids.contiguous()):
        raise DGLError(f'"edge ids" must hold each number below {num_edges} once.')
