"""Name the tensors that a model returns."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from khop.errors import DGLError
from khop.exporting.arguments import joined, new_name


def plain(result: Any) -> Any:
    """Return ``result`` in tuples and in dicts by string, which any PyTorch can load."""
    if isinstance(result, Mapping):
        renamed = {joined([key]): plain(item) for key, item in result.items()}
        if len(renamed) != len(result):
            raise DGLError(f"the keys {list(result)} of its result are alike as strings.")
        return renamed
    if isinstance(result, list | tuple):
        return tuple(plain(item) for item in result)
    if result is not None and not isinstance(result, Tensor):
        raise DGLError(f"it returns a {type(result).__name__}, but only tensors can leave it.")
    return result


def named(result: Any, taken: Any = ()) -> dict[str, Tensor]:
    """Return the tensors of a ``plain`` result in order, under names that are not ``taken``."""
    found: dict[str, Tensor] = {}

    def visit(value: Any, *words: Any) -> None:
        if isinstance(value, Tensor):
            found[new_name(words, {*taken, *found})] = value
        elif value is not None:
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                visit(item, *words, key)

    visit(result, "output")
    return found
