"""Attention between all pairs of padded sets, and the small network that follows it."""

import torch
from torch import Tensor, nn

from khop.runtime.watchers import is_transformed


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    hidden: Tensor | None = None,
    offset: Tensor | None = None,
    factor: Tensor | None = None,
    dropout: nn.Module | None = None,
) -> Tensor:
    """Return ``dropout(softmax(factor * query key^T / sqrt(D) + offset)) value``, (B, H, Q, D).

    Args:
        query: (B, H, Q, D).
        key: (B, H, K, D), as is ``value``.
        hidden: True for the pairs to leave out. A query that sees no key gets 0. Like ``offset``
            and ``factor``, it broadcasts to (B, H, Q, K).
    """
    # PyTorch's fused attention has no second derivative, so it serves inference only.
    is_inference = not (torch.is_grad_enabled() or is_transformed(query, key, value, offset))
    if factor is None and is_inference and not (dropout and dropout.training):
        mask = None if offset is None else offset.to(query.dtype)
        if hidden is not None:
            mask = ~hidden if mask is None else mask.masked_fill(hidden, -torch.inf)
        return nn.functional.scaled_dot_product_attention(query, key, value, mask)
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    if factor is not None:
        scores = scores * factor
    if offset is not None:
        scores = scores + offset
    if hidden is not None:
        blind = hidden.all(-1, keepdim=True)
        shut = hidden & ~blind
        if factor is None and offset is None:
            # Adding is quicker and has a free backward, but would not hide an infinite bias.
            scores = scores + scores.new_zeros(shut.shape).masked_fill(shut, -torch.inf)
        else:
            scores = scores.where(~shut, -torch.inf)
    weights = scores.softmax(-1).to(value.dtype)
    mixed = (dropout(weights) if dropout else weights) @ value
    return mixed if hidden is None else mixed * ~blind


def split_heads(values: Tensor, num_heads: int) -> Tensor:
    """Turn (B, N, H * D) into (B, H, N, D)."""
    return values.unflatten(-1, (num_heads, values.shape[-1] // num_heads)).transpose(1, 2)


def join_heads(values: Tensor) -> Tensor:
    """Turn (B, H, N, D) into (B, N, H * D)."""
    return values.transpose(1, 2).flatten(2)


def feed_forward(width: int, hidden: int, activation: nn.Module, dropout: float) -> list[nn.Module]:
    """Return the steps of a transformer's position-wise network."""
    return [nn.Linear(width, hidden), activation, nn.Dropout(dropout), nn.Linear(hidden, width)]
