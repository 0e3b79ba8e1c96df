"""The model of a run with a label: its candidates, and the weight of each in the answer."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from torch import Tensor

NAME = "blend"


class Candidate(Protocol):
    """A model that sees ``hops`` edges far."""

    name: str
    hops: int

    def answering(self, reach: Any) -> Callable[..., Tensor]:
        """Return what answers for the items that are in ``reach``."""


class Blend:
    """A ``Candidate`` whose answers are the weighted mean of others'."""

    name = NAME

    def __init__(self, candidates: Mapping[str, Candidate], weights: Mapping[str, float]) -> None:
        self.weights = weights
        self._parts = [(candidates[name], weight) for name, weight in weights.items() if weight]
        self.hops = max(candidate.hops for candidate, _ in self._parts)

    def answering(self, reach: Any) -> Callable[..., Tensor]:
        """Return what answers for the items that are in ``reach``."""
        (first, weight), *rest = [(model.answering(reach), weight) for model, weight in self._parts]

        def answers(*items: Any) -> Tensor:
            return sum((x * answer(*items) for answer, x in rest), weight * first(*items))

        return answers
