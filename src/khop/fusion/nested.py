"""Find and replace the tensors among nested arguments. PyTorch's own trees are slower."""

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor


def found_in(value: Any, kind: Any) -> Iterator[Any]:
    """Yield each instance of ``kind``."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, Tensor | tuple | list | dict):
                yield from found_in(item, kind)


def replaced(value: Any, kind: Any, change: Callable[[Any], Any]) -> Any:
    """Return ``value`` with ``change`` applied to each instance of ``kind``."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, dict):
        return {key: replaced(item, kind, change) for key, item in value.items()}
    if isinstance(value, tuple | list) and any(True for _ in found_in(value, kind)):
        items = [replaced(item, kind, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value
