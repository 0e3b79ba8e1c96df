"""Images as graphs of their superpixels (Dwivedi et al., 2020)."""

from pathlib import Path

import numpy as np
import torch

from khop.core import DGLGraph
from khop.data.builtin import (
    Indexable,
    LabelledGraphs,
    as_tensor,
    one_of,
)
from khop.data.dataset import Transform
from khop.data.edge_lists import graph_of
from khop.data.sources import Source, dropbox
from khop.io import load_pickle
from khop.io.files import PathLike

_IMAGES = {"MNIST": ("mnist_75sp", 28), "CIFAR10": ("cifar10_150sp", 32)}
_NEIGHBOURS = 8


class SuperPixelDataset(Indexable, LabelledGraphs):
    """Pairs of a graph and its class (). Each node has an edge to 8 of the 9 most like it.

    A node's "feat" (N, C + 2) is its mean colour and its place. An edge's (E, 1) is the likeness.

    Args:
        name: "MNIST" or "CIFAR10".
        split: "train" or "test".
        use_feature: Judge likeness by colour as well as by place.
    """

    _kept = ("labels",)

    def __init__(
        self,
        raw_dir: PathLike | None = None,
        name: str = "MNIST",
        split: str = "train",
        use_feature: bool = False,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        stem, self.img_size = _IMAGES[one_of(name, _IMAGES, "name")]
        self.split, self.use_feature = one_of(split, ("train", "test"), "split"), use_feature
        address = dropbox("y2qwa77a0fxem47", "superpixels.zip")
        source = Source(address, f"superpixels/{stem}_{split}.pkl", "superpixels.zip")
        options = name, split, use_feature
        super().__init__(source, "Superpixel", options, raw_dir, force_reload, verbose, transform)

    def _read(self, folder: Path) -> list[DGLGraph]:
        labels, images = load_pickle(self._proof)
        self.labels = as_tensor(labels)
        return [self._graph_of(*image[:2]) for image, _ in zip(images, labels, strict=True)]

    def _graph_of(self, colours: np.ndarray, places: np.ndarray) -> DGLGraph:
        places = places.reshape(-1, 2) / self.img_size
        colours = colours.reshape(len(places), -1)
        one_way = np.exp(-_remoteness(places) - (_remoteness(colours) if self.use_feature else 0))
        likeness = (one_way + one_way.T) / 2
        np.fill_diagonal(likeness, 0)
        pairs = _neighbours(likeness)
        g = graph_of(pairs, len(places))
        g.ndata["feat"] = as_tensor(np.hstack([colours, places]), torch.float32)
        g.edata["feat"] = as_tensor(likeness[pairs[:, :1], pairs[:, 1:]], torch.float32)
        return g


def _remoteness(points: np.ndarray) -> np.ndarray:
    """Return squared distances (N, N), each row's in units of its mean to its nearest points."""
    from scipy.spatial.distance import cdist

    distances, unit = cdist(points, points), 1.0
    if len(points) >= _NEIGHBOURS:
        unit = np.sort(distances)[:, : _NEIGHBOURS + 1].sum(1, keepdims=True) / _NEIGHBOURS
    return np.square(distances / (unit + 1e-8))


def _neighbours(likeness: np.ndarray) -> np.ndarray:
    """Return the edges (E, 2). A small graph is complete, and a single node has a loop."""
    count = len(likeness)
    if count <= _NEIGHBOURS + 1:
        return np.argwhere(~np.eye(count, dtype=bool) | (count == 1))
    # The benchmark's graphs lack whichever of the nine NumPy happens to put last.
    others = np.argpartition(likeness, -_NEIGHBOURS - 2)[:, -_NEIGHBOURS - 1 : -1]
    pairs = np.stack([np.arange(count).repeat(_NEIGHBOURS), others.ravel()], 1)
    return pairs[pairs[:, 0] != pairs[:, 1]]


class MNISTSuperPixelDataset(SuperPixelDataset):
    """Handwritten digits, with one colour. See ``SuperPixelDataset``."""

    def __init__(
        self,
        raw_dir: PathLike | None = None,
        split: str = "train",
        use_feature: bool = False,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        super().__init__(raw_dir, "MNIST", split, use_feature, force_reload, verbose, transform)


class CIFAR10SuperPixelDataset(SuperPixelDataset):
    """Small photographs, with three colours. See ``SuperPixelDataset``."""

    def __init__(
        self,
        raw_dir: PathLike | None = None,
        split: str = "train",
        use_feature: bool = False,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        super().__init__(raw_dir, "CIFAR10", split, use_feature, force_reload, verbose, transform)
