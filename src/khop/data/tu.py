"""Graph collections in the text format of TU Dortmund (Morris et al., 2020)."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from khop.core import DGLGraph
from khop.data.builtin import LabelledGraphs, as_tensor
from khop.data.dataset import Transform
from khop.data.edge_lists import graph_of, member_graphs
from khop.data.text_files import read_numbers
from khop.io.files import PathLike


class _TUFiles(LabelledGraphs):
    _kept: tuple[str, ...] = ("labels", "num_labels", "max_num_node")
    num_labels: int | None

    def _table(self, part: str, needed: bool = False) -> Any:
        """Return a file's numbers (rows, columns), or ``None`` if it is optional and missing."""
        path = Path(self.raw_path, self.name, f"{self.name}_{part}.txt")
        return read_numbers(path, ",") if needed or path.exists() else None

    def _read(self, folder: Path) -> list[DGLGraph]:
        member = self._table("graph_indicator", needed=True)[:, 0]
        member, pairs = member - member.min(), self._table("A", needed=True)
        g = graph_of(pairs - min(pairs.min(), 1), len(member))
        if (classes := self._table("graph_labels")) is not None:
            self.labels = self._class_labels(classes.astype(np.int64))
            self.num_labels = int(self.labels.max()) + 1
        else:
            self.labels = as_tensor(self._table("graph_attributes", needed=True), torch.float64)
            self.num_labels = None
        self._add_features(g)
        graphs = member_graphs(g, member, len(self.labels))
        self.max_num_node = int(np.bincount(member).max())
        return graphs

    def _class_labels(self, classes: np.ndarray) -> torch.Tensor:
        raise NotImplementedError

    def _add_features(self, g: DGLGraph) -> None:
        raise NotImplementedError

    @property
    def graph_lists(self) -> list[DGLGraph]:
        """The graphs, without the transform."""
        return self.graphs

    @graph_lists.setter
    def graph_lists(self, graphs: list[DGLGraph]) -> None:
        self.graphs = graphs

    @property
    def graph_labels(self) -> torch.Tensor:
        """Each graph's label."""
        return self.labels

    @graph_labels.setter
    def graph_labels(self, labels: torch.Tensor) -> None:
        self.labels = labels

    @property
    def num_classes(self) -> int | None:
        """The number of classes, or ``None`` for regression."""
        return self.num_labels

    def statistics(self) -> tuple[int, int | None, int]:
        """Return the width of "feat", the number of classes and the most nodes in a graph."""
        return self.graphs[0].ndata["feat"].shape[1], self.num_labels, self.max_num_node


class TUDataset(_TUFiles):
    """Pairs of a graph and its label (1,), with classes numbered from 0.

    Where the collection has them, nodes have "node_labels" (N, 1) and "node_attr" (N, D), and
    edges have "edge_labels" (E, 1) and, under the name "node_labels", attributes (E, D).

    Args:
        name: A collection, such as "MUTAG", "PROTEINS" or "ENZYMES".
    """

    def __init__(
        self,
        name: str,
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        super().__init__("tu", name, (), raw_dir, force_reload, verbose, transform)

    def _class_labels(self, classes: np.ndarray) -> torch.Tensor:
        return as_tensor(classes).unique(return_inverse=True)[1]

    def _add_features(self, g: DGLGraph) -> None:
        for part, data, key in (
            ("node_labels", g.ndata, "node_labels"),
            ("node_attributes", g.ndata, "node_attr"),
            ("edge_labels", g.edata, "edge_labels"),
            ("edge_attributes", g.edata, "node_labels"),
        ):
            if (values := self._table(part)) is not None:
                data[key] = as_tensor(values - values.min() if "labels" in part else values)


class LegacyTUDataset(_TUFiles):
    """Pairs of a graph and its label (), counted from the lowest in the file.

    Nodes have float32 "feat" (N, D): their attributes, or else one-hot labels, or else ones.

    Args:
        use_pandas: A hint about speed, which changes nothing here.
        hidden_size: D, where the features are ones.
        max_allow_node: Leave out graphs with more nodes.
    """

    _kept = (*_TUFiles._kept, "data_mode")

    def __init__(
        self,
        name: str,
        use_pandas: bool = False,
        hidden_size: int = 10,
        max_allow_node: int | None = None,
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        self.hidden_size, self.max_allow_node = options = hidden_size, max_allow_node
        super().__init__("tu", name, options, raw_dir, force_reload, verbose, transform)

    def _read(self, folder: Path) -> list[DGLGraph]:
        graphs = super()._read(folder)
        self.max_num_node = self.max_allow_node or self.max_num_node
        small = [index for index, g in enumerate(graphs) if g.num_nodes() <= self.max_num_node]
        self.labels = self.labels[small].squeeze(1)
        return [graphs[index] for index in small]

    def _class_labels(self, classes: np.ndarray) -> torch.Tensor:
        return as_tensor(classes - classes.min())

    def _add_features(self, g: DGLGraph) -> None:
        if (values := self._table("node_attributes")) is not None:
            self.data_mode, features = "node_attr", as_tensor(values)
        elif (values := self._table("node_labels")) is not None:
            kinds = as_tensor(values[:, 0] - values[:, 0].min(), torch.int64)
            self.data_mode, features = "node_label", torch.nn.functional.one_hot(kinds)
        else:
            self.data_mode, features = "constant", torch.ones(g.num_nodes(), self.hidden_size)
        g.ndata["feat"] = features.float()
