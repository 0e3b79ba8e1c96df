"""The network of the link task: its head, its batches and its loss."""

from typing import Any

import torch
from torch import Tensor, nn

from khop import rng
from khop.distributed import DistEdgeDataLoader, edge_split
from khop.errors import DGLError
from khop.sampling.negative import uniform_ids
from khop.structure.ids import vouched
from khop.training.encoder import Inputs
from khop.training.network import Shape
from khop.training.ranking.baselines import Adding
from khop.training.recipe import IS_LINK, PAIR
from khop.training.splits import TEST, VALIDATION
from khop.training.targets import Targets
from khop.training.tasks.base import GraphTask
from khop.training.view import Reach, View

_NEGATIVES = 1024
_HEAD_SHARE = 0.3


class _Head(nn.Linear):
    def both_ends(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Turn ``h`` (..., W) into sources and targets (..., W), whose products score links."""
        # Both start near `h`, so that nodes with common neighbours score well from the first step.
        leaving, entering = (h + _HEAD_SHARE * own for own in super().forward(h).chunk(2, -1))
        scale = h.shape[-1] ** -0.25
        return leaving * scale, entering * scale

    def forward(self, rows: Tensor, own: Inputs | None = None) -> Tensor:
        leaving, entering = self.both_ends(rows)
        return (leaving[:, 0] * entering[:, 1]).sum(1, keepdim=True)


class NetworkRanker:
    """A network as a ``Ranker`` of the nodes in ``reach``."""

    def __init__(self, network: Any, reach: Reach) -> None:
        self._head, self._rows_of = network.head, network.represent(reach)

    @torch.no_grad()
    def _ends(self, nodes: Tensor, end: int) -> Tensor:
        return torch.cat(
            [self._head.both_ends(self._rows_of(x))[end] for x in nodes.split(1 << 16)]
        )

    def among(self, targets: Tensor) -> Adding:
        entering = self._ends(targets, 1).T
        return lambda out, sources, weight: out.addmm_(
            self._ends(sources, 0), entering, alpha=weight
        )

    def pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        return (self._ends(src, 0) * self._ends(dst, 1)).sum(1).cpu()


class SteppedTask(GraphTask):
    """Trains a network on the links that are not held out."""

    # A link's score multiplies two rows, so noise in both drowns it.
    arity, largest_batch, embedding_speedup, dropout = 2, 16_384, 16, 0.0

    def _head(self, shape: Shape) -> nn.Module:
        return _Head(shape.hidden, 2 * shape.hidden)

    def ends(self, items: Tensor) -> Tensor:
        return items

    def prepare(self, targets: Targets | None, cooperative: bool) -> None:
        self._is_link = self.view.messages.edge_column(IS_LINK)
        self.counts = [int(self._is_link.sum()), *(len(self.items(x)) for x in (VALIDATION, TEST))]
        if not all(self.counts):
            sizes, column = " / ".join(map(str, self.counts)), self.plan.options.at
            advice = f" Only new links are held out by {column!r}; see --ignore." if column else ""
            raise DGLError(
                f"The graph has {sum(self.counts):,} distinct links, too few to hold some out for "
                f"validation and testing ({sizes}).{advice}"
            )

    def items(self, split: int) -> Tensor:
        return self.view.messages.held_out[split]

    def loader(self, **options: Any) -> DistEdgeDataLoader:
        """Return this rank's training batches, whose blocks lack the links to be predicted."""
        view, chosen = self.view, self.plan.options
        return DistEdgeDataLoader(
            view.graph,
            edge_split(self._is_link, view.messages.shared.get_partition_book()),
            view.sampler([chosen.fanout] * chosen.layers),
            view.device,
            exclude=_BothWays(view),
            negative_sampler=_SharedNegatives(self.source.span(1)),
            **options,
        )

    def losses(self, network: Any, batch: Any) -> Tensor:
        """Return a loss (B,) for each link: that of picking its end among the negatives."""
        _, links, negatives, blocks = batch
        leaving, entering = network.head.both_ends(
            network(blocks, self.view.inputs(blocks[0].srcdata))
        )
        src, dst = links.edges()
        leaving = leaving.index_select(0, src)
        true = (leaving * entering.index_select(0, dst)).sum(1, keepdim=True)
        false = leaving @ entering.index_select(0, negatives.edges()[1]).T
        return -torch.cat([true, false], 1).log_softmax(1)[:, 0]


class _BothWays:
    """Excludes every message between the ends of the seed links."""

    thread_safe = True

    def __init__(self, view: View) -> None:
        self._view, recipe = view, view.messages.recipe
        self._pairs = (
            view.messages.edge_column(PAIR).to(view.device)
            if view.graph.device.type == "cuda"
            else None
        )
        self._most_parallel = recipe.num_types if recipe.is_typed else 1

    def __call__(self, eids: Tensor) -> Tensor:
        one, other = self._view.graph.find_edges(eids)
        if self._pairs is None:
            return self._view.messages.between(one, other)
        # Counting the edges would be a wait, so the last of each pair is named several times.
        size = self._view.source.num_nodes
        wanted = torch.cat([one * size + other, other * size + one])[:, None]
        first = torch.searchsorted(self._pairs, wanted)
        last = torch.searchsorted(self._pairs, wanted, right=True) - 1
        found = (first + torch.arange(self._most_parallel, device=first.device)).minimum(last)
        return vouched(found.flatten(), len(self._pairs))


class _SharedNegatives:
    """Draws nodes that all links of a batch compete with, as self-loops of the negative graph."""

    thread_safe = True

    def __init__(self, targets: range) -> None:
        self._targets = targets

    def __call__(self, g: Any, eids: Tensor) -> tuple[Tensor, Tensor]:
        places = uniform_ids(rng.next_key(), _NEGATIVES, len(self._targets), g.device)
        nodes = vouched(places + self._targets.start, g.num_nodes())
        return nodes, nodes
