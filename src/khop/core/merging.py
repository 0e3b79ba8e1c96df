"""Merge what several relations deliver to one node type."""

import functools
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from khop.errors import DGLError

Merger = Callable[[list[Tensor]], Tensor]


def mean_of(parts: Sequence[Tensor]) -> Tensor:
    """Return the mean of tensors of one shape. Halves are not rounded on the way."""
    if all(part.dtype in (torch.float16, torch.bfloat16) for part in parts):
        return torch.stack(list(parts)).mean(0)
    return functools.reduce(torch.add, parts) / len(parts)


_MERGERS: dict[str, Merger] = {
    "sum": lambda parts: functools.reduce(torch.add, parts),
    "mean": mean_of,
    "max": lambda parts: torch.stack(parts).max(0).values,
    "min": lambda parts: torch.stack(parts).min(0).values,
    "stack": lambda parts: torch.stack(parts, 1),
}


def check_merger(how: str | Merger) -> None:
    """Raise unless ``how`` is a function or the name of a way to merge."""
    if not callable(how) and how not in _MERGERS:
        raise DGLError(f"The cross reducer must be a function or one of {list(_MERGERS)}: {how!r}.")


def merged(results: list[Mapping[str, Tensor]], how: str | Merger) -> Mapping[str, Tensor]:
    """Merge features (N, ...) key by key. "stack" gives (N, R, ...) for R results."""
    if len(results) == 1 and how != "stack":
        return results[0]
    by_key: dict[str, list[Tensor]] = {}
    for result in results:
        for key, values in result.items():
            by_key.setdefault(key, []).append(values)
    if callable(how):
        return {key: how(parts) for key, parts in by_key.items()}
    for key, parts in by_key.items():
        if any(part.shape != parts[0].shape for part in parts):
            shapes = [tuple(part.shape) for part in parts]
            raise DGLError(f"Relations deliver {key!r} in different shapes: {shapes}.")
    return {key: _MERGERS[how](parts) for key, parts in by_key.items()}
