"""Predict where a node's links lead."""

import tempfile
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, nn

from khop import rng
from khop.distributed import DistEdgeDataLoader, edge_split
from khop.errors import DGLError
from khop.sampling.negative import uniform_ids
from khop.structure.ids import vouched
from khop.tables import EdgeTable
from khop.tables.reading import read_edges
from khop.tables.rows import Rows
from khop.tables.vocabulary import Vocabulary
from khop.training import team
from khop.training.blend import Candidate
from khop.training.encoder import Inputs
from khop.training.message_files import IS_LINK, PAIR
from khop.training.messages import spans
from khop.training.network import Network, Shape
from khop.training.report import Report
from khop.training.splits import TEST, VALIDATION
from khop.training.targets import Targets
from khop.training.tasks.base import PIECE_ROWS, Pieces, Task, Wanted, find_pairs, in_pieces
from khop.training.view import View

RIVALS, _DEFAULT_TOP = 1000, 10
_NEGATIVES = 1024
_HEAD_SHARE = 0.3
_MOST_RANKED_PAIRS, _PIECE_SCORES = 10**12, 1 << 24
_STREAM = 4


class _Head(nn.Linear):
    def both_ends(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Turn ``h`` (..., W) into sources and destinations (..., W), whose products score links."""
        # Both start near `h`, so that nodes with common neighbours score well from the first step.
        leaving, entering = (h + _HEAD_SHARE * own for own in super().forward(h).chunk(2, -1))
        scale = h.shape[-1] ** -0.25
        return leaving * scale, entering * scale

    def forward(self, rows: Tensor, own: Inputs | None = None) -> Tensor:
        leaving, entering = self.both_ends(rows)
        return (leaving[:, 0] * entering[:, 1]).sum(1, keepdim=True)


def link_ends(network: Any, h: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows (K, W) that nodes have as sources and as destinations."""
    return network.head.both_ends(h)


class LinkTask(Task):
    """Items are pairs (B, 2) of nodes."""

    # A link's score multiplies two rows, so noise in both drowns it.
    arity, largest_batch, embedding_speedup, dropout = 2, 16_384, 16, 0.0

    def _head(self, shape: Shape) -> nn.Module:
        return _Head(shape.hidden, 2 * shape.hidden)

    def ends(self, items: Tensor) -> Tensor:
        return items

    def find(self, ids: Sequence[Any]) -> Tensor:
        return find_pairs(self.source, ids)

    def describe(self) -> str:
        return "links"

    def prepare(self, targets: Targets | None, cooperative: bool) -> None:
        self._is_link = self.view.messages.edge_column(IS_LINK)
        self.counts = [int(self._is_link.sum()), *(len(self.items(x)) for x in (VALIDATION, TEST))]
        if not all(self.counts):
            raise DGLError(
                f"The graph has {sum(self.counts):,} distinct links, too few to hold some out for "
                "validation and testing."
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
            negative_sampler=_SharedNegatives(),
            **options,
        )

    def losses(self, network: Network, batch: Any) -> Tensor:
        """Return a loss (B,) for each link: that of picking its end among the negatives."""
        _, links, negatives, blocks = batch
        leaving, entering = link_ends(network, network(blocks, self.view.inputs(blocks[0].srcdata)))
        src, dst = links.edges()
        leaving = leaving.index_select(0, src)
        true = (leaving * entering.index_select(0, dst)).sum(1, keepdim=True)
        false = leaving @ entering.index_select(0, negatives.edges()[1]).T
        return -torch.cat([true, false], 1).log_softmax(1)[:, 0]

    @torch.no_grad()
    def outcomes(self, model: Network, split: int) -> Tensor:
        """With all ranks, return the reciprocal rank (K,) of each of a split's links.

        Each competes with seeded nodes, other than its source and those that its source links to.
        """
        source, rows_of, found = self.source, model.represent(self.view), []
        draws = rng.random_bits(rng.derive_key(0, self.plan.options.seed, _STREAM), source.rows)
        rivals = draws.topk(min(RIVALS, source.num_nodes)).indices.sort().values
        known = self.view.messages.links_into(rivals)
        known_src, known_dst = known[known[:, 0].argsort()].T.contiguous()
        known_places = torch.searchsorted(rivals, known_dst)
        _, rival_ends = link_ends(model, rows_of(rivals))
        for links in team.own_share(self.items(split)).split(PIECE_ROWS):
            src, dst = links.T.contiguous()
            leaving, entering = link_ends(model, rows_of(src))[0], link_ends(model, rows_of(dst))[1]
            true, false = (leaving * entering).sum(1, keepdim=True), leaving @ rival_ends.T
            is_exempt = rivals == src[:, None]
            rows, places = spans(known_src, src, src + 1)
            is_exempt[rows, known_places[places]] = True
            false.masked_fill_(is_exempt.to(false.device), -torch.inf)
            # A tie counts half, or a model that says the same of all would look perfect.
            found.append((1 + ((false > true).sum(1) + (false >= true).sum(1)) / 2).reciprocal())
        return team.gathered(torch.cat(found))

    def trivial(self, split: int) -> Tensor:
        ranks = torch.arange(1, min(RIVALS + 1, self.source.num_nodes) + 1)
        return ranks.reciprocal().mean().expand(self.counts[split])

    def scores(self, outcomes: Tensor, split: int) -> dict[str, float]:
        return {"mrr": float(outcomes.double().mean()), "loss": 0.0}

    def predictions(
        self, model: Candidate, wanted: Wanted, splits: Tensor, report: Report
    ) -> Pieces:
        if wanted.pairs is None:
            return self._likeliest(model, wanted, report)
        if wanted.top is not None or wanted.ids is not None:
            raise DGLError(
                "--pairs lists all that is to be scored, so it takes no --top and no ids."
            )
        return self._scored(model, self._read_pairs(wanted.pairs), report)

    def _read_pairs(self, table: Any) -> Tensor:
        if isinstance(table, list) and all(isinstance(pair, tuple | list) for pair in table):
            return self.find(table)
        known = Vocabulary()
        known.words = self.source.ids.cast(pa.large_string())
        rows = Rows(table if isinstance(table, EdgeTable) else EdgeTable(table))
        with tempfile.TemporaryFile() as file:
            ends, _ = read_edges(rows, [known, known], [True, True], file)
        return torch.stack([torch.from_numpy(end).long() for end in ends], 1)

    def _scored(self, model: Candidate, pairs: Tensor, report: Report) -> Pieces:
        reach, ids = self.reach_of(pairs.flatten(), model.hops), self.source.ids
        answering = model.answering(reach)
        for some in in_pieces(pairs, PIECE_ROWS, "Scoring links", report):
            src, dst = (ids.take(ends.numpy()) for ends in some.T.contiguous())
            yield {
                "source": src,
                "target": dst,
                "score": self.answers(answering, reach, some)[:, 0].numpy(),
            }

    @torch.no_grad()
    def _likeliest(self, network: Any, wanted: Wanted, report: Report) -> Pieces:
        """Yield each node's best destinations, other than itself and those that it already has."""
        source, ids, count = self.source, self.source.ids, self.source.num_nodes
        sources = source.in_table_order if wanted.ids is None else source.find_nodes(wanted.ids)
        if len(sources) * count > _MOST_RANKED_PAIRS:
            raise DGLError(
                f"Ranking {len(sources):,} times {count:,} pairs of nodes would take too long; the "
                f"limit is {_MOST_RANKED_PAIRS:,}. List the pairs to score with --pairs."
            )
        leaving, entering = link_ends(network, network.represent(self.view)(torch.arange(count)))
        size = max(_PIECE_SCORES // count, 1)
        buffer = leaving.new_empty(min(size, len(sources)), count)
        for nodes in in_pieces(sources, size, "Ranking links", report):
            scores = torch.mm(leaving[nodes], entering.T, out=buffer[: len(nodes)])
            scores[self.view.messages.links_from(nodes)] = -torch.inf
            scores[torch.arange(len(nodes)), nodes] = -torch.inf
            best, targets = (x.cpu() for x in scores.topk(min(wanted.top or _DEFAULT_TOP, count)))
            rows, places = (best > -torch.inf).nonzero(as_tuple=True)
            yield {
                "source": ids.take(nodes[rows].numpy()),
                "target": ids.take(targets[rows, places].numpy()),
                "score": best[rows, places].numpy(),
                "rank": (places + 1).numpy(),
            }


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

    def __call__(self, g: Any, eids: Tensor) -> tuple[Tensor, Tensor]:
        nodes = uniform_ids(rng.next_key(), _NEGATIVES, g.num_nodes(), g.device)
        return nodes, nodes
