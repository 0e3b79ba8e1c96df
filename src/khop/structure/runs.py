"""Consecutive runs of rows as a relation, for a tracer, which lets no length be read."""

import torch
from torch import Tensor

from khop.runtime.watchers import assert_none
from khop.structure.relation import Relation


def assert_lengths(lengths: Tensor, total: int, what: str) -> None:
    """Make the traced program check that ``lengths`` (B,) divide up ``total`` rows."""
    wrong = torch.cat([lengths < 0, (lengths.sum() != total)[None]])
    assert_none(wrong, f"{what} do not sum to the number of rows.")


def runs_relation(lengths: Tensor, total: int, what: str) -> Relation:
    """Return the relation whose edge i leads from row i to its run, given ``lengths`` (B,).

    Its ids are in range even if the lengths do not sum to ``total``, which the program checks.
    """
    lengths, count = lengths.long(), lengths.shape[0]
    assert_lengths(lengths, total, what)
    # A row's run is the number of runs that end before it. ONNX has no binary search.
    ends = lengths.cumsum(0).clamp(0, total)
    passed = ends.new_zeros(total + 1).scatter_add(0, ends, torch.ones_like(ends)).cumsum(0)
    rows = torch.arange(total, device=lengths.device)
    return Relation.from_coo(rows, passed.index_select(0, rows).clamp(max=count - 1), total, count)
