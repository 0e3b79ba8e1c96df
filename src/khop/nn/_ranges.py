"""Checks on the counts that modules are built with, and on the ids that they look up."""

import numbers
from typing import Any

import torch
from torch import Tensor

from khop.errors import DGLError
from khop.runtime.watchers import assert_none, hides_values, unbatched
from khop.structure.ids import ID_DTYPES


def check_counts(owner: object, least: int, **counts: Any) -> None:
    """Raise unless each of ``counts`` is an integer of at least ``least``."""
    for name, count in counts.items():
        if not isinstance(count, numbers.Integral) or int(count) < least:
            raise DGLError(
                f"{type(owner).__name__} needs {name} to be an integer of at least {least}, "
                f"not {count!r}."
            )


def check_integers(owner: object, name: str, values: Any) -> None:
    """Raise unless ``values`` is an int32 or int64 tensor."""
    if not isinstance(values, Tensor) or values.dtype not in ID_DTYPES:
        kind = values.dtype if isinstance(values, Tensor) else type(values).__name__
        raise DGLError(f"{type(owner).__name__} expects {name} as int32 or int64, not {kind}.")


def check_ids(owner: object, name: str, ids: Tensor, stop: int, start: int = 0) -> None:
    """Raise unless ``ids``, of any shape, are in [start, stop). Compiled look-ups check theirs."""
    check_integers(owner, name, ids)
    if hides_values():
        message = f"{type(owner).__name__} expects {name} from {start} to {stop - 1}."
        return assert_none((ids < start) | (ids >= stop), message)
    if torch.compiler.is_dynamo_compiling() or not ids.numel():
        return
    low, high = map(int, torch.aminmax(unbatched(ids)))
    if low < start or high >= stop:
        raise DGLError(
            f"{type(owner).__name__} expects {name} from {start} to {stop - 1}, "
            f"but got {low if low < start else high}."
        )
