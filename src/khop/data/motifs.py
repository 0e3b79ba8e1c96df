"""Graphs with planted motifs, for judging explanations (Ying et al., 2019)."""

import random as python_random
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from khop.core import DGLGraph
from khop.data.builtin import LabelledGraphs, OneGraph, as_tensor, at_least, localized
from khop.data.dataset import Transform
from khop.data.edge_lists import graph_of
from khop.data.shapes import numpy_generator
from khop.errors import DGLError
from khop.io import load_pickle
from khop.io.files import PathLike


class _Motif(NamedTuple):
    edges: list[tuple[int, int]]
    labels: list[int]
    has_second_link: bool = False
    """Whether half of the copies get another edge to the base graph."""


_HOUSE = _Motif([(0, 1), (1, 2), (2, 3), (3, 0), (4, 0), (4, 1)], [1, 1, 2, 2, 3])


def _planted(base: Any, motif: _Motif, copies: int, noise: float, random: Any) -> DGLGraph:
    """Hang copies of a motif on evenly spaced nodes of a NetworkX graph, and add random edges."""
    at_least(1, num_motifs=copies)
    edges, labels = list(base.edges()), [0] * len(base)
    for copy in range(copies):
        start, anchor = len(labels), copy * (len(base) // copies)
        edges += [(start + u, start + v) for u, v in motif.edges] + [(start, anchor)]
        labels += motif.labels
        if motif.has_second_link and random.random() > 0.5:
            own = random.randint(1, min(4, len(motif.labels)))
            edges.append((start + own, anchor + random.randint(1, 4)))
    count, taken = len(labels), set(edges)
    most = (count * (count - 1) - len(edges)) / len(edges)
    if not 0 <= noise <= most:
        raise DGLError(f'"perturb_ratio" must be from 0 to {most:.4f}, not {noise}.')
    wanted = len(edges) + int(len(edges) * noise)
    while len(edges) < wanted:
        edge = random.randint(count), random.randint(count)
        if edge[0] != edge[1] and edge not in taken:
            taken.add(edge)
            edges.append(edge)
    g = graph_of(np.array(edges), count)
    g.ndata.update({"label": torch.tensor(labels), "feat": torch.ones(count, 1)})
    return localized(g)


def _houses(options: Any, base_seed: Any, random: Any) -> DGLGraph:
    import networkx as nx

    at_least(1, num_base_edges_per_node=options.num_base_edges_per_node)
    at_least(options.num_base_edges_per_node + 1, num_base_nodes=options.num_base_nodes)
    base = nx.barabasi_albert_graph(
        options.num_base_nodes, options.num_base_edges_per_node, base_seed
    )
    return _planted(base, _HOUSE, options.num_motifs, options.perturb_ratio, random)


def _tree(options: Any, motif: _Motif) -> DGLGraph:
    import networkx as nx

    at_least(1, tree_height=options.tree_height)
    base, random = nx.balanced_tree(2, options.tree_height), numpy_generator(options.seed)
    return _planted(base, motif, options.num_motifs, options.perturb_ratio, random)


class BAShapeDataset(OneGraph):
    """Houses on a Barabási-Albert graph. "feat" (N, 1) is ones.

    "label" (N,) is 0 in the base graph, and 1, 2 or 3 in a house's middle, bottom or top.

    Args:
        perturb_ratio: The random edges to add, as a share of the others.
    """

    num_classes = 4

    def __init__(
        self,
        num_base_nodes: int = 300,
        num_base_edges_per_node: int = 5,
        num_motifs: int = 80,
        perturb_ratio: float = 0.01,
        seed: int | None = None,
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = True,
        transform: Transform = None,
    ) -> None:
        self.num_base_nodes, self.num_base_edges_per_node = num_base_nodes, num_base_edges_per_node
        self.num_motifs, self.perturb_ratio, self.seed = num_motifs, perturb_ratio, seed
        options = num_base_nodes, num_base_edges_per_node, num_motifs, perturb_ratio, seed
        super().__init__(None, "BA-SHAPES", options, raw_dir, force_reload, verbose, transform)

    def _read(self, folder: Path) -> list[DGLGraph]:
        return [_houses(self, self.seed, numpy_generator(self.seed))]


class BACommunityDataset(OneGraph):
    """Two graphs of ``BAShapeDataset``, joined by ``num_inter_edges`` random edges.

    The second has labels 4 to 7. "feat" (N, 10) is Gaussian, and its first two columns tell the
    graphs apart.
    """

    num_classes = 8

    def __init__(
        self,
        num_base_nodes: int = 300,
        num_base_edges_per_node: int = 4,
        num_motifs: int = 80,
        perturb_ratio: float = 0.01,
        num_inter_edges: int = 350,
        seed: int | None = None,
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = True,
        transform: Transform = None,
    ) -> None:
        at_least(0, num_inter_edges=num_inter_edges)
        self.num_base_nodes, self.num_base_edges_per_node = num_base_nodes, num_base_edges_per_node
        self.num_motifs, self.perturb_ratio, self.seed = num_motifs, perturb_ratio, seed
        self.num_inter_edges = num_inter_edges
        sizes = num_base_nodes, num_base_edges_per_node, num_motifs, num_inter_edges
        options = *sizes, perturb_ratio, seed
        super().__init__(None, "BA-COMMUNITY", options, raw_dir, force_reload, verbose, transform)

    def _read(self, folder: Path) -> list[DGLGraph]:
        random = numpy_generator(self.seed)
        base_seed = None if self.seed is None else python_random.Random(self.seed)
        first, second = (_houses(self, base_seed, random) for _ in range(2))
        half = first.num_nodes()
        bridges = [random.randint(low, low + half, self.num_inter_edges) for low in (0, half)]
        ends = [np.stack(first.edges()), np.stack(second.edges()) + half, np.stack(bridges)]
        g = graph_of(np.hstack(ends).T, 2 * half)
        g.ndata["label"] = torch.cat([first.ndata["label"], second.ndata["label"] + 4])
        spread = np.diag([0.5] * 2 + [1.0] * 8)
        sides = [random.multivariate_normal([mean] * 2 + [0] * 8, spread, half) for mean in (-1, 1)]
        g.ndata["feat"] = torch.from_numpy(np.vstack(sides))
        return [localized(g)]


class TreeCycleDataset(OneGraph):
    """Cycles on a binary tree. "label" (N,) is 1 on a cycle, and "feat" (N, 1) is ones."""

    num_classes = 2

    def __init__(
        self,
        tree_height: int = 8,
        num_motifs: int = 60,
        cycle_size: int = 6,
        perturb_ratio: float = 0.01,
        seed: int | None = None,
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = True,
        transform: Transform = None,
    ) -> None:
        at_least(3, cycle_size=cycle_size)
        options = tree_height, num_motifs, cycle_size, perturb_ratio, seed
        self.tree_height, self.num_motifs, self.cycle_size, self.perturb_ratio, self.seed = options
        super().__init__(None, "TREE-CYCLES", options, raw_dir, force_reload, verbose, transform)

    def _read(self, folder: Path) -> list[DGLGraph]:
        size = self.cycle_size
        ring = [(node, (node + 1) % size) for node in range(size)]
        return [_tree(self, _Motif(ring, [1] * size, has_second_link=True))]


class TreeGridDataset(OneGraph):
    """Square grids on a binary tree. "label" (N,) is 1 on a grid, and "feat" (N, 1) is ones."""

    num_classes = 2

    def __init__(
        self,
        tree_height: int = 8,
        num_motifs: int = 80,
        grid_size: int = 3,
        perturb_ratio: float = 0.1,
        seed: int | None = None,
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = True,
        transform: Transform = None,
    ) -> None:
        at_least(2, grid_size=grid_size)
        options = tree_height, num_motifs, grid_size, perturb_ratio, seed
        self.tree_height, self.num_motifs, self.grid_size, self.perturb_ratio, self.seed = options
        super().__init__(None, "TREE-GRIDS", options, raw_dir, force_reload, verbose, transform)

    def _read(self, folder: Path) -> list[DGLGraph]:
        import networkx as nx

        grid = nx.convert_node_labels_to_integers(nx.grid_graph([self.grid_size] * 2))
        return [_tree(self, _Motif(list(grid.edges()), [1] * len(grid)))]


class BA2MotifDataset(LabelledGraphs):
    """Pairs of a graph with "feat" (25, 10) and its motif, one-hot (2,): a house or a cycle.

    These are the graphs that Luo et al. (2020) published, so they are downloaded.
    """

    _kept = ("labels",)
    num_classes = 2

    def __init__(
        self,
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = True,
        transform: Transform = None,
    ) -> None:
        super().__init__("ba2motif", "BA-2motifs", (), raw_dir, force_reload, verbose, transform)

    def _read(self, folder: Path) -> list[DGLGraph]:
        matrices, features, labels = load_pickle(self._proof)
        self.labels, graphs = as_tensor(labels, torch.int64), []
        for matrix, rows, _ in zip(matrices, features, labels, strict=True):
            graphs.append(graph_of(np.argwhere(matrix), len(rows)))
            graphs[-1].ndata["feat"] = as_tensor(rows)
        return graphs
