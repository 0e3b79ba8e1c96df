"""The loader for data sets of many small graphs."""

import collections
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import torch
from torch.utils.data import DistributedSampler, SequentialSampler
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from khop.batching import batch
from khop.collectives import has_group
from khop.core import DGLGraph
from khop.errors import DGLError, DGLWarning

_VERSION = 1


class GraphCollator:
    """Collates as PyTorch does, and joins graphs with ``batch``."""

    def collate(self, items: Sequence[Any]) -> Any:
        """Return the batch of ``items``: graphs, tensors, numbers, or containers of those."""
        rules: Any = {DGLGraph: lambda graphs, **_: batch(list(graphs)), **default_collate_fn_map}
        return collate(list(items), collate_fn_map=rules)


class _Pass:
    """The indices of one pass, of which PyTorch's loader may have drawn more than it has used."""

    def __init__(self, indices: Iterable[Any]) -> None:
        self.drawn: collections.deque[Any] = collections.deque()
        self._rest = (index for given in [indices] for index in given)

    def __iter__(self) -> Iterator[Any]:
        while (index := next(self._rest, self)) is not self:
            self.drawn.append(index)
            yield index

    def remaining(self) -> list[Any]:
        rest = list(self._rest)
        self._rest = (index for index in rest)
        return [*self.drawn, *rest]


class _Passes:
    """Stands in for a loader's sampler. Persistent workers keep it from pass to pass."""

    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler
        self.current: _Pass | None = None

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.current or self.sampler)

    def __getstate__(self) -> dict[str, Any]:
        return {"sampler": self.sampler, "current": None}


class GraphDataLoader(torch.utils.data.DataLoader):
    """PyTorch's loader, with graphs batched by default.

    Args:
        dataset: Graphs, or items that contain graphs.
        collate_fn: By default ``GraphCollator().collate``.
        use_ddp: Give each rank of ``torch.distributed`` an equal share; see ``set_epoch``.
        ddp_seed: With ``use_ddp``, the seed of the shuffle.
        **kwargs: For PyTorch's loader.

    Example:
        >>> data = [(khop.graph(([0], [1])), label) for label in range(4)]
        >>> graphs, labels = next(iter(khop.dataloading.GraphDataLoader(data, batch_size=3)))
        >>> graphs.batch_size, labels
        (3, tensor([0, 1, 2]))
    """

    def __init__(
        self,
        dataset: Any,
        collate_fn: Any = None,
        use_ddp: bool = False,
        ddp_seed: int = 0,
        **kwargs: Any,
    ) -> None:
        self.use_ddp, self.ddp_seed = use_ddp, ddp_seed
        if use_ddp:
            self.dist_sampler: Any = _share_out(dataset, ddp_seed, kwargs)
        if collate_fn is None and kwargs.get("batch_size", 1) is not None:
            collate_fn = GraphCollator().collate
        super().__init__(dataset, collate_fn=collate_fn, **kwargs)
        self._passes = _Passes(super()._index_sampler)
        self._loaded: list[Any] | None = None
        self._streamed = 0

    @property
    def _index_sampler(self) -> Any:
        return self._passes

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if isinstance(self.dataset, torch.utils.data.IterableDataset):
            return self._counted(super().__iter__())
        self._passes.sampler = super()._index_sampler
        indices = self._passes.sampler if self._loaded is None else self._loaded
        self._passes.current, self._loaded = _Pass(indices), None
        return _followed(super().__iter__(), self._passes, self._passes.current)

    def _counted(self, batches: Iterator[Any]) -> Iterator[Any]:
        self._streamed = 0
        for item in batches:
            self._streamed += 1
            yield item
        self._streamed = 0

    def set_epoch(self, epoch: int) -> None:
        """With ``use_ddp``, choose the epoch whose shuffle the next pass takes."""
        if not self.use_ddp:
            raise DGLError("set_epoch() needs use_ddp=True; without it every pass shuffles anew.")
        self.dist_sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the indices of the batches that the pass under way has yet to hand out.

        An ``IterableDataset`` has no indices. It starts over, with a warning if it was mid-pass.
        """
        if isinstance(self.dataset, torch.utils.data.IterableDataset):
            is_done = isinstance(self.dataset, Sized) and self._streamed >= len(self)
            return {
                "version": _VERSION,
                "remaining": None,
                "streamed": self._streamed * (not is_done),
            }
        current = self._passes.current
        remaining = self._loaded if current is None else current.remaining()
        return {"version": _VERSION, "remaining": remaining}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass the rest of the saved one."""
        if state.get("version") != _VERSION or "remaining" not in state:
            raise DGLError(f"Expected a GraphDataLoader's state of version 1, not {list(state)}.")
        if streamed := state.get("streamed"):
            message = f"An IterableDataset cannot resume after {streamed} batches, and starts over."
            warnings.warn(message, DGLWarning, 2)
        self._passes.current, self._loaded = None, state["remaining"]


def _share_out(dataset: Any, seed: int, options: dict[str, Any]) -> DistributedSampler:
    """Return the sampler of this rank's share, having put it among PyTorch's ``options``."""
    # Lightning rebuilds a loader around its old sampler, or with one that turns shuffling off.
    given = getattr(options.get("batch_sampler"), "sampler", options.get("sampler"))
    if isinstance(given, DistributedSampler):
        return given
    if not has_group() or not (given is None or type(options.get("sampler")) is SequentialSampler):
        raise DGLError('use_ddp=True needs a process group, and takes no "sampler".')
    shuffle, drop_last = (bool(options.pop(name, False)) for name in ("shuffle", "drop_last"))
    options["sampler"] = DistributedSampler(
        dataset, seed=seed, shuffle=shuffle, drop_last=drop_last
    )
    return options["sampler"]


def _followed(batches: Iterator[Any], passes: _Passes, own: _Pass) -> Iterator[Any]:
    for item in batches:
        own.drawn.popleft()
        yield item
    if passes.current is own:
        passes.current = None
