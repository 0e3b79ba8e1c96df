"""The older ways into ``dgl.data``."""

import argparse
import functools
import os
import warnings
from typing import Any

import numpy as np

from khop import DGLError, data
from khop.data.builtin import one_of
from khop.data.splits import MASKS
from khop.data.text_files import read_numbers


class LegacyPPIDataset(data.PPIDataset):
    """``PPIDataset`` whose items are (graph, features (N, 50), labels (N, 121))."""

    def __getitem__(self, idx: Any) -> Any:
        g = super().__getitem__(idx)
        return g, g.ndata["feat"], g.ndata["label"]


def _column(name: str, as_array: bool = True) -> property:
    def read(dataset: Any) -> Any:
        values = dataset.graphs[0].ndata[name]
        return values.numpy() if as_array else values

    return property(read)


class _Columns:
    """The attributes through which programs read a data set before it had items."""

    features, labels = _column("feat", as_array=False), _column("label")
    train_mask, val_mask, test_mask = map(_column, MASKS)


class _Citations(_Columns, data.CitationGraphDataset):
    @functools.cached_property
    def graph(self) -> Any:
        import networkx as nx

        return nx.DiGraph(self.graphs[0].to_networkx())


class RedditDataset(_Columns, data.RedditDataset):
    """``khop.data.RedditDataset``, with ``features``, ``labels`` and masks as attributes."""

    num_labels = data.RedditDataset.num_classes


load_cora, load_citeseer, load_pubmed = (
    functools.partial(_Citations, name) for name in ("cora", "citeseer", "pubmed")
)


def _chosen(name: Any, argument: str, choices: dict[str, Any]) -> Any:
    return choices[one_of(name, choices, argument)]()


def amazon_co_buy(name: str) -> Any:
    """Return the data set "computers" or "photo"."""
    choices = {"computers": data.AmazonCoBuyComputerDataset, "photo": data.AmazonCoBuyPhotoDataset}
    return _chosen(name, "name", choices)


def coauthor(name: str) -> Any:
    """Return the data set "cs" or "physics"."""
    choices = {"cs": data.CoauthorCSDataset, "physics": data.CoauthorPhysicsDataset}
    return _chosen(name, "name", choices)


def load_knowledge_graph(dataset: str) -> Any:
    """Return the data set "wn18", "FB15k" or "FB15k-237"."""
    choices = {"wn18": data.WN18Dataset, "FB15k": data.FB15kDataset}
    return _chosen(dataset, "dataset", {**choices, "FB15k-237": data.FB15k237Dataset})


def register_data_args(parser: argparse.ArgumentParser) -> None:
    """Add the option ``--dataset``, which ``load_data`` reads."""
    parser.add_argument("--dataset", help="cora, citeseer, pubmed, reddit or reddit-self-loop")


def load_data(args: Any) -> Any:
    """Return the data set that ``args.dataset`` names, with ``features``, ``labels`` and masks."""
    name = str(args.dataset)
    if name.startswith("reddit"):
        return RedditDataset("self-loop" in name)
    if name not in ("cora", "citeseer", "pubmed"):
        raise DGLError(f'"dataset" must be cora, citeseer, pubmed or reddit, not {name!r}.')
    return _Citations(name)


def makedirs(path: str) -> None:
    """Make a folder and its parents, if they are missing."""
    os.makedirs(os.path.expanduser(path), exist_ok=True)


def loadtxt(path: str, delimiter: str, dtype: Any = None) -> np.ndarray:
    """Return a table of numbers (rows, columns): by default int64 if all are whole."""
    if dtype is None:
        return read_numbers(path, delimiter)
    return np.loadtxt(path, dtype, delimiter=delimiter, ndmin=2)


def deprecate(old: str, new: str) -> None:
    """Warn that a name has a successor."""
    warnings.warn(f"{old} is deprecated; use {new}.", stacklevel=2)
