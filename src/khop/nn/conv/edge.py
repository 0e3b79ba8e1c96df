"""EdgeConv (Wang et al., 2019)."""

import torch
from torch import Tensor, nn

from khop.autograd import sddmm
from khop.core import DGLGraph, contents
from khop.nn._checks import Features, NeedsInEdges, feature_pair, input_width
from khop.nn._messages import aggregate, by_degree, collect
from khop.nn._products import is_plain
from khop.runtime.watchers import is_symbolic
from khop.structure import Relation


class EdgeConv(NeedsInEdges):
    """EdgeConv: the maximum of ``theta(h[v] - h[u]) + phi(h[v])`` over the edges u -> v.

    Args:
        in_feat: The input width.
        out_feat: The output width.
        batch_norm: Whether to normalise the messages over all edges first.
        allow_zero_in_degree: Accept nodes without in-edges, which get 0.
    """

    def __init__(
        self,
        in_feat: int,
        out_feat: int,
        batch_norm: bool = False,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__()
        self.batch_norm = batch_norm
        self._allow_zero_in_degree = allow_zero_in_degree
        self.theta, self.phi = nn.Linear(in_feat, out_feat), nn.Linear(in_feat, out_feat)
        if batch_norm:
            self.bn = nn.BatchNorm1d(out_feat)

    def forward(self, g: DGLGraph, feat: Features) -> Tensor:
        """Map features (num_src, in_feat), or a pair, to (num_dst, out_feat)."""
        src, dst = feature_pair(self, g, feat, input_width(self.theta), input_width(self.phi))
        relation = contents(g).relations[0]
        if is_plain(self.theta) and not (self.batch_norm and self._needs_messages(relation, src)):
            # Neighbours lie close together, so their difference would be lost in half precision.
            with torch.autocast(src.device.type, enabled=False):
                dtype = self.theta.weight.dtype
                result = self._on_nodes(relation, src.to(dtype), dst.to(dtype))
        else:
            messages = self.theta(sddmm(relation, "sub", dst, src, "v", "u"))
            messages = sddmm(relation, "add", messages, self.phi(dst), "e", "v")
            result = collect(relation, "max", self.bn(messages) if self.batch_norm else messages)
        return self._require_in_edges(relation, result)

    def _needs_messages(self, relation: Relation, src: Tensor) -> bool:
        norm = self.bn
        return not (
            is_plain(norm, nn.BatchNorm1d)
            and norm.affine
            and norm.track_running_stats
            and norm.momentum is not None
            and src.ndim == 2
            and src.dtype != torch.float16  # its sums of squares would overflow
            and (is_symbolic(relation.num_edges) or relation.num_edges > 1)
        )

    def _on_nodes(self, relation: Relation, src: Tensor, dst: Tensor) -> Tensor:
        """A message is ``sent[u] + own[v]``, and stays such a sum under batch normalisation."""
        sent, own = nn.functional.linear(src, -self.theta.weight), self.theta(dst) + self.phi(dst)
        if self.batch_norm:
            mean, variance = self._statistics(relation, sent, own)
            scale = self.bn.weight * (variance + self.bn.eps).rsqrt()
            sent, own = sent * scale, torch.addcmul(self.bn.bias, own - mean, scale)
        receives = by_degree(relation, False, torch.sign, own)
        return torch.addcmul(aggregate(relation, "max", sent), own, receives)

    def _statistics(self, relation: Relation, sent: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and variance (D,) that ``bn`` would use, and update it as it would."""
        norm, count = self.bn, relation.num_edges
        assert norm.running_mean is not None and norm.running_var is not None
        if not norm.training:
            return norm.running_mean, norm.running_var
        out_share = by_degree(relation, True, torch.div, sent, count)
        in_share = by_degree(relation, False, torch.div, own, count)
        sent_mean, own_mean = (out_share * sent).sum(0), (in_share * own).sum(0)
        sent, own = sent - sent_mean, own - own_mean
        with_cross_term = in_share * own * own.add(aggregate(relation, "mean", sent), alpha=2)
        variance = ((out_share * sent.square()).sum(0) + with_cross_term.sum(0)).clamp(min=0)
        mean = sent_mean + own_mean
        assert norm.num_batches_tracked is not None and norm.momentum is not None
        norm.num_batches_tracked.add_(1)
        norm.running_mean.lerp_(mean.detach(), norm.momentum)
        norm.running_var.lerp_(variance.detach() * (count / (count - 1)), norm.momentum)
        return mean, variance
