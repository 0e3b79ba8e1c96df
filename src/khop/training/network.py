"""The graph neural network: a mixer of a node's inputs, graph layers, and the task's head."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from khop import autograd
from khop.core import DGLGraph, contents
from khop.dataloading import exchange
from khop.nn import GATConv, RelGraphConv, SAGEConv
from khop.structure import Relation
from khop.training.encoder import Encoder, Inputs
from khop.training.options import HEADS
from khop.training.recipe import TYPE
from khop.training.view import Reach, RowsOf

Answering = Callable[[Tensor, Inputs | None], Tensor]
"""From the nodes (B, k) of some items and the items' own inputs to answers (B, outputs)."""

_MOST_BASES, _PIECE_ROWS = 8, 1 << 13
_MOST_BINNED = 768
# So that a name or a node that was never seen, which adds nothing, is nothing new to the network.
_TOKEN_DROPOUT, _EMBEDDING_DROPOUT = 0.15, 0.05


class Shape(NamedTuple):
    """How a network is built.

    Attributes:
        layer: "sage", "gat" or "rgcn".
        is_rich: Spend more on each node, as a small graph can afford: a feed-forward block after
            the mixer and after each layer.
        bins: The most bins that each number is cut into.
        known_width: How many numbers the known labels add to a node's first messages.
    """

    layer: str
    hidden: int
    layers: int
    num_types: int
    is_rich: bool
    bins: int
    known_width: int
    dropout: float


def bags(
    encoder: Encoder,
    weights: Tensor,
    owners: Tensor,
    tokens: Tensor,
    table: Tensor,
    dropout: float = 0,
) -> Tensor:
    """Sum the rows of ``table`` (V, W) for ``tokens`` (K, T). A column's weights have norm 1."""
    own, (count, width) = weights[tokens], tokens.shape
    norms = own.new_zeros(count, len(encoder.columns)).index_add_(1, owners, own.square())
    own = functional.dropout(own * norms.clamp_(min=1).rsqrt_()[:, owners], dropout, dropout > 0)
    starts = torch.arange(count + 1, device=tokens.device) * width
    members = Relation.from_csc(starts, tokens.flatten(), None, len(table))
    return autograd.spmm(members, "mul", "sum", table, own.view(-1, 1))


def _dropout_mask(like: Tensor, share: float) -> Tensor:
    """Return zeros for about a ``share`` of the places of ``like``, and else what makes up for it.

    Each takes one random byte. PyTorch's own dropout draws far more, in a quarter of a CPU's step.
    """
    words = torch.empty(-(-like.numel() // 8), dtype=torch.int64, device=like.device)
    draws = words.random_(-(2**63), None).view(torch.uint8)[: like.numel()].view(like.shape)
    dropped = round(256 * share)
    return draws.ge_(dropped).to(like.dtype).mul_(256 / (256 - dropped))


def _with_dropout(own: Tensor, added: Tensor, share: float) -> Tensor:
    """Return ``own`` (K, W) plus ``added`` (K, W), of which a ``share`` is dropped."""
    return torch.addcmul(own, added, _dropout_mask(added, share)) if share else own + added


class FeedForward(nn.Sequential):
    """Adds to rows (K, width) what two layers make of them."""

    def __init__(self, width: int, dropout: float) -> None:
        widen, narrow = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        super().__init__(nn.LayerNorm(width), widen, nn.ReLU(), narrow)
        self._dropout = dropout

    def forward(self, h: Tensor) -> Tensor:
        """Apply the block."""
        return _with_dropout(h, super().forward(h), self._dropout * self.training)


class Mixer(nn.Module):
    """Maps the inputs of K nodes or edges to (K, hidden)."""

    weights: Tensor
    owners: Tensor
    knots: Tensor

    def __init__(self, encoder: Encoder, shape: Shape) -> None:
        super().__init__()
        self._encoder, count = encoder, len(encoder.number_owners)
        self.linear = nn.Linear(count, shape.hidden) if count else None
        self.register_buffer("weights", encoder.token_weights, persistent=False)
        self.register_buffer("owners", encoder.token_owners, persistent=False)
        # From zero, so that a name which training never meets adds nothing.
        words = torch.zeros(len(self.weights), shape.hidden)
        self.table = nn.Parameter(words) if len(self.owners) else None
        bins = min(_MOST_BINNED // count, shape.bins) if shape.is_rich and count else 0
        self.binned = nn.Linear(count * bins, shape.hidden, bias=False) if bins > 2 else None
        if self.binned is not None:
            self.register_buffer("knots", torch.zeros(bins + 1, count))
        self.then = FeedForward(shape.hidden, shape.dropout) if shape.is_rich else nn.Identity()

    def calibrate(self, numbers: Tensor) -> None:
        """Put the bins at the quantiles of a sample (K, F)."""
        if self.binned is not None:
            places = torch.linspace(0, len(numbers) - 1, len(self.knots)).long()
            self.knots.copy_(numbers.sort(0).values[places])

    def looked_up(self, inputs: Inputs) -> list[Tensor]:
        """Return the terms (K, hidden) that come from tables."""
        terms = []
        if self.table is not None:
            dropout = _TOKEN_DROPOUT * self.training
            terms.append(
                bags(self._encoder, self.weights, self.owners, inputs.tokens, self.table, dropout)
            )
        if inputs.learnt is not None:
            is_kept = torch.rand_like(inputs.learnt[:, :1]) >= _EMBEDDING_DROPOUT * self.training
            terms.append(inputs.learnt * is_kept)
        return terms

    def forward(self, inputs: Inputs, *more: Tensor) -> Tensor:
        """Add up a term for each kind of input, and ``more`` (K, hidden)."""
        terms = [*self.looked_up(inputs), *more]
        if self.linear is not None:
            terms.append(self.linear(inputs.numbers))
        if self.binned is not None:
            # Piecewise linear, as in Gorishniy, Rubachev and Babenko, 2022.
            filled = (inputs.numbers[:, None] - self.knots[:-1]) / self.knots.diff(dim=0).clamp(
                min=1e-3
            )
            terms.append(self.binned(filled.clamp_(0, 1).sub_(0.5).flatten(1)))
        return self.then(functools.reduce(torch.add, terms))


class Layer(nn.Module):
    """Adds to each node what it learns from its neighbours: (num_src, W) to (num_dst, W)."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width = shape.hidden
        self.conv: nn.Module
        if shape.layer == "sage":
            self.conv = SAGEConv(width, width, "mean")
        elif shape.layer == "gat":
            self.conv = GATConv(
                width, width // HEADS, HEADS, residual=True, allow_zero_in_degree=True
            )
        else:
            bases = ("basis", _MOST_BASES) if shape.num_types > _MOST_BASES else (None, None)
            self.conv = RelGraphConv(width, width, shape.num_types, *bases)
        self.norm, self._dropout = nn.LayerNorm(width), shape.dropout
        self.then = FeedForward(width, shape.dropout) if shape.is_rich else nn.Identity()

    def forward(self, block: DGLGraph, h: Tensor, shown: Tensor | None = None) -> Tensor:
        """Apply the layer. ``shown`` (num_src, W) is sent too, but no node sees its own."""
        own, sent = h[: block.num_dst_nodes()], h if shown is None else h + shown
        if isinstance(self.conv, RelGraphConv):
            degrees = torch.as_tensor(block.in_degrees())
            learnt = self.conv(block, sent, block.edata[TYPE], 1 / degrees[block.edges()[1], None])
            if shown is not None:
                learnt = learnt - shown[: len(own)] @ self.conv.loop_weight
        else:
            learnt = self.conv(block, sent if shown is None else (sent, own)).flatten(1)
        return self.added(own, learnt)

    def added(self, own: Tensor, learnt: Tensor) -> Tensor:
        """Return the nodes' new rows (K, W), from their old ones and the convolution's."""
        if len(own) > _PIECE_ROWS and own.is_cpu and not torch.is_grad_enabled():
            # In pieces, since fresh memory for a whole graph's rows costs more than the work.
            for old, new in zip(own.split(_PIECE_ROWS), learnt.split(_PIECE_ROWS), strict=True):
                new.copy_(self.added(old, new))
            return learnt
        return self.then(
            _with_dropout(own, self.norm(learnt).relu_(), self._dropout * self.training)
        )


class Network(nn.Module):
    """All weights but the nodes' own embeddings.

    Args:
        head: Maps the rows (B, k, hidden) of some items' nodes, and their own inputs, to outputs.
        activate: Turns outputs into answers.
    """

    def __init__(self, encoder: Encoder, shape: Shape, head: nn.Module, activate: RowsOf) -> None:
        super().__init__()
        self.name, self.hops, self._shape, self._activate = (
            shape.layer,
            shape.layers,
            shape,
            activate,
        )
        self._is_linear = shape.layer == "sage" and not shape.is_rich
        self.mixer = Mixer(encoder, shape)
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.head = head
        self.shown = (
            nn.Linear(shape.known_width, shape.hidden, False) if shape.known_width else None
        )

    def forward(self, blocks: Sequence[DGLGraph], inputs: Inputs) -> Tensor:
        """Return a row (K, hidden) for each of the last block's destinations."""
        if self._is_linear:
            terms = self.mixer.looked_up(inputs)
            h = self._first_by_means(blocks[0], inputs.numbers, inputs.known, terms)
        else:
            shown = None if self.shown is None else self.shown(inputs.known)
            h = self.layers[0](blocks[0], self.mixer(inputs), shown)
        h = exchange(blocks[0], h)
        for layer, block in zip(self.layers[1:], blocks[1:], strict=True):
            h = exchange(block, layer(block, h))
        return h

    def _first_by_means(
        self, block: DGLGraph, sent: Tensor, known: Tensor, terms: Sequence[Tensor]
    ) -> Tensor:
        """A linear mixer commutes with the mean, so it need only meet the few destinations."""
        edges, linear, layer = contents(block).relations[0], self.mixer.linear, self.layers[0]
        assert linear is not None and isinstance(layer, Layer) and isinstance(layer.conv, SAGEConv)

        def mean(values: Tensor) -> Tensor:
            return autograd.spmm(edges, "copy_lhs", "mean", values, None)

        # The weights are multiplied first, so that the many rows meet just one narrow matrix.
        numbers, conv = sent[: edges.num_dst], layer.conv
        has_neighbours = (edges.degrees(False) > 0)[:, None].to(numbers.dtype)
        pooled, mixing = (
            [mean(sent), has_neighbours],
            [linear.weight, linear.bias[:, None]],
        )
        if self.shown is not None:
            pooled, mixing = [*pooled, mean(known)], [*mixing, self.shown.weight]
        weights = [conv.fc_self.weight @ linear.weight, conv.fc_neigh.weight @ torch.cat(mixing, 1)]
        rows = torch.cat([numbers, *pooled], 1)
        own = linear(numbers)
        learnt = functional.linear(rows, torch.cat(weights, 1), conv.fc_self(linear.bias))
        if terms:
            rest = functools.reduce(torch.add, terms)
            own, mine = own.add_(rest[: edges.num_dst]), rest[: edges.num_dst]
            learnt = learnt.addmm_(mine, conv.fc_self.weight.T).addmm_(
                mean(rest), conv.fc_neigh.weight.T
            )
        return layer.added(own, learnt)

    def represent(self, reach: Reach) -> RowsOf:
        """Return the rows (K, hidden) of the nodes in ``reach``."""
        self.eval()
        width, linear = self._shape.hidden, self.mixer.linear
        if self._is_linear and linear is not None and 2 * linear.in_features <= width:
            return self._represent_by_means(reach, linear.in_features)

        def encode(inputs: Inputs) -> Tensor:
            return torch.cat([self.mixer(inputs), inputs.known[:, : self._shape.known_width]], 1)

        def first(block: DGLGraph, h: Tensor) -> Tensor:
            layer = self.layers[0]
            if isinstance(layer, Layer) and isinstance(conv := layer.conv, SAGEConv):
                pooled = autograd.spmm(contents(block).relations[0], "copy_lhs", "mean", h, None)
                own, weight = h[: len(pooled), :width], conv.fc_neigh.weight
                if self.shown is not None:
                    weight = torch.cat([weight, weight @ self.shown.weight], 1)
                return layer.added(own, conv.fc_self(own).addmm_(pooled, weight.T))
            shown = None if self.shown is None else self.shown(h[:, width:])
            return self.layers[0](block, h[:, :width].contiguous(), shown)

        return reach.apply(encode, [first, *self.layers[1:]])

    def _represent_by_means(self, reach: Reach, count: int) -> RowsOf:
        """Few numbers make a far narrower table than the mixer's rows would."""
        known_width = self._shape.known_width

        def encode(inputs: Inputs) -> Tensor:
            terms = self.mixer.looked_up(inputs)
            rest = [functools.reduce(torch.add, terms)] if terms else []
            return torch.cat([inputs.numbers, inputs.known[:, :known_width], *rest], 1)

        def first(block: DGLGraph, h: Tensor) -> Tensor:
            numbers, known, rest = (
                x.contiguous() for x in h.tensor_split([count, count + known_width], 1)
            )
            return self._first_by_means(block, numbers, known, [rest] if rest.shape[1] else [])

        return reach.apply(encode, [first, *self.layers[1:]])

    def answering(self, reach: Reach) -> Answering:
        """Return what answers for the items whose nodes are in ``reach``."""
        rows_of = self.represent(reach)

        @torch.no_grad()
        def answer(ends: Tensor, own: Inputs | None) -> Tensor:
            rows = rows_of(ends.flatten()).unflatten(0, ends.shape)
            return self._activate(self.head(rows, own)).cpu()

        return answer
