"""A table's inputs as a few numbers, which trees can take and neighbours can average."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from khop.training.encoder import NAMES, Encoder, Inputs
from khop.training.network import bags

MOST_SAMPLED = 20_000


class Room(NamedTuple):
    """The most numbers that are kept, axes for the others, flags of names, and axes for tokens."""

    kept: int = 256
    number_axes: int = 48
    flags: int = 48
    token_axes: int = 32


class Projection(NamedTuple):
    """The places (X,) of the numbers that are kept, and bases (F, A) and (V, B) for the rest."""

    kept: Tensor
    number_basis: Tensor
    token_basis: Tensor

    @classmethod
    def fitted(cls, encoder: Encoder, sample: Inputs, room: Room) -> "Projection":
        """Send vectors and texts to their principal axes, and give the commonest names a flag."""
        numbers, tokens, owners = sample.numbers.cpu(), sample.tokens.cpu(), encoder.number_owners
        is_kept = (owners.bincount()[owners] <= room.number_axes) | (len(owners) <= room.kept // 2)
        is_kept &= is_kept.cumsum(0) <= room.kept
        counts = tokens.flatten().long().bincount(minlength=len(encoder.token_weights))
        names = [x.form == NAMES and x.kind != "set" for x in encoder.columns for _ in x.vocabulary]
        shares = counts * torch.tensor([False, *names])
        flagged = shares.topk(min(room.flags, int(shares.count_nonzero()))).indices
        weights = encoder.token_weights.index_fill(0, flagged, 0)[tokens]
        rows, places = weights.nonzero(as_tuple=True)
        scaled = torch.nn.functional.normalize(weights)[rows, places]
        where, size = torch.stack([rows, tokens[rows, places]]), (len(tokens), len(counts))
        words = torch.sparse_coo_tensor(where, scaled, size, check_invariants=False)
        flags = (torch.arange(len(counts))[:, None] == flagged).float()
        return cls(
            is_kept.nonzero()[:, 0],
            _axes(numbers * ~is_kept, room.number_axes * bool(len(numbers) and (~is_kept).any())),
            torch.cat([flags, _axes(words, room.token_axes * bool(len(rows)))], 1),
        )

    def apply(self, encoder: Encoder, inputs: Inputs) -> Tensor:
        """Return the ``inputs`` of K rows as numbers (K, W), the kept ones first."""
        device = inputs.numbers.device
        kept, number_basis, token_basis = (part.to(device) for part in self)
        parts = [inputs.numbers[:, kept], inputs.numbers @ number_basis]
        if token_basis.shape[1]:
            tables = encoder.token_weights.to(device), encoder.token_owners.to(device)
            parts.append(bags(encoder, *tables, inputs.tokens, token_basis))
        return torch.cat(parts, 1)


def _axes(matrix: Tensor, count: int) -> Tensor:
    if not count:
        return torch.zeros(matrix.shape[1], 0)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        return torch.svd_lowrank(matrix, min(count, *matrix.shape), 4)[2].contiguous()


def to_tensors(projections: Sequence[Sequence[Tensor]]) -> dict[str, Tensor]:
    """Name the parts of several projections."""
    return {
        f"projection{place}.{field}": part.contiguous()
        for place, projection in enumerate(projections)
        for field, part in zip(Projection._fields, projection, strict=True)
    }


def from_tensors(stored: Mapping[str, Tensor], count: int) -> list[Projection]:
    """Undo ``to_tensors``."""
    return [
        Projection(*(stored[f"projection{place}.{field}"] for field in Projection._fields))
        for place in range(count)
    ]
