"""Scores of predictions. One that is undefined, such as an AUC without positives, is NaN."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

LOWER_IS_BETTER = ("mae", "rmse")


def gain(metric: str, score: float) -> float:
    """Return ``score`` with its sign such that more is better."""
    return -math.inf if math.isnan(score) else -score if metric in LOWER_IS_BETTER else score


def rank(metric: str, scores: Mapping[str, float]) -> tuple[float, float]:
    """Return what is greater for better ``scores``: ``metric``, and then their "loss"."""
    return gain(metric, scores[metric]), -scores["loss"]


def thresholds(scores: Tensor, is_positive: Tensor) -> tuple[Tensor, Tensor]:
    """Count the positive and the negative rows (T,) at or above each distinct score, downwards."""
    descending, order = scores.sort(descending=True)
    is_last = descending.diff(append=descending.new_full((1,), -math.inf)) != 0
    hits = is_positive[order].cumsum(0).double()
    return hits[is_last], (torch.arange(1, len(hits) + 1) - hits)[is_last]


def auc(scores: Tensor, is_positive: Tensor) -> float:
    """Return the chance that a positive row outscores a negative one. A tie counts half."""
    hits, misses = (torch.nn.functional.pad(x, (1, 0)) for x in thresholds(scores, is_positive))
    return float(torch.trapezoid(hits, misses) / (hits[-1] * misses[-1]))


def average_precision(scores: Tensor, is_positive: Tensor) -> float:
    """Return the mean, over the positive rows, of the precision at their scores."""
    hits, misses = thresholds(scores, is_positive)
    return float((hits.diff(prepend=hits.new_zeros(1)) * hits / (hits + misses)).sum() / hits[-1])


def f1(is_predicted: Tensor, is_positive: Tensor) -> float:
    """Return the harmonic mean of precision and recall."""
    return float(2 * (is_predicted & is_positive).sum() / (is_predicted.sum() + is_positive.sum()))


def macro(metric: Callable[[Tensor, Tensor], float], answers: Tensor, truth: Tensor) -> float:
    """Return the mean of ``metric`` over those columns of (K, C) for which it is defined."""
    found = [metric(*pair) for pair in zip(answers.T, truth.T, strict=True)]
    return float(torch.tensor(found, dtype=torch.float64).nanmean())
