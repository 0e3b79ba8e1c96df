"""Let several pieces of work on a GPU share one wait of the host.

Work that must know a size before it can go on is a generator. It yields a list of integer tensors
without axes, and is sent their values.
"""

import functools
from collections.abc import Callable, Generator, Iterable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

_Value = TypeVar("_Value")
_Arguments = ParamSpec("_Arguments")
Asking = Generator[list[Tensor], list[int], _Value]


def all_answered(works: Iterable[Asking[_Value]]) -> list[_Value]:
    """Return the result of each of ``works``, after as many waits as the longest needs."""
    results: list[Any] = []
    due: list[tuple[int, Asking[_Value], Any]] = []
    for work in works:
        due.append((len(results), work, None))
        results.append(None)
    while True:
        asking = []
        for place, work, answer in due:
            try:
                asking.append((place, work, work.send(answer)))
            except StopIteration as end:
                results[place] = end.value
        if not asking:
            return results
        values = iter(torch.stack([x for *_, asked in asking for x in asked]).tolist())
        due = [(place, work, [next(values) for _ in asked]) for place, work, asked in asking]


def answered(work: Asking[_Value]) -> _Value:
    """Return the result of ``work``, which waits by itself."""
    return all_answered([work])[0]


def asks(steps: Callable[_Arguments, Asking[_Value]]) -> Callable[_Arguments, _Value]:
    """Make a plain function of a generator. ``steps_of`` gives the generator back."""

    @functools.wraps(steps)
    def alone(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Value:
        return answered(steps(*args, **kwargs))

    alone.steps = steps  # type: ignore[attr-defined]
    return alone


def steps_of(function: Callable[..., _Value], *args: Any) -> Asking[_Value]:
    """Call any function, and leave its waits to the caller if ``asks`` made it."""
    if (steps := getattr(function, "steps", None)) is None:
        return function(*args)
    return (yield from steps(*args))
