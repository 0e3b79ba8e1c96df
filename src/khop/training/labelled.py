"""What all tasks with a label share: their scores, their blend and their trees."""

import abc
import math
import threading
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from khop.errors import DGLError
from khop.training import boosting, metrics, team
from khop.training.blend import Blend
from khop.training.labels import Label
from khop.training.plot import Chart
from khop.training.run_folder import TREES, RunFolder
from khop.training.splits import TEST, TRAIN, VALIDATION
from khop.training.targets import Targets
from khop.training.task import PIECE_ROWS, Model, Task, Wanted

_PIECE_SCORES = 1 << 24
_SHARES = (0.5, 0.25, 0.75, 0.0, 1.0)


def _mixed(outcomes: Mapping[str, Tensor], weights: Mapping[str, float]) -> Tensor:
    first, *rest = (weight * outcomes[name] for name, weight in weights.items())
    return sum(rest, first)


class Labelled(Task):
    """Items are the rows of the table that has the label."""

    @property
    def label(self) -> Label:
        """What is predicted."""
        assert self.plan.label is not None
        return self.plan.label

    @property
    def piece_rows(self) -> int:
        """How many items are answered at once."""
        return min(PIECE_ROWS, _PIECE_SCORES // self.label.outputs)

    def take(self, targets: Targets) -> None:
        """Take the labels and the splits to train with."""
        self.targets = targets
        self._items = [targets.rows(split) for split in (TRAIN, VALIDATION, TEST)]
        self._values, self.counts = targets.values.to(self.device), [*map(len, self._items)]

    def items(self, split: int) -> Tensor:
        """Return the items (K,) of a split."""
        return self._items[split]

    @abc.abstractmethod
    def _answering(self, model: Model, items: Tensor) -> Callable[[Tensor], Tensor]:
        """With all ranks, return what turns some (B,) of ``items`` into answers (B, outputs)."""

    @abc.abstractmethod
    def _grown(self, stop: threading.Event) -> dict[str, Tensor]:
        """Grow trees. At the first rank, return their tensors and their "validation" outcomes."""

    def describe(self) -> str:
        return f"{self.plan.options.label} ({self.label.describe()})"

    def check_wanted(self, wanted: Wanted) -> None:
        """Raise if a prediction is asked for what only links have."""
        if wanted.pairs is not None or wanted.top is not None:
            raise DGLError(f"--pairs and --top are for links, not for {self.describe()}.")

    def fit_baselines(self, run: RunFolder, stop: threading.Event) -> dict[str, Tensor]:
        if not team.from_first("growing", lambda: run.has(TREES)):
            tensors = self._grown(stop)
            team.first_rank_does("growing", lambda: run.write_tensors(TREES, tensors))
        return {boosting.NAME: run.tensors(TREES)["validation"]}

    def outcomes(self, model: Model, split: int) -> Tensor:
        answers, values = self._answering(model, self._items[split]), self.targets.values
        pieces = team.own_share(self._items[split]).split(self.piece_rows)
        kept = [self.label.kept_for_scores(answers(items), values[items]) for items in pieces]
        return team.gathered(torch.cat(kept))

    def trivial(self, split: int) -> Tensor:
        values = self.targets.values
        answer = self.label.trivial(values[self._items[TRAIN]])
        pieces = values[self._items[split]].split(self.piece_rows)
        return torch.cat([self.label.kept_for_scores(answer.expand(len(x), -1), x) for x in pieces])

    def scores(self, outcomes: Tensor, split: int) -> dict[str, float]:
        if not len(outcomes):
            return dict.fromkeys((*self.label.metrics, "loss"), math.nan)
        return self.label.scores(outcomes, self.targets.values[self._items[split]])

    def chart(self, outcomes: Tensor, split: int) -> Chart | None:
        return self.label.chart(outcomes, self.targets.values[self._items[split]])

    def weigh(self, models: Mapping[str, Model], checked: Mapping[str, Tensor]) -> dict[str, float]:
        def rank(weights: dict[str, float]) -> tuple[float, float]:
            scores = self.scores(_mixed(checked, weights), VALIDATION)
            return metrics.rank(str(self.plan.options.metric), scores)

        return max((dict(zip(checked, (x, 1 - x), strict=True)) for x in _SHARES), key=rank)

    def blend(self, models: Mapping[str, Model], weights: Mapping[str, float]) -> Blend:
        return Blend(models, weights)

    def blended(self, blend: Blend, outcomes: Mapping[str, Tensor], split: int) -> Tensor:
        return _mixed(outcomes, blend.weights)
