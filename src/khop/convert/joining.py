"""Put the edges or the features of several parts one after another."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from khop.core import Frame
from khop.errors import DGLError
from khop.structure import Relation, index_dtype


def as_tensor(numbers: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return a list of ints as a tensor (K,), several times sooner than ``torch.tensor``."""
    values = torch.from_numpy(np.array(numbers, dtype=np.int64))
    return values.to(dtype).to(device, non_blocking=True)


def joined_relation(
    parts: Sequence[Relation],
    src_starts: Sequence[int],
    dst_starts: Sequence[int],
    num_src: int,
    num_dst: int,
) -> Relation:
    """Return the edges of all ``parts``, each with its node ids raised by its starts."""
    if max(num_src, num_dst) >= 2**63:
        raise DGLError(f"{max(num_src, num_dst)} nodes are too many for 64-bit ids.")
    sources, targets = zip(*[part.coo() for part in parts], strict=True)
    lengths = [part.num_edges for part in parts]
    dtype = index_dtype(num_src, num_dst, sum(lengths))
    src, dst = torch.cat(sources).to(dtype), torch.cat(targets).to(dtype)
    shifts = spread(src_starts, lengths, dtype, src.device)
    src += shifts
    dst += shifts if dst_starts == src_starts else spread(dst_starts, lengths, dtype, src.device)
    return Relation.from_coo(src, dst, num_src, num_dst)


def spread(
    values: Sequence[int], lengths: Sequence[int], dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Return each of ``values`` as many times as its entry of ``lengths`` says."""
    if device.type == "cpu":
        kind = np.int32 if dtype == torch.int32 else np.int64
        return torch.from_numpy(np.array(values, dtype=kind).repeat(lengths))
    repeats = as_tensor(lengths, torch.int64, device)
    return as_tensor(values, dtype, device).repeat_interleave(repeats, output_size=sum(lengths))


def with_rows(frames: Sequence[Frame]) -> Sequence[Frame]:
    """Return the frames that have rows; the others need not have the same features."""
    return [frame for frame in frames if frame.num_rows] or frames


def joined_frame(frames: Sequence[Frame], keys: Iterable[str]) -> Frame:
    """Return the rows of all ``frames`` under ``keys``, which each must have in one scheme."""
    joined = Frame(sum([frame.num_rows for frame in frames]))
    for key in keys:
        try:
            parts = [frame[key] for frame in frames]
        except KeyError:
            raise DGLError(f"Some of the parts to be joined lack the feature {key!r}.") from None
        joined.columns[key] = _joined_column(key, parts)
    return joined


def _joined_column(key: str, parts: list[Tensor]) -> Tensor:
    # `cat` compares the shapes, but it would promote dtypes.
    if len({part.dtype for part in parts}) == 1:
        try:
            return torch.cat(parts)
        except RuntimeError:
            if len({part.shape[1:] for part in parts}) == 1:
                raise
    schemes = list(dict.fromkeys((tuple(part.shape[1:]), part.dtype) for part in parts))
    raise DGLError(f"Feature {key!r} must have one row shape and dtype, but has {schemes}.")
