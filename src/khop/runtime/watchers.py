"""Tell when PyTorch needs to see each step of a computation.

A kernel reads and writes bare memory. Tracers, ``torch.func``, forward derivatives, dispatch modes
and tensor subclasses see nothing of that, so while one is at work a fast path must stand aside.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _functorch, _has_storage, _is_tracing
from torch._C import _len_torch_dispatch_stack as count_modes
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.utils import _python_dispatch

_Value = TypeVar("_Value")
_ORDINARY = (Tensor, torch.nn.Parameter)
_TRACING_MODES = tuple(torch._C._TorchDispatchModeKey.__members__.values())


class Transparent(Tensor):
    """A subclass of khop's own that watches nothing, and gives its memory to a kernel that asks."""


def is_plain(*values: Any) -> bool:
    """Say whether nothing is watching, and each tensor among ``values`` is just its memory.

    Only then may a kernel or a pooled buffer stand in for PyTorch's operators. Strides and
    ``requires_grad`` are the caller's to check. It is false while ``torch.compile`` traces.
    """
    return not (is_dynamo_compiling() or count_modes() or is_transformed(*values))


def is_transformed(*values: Any) -> bool:
    """Say whether work on ``values`` must be made of PyTorch's own differentiable operators.

    ``torch.compile`` and modes that only observe, such as a counter of operations, do not ask for
    that: they can be shown khop's autograd functions and registered operators.
    """
    if is_dynamo_compiling():
        return False
    if _are_functorch_transforms_active() or _is_tracing() or _is_in_tracing_mode():
        return True
    for value in values:
        if isinstance(value, Tensor) and (
            not (type(value) in _ORDINARY or isinstance(value, Transparent))
            or not _has_storage(value)
            or value.is_neg()
            or value.is_conj()
            or value._is_zerotensor()
            or (
                forward_ad._current_level >= 0 and forward_ad.unpack_dual(value).tangent is not None
            )
        ):
            return True
    return False


def is_recording() -> bool:
    """Say whether ``torch.jit.trace``, ``make_fx``, ``torch.export`` or fake tensors are active."""
    return not is_dynamo_compiling() and (_is_tracing() or _is_in_tracing_mode())


def hides_values() -> bool:
    """Say whether a tracer other than ``torch.compile`` forbids reading a tensor's values."""
    return not is_dynamo_compiling() and _is_in_tracing_mode()


def is_symbolic(size: Any) -> bool:
    """Say whether ``size`` is left open by a tracer. Comparing it would tie the program down."""
    return type(size) is torch.SymInt


def unbatched(values: Tensor) -> Tensor:
    """Return what lies under the transforms of ``torch.func``, so that a check may read it.

    Under ``vmap`` it holds the values of all samples, with a further axis.
    """
    while not is_dynamo_compiling() and _functorch.is_functorch_wrapped_tensor(values):
        values = _functorch.get_unwrapped(values)
    return values


def assert_none(wrong: Tensor, message: str) -> None:
    """Make the program that is being traced fail with ``message`` if any of ``wrong`` is true."""
    torch._assert_async(wrong.flatten().long().sum() == 0, message)


def _is_in_tracing_mode() -> bool:
    if not (count_modes() or _python_dispatch._is_in_torch_dispatch_mode):
        return False
    return torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch) or any(
        torch._C._get_dispatch_mode(key) is not None for key in _TRACING_MODES
    )


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Hide the work inside from every watcher, so that its results can outlive them."""
    with contextlib.ExitStack() as stack:
        # Only under a trace: inside ``__torch_dispatch__`` PyTorch refuses to set this state.
        if (trace := torch._C._get_tracing_state()) is not None:
            set_trace = torch._C._set_tracing_state  # type: ignore[attr-defined]
            set_trace(None)
            stack.callback(set_trace, trace)
        stack.enter_context(_python_dispatch._disable_current_modes())
        stack.enter_context(temporarily_clear_interpreter_stack())
        yield


def lasting(build: Callable[[], _Value], is_traced: bool = False) -> _Value:
    """Return ``build()`` as a later training step needs it, whatever mode is on just now.

    With ``is_traced``, what it reads was itself made under a watcher, which must see the work.
    """
    is_compiled = is_dynamo_compiling()
    is_seen = is_compiled or is_traced or is_plain()
    is_training = not is_compiled and torch.is_grad_enabled()
    if is_seen and is_training and not torch.is_inference_mode_enabled():
        return build()
    # Leaving inference mode also turns gradients on.
    with torch.inference_mode(False):
        if is_seen:
            return build()
        with unwatched():
            return build()
