"""Predict a label of a table's rows, each at its own time."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from khop.distributed import DistDataLoader, get_num_client, get_rank
from khop.structure.ids import uploaded
from khop.training import boosting, team
from khop.training.labelled import Labelled
from khop.training.plan import Plan
from khop.training.relational import explain
from khop.training.relational.network import RowNetwork
from khop.training.relational.scene import Scene, Visit
from khop.training.relational.trees import RowTrees, fit_projections
from khop.training.run_folder import TREES, RunFolder
from khop.training.splits import TRAIN, VALIDATION
from khop.training.targets import Targets
from khop.training.task import Model

LARGEST_BATCH = 512


def named(scene: Scene, seeds: Tensor) -> dict[str, Any]:
    """Return the output's columns that name ``seeds`` (B, 3)."""
    table = scene.database.tables[scene.relations.tables[0]]
    rows, times, _ = seeds.T.contiguous().numpy()
    is_timeless = np.full(len(rows), not any(own.time for own in scene.database.tables.values()))
    return {
        "id": table.ids.words.take(rows),
        "time": pa.array(times, pa.timestamp("us"), is_timeless),
    }


class RowTask(Labelled):
    """Items are the places of targets among the ``seeds`` (K, 3)."""

    def __init__(self, plan: Plan, scene: Scene, device: torch.device) -> None:
        self.plan, self.scene, self.device = plan, scene, device

    def prepare(self, targets: Targets, seeds: Tensor, samples: dict[str, Tensor]) -> None:
        """Get ready to train. ``samples`` has, by table, some rows that training may see."""
        self.take(targets)
        self.seeds, self._samples = seeds, samples

    def describe(self) -> str:
        options = self.plan.options
        ahead = f" over the next {options.days:g} days" if options.days else ""
        return f"{options.label} of {options.of}{ahead} ({self.label.describe()})"

    def input_names(self) -> list[str]:
        return [part.name for part in explain.parts_of(self.scene)]

    def store(self, run: RunFolder) -> None:
        splits = {"split": self.targets.splits.numpy()}
        team.first_rank_does(
            "starting", lambda: run.write_splits(pa.table(named(self.scene, self.seeds) | splits))
        )

    def new_network(self) -> RowNetwork:
        network = RowNetwork(self.plan, self.scene.relations, self.label)
        self._route = network.route
        return network.to(self.device)

    def loader(self, **options: Any) -> DistDataLoader:
        # Shares are padded to one length, so that all ranks take equally many steps.
        items, ranks = self.items(TRAIN), get_num_client()
        own = torch.nn.functional.pad(items, (0, -len(items) % ranks), value=-1)[
            get_rank() :: ranks
        ]
        return DistDataLoader(own, options["batch_size"], options["shuffle"], self._batch)

    def _batch(self, padded: list[int]) -> tuple[Tensor, Visit]:
        items = torch.tensor([item for item in padded if item >= 0], dtype=torch.int64)
        return items, self.scene.visit(self._route, self.seeds[items])

    def losses(self, network: RowNetwork, batch: tuple[Tensor, Visit]) -> Tensor:
        items, visit = batch
        values = self._values.index_select(0, uploaded(items, self.device))
        return self.label.losses(network(self.scene.clock(self.seeds[items]), visit), values)

    def _answering(self, model: Model, items: Tensor) -> Callable[[Tensor], Tensor]:
        answering = model.answering(self.scene)
        return lambda items: answering(self.seeds[items])

    def _grown(self, stop: threading.Event) -> dict[str, Tensor]:
        stored = team.from_first("growing", lambda: fit_projections(self.scene, self._samples))
        trees = RowTrees(self.label, self.scene.relations, stored)

        def features(items: Tensor) -> Tensor:
            return trees.features(self.scene, self.seeds[items])

        def examples(items: Tensor, is_wanted: Tensor) -> boosting.Examples:
            return features(items[is_wanted]), self.targets.values[items[is_wanted]]

        outcomes = trees.boosters.grow(
            self.targets, examples, features, self.plan.options.seed, stop
        )
        return stored | trees.boosters.to_tensors() | {"validation": outcomes}

    def baseline(self, run: RunFolder, name: str) -> RowTrees:
        trees = RowTrees(self.label, self.scene.relations, stored := run.tensors(TREES))
        trees.boosters.restore(stored)
        return trees

    def importances(self, blend: Any) -> dict[str, float]:
        return explain.importances(
            self.scene, blend, self.label, self.seeds[self.items(VALIDATION)]
        )
