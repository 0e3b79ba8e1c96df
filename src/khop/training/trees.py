"""Boosted trees on each node's inputs and on aggregates over its neighbours."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from khop import ops
from khop.core import DGLGraph
from khop.training import boosting
from khop.training.encoder import Encoder, Inputs
from khop.training.labels import Label
from khop.training.network import Answering
from khop.training.projection import Projection
from khop.training.view import Reach, RowsOf

# Only so many inputs also give their least and their most among the neighbours.
_MOST_EXTREMES = 48


def _two_hops(reach: Reach, encode: Any, extremes: int) -> RowsOf:
    """Return each node's values, their means over two hops, and last the extremes of a few."""

    def first(block: DGLGraph, x: Tensor) -> Tensor:
        parts = [x[: block.num_dst_nodes()], ops.copy_u_mean(block, x)]
        if extremes:
            some = x[:, :extremes].contiguous()
            parts += [ops.copy_u_max(block, some), ops.copy_u_min(block, some)]
        return torch.cat(parts, 1).nan_to_num_(0, 0, 0)

    def second(block: DGLGraph, h: Tensor) -> Tensor:
        width = _width_before(h.shape[1], extremes)
        farther = ops.copy_u_mean(block, h[:, width : 2 * width].contiguous())
        own = h[: block.num_dst_nodes()]
        return torch.cat([own[:, : 2 * width], farther, own[:, 2 * width :]], 1)

    return reach.apply(encode, [first, second])


def _width_before(width: int, extremes: int) -> int:
    return width // 4 if width <= 4 * extremes else width // 2 - extremes


class Trees:
    """A model of ``label``. It answers once its ``boosters`` are grown.

    Args:
        encoders: Of the nodes, and of the items if those have inputs of their own.
        projections: One for each encoder.
        reads_known: The nodes' known labels are aggregated too.
    """

    name, hops = boosting.NAME, 2

    def __init__(
        self,
        label: Label,
        encoders: Sequence[Encoder],
        projections: Sequence[Projection],
        reads_known: bool,
    ) -> None:
        self._encoders, self._projections, self._reads_known = encoders, projections, reads_known
        self.boosters = boosting.Boosters(label)

    def _projected(self, side: int, inputs: Inputs) -> Tensor:
        return self._projections[side].apply(self._encoders[side], inputs)

    def data_rows(self, reach: Reach) -> RowsOf:
        """Return the features that depend on no label."""
        return _two_hops(reach, lambda inputs: self._projected(0, inputs), _MOST_EXTREMES)

    def label_rows(self, reach: Reach) -> RowsOf:
        """Return, for two hops, the mean of the known labels and the share that is known."""
        if not self._reads_known:
            return lambda nodes: torch.zeros(len(nodes), 0)
        rows_of = _two_hops(reach, lambda inputs: inputs.known, 0)

        def ratios(nodes: Tensor) -> Tensor:
            means = rows_of(nodes).unflatten(1, (3, -1))[:, 1:]
            return torch.cat([means[..., :-1] / means[..., -1:], means[..., -1:]], 2).flatten(1)

        return ratios

    def features(self, data: RowsOf, labels: RowsOf, ends: Tensor, own: Inputs | None) -> Tensor:
        """Return the features (B, W) of the items whose nodes are ``ends`` (B, k)."""
        parts = [rows(nodes.contiguous()) for rows in (data, labels) for nodes in ends.T]
        if own is not None:
            parts += [self._projected(1, own), own.known]
        return torch.cat([part.cpu() for part in parts], 1)

    def answering(self, reach: Reach) -> Answering:
        """Return what answers for the items whose nodes are in ``reach``."""
        data, labels = self.data_rows(reach), self.label_rows(reach)
        return lambda ends, own: self.boosters.predict(self.features(data, labels, ends, own))
