"""Stored columns as numbers and as names."""

import math
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from khop import rng
from khop.tables.cells import MISSING_TIME

_SAMPLE_ROWS, _SAMPLE_VALUES = 100_000, 1 << 23


def as_numbers(rows: Tensor) -> Tensor:
    """Return stored rows (K, ...) as floats (K, D), with NaN for a missing time."""
    rows = rows.reshape(len(rows), math.prod(rows.shape[1:]))
    if rows.dtype == torch.int64:
        return rows.double().masked_fill_(rows == MISSING_TIME, math.nan)
    return rows if rows.dtype == torch.float64 else rows.float()


def as_words(names: pa.Array | None) -> pa.Array:
    """Return what a column's codes stand for, as text. A column without names holds booleans."""
    return pa.array(["false", "true"] if names is None else names).cast(pa.large_string())


def places_in(known: Sequence[str], names: pa.Array | None) -> Tensor:
    """Return the place (C + 1,) in ``known`` of each of ``names`` (C,), or -1. The last is -1.

    A name that is not there may still be found in another letter case.
    """
    words, known = as_words(names), pa.array(known, pa.large_string())
    places = pc.index_in(words, known)
    if places.null_count:
        places = pc.coalesce(places, pc.index_in(pc.utf8_lower(words), pc.utf8_lower(known)))
    return torch.cat([torch.tensor(places.fill_null(-1).to_numpy()).long(), torch.tensor([-1])])


def shuffled_sample(keys: Tensor) -> Tensor:
    """Return some rows (K,) to judge columns by, chosen by their ``keys`` (M,)."""
    return rng.random_bits(0, keys).topk(min(len(keys), _SAMPLE_ROWS), largest=False).indices


def sample_for(sample: Tensor, shape: Sequence[int]) -> Tensor:
    """Return as much of ``sample`` (K,) as a column of ``shape`` (M, ...) can afford."""
    return sample[: max(_SAMPLE_VALUES // max(math.prod(shape[1:]), 1), 1000)]
