"""Node embeddings learned from random walks by skip-gram with negative sampling."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from khop import rng
from khop.autograd import sddmm
from khop.core import DGLGraph, contents
from khop.errors import DGLError
from khop.nn._checks import check_shape
from khop.nn._ranges import check_counts, check_ids
from khop.nn._uncompiled import uncompiled
from khop.structure import Relation
from khop.structure.ids import check_range, to_integers

# word2vec draws negatives by this power of their frequency.
_SMOOTHING = 0.75
_DEEPWALK_LIMIT, _METAPATH_LIMIT = 6.0, 10.0


class _SkipGram(nn.Module):
    """The two tables, and the distribution of negatives."""

    def __init__(self, num_nodes: int, emb_dim: int, negative_size: int, sparse: bool) -> None:
        super().__init__()
        check_counts(self, 1, emb_dim=emb_dim)
        check_counts(self, 0, negative_size=negative_size)
        self.emb_dim, self.negative_size = emb_dim, negative_size
        self.node_embed, self.context_embed = (
            nn.Embedding(num_nodes, emb_dim, sparse=sparse) for _ in range(2)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw node vectors within 1 / emb_dim of 0, and zero the context vectors."""
        nn.init.uniform_(self.node_embed.weight, -1 / self.emb_dim, 1 / self.emb_dim)
        nn.init.zeros_(self.context_embed.weight)

    @property
    def neg_prob(self) -> Tensor:
        """The chance (N,) that a negative is each node. It may be assigned any weights."""
        return self._cumulative.diff(prepend=self._cumulative.new_zeros(1)).float()

    @neg_prob.setter
    def neg_prob(self, weights: Tensor) -> None:
        check_shape(self, "neg_prob", weights, self.node_embed.num_embeddings)
        if len(wrong := weights[~(weights.isfinite() & (weights >= 0))]):
            raise DGLError(f'"neg_prob" must hold finite weights from 0 up, not {float(wrong[0])}.')
        totals = (weights if weights.any() else torch.ones_like(weights)).cpu().double().cumsum(0)
        self._cumulative = totals / totals[-1:]

    def _draw_negatives(self, count: int) -> Tensor:
        uniform = rng.random_uniform(rng.next_key(), torch.arange(count))
        return torch.searchsorted(self._cumulative, uniform)


class DeepWalk(_SkipGram):
    """Embed nodes so that those near each other on random walks score high (Perozzi et al., 2014).

    The embeddings are ``node_embed.weight`` (N, emb_dim).

    Args:
        walk_length: The number of nodes on a walk.
        window_size: How many steps apart two nodes of a positive pair may be.
        neg_weight: The weight of the negatives' part of the loss.
        negative_size: The number of negatives for each positive pair.
        fast_neg: Draw negatives from the batch's own walks, not from all nodes by degree.
        sparse: Give sparse gradients, as ``torch.optim.SparseAdam`` takes.

    Example:
        >>> model = khop.nn.DeepWalk(khop.graph(([0, 1, 2], [1, 2, 0])), 8, 4, window_size=2)
        >>> walks = model.sample([0, 2])
        >>> walks
        tensor([[0, 1, 2, 0],
                [2, 0, 1, 2]])
        >>> model(walks).backward()
    """

    def __init__(
        self,
        g: DGLGraph,
        emb_dim: int = 128,
        walk_length: int = 40,
        window_size: int = 5,
        neg_weight: float = 1,
        negative_size: int = 5,
        fast_neg: bool = True,
        sparse: bool = True,
    ) -> None:
        super().__init__(g.num_nodes(), emb_dim, negative_size, sparse)
        check_counts(self, 1, window_size=window_size)
        check_counts(self, window_size + 1, walk_length=walk_length)
        self.g, self.walk_length, self.window_size = g, walk_length, window_size
        self.neg_weight, self.fast_neg = neg_weight, fast_neg
        self.neg_prob = contents(g).relation().degrees(True) ** _SMOOTHING

    def sample(self, indices: Any) -> Tensor:
        """Return a walk (K, walk_length) from each of ``indices`` (K,), with -1 past dead ends."""
        return _walk(self.g, indices, length=self.walk_length - 1)

    @uncompiled
    def forward(self, batch_walk: Tensor) -> Tensor:
        """Return the mean loss over the pairs of ``batch_walk`` (K, walk_length)."""
        check_shape(self, "batch_walk", batch_walk, None, self.walk_length)
        check_ids(self, "batch_walk", batch_walk, self.node_embed.num_embeddings, start=-1)
        visited = batch_walk >= 0
        # Each distinct node is looked up once; a pair is then an edge between two such rows.
        nodes, rows = batch_walk[visited].unique(return_inverse=True)
        walks = torch.full_like(batch_walk, -1, dtype=rows.dtype).masked_scatter_(visited, rows)
        steps = torch.arange(self.walk_length, device=batch_walk.device)
        apart = (steps[:, None] - steps).abs()
        centres, contexts = _pairs(walks, (apart > 0) & (apart <= self.window_size))
        vectors, context_vectors = self.node_embed(nodes), self.context_embed(nodes)
        positive = _dots(vectors, centres, context_vectors, contexts)
        anchors = centres.repeat_interleave(self.negative_size)
        if self.fast_neg:
            draws = rng.random_bits(rng.next_key(), torch.arange(len(anchors), device=rows.device))
            negatives = rows[draws % max(len(rows), 1)]
        else:
            drawn = self._draw_negatives(len(anchors)).to(rows.device)
            others, negatives = drawn.unique(return_inverse=True)
            context_vectors = self.context_embed(others)
        negative = _dots(vectors, anchors, context_vectors, negatives)
        return _loss(positive, negative, _DEEPWALK_LIMIT, self.neg_weight)


class MetaPath2Vec(_SkipGram):
    """Embed the nodes of all types from walks that follow a metapath (Dong et al., 2017).

    The embeddings are ``node_embed.weight`` (N, emb_dim), with the types one after another.

    Args:
        metapath: The relations that a walk follows, in order.
        window_size: The size of the context around each node of a walk.
        negative_size: The number of negatives for each positive pair.
        sparse: Give sparse gradients, as ``torch.optim.SparseAdam`` takes.
    """

    def __init__(
        self,
        g: DGLGraph,
        metapath: Sequence[Any],
        window_size: int,
        emb_dim: int = 128,
        negative_size: int = 5,
        sparse: bool = True,
    ) -> None:
        super().__init__(g.num_nodes(), emb_dim, negative_size, sparse)
        check_counts(self, 1, window_size=window_size)
        if len(metapath) < max(window_size - 1, 1):
            raise DGLError(f'"metapath" {metapath} is too short for window_size={window_size}.')
        self.hg, self.metapath, self.window_size = g, metapath, window_size
        ends = [contents(g).schema.ends[g.get_etype_id(etype)] for etype in metapath]
        type_ids = [ends[0][0], *[dst for _, dst in ends]]
        self.node_metapath = [g.ntypes[index] for index in type_ids]
        self._first_rows = [0, *itertools.accumulate(contents(g).num_nodes)]
        self._shifts = torch.tensor(self._first_rows)[type_ids]
        # A node's frequency is the number of walks that reach it, of one from every start.
        walks = self._walks(g.nodes(self.node_metapath[0])).sort().values
        is_new = walks.diff(prepend=torch.full_like(walks[:, :1], -1)) > 0
        self.neg_prob = walks[is_new].bincount(minlength=g.num_nodes()) ** _SMOOTHING

    @functools.cached_property
    def local_to_global_nid(self) -> dict[str, list[int]]:
        """For each node type, the rows of its nodes in the tables."""
        spans = zip(self.hg.ntypes, itertools.pairwise(self._first_rows), strict=True)
        return {ntype: list(range(*span)) for ntype, span in spans}

    def sample(self, indices: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Walk from ``indices`` (K,), and return the three arguments of ``forward``."""
        steps = torch.arange(len(self.node_metapath))
        centre, first = steps[:, None], (steps[:, None] - self.window_size).clamp(min=0)
        # DGL's window, kept so that training matches: it ends one step short, and the step that
        # it leaves out is counted from the window's start.
        window = (steps >= first) & (steps < centre + self.window_size) & (steps - first != centre)
        centres, contexts = _pairs(self._walks(indices), window)
        negatives = self._draw_negatives(len(centres) * self.negative_size)
        return centres, contexts, negatives.view(len(centres), self.negative_size)

    @uncompiled
    def forward(self, pos_u: Tensor, pos_v: Tensor, neg_v: Tensor) -> Tensor:
        """Return the mean loss of centres (P,) with their contexts (P,) and negatives (P, K)."""
        check_shape(self, "pos_u", pos_u, None)
        check_shape(self, "pos_v", pos_v, pos_u.shape[0])
        check_shape(self, "neg_v", neg_v, pos_u.shape[0], None)
        for name, ids in (("pos_u", pos_u), ("pos_v", pos_v), ("neg_v", neg_v)):
            check_ids(self, name, ids, self.node_embed.num_embeddings)
        nodes, centres = pos_u.unique(return_inverse=True)
        others, partners = torch.cat([pos_v[:, None], neg_v], 1).unique(return_inverse=True)
        anchors = centres.repeat_interleave(partners.shape[1])
        dots = _dots(
            self.node_embed(nodes), anchors, self.context_embed(others), partners.flatten()
        )
        dots = dots.view(partners.shape)
        return _loss(dots[:, 0], dots[:, 1:], _METAPATH_LIMIT, 1)

    def _walks(self, starts: Any) -> Tensor:
        """Return walks (K, L) as rows of the tables, with -1 past dead ends."""
        walks = _walk(self.hg, starts, metapath=self.metapath).cpu().long()
        return (walks + self._shifts).where(walks >= 0, -1)


def _walk(graph: DGLGraph, starts: Any, **route: Any) -> Tensor:
    # Imported here, so that importing the layers does not load the samplers.
    from khop.sampling import random_walk

    ids = to_integers(starts, "indices")
    check_range(ids, graph.num_nodes(), "indices")
    return random_walk(graph, ids.to(graph.device, graph.idtype), **route)[0]


def _pairs(walks: Tensor, window: Tensor) -> tuple[Tensor, Tensor]:
    """Return the entries (P,) of ``walks`` (K, L) at the steps that ``window`` (L, L) pairs."""
    centres, contexts = (walks[:, steps].flatten() for steps in window.nonzero().T)
    if bool((walks >= 0).all()):
        return centres, contexts
    real = (centres >= 0) & (contexts >= 0)
    return centres[real], contexts[real]


def _dots(left: Tensor, left_rows: Tensor, right: Tensor, right_rows: Tensor) -> Tensor:
    """Return the dot products (P,) of pairs of rows, without gathering the rows."""
    pairs = Relation.from_coo(left_rows, right_rows, len(left), len(right))
    return sddmm(pairs, "dot", left, right).flatten()


def _loss(positive: Tensor, negative: Tensor, limit: float, neg_weight: float) -> Tensor:
    def surprise(scores: Tensor) -> Tensor:
        return -nn.functional.logsigmoid(scores.clamp(-limit, limit)).sum()

    return (surprise(positive) + neg_weight * surprise(-negative)) / max(len(positive), 1)
