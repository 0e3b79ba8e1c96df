"""What khop's own data sets share: a source, a list of graphs and a cache."""

import functools
import operator
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import torch

from khop.core import DGLGraph
from khop.data.cache import Cache
from khop.data.dataset import DGLBuiltinDataset, Transform, short_hash
from khop.data.sources import SOURCES, Source
from khop.data.splits import Subset
from khop.errors import DGLError
from khop.io.files import PathLike
from khop.transforms import reorder_graph


class GraphList(DGLBuiltinDataset):
    """Graphs that ``_read`` builds. They are cached, with the attributes that ``_kept`` names."""

    graphs: list[DGLGraph]
    _kept: tuple[str, ...] = ()

    def __init__(
        self,
        source: str | Source | None,
        name: str,
        options: Any,
        raw_dir: PathLike | None,
        force_reload: bool,
        verbose: bool,
        transform: Transform,
    ) -> None:
        self._source = SOURCES[source] if isinstance(source, str) else source
        url = self._source.url(name) if self._source else None
        folder = None if raw_dir is None else os.path.expanduser(raw_dir)
        super().__init__(name, url, folder, options, force_reload, verbose, transform)
        if verbose:
            print(f"{name}: {self._summary()}")

    def _summary(self) -> str:
        nodes = sum(g.num_nodes() for g in self.graphs)
        edges = sum(g.num_edges() for g in self.graphs)
        return f"{len(self.graphs):,} graph(s), {nodes:,} nodes, {edges:,} edges"

    @property
    def raw_path(self) -> str:
        """The folder of the raw files. Older versions of DGL left the URL's hash off its name."""
        folders = super().raw_path, os.path.join(self.raw_dir, self.name)
        filled = (path for path in folders if self._source and self._source.is_in(path, self.name))
        return next(filled, folders[0])

    @property
    def save_path(self) -> str:
        """The folder of the cache. A new one would make DGL believe that it had the raw files."""
        return self.raw_path

    @property
    def _proof(self) -> Path:
        """The raw file by which the source is known, which for many is the only one."""
        assert self._source
        return self._source.proof_in(self.raw_path, self.name)

    def _read(self, folder: Path) -> list[DGLGraph]:
        raise NotImplementedError

    def _take_in(self, folder: Path) -> None:
        self.graphs = self._read(folder)

    def _download(self) -> None:
        if self._source and not self._source.is_in(self.raw_path, self.name):
            self.download()

    def download(self) -> None:
        """Fill ``raw_path``."""
        if self._source and self.url:
            self._source.fetch(self.url, Path(self.raw_path), self.name)

    def process(self) -> None:
        """Read the raw files."""
        try:
            self._take_in(Path(self.raw_path))
        except Exception as error:  # NumPy, SciPy and rdflib fail on damaged files in many ways.
            if not self._source or isinstance(error, ImportError | MemoryError):
                raise
            folder = self.raw_dir if self._source.loose else self.raw_path
            raise DGLError(
                f"Cannot read {self.name} from {folder}: {type(error).__name__}: {error}\n"
                f"That folder must hold the files of {str(self.url).strip()}."
            ) from error

    def _cache_key(self) -> Any:
        # A subclass may process the same files in another way.
        return self.name, self.process.__qualname__, self._read.__qualname__, self._hash_key

    @property
    def _cache(self) -> Cache:
        return Cache(self.save_path, short_hash(self._cache_key()))

    def has_cache(self) -> bool:
        """Say whether this data set was saved with the same options."""
        return self._cache.exists()

    def save(self) -> None:
        """Write the cache, unless the folder cannot be written."""
        self._cache.write(self.graphs, {name: getattr(self, name) for name in self._kept})

    def load(self) -> None:
        """Read the cache."""
        self.graphs, facts = self._cache.read()
        for name in self._kept:
            setattr(self, name, facts[name])

    def __getitem__(self, idx: Any) -> Any:
        g = self.graphs[idx]
        return g if self._transform is None else self._transform(g)

    def __len__(self) -> int:
        return len(self.graphs)


class OneGraph(GraphList):
    """A data set of a single graph."""

    @property
    def graph(self) -> DGLGraph:
        """The graph, without the transform."""
        return self.graphs[0]

    @graph.setter
    def graph(self, g: DGLGraph) -> None:
        self.graphs = [g]

    # Programs reach for DGL's private names.
    _g = _graph = _hg = graph


class LabelledGraphs(GraphList):
    """A data set whose items are (graph, label)."""

    labels: torch.Tensor

    def __getitem__(self, idx: Any) -> Any:
        return super().__getitem__(idx), self.labels[idx]


class Uncached(GraphList):
    """A data set whose raw files are as quick to read as a cache would be."""

    def has_cache(self) -> bool:
        """Return ``False``."""
        return False

    def save(self) -> None:
        """Keep nothing."""


class GraphsOnDemand(Uncached):
    """A data set that keeps arrays, which ``_take_in`` reads, and builds each graph when asked."""

    def _graph_at(self, index: int) -> DGLGraph:
        raise NotImplementedError

    def _summary(self) -> str:
        return f"{len(self):,} graph(s)"

    def __getitem__(self, idx: Any) -> Any:
        g = self._graph_at(range(len(self))[idx])
        return g if self._transform is None else self._transform(g)


class Indexable(GraphList):
    """A data set that also takes a tensor of indices (K,), and then gives a ``Subset``."""

    def __getitem__(self, idx: Any) -> Any:
        if isinstance(idx, torch.Tensor) and idx.ndim == 1:
            return Subset(self, idx.cpu())
        return super().__getitem__(idx)


def with_name(constructor: Any, name: str) -> Any:
    """Return a constructor whose first argument is fixed."""
    return functools.partialmethod(constructor, name)


def one_of(value: Any, choices: Collection[Any], name: str) -> Any:
    """Return ``value``, which must be among the choices."""
    if value not in choices:
        raise DGLError(f'"{name}" must be one of {", ".join(map(str, choices))}, not {value!r}.')
    return value


def at_least(lowest: int, **counts: int) -> None:
    """Refuse whole numbers that are too small."""
    for name, count in counts.items():
        if operator.index(count) < lowest:
            raise DGLError(f'"{name}" must be at least {lowest}, not {count}.')


def checked_matrix(matrix: Any) -> Any:
    """Return a SciPy matrix from a file. SciPy would follow a damaged one's indices anywhere."""
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return matrix


def as_tensor(values: Any, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Return a contiguous tensor of an array or a SciPy matrix."""
    dense = checked_matrix(values).toarray() if hasattr(values, "toarray") else values
    return torch.as_tensor(np.ascontiguousarray(dense), dtype=dtype)


def localized(g: DGLGraph) -> DGLGraph:
    """Return a graph renumbered so that neighbours have close ids."""
    return reorder_graph(g, "rcmk", "dst", store_ids=False)
