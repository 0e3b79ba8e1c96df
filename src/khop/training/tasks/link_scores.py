"""The candidates of the link task, how each ranks the held-out links, and their blend."""

import functools
import threading
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from khop import rng
from khop.training import metrics, team
from khop.training.columns import as_numbers
from khop.training.messages import spans
from khop.training.network import Network
from khop.training.ranking.baselines import Baselines, Ranker
from khop.training.ranking.mixture import Mixture, at_k, best_targets, fitted_weights
from khop.training.recipe import IS_LINK, PAIR
from khop.training.run_folder import RunFolder
from khop.training.splits import TEST, VALIDATION
from khop.training.task import PIECE_ROWS, Model
from khop.training.tasks.link_steps import NetworkRanker, SteppedTask

RIVALS = 1000
# So many sources are scored against all targets: fewer of them if the targets are many.
_FEWEST_SOURCES, _MOST_SOURCES, _MOST_SCORES = 500, 5000, 2 * 10**8
# A blend is fitted on so many times the ``top`` of each candidate.
_LISTED, _MOST_LISTED = 4, 100
_STREAM = 4


class Recommender(NamedTuple):
    """A ``network``, if it is used, and the ``baselines`` by name that add to it, with weights."""

    network: Network | None
    baselines: dict[str, tuple[Ranker, float]]


class RankedTask(SteppedTask):
    """An outcome (K, 2) is a held-out link's reciprocal rank among rivals, and its rank among all.

    That rank is infinite past the ``top``, and NaN if its source is not among those scored.
    """

    @functools.cached_property
    def baselines(self) -> Baselines:
        """The rankers of the links that are not held out."""
        messages, size = self.view.messages, self.source.num_nodes
        pairs = messages.edge_column(PAIR)[messages.edge_column(IS_LINK)]
        links = torch.stack([pairs % size, pairs // size], 1)
        return Baselines(links, self.source.rows, len(self.source.types) < 2, self._arrivals)

    def _arrivals(self) -> Tensor:
        source, cuts = self.source, self.view.messages.recipe.cuts
        column = source.edges.columns[source.edges.find(str(self.plan.options.at))]
        times = as_numbers(column[source.by_pair.indices])
        times, pairs = times[:, 0].nan_to_num(-torch.inf), source.by_pair.values
        pairs, owners = pairs.unique_consecutive(return_inverse=True)
        firsts = times.new_zeros(len(pairs)).scatter_reduce(
            0, owners, times, "amin", include_self=False
        )
        order = firsts.argsort(stable=True)[: int((firsts < cuts[0]).sum()) if cuts else None]
        links = torch.stack([pairs[order] // source.num_nodes, pairs[order] % source.num_nodes], 1)
        return links[links[:, 0] != links[:, 1]]

    def fit_baselines(self, run: RunFolder, stop: threading.Event) -> dict[str, Tensor]:
        chosen, checked = {}, {}
        for name in self.plan.baselines:
            tried = []
            for setting in self.baselines.settings(name):
                if team.from_first("ranking", stop.is_set):
                    raise KeyboardInterrupt
                tried.append(
                    (setting, self.outcomes(self.baselines.ranker(name, setting), VALIDATION))
                )
            chosen[name], checked[name] = max(tried, key=lambda x: self._merit(x[1]))
        team.first_rank_does("ranking", lambda: run.write_settings(chosen))
        return checked

    def _merit(self, outcomes: Tensor) -> tuple[float, float]:
        return metrics.rank(str(self.plan.options.metric), self.scores(outcomes, VALIDATION))

    def baseline(self, run: RunFolder, name: str) -> Ranker:
        return self.baselines.ranker(name, run.settings()[name])

    def blend(self, models: Mapping[str, Model], weights: Mapping[str, float]) -> Recommender:
        layer, used = str(self.plan.layer), [name for name in weights if weights[name]]
        baselines = {name: (models[name], weights[name]) for name in used if name != layer}
        return Recommender(models[layer] if layer in used else None, baselines)

    def blended(self, blend: Recommender, outcomes: Mapping[str, Tensor], split: int) -> Tensor:
        return self.outcomes(blend, split)

    def ranker(self, model: Model, nodes: Tensor | None = None) -> Ranker:
        """With all ranks, return a model's ranker of ``nodes`` (K,), or of all."""
        if isinstance(model, Network):
            return NetworkRanker(model, self.reach_of(nodes, model.hops))
        if not isinstance(model, Recommender):
            return model
        own = [] if model.network is None else [(self.ranker(model.network, nodes), 1.0)]
        return Mixture([*own, *model.baselines.values()])

    def barred(self, split: int | None, sources: Tensor) -> tuple[Tensor, Tensor]:
        """Return what ``sources`` (B,) are not offered: themselves, and the targets they have."""
        found = [self.view.messages.links_from(sources), (torch.arange(len(sources)), sources)]
        if split == TEST:
            src, dst = self._by_source(self.items(VALIDATION))
            owners, places = spans(src, sources, sources + 1)
            found.append((owners, dst[places]))
        return torch.cat([rows for rows, _ in found]), torch.cat([nodes for _, nodes in found])

    @staticmethod
    def _by_source(links: Tensor) -> Tensor:
        return links[links[:, 0].argsort()].T.contiguous()

    def _drawn(self, nodes: Tensor, most: int) -> Tensor:
        key = rng.derive_key(0, self.plan.options.seed, _STREAM)
        draws = rng.random_bits(key, self.source.rows[nodes])
        return nodes[draws.topk(min(most, len(nodes))).indices].sort().values

    def _sources(self, split: int) -> Tensor:
        most = min(max(_MOST_SCORES // len(self.source.span(1)), _FEWEST_SOURCES), _MOST_SOURCES)
        return self._drawn(self.items(split)[:, 0].unique(), most)

    def _best(self, ranker: Ranker, split: int, top: int) -> Tensor:
        """With all ranks, return the best targets (S, top) of the split's scored sources, or -1."""
        sources, barred = (
            team.own_share(self._sources(split)),
            functools.partial(self.barred, split),
        )
        pieces = best_targets(ranker, sources, self.source.span(1), barred, top, self.device)
        return team.gathered(torch.cat([x.where(y > -torch.inf, -1) for _, x, y in pieces]))

    def _ranks(self, best: Tensor, split: int) -> Tensor:
        """Return the rank (K,) of each of a split's links among the ``best`` (S, top)."""
        (src, dst), sources, size = self.items(split).T, self._sources(split), self.source.num_nodes
        offered, order = (sources[:, None] * size + best).where(best >= 0, -1).flatten().sort()
        links, places = spans(offered, src * size + dst, src * size + dst + 1)
        ranks = torch.where(torch.isin(src, sources), torch.inf, torch.nan)
        return ranks.index_put_((links,), (order[places] % best.shape[1] + 1).float())

    @torch.no_grad()
    def outcomes(self, model: Model, split: int) -> Tensor:
        ranker = self.ranker(model)
        ranks = self._ranks(self._best(ranker, split, self.plan.options.top), split)
        return torch.stack([self._reciprocal_ranks(ranker, split), ranks], 1)

    def _reciprocal_ranks(self, ranker: Ranker, split: int) -> Tensor:
        """Each link competes with seeded targets, other than its source and that one's own."""
        rivals, found = self._drawn(self.source.nodes_at(1), RIVALS), []
        known_src, known_dst = self._by_source(self.view.messages.links_into(rivals))
        known_places, add = torch.searchsorted(rivals, known_dst), ranker.among(rivals)
        for links in team.own_share(self.items(split)).split(PIECE_ROWS):
            src, dst = links.T.contiguous()
            add(false := torch.zeros(len(src), len(rivals), device=self.device), src, 1.0)
            true, is_exempt = (
                ranker.pairs(src, dst)[:, None].to(self.device),
                rivals == src[:, None],
            )
            rows, places = spans(known_src, src, src + 1)
            is_exempt[rows, known_places[places]] = True
            false.masked_fill_(is_exempt.to(self.device), -torch.inf)
            # A tie counts half, or a model that says the same of all would look perfect.
            found.append((1 + ((false > true).sum(1) + (false >= true).sum(1)) / 2).reciprocal())
        return team.gathered(torch.cat(found))

    def trivial(self, split: int) -> Tensor:
        count, links = len(self.source.span(1)), self.source.rows[self.items(split)]
        chance = torch.arange(1, min(RIVALS + 1, count) + 1).reciprocal().mean()
        ranks = rng.random_bits(0, links[:, 0], links[:, 1]) % count + 1
        return torch.stack([chance.expand(len(links)), ranks], 1)

    def _each(self, outcomes: Tensor, split: int) -> dict[str, Tensor]:
        is_scored = ~outcomes[:, 1].isnan()
        found = at_k(self.items(split)[is_scored, 0], outcomes[is_scored, 1], self.plan.options.top)
        return {"mrr": outcomes[:, 0].double(), **found}

    def scores(self, outcomes: Tensor, split: int) -> dict[str, float]:
        means = {name: float(x.mean()) for name, x in self._each(outcomes, split).items()}
        return means | {"loss": -means["mrr"]}

    def weigh(self, models: Mapping[str, Model], checked: Mapping[str, Tensor]) -> dict[str, float]:
        """Return the weights of a sum of scores, in which the network's, if used, is 1."""
        rankers, sources = [*map(self.ranker, models.values())], self._sources(VALIDATION)
        depth = min(_LISTED * self.plan.options.top, _MOST_LISTED)
        lists = torch.cat([self._best(x, VALIDATION, depth) for x in rankers], 1).sort(1).values
        is_listed = (lists >= 0) & (lists.diff(dim=1, prepend=lists[:, :1] - 1) != 0)
        src, dst = sources[:, None].expand_as(lists)[is_listed], lists[is_listed]
        scores, gains = torch.zeros(*lists.shape, len(rankers)), torch.zeros(lists.shape)
        for place, ranker in enumerate(rankers):
            pieces = map(ranker.pairs, src.split(PIECE_ROWS), dst.split(PIECE_ROWS))
            scores[..., place][is_listed] = torch.cat([*pieces])
        held, size = self.items(VALIDATION), self.source.num_nodes
        counts = held[:, 0].bincount(minlength=size).clamp(1, self.plan.options.top)
        gains[is_listed] = (
            torch.isin(src * size + dst, held[:, 0] * size + held[:, 1]) / counts[src]
        )
        found = team.from_first("weighing", lambda: fitted_weights(scores, is_listed, gains, depth))
        winner = max(checked, key=lambda name: self._merit(checked[name]))
        single = {name: float(name == winner) for name in models}
        if not found.any() or len(sources) < 2:
            return single
        weights = dict(zip(models, found.tolist(), strict=True))
        unit = weights.get(str(self.plan.layer)) or max(weights.values())
        weights = {name: weight / unit for name, weight in weights.items()}
        both = checked[winner], self.outcomes(self.blend(models, weights), VALIDATION)
        alone, mixed = (self._each(x, VALIDATION)[str(self.plan.options.metric)] for x in both)
        # The best of several is partly lucky, so it must lead by more than chance would.
        if (alone - mixed).mean() > 2 * (alone - mixed).std() / len(alone) ** 0.5:
            return single
        return weights
