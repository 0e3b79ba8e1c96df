"""Attention within each pair of sets of a batch, by padding sets of like size to one shape."""

from typing import Any

import torch
from torch import Tensor, nn

from khop.nn._uncompiled import uncompiled
from khop.nn.transformer._all_pairs import attend, join_heads, split_heads
from khop.runtime.watchers import hides_values, is_recording
from khop.structure.runs import runs_relation

# All sets are padded together unless that multiplies the pairs by more than this.
_MOST_WASTE = 3
_NEGLIGIBLE_PAIRS = 1 << 14


@uncompiled
def attend_within_sets(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    num_heads: int,
    queries: Tensor,
    keys: Tensor,
    dropout: nn.Module,
) -> Tensor:
    """Let each set's run of ``query`` (Q, H * D) attend to its run of ``key`` (K, H * D).

    ``queries`` and ``keys`` (B,) are the lengths of the runs. The result is (Q, H * D), and 0 in a
    set without keys.
    """
    mixed, places = [], []
    for group in _size_classes(queries, keys):
        asking, is_query = _padded_rows(queries, group)
        asked, is_key = _padded_rows(keys, group)
        padded = [
            split_heads(nn.functional.embedding(rows, values), num_heads)
            for values, rows in ((query, asking), (key, asked), (value, asked))
        ]
        hidden = None if not is_recording() and is_key.all() else ~is_key[:, None, None]
        real = _real_places(is_query, queries, query.shape[0])
        result = join_heads(attend(padded[0], padded[1], padded[2], hidden, dropout=dropout))
        mixed.append(result.flatten(0, 1).index_select(0, real))
        places.append(asking.flatten()[real])
    if len(mixed) == 1:
        return mixed[0]
    return torch.cat(mixed).index_select(0, torch.cat(places).argsort())


def _real_places(is_real: Tensor, sizes: Tensor, total: int) -> Tensor:
    """Return where ``is_real`` (G, L), flattened, is true."""
    if not hides_values():
        return is_real.flatten().nonzero()[:, 0]
    # All sets are then in one group, and the tracer can know how many places there are.
    rows, owners = (ends.long() for ends in runs_relation(sizes, total, "The sets' sizes").coo())
    return owners * is_real.shape[1] + rows - (sizes.cumsum(0) - sizes)[owners]


def _size_classes(queries: Tensor, keys: Tensor) -> list[Tensor]:
    """Group the sets so that one large set does not make all the others as costly."""
    padded_pairs = queries.shape[0] * queries.max() * keys.max()
    if is_recording() or padded_pairs <= _MOST_WASTE * (queries * keys).sum() + _NEGLIGIBLE_PAIRS:
        return [torch.arange(queries.shape[0], device=queries.device)]
    octaves = torch.stack([queries, keys], 1).float().frexp().exponent
    _, classes, counts = octaves.unique(dim=0, return_inverse=True, return_counts=True)
    return list(classes.argsort(stable=True).split(counts.tolist()))


def _padded_rows(sizes: Tensor, group: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows (G, L) of the sets ``group`` (G,), and which of them are not padding."""
    last = (sizes.sum() - 1).clamp(min=0)
    starts, sizes = (sizes.cumsum(0) - sizes)[group, None], sizes[group, None]
    longest: Any = sizes.max() if torch.jit.is_tracing() else sizes.max().item()
    if hides_values():
        # PyTorch must know that the padded axis is neither empty nor one to broadcast.
        longest = sizes.max().clamp(min=2).item()
        torch._check(longest >= 2)
    steps = torch.arange(longest, device=sizes.device)
    real = steps < sizes
    # A set is padded with a row of its own, since weight 0 would not hide a NaN from another.
    return (starts + steps * real).clamp(max=last), real
