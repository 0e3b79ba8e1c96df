"""Steps of layers that must not run in half precision."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


def in_range(step: Callable[..., Tensor], first: Tensor, *others: Any) -> Tensor:
    """Return ``step(first, *others)``; where that would be float16, computed in float32.

    A sum or a degree passes float16's largest number long before the mean that it is for does.
    """
    if not _meets_float16(first):
        return step(first, *others)
    with torch.autocast(first.device.type, enabled=False):
        return step(*[_widened(value) for value in (first, *others)]).half()


def _meets_float16(values: Tensor) -> bool:
    # On a GPU, autocast also covers khop's operators.
    if values.is_cuda and values.dtype != torch.float64 and torch.is_autocast_enabled("cuda"):
        return torch.get_autocast_dtype("cuda") == torch.float16
    return values.dtype == torch.float16


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype == torch.float16 else value


def run_recurrent(network: nn.Module, steps: Tensor, *state: Any) -> Any:
    """Return ``network(steps, *state)``; on the CPU, autocast leaves it in its weights' dtype.

    Autocast would ask oneDNN for a half-precision network, which it has on few processors.
    """
    if not (steps.is_cpu and torch.is_autocast_enabled("cpu")):
        return network(steps, *state)
    dtype = next((weight.dtype for weight in network.parameters()), torch.float32)
    with torch.autocast("cpu", enabled=False):
        return network(steps.to(dtype), *state)
