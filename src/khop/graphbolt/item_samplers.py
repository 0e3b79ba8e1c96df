"""The start of a pipeline: cut an item set into batches."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterDataPipe

from khop import rng
from khop.collectives import has_group, own_rank, world_size
from khop.errors import DGLError
from khop.graphbolt.errors import GBWarning
from khop.graphbolt.items import HeteroItemSet
from khop.graphbolt.minibatch import MiniBatch
from khop.graphbolt.seeds import labels_and_indexes
from khop.sampling.arguments import as_integer
from khop.structure.checked import as_count

# What data sets that were written for earlier versions call their seeds.
_OLD_NAMES = {"seed_nodes": "seeds", "node_pairs": "seeds"}
_NEGATIVE_ENDS = ("negative_srcs", "negative_dsts")


def minibatcher_default(batch: Any, names: Sequence[str] | None) -> Any:
    """Return a ``MiniBatch`` whose fields ``names`` are the columns (B, ...) of ``batch``."""
    if names is None:
        message = (
            "Failed to map item list to `MiniBatch` as the names of items are not provided. "
            "Please provide a customized `MiniBatcher`. The item list is returned as is."
        )
        warnings.warn(message, GBWarning, stacklevel=2)
        return batch
    columns = [batch] if len(names) == 1 else _by_column(batch)
    fields = {_OLD_NAMES.get(name, name): rows for name, rows in zip(names, columns, strict=True)}
    if "node_pairs" in names and any(name in fields for name in _NEGATIVE_ENDS):
        parts = (fields["seeds"], *(fields.pop(name, None) for name in _NEGATIVE_ENDS))
        fields["seeds"], fields["labels"], fields["indexes"] = _by_column(_with_negatives(*parts))
    minibatch = MiniBatch()
    for name, rows in fields.items():
        if not hasattr(minibatch, name) and name != "timestamp":
            message = (
                f"Unknown item name {name!r} is detected and added into `MiniBatch`. "
                "You probably need to provide a customized `MiniBatcher`."
            )
            warnings.warn(message, GBWarning, stacklevel=2)
        setattr(minibatch, str(name), rows)
    return minibatch


def _by_column(batch: Any) -> Sequence[Any]:
    if not isinstance(batch, Mapping):
        return batch
    return [dict(zip(batch, rows, strict=True)) for rows in zip(*batch.values(), strict=True)]


def _with_negatives(pairs: Any, sources: Any, targets: Any) -> Any:
    if isinstance(pairs, Mapping):
        return {
            key: _with_negatives(own, sources and sources[key], targets and targets[key])
            for key, own in pairs.items()
        }
    ends = [
        pairs[:, side, None] if given is None else given.reshape(len(pairs), -1).to(pairs.dtype)
        for side, given in enumerate((sources, targets))
    ]
    negatives = torch.stack(torch.broadcast_tensors(*ends), dim=2)
    seeds = torch.cat([pairs, negatives.flatten(0, 1)])
    return seeds, *labels_and_indexes(len(pairs), negatives.shape[1], pairs.device)


class ItemSampler(IterDataPipe):
    """Yield an item set in batches. Further stages chain onto it as methods.

    Args:
        minibatcher: Makes a batch of the items (B, ...) and the item set's names.
        drop_last: Drop a short last batch.
        shuffle: Take the items in a new random order in each pass.
        seed: The seed of those orders. By default it comes from khop's generator.

    Example:
        >>> gb = khop.graphbolt
        >>> [batch.seeds for batch in gb.ItemSampler(gb.ItemSet(5, "seeds"), 2)]
        [tensor([0, 1]), tensor([2, 3]), tensor([4])]
    """

    def __init__(
        self,
        item_set: Any,
        batch_size: int,
        minibatcher: Callable[[Any, Any], Any] = minibatcher_default,
        drop_last: bool = False,
        shuffle: bool = False,
        seed: int | None = None,
    ) -> None:
        self._batch_size = as_count(batch_size, "batch_size")
        if not self._batch_size:
            raise DGLError('"batch_size" must be positive, not 0.')
        self._item_set, self._minibatcher = item_set, minibatcher
        self._drop_last, self._shuffle, self._epoch = drop_last, shuffle, 0
        self._seed = rng.next_key() if seed is None else as_integer(seed, "seed")

    def _share(self) -> range:
        """Return the places, in the pass's order, of the items that this process yields."""
        return self._whole_batches(range(len(self._item_set)))

    def _whole_batches(self, share: range) -> range:
        return share[: len(share) - len(share) % self._batch_size] if self._drop_last else share

    def _empty_batch(self) -> Any:
        """Return what a cooperating rank takes part with when its own items have run out."""
        items, nothing = self._item_set, torch.arange(0)
        if isinstance(items, HeteroItemSet):
            empty = {key: own[nothing] for key, own in items._itemsets.items()}
            return self._minibatcher(empty, items.names)
        return self._minibatcher(items[nothing], items.names)

    def __len__(self) -> int:
        return len(self._share()[:: self._batch_size])

    def __iter__(self) -> Iterator[Any]:
        yield from self._batches(0)

    def _batches(self, first: int) -> Iterator[Any]:
        """Yield the next pass, from its batch number ``first`` on."""
        share, key = self._share(), rng.derive_key(0, self._seed, self._epoch)
        self._epoch += 1
        order: Tensor | None = None
        if self._shuffle:
            order = torch.from_numpy(np.random.default_rng(key).permutation(len(self._item_set)))
        for start in share[:: self._batch_size][first:]:
            places = torch.arange(start, min(start + self._batch_size, share.stop))
            items = self._item_set[places if order is None else order[places]]
            yield self._minibatcher(items, self._item_set.names)


class DistributedItemSampler(ItemSampler):
    """Give each rank of ``torch.distributed`` its own batches. All ranks must construct it.

    Whole batches are shared out evenly, and the first ranks get those that remain. All ranks
    shuffle with the seed of rank 0.

    Args:
        drop_uneven_inputs: Give every rank as many batches as the one that has fewest.
    """

    def __init__(
        self,
        item_set: Any,
        batch_size: int,
        minibatcher: Callable[[Any, Any], Any] = minibatcher_default,
        drop_last: bool = False,
        shuffle: bool = False,
        drop_uneven_inputs: bool = False,
        seed: int | None = None,
    ) -> None:
        super().__init__(item_set, batch_size, minibatcher, drop_last, shuffle, seed)
        if not has_group():
            raise DGLError("DistributedItemSampler needs torch.distributed.init_process_group().")
        self._drop_uneven_inputs = drop_uneven_inputs
        self._rank, self._world_size = own_rank(), world_size()
        device = "cuda" if torch.distributed.get_backend() == "nccl" else "cpu"
        shared = torch.tensor([self._seed], device=device)
        torch.distributed.broadcast(shared, src=0)
        self._seed = int(shared)

    def _share(self) -> range:
        size, last = self._batch_size, self._world_size - 1
        rounds, rest = divmod(len(self._item_set), size * self._world_size)

        def share_of(rank: int) -> range:
            start, stop = (rounds * size * at + min(size * at, rest) for at in (rank, rank + 1))
            return self._whole_batches(range(start, stop))

        own = share_of(self._rank)
        return own[: size * len(share_of(last)[::size])] if self._drop_uneven_inputs else own
