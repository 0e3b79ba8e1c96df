"""CARE-GNN (Dou et al., 2020), which finds fraudsters who hide among honest neighbours."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from khop.autograd.operators import spmm
from khop.core import DGLGraph, contents
from khop.errors import DGLError
from khop.models.neighbor_filter import ThresholdBandit, closest_edges
from khop.models.settings import number_within, positive_count
from khop.nn._checks import check_shape
from khop.structure import Relation, as_ids, check_range

Graphs = DGLGraph | Sequence[DGLGraph]


class CareGNN(nn.Module):
    """Classify the nodes of a graph with one node type and any number of relations.

    In each layer a linear classifier guesses every node's label. Along each relation r, a node
    keeps the share ``p[r]`` of its in-neighbours whose guesses are closest to its own, and becomes
    ``relu(linear(h + sum(p[r] * relu(mean of the kept neighbours' h))))``. Train with ``loss``, and
    call ``update_thresholds`` after each epoch to tune ``p``.

    Args:
        etypes: The relations to use, as names or triples.
        threshold: The share that each relation starts with.
        step_size: How far a share moves in an epoch.
        filter_neighbors: With ``False`` every neighbour is kept, and ``p`` only weighs relations.

    Example:
        >>> g = khop.rand_graph(20, 100)
        >>> model, x = khop.models.CareGNN(4, 2, g.etypes), torch.rand(20, 4)
        >>> model.loss(g, x, torch.tensor([0, 1, 0]), nodes=[3, 5, 8]).backward()
        >>> model.update_thresholds()
        >>> model(g, x).shape, model.thresholds
        (torch.Size([20, 2]), tensor([[0.5000]]))
    """

    def __init__(
        self,
        in_feats: int,
        num_classes: int,
        etypes: Sequence[Any],
        hidden_feats: int = 64,
        num_layers: int = 1,
        threshold: float = 0.5,
        step_size: float = 0.02,
        filter_neighbors: bool = True,
    ) -> None:
        super().__init__()
        if isinstance(etypes, str) or not etypes:
            raise DGLError(f'"etypes" must be a list of relations, not {etypes!r}.')
        self.etypes, self.filter_neighbors = list(etypes), filter_neighbors
        classes = positive_count(num_classes, "num_classes")
        hidden = positive_count(hidden_feats, "hidden_feats")
        widths = [positive_count(in_feats, "in_feats")]
        widths += [hidden] * (positive_count(num_layers, "num_layers") - 1)
        self.guessers = nn.ModuleList(nn.Linear(width, classes) for width in widths)
        self.linears = nn.ModuleList(nn.Linear(width, hidden) for width in widths)
        self.classifier = nn.Linear(hidden, classes)
        self._in_feats = widths[0]
        self.bandit = ThresholdBandit(
            (len(widths), len(self.etypes)),
            number_within(threshold, "threshold", 0, 1),
            number_within(step_size, "step_size", 0, 1),
        )

    @property
    def thresholds(self) -> Tensor:
        """A copy of the shares (num_layers, len(etypes)) of neighbours that are kept."""
        return self.bandit.thresholds.clone()

    def forward(self, graph: Graphs, feat: Tensor) -> Tensor:
        """Return the logits (N, num_classes) of the output nodes.

        Args:
            graph: A whole graph, or a block for each layer.
            feat: The features (num_src, in_feats) of the graph's or the first block's nodes.
        """
        return self._run(graph, feat)[0]

    def loss(
        self,
        graph: Graphs,
        feat: Tensor,
        labels: Tensor,
        nodes: Any = None,
        class_weight: Tensor | None = None,
        similarity_weight: float = 2.0,
    ) -> Tensor:
        """Return the cross-entropy () of the model, plus a multiple of that of each layer's guess.

        In training mode this also records how close the nodes' kept neighbours are.

        Args:
            labels: The classes (B,) of ``nodes``.
            nodes: Positions (B,) among the output nodes; by default all of them.
            class_weight: A weight (num_classes,) for each class, for use when fraud is rare.
        """
        logits, guesses, distances = self._run(graph, feat)
        count, classes = logits.shape
        chosen = as_ids(range(count) if nodes is None else nodes, "nodes", count).to(logits.device)
        if not len(chosen):
            raise DGLError("CareGNN needs at least one labelled node for a loss.")
        check_shape(self, "labels", labels, len(chosen))
        labels = as_ids(labels, "labels", None).long()
        check_range(labels, classes, "labels")
        if class_weight is not None:
            check_shape(self, "class_weight", class_weight, classes)
        if self.training:
            self.bandit.observe(torch.stack([layer[:, chosen] for layer in distances]))
        own, *guessed = (
            functional.cross_entropy(scores[chosen], labels, class_weight)
            for scores in (logits, *guesses)
        )
        return own + similarity_weight * sum(guessed)

    def update_thresholds(self) -> None:
        """End an epoch: raise each threshold whose neighbours came closer, and lower the others."""
        if not self.bandit.num_seen:
            raise DGLError("update_thresholds needs a call of loss, in training mode, before it.")
        self.bandit.end_epoch()

    def _run(self, graph: Graphs, h: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """Return the logits, and each layer's guesses and distances (relations, num_dst)."""
        layers, guesses, distances = self._layers(graph), [], []
        check_shape(self, "features", h, layers[0][0].num_src, self._in_feats)
        parts = layers, self.bandit.thresholds.tolist(), self.guessers, self.linears
        for relations, shares, guess, linear in zip(*parts, strict=True):
            guesses.append(guess(h))
            codes, total, means = guesses[-1].tanh(), h[: relations[0].num_dst], []
            for relation, share in zip(relations, shares, strict=True):
                kept, mean = closest_edges(relation, codes, share if self.filter_neighbors else 1)
                total = total.add(spmm(kept, "copy_lhs", "mean", h, None).relu(), alpha=share)
                means.append(mean)
            distances.append(torch.stack(means))
            h = linear(total).relu()
        return self.classifier(h), guesses, distances

    def _layers(self, graph: Graphs) -> list[list[Relation]]:
        count = len(self.linears)
        graphs = list(graph) if isinstance(graph, Sequence) else [graph] * count
        if len(graphs) != count or not all(isinstance(g, DGLGraph) for g in graphs):
            raise DGLError(f"CareGNN takes a graph, or a list of {count} block(s), first.")
        layers: list[list[Relation]] = []
        for g in graphs:
            triples = [g.to_canonical_etype(etype) for etype in self.etypes]
            if len({ntype for triple in triples for ntype in triple[::2]}) != 1:
                raise DGLError(f"CareGNN needs relations within one node type, not {triples}.")
            relations = [contents(g).relations[g.get_etype_id(triple)] for triple in triples]
            first = relations[0]
            if first.device != self.bandit.thresholds.device:
                raise DGLError(f"The graph is on {first.device}, but the model is not.")
            if first.num_dst > first.num_src or (layers and layers[-1][0].num_dst != first.num_src):
                raise DGLError(
                    "CareGNN needs blocks whose sources are the last block's destinations, and "
                    "begin with their own destinations."
                )
            layers.append(relations)
        return layers
