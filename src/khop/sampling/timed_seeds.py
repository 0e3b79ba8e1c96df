"""Seeds with a time each, as users give them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from khop.errors import DGLError
from khop.sampling.temporal import as_wide

Values = Tensor | np.ndarray | Sequence[float]


class TimedSeeds(NamedTuple):
    """Nodes or edges to sample around, each as it was at a time. A loader cuts all three alike.

    On a graph with several types, each field is a dict by type.

    Attributes:
        ids: Node or edge ids (N,). An id may stand many times.
        times: A number (N,) for each, in the unit of the graph's times.
        labels: For nodes, any row (N, ...) that is to stay with each, such as its target.

    Example:
        >>> seeds = khop.dataloading.TimedSeeds([0, 0, 1], [10, 20, 10], labels=[0.5, 1.5, 0.0])
        >>> g = khop.graph(([1], [0]))
        >>> g.edata["t"] = torch.tensor([15])
        >>> sampler = khop.dataloading.TemporalNeighborSampler([5], edge_time="t")
        >>> loader = khop.dataloading.DataLoader(g, seeds, sampler, batch_size=2)
        >>> _, batch, blocks = next(iter(loader))
        >>> batch.times, blocks[0].in_degrees()
        (tensor([10, 20]), tensor([0, 1]))
    """

    ids: Values | Mapping[Any, Values]
    times: Values | Mapping[Any, Values]
    labels: Values | Mapping[Any, Values] | None = None


def as_times(values: Any) -> Tensor:
    """Return a caller's times as int64 or float64 (K,)."""
    if not isinstance(values, Tensor):
        array = np.asarray(values)
        if array.dtype.kind not in "iuf":
            raise DGLError(f"Times must be numbers in the graph's own unit, not {array.dtype}.")
        values = torch.from_numpy(array.copy())
    if values.ndim > 1 or values.is_complex() or values.dtype == torch.bool:
        raise DGLError(
            f"Times must be real numbers (K,), not {values.dtype} of shape {tuple(values.shape)}."
        )
    return as_wide(torch.atleast_1d(values.detach()))


def as_labels(values: Any) -> Tensor:
    """Return a caller's labels as a tensor (K, ...)."""
    if isinstance(values, Tensor):
        return torch.atleast_1d(values)
    array = np.atleast_1d(values)
    if array.dtype.kind not in "biuf":
        raise DGLError(f"Labels must be numbers, not {array.dtype}.")
    return torch.tensor(values if isinstance(values, list | tuple) and array.ndim == 1 else array)
