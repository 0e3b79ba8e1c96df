"""What is learnt: a node's class or a link's destination. A task has batches, a loss, a score."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from khop import rng
from khop.distributed import (
    DistEdgeDataLoader,
    DistNodeDataLoader,
    DistTensor,
    edge_split,
    node_split,
)
from khop.errors import DGLError
from khop.sampling.negative import uniform_ids
from khop.training import team
from khop.training.labels import TEST, TRAIN, VALIDATION, Labels
from khop.training.learner import Learner
from khop.training.messages import IS_LINK, MessageGraph, matches
from khop.training.network import Network
from khop.training.resident import ResidentGraph

RIVALS = 1000
_NEGATIVES = 1024
_HEAD_SHARE = 0.3
_PIECE_ROWS = 1 << 13
_STREAM = 4


class NodeTask:
    """Predict each node's class.

    Attributes:
        counts: How many items each of the three splits has.
    """

    metric, largest_batch = "accuracy", 1024

    def __init__(self, labels: Labels) -> None:
        self.labels, self.outputs = labels, len(labels.names)
        self.counts = [len(labels.nodes(split)) for split in (TRAIN, VALIDATION, TEST)]

    def loader(self, learner: Learner, **options: Any) -> DistNodeDataLoader:
        """Return this rank's training batches."""
        graph = learner.messages.graph
        nodes = node_split(self.labels.splits == TRAIN, graph.get_partition_book())
        self._classes = self.labels.classes.to(learner.device)
        sampled = learner.sampled_graph()
        return DistNodeDataLoader(sampled, nodes, learner.sampler(), learner.device, **options)

    def losses(self, learner: Learner, batch: Any) -> Tensor:
        """Return a loss (B,) for each seed."""
        _, seeds, blocks = batch
        logits = learner.network.head(learner.represent(blocks))
        return functional.cross_entropy(logits, self._classes[seeds], reduction="none")

    def score(self, learner: Learner, h: DistTensor, split: int) -> float:
        """With all ranks, return the share of a split that ``h`` (N, hidden) gets right."""
        right = torch.zeros(1, dtype=torch.float64)
        for nodes in team.own_share(self.labels.nodes(split)).split(_PIECE_ROWS):
            predicted = learner.network.head(h[nodes].to(learner.device)).argmax(1).cpu()
            right += (predicted == self.labels.classes[nodes]).sum()
        return float(team.add_up(right)) / self.counts[split]


class LinkTask:
    """Predict where a node's links lead.

    Attributes:
        counts: How many links each of the three splits has.
    """

    metric, largest_batch = "mrr", 16_384

    def __init__(self, messages: MessageGraph, hidden: int) -> None:
        self.outputs, self._is_link = 2 * hidden, messages.graph.edata[IS_LINK][:]
        held_out = (len(messages.held_out[split]) for split in (VALIDATION, TEST))
        self.counts = [int(self._is_link.sum()), *held_out]
        if not all(self.counts):
            raise DGLError(
                f"The graph has {sum(self.counts):,} distinct links, too few to hold some out for "
                "validation and testing."
            )

    def loader(self, learner: Learner, **options: Any) -> DistNodeDataLoader:
        """Return this rank's training batches, whose blocks lack the links to be predicted."""
        graph = learner.messages.graph
        return DistEdgeDataLoader(
            learner.sampled_graph(),
            edge_split(self._is_link, graph.get_partition_book()),
            learner.sampler(),
            learner.device,
            exclude=_BothWays(learner.resident or learner.messages),
            negative_sampler=_SharedNegatives(),
            **options,
        )

    def losses(self, learner: Learner, batch: Any) -> Tensor:
        """Return a loss (B,) for each link: that of picking its end among the negatives."""
        _, links, negatives, blocks = batch
        leaving, entering = link_ends(learner.network, learner.represent(blocks))
        src, dst = links.edges()
        leaving = leaving.index_select(0, src)
        true = (leaving * entering.index_select(0, dst)).sum(1, keepdim=True)
        false = leaving @ entering.index_select(0, negatives.edges()[1]).T
        return -torch.cat([true, false], 1).log_softmax(1)[:, 0]

    def score(self, learner: Learner, h: DistTensor, split: int) -> float:
        """With all ranks, return the mean reciprocal rank of a split's links.

        Each competes with seeded nodes, other than its source and those that its source links to.
        """
        source, device, total = learner.source, learner.device, torch.zeros(1, dtype=torch.float64)
        draws = rng.random_bits(rng.derive_key(0, learner.options.seed, _STREAM), source.rows)
        rivals = draws.topk(min(RIVALS, source.num_nodes)).indices.sort().values
        known = learner.messages.links_into(rivals)
        known_src, known_dst = known[known[:, 0].argsort()].T.contiguous()
        known_places = torch.searchsorted(rivals, known_dst)
        _, rival_ends = link_ends(learner.network, h[rivals].to(device))
        for links in team.own_share(learner.messages.held_out[split]).split(_PIECE_ROWS):
            src, dst = links.T.contiguous()
            leaving, _ = link_ends(learner.network, h[src].to(device))
            _, entering = link_ends(learner.network, h[dst].to(device))
            true, false = (leaving * entering).sum(1, keepdim=True), leaving @ rival_ends.T
            is_exempt = rivals == src[:, None]
            rows, found = matches(known_src, src)
            is_exempt[rows, known_places[found]] = True
            false.masked_fill_(is_exempt.to(device), -torch.inf)
            # A tie counts half, or a model that says the same of all would look perfect.
            ranks = 1 + ((false > true).sum(1) + (false >= true).sum(1)) / 2
            total += float(ranks.reciprocal().sum())
        return float(team.add_up(total)) / self.counts[split]


Task = NodeTask | LinkTask


def link_ends(network: Network, h: Tensor) -> tuple[Tensor, Tensor]:
    """Turn ``h`` (K, W) into sources and destinations (K, W), whose products score links."""
    # Both start near `h`, so that nodes with common neighbours score well from the first step.
    leaving, entering = (h + _HEAD_SHARE * own for own in network.head(h).chunk(2, 1))
    scale = h.shape[1] ** -0.25
    return leaving * scale, entering * scale


class _BothWays:
    """Excludes every message between the ends of the seed links."""

    thread_safe = True

    def __init__(self, messages: MessageGraph | ResidentGraph) -> None:
        self._messages = messages

    def __call__(self, eids: Tensor) -> Tensor:
        return self._messages.between(*self._messages.graph.find_edges(eids))


class _SharedNegatives:
    """Draws nodes that all links of a batch compete with, as self-loops of the negative graph."""

    thread_safe = True

    def __call__(self, g: Any, eids: Tensor) -> tuple[Tensor, Tensor]:
        nodes = uniform_ids(rng.next_key(), _NEGATIVES, g.num_nodes(), g.device)
        return nodes, nodes
