"""GraphSAGE (Hamilton et al., 2017)."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from khop.core import DGLGraph, contents
from khop.nn._checks import (
    Features,
    check_choice,
    check_features,
    check_shape,
    destination_rows,
)
from khop.nn._messages import aggregate, by_degree, check_edge_weight
from khop.nn._precision import in_range, run_recurrent
from khop.nn._products import is_idle, is_plain, linear_of_parts, projects_first, sum_of_products
from khop.nn.conv._own_rows import aggregate_beside_own
from khop.nn.conv._parameters import parameter_if
from khop.nn.conv._sequences import last_state
from khop.structure import Relation
from khop.utils import expand_as_pair


class SAGEConv(nn.Module):
    """GraphSAGE: ``fc_self(h[v]) + fc_neigh(aggregate of h[u])`` over the edges u -> v.

    Args:
        in_feats: The input width, or a pair for sources and destinations.
        out_feats: The output width.
        aggregator_type: "mean"; "pool", the maximum of ``relu(fc_pool(h[u]))``; "lstm", which
            reads the neighbours in edge-id order; or "gcn", the mean over the neighbours and the
            node itself, without ``fc_self``.
        feat_drop: The dropout rate of the input.
        bias: Whether to add a learned bias.
        norm: Applied last, after ``activation``.
        activation: Applied to the result.

    Example:
        >>> g = khop.graph(([0, 1, 2], [1, 2, 0]))
        >>> khop.nn.SAGEConv(8, 4, "mean")(g, torch.ones(3, 8)).shape
        torch.Size([3, 4])
    """

    bias: Tensor | None

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        aggregator_type: str,
        feat_drop: float = 0.0,
        bias: bool = True,
        norm: Callable[[Tensor], Tensor] | None = None,
        activation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        check_choice(self, "aggregator_type", aggregator_type, ("mean", "gcn", "pool", "lstm"))
        src_width, dst_width = expand_as_pair(in_feats)
        self._in_src_feats, self._in_dst_feats, self._out_feats = src_width, dst_width, out_feats
        self._aggre_type = aggregator_type
        self.norm, self.feat_drop, self.activation = norm, nn.Dropout(feat_drop), activation
        if aggregator_type == "pool":
            self.fc_pool = nn.Linear(src_width, src_width)
        elif aggregator_type == "lstm":
            self.lstm = nn.LSTM(src_width, src_width, batch_first=True)
        self.fc_neigh = nn.Linear(src_width, out_feats, bias=False)
        if aggregator_type == "gcn":
            self.register_parameter("bias", parameter_if(bias, out_feats))
        else:
            self.fc_self = nn.Linear(dst_width, out_feats, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weights anew: Glorot uniform, and PyTorch's default for the LSTM."""
        if self._aggre_type == "lstm":
            self.lstm.reset_parameters()
        for name in ("fc_pool", "fc_self", "fc_neigh"):
            if hasattr(self, name):
                nn.init.xavier_uniform_(getattr(self, name).weight, nn.init.calculate_gain("relu"))

    def forward(self, graph: DGLGraph, feat: Features, edge_weight: Tensor | None = None) -> Tensor:
        """Map features (num_src, ..., in_feats), or a pair, to (num_dst, ..., out_feats).

        ``edge_weight`` (E, ...) multiplies the messages.
        """
        relation = self._check(graph, feat, edge_weight)
        src = self.feat_drop(feat[0] if isinstance(feat, tuple) else feat)
        dst = self.feat_drop(feat[1]) if isinstance(feat, tuple) else None
        if self._aggre_type == "gcn":
            result = self._with_self_loops(graph, src, dst, edge_weight)
        elif self._has_plain_maps():
            result = self._accumulated(graph, src, dst, edge_weight)
        else:
            own = self.fc_self(destination_rows(graph, src) if dst is None else dst)
            result = own + self._from_neighbors(relation, src, edge_weight)
        if self.activation is not None:
            result = self.activation(result)
        return result if self.norm is None else self.norm(result)

    def _check(self, graph: DGLGraph, feat: Features, edge_weight: Tensor | None) -> Relation:
        dst_width = self._in_src_feats if self._aggre_type == "gcn" else self._in_dst_feats
        check_features(self, graph, feat, self._in_src_feats, dst_width)
        check_edge_weight(self, contents(graph).relations[0], edge_weight)
        return contents(graph).relations[0]

    def _has_plain_maps(self) -> bool:
        return (
            not torch.compiler.is_dynamo_compiling()
            and is_plain(self.fc_self)
            and is_plain(self.fc_neigh)
            and self.fc_neigh.bias is None
        )

    def _projects_first(self, relation: Relation, weights: Tensor | None) -> bool:
        if self._aggre_type in ("pool", "lstm"):
            return False
        if not torch.compiler.is_dynamo_compiling() and is_plain(self.fc_neigh):
            return projects_first(relation, self._in_src_feats, self._out_feats, weights)
        # Hooks and wrappers see the inputs that they see in DGL.
        return self._in_src_feats > self._out_feats

    def _reduce(self, relation: Relation, src: Tensor, weights: Tensor | None) -> Tensor:
        if self._aggre_type == "pool":
            return aggregate(relation, "max", linear_of_parts(self.fc_pool, [src]).relu(), weights)
        if self._aggre_type == "lstm":
            check_shape(self, "features", src, relation.num_src, self._in_src_feats)
            return last_state(relation, self.lstm, src, weights)
        return aggregate(relation, "mean", src, weights)

    def _lstm_reducer(self, nodes: Any) -> dict[str, Tensor]:
        """The "lstm" aggregator as a reduce function, which subclasses pass to ``update_all``."""
        return {"neigh": run_recurrent(self.lstm, nodes.mailbox["m"])[0][:, -1]}

    def _from_neighbors(self, relation: Relation, src: Tensor, weights: Tensor | None) -> Tensor:
        if self._projects_first(relation, weights):
            return self._reduce(relation, linear_of_parts(self.fc_neigh, [src]), weights)
        return self.fc_neigh(self._reduce(relation, src, weights))

    def _accumulated(
        self, graph: DGLGraph, src: Tensor, dst: Tensor | None, weights: Tensor | None
    ) -> Tensor:
        relation = contents(graph).relations[0]
        is_mean = self._aggre_type == "mean" and not self._projects_first(relation, weights)
        if dst is not None or weights is not None or not is_mean:
            own = destination_rows(graph, src) if dst is None else dst
            return _sum_of_layers([(self, relation, src, weights)], own)
        neighbors, own = aggregate_beside_own(relation, "mean", src)
        pairs = [(own, self.fc_self.weight.T), (neighbors, self.fc_neigh.weight.T)]
        return sum_of_products(pairs, self.fc_self.bias)

    def _with_self_loops(
        self, graph: DGLGraph, src: Tensor, dst: Tensor | None, weights: Tensor | None
    ) -> Tensor:
        relation = contents(graph).relations[0]
        is_projected = self._projects_first(relation, weights)
        if is_projected:
            src, dst = self.fc_neigh(src), None if dst is None else self.fc_neigh(dst)
        own = destination_rows(graph, src) if dst is None else dst
        result = in_range(_mean_with_own, src, own, weights, relation)
        if not is_projected:
            result = self.fc_neigh(result)
        return result if self.bias is None else result + self.bias


def _mean_with_own(src: Tensor, own: Tensor, weights: Tensor | None, relation: Relation) -> Tensor:
    total = aggregate(relation, "sum", src, weights) + own
    return total / by_degree(relation, False, torch.add, total, 1)


def are_mergeable(layers: Sequence[Any]) -> bool:
    """Say whether all are ``SAGEConv`` of one output width that just add up their two maps."""
    return all(
        is_plain(layer, SAGEConv)
        and layer._aggre_type != "gcn"
        and layer._out_feats == layers[0]._out_feats
        and layer.activation is None
        and layer.norm is None
        and is_idle(layer.feat_drop)
        and layer._has_plain_maps()
        for layer in layers
    )


def merged_sum(calls: Sequence[tuple[Any, DGLGraph, tuple[Tensor, Tensor]]]) -> Tensor:
    """Return the sum of ``layer(graph, (src, dst))`` over mergeable layers that share ``dst``."""
    checked = [(layer, layer._check(g, pair, None), pair[0], None) for layer, g, pair in calls]
    return _sum_of_layers(checked, calls[0][2][1])


def _sum_of_layers(
    calls: Sequence[tuple[SAGEConv, Relation, Tensor, Tensor | None]], dst: Tensor
) -> Tensor:
    # All `fc_self` read the same input, so their weights add up to a single product.
    own = [layer.fc_self for layer, *_ in calls]
    biases = [linear.bias for linear in own if linear.bias is not None]
    pairs, projected = [(dst, _total([linear.weight for linear in own]).T)], []
    for layer, relation, src, weights in calls:
        # Unusual shapes broadcast, which accumulating in place cannot do.
        is_usual = src.shape[1:-1] == dst.shape[1:-1] and (
            weights is None or weights.ndim <= src.ndim
        )
        if is_usual and not layer._projects_first(relation, weights):
            pairs.append((layer._reduce(relation, src, weights), layer.fc_neigh.weight.T))
        else:
            projected.append(layer._from_neighbors(relation, src, weights))
    total = sum_of_products(pairs, _total(biases) if biases else None)
    for part in projected:
        total = total.add_(part) if part.shape == total.shape else total + part
    return total


def _total(terms: Sequence[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])
