"""The loaders and collators that DGL had before version 1.0."""

import abc
import bisect
import collections
import operator
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from dgl._legacy.pairs import SeedRelationsSampler
from khop.core import DGLGraph
from khop.dataloading import DataLoader, as_edge_prediction_sampler
from khop.errors import DGLError, DGLWarning
from khop.structure import as_ids

_OLD_NAMES = {"g": "graph", "nids": "indices", "eids": "indices", "block_sampler": "graph_sampler"}
_POSITIONAL = ("graph", "indices", "graph_sampler", "device")
_EXCLUSION = ("exclude", "reverse_eids", "reverse_etypes")


class NodeDataLoader(DataLoader):
    """``DataLoader`` under its old name and with its old argument names."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **_renamed(kwargs))


class EdgeDataLoader(DataLoader):
    """A ``DataLoader`` around ``as_edge_prediction_sampler``; ``g_sampling`` supplies blocks."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = {**dict(zip(_POSITIONAL, args, strict=False)), **_renamed(kwargs)}
        exclusion = tuple(given.pop(name, None) for name in _EXCLUSION)
        elsewhere, negatives = given.pop("g_sampling", None), given.pop("negative_sampler", None)
        sampler = _edge_sampler(given.pop("graph_sampler", None), elsewhere, exclusion, negatives)
        if len(args) > len(_POSITIONAL):
            raise DGLError(f"Give EdgeDataLoader's arguments after {_POSITIONAL} by name.")
        super().__init__(graph_sampler=sampler, **given)


def _renamed(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {_OLD_NAMES.get(name, name): value for name, value in kwargs.items()}


class _Elsewhere:
    """Samples from another graph than the one that holds the seed edges."""

    def __init__(self, sampler: Any, graph: Any) -> None:
        self.sampler, self.graph = sampler, graph

    def sample(self, g: Any, seed_nodes: Any, exclude_eids: Any = None) -> Any:
        return self.sampler.sample(self.graph, seed_nodes)


def _edge_sampler(
    sampler: Any,
    g_sampling: Any,
    exclusion: tuple[Any, ...],
    negatives: Any,
    kind: Any = as_edge_prediction_sampler,
) -> Any:
    if g_sampling is None:
        return kind(sampler, *exclusion, negatives)
    if exclusion[0] is not None:
        warnings.warn(
            '"exclude" does not apply to "g_sampling", whose edge ids differ.', DGLWarning, 3
        )
    return kind(_Elsewhere(sampler, g_sampling), negative_sampler=negatives)


class Collator(abc.ABC):
    """A data set and its ``collate_fn``, for PyTorch's own loader."""

    @property
    @abc.abstractmethod
    def dataset(self) -> Any:
        """The items: ids, or (type, id) pairs."""

    @abc.abstractmethod
    def collate(self, items: Sequence[Any]) -> Any:
        """Return the mini-batch of some items."""


class _Typed(torch.utils.data.ConcatDataset):
    def __init__(self, ids: Mapping[Any, Any]) -> None:
        super().__init__(list(ids.values()) or [[]])  # type: ignore[list-item]
        self._types = list(ids)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        value = super().__getitem__(index)
        return self._types[bisect.bisect_right(self.cumulative_sizes, index % len(self))], value


class NodeCollator(Collator):
    """Collates node ids into what ``graph_sampler`` makes of them."""

    def __init__(self, g: Any, nids: Any, graph_sampler: Any) -> None:
        self.g, self.graph_sampler, self._seeds = g, graph_sampler, nids
        self._dataset = _Typed(nids) if isinstance(nids, Mapping) else nids

    @property
    def nids(self) -> Any:
        """The ids (N,), or the dict of them."""
        return self._seeds

    @property
    def dataset(self) -> Any:
        """The items: ids, or (type, id) pairs."""
        return self._dataset

    def collate(self, items: Sequence[Any]) -> Any:
        """Return the mini-batch of some items."""
        if not (len(items) and isinstance(items[0], tuple)):
            return self.graph_sampler.sample(self.g, self._ids(items))
        groups = collections.defaultdict(list)
        for kind, item in items:
            groups[kind].append(item)
        return self.graph_sampler.sample(self.g, {k: self._ids(ids) for k, ids in groups.items()})

    def _ids(self, items: Sequence[Any]) -> torch.Tensor:
        return as_ids(
            [operator.index(item) for item in items], "items", None, self.g.idtype, self.g.device
        )


class EdgeCollator(NodeCollator):
    """Collates edge ids; the arguments are those of ``EdgeDataLoader``."""

    def __init__(
        self,
        g: Any,
        eids: Any,
        graph_sampler: Any,
        g_sampling: Any = None,
        exclude: Any = None,
        reverse_eids: Any = None,
        reverse_etypes: Any = None,
        negative_sampler: Any = None,
    ) -> None:
        exclusion = (exclude, reverse_eids, reverse_etypes)
        kind = as_edge_prediction_sampler if isinstance(g, DGLGraph) else SeedRelationsSampler
        sampler = _edge_sampler(graph_sampler, g_sampling, exclusion, negative_sampler, kind)
        super().__init__(g, eids, sampler)
        self.eids, self.negative_sampler = eids, negative_sampler
