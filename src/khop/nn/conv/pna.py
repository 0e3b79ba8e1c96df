"""Principal neighbourhood aggregation, and its directional extension."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from khop.autograd import sddmm
from khop.batching import broadcast_nodes
from khop.core import DGLGraph, contents
from khop.errors import DGLError
from khop.nn._checks import check_choice, check_shape, square_relation_of
from khop.nn._messages import by_degree
from khop.nn._products import is_plain, linear_of_parts
from khop.nn._ranges import check_counts
from khop.nn.conv._edges import project_parts
from khop.nn.conv._statistics import AGGREGATORS, DIRECTIONAL, Mailboxes
from khop.structure import Relation

# Each scaler is this power of log(degree + 1) / delta.
_SCALERS = {"identity": 0, "amplification": 1, "attenuation": -1}


def _scale(degrees: Tensor, delta: float, exponent: int) -> Tensor:
    return (degrees.clamp(min=1).log1p() / delta).pow(exponent)


class _Tower(nn.Module):
    """The convolution of one slice of the features: ``M`` makes messages and ``U`` updates."""

    def __init__(self, layer: "PNAConv", dropout: float) -> None:
        super().__init__()
        width, statistics = layer.tower_in_size, len(layer._aggregators) * len(layer._scalers)
        self.aggregators, self.scalers, self.delta = (
            layer._aggregators,
            layer._scalers,
            layer._delta,
        )
        self.M = nn.Linear(2 * width + layer.edge_feat_size, width)
        self.U = nn.Linear((1 + statistics) * width, layer.tower_out_size)
        self.dropout, self.batchnorm = nn.Dropout(dropout), nn.BatchNorm1d(layer.tower_out_size)

    def forward(
        self, graph: DGLGraph, feat: Tensor, edge_feat: Tensor | None, eig_vec: Tensor | None
    ) -> Tensor:
        relation = contents(graph).relations[0]
        mail, parts = self._mailboxes(relation, feat, edge_feat), []
        for name in self.aggregators:
            if name in DIRECTIONAL and eig_vec is not None:
                column, kind = DIRECTIONAL[name]
                parts.append(mail.directional(kind, eig_vec[:, column], feat))
            else:
                parts.append(mail.statistic(name))
        joined = torch.cat(parts, 1).to(feat.dtype)
        scaled = [
            joined * by_degree(relation, False, _scale, joined, float(self.delta), exponent)
            if (exponent := _SCALERS[name])
            else joined
            for name in self.scalers
        ]
        sizes = graph.batch_num_nodes()[:, None]
        by_graph_size = broadcast_nodes(graph, sizes.clamp(min=1).rsqrt().to(feat.dtype))
        return self.dropout(
            self.batchnorm(linear_of_parts(self.U, [feat, *scaled]) * by_graph_size)
        )

    def _mailboxes(self, relation: Relation, feat: Tensor, edge_feat: Tensor | None) -> Mailboxes:
        on_edges = [] if edge_feat is None else [edge_feat]
        if not is_plain(self.M):
            ends = [sddmm(relation, "copy_lhs", feat, None, at) for at in "uv"]
            return Mailboxes(relation, self.M(torch.cat(ends + on_edges, 1)), "e", None)
        sent, own, *from_edge = project_parts(self.M, [feat, feat, *on_edges], 1)
        if not from_edge:
            return Mailboxes(relation, sent, "u", own)
        return Mailboxes(relation, sddmm(relation, "add", sent, from_edge[0], "u", "e"), "e", own)


class PNAConv(nn.Module):
    """PNA (Corso et al., 2020): several statistics of the messages, each scaled in several ways.

    Args:
        in_size: The input width.
        out_size: The output width.
        aggregators: Any of "mean", "sum", "max", "min", "std", "var", and "moment3" to "moment5".
        scalers: Any of "identity", "amplification", which multiplies by
            ``log(degree + 1) / delta``, and "attenuation", which divides by it.
        delta: The mean of ``log(degree + 1)`` over the training set.
        dropout: The dropout rate of each tower's result.
        num_towers: The features are cut into this many slices, each with its own weights.
        edge_feat_size: The width of the edge features, or 0 for none.
        residual: Whether to add the input, which happens only if the widths are equal.
    """

    _known_aggregators: Sequence[str] = AGGREGATORS

    def __init__(
        self,
        in_size: int,
        out_size: int,
        aggregators: Sequence[str],
        scalers: Sequence[str],
        delta: float,
        dropout: float = 0.0,
        num_towers: int = 1,
        edge_feat_size: int = 0,
        residual: bool = True,
    ) -> None:
        super().__init__()
        for name in aggregators:
            check_choice(self, "an aggregator", name, self._known_aggregators)
        for name in scalers:
            check_choice(self, "a scaler", name, _SCALERS)
        check_counts(self, 1, num_aggregators=len(aggregators), num_towers=num_towers)
        if in_size % num_towers or out_size % num_towers:
            raise DGLError(
                f"num_towers is {num_towers}, but must divide in_size ({in_size}) "
                f"and out_size ({out_size})."
            )
        self.in_size, self.out_size, self.edge_feat_size = in_size, out_size, edge_feat_size
        self.tower_in_size, self.tower_out_size = in_size // num_towers, out_size // num_towers
        self._aggregators, self._scalers, self._delta = aggregators, scalers, delta
        self.residual = residual and in_size == out_size
        self._build_towers(num_towers, dropout)
        self.mixing_layer = nn.Sequential(nn.Linear(out_size, out_size), nn.LeakyReLU())

    def _build_towers(self, count: int, dropout: float) -> None:
        self.towers = nn.ModuleList(_Tower(self, dropout) for _ in range(count))

    def forward(
        self, graph: DGLGraph, node_feat: Tensor, edge_feat: Tensor | None = None
    ) -> Tensor:
        """Map (N, in_size) to (N, out_size). ``edge_feat`` is (E, edge_feat_size), if above 0."""
        return self._convolve(graph, node_feat, edge_feat, None)

    def _convolve(
        self, graph: DGLGraph, feat: Tensor, edge_feat: Tensor | None, eig_vec: Tensor | None
    ) -> Tensor:
        relation = square_relation_of(self, graph)
        check_shape(self, "node_feat", feat, relation.num_src, self.in_size)
        if self.edge_feat_size:
            check_shape(self, "edge_feat", edge_feat, relation.num_edges, self.edge_feat_size)
        results = [
            tower(graph, part, edge_feat if self.edge_feat_size else None, eig_vec)
            for tower, part in zip(self.towers, feat.split(self.tower_in_size, 1), strict=True)
        ]
        result = self.mixing_layer(torch.cat(results, 1))
        return result + feat if self.residual else result


class DGNConv(PNAConv):
    """Directional graph network (Beaini et al., 2021): ``PNAConv`` with directional aggregators.

    "dir1-av" to "dir3-av" average the messages along the gradient of an eigenvector, and "dir1-dx"
    to "dir3-dx" take their derivative along it. The arguments are those of ``PNAConv``.
    """

    _known_aggregators = (*AGGREGATORS, *DIRECTIONAL)

    def __init__(
        self,
        in_size: int,
        out_size: int,
        aggregators: Sequence[str],
        scalers: Sequence[str],
        delta: float,
        dropout: float = 0.0,
        num_towers: int = 1,
        edge_feat_size: int = 0,
        residual: bool = True,
    ) -> None:
        options = (dropout, num_towers, edge_feat_size, residual)
        super().__init__(in_size, out_size, aggregators, scalers, delta, *options)
        # Drawn a second time, so that a seed gives the weights that it gives in DGL.
        self._build_towers(num_towers, dropout)
        columns = [DIRECTIONAL[name][0] for name in aggregators if name in DIRECTIONAL]
        self._num_eig_vecs, self.use_eig_vec = max(columns, default=-1) + 1, bool(columns)

    def forward(
        self,
        graph: DGLGraph,
        node_feat: Tensor,
        edge_feat: Tensor | None = None,
        eig_vec: Tensor | None = None,
    ) -> Tensor:
        """Map (N, in_size) to (N, out_size), along Laplacian eigenvectors ``eig_vec`` (N, K)."""
        if self.use_eig_vec:
            count = square_relation_of(self, graph).num_src
            check_shape(self, "eig_vec", eig_vec, count, None)
            assert eig_vec is not None
            check_shape(self, "eig_vec", eig_vec, count, max(eig_vec.shape[1], self._num_eig_vecs))
        return self._convolve(graph, node_feat, edge_feat, eig_vec)
