"""Which samplers and stages may run on threads, and how the others are made to repeat."""

import contextlib
import inspect
import itertools
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

_DECLARATION = "thread_safe"
_NEVER_RUN_FOR_A_BATCH = frozenset(
    ["__init__", "__repr__", "__str__", "__getstate__", "__setstate__", "__annotate_func__"]
)


def runs_on_threads(part: Any) -> bool:
    """Say whether several threads may call a sampler, a stage or a feature at once.

    It says so itself, with ``thread_safe = True``, or its class does. A subclass keeps that as long
    as it brings no code of its own into sampling. ``_parts`` may list what it calls in turn.
    """
    return _is_declared(part) and all(map(runs_on_threads, getattr(part, "_parts", ())))


def is_declared_by_user(part: Any) -> bool:
    """Say whether the nearest ``thread_safe`` of ``part`` is in a user's code."""
    holders = (x for x in (part, *type(part).__mro__) if _DECLARATION in getattr(x, "__dict__", ()))
    return any(
        x is part or not x.__module__.startswith("khop.") for x in itertools.islice(holders, 1)
    )


def _is_declared(part: Any) -> bool:
    own, classes = getattr(part, "__dict__", {}), type(part).__mro__
    if _DECLARATION in own:
        return bool(own[_DECLARATION])
    depth = next((at for at, kind in enumerate(classes) if _DECLARATION in vars(kind)), None)
    if depth is None or not getattr(part, _DECLARATION):
        return False
    declaring = classes[depth]
    if depth and any(map(_is_users_function, own.values())):
        return False
    return not any(
        _changes_sampling(name, value, declaring)
        for kind in classes[:depth]
        for name, value in vars(kind).items()
    )


def _changes_sampling(name: str, value: Any, base: type) -> bool:
    if isinstance(value, property) or name == "__getattr__":
        return True
    is_method = callable(value) or inspect.ismethoddescriptor(value)
    return is_method and hasattr(base, name) and name not in _NEVER_RUN_FOR_A_BATCH


def _is_users_function(value: Any) -> bool:
    is_function = inspect.isfunction(value) or inspect.ismethod(value)
    return is_function and not str(value.__module__).startswith("khop.")


@contextlib.contextmanager
def seeded_globally(key: int) -> Iterator[None]:
    """Seed the CPU generators of PyTorch, NumPy and Python with ``key``, and restore them after."""
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()
    torch.default_generator.manual_seed(key)
    np.random.seed([key >> 32, key & 0xFFFFFFFF, 1])
    random.seed(key)
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])
