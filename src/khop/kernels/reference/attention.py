"""Attention over the rows of a compressed matrix: scores, softmax and weighted sum."""

from typing import NamedTuple

import torch
from torch import Tensor

from khop import rng
from khop.kernels.reference._shared import row_of_entries, rows_at, sum_by

Rows = tuple[Tensor, Tensor, Tensor | None]
"""``indptr``, ``indices`` and edge ids (``None`` for the positions) of grouped edges."""


class Operands(NamedTuple):
    """The differentiable inputs, or their gradients. "Wide" is float32 for the halves.

    Attributes:
        src: (num_src, H, K). For "additive" it is wide and K is 1.
        dst: (num_dst, H, K), in the dtype of ``src``.
        values: (num_src, H, D), or ``None`` if ``src`` serves as the values.
        attn: Wide (H, K), for "gatv2" only.
        weights: Wide (E, H or 1), factors on the normalised attention, or ``None``.
    """

    src: Tensor
    dst: Tensor
    values: Tensor | None
    attn: Tensor | None
    weights: Tensor | None

    def messages(self) -> Tensor:
        """Return the tensor (num_src, H, D) that is summed."""
        return self.src if self.values is None else self.values


class Settings(NamedTuple):
    """The inputs that have no gradient.

    Attributes:
        score: With c for ``constant``, "additive" is ``leaky_relu(src + dst, c)``, "gatv2" is
            ``attn . leaky_relu(src + dst, c)`` and "dot" is ``c * src . dst``.
        dropout: The share of attention that is dropped, as ``dropout_factors`` does with ``key``.
        key: For a GPU, an int64 tensor there, without axes.
    """

    score: str
    constant: float
    dropout: float
    key: int | Tensor


def dropout_rule(dropout: float) -> tuple[int, float]:
    """Return the least 53-bit draw that is kept, and the factor on what is kept."""
    return int(dropout * 2**53), 1 / (1 - dropout) if dropout < 1 else 0.0


def dropout_factors(eids: Tensor, like: Tensor, settings: Settings) -> Tensor:
    """Return the factor (E, H) for each of ``eids`` (E,) and each head of ``like`` (E, H)."""
    least, scale = dropout_rule(settings.dropout)
    heads = torch.arange(like.shape[1], device=like.device)
    draws = rng.random_bits(settings.key, eids[:, None], heads) >> 10
    return (draws >= least).to(like.dtype) * scale


def attend(
    indptr: Tensor,
    indices: Tensor,
    eids: Tensor | None,
    operands: Operands,
    settings: Settings,
    get_attention: bool,
) -> tuple[Tensor, Tensor]:
    """Attend over edges grouped by destination.

    Returns the sums (num_dst, H, D), 0 in empty rows, and the attention (E, H, 1) by edge id, after
    dropout and weights. Without ``get_attention`` that has no rows.
    """
    edges = _Edges((indptr, indices, eids), operands, settings)
    values = operands.messages()
    attention = (edges.softmax * edges.kept * edges.weights)[..., None]
    out = sum_by(edges.dst, attention * rows_at(values, edges.src), len(indptr) - 1)
    return out.to(values.dtype), (attention if get_attention else attention[:0]).to(values.dtype)


def attend_backward(
    grad: Tensor,
    grad_attention: Tensor | None,
    by_dst: Rows,
    by_src: Rows,
    operands: Operands,
    settings: Settings,
) -> Operands:
    """Return the gradients of ``attend``'s operands, given those of its results."""
    src, dst, values, attn, weights = operands
    edges = _Edges(by_dst, operands, settings)
    incoming = rows_at(grad, edges.dst)
    pull = (incoming * rows_at(operands.messages(), edges.src)).sum(2)
    if grad_attention is not None:
        pull = pull + grad_attention[..., 0]
    to_weights = pull * edges.softmax * edges.kept
    shares = to_weights * edges.weights
    to_scores = (shares - edges.softmax * sum_by(edges.dst, shares, len(dst))[edges.dst])[..., None]
    to_attn = None
    if settings.score == "dot":
        to_src, to_dst = (settings.constant * to_scores * x for x in (edges.at_dst, edges.at_src))
    else:
        sums = edges.at_src + edges.at_dst
        to_src = to_dst = torch.where(sums > 0, to_scores, settings.constant * to_scores)
        if attn is not None:
            to_attn = (to_src * sums).sum(0)
            to_src = to_dst = to_src * attn
    to_values = (edges.softmax * edges.kept * edges.weights)[..., None] * incoming
    return Operands(
        sum_by(edges.src, to_src + to_values if values is None else to_src, len(src)).to(src.dtype),
        sum_by(edges.dst, to_dst, len(dst)).to(dst.dtype),
        None if values is None else sum_by(edges.src, to_values, len(src)).to(values.dtype),
        to_attn,
        None if weights is None else to_weights.sum_to_size(weights.shape),
    )


class _Edges:
    """What both passes compute for each edge, in edge-id order."""

    def __init__(self, by_dst: Rows, operands: Operands, settings: Settings) -> None:
        indptr, indices, eids = by_dst
        order = slice(None) if eids is None else eids.argsort()
        self.src, self.dst = indices[order].long(), row_of_entries(indptr)[order]
        self.at_src, self.at_dst = rows_at(operands.src, self.src), rows_at(operands.dst, self.dst)
        if settings.score == "dot":
            scores = settings.constant * (self.at_src * self.at_dst).sum(2)
        else:
            terms = torch.nn.functional.leaky_relu(self.at_src + self.at_dst, settings.constant)
            scores = (terms if operands.attn is None else terms * operands.attn).sum(2)
        peaks = scores.new_full((len(indptr) - 1, scores.shape[1]), -torch.inf)
        peaks.scatter_reduce_(0, self.dst[:, None].expand_as(scores), scores, "amax")
        powers = (scores - peaks[self.dst]).exp()
        self.softmax = powers / sum_by(self.dst, powers, len(peaks))[self.dst]
        self.weights = 1.0 if operands.weights is None else operands.weights
        ids = torch.arange(len(scores), device=scores.device)
        self.kept = dropout_factors(ids, scores, settings) if settings.dropout else 1.0
