"""Timed events between actors (Jin et al., 2020), as rows of subject, relation, object and time."""

from pathlib import Path

import numpy as np

from khop.core import DGLGraph
from khop.data.builtin import (
    GraphsOnDemand,
    as_tensor,
    one_of,
    with_name,
)
from khop.data.dataset import Transform
from khop.data.edge_lists import graph_of
from khop.data.text_files import read_ids
from khop.errors import DGLError
from khop.io.files import PathLike


class _Events(GraphsOnDemand):
    is_temporal = True
    _step: int

    def __init__(
        self,
        name: str,
        mode: str = "train",
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        self.mode = one_of(mode.lower(), ("train", "valid", "test"), "mode")
        super().__init__(name.lower(), name, (), raw_dir, force_reload, verbose, transform)

    def _take_in(self, folder: Path) -> None:
        self.data = read_ids(folder / f"{self.mode}.txt", None, 4)
        if self.data[:, :3].min() < 0:
            raise DGLError(f"{self.mode}.txt holds the id {self.data[:, :3].min()}.")
        self.time_index = self.data[:, 3] // self._step
        self.start_time, self.end_time = int(self._dated().min()), int(self.time_index.max())

    def _dated(self) -> np.ndarray:
        return self.time_index

    def _graph_at(self, index: int) -> DGLGraph:
        rows = self.data[self.time_index <= self.start_time + index]
        g = graph_of(rows[:, [0, 2]])
        g.edata["rel_type"] = as_tensor(rows[:, 1:2])
        return g

    def __len__(self) -> int:
        return self.end_time - self.start_time + 1


class GDELTDataset(_Events):
    """A graph for every 15 minutes, of all events so far. Edges have "rel_type" (E, 1).

    Args:
        mode: "train", "valid" or "test".
    """

    __init__ = with_name(_Events.__init__, "GDELT")
    _step = 15
    num_nodes = 23033


class ICEWS18Dataset(_Events):
    """A graph for every day, of all events so far. Edges have "rel_type" (E, 1).

    Args:
        mode: "train", "valid" or "test".
    """

    __init__ = with_name(_Events.__init__, "ICEWS18")
    _step = 24

    def _take_in(self, folder: Path) -> None:
        super()._take_in(folder)
        self._built: dict[int, DGLGraph] = {}

    def _dated(self) -> np.ndarray:
        return self.time_index[self.time_index != -1]  # Events without a date are in every graph.

    def _graph_at(self, index: int) -> DGLGraph:
        # As in DGL, features that a program sets on an item are there the next time.
        if index not in self._built:
            self._built[index] = super()._graph_at(index)
        return self._built[index]
