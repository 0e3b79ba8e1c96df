"""A run's model: its candidates, and the weight of each in the answer."""

from collections.abc import Mapping
from typing import Protocol

from khop.training.network import Answering
from khop.training.view import Reach


class Candidate(Protocol):
    """A model that sees ``hops`` edges far."""

    name: str
    hops: int

    def answering(self, reach: Reach) -> Answering:
        """Return what answers for the items whose nodes are in ``reach``."""


class Blend:
    """A ``Candidate`` whose answers are the weighted mean of others'."""

    name = "blend"

    def __init__(self, candidates: Mapping[str, Candidate], weights: Mapping[str, float]) -> None:
        self._parts = [(candidates[name], weight) for name, weight in weights.items() if weight]
        self.hops = max(candidate.hops for candidate, _ in self._parts)

    def answering(self, reach: Reach) -> Answering:
        """Return what answers for the items whose nodes are in ``reach``."""
        (first, weight), *rest = [(model.answering(reach), weight) for model, weight in self._parts]
        return lambda *items: sum(
            (x * answer(*items) for answer, x in rest), weight * first(*items)
        )
