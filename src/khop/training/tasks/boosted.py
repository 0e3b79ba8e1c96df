"""The trees of a task on a graph. All ranks aggregate, and the first grows the trees."""

import threading

import torch
from torch import Tensor

from khop.training import boosting, projection, team
from khop.training.columns import shuffled_sample
from khop.training.projection import MOST_SAMPLED, Projection, Room
from khop.training.run_folder import TREES, RunFolder
from khop.training.splits import TRAIN, VALIDATION
from khop.training.tasks.labelled import LabelledTask
from khop.training.trees import Trees
from khop.training.view import RowsOf


class BoostedTask(LabelledTask):
    """A task whose baseline is trees on aggregates over the neighbours."""

    def baseline(self, run: RunFolder, name: str) -> Trees:
        stored = run.tensors(TREES)
        trees = self._new_trees(stored)
        trees.boosters.restore(stored)
        return trees

    def _new_trees(self, stored: dict[str, Tensor]) -> Trees:
        projections = projection.from_tensors(stored, len(self.plan.encoders))
        return Trees(self.label, self.plan.encoders, projections, self.sent_width > 0)

    def _projections(self) -> dict[str, Tensor]:
        nodes = self.view.read(shuffled_sample(self.source.rows)[:MOST_SAMPLED])
        own = self.own(boosting.some_of(self.items(TRAIN), MOST_SAMPLED), self.view)
        sides = zip(self.plan.encoders, filter(None, (nodes, own)), strict=True)
        return projection.to_tensors([Projection.fitted(*side, Room()) for side in sides])

    def _grown(self, stop: threading.Event) -> dict[str, Tensor]:
        view, stored = self.view, team.from_first("growing", self._projections)
        trees = self._new_trees(stored)
        reach = view.around(self.ends(self.targets.rows(TRAIN, VALIDATION)).flatten())
        data, usual = trees.data_rows(reach), trees.label_rows(reach)

        def features(items: Tensor, labels: RowsOf = usual) -> Tensor:
            return trees.features(data, labels, self.ends(items), self.own(items, view))

        def out_of_fold(items: Tensor, is_wanted: Tensor) -> boosting.Examples:
            taken, parts = [], []
            for is_in, known in self.folds(items):
                with view.knowing(known):
                    taken.append(items[is_in & is_wanted])
                    parts.append(features(taken[-1], trees.label_rows(reach)))
                team.wait_for_all()
            return torch.cat(parts), self.targets.values[torch.cat(taken)]

        seed = self.plan.options.seed
        outcomes = trees.boosters.grow(self.targets, out_of_fold, features, seed, stop)
        return stored | trees.boosters.to_tensors() | {"validation": outcomes}
