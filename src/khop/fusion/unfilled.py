"""A tensor that has a shape and a place in the autograd graph, and gets its memory when needed.

TorchScript and users' autograd functions never see ``__torch_function__``. So the tensor is made by
an autograd function, which carries their gradients, and ``__torch_dispatch__`` fills it. A filled
tensor is an ordinary one in all but its class: PyTorch itself tracks its views and its edits.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack

from khop.fusion import evaluation
from khop.fusion.compiling import uncompiled
from khop.fusion.contraction import Factor, contract
from khop.fusion.forms import Form, Rows, copy_of, rebuilt, tensors_of
from khop.fusion.nested import found_in
from khop.fusion.scope import Scope
from khop.runtime.watchers import Transparent

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_thread = threading.local()


class NeedsValuesError(Exception):
    """A function that was tried on unfilled tensors reads their values."""


class Unfilled(Transparent):
    """The tensor, or a view of it.

    Attributes:
        root: The tensor that this is a view of, if it is one.
        form: What a root stands for, until it is filled.
        is_bypassed: Whether a rule has used a root's form, so that gradients flow around it.
    """

    scope: Scope
    root: Unfilled | None = None
    form: Form | None = None
    is_bypassed = False
    has_sibling_views = False
    has_memory = False

    @classmethod
    def of(cls, form: Form) -> Unfilled:
        """Return a tensor that stands for ``form``."""
        tensors = list(tensors_of(form)) if torch.is_grad_enabled() else []
        if any(tensor.requires_grad for tensor in tensors):
            return _StandIn.apply(cls, form, *tensors)
        return cls._new_root(form)

    @classmethod
    def _new_root(cls, form: Form) -> Unfilled:
        assert isinstance(form.edges, Scope)
        tensor = cls._new(form.edges, (form.edges.count, *form.shape), dtype=form.dtype)
        tensor.form = form
        return tensor

    @classmethod
    def _new(cls, scope: Scope, shape: tuple[int, ...], **layout: Any) -> Unfilled:
        tensor = Tensor._make_wrapper_subclass(cls, shape, device=scope.relation.device, **layout)
        # Compiled extensions that skip the dispatcher get an error, not a null pointer.
        torch._C._set_throw_on_mutable_data_ptr(tensor)
        tensor.scope = scope
        return tensor

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return _dispatch(function, args, kwargs or {})


@uncompiled
def _dispatch(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with torch._C.DisableTorchFunctionSubclass():
        if getattr(_thread, "is_trying", False):
            return _without_values(function, args, kwargs)
        for tensor in found_in((args, kwargs), Unfilled):
            fill(tensor, str(function.overloadpacket), linked=False)
        with torch._C._DisableTorchDispatch():
            return function(*args, **kwargs)


def root_of(tensor: Unfilled) -> Unfilled:
    """Return the tensor that ``tensor`` is a view of, or else ``tensor``."""
    return tensor if tensor.root is None else tensor.root


def try_without_values(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a function that may only make views or do nothing, or raise ``NeedsValuesError``."""
    _thread.is_trying = True
    try:
        return function(*args, **kwargs)
    finally:
        _thread.is_trying = False


def _without_values(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # Only in inference mode do operators such as `reshape` arrive before they are broken down.
    if torch._C._dispatch_has_kernel_for_dispatch_key(function.name(), _COMPOSITE):
        return function._op_dk(_COMPOSITE, *args, **kwargs)
    source = args[0]
    if not function.is_view or not isinstance(source, Unfilled):
        raise NeedsValuesError
    with torch._C._DisableTorchDispatch():
        layouts = function(*args, **kwargs)

    def view(layout: Tensor) -> Unfilled:
        if layout.dtype != source.dtype:
            raise NeedsValuesError
        place = {"strides": layout.stride(), "storage_offset": layout.storage_offset()}
        tensor = source._new(source.scope, layout.shape, dtype=layout.dtype, **place)
        tensor.root = root_of(source)
        return tensor

    if isinstance(layouts, Tensor):
        return view(layouts)
    root_of(source).has_sibling_views = True
    return list(map(view, layouts))


def fill(tensor: Unfilled, operation: str | None, linked: bool) -> None:
    """Give ``tensor`` its values, which ``operation`` needs.

    ``linked`` puts their computation into the autograd graph. Otherwise backward repeats it.
    """
    if tensor.has_memory:
        return
    root = root_of(tensor)
    if root.form is not None:
        _fill_root(root, root.form, operation, linked)
    if tensor is not root:
        _share_memory(tensor, root)


def _fill_root(root: Unfilled, form: Form, operation: str | None, linked: bool) -> None:
    scope = root.scope
    scope.operation = operation
    if not root.requires_grad:
        linked = False
    elif linked:
        # Autograd forbids a new history for the base of views that one call of `split` made.
        linked = not (isinstance(form, Rows) or root.has_sibling_views)
    if linked:
        with scope.as_at_the_start():
            # Other forms may hold this one, and should not compute it again.
            is_shared = root.is_bypassed
            values = (
                copy_of(evaluation.values_of(form), form.dtype)
                if is_shared
                else evaluation.computed(form)
            )
    else:
        with (
            temporarily_clear_interpreter_stack(),
            torch.no_grad(),
            torch.autocast(scope.relation.device.type, enabled=False),
        ):
            values = evaluation.computed(
                rebuilt(form, Tensor.detach) if root.requires_grad else form
            )
    _share_memory(root, values.contiguous())
    root.form = None
    if linked:
        # Detached first, which frees the stand-in's node and the tensors of its form.
        _Link.apply(root.detach_(), values)


def _share_memory(tensor: Unfilled, owner: Tensor) -> None:
    with torch._C._DisableTorchDispatch(), torch._C._AutoDispatchBelowADInplaceOrView():
        tensor.set_(owner.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
    tensor.has_memory = True


def plain_view(tensor: Tensor) -> Tensor:
    """Return a view of a filled ``tensor``, on which operators need not pass through Python."""
    if isinstance(tensor, Unfilled):
        fill(tensor, "alias", linked=False)
    # PyTorch 2.6 cannot give a class to what `__torch_dispatch__` returned.
    with torch._C._DisableTorchDispatch():
        return tensor.as_subclass(Tensor)


def released(tensor: Tensor) -> Tensor:
    """Return an ordinary tensor, and no view, with the memory and the gradient of ``tensor``."""
    return _Release.apply(tensor)


class _StandIn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kind: type[Unfilled], form: Form, *tensors: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        # The gradient of plain rows needs no table, which can then be freed.
        ctx.rows = (form.edges.relation, form.place) if isinstance(form, Rows) else None
        ctx.form = None if ctx.rows else form
        return kind._new_root(form)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        needed = ctx.needs_input_grad[2:]
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        if ctx.rows is not None:
            relation, place = ctx.rows
            return None, None, contract(relation, place, grad.shape[1:], [Factor("e", grad)])
        is_differentiated = torch.is_grad_enabled()
        with torch.enable_grad(), torch.autocast(grad.device.type, enabled=False):
            # Views, so that the gradient stops at each tensor even if another was made from it.
            form = rebuilt(ctx.form, lambda tensor: tensor.view_as(tensor))
            inputs = [x for x, is_needed in zip(tensors_of(form), needed, strict=True) if is_needed]
            values = evaluation.stored(form)
        grads = iter(torch.autograd.grad(values, inputs, grad, create_graph=is_differentiated))
        return None, None, *[next(grads) if is_needed else None for is_needed in needed]


class _Link(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, values: Tensor) -> Tensor:
        ctx.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, grad


class _Release(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return plain_view(tensor).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return grad
