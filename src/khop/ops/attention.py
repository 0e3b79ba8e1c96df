"""Fused attention: scores, softmax over each node's in-edges and weighted sum, in one pass.

On the CPU neither pass makes a tensor of edges by features, and the results do not depend on the
number of threads. The graph has one relation. A node without in-edges gets 0.
"""

from torch import Tensor

from khop.autograd.attention import attention
from khop.core import DGLGraph, contents
from khop.errors import DGLError

__all__ = ["additive_attention", "dot_attention", "gatv2_attention"]


def additive_attention(
    g: DGLGraph,
    src_score: Tensor,
    dst_score: Tensor,
    value: Tensor,
    *,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
    edge_weight: Tensor | None = None,
    get_attention: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Attend with GAT's scores, ``leaky_relu(src_score[u] + dst_score[v])``.

    Args:
        src_score: (num_src, H).
        dst_score: (num_dst, H).
        value: (num_src, H, D).
        dropout: The share of attention that is dropped. Pass 0 when not training.
        edge_weight: (E,) or (E, H), factors on the attention after softmax and dropout.
        get_attention: Also return the attention (E, H, 1) that was used. It is differentiable.

    Returns:
        (num_dst, H, D).

    Example:
        >>> g, scores = khop.graph(([0, 1], [1, 1])), torch.zeros(2, 1)
        >>> values = torch.tensor([[[2.0]], [[4.0]]])
        >>> khop.ops.additive_attention(g, scores, scores, values).flatten()
        tensor([0., 3.])
    """
    for name, scores in (("src_score", src_score), ("dst_score", dst_score)):
        _check_axes(name, scores, 2, "(nodes, H)")
    operands = (src_score[..., None], dst_score[..., None], value, None, edge_weight)
    found = attention(
        contents(g).relation(), "additive", negative_slope, *operands, dropout, get_attention
    )
    return found if get_attention else found[0]


def gatv2_attention(
    g: DGLGraph,
    src: Tensor,
    dst: Tensor,
    attn: Tensor,
    value: Tensor | None = None,
    *,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
    edge_weight: Tensor | None = None,
    get_attention: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Attend with GATv2's scores, ``attn . leaky_relu(src[u] + dst[v])``, giving (num_dst, H, D).

    ``src`` is (num_src, H, K), ``dst`` is (num_dst, H, K) and ``attn`` is (H, K). ``value``
    (num_src, H, D) defaults to ``src``. The options are those of ``additive_attention``.
    """
    operands = (src, dst, value, attn, edge_weight)
    found = attention(
        contents(g).relation(), "gatv2", negative_slope, *operands, dropout, get_attention
    )
    return found if get_attention else found[0]


def dot_attention(
    g: DGLGraph,
    query: Tensor,
    key: Tensor,
    value: Tensor | None = None,
    *,
    scale: float | None = None,
    dropout: float = 0.0,
    edge_weight: Tensor | None = None,
    get_attention: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Attend with a transformer's scores, ``scale * query[v] . key[u]``, giving (num_dst, H, D).

    ``query`` is (num_dst, H, K) and ``key`` is (num_src, H, K). ``value`` (num_src, H, D) defaults
    to ``key``, and ``scale`` to 1 / sqrt(K). The options are those of ``additive_attention``.

    Example:
        >>> g, x = khop.graph(([0, 1, 2], [1, 1, 0])), torch.randn(3, 4, 8)
        >>> khop.ops.dot_attention(g, x, x).shape
        torch.Size([3, 4, 8])
    """
    _check_axes("key", key, 3, "(num_src, H, K)")
    scale = max(key.shape[2], 1) ** -0.5 if scale is None else scale
    operands = (key, query, value, None, edge_weight)
    found = attention(contents(g).relation(), "dot", scale, *operands, dropout, get_attention)
    return found if get_attention else found[0]


def _check_axes(name: str, values: Tensor, axes: int, shape: str) -> None:
    if not isinstance(values, Tensor) or values.ndim != axes:
        found = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
        raise DGLError(f'"{name}" must be a tensor of shape {shape}, not {found}.')
