"""Attention over the rows of a compressed matrix: scores, softmax and weighted sum."""

from typing import Any

import torch
from torch import Tensor

from khop.kernels.gpu._attention_backward import to_destinations, to_sources
from khop.kernels.gpu._attention_forward import attend_rows
from khop.kernels.gpu._attention_terms import Shape
from khop.kernels.gpu._launch import ceil_div, power_of_two, same_dtype
from khop.kernels.gpu._pieces import Cuts
from khop.kernels.gpu._tiles import head_tile, wide_dtype
from khop.kernels.gpu.softmax import row_softmax
from khop.kernels.reference import attention as reference
from khop.kernels.reference.attention import Operands, Rows, Settings

_TILE_VALUES = 512
# A head must fit the registers of one program. Wider ones take the reference.
_WIDEST_HEAD_BYTES = 8192


class _Layer:
    """The arguments that the three kernels share."""

    def __init__(self, operands: Operands, settings: Settings) -> None:
        self.values, weights = operands.messages(), operands.weights
        _, self.heads, self.width = self.values.shape
        self.key_width, self.wide = operands.src.shape[2], wide_dtype(self.values.dtype)
        same_dtype(operands.src, operands.dst)
        widths = (self.key_width, self.width)
        self.fits = max(widths) * self.wide.itemsize <= _WIDEST_HEAD_BYTES
        self.tile = head_tile(self.heads, max(widths), self.values.dtype, _TILE_VALUES)
        self.has_factors = weights is not None or settings.dropout > 0
        padded = (power_of_two(self.key_width), power_of_two(self.width))
        options = (0 if weights is None else weights.shape[1], settings.dropout > 0)
        shape = Shape(settings.score, self.heads, *widths, *padded, *options)
        least, scale = reference.dropout_rule(settings.dropout)
        key = settings.key if settings.dropout else None
        if isinstance(key, int):
            key = self.values.new_full((), key, dtype=torch.int64)
        self._last = (float(settings.constant), key, least, float(scale), shape, self.tile)

    def scratch(self, rows: int, *shape: int) -> Tensor:
        """Return a wide array (rows, H, ...)."""
        return self.values.new_empty((rows, self.heads, *shape), dtype=self.wide)

    def launch(self, kernel: Any, slots: int, *arguments: Any) -> None:
        """Launch ``kernel`` for ``slots`` rows or pieces."""
        kernel[self.tile.programs(slots),](*arguments, *self._last, num_warps=self.tile.warps)


def attend(
    indptr: Tensor,
    indices: Tensor,
    eids: Tensor | None,
    operands: Operands,
    settings: Settings,
    get_attention: bool,
) -> tuple[Tensor, Tensor]:
    """See the reference."""
    layer, count = _Layer(operands, settings), indices.shape[0]
    if not layer.fits:
        return reference.attend(indptr, indices, eids, operands, settings, get_attention)
    cuts = Cuts.of(indptr, count)
    out = layer.values.new_empty((cuts.num_rows, layer.heads, layer.width))
    scores = layer.scratch(count) if get_attention else None
    factors = layer.scratch(count) if get_attention and layer.has_factors else None
    rows = (indptr, indices, eids if get_attention or layer.has_factors else None)
    partial = (layer.scratch(cuts.count, 2), layer.scratch(cuts.count, layer.width))
    for slots, cut in cuts.launches():
        layer.launch(attend_rows, slots, *rows, *operands, out, scores, factors, *partial, *cut)
    if scores is None:
        return out, out.new_empty((0, layer.heads, 1))
    shares = row_softmax(indptr, eids, scores)
    shares = shares if factors is None else shares.mul_(factors)
    return out, shares.to(out.dtype).resize_(count, layer.heads, 1)


def attend_backward(
    grad: Tensor,
    grad_attention: Tensor | None,
    by_dst: Rows,
    by_src: Rows,
    operands: Operands,
    settings: Settings,
) -> Operands:
    """See the reference."""
    layer, count = _Layer(operands, settings), by_dst[1].shape[0]
    if not layer.fits:
        return reference.attend_backward(grad, grad_attention, by_dst, by_src, operands, settings)
    src, dst, values, attn, weights = operands
    if grad_attention is None and not layer.has_factors:
        by_dst, by_src = (*by_dst[:2], None), (*by_src[:2], None)
    inputs = (*operands, grad, grad_attention, layer.scratch(dst.shape[0], 4))

    cuts, to_dst = Cuts.of(by_dst[0], count), torch.empty_like(dst)
    partial = (layer.scratch(cuts.count, 4), layer.scratch(2 * cuts.count, layer.key_width))
    for slots, cut in cuts.launches():
        layer.launch(to_destinations, slots, *by_dst, *inputs, to_dst, *partial, *cut)

    cuts, to_src = Cuts.of(by_src[0], count), torch.empty_like(src)
    to_values = None if values is None else torch.empty_like(values)
    to_weights = None if weights is None else layer.scratch(count)
    tiles = [ceil_div(slots, layer.tile.rows) for slots, _ in cuts.launches()]
    to_attn = None if attn is None else layer.scratch(sum(tiles), layer.key_width)
    partial = (layer.scratch(cuts.count, layer.key_width), layer.scratch(cuts.count, layer.width))
    results = (to_src, to_values, to_attn, to_weights)
    for slots, cut in cuts.launches():
        layer.launch(to_sources, slots, *by_src, *inputs, *results, *partial, *cut)
    if weights is not None and to_weights is not None:
        to_weights = to_weights.sum_to_size(weights.shape)
    return Operands(
        to_src, to_dst, to_values, to_attn if to_attn is None else to_attn.sum(0), to_weights
    )
