"""What the host knows about arrays on a GPU, so that it need not wait to ask.

A fact lapses once its array is changed in place. Facts are kept only about arrays that khop made,
since PyTorch does not count every kind of change, such as one by another library.
"""

import functools
import weakref
from typing import Any

import torch
from torch import Tensor

_facts: dict[int, tuple[weakref.ref[Tensor], int, dict[str, Any]]] = {}


def note(array: Tensor, **facts: Any) -> Tensor:
    """Keep ``facts`` about ``array`` if it is on a GPU, and return it."""
    if array.is_cuda and facts and not (torch.compiler.is_compiling() or array.is_inference()):
        # A callback written in Python can swallow Ctrl-C.
        alive = weakref.ref(array, functools.partial(_facts.pop, id(array)))
        _facts[id(array)] = alive, array._version, facts_of(array) | facts
    return array


def facts_of(array: Tensor) -> dict[str, Any]:
    """Return the facts that still hold for ``array``."""
    if not array.is_cuda or torch.compiler.is_compiling():
        return {}
    entry = _facts.get(id(array))
    return entry[2] if entry is not None and entry[1] == array._version else {}


def as_known(copy: Tensor, original: Tensor) -> Tensor:
    """Return ``copy``, which has the values of ``original`` and so shares its facts."""
    return note(copy, **facts_of(original)) if copy.is_cuda and copy is not original else copy


def values_of(array: Tensor) -> list[int]:
    """Return ``array`` (K,) as a list, without a wait if its ``values`` were noted."""
    known = facts_of(array).get("values")
    return array.tolist() if known is None else known
