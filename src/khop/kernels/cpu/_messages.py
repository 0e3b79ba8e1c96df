"""How the SpMM kernels lay tiles over messages, whichever way the operands broadcast."""

from typing import Any, NamedTuple

from torch import Tensor

from khop.kernels.cpu._jit import inline
from khop.kernels.cpu._lanes import spread
from khop.kernels.cpu._memory import get, id_at, pointer, prefetch, prefetch_span
from khop.kernels.cpu._vector import full_like, load, num_lanes, tile_lanes

# The value of ``group`` when one weight scales a whole head.
WHOLE_HEAD = 0
# How many entries ahead a tile is requested, and a tile of one cache line.
AHEAD, FAR_AHEAD = 20, 32
ONE_LINE_LANES = 16


class Messages(NamedTuple):
    """The arguments that describe the messages to a kernel.

    Attributes:
        shape: The (H, D) of a message.
        constants: The dtype-independent specialisation: the operator or "copy", the lanes of a
            tile, and how many consecutive lanes share a weight.
        tiling: The heads and width to loop over, which may be a reshaping of ``shape``.
        values: The operand that has the full width, as (pointer, ids, row step, head step).
        weights: The other operand, likewise.
    """

    shape: tuple[int, int]
    constants: tuple[str, int, int]
    tiling: tuple[int, int]
    values: tuple[Any, ...]
    weights: tuple[Any, ...]


def plan_messages(
    indices: Tensor | None, eids: Tensor | None, op: str, x: Tensor, w: Tensor | None
) -> Messages:
    """Describe ``op(x[indices[p]], w[eids[p]])``, with operands as in ``spmm_sum``."""
    _, x_heads, x_width = x.shape
    size = x_heads * x_width
    if w is None:
        values = (pointer(x), pointer(indices), size, 0)
        constants = ("copy", tile_lanes(size, x.dtype), 1)
        return Messages((x_heads, x_width), constants, (1, size), values, values)
    _, w_heads, w_width = w.shape
    # All operators commute, so let x be the wider.
    if (x_width == 1 and w_width != 1) or (x_width == w_width and x_heads == 1 != w_heads):
        return plan_messages(eids, indices, op, w, x)
    shape = heads, width = (w_heads if x_heads == 1 else x_heads, x_width)
    tiling, group = shape, 1 if w_width == width else WHOLE_HEAD
    if x_heads == heads and w_heads == w_width == 1:
        tiling, group = (1, size), WHOLE_HEAD
    elif x_heads == w_heads and w_width == width:
        tiling = (1, size)
    elif x_heads == w_heads and packs_heads(width, tile_lanes(size, x.dtype)):
        tiling, group = (1, size), width
    return Messages(
        shape,
        (op, tile_lanes(tiling[1], x.dtype), group),
        tiling,
        (pointer(x), pointer(indices), size, x_width * (x_heads > 1)),
        (pointer(w), pointer(eids), w_heads * w_width, w_width * (w_heads > 1)),
    )


def packs_heads(width: int, lanes: int) -> bool:
    """Say whether a tile holds several whole heads of ``width`` values."""
    return 0 < width < lanes and lanes % width == 0


@inline
def index_of(operand: Any, position: int, head: int, column: int) -> int:
    """Return where an operand of ``Messages`` holds a column of a head of an entry."""
    _, ids, row_step, head_step = operand
    return id_at(ids, position) * row_step + head * head_step + column


@inline
def load_values(
    values: Any, position: int, final: int, head: int, column: int, count: int, like: Any
) -> Any:
    """Return a tile of an entry's values, and request those of later entries up to ``final``."""
    if num_lanes(like) > ONE_LINE_LANES:
        soon = index_of(values, min(position + AHEAD, final), head, column)
        prefetch_span(values[0], soon, count)
    else:
        prefetch(values[0], index_of(values, min(position + FAR_AHEAD, final), head, column))
    return load(values[0], index_of(values, position, head, column), count, like)


@inline
def load_weight(weights: Any, position: int, final: int, head: int, like: Any) -> Any:
    """Return the one weight of an entry's head, in each lane."""
    prefetch(weights[0], index_of(weights, min(position + FAR_AHEAD, final), head, 0))
    return full_like(like, get(weights[0], index_of(weights, position, head, 0)))


@inline
def load_weights(
    weights: Any, position: int, final: int, head: int, column: int, count: int, like: Any, few: Any
) -> Any:
    """Return the weights of a tile, which has only as many distinct ones as ``few`` has lanes."""
    group = num_lanes(like) // num_lanes(few)
    distinct = load_values(weights, position, final, head, column // group, count // group, few)
    return spread(distinct, like)
