"""Graph collections in the text format of the GIN paper (Xu et al., 2019)."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from khop.core import DGLGraph
from khop.data.builtin import LabelledGraphs
from khop.data.dataset import Transform
from khop.data.edge_lists import graph_of
from khop.errors import DGLError
from khop.io.files import PathLike


class GINDataset(LabelledGraphs):
    """Pairs of a graph and its label (). Nodes have "label" (N,) and float32 "attr" (N, D).

    "attr" holds the file's attributes, or else the label in one-hot form.

    Args:
        name: A collection, such as "MUTAG", "PROTEINS", "COLLAB" or "IMDBBINARY".
        self_loop: Give each node an edge to itself.
        degree_as_nlabel: Where there are no attributes, label each node with its in-degree.
    """

    _kept = ("labels", "glabel_dict", "nlabel_dict")

    def __init__(
        self,
        name: str,
        self_loop: bool,
        degree_as_nlabel: bool = False,
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        self.self_loop, self.degree_as_nlabel = options = self_loop, degree_as_nlabel
        super().__init__("gin", name, options, raw_dir, force_reload, verbose, transform)
        self.num_classes = self.gclasses = len(self.glabel_dict)
        self.nclasses, self.eclasses = len(self.nlabel_dict), 0
        self.dim_nfeats = self.graphs[0].ndata["attr"].shape[1]
        self.N, self.n = len(self.graphs), sum(g.num_nodes() for g in self.graphs)
        self.m = sum(g.num_edges() for g in self.graphs)

    @property
    def raw_path(self) -> str:
        """The one folder that all these collections share."""
        return os.path.join(self.raw_dir, "GINDataset")

    def _read(self, folder: Path) -> list[DGLGraph]:
        self.glabel_dict: dict[int, int] = {}
        self.nlabel_dict: dict[int, int] = {}
        graphs, labels = [], []
        with open(folder / "dataset" / self.name / f"{self.name}.txt", encoding="utf-8") as file:
            lines = filter(None, map(str.split, file))
            for _ in range(int(_take(lines, 1)[0][0])):
                size, label = map(int, _take(lines, 1)[0])
                labels.append(self.glabel_dict.setdefault(label, len(self.glabel_dict)))
                graphs.append(self._graph(_take(lines, size)))
        self.labels = torch.tensor(labels)
        if "attr" not in graphs[0].ndata:
            self._add_one_hot(graphs)
        return graphs

    def _graph(self, rows: list[list[str]]) -> DGLGraph:
        """Read a line for each node: its label, degree, neighbours and then any attributes."""
        targets, tags, attributes = [], [], []
        for node, (tag, degree, *rest) in enumerate(rows):
            if not 0 <= (count := int(degree)) <= len(rest):
                raise DGLError(f"a node claims {degree} neighbours, but lists {len(rest)}.")
            tags.append(self.nlabel_dict.setdefault(int(tag), len(self.nlabel_dict)))
            targets.append(rest[:count] + [str(node)] * bool(self.self_loop))
            attributes.append(rest[count:])
        src = np.repeat(np.arange(len(rows)), np.array(list(map(len, targets)), np.int64))
        dst = np.fromiter(map(int, itertools.chain.from_iterable(targets)), np.int64)
        g = graph_of(np.column_stack([src, dst]), len(rows))
        g.ndata["label"] = torch.tensor(tags, dtype=torch.int64)
        if any(attributes):
            g.ndata["attr"] = torch.from_numpy(np.array(attributes, np.float32))
        return g

    def _add_one_hot(self, graphs: list[DGLGraph]) -> None:
        # Trained models depend on DGL's order of columns. That is the order of a Python set,
        # except that labels 0..K-1 go through the file's numbering a second time.
        seen: set[int] = set()
        for g in graphs:
            if self.degree_as_nlabel:
                g.ndata["label"] = g.in_degrees()
            seen = seen | set(g.ndata["label"].tolist())
        columns = {label: column for column, label in enumerate(seen)}
        if seen == set(range(len(seen))) and seen <= self.nlabel_dict.keys():
            columns = self.nlabel_dict
        for g in graphs:
            hot = torch.tensor(
                [columns[tag] for tag in g.ndata["label"].tolist()], dtype=torch.long
            )
            g.ndata["attr"] = torch.nn.functional.one_hot(hot, len(columns)).float()


def _take(lines: Iterator[list[str]], count: int) -> list[list[str]]:
    rows = list(itertools.islice(lines, count))
    if len(rows) < count:
        raise DGLError("the file ends before its last graph.")
    return rows
