"""The Set Transformer (Lee et al., 2019, arXiv:1810.00825), on the graphs of a batch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from khop.core import DGLGraph
from khop.errors import DGLError
from khop.nn._checks import UnknownChoiceError, check_choice, check_shape
from khop.nn._ranges import check_counts
from khop.nn._uncompiled import uncompiled
from khop.nn.pooling._members import membership
from khop.nn.pooling.padding import attend_within_sets
from khop.nn.transformer._all_pairs import feed_forward
from khop.runtime.watchers import hides_values
from khop.structure import as_ids
from khop.structure.runs import assert_lengths

Lengths = Tensor | Sequence[int]


class MultiHeadAttention(nn.Module):
    """The paper's MAB: attention from one set to another, then a feed-forward network.

    Args:
        d_model: The width of inputs and outputs.
        d_head: The width of each head.
        d_ff: The inner width of the feed-forward network.
        dropouth: The dropout rate within that network.
        dropouta: The dropout rate of the attention weights.
    """

    def __init__(
        self,
        d_model: int,
        num_heads: int,
        d_head: int,
        d_ff: int,
        dropouth: float = 0.0,
        dropouta: float = 0.0,
    ) -> None:
        super().__init__()
        check_counts(self, 1, num_heads=num_heads, d_head=d_head)
        self.d_model, self.num_heads, self.d_head, self.d_ff = d_model, num_heads, d_head, d_ff
        self.proj_q, self.proj_k, self.proj_v = (
            nn.Linear(d_model, num_heads * d_head, bias=False) for _ in range(3)
        )
        self.proj_o = nn.Linear(num_heads * d_head, d_model, bias=False)
        self.ffn = nn.Sequential(*feed_forward(d_model, d_ff, nn.ReLU(), dropouth))
        self.dropouth, self.dropa = dropouth, nn.Dropout(dropouta)
        self.norm_in, self.norm_inter = nn.LayerNorm(d_model), nn.LayerNorm(d_model)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Redraw every matrix by Glorot's rule."""
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)

    def forward(self, x: Tensor, mem: Tensor, lengths_x: Lengths, lengths_mem: Lengths) -> Tensor:
        """Update ``x`` (Q, d_model) from ``mem`` (K, d_model). Lengths (B,) cut both in sets."""
        check_shape(self, "x", x, None, self.d_model)
        check_shape(self, "mem", mem, None, self.d_model)
        sizes = _set_sizes(lengths_x, x, "lengths_x"), _set_sizes(lengths_mem, mem, "lengths_mem")
        check_shape(self, "lengths_mem", sizes[1], sizes[0].shape[0])
        projected = self.proj_q(x), self.proj_k(mem), self.proj_v(mem)
        mixed = attend_within_sets(*projected, self.num_heads, *sizes, self.dropa)
        state = self.norm_in(x + self.proj_o(mixed))
        return self.norm_inter(state + self.ffn(state))


class SetAttentionBlock(nn.Module):
    """The paper's SAB: a ``MultiHeadAttention``, of the same arguments, from each set to itself."""

    def __init__(self, *sizes: Any, **options: Any) -> None:
        super().__init__()
        self.mha = MultiHeadAttention(*sizes, **options)

    def forward(self, feat: Tensor, lengths: Lengths) -> Tensor:
        """Update ``feat`` (N, d_model), which holds sets of ``lengths`` (B,)."""
        return self.mha(feat, feat, lengths, lengths)


class InducedSetAttentionBlock(nn.Module):
    """The paper's ISAB: attention by way of ``m`` learned points, at a cost linear in the set."""

    def __init__(self, m: int, *sizes: Any, **options: Any) -> None:
        super().__init__()
        check_counts(self, 1, m=m)
        inward, outward = (MultiHeadAttention(*sizes, **options) for _ in range(2))
        self.m, self.mha = m, nn.ModuleList([inward, outward])
        self.inducing_points = nn.Parameter(torch.empty(m, inward.d_model))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Redraw the points."""
        nn.init.xavier_uniform_(self.inducing_points)

    def forward(self, feat: Tensor, lengths: Lengths) -> Tensor:
        """Update ``feat`` (N, d_model), which holds sets of ``lengths`` (B,)."""
        points, counts = _for_each_set(self.inducing_points, lengths)
        return self.mha[1](feat, self.mha[0](points, feat, counts, lengths), lengths, counts)


class PMALayer(nn.Module):
    """The paper's PMA: ``k`` learned seeds attend to each set."""

    def __init__(self, k: int, *sizes: Any, **options: Any) -> None:
        super().__init__()
        check_counts(self, 1, k=k)
        self.k, self.mha = k, MultiHeadAttention(*sizes, **options)
        d_model, d_ff, dropout = self.mha.d_model, self.mha.d_ff, self.mha.dropouth
        self.seed_vectors = nn.Parameter(torch.empty(k, d_model))
        self.ffn = nn.Sequential(*feed_forward(d_model, d_ff, nn.ReLU(), dropout))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Redraw the seeds."""
        nn.init.xavier_uniform_(self.seed_vectors)

    def forward(self, feat: Tensor, lengths: Lengths) -> Tensor:
        """Reduce ``feat`` (N, d_model), in sets of ``lengths`` (B,), to (B * k, d_model)."""
        seeds, counts = _for_each_set(self.seed_vectors, lengths)
        return self.mha(seeds, self.ffn(feat), counts, lengths)


class SetTransformerEncoder(nn.Module):
    """Let the nodes of each graph attend to one another, whatever the edges.

    Args:
        d_model: The width of inputs and outputs.
        d_head: The width of each of the ``n_heads`` heads.
        d_ff: The inner width of the feed-forward networks.
        block_type: "sab" for all pairs, or "isab" to go through ``m`` learned points.
        dropouth: The dropout rate within the feed-forward networks.
        dropouta: The dropout rate of the attention weights.
    """

    def __init__(
        self,
        d_model: int,
        n_heads: int,
        d_head: int,
        d_ff: int,
        n_layers: int = 1,
        block_type: str = "sab",
        m: int | None = None,
        dropouth: float = 0.0,
        dropouta: float = 0.0,
    ) -> None:
        super().__init__()
        check_choice(self, "block_type", block_type, ("sab", "isab"))
        self.d_model, self.n_layers, self.block_type, self.m = d_model, n_layers, block_type, m
        sizes = (d_model, n_heads, d_head, d_ff, dropouth, dropouta)
        if block_type == "sab":
            self.layers = nn.ModuleList(SetAttentionBlock(*sizes) for _ in range(n_layers))
        elif m is None:
            raise UnknownChoiceError('block_type="isab" needs "m", the number of points, not None.')
        else:
            self.layers = nn.ModuleList(
                InducedSetAttentionBlock(m, *sizes) for _ in range(n_layers)
            )

    def forward(self, graph: DGLGraph, feat: Tensor) -> Tensor:
        """Return new features (N, d_model) from ``feat`` (N, d_model)."""
        membership(self, graph, feat, self.d_model)
        return _apply_blocks(self.layers, feat, graph.batch_num_nodes())


class SetTransformerDecoder(nn.Module):
    """Pool each graph into ``k`` vectors, which then attend to one another ``n_layers`` times.

    The other arguments are those of ``SetTransformerEncoder``.
    """

    def __init__(
        self,
        d_model: int,
        num_heads: int,
        d_head: int,
        d_ff: int,
        n_layers: int,
        k: int,
        dropouth: float = 0.0,
        dropouta: float = 0.0,
    ) -> None:
        super().__init__()
        self.d_model, self.n_layers, self.k = d_model, n_layers, k
        sizes = (d_model, num_heads, d_head, d_ff, dropouth, dropouta)
        self.pma = PMALayer(k, *sizes)
        self.layers = nn.ModuleList(SetAttentionBlock(*sizes) for _ in range(n_layers))

    def forward(self, graph: DGLGraph, feat: Tensor) -> Tensor:
        """Reduce ``feat`` (N, d_model) to (B, k * d_model)."""
        count = membership(self, graph, feat, self.d_model).num_dst
        pooled = self.pma(feat, graph.batch_num_nodes())
        return _apply_blocks(self.layers, pooled, torch.full((count,), self.k)).view(count, -1)


def _apply_blocks(blocks: nn.ModuleList, feat: Tensor, lengths: Tensor) -> Tensor:
    for block in blocks:
        feat = block(feat, lengths)
    return feat


def _for_each_set(vectors: Tensor, lengths: Lengths) -> tuple[Tensor, Tensor]:
    num_sets = lengths.shape[0] if isinstance(lengths, Tensor) else len(lengths)
    return vectors.repeat(num_sets, 1), torch.full((num_sets,), len(vectors))


@uncompiled
def _set_sizes(lengths: Lengths, rows: Tensor, name: str) -> Tensor:
    sizes = as_ids(lengths, name, None).to(rows.device, torch.int64)
    if hides_values():
        assert_lengths(sizes, rows.shape[0], f'The entries of "{name}"')
    elif not len(sizes) or sizes.min() < 0 or sizes.sum() != len(rows):
        raise DGLError(f'"{name}" must cut {len(rows)} rows into sets, but is {sizes}.')
    return sizes
