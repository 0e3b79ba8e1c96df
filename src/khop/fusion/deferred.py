"""The tensors that a message function reads, and how PyTorch's functions on them are answered."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from khop.errors import DGLError
from khop.fusion import algebra, evaluation, rules
from khop.fusion.compiling import uncompiled
from khop.fusion.forms import Form, Rows, rebuilt, tensors_of
from khop.fusion.nested import found_in, replaced
from khop.fusion.rules import NoRuleError, functions_named
from khop.fusion.scope import IN_AN_OPERATOR, Scope
from khop.fusion.unfilled import (
    NeedsValuesError,
    Unfilled,
    fill,
    plain_view,
    root_of,
    try_without_values,
)
from khop.runtime.watchers import Transparent, is_plain
from khop.structure.ids import ID_DTYPES

_Function = Callable[..., Any]
# Beyond this many tensors in its operands, a form is more likely to repeat work than to save it.
_MOST_TENSORS = 16

_METADATA = frozenset(
    functions_named(
        "__len__ device dim dtype element_size get_device is_complex is_contiguous is_cpu is_cuda "
        "is_floating_point is_leaf is_meta is_nested is_quantized is_sparse layout ndim ndimension "
        "nelement numel requires_grad shape size storage_offset stride"
    )
)
_SPLITS = frozenset(functions_named("chunk split split_with_sizes tensor_split unbind"))
# These often make a view, or nothing at all.
_MAY_NEED_NO_VALUES = _SPLITS.union(
    functions_named(
        "T __getitem__ bfloat16 broadcast_to contiguous cpu cuda detach double dropout expand "
        "expand_as flatten float half mT movedim narrow permute reshape reshape_as select squeeze "
        "swapaxes t to transpose type type_as unflatten unsqueeze view view_as"
    )
)
_ASKING_FOR_GRADIENTS = frozenset(functions_named("register_hook retain_grad"))
# These concern the tensor itself, and so cannot be given a view of it.
_ON_THE_TENSOR_ITSELF = _ASKING_FOR_GRADIENTS.union(
    functions_named("backward grad grad_fn retains_grad __setitem__"),
    functions_named("__iadd__ __idiv__ __imul__ __ipow__ __isub__ __itruediv__"),
    [torch.autograd.grad, torch.autograd.backward],
)


class Deferred(Unfilled):
    """A tensor (E, ...) that is computed only if a function without a rule needs it."""

    @classmethod
    def __torch_function__(
        cls, function: _Function, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function in _METADATA:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **(kwargs or {}))
        return _answer(function, args, kwargs or {})


class EdgeIds(Transparent):
    """Whole numbers (E,) or (E, 1). The rows of a table that they choose are deferred."""

    scope: Scope
    plain: Tensor

    @classmethod
    def __torch_function__(
        cls, function: _Function, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return _answer(function, args, kwargs or {})


def marked(scope: Scope, values: Any) -> Any:
    """Return ``values`` as ``EdgeIds`` if they may be ids, and as they are otherwise."""
    is_ids = (
        type(values) is Tensor
        and values.dtype in ID_DTYPES
        and values.shape in ((scope.count,), (scope.count, 1))
        and scope.frame is not None
        and is_plain(values)
    )
    if not is_ids:
        return values
    ids = values.as_subclass(EdgeIds)
    ids.scope, ids.plain = scope, values
    return ids


def form_of(tensor: Unfilled, any_layout: bool = False) -> Form | None:
    """Return what an unfilled tensor stands for, unless it is a view that mixes the edges' rows."""
    form = root_of(tensor).form
    if form is None or tensor.root is None:
        return form
    (count, *shape), (step, *strides) = tensor.shape or (0,), tensor.stride() or (0,)
    window = algebra.Window(tuple(shape), tuple(strides), int(tensor.storage_offset()))
    last = window.offset + sum((size - 1) * x for size, x in zip(shape, strides, strict=True))
    if (count, step) != (form.edges.count, form.width) or last >= step or not math.prod(shape):
        return None
    # PyTorch would give the result the same order in memory, and `view` might rely on that.
    if rules.is_permuted(shape, strides) and not any_layout:
        return None
    if tensor.root.requires_grad and not tensor.requires_grad:
        form = rebuilt(algebra.settled(form), Tensor.detach)
    return algebra.viewed(form, window)


@uncompiled
def _answer(function: _Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    found = list(found_in((args, kwargs), (Deferred, EdgeIds)))
    with torch._C.DisableTorchFunctionSubclass():
        if not found:
            return function(*args, **kwargs)
        scope = found[0].scope
        deferred = [x for x in found if isinstance(x, Deferred)]
        unfilled = [x for x in deferred if root_of(x).form is not None]
        name = _name_of(function)
        is_native = function in _ON_THE_TENSOR_ITSELF or _is_in_place(function, kwargs)
        may_apply = bool(unfilled) or (not deferred and function in rules.LOOKUPS)
        obstacle = scope.obstacle() if may_apply else None
        if any(x.scope is not scope for x in found):
            obstacle = "a tensor of another message function"
        if may_apply and obstacle is None and not is_native:
            with contextlib.suppress(NoRuleError):
                return _by_rule(scope, name, function, args, kwargs, unfilled)
        for tensor in deferred:
            fill(tensor, obstacle or name, linked=obstacle in (None, IN_AN_OPERATOR))
        if is_native and deferred:
            _refuse_lost_gradients(function, args, kwargs)
            return function(*_replaced(args, _unmarked), **_replaced(kwargs, _unmarked))
        args, kwargs = _replaced((args, kwargs), _ordinary)
    result = function(*args, **kwargs)
    return result if deferred or scope.obstacle() else marked(scope, result)


def _by_rule(
    scope: Scope,
    name: str,
    function: _Function,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    unfilled: list[Deferred],
) -> Any:
    if unfilled and function in _MAY_NEED_NO_VALUES and _may_stay_unfilled(function, unfilled[0]):
        with contextlib.suppress(NeedsValuesError):
            return try_without_values(function, *_replaced((args, kwargs), _unmarked))
    rule = rules.RULES.get(function) if unfilled else rules.look_up
    others = (x for x in found_in((args, kwargs), Tensor) if not isinstance(x, Deferred | EdgeIds))
    if rule is None or not is_plain(*others):
        raise NoRuleError
    if sum(1 for x in unfilled for _ in tensors_of(root_of(x).form)) > _MOST_TENSORS:
        raise NoRuleError

    def operand(tensor: Tensor) -> Any:
        if isinstance(tensor, EdgeIds) and not unfilled:
            return rules.Ids(scope, tensor.plain)
        if not isinstance(tensor, Deferred) or root_of(tensor).form is None:
            return _ordinary(tensor)
        form = form_of(tensor, function in rules.ANY_LAYOUT)
        if form is None:
            raise NoRuleError
        return form

    as_called, scope.operation = _under_this_autocast(function, scope), name
    with scope.as_at_the_start():
        args, kwargs = _replaced((args, kwargs), operand)
        result = rule(as_called if unfilled else function, *args, **kwargs)
        if isinstance(result, Form):
            result = as_tensor(result)
    for tensor in unfilled:
        root_of(tensor).is_bypassed = True
    scope.steps.append(name)
    return result


def as_tensor(form: Form) -> Tensor:
    """Return a tensor that stands for ``form``, or its values if nothing is left to save."""
    if isinstance(form, Rows) and form.place == "e":
        return evaluation.stored(form)
    return Deferred.of(form)


def _may_stay_unfilled(function: _Function, tensor: Deferred) -> bool:
    """The parts of a split cannot be linked to their computation, so that must be a cheap one."""
    form = root_of(tensor).form
    if function not in _SPLITS or form is None:
        return True
    with tensor.scope.as_at_the_start():
        return isinstance(algebra.settled(form), Rows)


def _under_this_autocast(function: _Function, scope: Scope) -> _Function:
    kind = scope.relation.device.type
    autocast: Callable[[], Any] = contextlib.nullcontext
    if torch.is_autocast_enabled(kind):
        autocast = functools.partial(torch.autocast, kind, torch.get_autocast_dtype(kind))

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            with autocast():
                return function(*args, **kwargs)
        except (IndexError, RuntimeError, TypeError, ValueError) as error:
            # The call on the real tensors will raise it again, with their shapes.
            raise NoRuleError from error

    return call


def _is_in_place(function: _Function, kwargs: dict[str, Any]) -> bool:
    name = getattr(function, "__name__", "")
    return (
        (name.endswith("_") and not name.endswith("__"))
        or name == "__set__"
        or bool(kwargs.get("inplace"))
        or kwargs.get("out") is not None
    )


def _refuse_lost_gradients(
    function: _Function, args: Sequence[Any], kwargs: dict[str, Any]
) -> None:
    asked = kwargs.get("inputs")
    if function in _ASKING_FOR_GRADIENTS or function is torch.autograd.grad:
        asked = args[function is torch.autograd.grad]
    if any(root_of(tensor).is_bypassed for tensor in found_in(asked, Deferred)):
        raise DGLError(
            "This tensor of a message function was fused into later steps, so it has no gradient "
            "of its own. Call retain_grad() on it where it is made, or turn fusion off with "
            "khop.fusion.set_enabled(False)."
        )


def _name_of(function: _Function) -> str:
    name = getattr(function, "__name__", str(function))
    if name in ("__get__", "__set__"):
        name = function.__self__.__name__  # type: ignore[attr-defined]
    return "indexing" if name == "__getitem__" else name.strip("_") if name[0] == "_" else name


def _replaced(value: Any, change: Callable[[Tensor], Any]) -> Any:
    """Return nested arguments with ``change`` applied to each of this module's tensors."""
    return replaced(value, (Deferred, EdgeIds), change)


def _unmarked(tensor: Tensor) -> Tensor:
    return tensor.plain if isinstance(tensor, EdgeIds) else tensor


def _ordinary(tensor: Tensor) -> Tensor:
    return tensor.plain if isinstance(tensor, EdgeIds) else plain_view(tensor)
