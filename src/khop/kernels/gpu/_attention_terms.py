"""What each pass of attention computes for a tile of edges."""

import dataclasses
from typing import NamedTuple

import triton
import triton.language as tl

from khop.kernels.gpu._random import draw_bits, stream_of


@dataclasses.dataclass(frozen=True)
class Shape:
    """The constants of a layer. ``keys`` and ``values`` are padded to powers of two."""

    score: str
    heads: int
    key_width: int
    value_width: int
    keys: int
    values: int
    weight_heads: int
    drops: bool


@triton.jit
def key_at(address: tl.tensor, otherwise: tl.tensor) -> tl.tensor:
    """Return the dropout's key. It is read from memory, so that a replayed graph has a new one."""
    if address is not None:
        otherwise = tl.load(address)
    return otherwise


class Dropout(NamedTuple):
    """The stream's key, the least draw that is kept, and the factor on what is kept."""

    key: tl.tensor
    least: tl.tensor
    scale: tl.tensor


class Places(NamedTuple):
    """Offsets into an array, and which of them exist."""

    offsets: tl.tensor
    mask: tl.tensor


@triton.jit
def locate(
    rows: tl.tensor,
    heads: tl.tensor,
    mask: tl.tensor,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    SHAPE: tl.constexpr,
) -> Places:
    """Find ``rows`` and ``heads`` in an array (N, H, WIDTH)."""
    columns = tl.arange(0, PADDED)[None, None, None, :]
    offsets = rows * (SHAPE.heads * WIDTH) + (heads * WIDTH + columns)
    return Places(offsets, mask & ((heads < SHAPE.heads) & (columns < WIDTH)))


@triton.jit
def read(array: tl.tensor, where: Places, TILE: tl.constexpr) -> tl.tensor:
    """Return the widened values that ``locate`` found, with 0 for those that do not exist."""
    return tl.load(array + where.offsets, where.mask, 0.0).to(TILE.wide)


@triton.jit
def write(array: tl.tensor, where: Places, values: tl.tensor) -> None:
    """Store ``values`` at the places that ``locate`` found."""
    tl.store(array + where.offsets, values, where.mask)


@triton.jit
def keys_at(rows: tl.tensor, heads: tl.tensor, mask: tl.tensor, SHAPE: tl.constexpr) -> Places:
    """Locate rows of an array (N, H, K)."""
    return locate(rows, heads, mask, SHAPE.key_width, SHAPE.keys, SHAPE)


@triton.jit
def values_at(rows: tl.tensor, heads: tl.tensor, mask: tl.tensor, SHAPE: tl.constexpr) -> Places:
    """Locate rows of an array (N, H, D)."""
    return locate(rows, heads, mask, SHAPE.value_width, SHAPE.values, SHAPE)


@triton.jit
def heads_at(rows: tl.tensor, heads: tl.tensor, mask: tl.tensor, SHAPE: tl.constexpr) -> Places:
    """Locate rows of an array (N, H)."""
    return Places(rows * SHAPE.heads + heads, mask & (heads < SHAPE.heads))


@triton.jit
def vector_of(
    attn: tl.tensor, heads: tl.tensor, SHAPE: tl.constexpr, TILE: tl.constexpr
) -> tl.tensor:
    """Return GATv2's vector, or ones for the other scores."""
    if attn is None:
        vector = tl.full((1, 1, 1, 1), 1.0, TILE.wide)
    else:
        vector = read(attn, keys_at(0, heads, heads >= 0, SHAPE), TILE)
    return vector


@triton.jit
def score(
    own: tl.tensor,
    other: tl.tensor,
    vector: tl.tensor,
    constant: tl.tensor,
    mask: tl.tensor,
    SHAPE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Return the scores, -inf outside ``mask``, and their slopes in ``own``, up to ``vector``.

    Each score is symmetric in its two ends, so ``own`` may be either.
    """
    if SHAPE.score == "dot":
        slopes = constant * other
        terms = own * slopes
    else:
        slopes = tl.where(own + other > 0, 1.0, constant)
        terms = (own + other) * slopes * vector
    return tl.where(mask, tl.sum(terms, 3, keep_dims=True), -float("inf")), slopes


@triton.jit
def factors(
    edges: tl.tensor,
    heads: tl.tensor,
    mask: tl.tensor,
    weights: tl.tensor,
    dropout: Dropout,
    SHAPE: tl.constexpr,
    TILE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Return the factors on the softmax: that of dropout alone, and with the weights."""
    kept = tl.full((1, 1, 1, 1), 1.0, TILE.wide)
    if SHAPE.drops:
        draws = draw_bits(stream_of(dropout.key, edges), heads) >> 10
        kept = tl.where(draws >= dropout.least, dropout.scale.to(TILE.wide), 0.0)
    if weights is None:
        both = kept
    elif SHAPE.weight_heads == 1:
        both = kept * tl.load(weights + edges, mask, 0.0)
    else:
        both = kept * read(weights, heads_at(edges, heads, mask, SHAPE), TILE)
    return kept, both
