"""A weighted sum of rankers, the best targets by one, and the search for its weights."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from khop.training.ranking.baselines import Adding, Ranker

_PIECE_SCORES, _LEAST_SOURCES = 1 << 24, 32
_STEPS, _ROUNDS = (0, 0.125, 0.25, 0.5, 1, 2, 4), 2
# A weight changes only for such a gain, which chance alone seldom gives.
_LEAST_GAIN = 1.005
# With so many sources, the weights lie halfway between the fitted ones and equal ones.
_TRUSTED_SOURCES = 300
Barred = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From sources (B,) to the links not to offer them: a place among the sources, and a node (X,)."""


class Mixture:
    """A ``Ranker`` that adds up others, each times its weight."""

    def __init__(self, parts: Sequence[tuple[Ranker, float]]) -> None:
        self._parts = parts

    def among(self, targets: Tensor) -> Adding:
        """Return what scores any sources with each of ``targets`` (R,)."""
        parts = [(ranker.among(targets), weight) for ranker, weight in self._parts]
        return lambda out, sources, scale: [add(out, sources, scale * x) for add, x in parts]

    def pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        """Return the score (B,) of each link."""
        return torch.stack([x * ranker.pairs(src, dst) for ranker, x in self._parts]).sum(0)


def best_targets(
    ranker: Ranker, sources: Tensor, targets: range, barred: Barred, top: int, device: torch.device
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield, for runs of ``sources`` (B,), the best nodes (B, top) and their scores.

    Where too few are left to offer, the score is minus infinity.
    """
    add = ranker.among(torch.arange(targets.start, targets.stop))
    size = max(_PIECE_SCORES // len(targets), _LEAST_SOURCES)
    buffer = torch.empty(min(size, len(sources)), len(targets), device=device)
    for some in sources.split(size):
        add(scores := buffer[: len(some)].zero_(), some, 1.0)
        rows, nodes = barred(some)
        is_target = (targets.start <= nodes) & (nodes < targets.stop)
        scores[rows[is_target], nodes[is_target] - targets.start] = -torch.inf
        best, places = scores.topk(min(top, len(targets)))
        yield some, places.cpu() + targets.start, best.cpu()


def at_k(owners: Tensor, ranks: Tensor, top: int) -> dict[str, Tensor]:
    """Return the recall, precision and NDCG (S,) of each source's ``top`` targets.

    Each true link has its source in ``owners`` (K,), and its rank from 1 in ``ranks`` (K,).
    """
    _, owners, counts = owners.unique(return_inverse=True, return_counts=True)
    is_hit = (ranks <= top).double()
    hits = owners.bincount(is_hit, len(counts))
    gains = owners.bincount(is_hit / (ranks.double() + 1).log2(), len(counts))
    places = torch.arange(min(top, len(ranks)), dtype=torch.float64)
    ideal = (places + 2).log2().reciprocal().cumsum(0)[counts.clamp(max=top) - 1]
    return {"recall": hits / counts, "precision": hits / top, "ndcg": gains / ideal}


def fitted_weights(scores: Tensor, is_listed: Tensor, gains: Tensor, depth: int) -> Tensor:
    """Return the weights (C,) whose sum of scores (S, L, C) puts the most gain near the top.

    Each of S sources has a list of targets, where ``is_listed`` (S, L), with ``gains`` (S, L).
    """
    counts = is_listed.sum(1).clamp(min=1)[:, None, None]
    centred = scores - (scores * is_listed[..., None]).sum(1, keepdim=True) / counts
    spreads = centred[is_listed].square().mean(0).sqrt().nan_to_num(0).clamp(min=1e-12)
    scores, depth = centred / spreads, min(depth, scores.shape[1])
    discounts = torch.arange(2, depth + 2).log2().reciprocal()

    def merit(weights: Tensor) -> float:
        places = (scores @ weights).masked_fill_(~is_listed, -torch.inf).topk(depth).indices
        return float((gains.gather(1, places) * discounts).sum())

    singles = torch.eye(scores.shape[2])
    weights = max(singles, key=merit)
    reached = merit(weights)
    for _ in range(_ROUNDS * len(singles)):
        trials = [weights * (1 - one) + step * one for one in singles for step in _STEPS]
        trial = max((x for x in trials if x.any()), key=merit)
        if merit(trial) <= reached * _LEAST_GAIN:
            break
        weights, reached = trial, merit(trial)
    doubt = _TRUSTED_SOURCES / (_TRUSTED_SOURCES + len(scores))
    return (
        ((1 - doubt) * weights / weights.sum() + doubt / len(weights)) * (spreads > 1e-9) / spreads
    )
