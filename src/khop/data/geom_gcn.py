"""Web pages and actors in the text files of Geom-GCN (Pei et al., 2020)."""

from pathlib import Path

import numpy as np
import torch

from khop.core import DGLGraph
from khop.data.builtin import (
    OneGraph,
    as_tensor,
    with_name,
)
from khop.data.dataset import Transform
from khop.data.edge_lists import graph_of
from khop.data.splits import MASKS
from khop.data.text_files import read_rows
from khop.errors import DGLError
from khop.io.files import PathLike

_SPLITS = 10


class GeomGCNDataset(OneGraph):
    """A directed graph with "feat" (N, D), "label" (N,) and the three masks (N, 10).

    Args:
        name: "actor", "chameleon", "cornell", "squirrel", "texas" or "wisconsin".
    """

    _kept = ("num_classes",)

    def __init__(
        self,
        name: str,
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = True,
        transform: Transform = None,
    ) -> None:
        super().__init__("geom_gcn", name, (), raw_dir, force_reload, verbose, transform)

    def _read(self, folder: Path) -> list[DGLGraph]:
        rows = sorted(_body(folder / "out1_node_feature_label.txt", 3), key=lambda row: int(row[0]))
        if [int(row[0]) for row in rows] != list(range(len(rows))):
            raise DGLError(f"the nodes must be numbered from 0 to {len(rows) - 1}, each once.")
        # As in DGL, an edge runs from the second column to the first.
        g = graph_of(np.array(_body(folder / "out1_graph_edges.txt", 2), int)[:, ::-1], len(rows))
        g.ndata["feat"] = self._features([words for _, words, _ in rows])
        g.ndata["label"] = torch.tensor([int(label) for _, _, label in rows])
        splits = []
        for index in range(_SPLITS):
            with np.load(folder / f"{self.name}_split_0.6_0.2_{index}.npz") as masks:
                splits.append([masks[name] != 0 for name in MASKS])
        g.ndata.update(zip(MASKS, map(as_tensor, np.stack(splits, 2)), strict=True))
        self.num_classes = int(g.ndata["label"].max()) + 1
        return [g]

    def _features(self, cells: list[str]) -> torch.Tensor:
        if self.name != "actor":
            return as_tensor(np.loadtxt(cells, np.float32, comments=None, delimiter=",", ndmin=2))
        # Actor lists only the words that a page has.
        ones = [(row, int(word)) for row, cell in enumerate(cells) for word in cell.split(",")]
        pages, words = np.array(ones).T
        if words.min() < 0:
            raise DGLError(f"a page has the word {words.min()}.")
        features = torch.zeros(len(cells), words.max() + 1)
        features[pages, words] = 1
        return features


def _body(path: Path, width: int) -> list[list[str]]:
    rows = read_rows(path, width)
    return rows if rows[0][0].strip().isdigit() else rows[1:]


class ActorDataset(GeomGCNDataset):
    """Actors who appear on one Wikipedia page. See ``GeomGCNDataset``."""

    __init__ = with_name(GeomGCNDataset.__init__, "actor")


class ChameleonDataset(GeomGCNDataset):
    """Wikipedia pages on chameleons, by traffic. See ``GeomGCNDataset``."""

    __init__ = with_name(GeomGCNDataset.__init__, "chameleon")


class SquirrelDataset(GeomGCNDataset):
    """Wikipedia pages on squirrels, by traffic. See ``GeomGCNDataset``."""

    __init__ = with_name(GeomGCNDataset.__init__, "squirrel")


class CornellDataset(GeomGCNDataset):
    """Web pages of Cornell University. See ``GeomGCNDataset``."""

    __init__ = with_name(GeomGCNDataset.__init__, "cornell")


class TexasDataset(GeomGCNDataset):
    """Web pages of the University of Texas. See ``GeomGCNDataset``."""

    __init__ = with_name(GeomGCNDataset.__init__, "texas")


class WisconsinDataset(GeomGCNDataset):
    """Web pages of the University of Wisconsin. See ``GeomGCNDataset``."""

    __init__ = with_name(GeomGCNDataset.__init__, "wisconsin")
