"""DGL's helpers for removing edges after they were picked, which users' own samplers call."""

from typing import Any

import torch
from torch import Tensor

from khop.core import EID, DGLGraph, contents
from khop.core.base import by_type
from khop.sampling.links import without_edges


class Filter:
    """A set of ids (X,) to test others against."""

    def __init__(self, ids: Tensor) -> None:
        self._ids = ids

    def find_included_indices(self, test: Tensor) -> Tensor:
        """Return the positions (K,) in ``test`` (T,) of the ids that are in the set."""
        return torch.isin(test, self._ids).nonzero()[:, 0].to(test.dtype)

    def find_excluded_indices(self, test: Tensor) -> Tensor:
        """Return the positions (K,) in ``test`` (T,) of the ids that are not."""
        return torch.isin(test, self._ids, invert=True).nonzero()[:, 0].to(test.dtype)


class EidExcluder:
    """Removes from a sample the edges whose ``EID`` is in ``exclude_eids``, ids or a dict."""

    def __init__(self, exclude_eids: Any) -> None:
        self._ids = {} if exclude_eids is None else by_type(exclude_eids)

    def __call__(self, frontier: DGLGraph, weights: list[Tensor] | None = None) -> Any:
        """Return the remaining graph, and if given, what remains of each relation's weights."""
        given = {frontier.get_etype_id(etype): ids for etype, ids in self._ids.items()}
        rest = without_edges(frontier, [given.get(index) for index in range(len(frontier.etypes))])
        if weights is None:
            return rest
        return rest, [
            values[~torch.isin(frame[EID], given[index])]
            if index in given and len(values)
            else values
            for index, (frame, values) in enumerate(
                zip(contents(frontier).edge_frames, weights, strict=True)
            )
        ]
