"""DGL's distributed loaders, each of which is its own iterator: ``iter`` restarts it."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from typing_extensions import Self

from dgl._legacy.loaders import EdgeCollator, NodeCollator
from dgl._legacy.pairs import SeedRelationsSampler
from khop import distributed
from khop.errors import DGLError


def _remove_kwargs_dist(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Take the two options of PyTorch's loader that ``DistDataLoader`` lacks out of ``kwargs``."""
    for hint in ("num_workers", "pin_memory"):
        kwargs.pop(hint, None)
    return kwargs


class _OwnIterator:
    """Comes before one of khop's loaders in a class's bases, and holds that loader's pass."""

    _pass: Iterator[Any] | None = None

    def __iter__(self) -> Self:
        # The pass begins with its first batch, so that iter(iter(loader)) takes only one epoch.
        self._pass = None
        return self

    def __next__(self) -> Any:
        if self._pass is None:
            self._pass = super().__iter__()  # type: ignore[misc]
        return next(self._pass)

    @property
    def expected_idxs(self) -> int:
        """The number of batches."""
        return len(self)  # type: ignore[arg-type]


class DistNodeDataLoader(_OwnIterator, distributed.DistNodeDataLoader):  # type: ignore[misc]
    """``khop.distributed.DistNodeDataLoader`` as its own iterator."""

    @functools.cached_property
    def collator(self) -> NodeCollator:
        """Makes the batch of any items, and has all seeds as ``nids``."""
        return NodeCollator(self.graph, self.indices, self.graph_sampler)


class DistEdgeDataLoader(_OwnIterator, distributed.DistEdgeDataLoader):  # type: ignore[misc]
    """``khop.distributed.DistEdgeDataLoader`` as its own iterator.

    A pair graph has only the relations of its seeds.
    """

    _edge_sampler = SeedRelationsSampler

    @functools.cached_property
    def collator(self) -> EdgeCollator:
        """Makes the batch of any items, and has all seeds as ``eids``."""
        edges: Any = self.graph_sampler
        exclusion = (edges.exclude, edges.reverse_eids, edges.reverse_etypes)
        return EdgeCollator(
            self.graph, self.indices, edges.sampler, None, *exclusion, edges.negative_sampler
        )


class DistDataLoader(distributed.DistDataLoader):
    """``khop.distributed.DistDataLoader`` as its own iterator.

    A subclass may choose each batch's items in ``_next_data``, and their number in
    ``expected_idxs``. Its ``dataset`` may then be a dict.

    Attributes:
        recv_idxs: The batches that this pass has handed out.
    """

    def __init__(self, dataset: Any, *args: Any, **kwargs: Any) -> None:
        chooses_items = type(self)._next_data is not DistDataLoader._next_data
        is_opaque = chooses_items and isinstance(dataset, Mapping)
        super().__init__(list(dataset) if is_opaque else dataset, *args, **kwargs)
        self.dataset, self.expected_idxs, self.recv_idxs = dataset, super().__len__(), 0
        self._pass: Iterator[list[Any]] | None = None

    def __len__(self) -> int:
        return self.expected_idxs

    def __iter__(self) -> Self:
        self._pass, self.recv_idxs = None, 0
        return self

    def __next__(self) -> Any:
        items = self._next_data()
        if items is None or self.recv_idxs >= self.expected_idxs:
            raise StopIteration
        self.recv_idxs += 1
        return items if self.collate_fn is None else self.collate_fn(items)

    def _next_data(self) -> list[Any] | None:
        """Return the next batch's items, or ``None`` at the end of the pass."""
        if isinstance(self.dataset, Mapping):
            raise DGLError('With a dict as "dataset", _next_data must choose the items itself.')
        if self._pass is None:
            self._pass = self._begin_pass(self._items)
        return next(self._pass, None)
