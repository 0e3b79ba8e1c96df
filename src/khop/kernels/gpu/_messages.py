"""Two operands that broadcast, each shaped (rows, H or 1, D or 1)."""

import dataclasses
import functools

import triton
import triton.language as tl
from torch import Tensor

from khop.kernels.gpu._launch import same_dtype


@dataclasses.dataclass(frozen=True)
class Form:
    """The operator and the shapes. As constants they let Triton prove its reads aligned."""

    op: str
    heads: int
    width: int
    size: int
    left_heads: int
    left_width: int
    right_heads: int
    right_width: int


def form_of(op: str, left: Tensor, right: Tensor | None) -> Form:
    """Return the form of ``op(left, right)``, or of a copy of ``left``."""
    if right is None:
        return _form("copy", 1, left.shape[1] * left.shape[2], 1, 1)
    same_dtype(left, right)
    return _form(op, *left.shape[1:], *right.shape[1:])


@functools.cache
def _form(op: str, *shapes: int) -> Form:
    heads, width = (b if a == 1 else a for a, b in (shapes[::2], shapes[1::2]))
    return Form(op, heads, width, heads * width, *shapes)


@triton.jit
def _read(
    values: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    mask: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    FORM: tl.constexpr,
) -> tl.tensor:
    pointers = values + rows * (HEADS * WIDTH)
    if HEADS * WIDTH > 1:
        mask = mask & (columns < FORM.size)
        if FORM.size == HEADS * WIDTH:
            pointers += columns
        elif WIDTH == 1:
            pointers += columns // FORM.width
        else:
            pointers += columns % FORM.width
    return tl.load(pointers, mask, 0.0)


@triton.jit
def messages(
    left: tl.tensor,
    left_rows: tl.tensor,
    right: tl.tensor,
    right_rows: tl.tensor,
    columns: tl.tensor,
    mask: tl.tensor,
    FORM: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    """Return the widened ``columns`` of the flattened result, and 0 outside ``mask``."""
    sent = _read(left, left_rows, columns, mask, FORM.left_heads, FORM.left_width, FORM)
    sent = sent.to(TILE.wide)
    if right is not None:
        other = _read(right, right_rows, columns, mask, FORM.right_heads, FORM.right_width, FORM)
        is_sum: tl.constexpr = FORM.op == "add" or FORM.op == "relu"
        sent = sent + other.to(TILE.wide) if is_sum else sent * other.to(TILE.wide)
        if FORM.op == "relu":
            sent = tl.where(sent <= 0, 0.0, sent)
    return sent
