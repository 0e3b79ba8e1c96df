import hypothesis
import torch
from hypothesis import strategies

from khop.kernels.cpu.radix import sort_keys


@hypothesis.given(strategies.lists(strategies.integers(0, 2**63 - 1)), strategies.integers(0, 63))
def test_keys_of_any_width_are_sorted(keys, shift):
    keys = [key >> shift for key in keys]
    assert sort_keys(torch.tensor(keys, dtype=torch.int64)).tolist() == sorted(keys)
