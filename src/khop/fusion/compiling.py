"""Keep fusion and ``torch.compile`` out of each other's way.

The compiler cannot trace a deferred tensor. It would run the code uncompiled, or refuse it.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch._C._dynamo.eval_frame import get_eval_frame_callback

_Result = TypeVar("_Result")


def involves_compiler(function: Any) -> bool:
    """Say whether compiled code calls ``function``, or ``function`` names something compiled."""
    compiler = sys.modules.get("torch._dynamo.eval_frame")
    if compiler is None or not any(compiler.cached_backends.values()):
        return False
    return get_eval_frame_callback() is not None or any(map(_is_compiled, _named_by(function)))


def uncompiled(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Hide ``function`` from the compiler, without importing that, which takes a second."""
    hidden = torch._disable_dynamo(function)

    def call(*args: Any) -> _Result:
        return (hidden if "torch._dynamo" in sys.modules else function)(*args)

    return call


def _named_by(function: Any) -> Iterator[Any]:
    yield function
    if isinstance(function, functools.partial):
        yield from (*function.args, *function.keywords.values(), *_named_by(function.func))
    elif inspect.ismethod(function):
        yield from (function.__self__, *_named_by(function.__func__))
    elif inspect.isfunction(function):
        yield from map(function.__globals__.get, function.__code__.co_names)
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # The variable is not yet assigned.
                yield cell.cell_contents


def _is_compiled(value: Any) -> bool:
    if isinstance(value, torch.nn.Module):
        return any(_is_wrapper(x) for part in value.modules() for x in vars(part).values())
    return _is_wrapper(value)


def _is_wrapper(value: Any) -> bool:
    return inspect.isfunction(value) and hasattr(value, "_torchdynamo_orig_callable")
