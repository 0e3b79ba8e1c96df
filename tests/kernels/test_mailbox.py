import numpy as np
import pytest
import torch

from khop.kernels.cpu import mailbox as cpu
from khop.kernels.reference import mailbox as reference


@pytest.mark.parametrize("backend", [reference, cpu])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(5, 1, 3), (9, 4, 16), (3, 7, 37)])
@pytest.mark.parametrize("largest", [False, True])
def test_against_numpy(backend, dtype, shape, largest, on_any_threads):
    choices = torch.tensor([-torch.inf, torch.inf, torch.nan, *range(-4, 5)], dtype=dtype)
    messages = choices[torch.randint(len(choices), shape)]
    values, positions = on_any_threads(backend.find_extremes, messages, largest)
    exact = messages.double().numpy()
    winners = (np.argmax if largest else np.argmin)(exact, 1, keepdims=True)
    np.testing.assert_array_equal(positions, winners[:, 0])
    np.testing.assert_array_equal(values.double(), np.take_along_axis(exact, winners, 1)[:, 0])
    placed = on_any_threads(backend.place_extremes, values, positions, shape[1])
    is_winner = winners == np.arange(shape[1])[:, None]
    np.testing.assert_array_equal(placed.double(), np.where(is_winner, exact, 0))
