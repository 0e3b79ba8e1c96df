"""What is learnt. The loop, the choice of a model and the results know a task by this alone."""

import abc
import contextlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from khop.training.plan import Plan
from khop.training.plot import Chart
from khop.training.report import Report
from khop.training.run_folder import RunFolder

Pieces = Iterator[dict[str, Any]]
Model = Any
"""A task's network, one of its baselines, or a blend of them."""
PIECE_ROWS = 1 << 13


class Wanted(NamedTuple):
    """What to predict: by default all.

    Attributes:
        ids: Only these nodes, pairs or rows.
        pairs, top: For links, a table of pairs to score, or how many each node gets.
        targets, until: For a database, a table of rows and times, and the latest time to see.
        at: The column of the targets that holds their times.
    """

    ids: Sequence[Any] | None = None
    pairs: Any = None
    top: int | None = None
    targets: Any = None
    until: Any = None
    at: str | None = None


class Task(abc.ABC):
    """A task on one graph or database. To train, all ranks call its methods together.

    Attributes:
        counts: How many items each of the three splits has.
    """

    plan: Plan
    device: torch.device
    counts: list[int]

    @abc.abstractmethod
    def describe(self) -> str:
        """Say what is predicted."""

    @abc.abstractmethod
    def input_names(self) -> list[str]:
        """List the inputs, in the user's names."""

    @abc.abstractmethod
    def store(self, run: RunFolder) -> None:
        """Write what predictions need, other than the plan and the models."""

    @abc.abstractmethod
    def new_network(self) -> Model:
        """Return an untrained network on the device."""

    def calibrate(self, network: Model) -> None:  # noqa: B027
        """Fit what a new network takes from the data."""

    @abc.abstractmethod
    def loader(self, **options: Any) -> Any:
        """Return the loader of this rank's training batches."""

    @abc.abstractmethod
    def losses(self, network: Model, batch: Any) -> Tensor:
        """Return a loss (B,) for each item of a batch."""

    @abc.abstractmethod
    def fit_baselines(self, run: RunFolder, stop: threading.Event) -> dict[str, Tensor]:
        """Fit and store the plan's baselines, and return their validation outcomes."""

    @abc.abstractmethod
    def baseline(self, run: RunFolder, name: str) -> Model:
        """Return a baseline that has been stored."""

    def as_finished(self) -> contextlib.AbstractContextManager[Any]:
        """Meanwhile, give the models all that a finished run knows."""
        return contextlib.nullcontext()

    @abc.abstractmethod
    def outcomes(self, model: Model, split: int) -> Tensor:
        """Return how a model does (K, ...) on each item of a split."""

    @abc.abstractmethod
    def trivial(self, split: int) -> Tensor:
        """Return the ``outcomes`` of an answer that looks at nothing."""

    @abc.abstractmethod
    def scores(self, outcomes: Tensor, split: int) -> dict[str, float]:
        """Return each metric of a split's ``outcomes``, and as "loss" what settles a tie."""

    def chart(self, outcomes: Tensor, split: int) -> Chart | None:
        """Return what shows where the answers go wrong."""
        return None

    @abc.abstractmethod
    def weigh(self, models: Mapping[str, Model], checked: Mapping[str, Tensor]) -> dict[str, float]:
        """Return the weights of two or more models, whose validation outcomes are ``checked``."""

    @abc.abstractmethod
    def blend(self, models: Mapping[str, Model], weights: Mapping[str, float]) -> Model:
        """Return the model that answers for a run."""

    @abc.abstractmethod
    def blended(self, blend: Any, outcomes: Mapping[str, Tensor], split: int) -> Tensor:
        """Return the outcomes of a ``blend``, given those of its parts."""

    @abc.abstractmethod
    def importances(self, blend: Any) -> dict[str, float]:
        """Return, by input, how far answers move without it. The strongest come first."""


def in_pieces(items: Tensor, size: int, step: str, report: Report) -> Iterator[Tensor]:
    """Yield ``items`` in runs of ``size``, and report on the way."""
    pieces = items.split(size)
    for number, piece in enumerate(pieces):
        report.progress(step, number / len(pieces))
        yield piece
