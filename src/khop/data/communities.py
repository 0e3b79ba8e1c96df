"""Graphs in which to find communities, as Chen, Li and Bruna (2019) did with line graphs."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from khop.batching import batch
from khop.core import DGLGraph
from khop.data.builtin import (
    Uncached,
    at_least,
    one_of,
)
from khop.data.dataset import Transform
from khop.data.edge_lists import graph_of
from khop.data.shapes import numpy_generator
from khop.data.text_files import read_lines
from khop.errors import DGLError
from khop.io.dgl_pickles import Record
from khop.io.files import PathLike
from khop.io.restricted import load_with_names
from khop.transforms import line_graph

# The reader of pickles builds no COO matrix, so each is read as a record and built here.
_COO = {f"scipy.sparse.{module}.coo_matrix": Record for module in ("coo", "_coo")}


class SBMMixtureDataset(Uncached):
    """Undirected graphs of a stochastic block model, in which each community has consecutive ids.

    An item holds a graph, its line graph without backtracking, the in-degrees of both as floats,
    (N,) and (E,), and the source (E,) of each edge.

    Args:
        pq: For each graph, N times the chance of an edge within a community, and between two.
            With "Appendix_C", one is drawn below ``avg_deg - sqrt(avg_deg)``, and the two sum
            to ``k * avg_deg``.
        rng: A NumPy generator; by default the global one.

    Example:
        >>> g, lines, *_ = khop.data.SBMMixtureDataset(1, 6, 2, pq=[(6, 0)])[0]
        >>> g.num_edges(), lines.num_nodes()
        (18, 18)
    """

    def __init__(
        self,
        n_graphs: int,
        n_nodes: int,
        n_communities: int,
        k: float = 2,
        avg_deg: float = 3,
        pq: str | Sequence[tuple[float, float]] = "Appendix_C",
        rng: Any = None,
    ) -> None:
        at_least(1, n_graphs=n_graphs, n_nodes=n_nodes, n_communities=n_communities)
        if n_nodes % n_communities:
            raise DGLError(f'"n_communities", {n_communities}, must divide the {n_nodes} nodes.')
        random = numpy_generator(None) if rng is None else rng
        if isinstance(pq, str):
            one_of(pq, ["Appendix_C"], "pq")
            lows = random.uniform(0, avg_deg - math.sqrt(avg_deg), n_graphs)
            pq = [random.permutation([low, k * avg_deg - low]) for low in lows]
        chances = np.asarray(pq, float) / n_nodes
        if chances.shape != (n_graphs, 2) or not ((chances >= 0) & (chances <= 1)).all():
            raise DGLError(f'"pq" must be {n_graphs} pairs between 0 and {n_nodes}, not {pq}.')
        self._chances, self._n_nodes, self._n_communities = chances, n_nodes, n_communities
        # Only the newer kind of generator draws few of many without listing them all.
        self._random = np.random.default_rng(list(random.bytes(16)))
        super().__init__(None, "sbmmixture", (), None, False, False, None)

    def _read(self, folder: Path) -> list[DGLGraph]:
        graphs = [self._draw(*pair) for pair in self._chances]
        self._line_graphs = [line_graph(g, backtracking=False) for g in graphs]
        return graphs

    def _draw(self, within: float, between: float) -> DGLGraph:
        size, parts = self._n_nodes // self._n_communities, []
        for ends in itertools.combinations_with_replacement(range(self._n_communities), 2):
            count = round((within if ends[0] == ends[1] else between) * size**2)
            cells = self._random.choice(size**2, count, replace=False)
            parts.append(np.stack(np.divmod(cells, size), 1) + np.multiply(ends, size))
        upper = np.vstack(parts)
        upper = upper[upper[:, 0] <= upper[:, 1]]
        return graph_of(np.unique(np.vstack([upper, upper[:, ::-1]]), axis=0), self._n_nodes)

    def __getitem__(self, idx: Any) -> Any:
        g, lines = self.graphs[idx], self._line_graphs[idx]
        return g, lines, g.in_degrees().float(), lines.in_degrees().float(), g.edges()[0]

    def collate_fn(self, x: Sequence[Any]) -> tuple[Any, ...]:
        """Return items as one: two batches, and three NumPy arrays."""
        graphs, lines, *degrees, _ = zip(*x, strict=True)
        joined = batch(graphs)
        arrays = (torch.cat(parts).numpy() for parts in degrees)
        return joined, batch(lines), *arrays, joined.edges()[0].numpy()


class CoraBinary(Uncached):
    """Parts of Cora with two classes each.

    An item holds a graph, a SciPy matrix (N, E) of the edges at each node, and labels (N,).
    """

    def __init__(
        self,
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = True,
        transform: Transform = None,
    ) -> None:
        source = name = "cora_binary"
        super().__init__(source, name, (), raw_dir, force_reload, verbose, transform)

    def _read(self, folder: Path) -> list[DGLGraph]:
        self.pmpds = list(map(_matrix, load_with_names(folder / "pmpds.pkl", _COO)))
        self.labels = [rows[:, 0] for rows in _sections(folder / "labels.txt", 1)]
        graphs = list(map(graph_of, _sections(folder / "graphs.txt", 2)))
        counts = [len(parts) for parts in (graphs, self.pmpds, self.labels)]
        if len(set(counts)) > 1:
            raise DGLError(f"the numbers of graphs, matrices and lists of labels are {counts}.")
        return graphs

    def __getitem__(self, idx: Any) -> Any:
        return super().__getitem__(idx), self.pmpds[idx], self.labels[idx]

    @staticmethod
    def collate_fn(cur: Sequence[Any]) -> tuple[Any, ...]:
        """Return items as one: a batch, a block-diagonal matrix and the labels."""
        import scipy.sparse

        graphs, matrices, labels = zip(*cur, strict=True)
        return batch(graphs), scipy.sparse.block_diag(matrices), np.concatenate(labels)


def _matrix(pickled: Any) -> Any:
    import scipy.sparse

    if not isinstance(pickled, Record):
        return pickled
    fields = pickled.state
    places = fields["coords"] if "coords" in fields else (fields["row"], fields["col"])
    return scipy.sparse.coo_matrix((fields["data"], places), fields["_shape"])


def _sections(path: Path, width: int) -> list[np.ndarray]:
    """Return the whole numbers (rows, width) after each line that starts with "graph"."""
    sections: list[list[list[str]]] = [[]]
    for number, line in read_lines(path):
        if line.startswith("graph"):
            sections.append([])
        elif len(cells := line.split()) == width:
            sections[-1].append(cells)
        else:
            raise DGLError(f"{path.name}, row {number}: expected {width} numbers, not {line!r}.")
    return [np.array(rows, np.int64) for rows in sections if rows]
