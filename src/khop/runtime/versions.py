"""Notice that an object was replaced, or that a tensor was changed in place."""

from typing import Any

from torch import Tensor


def versions(inputs: list[Any]) -> list[tuple[int, int]]:
    """Return marks that differ once one of ``inputs`` is replaced or changed in place."""
    return [
        (id(item), item._version if isinstance(item, Tensor) and not item.is_inference() else 0)
        for item in inputs
    ]
