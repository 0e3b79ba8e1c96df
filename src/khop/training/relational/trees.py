"""Boosted trees on a row's own columns, and on counts, means and recency along its links."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from khop import autograd
from khop.training import boosting, projection
from khop.training.encoder import Encoder
from khop.training.labels import Label
from khop.training.plan import Relations
from khop.training.projection import Projection, Room
from khop.training.relational.routes import JOINED_ROWS, SUMMED_ROWS, tree_routes
from khop.training.relational.scene import Scene, Visit, grouped

# Rows that are aggregated are read briefly, since each of their numbers gives several features.
_BRIEF = Room(kept=24, number_axes=8, flags=10, token_axes=2)
_LATEST = (1, 3, JOINED_ROWS, SUMMED_ROWS)
_SUMMED_WINDOWS = 3
_PIECE_SEEDS = 1024


def fit_projections(scene: Scene, samples: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return a brief projection of each table from its sampled rows, and last the target's own."""
    tables = scene.relations.tables
    rooms = [*((table, _BRIEF) for table in tables), (tables[0], Room())]
    inputs = {x: scene.read(x, samples[x][: projection.MOST_SAMPLED]) for x in tables}
    fitted = [Projection.fitted(scene.encoders[x], inputs[x], room) for x, room in rooms]
    return projection.to_tensors(fitted)


def _reduced(visit: Visit, how: str, values: Tensor, is_taken: Tensor | None = None) -> Tensor:
    """Reduce ``values`` (K, W) to (A, W), over those rows that are taken. None give NaN."""
    starts, members = visit.starts, torch.arange(len(values))
    if is_taken is not None:
        starts = torch.nn.functional.pad(is_taken.cumsum(0), (1, 0))[starts]
        members = members[is_taken]
    if not values.numel():
        return torch.full((len(starts) - 1, values.shape[1]), torch.nan)
    found = autograd.spmm(grouped(starts, members, len(values)), "copy_lhs", how, values, None)
    return found.masked_fill_((starts.diff() == 0)[:, None], torch.nan)


def _known_mean(visit: Visit, values: Tensor) -> Tensor:
    is_known = ~values.isnan()
    return _reduced(visit, "sum", values.nan_to_num(0)) / _reduced(visit, "sum", is_known.float())


class RowTrees:
    """A model of ``label``, from what ``fit_projections`` returned. Its ``boosters`` are apart."""

    name, hops = boosting.NAME, 2

    def __init__(self, label: Label, relations: Relations, stored: Mapping[str, Tensor]) -> None:
        *brief, self._own = projection.from_tensors(stored, len(relations.tables) + 1)
        self._brief = dict(zip(relations.tables, brief, strict=True))
        self._relations, self.route = relations, tree_routes(relations)
        # Hundreds of features say nearly the same, and splits at random average over them.
        self.boosters = boosting.Boosters(label, feature_fraction=0.25, extra_trees=True)

    def answering(self, scene: Scene) -> Callable[[Tensor], Tensor]:
        """Return what turns seeds (B, 3) into answers (B, outputs)."""
        return lambda seeds: self.boosters.predict(self.features(scene, seeds))

    def features(self, scene: Scene, seeds: Tensor) -> Tensor:
        """Return the features (B, W) of ``seeds`` (B, 3)."""
        found = torch.zeros(0, 0)
        for number, some in enumerate(seeds.split(_PIECE_SEEDS)):
            visit = scene.visit(self.route, some)
            own = self._own.apply(scene.encoders[visit.route.table], visit.inputs)[visit.places]
            parts = [own, visit.ages, scene.clock(some), *self._below(scene, visit)]
            if not number:
                found = torch.empty(len(seeds), sum(part.shape[1] for part in parts) + 1)
            torch.cat(
                [*parts, torch.zeros(len(some), 1)],
                1,
                out=found[number * _PIECE_SEEDS :][: len(some)],
            )
        return found

    def _values(self, scene: Scene, visit: Visit) -> Tensor:
        table = visit.route.table
        return self._brief[table].apply(scene.encoders[table], visit.inputs)[visit.places]

    def _below(self, scene: Scene, visit: Visit) -> list[Tensor]:
        """Return features (K, ...) of a visit's rows, from the routes that go on from there."""
        parts = []
        for below in visit.below:
            if below.counts is None:
                own = [self._values(scene, below), below.ages, *self._below(scene, below)]
                # A row that is passed through on the way to its other rows is read elsewhere.
                parts.append(
                    _reduced(below, "sum", torch.cat(own[2 * (visit.route.most == 1) :], 1))
                )
            elif below.below:
                parts.append(_known_mean(below, torch.cat(self._below(scene, below), 1)))
            elif below.route.most == SUMMED_ROWS:
                parts += [below.counts, *self._history(scene, below)]
            else:
                parts += [below.counts[:, -2:], _reduced(below, "mean", self._values(scene, below))]
        return parts

    def _history(self, scene: Scene, visit: Visit) -> list[Tensor]:
        table, values, ranks = visit.route.table, self._values(scene, visit), visit.ranks()
        assert visit.counts is not None
        kept = self._brief[table].kept
        numbers = values[:, : len(kept)].contiguous()
        amounts = _amounts(scene.encoders[table], kept, numbers)
        parts = [_reduced(visit, "mean", amounts) * visit.counts[:, -1:]]
        if table not in self._relations.times:
            extremes = [_reduced(visit, how, numbers) for how in ("min", "max")]
            return [
                *parts,
                *extremes,
                _reduced(visit, "mean", values),
                _known_mean(visit, visit.ages),
            ]
        for count in _LATEST:
            parts.append(_reduced(visit, "mean", values, ranks < count))
            parts.append(_reduced(visit, "max", visit.ages[:, :1].contiguous(), ranks < count))
        parts += [_reduced(visit, how, numbers, ranks < JOINED_ROWS) for how in ("min", "max")]
        parts.append(_reduced(visit, "sum", visit.ages[:, 1:].contiguous(), ranks < 1))
        for place, window in [*enumerate(self._relations.windows)][-_SUMMED_WINDOWS:]:
            # Past the rows that are read, a total is estimated from their mean.
            means = _reduced(visit, "mean", amounts, visit.ages[:, 0] <= window)
            parts.append(means.nan_to_num_(0) * visit.counts[:, place, None])
        return parts


def _amounts(encoder: Encoder, kept: Tensor, numbers: Tensor) -> Tensor:
    """Return those encoded ``numbers`` (K, X) that are no flags, in proportion to their values."""
    offsets = []
    for column in (x for x in encoder.columns if x.is_numeric):
        offsets += [x / y for x, y in zip(column.center, column.scale, strict=True)]
        offsets += [torch.nan] * column.has_gaps
    own = torch.tensor(offsets)[kept]
    return (encoder.unsquashed(numbers) + own)[:, ~own.isnan()].contiguous()
