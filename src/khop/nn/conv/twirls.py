"""TWIRLS (Yang et al., 2021): unfolded descent on an energy, with edges reweighted on the way."""

import itertools

import torch
from torch import Tensor, nn

from khop.autograd import sddmm
from khop.core import DGLGraph, assemble
from khop.core.schema import HOMOGENEOUS
from khop.nn._checks import check_choice, check_shape, square_relation_of
from khop.nn._messages import aggregate, by_degree, collect
from khop.nn._precision import in_range
from khop.nn._ranges import check_counts
from khop.nn._uncompiled import uncompiled
from khop.runtime.watchers import is_transformed, lasting
from khop.structure import Relation

_NORMS = {"none": None, "batch": nn.BatchNorm1d, "layer": nn.LayerNorm}


class TWIRLSUnfoldingAndAttention(nn.Module):
    """Gradient descent on ``|Y - X|^2 + lam tr(Y^T L Y)``, starting from Y = X.

    Reweighting gives an edge of length r the weight ``1 / max(r ** (2 - p), tau)``.

    Args:
        d: The feature width, which matters only with ``use_eta``.
        alp: The step size, or 0 for ``1 / (lam + 1)``.
        lam: The weight of the smoothness term.
        prop_step: The number of steps.
        attn_aft: Reweight the edges after this many steps, if above 0.
        tau: The least value of ``r ** (2 - p)``.
        T: Cut the edges where that value is greater than this, if above 0.
        p: The norm that the reweighting imitates.
        use_eta: Learn a factor for each feature, to measure lengths with.
        init_att: Also reweight before the first step.
        attn_dropout: The dropout rate of the new weights.
        precond: Use Jacobi preconditioning; otherwise L is the normalised Laplacian.
    """

    def __init__(
        self,
        d: int,
        alp: float,
        lam: float,
        prop_step: int,
        attn_aft: int = -1,
        tau: float = 0.2,
        T: float = -1,
        p: float = 1,
        use_eta: bool = False,
        init_att: bool = False,
        attn_dropout: float = 0,
        precond: bool = True,
    ) -> None:
        super().__init__()
        check_counts(self, 0, prop_step=prop_step)
        self.d, self.alp, self.lam = d, alp if alp > 0 else 1 / (lam + 1), lam
        self.prop_step, self.precond = prop_step, precond
        self.attn_aft, self.init_att, self.attn_dropout = attn_aft, init_att, attn_dropout
        self.tau, self.T, self.p, self.use_eta = tau, T, p, use_eta
        self.etas = nn.Parameter(torch.ones(d)) if use_eta else None

    def forward(self, g: DGLGraph, X: Tensor) -> Tensor:
        """Map features (N, d) to smoothed features (N, d)."""
        relation = square_relation_of(self, g)
        reweights = self.init_att or 0 < self.attn_aft <= self.prop_step
        check_shape(self, "X", X, relation.num_src, self.d if self.use_eta and reweights else None)
        return in_range(self._unfold, X, relation)

    def _unfold(self, X: Tensor, relation: Relation) -> Tensor:
        result, weights, degrees = X, None, by_degree(relation, False, torch.clone, X)
        for step in range(self.prop_step):
            if step == self.attn_aft if step else self.init_att:
                weights = self._weights(relation, result)
                degrees = collect(relation, "sum", weights)
                weights = nn.functional.dropout(weights, self.attn_dropout, self.training)
            result = self._descend(relation, weights, degrees, result, X)
        return result

    def _weights(self, relation: Relation, values: Tensor) -> Tensor:
        values = values if self.etas is None else values * self.etas
        squares = values.square().sum(1, keepdim=True)
        lengths = sddmm(relation, "add", squares, squares) - 2 * sddmm(
            relation, "dot", values, values
        )
        cost = (lengths.relu() + 1e-7).pow(1 - self.p / 2).clamp(min=self.tau)
        return (cost.reciprocal() * (cost <= self.T) if self.T > 0 else cost.reciprocal()) + 1e-9

    def _descend(
        self,
        relation: Relation,
        weights: Tensor | None,
        degrees: Tensor,
        now: Tensor,
        start: Tensor,
    ) -> Tensor:
        diagonal = self.lam * (degrees - 1) + 1 if self.precond else degrees
        # A node without in-edges can have nothing on the diagonal.
        scale = diagonal.where(diagonal > 0, 1).rsqrt()
        target = self.lam * scale * aggregate(relation, "sum", now * scale, weights)
        if self.precond:
            target = torch.addcmul(target, start, scale.square())
        else:
            target = (target + start).sub(now, alpha=self.lam)
        return now.add(target - now, alpha=self.alp)


class _Perceptron(nn.Module):
    """Linear maps with norm, ReLU and dropout between them and, if wanted, before the first."""

    def __init__(self, widths: list[int], norm: str, dropout: float, activates_input: bool) -> None:
        super().__init__()
        self.dropout, self.activates_input = dropout, activates_input
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in itertools.pairwise(widths))
        kind = _NORMS[norm] or nn.Identity
        self.norms = nn.ModuleList(kind(width) for width in widths[not activates_input : -1])
        for layer in self.layers:
            nn.init.xavier_normal_(layer.get_parameter("weight"))
            nn.init.zeros_(layer.get_parameter("bias"))

    def forward(self, values: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers, self.activates_input - 1):
            if index >= 0:
                values = self.norms[index](values).relu()
                values = nn.functional.dropout(values, self.dropout, self.training)
            values = layer(values)
        return values


class TWIRLSConv(nn.Module):
    """A perceptron, ``TWIRLSUnfoldingAndAttention`` with one self-loop per node, and another.

    With no perceptron before it, no attention and no input dropout, the propagation is computed on
    the first call and reused in all later ones.

    Args:
        input_d: The input width.
        output_d: The output width.
        hidden_d: The width in between.
        prop_step: The number of propagation steps.
        num_mlp_before: The number of linear maps before propagation.
        num_mlp_after: The number of linear maps after it.
        norm: "none", "batch" or "layer", inside the perceptrons.
        attention: Reweight the edges halfway through.
        attn_bef: Reweight the edges at the start.
        dropout: The dropout rate inside the perceptrons.
        inp_dropout: The dropout rate of the input.

    The other arguments are those of ``TWIRLSUnfoldingAndAttention``.
    """

    def __init__(
        self,
        input_d: int,
        output_d: int,
        hidden_d: int,
        prop_step: int,
        num_mlp_before: int = 1,
        num_mlp_after: int = 1,
        norm: str = "none",
        precond: bool = True,
        alp: float = 0,
        lam: float = 1,
        attention: bool = False,
        tau: float = 0.2,
        T: float = -1,
        p: float = 1,
        use_eta: bool = False,
        attn_bef: bool = False,
        dropout: float = 0.0,
        attn_dropout: float = 0.0,
        inp_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        check_choice(self, "norm", norm, _NORMS)
        check_counts(self, 0, num_mlp_before=num_mlp_before, num_mlp_after=num_mlp_after)
        self.input_d, self.output_d, self.hidden_d = input_d, output_d, hidden_d
        self.inp_dropout = inp_dropout
        self.cacheable = not (attention or num_mlp_before or inp_dropout > 0)
        self.cached_unfolding: Tensor | None = None
        depth = num_mlp_before + num_mlp_after
        widths = [input_d, *[hidden_d] * (depth - 1), output_d][: depth + 1]
        self.mlp_bef = _Perceptron(widths[: num_mlp_before + 1], norm, dropout, False)
        halfway = prop_step // 2 if attention else -1
        reweighting = (halfway, tau, T, p, use_eta, attn_bef, attn_dropout)
        self.unfolding = TWIRLSUnfoldingAndAttention(
            hidden_d, alp, lam, prop_step, *reweighting, precond
        )
        self.mlp_aft = _Perceptron(widths[num_mlp_before:], norm, dropout, num_mlp_before > 0)

    def forward(self, graph: DGLGraph, feat: Tensor) -> Tensor:
        """Map features (N, input_d) to (N, output_d)."""
        relation = square_relation_of(self, graph)
        check_shape(self, "feat", feat, relation.num_src, self.input_d)
        if self.cacheable:
            relation.require_known_edges("TWIRLSConv without a first MLP keeps one graph's result")
        smoothed = self.cached_unfolding
        if smoothed is None:
            hidden = self.mlp_bef(nn.functional.dropout(feat, self.inp_dropout, self.training))
            smoothed = self.unfolding(_with_one_loop_each(relation, graph.idtype), hidden)
            if self.cacheable and not is_transformed(smoothed):
                self.cached_unfolding = lasting(smoothed.clone, True)
        return self.mlp_aft(smoothed)


@uncompiled
def _with_one_loop_each(relation: Relation, idtype: torch.dtype) -> DGLGraph:
    def build() -> Relation:
        src, dst = relation.coo()
        loops, others = torch.arange(relation.num_src, device=src.device), src != dst
        kept = others.nonzero()[:, 0]
        src, dst = (torch.cat([ends.index_select(0, kept), loops]) for ends in (src, dst))
        return Relation.from_coo(src, dst, relation.num_src, relation.num_src)

    return assemble(
        HOMOGENEOUS, [relation.num_src], [relation.cached("one_loop_each", build)], idtype
    )
