"""Predict a label of each edge, from its columns, its ends, and the labels known at those ends."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from khop import rng
from khop.distributed import edge_split
from khop.errors import DGLError
from khop.training.columns import as_numbers, shuffled_sample
from khop.training.encoder import Encoder, Inputs
from khop.training.messages import spans
from khop.training.network import Mixer, Network, Shape
from khop.training.plan import Plan
from khop.training.reading import encoded
from khop.training.source import Side, Source
from khop.training.splits import TRAIN, UNLABELLED
from khop.training.summaries import EdgesBetween
from khop.training.targets import Targets, read_targets
from khop.training.tasks.base import find_pairs, pair_columns
from khop.training.tasks.boosted import BoostedTask
from khop.training.tasks.labelled import FOLDS, Folds
from khop.training.view import Reach, View

_PERIODS = 8
_STREAM = 6


class _Head(nn.Module):
    def __init__(self, encoder: Encoder, shape: Shape, known_width: int, outputs: int) -> None:
        super().__init__()
        width = shape.hidden
        self.mixer, self.known = (
            Mixer(encoder, shape._replace(is_rich=True)),
            nn.Linear(known_width + 1, width),
        )
        self.norm = nn.LayerNorm(width)
        self.last = nn.Sequential(
            nn.Linear(4 * width, 2 * width),
            nn.ReLU(),
            nn.Dropout(shape.dropout),
            nn.Linear(2 * width, outputs),
        )

    def forward(self, rows: Tensor, own: Inputs) -> Tensor:
        src, dst = self.norm(rows).unbind(1)
        mixed = self.mixer(own, self.known(nn.functional.pad(own.known, (0, 1))))
        return self.last(torch.cat([src, dst, src * dst, mixed], 1))


def _pair_keys(source: Source) -> Tensor:
    """Return one number (E,) for all edges between two nodes, in any graph that has them."""
    return rng.random_bits(0, *source.keys[source.ends].aminmax(dim=1))


class EdgeTask(BoostedTask):
    """Items are edges. A node's ``known`` holds the sums of its out-edges' and in-edges' labels."""

    arity = 2

    def __init__(self, plan: Plan, view: View) -> None:
        super().__init__(plan, view)
        self.side = self.source.edges
        self._features = encoded(plan.encoders[1], self.side, [EdgesBetween(self.source)])

    @staticmethod
    def labelled(source: Source) -> tuple[Side, Tensor]:
        return source.edges, _pair_keys(source)

    def _head(self, shape: Shape) -> nn.Module:
        return _Head(self.plan.encoders[1], shape, 4 * self.known_width, self.label.outputs)

    def calibrate(self, network: Network) -> None:
        super().calibrate(network)
        assert isinstance(network.head, _Head)
        network.head.mixer.calibrate(
            self._features[0].read(shuffled_sample(_pair_keys(self.source)))
        )

    def ends(self, items: Tensor) -> Tensor:
        return self.source.ends[items]

    def find(self, ids: Sequence[Any]) -> Tensor:
        src, dst = find_pairs(self.source, ids).T
        wanted = src * self.source.num_nodes + dst
        owners, places = spans(self.source.by_pair.values, wanted, wanted + 1)
        if not (counts := owners.bincount(minlength=len(ids))).all():
            one, other = ids[int(counts.argmin())]
            raise DGLError(f"{self.source.title} has no edge from {one!r} to {other!r}.")
        return self.source.by_pair.indices[places]

    def _summed_up(self, sums: Tensor) -> Tensor:
        """Turn the ``known`` (2 B, D) of some edges' ends into shrunk means and counts (B, 2 D)."""
        if not self.known_width:
            return sums.new_zeros(len(sums) // 2, 0)
        totals, counts = sums.view(-1, 4, self.known_width).split([self.known_width - 1, 1], 2)
        return torch.cat([totals / (counts + 1), counts.log1p() / 2], 2).flatten(1)

    def _with(self, items: Tensor, known: Tensor) -> Inputs:
        return Inputs(*(x.read(items) for x in self._features), known).to(self.view.device)  # type: ignore[call-arg]

    def own(self, items: Tensor, reach: Reach) -> Inputs:
        return self._with(items, self._summed_up(reach.known_of(self.ends(items).flatten())))

    def known_table(self, items: Tensor) -> Tensor:
        vectors, size = self.known_vectors(items), self.source.num_nodes
        sides = [
            vectors.new_zeros(size, self.known_width).index_add_(0, x, vectors)
            for x in self.ends(items).T
        ]
        return torch.cat(sides, 1)

    def folds(self, items: Tensor) -> Folds:
        if self.targets.order is None:
            key = rng.derive_key(0, self.plan.options.seed, _STREAM)
            numbers = rng.random_bits(key, _pair_keys(self.source)[items]) % FOLDS
            for fold in range(FOLDS):
                yield numbers == fold, self.known_table(items[numbers != fold])
            return
        # Test rows come later, so each period sees only the earlier ones.
        times = as_numbers(self.side.columns[self.targets.order][items])[:, 0].contiguous()
        numbers = torch.searchsorted(times.sort().values, times) * _PERIODS // len(items)
        for period in range(_PERIODS):
            yield numbers == period, self.known_table(items[numbers < period])

    def prepare(self, targets: Targets | None, cooperative: bool) -> None:
        super().prepare(targets, cooperative)
        items = self.items(TRAIN)
        self._trained_known = torch.zeros(len(items), 4 * self.known_width)
        for is_in, table in self.folds(items):
            self._trained_known[is_in] = self._summed_up(table[self.ends(items[is_in]).flatten()])

    def _own_share(self, is_trained: Tensor) -> Tensor:
        return edge_split(is_trained, self.source.shared.get_partition_book())

    def _batch_inputs(self, items: Tensor, blocks: Any) -> tuple[Inputs, Inputs]:
        known = self._trained_known[torch.searchsorted(self.items(TRAIN), items.contiguous())]
        return self.view.inputs(blocks[0].srcdata), self._with(items, known)

    def _all_items(self) -> Tensor:
        return torch.arange(self.side.count)

    @functools.cached_property
    def _splits(self) -> Tensor:
        """Edges have no ids, so only those of the run's own graph are known to have a split."""
        if self.source.digest != self.plan.digest:
            return torch.full((self.side.count,), UNLABELLED, dtype=torch.int8)
        return read_targets(*self.labelled(self.source), self.plan.options, self.label).splits

    def _identify(self, items: Tensor, splits: Tensor) -> tuple[dict[str, Any], Tensor]:
        return pair_columns(self.source, self.ends(items)), self._splits[items]
