"""Balance several loads at once, which METIS as pymetis builds it cannot do.

Nodes move to the part where they gain most: the edges that are no longer cut, less a price on
imbalance. The price starts low and rises with each sweep, so the cheapest moves are made first.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_TOLERANCE = 0.03
_MOST_FINAL_SWEEPS = 20


class Adjacency(NamedTuple):
    """A symmetric CSR matrix over the nodes of all types. Without weights, each entry counts 1."""

    indptr: Tensor
    neighbors: Tensor
    weights: Tensor | None

    @classmethod
    def of(cls, links: Any) -> "Adjacency":
        """Share the arrays of a SciPy matrix."""
        return cls(*map(torch.from_numpy, (links.indptr, links.indices, links.data)))


class Refined(NamedTuple):
    """The part (N,) of each node, the worst load's relative excess, and the number of cut edges."""

    excess: float
    cut: int
    parts: np.ndarray


class Loads:
    """What each node adds to its part: 1 to the nodes, its degree to the edges, 1 to its class.

    Attributes:
        totals: The sum (2 + classes,) of each load over all nodes.
        counted: Whether each load (2 + classes,) is to be balanced.
    """

    def __init__(self, classes: np.ndarray | None, degrees: np.ndarray | None, count: int) -> None:
        self.classes, self.degrees = (
            np.zeros(count, dtype) if given is None else given.astype(dtype, copy=False)
            for given, dtype in ((classes, np.int32), (degrees, np.int64))
        )
        self.totals = np.concatenate([[count, self.degrees.sum()], np.bincount(self.classes)])
        self.counted = np.full(len(self.totals), classes is not None)
        self.counted[:2] = True, degrees is not None

    def shares(self) -> np.ndarray:
        """Return one weight (N,) for each node, in which all loads count alike."""
        units = self.counted / self.totals.clip(1)
        return (units[0] + units[2:])[self.classes] + units[1] * self.degrees

    def by_part(self, parts: np.ndarray, k: int) -> np.ndarray:
        """Return each part's loads (k, 2 + classes)."""
        width = len(self.totals)
        cells = parts.astype(np.int64) * width + 2 + self.classes
        held = np.bincount(cells, minlength=k * width).reshape(k, width).astype(np.float64)
        held[:, 0], held[:, 1] = held.sum(1), np.bincount(parts, self.degrees, k)
        return held


def refine(
    adjacency: Adjacency,
    loads: Loads,
    start: np.ndarray,
    k: int,
    prices: np.ndarray,
    report: Callable[[float], object] = float,
) -> Refined:
    """Sweep over the assignment ``start`` (N,) at each of the rising ``prices``, until it is even.

    ``report`` hears what share of the prices has been tried.
    """
    from khop.kernels.cpu.refine import sweep_moves

    # The narrower the table of parts, the more of it stays in the cache.
    parts, even = start.astype(np.int8 if k <= 128 else np.int32), loads.totals / k
    # Each load has a range that costs nothing, and which holds a whole number.
    low = np.minimum(np.ceil(even * (1 - _TOLERANCE)), np.floor(even))
    high = np.maximum(np.floor(even * (1 + _TOLERANCE)), np.ceil(even))
    limits = np.stack([low, high, loads.counted / even.clip(1)], 1)
    held, weights = loads.by_part(parts, k), adjacency.weights
    links = len(adjacency.neighbors) if weights is None else int(weights.numpy().sum())
    per_part, nodes = max(links, len(parts)) / k, (loads.degrees, loads.classes)
    for sweep, price in enumerate([*prices, *[prices[-1]] * _MOST_FINAL_SWEEPS]):
        report(min(sweep / len(prices), 1))
        gain, cut = sweep_moves(*adjacency, *nodes, limits, price * per_part, sweep, parts, held)
        excess = (np.maximum(held - high, low - held).clip(0) * limits[:, 2]).max()
        if not excess and gain < 1e-4 * per_part:
            break
    return Refined(round(excess, 2), cut, parts)
