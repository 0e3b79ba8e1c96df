"""What the tasks with a label on a graph share."""

import abc
import collections
import functools
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from khop.dataloading import Sampler
from khop.dataloading.links import EdgePredictionSampler
from khop.distributed import DistNodeDataLoader, get_num_client
from khop.structure.ids import uploaded
from khop.training.blend import Candidate
from khop.training.encoder import Inputs
from khop.training.labelled import Labelled
from khop.training.network import Network
from khop.training.report import Report
from khop.training.source import Side
from khop.training.splits import SPLITS, TRAIN
from khop.training.targets import Targets
from khop.training.task import Pieces, Wanted, in_pieces
from khop.training.tasks.base import GraphTask

FOLDS = 5
Folds = Iterator[tuple[Tensor, Tensor]]
"""Which of some items (K,) are in a fold, and what the labels outside it say (N, D)."""


class _Everything(Sampler):
    def __init__(self, layers: int) -> None:
        self._layers = layers

    def sample(self, g: Any, seeds: Any) -> Any:
        return None, None, [g] * self._layers


class _ForTheAsker(EdgePredictionSampler):
    """Has cooperating ranks send each seed's row back to the rank that asked for it."""

    def _ends_and_pairs(self, g: Any, seed_edges: Any) -> Any:
        return seed_edges, [], None

    def assign_lazy_features(self, result: Any) -> Any:
        return result


class _Batches(DistNodeDataLoader):
    """Yields items (B,), the places (B, arity) of their nodes among the seeds, and the blocks."""

    task: GraphTask

    def _seeds(self) -> Iterator[Any]:
        self.dataset.device = torch.device("cpu")  # type: ignore[attr-defined]
        return map(self._distinct_ends, super()._seeds())

    def _distinct_ends(self, items: Tensor) -> Tensor:
        ends = self.task.ends(items)
        seeds, places = ends.unique(return_inverse=True)
        self._due.append((items, ends if isinstance(self.graph_sampler, _Everything) else places))
        return uploaded(seeds, self.graph.device)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        self._due: collections.deque[tuple[Tensor, Tensor]] = collections.deque()
        nothing = torch.zeros(0, self.task.arity, dtype=torch.int64)
        for *_, blocks in super().__iter__():
            # A rank with too few items still takes part in the batches of the others.
            yield *(self._due.popleft() if self._due else (nothing[:, 0], nothing)), blocks


class LabelledTask(Labelled, GraphTask):
    """Predict a label of the rows of ``side``. Items are the rows' ids."""

    largest_batch, embedding_speedup, dropout = 1024, 4, 0.2
    side: Side

    @functools.cached_property
    def known_width(self) -> int:
        """The width of a label as an input, with a last 1 that says that it is known."""
        nothing = self.label.parse(pa.array([], pa.string()))
        return (self.label.vectors(nothing).shape[1] + 1) * self.plan.reads_known

    def known_vectors(self, items: Tensor) -> Tensor:
        """Return the labels of ``items`` (K,) as inputs (K, known_width)."""
        if not self.known_width:
            return torch.zeros(len(items), 0)
        return torch.nn.functional.pad(
            self.label.vectors(self.targets.values[items]), (0, 1), value=1
        )

    @abc.abstractmethod
    def known_table(self, items: Tensor) -> Tensor:
        """Return what the labels of ``items`` (K,) say of each node (N, D)."""

    @abc.abstractmethod
    def folds(self, items: Tensor) -> Folds:
        """Cut ``items`` (K,) up, so that none is predicted from its own label."""

    @abc.abstractmethod
    def _own_share(self, is_trained: Tensor) -> Tensor: ...

    @abc.abstractmethod
    def _batch_inputs(self, items: Tensor, blocks: Any) -> tuple[Inputs, Inputs | None]: ...

    @abc.abstractmethod
    def _identify(self, items: Tensor, splits: Tensor) -> tuple[dict[str, Any], Tensor]:
        """Return the output's first columns, and each item's split (K,)."""

    @abc.abstractmethod
    def _all_items(self) -> Tensor: ...

    def prepare(self, targets: Targets | None, cooperative: bool) -> None:
        assert targets is not None
        self.take(targets)
        self._is_cooperative = cooperative
        self.view.known = self.known_table(self._items[TRAIN]).to(self.view.device)

    def remembered(self) -> dict[str, Tensor]:
        return super().remembered() | {"known": self.known_table(self.targets.known())}

    def explained(self, answer: Tensor) -> tuple[int, float, str]:
        return self.label.explained(answer)

    def loader(self, **options: Any) -> _Batches:
        view, layers = self.view, self.plan.options.layers
        sampler: Sampler = view.sampler(
            [-1 if self.plan.is_whole else self.plan.options.fanout] * layers
        )
        if self._is_cooperative:
            sampler = _ForTheAsker(sampler)
        elif self.plan.is_whole and view.is_resident and get_num_client() == 1:
            sampler = _Everything(layers)
        items = self._own_share(self.targets.splits == TRAIN)
        loader = _Batches(view.graph, items, sampler, view.device, **options)
        loader.task = self
        return loader

    def losses(self, network: Network, batch: Any) -> Tensor:
        (items, places, blocks), device = batch, self.view.device
        inputs, own = self._batch_inputs(items, blocks)
        rows = network(blocks, inputs).index_select(0, uploaded(places.flatten(), device))
        outputs = network.head(rows.unflatten(0, places.shape), own)
        return self.label.losses(outputs, self._values.index_select(0, uploaded(items, device)))

    def _answering(self, model: Candidate, items: Tensor) -> Callable[[Tensor], Tensor]:
        answering = model.answering(self.view.around(self.ends(items).flatten()))
        return lambda some: self.answers(answering, self.view, some)

    def predictions(
        self, model: Candidate, wanted: Wanted, splits: Tensor, report: Report
    ) -> Pieces:
        self.check_wanted(wanted)
        items = self._all_items() if wanted.ids is None else self.find(wanted.ids)
        reach = self.reach_of(
            None if wanted.ids is None else self.ends(items).flatten(), model.hops
        )
        answering, column = model.answering(reach), str(self.plan.options.label)
        for some in in_pieces(items, self.piece_rows, "Writing predictions", report):
            first, own_splits = self._identify(some, splits)
            values = self.label.parse(self.side.cells_or_gaps(column, some))
            before, after = self.label.columns(self.answers(answering, reach, some), values)
            yield first | before | {"split": pa.array(SPLITS).take(own_splits.numpy())} | after
