"""Predict a label of each node. The labels of training nodes are inputs for their neighbours."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from khop import rng
from khop.distributed import node_split
from khop.errors import DGLError
from khop.structure.ids import uploaded
from khop.training import team
from khop.training.encoder import Inputs
from khop.training.network import Shape
from khop.training.source import Side, Source
from khop.training.splits import TRAIN
from khop.training.tasks.boosted import BoostedTask
from khop.training.tasks.labelled import FOLDS, Folds

# So often a model sees no label at all, as it will in a part of the graph that is new.
_BLIND_SHARE = 0.1
_STREAM = 5


class _Head(nn.Linear):
    def forward(self, rows: Tensor, own: Inputs | None = None) -> Tensor:
        return super().forward(rows[:, 0])


class NodeTask(BoostedTask):
    """Items are nodes."""

    arity = 1

    @staticmethod
    def labelled(source: Source) -> tuple[Side, Tensor]:
        return source.nodes, source.rows

    @property
    def side(self) -> Side:  # type: ignore[override]
        """The nodes."""
        return self.source.nodes

    @property
    def sent_width(self) -> int:
        return self.known_width

    def _head(self, shape: Shape) -> nn.Module:
        return _Head(shape.hidden, self.label.outputs)

    def ends(self, items: Tensor) -> Tensor:
        return items[:, None]

    def find(self, ids: Sequence[Any]) -> Tensor:
        if any(isinstance(word, tuple | list) for word in ids):
            raise DGLError("This run is about single nodes, so name one id for each.")
        return self.source.find_nodes(ids, self.plan.end)

    def known_table(self, items: Tensor) -> Tensor:
        table = torch.zeros(self.source.num_nodes, self.known_width)
        # Scaled so that a mean over neighbours is the same however many labels are shown.
        table[items] = self.known_vectors(items) * (self.counts[TRAIN] / max(len(items), 1))
        return table

    def folds(self, items: Tensor) -> Folds:
        key = rng.derive_key(0, self.plan.options.seed, _STREAM)
        draws = rng.random_uniform(key, self.source.rows[items])
        numbers = ((draws - _BLIND_SHARE / 2) * FOLDS / (1 - _BLIND_SHARE / 2)).floor()
        yield numbers < 0, self.known_table(items[:0])
        for fold in range(FOLDS):
            yield numbers == fold, self.known_table(items[numbers != fold])

    def remembered(self) -> dict[str, Tensor]:
        return super().remembered() | {"split": self.targets.splits}

    def _own_share(self, is_trained: Tensor) -> Tensor:
        return node_split(is_trained, self.source.shared.get_partition_book())

    def _batch_inputs(self, items: Tensor, blocks: Any) -> tuple[Inputs, None]:
        view, table = self.view, self.view.known
        if not self.known_width:
            return view.inputs(blocks[0].srcdata), None
        # Cooperating ranks compute for each other, so none may see the labels of any one's batch.
        hidden = uploaded(team.gathered(items) if self._is_cooperative else items, view.device)
        labels = table.index_select(0, hidden)
        table.index_fill_(0, hidden, 0)
        inputs = view.inputs(blocks[0].srcdata)
        table.index_copy_(0, hidden, labels)
        is_blind = float(torch.rand((), device="cpu")) < _BLIND_SHARE
        inputs.known.mul_(
            0 if is_blind else self.counts[TRAIN] / max(self.counts[TRAIN] - len(hidden), 1)
        )
        return inputs, None

    def _all_items(self) -> Tensor:
        return self.source.nodes_at(self.plan.end)

    def _identify(self, items: Tensor, splits: Tensor) -> tuple[dict[str, Any], Tensor]:
        return {"id": self.source.ids_of(items, self.plan.end)}, splits[items]
