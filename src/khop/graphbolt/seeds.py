"""From a batch's seeds, which may be pairs or hyperlinks, to the nodes that are sampled for."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from khop.graphbolt.compaction import numbered
from khop.graphbolt.errors import CheckError
from khop.graphbolt.names import seed_type_str_to_ntypes


def seed_nodes(seeds: Any, times: Any) -> tuple[Any, Any, Any]:
    """Return the nodes (R,) in ``seeds``, their times (R,), and the seeds as positions among them.

    Seeds (B,) are their own nodes, and have no positions. The nodes of seeds (B, H) are distinct
    unless there are ``times`` (B,), since a node then sees other edges each time.
    """
    is_typed = isinstance(seeds, Mapping)
    parts = list(seeds.values()) if is_typed else [seeds]
    ranks = {part.ndim if isinstance(part, Tensor) else 0 for part in parts}
    if ranks not in ({1}, {2}):
        found = [getattr(part, "shape", part) for part in parts]
        raise CheckError(f'"seeds" must all be tensors (B,) or all (B, H), not {found}.')
    if times is not None and isinstance(times, Mapping) != is_typed:
        raise CheckError('"timestamp" must be a dict by type exactly if "seeds" is.')
    if ranks == {1}:
        return seeds, times, None
    if not is_typed:
        nodes, (places,) = numbered(None, [seeds.flatten()], times is None)
        if times is not None:
            times = _time_of_each(seeds, times).repeat_interleave(seeds.shape[1])
        return nodes, times, places.view(seeds.shape)
    return _typed_seed_nodes(seeds, times)


def _typed_seed_nodes(seeds: Mapping[str, Tensor], times: Any) -> tuple[Any, Any, Any]:
    columns: dict[str, list[tuple[str, int]]] = {}
    for key, rows in seeds.items():
        for column, ntype in enumerate(seed_type_str_to_ntypes(key, rows.shape[1])):
            columns.setdefault(ntype, []).append((key, column))
    nodes, compacted = {}, {key: torch.empty_like(rows) for key, rows in seeds.items()}
    for ntype, owned in columns.items():
        vectors = [seeds[key][:, column] for key, column in owned]
        nodes[ntype], labels = numbered(None, vectors, times is None)
        for (key, column), places in zip(owned, labels, strict=True):
            compacted[key][:, column] = places
    if times is not None:
        times = {
            ntype: torch.cat([_time_of_each(seeds[key], times[key]) for key, _ in owned])
            for ntype, owned in columns.items()
        }
    return nodes, times, compacted


def _time_of_each(seeds: Tensor, times: Tensor) -> Tensor:
    """Return a time (B,) for each seed: negative pairs take that of their positive pair."""
    ratio, rest = divmod(len(seeds), max(len(times), 1))
    if times.ndim != 1 or rest or (len(seeds) > 0) != (len(times) > 0):
        raise CheckError(f'"timestamp" has the shape {tuple(times.shape)} for {len(seeds)} seeds.')
    return torch.cat([times, times.repeat_interleave(max(ratio - 1, 0))])


def labels_and_indexes(count: int, ratio: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Describe ``count`` positive pairs that are followed by ``ratio`` negative ones for each."""
    labels = (torch.arange(count * (1 + ratio), device=device) < count).float()
    queries = torch.arange(count, device=device)
    return labels, torch.cat([queries, queries.repeat_interleave(ratio)])
