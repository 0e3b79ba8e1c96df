"""The collections of Dwivedi et al. (2020), which come as files of graphs."""

from pathlib import Path

from khop.core import DGLGraph
from khop.data.builtin import (
    LabelledGraphs,
    Uncached,
    one_of,
    with_name,
)
from khop.data.dataset import Transform
from khop.io import load_graphs
from khop.io.files import PathLike


class _GraphFiles(Uncached):
    """A file for each of the modes "train", "valid" and "test"."""

    _stem: str

    def __init__(
        self,
        name: str,
        mode: str = "train",
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        self.mode = one_of(mode, ("train", "valid", "test"), "mode")
        super().__init__(name, name, mode, raw_dir, force_reload, verbose, transform)

    def _read(self, folder: Path) -> list[DGLGraph]:
        graphs, self._labels = load_graphs(folder / f"{self._stem}_{self.mode}.bin")
        return graphs

    @property
    def _graphs(self) -> list[DGLGraph]:
        """Programs reach for DGL's private name."""
        return self.graphs


class ZINCDataset(_GraphFiles, LabelledGraphs):
    """Pairs of a molecule and its constrained solubility. "feat" holds atom and bond types.

    Args:
        mode: "train" (10,000 molecules), "valid" (1,000) or "test" (1,000).
    """

    __init__ = with_name(_GraphFiles.__init__, "zinc")
    _stem = "ZincDGL"
    num_atom_types, num_bond_types = 28, 4

    def _take_in(self, folder: Path) -> None:
        super()._take_in(folder)
        self.labels = self._labels["g_label"]


class PATTERNDataset(_GraphFiles):
    """Block-model graphs with "feat" (N,), in which "label" (N,) marks a planted pattern.

    Args:
        mode: "train", "valid" or "test".
    """

    __init__ = with_name(_GraphFiles.__init__, "pattern")
    _stem = "SBM_PATTERN"
    num_classes = 2


class CLUSTERDataset(_GraphFiles):
    """Block-model graphs with each node's cluster in "label" (N,), and hints in "feat" (N,).

    Args:
        mode: "train", "valid" or "test".
    """

    __init__ = with_name(_GraphFiles.__init__, "cluster")
    _stem = "CLUSTER"
    num_classes = 6
