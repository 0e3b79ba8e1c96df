"""A task on a graph. Its items are nodes, edges, or pairs of nodes."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from khop.distributed.context import current_job
from khop.errors import DGLError
from khop.training import attribution, explain, team
from khop.training.columns import shuffled_sample
from khop.training.encoder import Inputs
from khop.training.explanation import Explanation
from khop.training.network import Answering, Network, Shape
from khop.training.plan import Plan
from khop.training.report import Report
from khop.training.run_folder import NODES, RunFolder
from khop.training.source import Side, Source
from khop.training.splits import VALIDATION
from khop.training.targets import Targets
from khop.training.task import Model, Pieces, Task, Wanted
from khop.training.view import Reach, Surroundings, View

# For more nodes than this share of all, one pass over the graph is less work than their reach.
_MOST_NEAR_SHARE, _ALWAYS_NEAR = 0.01, 16
# A reach of more edges is not read at once.
_MOST_NEAR_EDGES = 1 << 21


class GraphTask(Task):
    """Before training on it, all ranks call ``prepare``.

    Attributes:
        arity: How many nodes an item has.
        embedding_speedup: An embedding is stepped far less often than the network, so further.
    """

    arity: ClassVar[int]
    largest_batch: ClassVar[int]
    embedding_speedup: ClassVar[int]
    dropout: ClassVar[float]

    def __init__(self, plan: Plan, view: View) -> None:
        self.plan, self.view, self.source, self.device = plan, view, view.source, view.device

    @staticmethod
    def labelled(source: Source) -> tuple[Side, Tensor] | None:
        """Return the table that has the label, and its rows' keys (M,) in any partition."""
        return None

    @property
    def sent_width(self) -> int:
        """How many numbers the known labels add to a node's messages."""
        return 0

    def input_names(self) -> list[str]:
        with torch.no_grad():
            nothing = self.view.read(torch.zeros(0).long())
        return [part.name for part in attribution.parts_of(self, nothing)]

    def new_network(self) -> Network:
        plan, options, types = self.plan, self.plan.options, self.view.messages.recipe.num_types
        sizes = (options.hidden, options.layers, types, plan.is_rich, plan.bins, self.sent_width)
        shape = Shape(str(plan.layer), *sizes, self.dropout)
        activate = plan.label.answers if plan.label else torch.clone
        return Network(plan.encoders[0], shape, self._head(shape), activate).to(self.device)

    @abc.abstractmethod
    def _head(self, shape: Shape) -> nn.Module: ...

    def calibrate(self, network: Network) -> None:
        if self.plan.is_rich:
            network.mixer.calibrate(self.view.read(shuffled_sample(self.source.rows)).numbers)

    @abc.abstractmethod
    def prepare(self, targets: Targets | None, cooperative: bool) -> None:
        """Get ready to train."""

    def remembered(self) -> dict[str, Tensor]:
        """Return, for each node, the "split" (N,) and the "known" (N, D) of a finished run."""
        count = self.source.num_nodes
        return {"split": torch.zeros(count, dtype=torch.int8), "known": torch.zeros(count, 0)}

    def store(self, run: RunFolder) -> None:
        def write() -> None:
            order = self.source.in_table_order
            run.write_tensors(NODES, {name: x[order] for name, x in self.remembered().items()})

        team.first_rank_does("starting", write)
        current_job().together("starting", lambda: run.write_ids(self.source))

    def as_finished(self) -> Any:
        return self.view.knowing(self.remembered()["known"])

    @abc.abstractmethod
    def items(self, split: int) -> Tensor:
        """Return the items (K, ...) of a split."""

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
        if nodes is None:
            return self.view
        count, degree = self.source.num_nodes, self.view.messages.num_edges / self.source.num_nodes
        most = min(_MOST_NEAR_SHARE * count, _MOST_NEAR_EDGES / (1 + degree) ** hops)
        if len(nodes) > max(most, _ALWAYS_NEAR):
            return self.view.around(nodes)
        return Surroundings(self.view, nodes, [-1] * hops)

    @abc.abstractmethod
    def explained(self, answer: Tensor) -> tuple[int, float, str]:
        """Return the place in ``answer`` (outputs,) to explain, its unit, and what it is."""

    def importances(self, blend: Any) -> dict[str, float]:
        return attribution.importances(self, blend, self.items(VALIDATION))

    def explanation(self, model: Model, item: Tensor, top: int) -> Explanation:
        """Explain the answer for ``item`` (1, ...) by the ``top`` columns and neighbours."""
        return explain.explain(self, model, item, top)

    @abc.abstractmethod
    def predictions(self, model: Model, wanted: Wanted, splits: Tensor, report: Report) -> Pieces:
        """Yield the output's columns. ``splits`` (N,) are those that the nodes had in training."""


def find_pairs(source: Source, ids: Sequence[Any]) -> Tensor:
    """Return the nodes (B, 2) of a user's pairs of ids."""
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in ids):
        raise DGLError("This run is about pairs of nodes, so name a source and a target for each.")
    return torch.stack([source.find_nodes([x[end] for x in ids], end) for end in (0, 1)], 1)


def pair_columns(source: Source, pairs: Tensor) -> dict[str, Any]:
    """Return the output's columns that name ``pairs`` (B, 2) of nodes."""
    return {"source": source.ids_of(pairs[:, 0], 0), "target": source.ids_of(pairs[:, 1], 1)}
