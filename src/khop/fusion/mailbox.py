"""A reducer's mailbox, whose ``max`` and ``min`` over the messages run in khop's kernels.

On a CPU, PyTorch finds those and their positions one value at a time.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from khop.autograd.operators import FLOATS
from khop.fusion import setting
from khop.fusion.compiling import involves_compiler, uncompiled
from khop.fusion.nested import replaced
from khop.kernels.dispatch import dispatched
from khop.kernels.reference import mailbox as reference
from khop.runtime.watchers import Transparent, is_plain

FEWEST_VALUES = 1 << 14
_IS_LARGEST = {torch.max: True, Tensor.max: True, torch.min: False, Tensor.min: False}
_find, _place = dispatched(reference.find_extremes), dispatched(reference.place_extremes)


class Mail(Transparent):
    """Messages (B, D, ...). Any function but those two sees the ``plain`` tensor."""

    plain: Tensor

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return _answer(function, args, kwargs or {})


def wrapper_for(reducer: Any) -> Callable[[Tensor], Tensor]:
    """Return the function that makes the mailboxes (B, D, ...) for ``reducer``."""
    if is_plain() and setting.is_enabled() and not involves_compiler(reducer):
        return _as_mail
    return lambda messages: messages


def _as_mail(messages: Tensor) -> Tensor:
    is_suited = messages.is_cpu and messages.dtype in FLOATS and messages.ndim > 2
    if not (is_suited and messages.numel() >= FEWEST_VALUES and is_plain(messages)):
        return messages
    mail = messages.as_subclass(Mail)
    mail.plain = messages
    return mail


@uncompiled
def _answer(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    args, kwargs = replaced((args, kwargs), Mail, operator.attrgetter("plain"))
    if function in _IS_LARGEST and args and is_plain(args[0]):
        named = dict(zip(("dim", "keepdim"), args[1:], strict=False), **kwargs)
        dim, keepdim = named.pop("dim", None), named.pop("keepdim", False)
        is_usual = not named and len(args) <= 3 and type(dim) is int and type(keepdim) is bool
        if is_usual and dim in (1, 1 - args[0].ndim):
            pair = _Extreme.apply(args[0], _IS_LARGEST[function], keepdim)
            return (torch.return_types.max if _IS_LARGEST[function] else torch.return_types.min)(
                pair
            )
    with torch._C.DisableTorchFunctionSubclass():
        return function(*args, **kwargs)


class _Extreme(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, messages: Tensor, largest: bool, keepdim: bool) -> tuple[Tensor, Tensor]:
        count, degree, *row = ctx.shape = messages.shape
        values, positions = _find(messages.contiguous().view(count, degree, -1), largest)
        for result in (values, positions):
            result.resize_((count, 1, *row) if keepdim else (count, *row))
        ctx.mark_non_differentiable(positions)
        ctx.save_for_backward(positions)
        ctx.set_materialize_grads(False)
        return values, positions

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> Any:
        if grad is None:
            return None, None, None
        count, degree = ctx.shape[:2]
        place = reference.place_extremes if torch.is_grad_enabled() else _place
        grad, positions = grad.contiguous().view(count, -1), ctx.saved_tensors[0].view(count, -1)
        return place(grad, positions, degree).view(ctx.shape), None, None
