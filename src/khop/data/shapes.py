"""Small graphs that need no download."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from khop.convert import from_networkx
from khop.core import DGLGraph
from khop.data.builtin import LabelledGraphs, OneGraph, Uncached, at_least
from khop.data.dataset import Transform
from khop.errors import DGLError
from khop.transforms import add_self_loop

_SHAPES = ("cycle", "star", "wheel", "lollipop", "hypercube", "grid", "clique", "ladder")


def numpy_generator(seed: int | None) -> Any:
    """Return a generator of its own for a seed, and otherwise NumPy's global one."""
    return np.random if seed is None else np.random.RandomState(seed)


class KarateClubDataset(Uncached, OneGraph):
    """Zachary's karate club (1977). "label" (34,) is the side that each member took."""

    num_classes = 2

    def __init__(self, transform: Transform = None) -> None:
        super().__init__(None, "karate_club", (), None, False, False, transform)

    def _read(self, folder: Path) -> list[DGLGraph]:
        import networkx as nx

        club = nx.karate_club_graph()
        g = from_networkx(club)
        g.ndata["label"] = torch.tensor([int(side != "Mr. Hi") for _, side in club.nodes("club")])
        return [g]


class MiniGCDataset(LabelledGraphs):
    """Pairs of a graph with self-loops and its shape ().

    The eight shapes are cycle, star, wheel, lollipop, hypercube, grid, clique and circular ladder.

    Args:
        min_num_v: The least size to draw. Some shapes round their size down.
        max_num_v: One more than the greatest.
        save_graph: Write the cache.

    Example:
        >>> g, label = khop.data.MiniGCDataset(8, 10, 11, save_graph=False)[6]
        >>> g.num_edges(), label
        (100, tensor(6))
    """

    _kept = ("labels",)
    num_classes = len(_SHAPES)

    def __init__(
        self,
        num_graphs: int,
        min_num_v: int,
        max_num_v: int,
        seed: int | None = 0,
        save_graph: bool = True,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        at_least(1, num_graphs=num_graphs, min_num_v=min_num_v)
        at_least(min_num_v + 1, max_num_v=max_num_v)
        options = num_graphs, min_num_v, max_num_v, seed
        self.num_graphs, self.min_num_v, self.max_num_v, self.seed = options
        self.save_graph = save_graph
        super().__init__(None, "minigc", options, None, force_reload, verbose, transform)

    def _read(self, folder: Path) -> list[DGLGraph]:
        random, each = numpy_generator(self.seed), self.num_graphs // len(_SHAPES)
        counts = [each] * (len(_SHAPES) - 1)
        self.labels = torch.repeat_interleave(
            torch.tensor([*counts, self.num_graphs - sum(counts)])
        )
        shapes = (
            _shape(_SHAPES[label], random.randint(self.min_num_v, self.max_num_v), random)
            for label in self.labels.tolist()
        )
        return [add_self_loop(from_networkx(shape)) for shape in shapes]

    def save(self) -> None:
        """Write the cache, if ``save_graph`` asks for it."""
        if self.save_graph:
            super().save()


def _shape(name: str, size: int, random: Any) -> Any:
    import networkx as nx

    part = 0
    if name in ("lollipop", "grid"):
        if size < 6:
            raise DGLError(f'A {name} needs 6 nodes, but "min_num_v" allowed {size}.')
        part = random.randint(2, size // 2)
    build = {
        "cycle": lambda: nx.cycle_graph(size),
        "star": lambda: nx.star_graph(size - 1),
        "wheel": lambda: nx.wheel_graph(size),
        "lollipop": lambda: nx.lollipop_graph(size - part, part),
        "hypercube": lambda: nx.hypercube_graph(size.bit_length() - 1),
        "grid": lambda: nx.grid_graph([part, size // part]),
        "clique": lambda: nx.complete_graph(size),
        "ladder": lambda: nx.circular_ladder_graph(size // 2),
    }[name]
    return nx.convert_node_labels_to_integers(build()) if name in ("hypercube", "grid") else build()
