"""Small molecules with properties from quantum chemistry."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from khop.core import DGLGraph
from khop.data.builtin import (
    GraphsOnDemand,
    LabelledGraphs,
    as_tensor,
    one_of,
)
from khop.data.dataset import Transform
from khop.data.edge_lists import graph_of
from khop.errors import DGLError
from khop.io.files import PathLike


class QM7bDataset(LabelledGraphs):
    """Pairs of a molecule and 14 properties (14,), from Montavon et al. (2013).

    Each entry of the Coulomb matrix that is not 0 is an edge, with its value in "h" (E, 1).
    """

    _kept = ("labels",)
    num_tasks = num_labels = num_classes = 14

    def __init__(
        self,
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        super().__init__("qm7b", "qm7b", (), raw_dir, force_reload, verbose, transform)

    @property
    def label(self) -> torch.Tensor:
        """The properties (G, 14) of all molecules."""
        return self.labels

    def _read(self, folder: Path) -> list[DGLGraph]:
        import scipy.io

        arrays, graphs = scipy.io.loadmat(self._proof), []
        self.labels = as_tensor(arrays["T"], torch.float32)
        for matrix, _ in zip(arrays["X"], self.labels, strict=True):
            graphs.append(graph_of(np.argwhere(matrix)))
            graphs[-1].edata["h"] = as_tensor(matrix[matrix != 0][:, None], torch.float32)
        return graphs


class QM9Dataset(GraphsOnDemand):
    """Pairs of a molecule and some of its properties (K,), from Ramakrishnan et al. (2014).

    Atoms have their places in "R" (N, 3) and their atomic numbers in "Z" (N,). As in DGL, ids
    are int32.

    Args:
        label_keys: K of "mu", "alpha", "homo", "lumo", "gap", "r2", "zpve", "U0", "U", "H", "G"
            and "Cv".
        cutoff: Atoms at most this many ångströms apart are joined, both ways.
    """

    def __init__(
        self,
        label_keys: Sequence[str],
        cutoff: float = 5.0,
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        self.label_keys, self.cutoff = label_keys, cutoff
        super().__init__("qm9", "qm9", (), raw_dir, force_reload, verbose, transform)

    @property
    def num_tasks(self) -> int:
        """K."""
        return self.label.shape[1]

    num_labels = num_classes = num_tasks

    def _take_in(self, folder: Path) -> None:
        with np.load(self._proof) as arrays:
            self.N, self.R, self.Z = arrays["N"], arrays["R"], arrays["Z"]
            keys = [one_of(key, arrays.files, "label_keys") for key in self.label_keys]
            self.label = np.stack([arrays[key] for key in keys], 1)
        self.N_cumsum = _starts(self.N, len(self.label), self.R, self.Z)

    def _graph_at(self, index: int) -> DGLGraph:
        atoms = slice(*self.N_cumsum[index : index + 2])
        places = self.R[atoms]
        near = np.linalg.norm(places[:, None] - places, axis=2) <= self.cutoff
        np.fill_diagonal(near, False)
        g = graph_of(np.argwhere(near), len(places)).int()
        g.ndata.update(R=_floats(places), Z=torch.tensor(self.Z[atoms], dtype=torch.int64))
        return g

    def __getitem__(self, idx: Any) -> Any:
        return super().__getitem__(idx), _floats(self.label[int(idx)])

    def __len__(self) -> int:
        return len(self.label)


class QM9EdgeDataset(GraphsOnDemand):
    """Pairs of a molecule of QM9, with its bonds as edges, and its properties (K,).

    Atoms have "pos" (N, 3) and "attr" (N, 11), and bonds "edge_attr" (E, 4).

    Args:
        label_keys: K of the names in ``keys``. By default all, and then as (1, 19), as in DGL.
    """

    keys = (
        *("mu", "alpha", "homo", "lumo", "gap", "r2", "zpve", "U0", "U", "H", "G", "Cv"),
        *("U0_atom", "U_atom", "H_atom", "G_atom", "A", "B", "C"),
    )

    def __init__(
        self,
        label_keys: Sequence[str] | None = None,
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = True,
        transform: Transform = None,
    ) -> None:
        names = self.keys if label_keys is None else label_keys
        columns = [self.keys.index(one_of(key, self.keys, "label_keys")) for key in names]
        self.label_keys = None if label_keys is None else columns
        self.num_tasks = self.num_labels = len(columns)
        super().__init__("qm9_edge", "qm9Edge", (), raw_dir, force_reload, verbose, transform)

    def _take_in(self, folder: Path) -> None:
        with np.load(self._proof) as arrays:
            self.n_node, self.n_edge = arrays["n_node"], arrays["n_edge"]
            self.node_pos, self.node_attr = arrays["node_pos"], arrays["node_attr"]
            self.src, self.dst, self.edge_attr = arrays["src"], arrays["dst"], arrays["edge_attr"]
            self.targets = arrays["targets"]
        self.n_cumsum = _starts(self.n_node, len(self), self.node_pos, self.node_attr)
        self.ne_cumsum = _starts(self.n_edge, len(self), self.src, self.dst, self.edge_attr)

    def _graph_at(self, index: int) -> DGLGraph:
        atoms = slice(*self.n_cumsum[index : index + 2])
        bonds = slice(*self.ne_cumsum[index : index + 2])
        g = graph_of(np.stack([self.src[bonds], self.dst[bonds]], 1), self.n_node[index])
        g.ndata.update(pos=_floats(self.node_pos[atoms]), attr=_floats(self.node_attr[atoms]))
        g.edata["edge_attr"] = _floats(self.edge_attr[bonds])
        return g

    def __getitem__(self, idx: Any) -> Any:
        return super().__getitem__(idx), _floats(self.targets[int(idx)][self.label_keys])

    def __len__(self) -> int:
        return len(self.targets)


def _floats(values: np.ndarray) -> torch.Tensor:
    """Return a copy, since transforms may change an item in place."""
    return torch.from_numpy(values.astype(np.float32))


def _starts(sizes: np.ndarray, count: int, *tables: np.ndarray) -> np.ndarray:
    """Return where each of ``count`` molecules starts (count + 1,) in tables that they fill."""
    starts = np.append(0, np.cumsum(sizes, dtype=np.int64))
    if len(sizes) != count or sizes.min() < 0 or any(len(rows) != starts[-1] for rows in tables):
        raise DGLError(f"the sizes of its {count} molecules do not fit its arrays.")
    return starts
