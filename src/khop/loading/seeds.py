"""Cut a set of ids into batches, for one rank or for several."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np
import torch
from torch import Tensor

from khop.core.base import by_type
from khop.errors import DGLError
from khop.loading.position import batch_layout
from khop.runtime.versions import versions
from khop.sampling.timed_seeds import TimedSeeds, as_labels, as_times
from khop.structure import as_ids
from khop.structure.checked import as_count
from khop.structure.ids import uploaded


class SeedBatches(torch.utils.data.IterableDataset):
    """Batches of ``indices``: a tensor (N, ...), or a dict of ids (N,) by type, or ``TimedSeeds``.

    With several ranks each gets equally many ids: the last few are dropped with ``drop_last``,
    and otherwise the first few repeat. Tensors keep their dtype; other ids get ``idtype``.

    The ids are kept on the host, where a batch is cut and measured without a wait for ``device``.
    """

    def __init__(
        self,
        indices: Any,
        idtype: torch.dtype,
        device: torch.device,
        batch_size: int,
        drop_last: bool,
        rank: int = 0,
        num_ranks: int = 1,
    ) -> None:
        self.batch_size = as_count(batch_size, "batch_size")
        if not self.batch_size:
            raise DGLError('"batch_size" must be positive, not 0.')
        self.drop_last, self.rank, self.num_ranks = drop_last, rank, num_ranks
        self.device = device
        self._beside: list[Any] | None = None
        timed, indices = (
            (indices, indices.ids) if isinstance(indices, TimedSeeds) else (None, indices)
        )
        self._types = list(indices) if isinstance(indices, Mapping) else None
        if self._types is None:
            self._given = _as_tensor(indices, idtype)
            self._seen, self._ids = versions([self._given]), self._given.cpu()
            parts = [self._ids]
        else:
            parts = [_as_tensor(indices[kind], idtype).cpu() for kind in self._types]
            filled = [part for part in parts if len(part)]
            self._ids = torch.cat(filled) if filled else torch.empty(0, dtype=torch.int64)
            self._stops = np.cumsum([len(part) for part in parts])
        if timed is not None:
            self._beside = [self._columns(timed.times, as_times, "times", parts)]
            if timed.labels is not None:
                self._beside.append(self._columns(timed.labels, as_labels, "labels", parts))
        self.total = len(self._ids)
        self._share = _pieces(self.total, num_ranks, drop_last)

    def _columns(
        self, given: Any, convert: Callable[[Any], Tensor], name: str, ids: list[Tensor]
    ) -> list[Tensor]:
        """Return the times or labels (N, ...) that go with each type's ``ids`` (N,)."""
        typed = by_type(given)
        if set(typed) != set(kinds := [None] if self._types is None else self._types):
            raise DGLError(f'"{name}" must be given for the types of "ids", not {list(typed)}.')
        columns = [convert(typed[kind]) for kind in kinds]
        for own, rows in zip(ids, columns, strict=True):
            if len(rows) != len(own):
                raise DGLError(f'"{name}" needs a row for each of {len(own)} ids, not {len(rows)}.')
        return columns

    def layout(self, shuffle: bool) -> dict[str, int]:
        """Return the settings on which it depends which ids a batch has."""
        return batch_layout(self.total, self.batch_size, shuffle, self.drop_last)

    def __len__(self) -> int:
        return _pieces(self._share, self.batch_size, self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        return self.batches(None)

    def batches(self, shuffle_key: int | None, first: int = 0) -> Iterator[Any]:
        """Yield this rank's batches from number ``first`` on. Ranks must agree on the key."""
        if self._types is None and self._seen != (now := versions([self._given])):
            self._seen, self._ids = now, self._given.cpu()
        order = None
        if shuffle_key is not None:
            order = np.random.default_rng(shuffle_key).permutation(self.total)
        offset = self.rank * self._share
        for start in range(first * self.batch_size, len(self) * self.batch_size, self.batch_size):
            stop = min(start + self.batch_size, self._share)
            places = np.arange(offset + start, offset + stop) % self.total
            yield self._take(places if order is None else order[places])

    def _take(self, places: np.ndarray) -> Any:
        if self._types is None:
            fields: list[Any] = [uploaded(_rows(self._ids, places), self.device)]
            fields += [_rows(columns[0], places) for columns in self._beside or ()]
        else:
            fields = [{} for _ in range(1 + len(self._beside or ()))]
            type_ids = np.searchsorted(self._stops, places, side="right")
            for type_id in np.unique(type_ids):
                kind, own = self._types[type_id], places[type_ids == type_id]
                fields[0][kind] = uploaded(_rows(self._ids, own), self.device)
                for field, columns in zip(fields[1:], self._beside or (), strict=True):
                    start = self._stops[type_id] - len(columns[type_id])
                    field[kind] = _rows(columns[type_id], own - start)
        return fields[0] if self._beside is None else TimedSeeds(*fields)


def _rows(table: Tensor, places: np.ndarray) -> Any:
    # A blocking copy to a GPU would wait for the training step that is under way.
    return table[torch.from_numpy(places).to(table.device, non_blocking=True)]


def _pieces(total: int, size: int, drop_last: bool) -> int:
    return total // size if drop_last else -(-total // size)


def is_id_set(indices: Any) -> bool:
    """Say whether ``indices`` holds ids, rather than yielding batches of its own."""
    return isinstance(indices, Tensor | np.ndarray | Mapping | Sequence | Set)


def _as_tensor(ids: Any, idtype: torch.dtype) -> Tensor:
    if isinstance(ids, Tensor):
        if ids.dtype == torch.bool:
            raise DGLError('"indices" must hold ids, not a mask; see torch.nonzero.')
        return torch.atleast_1d(ids)
    # A user's sampler may take more than one number for each item, such as pairs of nodes.
    if isinstance(ids, list | tuple | np.ndarray) and len(ids) and np.ndim(ids[0]):
        return torch.tensor(np.asarray(ids))
    return as_ids(ids, "indices", None, idtype)
