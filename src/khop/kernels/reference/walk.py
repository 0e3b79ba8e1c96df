"""The contract of the random walks. A device without kernels leaves them to the CPU's.

``walk_paths(relations, path, stops, starts, key, ids)`` walks from ``starts`` (W,), in step s along
``relations[path[s]]``. Before step s a walk ends with the chance ``stops[s]``. The int64 ``path``
(L,) and the float64 ``stops`` (L,) are on the host, and all relations have the same dtypes. It
returns the nodes (W, L + 1) and, with ``ids``, the edges (W, L), both padded with -1, and whether
every weight that was met is finite and not negative.

``walk_second_order(edges, incoming, starts, length, p, q, key)`` takes node2vec's walks, with the
same results. ``incoming`` holds offsets (N + 1,) of each node's in-edges and their ascending
sources (E,).

Walk i draws from the stream of item i.
"""

from torch import Tensor

Edges = tuple[Tensor, Tensor, Tensor | None, Tensor | None]
"""``indptr``, ``indices``, edge ids or ``None``, and weights by edge id or ``None``, by source."""
DEAD_END, BAD_WEIGHT = -1, -2
# Extreme p or q could reject for ever. After these, one pass over the row draws from the same law.
MOST_REJECTIONS = 64


def biases(p: float, q: float) -> tuple[float, ...]:
    """Return the chances of accepting a step back, one next to the previous node, and one away."""
    return tuple(factor / max(1 / p, 1, 1 / q) for factor in (1 / p, 1.0, 1 / q))
