"""The network of a database: GraphSAGE with weights for each route, over a target's own past.

Each target has its own tree of rows, so a row is worked out only at the depth where it stands.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from khop import autograd
from khop.structure.ids import uploaded
from khop.training.labels import Label
from khop.training.network import FeedForward, Mixer, Shape
from khop.training.plan import Plan, Relations
from khop.training.relational.routes import Route, network_routes
from khop.training.relational.scene import Scene, Visit, grouped

_DROPOUT = 0.2
# Besides their mean, the latest rows are averaged with weights that fall by 1/e every so many.
_RECENT_ROWS = 3
# Targets that are answered at once, since each brings hundreds of rows.
_PIECE_SEEDS = 1024


def _moved(values: Tensor, device: torch.device) -> Tensor:
    return values.to(device, non_blocking=True)


def _age_features(ages: Tensor, windows: list[int]) -> Tensor:
    """Return (K, 4 D) for ``ages`` (K, D): whether each is known, and its size on three scales."""
    first, middle, last = windows[0], windows[len(windows) // 2], windows[-1]
    scales = [
        ages * 0 + 1,
        (ages / first).log1p() / 4,
        (-ages / middle).exp(),
        (ages / (30 * last)).asinh(),
    ]
    return torch.cat(scales, 1).nan_to_num_(0)


class _Stage(nn.Module):
    """Turns the rows at the end of one route into a term (A, hidden) of those above."""

    def __init__(self, route: Route, relations: Relations, width: int) -> None:
        super().__init__()
        self._windows, self.table = relations.windows, relations.tables.index(route.table)
        dates = len(relations.dates[route.table])
        self.own = nn.Linear(width, width)
        # The ages of a row that is merely named would cost more than all the rest.
        self._is_plain = route.link is not None and not route.most and not route.below
        self.ages = nn.Linear(4 * dates, width, False) if dates and not self._is_plain else None
        self.below = nn.ModuleList(_Stage(below, relations, width) for below in route.below)
        if route.most:
            counts = len(relations.windows) * (route.table in relations.times) + 1
            self.out = nn.Linear(2 * width + counts, width)
        elif route.link is not None and route.below:
            self.out = nn.Linear(width, width)

    def rows(self, visit: Visit, mixers: nn.ModuleList) -> Tensor:
        """Return the rows (K, hidden) of a visit."""
        device = self.own.weight.device
        h = self._distinct(visit, mixers).index_select(0, uploaded(visit.places, device))
        if self.ages is not None:
            h = h.addmm(
                _moved(_age_features(visit.ages, self._windows), device), self.ages.weight.T
            )
        for stage, below in zip(self.below, visit.below, strict=True):
            h = h.add_(stage(below, mixers), alpha=len(self.below) ** -0.5)
        return h

    def _distinct(self, visit: Visit, mixers: nn.ModuleList) -> Tensor:
        inputs = visit.inputs.to(self.own.weight.device)
        nothing = self.own.bias.new_zeros(1, 1).expand(len(inputs.numbers), len(self.own.bias))
        mixed = mixers[self.table](inputs, nothing)
        return mixed + self.own(mixed.relu())

    def forward(self, visit: Visit, mixers: nn.ModuleList) -> Tensor:
        device = self.own.weight.device
        starts = uploaded(visit.starts, device)
        if self._is_plain:
            h = self._distinct(visit, mixers)
            members = grouped(starts, uploaded(visit.places, device), len(h))
            return autograd.spmm(members, "copy_lhs", "sum", h, None)
        h = self.rows(visit, mixers).relu_()
        members = grouped(starts, torch.arange(len(h), device=device), len(h))
        if visit.counts is None:
            return autograd.spmm(members, "copy_lhs", "sum", self.out(h), None)
        weights = (-visit.ranks() / _RECENT_ROWS).exp()[:, None] / _RECENT_ROWS
        pooled = [
            autograd.spmm(members, "copy_lhs", "mean", h, None),
            autograd.spmm(members, "mul", "sum", h, _moved(weights, device)),
            _moved(visit.counts.log1p(), device),
        ]
        return self.out(torch.cat(pooled, 1))


class RowNetwork(nn.Module):
    """Answers for seeds (B, 3), from all that is within ``hops`` links of their rows."""

    name = "sage"

    def __init__(self, plan: Plan, relations: Relations, label: Label) -> None:
        super().__init__()
        options, width = plan.options, plan.options.hidden
        self.hops, self._label = options.layers, label
        self.route = network_routes(relations, options.layers, options.fanout)
        shape = Shape(self.name, width, options.layers, 0, False, 0, 0, _DROPOUT)
        self.mixers = nn.ModuleList(Mixer(encoder, shape) for encoder in plan.encoders)
        self.root = _Stage(self.route, relations, width)
        self.clock = nn.Linear(2 * len(relations.periods) + relations.reads_lag + 1, width, False)
        self.then = nn.Sequential(nn.Dropout(_DROPOUT), FeedForward(width, _DROPOUT))
        self.head = nn.Linear(width, label.outputs)

    def represent(self, clock: Tensor, visit: Visit) -> Tensor:
        """Return the rows (B, hidden) of seeds, from their ``clock`` (B, X) and their ``visit``."""
        times = nn.functional.pad(clock, (0, 1), value=1)
        h = self.root.rows(visit, self.mixers)
        return self.then(h + self.clock(_moved(times, h.device)))

    def forward(self, clock: Tensor, visit: Visit) -> Tensor:
        """Return the outputs (B, outputs)."""
        return self.head(self.represent(clock, visit))

    @torch.no_grad()
    def embed(self, scene: Scene, seeds: Tensor) -> Tensor:
        """Return the rows (B, hidden) of ``seeds`` (B, 3), without dropout."""
        self.eval()
        pieces = seeds.split(_PIECE_SEEDS)
        return torch.cat(
            [self.represent(scene.clock(x), scene.visit(self.route, x)) for x in pieces]
        )

    def answering(self, scene: Scene) -> Callable[[Tensor], Tensor]:
        """Return what turns seeds (B, 3) into answers (B, outputs)."""
        return lambda seeds: self._label.answers(self.head(self.embed(scene, seeds))).detach().cpu()
