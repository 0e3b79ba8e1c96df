"""The types of the arguments that samplers and loaders share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from khop.core import DGLGraph
from khop.core.names import CanonicalEtype
from khop.sampling.source import SampledGraph
from khop.sampling.timed_seeds import TimedSeeds

TypeName = str | CanonicalEtype
"""A node type, or a relation by its name or its triple."""
Ids = Tensor | np.ndarray | Sequence[int]
TypedIds = Ids | Mapping[str, Ids] | Mapping[CanonicalEtype, Ids]
"""Ids (K,), or a dict of them by node type or by relation."""
SeedIds = TypedIds | TimedSeeds
Fanout = int | Mapping[str, int] | Mapping[CanonicalEtype, int]
"""The most edges for each node and relation, or a dict of that by relation; -1 takes all."""
FeatureNames = (
    Sequence[str] | Mapping[str, Sequence[str]] | Mapping[CanonicalEtype, Sequence[str]] | None
)
"""A list of feature names, or a dict of such lists by type."""
Device = torch.device | str | int | None
Blocks = tuple[TypedIds, SeedIds, list[DGLGraph]]
"""The input nodes, the seeds, and a block for each layer, input layer first."""
Exclusion = str | TypedIds | Callable[..., TypedIds | None] | None
ReverseTypes = Mapping[str, str] | Mapping[CanonicalEtype, CanonicalEtype] | None
NegativeSampler = Callable[..., object]
"""From a graph and seed edges to (sources, destinations), or to a dict of them by relation."""


class GraphSampler(Protocol):
    """Anything that turns a graph and a batch of ids into a mini-batch."""

    def sample(self, g: SampledGraph, indices: SeedIds, /) -> object:
        """Return the mini-batch of ``indices``."""
