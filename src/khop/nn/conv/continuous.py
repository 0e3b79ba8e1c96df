"""Convolutions whose filter is a function of each edge's features."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from khop import function
from khop.autograd.softplus import shifted_softplus
from khop.core import DGLGraph
from khop.nn._checks import (
    Features,
    NeedsInEdges,
    check_choice,
    check_rows,
    check_shape,
    feature_pair,
    input_width,
    relation_of,
    source_features,
)
from khop.nn._messages import aggregate
from khop.nn._products import is_plain, sum_of_products
from khop.nn.conv._parameters import parameter_if, reset_for_relu, shortcut_if
from khop.runtime.watchers import is_symbolic
from khop.structure import Relation
from khop.utils import expand_as_pair

_REDUCERS = ("sum", "mean", "max")


class NNConv(nn.Module):
    """Edge-conditioned convolution (Gilmer et al., 2017): messages are ``h[u] @ edge_func(e)``.

    Args:
        in_feats: The input width, or a pair for sources and destinations.
        out_feats: The output width.
        edge_func: Maps edge features to matrices (E, in_feats * out_feats). If it is an
            ``nn.Linear``, or an ``nn.Sequential`` that ends in one, the matrices need not be made.
        aggregator_type: "sum", "mean" or "max". The maximum is taken for each entry of the matrix.
        residual: Whether to add the destination's features, mapped to ``out_feats`` if need be.
        bias: Whether to add a learned bias.
    """

    bias: Tensor | None

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        edge_func: Callable[[Tensor], Tensor],
        aggregator_type: str = "mean",
        residual: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__()
        check_choice(self, "aggregator_type", aggregator_type, _REDUCERS)
        self._in_src_feats, self._in_dst_feats = expand_as_pair(in_feats)
        self._out_feats, self._aggre_type, self.edge_func = out_feats, aggregator_type, edge_func
        self.reducer = getattr(function, aggregator_type)  # for subclasses that call update_all
        self.res_fc = shortcut_if(residual, self._in_dst_feats, out_feats)
        self.register_parameter("bias", parameter_if(bias, out_feats))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw a Glorot normal residual map, and clear the bias. ``edge_func`` stays as it is."""
        reset_for_relu(self.res_fc)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, graph: DGLGraph, feat: Features, efeat: Tensor) -> Tensor:
        """Map features (num_src, in_feats), or a pair, and (E, ...) to (num_dst, out_feats)."""
        relation = relation_of(self, graph)
        src = _flat_sources(self, relation, feat, self._in_src_feats)
        check_rows(self, "efeat", efeat, relation.num_edges)
        result = self._without_matrices(relation, src, efeat)
        if result is None:
            matrices = self.edge_func(efeat)
            shape = (relation.num_edges, self._in_src_feats, self._out_feats)
            if matrices.numel() != math.prod(shape):
                check_shape(self, "the result of edge_func", matrices, *shape)
            result = aggregate(relation, self._aggre_type, src[..., None], matrices.reshape(shape))
            result = result.sum(1)
        return _finish(self, graph, feat, result)

    def _without_matrices(self, relation: Relation, src: Tensor, efeat: Tensor) -> Tensor | None:
        """Sum the outer products of source and hidden edge features, then apply the last map."""
        module: Any = self.edge_func
        *steps, last = module if is_plain(module, nn.Sequential) else [module]
        if not (
            self._aggre_type != "max"
            and efeat.ndim == 2
            and is_plain(last)
            and last.out_features == self._in_src_feats * self._out_feats
            and not is_symbolic(relation.num_edges)
            and relation.num_dst < relation.num_edges
            and relation.num_dst * last.in_features <= 2 * relation.num_edges * self._out_feats
        ):
            return None
        for step in steps:
            efeat = step(efeat)
        check_shape(self, "edge features", efeat, relation.num_edges, last.in_features)
        outer = aggregate(relation, self._aggre_type, src[:, None], efeat[..., None])
        pairs = [(outer.flatten(1), last.weight.T.reshape(-1, self._out_feats))]
        if last.bias is not None:
            constant = last.bias.view(-1, self._out_feats)
            pairs.append((aggregate(relation, self._aggre_type, src), constant))
        return sum_of_products(pairs)


class GMMConv(NeedsInEdges):
    """MoNet (Monti et al., 2017): each Gaussian kernel weighs the edges for its own map of h[u].

    Args:
        in_feats: The input width, or a pair for sources and destinations.
        out_feats: The output width.
        dim: The number of pseudo-coordinates.
        n_kernels: The number of kernels, whose results are summed.
        aggregator_type: "sum", "mean" or "max".
        residual: Whether to add the destination's features, mapped to ``out_feats`` if need be.
        bias: Whether to add a learned bias.
        allow_zero_in_degree: Accept nodes without in-edges.
    """

    bias: Tensor | None

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        dim: int,
        n_kernels: int,
        aggregator_type: str = "sum",
        residual: bool = False,
        bias: bool = True,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__()
        check_choice(self, "aggregator_type", aggregator_type, _REDUCERS)
        self._in_src_feats, self._in_dst_feats = expand_as_pair(in_feats)
        self._out_feats, self._dim, self._n_kernels = out_feats, dim, n_kernels
        self._aggre_type, self._allow_zero_in_degree = aggregator_type, allow_zero_in_degree
        self.mu = nn.Parameter(torch.empty(n_kernels, dim))
        self.inv_sigma = nn.Parameter(torch.empty(n_kernels, dim))
        self.fc = nn.Linear(self._in_src_feats, n_kernels * out_feats, bias=False)
        self.res_fc = shortcut_if(residual, self._in_dst_feats, out_feats)
        self.register_parameter("bias", parameter_if(bias, out_feats))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw Glorot normal maps and kernels of width 1 near the origin; clear the bias."""
        reset_for_relu(self.fc, self.res_fc)
        nn.init.normal_(self.mu, std=0.1)
        nn.init.ones_(self.inv_sigma)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, graph: DGLGraph, feat: Features, pseudo: Tensor) -> Tensor:
        """Map features (num_src, in_feats), or a pair, and (E, dim) to (num_dst, out_feats)."""
        relation = relation_of(self, graph)
        src = _flat_sources(self, relation, feat, self._in_src_feats)
        if pseudo.numel() != relation.num_edges * self._dim:
            check_shape(self, "pseudo", pseudo, relation.num_edges, self._dim)
        offsets = (pseudo.reshape(relation.num_edges, 1, self._dim) - self.mu) * self.inv_sigma
        weights = offsets.square().sum(2, keepdim=True).mul(-0.5).exp()
        values = self.fc(src).unflatten(1, (self._n_kernels, self._out_feats))
        result = aggregate(relation, self._aggre_type, values, weights).sum(1)
        return self._require_in_edges(relation, _finish(self, graph, feat, result))


def _flat_sources(layer: nn.Module, relation: Relation, feat: Features, width: int) -> Tensor:
    src = feat[0] if isinstance(feat, tuple) else feat
    check_shape(layer, "features", src, relation.num_src, width)
    return src


def _finish(layer: NNConv | GMMConv, graph: DGLGraph, feat: Features, result: Tensor) -> Tensor:
    if layer.res_fc is not None:
        _, dst = feature_pair(layer, graph, feat, None, layer._in_dst_feats)
        result = result + layer.res_fc(dst)
    return result if layer.bias is None else result + layer.bias


class ShiftedSoftplus(nn.Module):
    """``softplus(x) - log(shift)``, with ``beta`` and ``threshold`` as in ``nn.Softplus``."""

    def __init__(self, beta: float = 1, shift: float = 2, threshold: float = 20) -> None:
        super().__init__()
        self.shift, self.softplus = shift, nn.Softplus(beta, threshold)

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply the function to each value of ``inputs`` (...)."""
        plain = self.softplus
        if not torch.jit.is_scripting():  # noqa: SIM102  (TorchScript must not see the rest)
            if isinstance(inputs, Tensor) and is_plain(plain, nn.Softplus):
                return shifted_softplus(inputs, plain.beta, plain.threshold, math.log(self.shift))
        return plain(inputs) - math.log(self.shift)


class CFConv(nn.Module):
    """SchNet's continuous filter (Schütt et al., 2017): messages are ``W h[u] * MLP(e[u, v])``.

    Args:
        node_in_feats: The width of the node features.
        edge_in_feats: The width of the edge features.
        hidden_feats: The width of the messages.
        out_feats: The output width.
    """

    def __init__(
        self, node_in_feats: int, edge_in_feats: int, hidden_feats: int, out_feats: int
    ) -> None:
        super().__init__()
        self.project_edge = nn.Sequential(
            *_softplus_layer(edge_in_feats, hidden_feats),
            *_softplus_layer(hidden_feats, hidden_feats),
        )
        self.project_node = nn.Linear(node_in_feats, hidden_feats)
        self.project_out = nn.Sequential(*_softplus_layer(hidden_feats, out_feats))

    def forward(self, g: DGLGraph, node_feats: Features, edge_feats: Tensor) -> Tensor:
        """Map (num_src, node_in_feats), or a pair, and (E, edge_in_feats) to (num_dst, out)."""
        relation = relation_of(self, g)
        src = source_features(self, relation, node_feats, input_width(self.project_node))
        check_rows(
            self, "edge_feats", edge_feats, relation.num_edges, input_width(self.project_edge)
        )
        filters = self.project_edge(edge_feats)
        return self.project_out(aggregate(relation, "sum", self.project_node(src), filters))


def _softplus_layer(in_width: int, out_width: int) -> tuple[nn.Module, nn.Module]:
    return nn.Linear(in_width, out_width), ShiftedSoftplus()
