"""The interface of a task. Its items are nodes, edges, or pairs of nodes."""

import abc
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from khop.errors import DGLError
from khop.training.blend import Candidate
from khop.training.encoder import Inputs
from khop.training.labels import Label
from khop.training.network import Answering, Network, Shape
from khop.training.plan import Plan
from khop.training.plot import Chart
from khop.training.report import Report
from khop.training.source import Side, Source
from khop.training.targets import Targets
from khop.training.view import Reach, Surroundings, View

Pieces = Iterator[dict[str, Any]]
PIECE_ROWS = 1 << 13
# For more nodes than this share of all, one pass over the graph is less work than their reach.
_MOST_NEAR_SHARE, _ALWAYS_NEAR = 0.01, 16


class Wanted(NamedTuple):
    """What to predict: for ``ids`` or else for all, and for links these ``pairs`` or the ``top``."""

    ids: Sequence[Any] | None = None
    pairs: Any = None
    top: int | None = None


class Task(abc.ABC):
    """A task on one graph. Before training on it, all ranks call ``prepare``.

    Attributes:
        arity: How many nodes an item has.
        embedding_speedup: An embedding is stepped far less often than the network, so further.
        counts: How many items each of the three splits has.
    """

    arity: ClassVar[int]
    largest_batch: ClassVar[int]
    embedding_speedup: ClassVar[int]
    dropout: ClassVar[float]
    counts: list[int]

    def __init__(self, plan: Plan, view: View) -> None:
        self.plan, self.view, self.source = plan, view, view.source

    @staticmethod
    def labelled(source: Source) -> tuple[Side, Tensor] | None:
        """Return the table that has the label, and its rows' keys (M,) in any partition."""
        return None

    @property
    def sent_width(self) -> int:
        """How many numbers the known labels add to a node's messages."""
        return 0

    def new_network(self) -> Network:
        """Return an untrained network on the view's device."""
        plan, options, types = self.plan, self.plan.options, self.view.messages.recipe.num_types
        sizes = (options.hidden, options.layers, types, plan.is_rich, plan.bins, self.sent_width)
        shape = Shape(str(plan.layer), *sizes, self.dropout)
        activate = plan.label.answers if plan.label else torch.clone
        return Network(plan.encoders[0], shape, self._head(shape), activate).to(self.view.device)

    @abc.abstractmethod
    def _head(self, shape: Shape) -> nn.Module: ...

    @abc.abstractmethod
    def ends(self, items: Tensor) -> Tensor:
        """Return the nodes (B, arity) of ``items`` (B, ...)."""

    @abc.abstractmethod
    def find(self, ids: Sequence[Any]) -> Tensor:
        """Return the items (B, ...) that a user's ids, or pairs of ids, stand for."""

    def own(self, items: Tensor, reach: Reach) -> Inputs | None:
        """Return the inputs that ``items`` have besides those of their nodes."""
        return None

    def answers(self, answering: Answering, reach: Reach, items: Tensor) -> Tensor:
        """Return the answers (B, outputs) for ``items``, which are in ``reach``."""
        return answering(self.ends(items), self.own(items, reach))

    def reach_of(self, nodes: Tensor | None, hops: int) -> Reach:
        """Return what the answers for ``nodes`` (K,), or for all, are worked out on."""
        if nodes is None or len(nodes) > max(
            _MOST_NEAR_SHARE * self.source.num_nodes, _ALWAYS_NEAR
        ):
            return self.view
        return Surroundings(self.view, nodes, [-1] * hops)

    def explained(self, answer: Tensor) -> tuple[int, float, str]:
        """Return the place in ``answer`` (outputs,) to explain, its unit, and what it is."""
        return 0, 1.0, "the link's score"

    @abc.abstractmethod
    def predictions(
        self, model: Candidate, wanted: Wanted, splits: Tensor, report: Report
    ) -> Pieces:
        """Yield the output's columns. ``splits`` (N,) are those that the nodes had in training."""

    @abc.abstractmethod
    def prepare(self, targets: Targets | None, cooperative: bool) -> None:
        """Get ready to train."""

    def calibrate(self, network: Network) -> None:  # noqa: B027
        """Fit what a new head takes from the data."""

    def remembered(self) -> dict[str, Tensor]:
        """Return, for each node, the "split" (N,) and the "known" (N, D) of a finished run."""
        count = self.source.num_nodes
        return {"split": torch.zeros(count, dtype=torch.int8), "known": torch.zeros(count, 0)}

    @abc.abstractmethod
    def describe(self) -> str:
        """Say what is predicted."""

    @abc.abstractmethod
    def loader(self, **options: Any) -> Any:
        """Return the loader of this rank's training batches."""

    @abc.abstractmethod
    def losses(self, network: Network, batch: Any) -> Tensor:
        """Return a loss (B,) for each item of a batch."""

    @abc.abstractmethod
    def items(self, split: int) -> Tensor:
        """Return the items (K, ...) of a split."""

    @abc.abstractmethod
    def outcomes(self, model: Any, split: int) -> Tensor:
        """With all ranks, return how a model does (K, ...) on each item of a split."""

    @abc.abstractmethod
    def trivial(self, split: int) -> Tensor:
        """Return the ``outcomes`` of an answer that looks at nothing."""

    @abc.abstractmethod
    def scores(self, outcomes: Tensor, split: int) -> dict[str, float]:
        """Return each metric of a split's ``outcomes``, and as "loss" what settles a tie."""

    def chart(self, outcomes: Tensor, split: int) -> Chart | None:
        """Return what shows where the answers go wrong."""
        return None


def find_pairs(source: Source, ids: Sequence[Any]) -> Tensor:
    """Return the nodes (B, 2) of a user's pairs of ids."""
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in ids):
        raise DGLError("This run is about pairs of nodes, so name a source and a target for each.")
    return source.find_nodes([end for pair in ids for end in pair]).view(-1, 2)


def in_pieces(items: Tensor, size: int, step: str, report: Report) -> Iterator[Tensor]:
    """Yield ``items`` in runs of ``size``, and report on the way."""
    pieces = items.split(size)
    for number, piece in enumerate(pieces):
        report.progress(step, number / len(pieces))
        yield piece


def label_of(plan: Plan) -> Label:
    """Return the label of a plan that has one."""
    assert plan.label is not None
    return plan.label
