"""What graphs, subgraphs and mini-batches share: moving between devices, and printing."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Self

from khop.core.column import LazyColumn, deferred
from khop.loading.transfer import staged


def moved(value: Any, device: Any, non_blocking: bool = False) -> Any:
    """Return nested lists, tuples and dicts with all that has a ``to`` method on ``device``.

    The device "pinned" is page-locked host memory.
    """
    if isinstance(value, dict):
        return {key: moved(item, device, non_blocking) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [moved(item, device, non_blocking) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, LazyColumn):
        if device == "pinned":
            return value.read().pin_memory()
        return deferred(value, device=torch.device(device))
    if device == "pinned":
        return value.pin_memory() if hasattr(value, "pin_memory") else value
    if isinstance(value, Tensor):
        return staged(value, torch.device(device), non_blocking)
    if not hasattr(value, "to"):
        return value
    return value.to(device, non_blocking=True) if non_blocking else value.to(device)


def _all_pinned(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_all_pinned, value.values() if isinstance(value, dict) else value))
    return value.is_pinned() if hasattr(value, "is_pinned") else not isinstance(value, LazyColumn)


class Movable:
    """An object whose attributes, including those that users add, move together."""

    def to(self, device: Any, non_blocking: bool = False) -> Self:
        """Move every tensor to ``device`` or to "pinned" memory, in place, and return self."""
        vars(self).update(moved(vars(self), device, non_blocking))
        return self

    def pin_memory(self) -> Self:
        """Move every tensor to pinned memory, in place, and return self."""
        return self.to("pinned")

    def is_pinned(self) -> bool:
        """Say whether every tensor is in pinned memory."""
        return _all_pinned(vars(self))


class Ready:
    """The result of a call with ``async_op=True``, which has been computed already."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def wait(self) -> Any:
        """Return the result."""
        return self._value


def per_type(change: Callable[[Any], Any], value: Any) -> Any:
    """Apply ``change`` to a value, or to each in a dict by type."""
    if isinstance(value, Mapping):
        return {key: change(item) for key, item in value.items()}
    return change(value)


def first_tensor(value: Any) -> Tensor | None:
    """Return a tensor itself, or the first in a dict by type."""
    values = value.values() if isinstance(value, Mapping) else [value]
    return next((item for item in values if isinstance(item, Tensor)), None)


def describe(owner: object, fields: Mapping[str, Any], outdent: int = 0) -> str:
    """Print ``fields`` one below the other, as the arguments of the owner's class."""
    title = type(owner).__name__
    margin = "\n" + " " * (len(title) + 1 - outdent)
    lines = [
        f"{name}={value!r},".replace("\n", margin + " " * (len(name) + 1))
        for name, value in fields.items()
    ]
    return f"{title}({margin.join(lines)}\n)"
