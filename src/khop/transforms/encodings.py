"""Positional encodings. They are float32 and on the CPU."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from khop.core import DGLGraph, contents
from khop.errors import DGLError, DGLWarning
from khop.kernels.dispatch import dispatched
from khop.kernels.reference.returns import power_diagonals
from khop.structure import Relation, index_dtype
from khop.structure.checked import as_count
from khop.transforms import _spectra
from khop.transforms._graphs import homogeneous_relation
from khop.transforms._matrices import edge_weights
from khop.transforms._pairs import merge_parallel, sort_edges

_sparse_power_diagonals = dispatched(power_diagonals)
# With an edge in one of this many cells, dense products are quicker and take no more memory.
_DENSE_CELLS_PER_EDGE = 24


def random_walk_pe(g: DGLGraph, k: int, eweight_name: str | None = None) -> Tensor:
    """Return the chance (N, k) that a random walk is back at its start after 1 to ``k`` steps.

    ``eweight_name`` names weights (E,). Those of parallel edges count once for each such edge.

    Example:
        >>> khop.random_walk_pe(khop.graph(([0, 1, 1], [1, 1, 0])), 2)
        tensor([[0.0000, 0.5000], [0.5000, 0.7500]])
    """
    relation, k = homogeneous_relation(g, "random_walk_pe"), _positive(k)
    count = relation.num_src
    src, dst = (ends.to("cpu", index_dtype(2 * count, 2 * len(ends))) for ends in relation.coo())
    weights = torch.ones(len(src), dtype=torch.float64)
    if eweight_name is not None:
        merged = merge_parallel(relation)
        given = edge_weights(contents(g).edge_frames[0], eweight_name).detach().double()
        weights = (given * merged.starts.diff()[merged.new_ids()]).cpu()
    totals = weights.new_zeros(count).index_add_(0, src, weights)
    weights /= totals.index_select(0, src) + 1e-30
    dense = count**2 <= _DENSE_CELLS_PER_EDGE * len(src) and count > 64
    return (power_diagonals if dense else _sparse_power_diagonals)(
        src, dst, weights, count, k
    ).float()


def lap_pe(g: DGLGraph, k: int, padding: bool = False, return_eigval: bool = False) -> Any:
    """Return the ``k`` eigenvectors (N, k) of the normalised Laplacian that follow the lowest.

    Their signs are drawn from NumPy's generator.

    Args:
        g: A homogeneous graph.
        k: The number of vectors.
        padding: With ``k`` nodes or fewer, the missing vectors are zeros and the missing values
            NaN. Without ``padding`` that draws a warning.
        return_eigval: Also return the eigenvalues (k,).
    """
    relation, k = homogeneous_relation(g, "lap_pe"), _positive(k)
    found = max(min(k, relation.num_src - 1), 0)
    if found < k and not padding:
        message = f"{relation.num_src} nodes are too few for k={k}, so the encoding is padded."
        warnings.warn(message, DGLWarning, 2)
    values, vectors = _spectra.lowest_frequencies(relation, found + 1)
    encoding = _padded(vectors[:, 1:] * _random_signs(found), k)
    return (encoding, _padded(values[1:], k, float("nan"))) if return_eigval else encoding


def svd_pe(g: DGLGraph, k: int, padding: bool = False, random_flip: bool = True) -> Tensor:
    """Return the ``k`` leading left and right singular vectors (N, 2k) of the adjacency matrix.

    Args:
        g: A homogeneous graph.
        k: The number of singular values, by whose roots the vectors are scaled.
        padding: With fewer than ``k`` nodes, append zeros instead of raising.
        random_flip: Give each node's row a sign from NumPy's generator.
    """
    relation, k = homogeneous_relation(g, "svd_pe"), _positive(k)
    count = relation.num_src
    if count < k and not padding:
        raise DGLError(f'"k" is {k}, but there are only {count} nodes; set padding=True.')
    factors = _spectra.singular_factors(relation, min(k, count))
    return _padded(factors * _random_signs(count)[:, None] if random_flip else factors, 2 * k)


def laplacian_lambda_max(g: DGLGraph) -> list[float]:
    """Return the largest eigenvalue of the normalised Laplacian of each graph in a batch.

    Example:
        >>> [round(value, 6) for value in khop.laplacian_lambda_max(khop.graph(([0, 1], [1, 0])))]
        [2.0]
    """
    relation = homogeneous_relation(g, "laplacian_lambda_max")
    if g.batch_size == 1:
        return [_spectra.highest_frequency(relation)]
    src, dst, _ = sort_edges(*relation.coo(), relation.num_src)
    sizes = g.batch_num_nodes()
    ends = sizes.cumsum(0)
    members = torch.searchsorted(ends, src, right=True)
    if ends[-1] != relation.num_src or (members != torch.searchsorted(ends, dst, right=True)).any():
        raise DGLError(f"The batch sizes {sizes.tolist()} do not divide this graph into members.")
    edges = members.bincount(minlength=len(sizes)).tolist()
    parts = ((ids - (ends - sizes)[members]).split(edges) for ids in (src, dst))
    return [
        _spectra.highest_frequency(Relation.from_coo(u, v, count, count))
        for u, v, count in zip(*parts, sizes.tolist(), strict=True)
    ]


def _positive(k: Any) -> int:
    if not as_count(k, "k"):
        raise DGLError('"k" must be at least 1, not 0.')
    return int(k)


def _random_signs(count: int) -> np.ndarray:
    return np.where(np.random.rand(count) > 0.5, 1.0, -1.0)


def _padded(values: np.ndarray, width: int, fill: float = 0.0) -> Tensor:
    tensor = torch.from_numpy(np.ascontiguousarray(values, np.float32))
    return pad(tensor, (0, width - values.shape[-1]), value=fill)
