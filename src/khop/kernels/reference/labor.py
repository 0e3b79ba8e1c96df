"""Layer-neighbour sampling (Balin and Catalyurek, 2023): one variate for each neighbour."""

from typing import Any

import torch
from torch import Tensor

from khop.kernels.reference._shared import offsets, padded, row_of_entries
from khop.kernels.reference.pick import MOST_ROOM
from khop.kernels.reference.slicing import slice_rows
from khop.rng import random_uniform

# Iteration ends when the expected number of neighbours falls by less than this share.
TOLERANCE = 1e-4


def pick_by_variate(
    indptr: Tensor,
    indices: Tensor,
    rows: Tensor,
    chances: Tensor | None,
    fanout: int,
    key: int,
    next_key: int,
    drift: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Keep the entries of ``rows`` (R,) whose variate is below their float64 ``chances`` (E,).

    Without chances, all in a row have ``fanout / degree``. An entry's variate is draw 0 of its
    index under ``key``, or under ``next_key`` if its draw 1 under ``key`` is below ``drift``.
    Returns what ``slice_rows`` does without edge ids.
    """
    spans, neighbors, positions = slice_rows(indptr, indices, None, rows)
    owner = row_of_entries(spans)
    moved = random_uniform(key, neighbors, 1) < drift
    variates = random_uniform(next_key, neighbors).where(moved, random_uniform(key, neighbors))
    limits = fanout / spans.diff()[owner].double() if chances is None else chances[positions]
    kept = variates < limits
    return offsets(owner[kept].bincount(minlength=len(rows))), neighbors[kept], positions[kept]


def fit_chances(
    indptr: Tensor, labels: Tensor, bound: int, weights: Tensor, fanout: int, rounds: int
) -> Tensor:
    """Return chances (E,) that give each row the variance of ``fanout`` > 0 uniform picks.

    A row's chances are ``min(1, c * shape)`` for one c. The shape is at first the float64
    ``weights`` (E,), which are at most 1. In each of ``rounds``, or until convergence if that is
    negative, it becomes the highest chance that any row gives the entry's label, below ``bound``.
    """
    rows = row_of_entries(indptr)

    def sums(values: Tensor) -> Tensor:
        return weights.new_zeros(len(indptr) - 1).index_add_(0, rows, values.double())[rows]

    present, squares, mass = weights > 0, weights.square(), sums(weights)
    degrees = sums(present)
    target = sums(squares) + mass.square() * (1 / fanout - 1 / degrees)

    def fitted(shape: Tensor) -> Tensor:
        certain = present & (degrees <= fanout)
        while True:
            scale = sums((squares / shape).where(present & ~certain, 0))
            scale /= target - sums(squares * certain)
            chances = (scale * shape).where(present & ~certain, certain.double())
            if not (chances[~certain] >= 1).any():
                return chances
            certain |= chances >= 1

    chances, before = fitted(weights), torch.inf
    while rounds:
        highest = weights.new_zeros(bound).scatter_reduce_(0, labels.long(), chances, "amax")
        if highest.sum() >= before * (1 - TOLERANCE):
            break
        chances, before, rounds = fitted(highest[labels]), float(highest.sum()), rounds - 1
    return chances


def pick_padded_by_variate(
    indptr: Tensor, indices: Tensor, rows: Tensor, *rule: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Do as ``pick_by_variate``, padded as ``pick_padded`` does to all the entries of ``rows``.

    If there are more than ``MOST_ROOM`` of those, nothing is padded.
    """
    size = int((indptr[rows + 1] - indptr[rows]).sum())
    picked = pick_by_variate(indptr, indices, rows, *rule)
    return padded(*picked, size) if size <= MOST_ROOM else picked
