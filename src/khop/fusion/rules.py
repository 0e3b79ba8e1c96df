"""What PyTorch's functions do to forms.

A rule takes a function and its arguments, with a form for each tensor that is not computed yet. It
returns a form or a tensor, or raises ``NoRuleError``. It runs with autocast off; the function that
it is given runs with autocast as the user has it, and raises ``NoRuleError`` for bad arguments.
"""

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from khop.autograd.operators import FLOATS
from khop.autograd.typed_matmul import Segments, typed_matmul
from khop.fusion import algebra, evaluation
from khop.fusion.forms import (
    EVERYWHERE,
    Edges,
    Form,
    Rectified,
    Rows,
    Sum,
    borrowed_rows,
    copy_of,
    rows,
)
from khop.fusion.places import Lookup, find_lookup, groups_at

# Fewer values than this are quicker to compute than to defer.
FEWEST_VALUES = 1 << 17
# A narrower sum is computed at once. It is cheap, and is often a difference of positions, which a
# reordering would round badly.
NARROWEST_SUM = 16
_Function = Callable[..., Any]
_Rule = Callable[..., Form | Tensor]

RULES: dict[_Function, _Rule] = {}
ANY_LAYOUT: set[_Function] = set()
"""The functions whose result is contiguous even if the axes of an operand are permuted."""


class NoRuleError(Exception):
    """The call needs computed values."""


class Ids(NamedTuple):
    """Whole numbers (E,) or (E, 1) that came with the edges."""

    edges: Edges
    values: Tensor


def functions_named(names: str) -> Iterator[_Function]:
    """Yield PyTorch's functions, methods and getters that have one of the ``names``."""
    for name in names.split():
        for owner in (torch, Tensor, functional, torch.linalg):
            found: Any = getattr(owner, name, None)
            if callable(found) and not isinstance(found, type):
                yield found
            elif owner is Tensor and found is not None:
                yield inspect.getattr_static(Tensor, name).__get__


def _rule(names: str, any_layout: bool = False, **fixed: Any) -> Callable[[_Rule], _Rule]:
    """Register a rule. It does not apply to a call that its signature does not accept."""

    def register(rule: _Rule) -> _Rule:
        signature = inspect.signature(rule)

        @functools.cache
        def accepts(count: int, keywords: tuple[str, ...]) -> bool:
            try:
                signature.bind(*range(count), **dict.fromkeys(keywords), **fixed)
            except TypeError:
                return False
            return True

        def checked(*args: Any, **kwargs: Any) -> Form | Tensor:
            _require(accepts(len(args), tuple(kwargs)))
            return rule(*args, **kwargs, **fixed)

        RULES.update(dict.fromkeys(functions_named(names), checked))
        ANY_LAYOUT.update(functions_named(names) if any_layout else ())
        return rule

    return register


def _require(condition: object) -> None:
    if not condition:
        raise NoRuleError


def is_permuted(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Say whether a later axis takes longer steps than an earlier one."""
    steps = [stride for size, stride in zip(shape, strides, strict=True) if size > 1 and stride]
    return steps != sorted(steps, reverse=True)


# Maps of each row alone run on the table.


def _on_table(function: _Function, *args: Any, **kwargs: Any) -> Rows:
    """Run ``function`` on the tables of its forms, which must all sit at one place."""
    args = tuple(algebra.settled(x) if isinstance(x, Form) else x for x in args)
    forms = [x for x in args if isinstance(x, Rows)]
    _require(not any(isinstance(x, Form) for x in kwargs.values()))
    _require(all(map(algebra.is_mappable, (x for x in args if isinstance(x, Form)))))
    _require(forms and all(form.place == forms[0].place for form in forms))
    table = function(*[x.table if isinstance(x, Rows) else x for x in args], **kwargs)
    _require(isinstance(table, Tensor) and table.is_floating_point() and table.numel())
    _require(table.device == forms[0].table.device)
    return rows(forms[0].edges, forms[0].place, table)


def _share_a_place(values: Sequence[Any]) -> bool:
    return all(map(algebra.is_mappable, values)) and len({x.place for x in values}) == 1


def _is_constant(value: Any, like: Form) -> bool:
    """Say whether ``value`` is the same for every edge when it is broadcast against ``like``."""
    if not isinstance(value, Tensor):
        return not isinstance(value, Form)
    return value.ndim <= len(like.shape) or (value.ndim == len(like.shape) + 1 and len(value) == 1)


@_rule(
    "abs __abs__ celu clamp clamp_max clamp_min clip cos elu erf exp expm1 gelu hardswish hardtanh "
    "leaky_relu log log10 log1p log2 logsigmoid maximum minimum mish nan_to_num pow __pow__ "
    "__rpow__ reciprocal relu6 rsqrt selu sigmoid sign silu sin softplus softsign sqrt square "
    "tanh"
)
def _pointwise(function: _Function, *args: Any, **kwargs: Any) -> Form:
    forms = [x for x in args if isinstance(x, Form)]
    _require(forms and len({len(form.shape) for form in forms}) == 1)
    others = [x for x in (*args, *kwargs.values()) if not isinstance(x, Form)]
    _require(all(_is_constant(x, forms[0]) for x in others))
    return _on_table(function, *args, **kwargs)


@_rule("relu")
def _rectify(function: _Function, input: Any, inplace: Any = False) -> Form:
    _require(isinstance(input, Form) and not inplace)
    total = algebra.settled(input)
    if isinstance(total, Sum) and len(total.terms) == 2:
        for node, edge in (total.terms, total.terms[::-1]):
            is_on_nodes = isinstance(edge, Rows) and edge.place == "v"
            if isinstance(node, Rows) and node.place == "u" and not is_on_nodes:
                return Rectified(total.edges, total.shape, total.dtype, node, edge)
    return _on_table(function, input)


@_rule("bfloat16 double float half to type type_as")
def _cast(function: _Function, form: Any, *args: Any, **kwargs: Any) -> Form:
    _require(isinstance(form, Form) and not any(isinstance(x, Form) for x in args))
    return _on_table(function, form, *args, **kwargs)


@_rule("amax amin cumsum log_softmax logsumexp softmax", _position=0)
@_rule("norm normalize vector_norm", _position=1)
def _along_features(
    function: _Function, form: Any, *args: Any, _position: int, **kwargs: Any
) -> Form:
    _feature_axes(form, args[_position] if len(args) > _position else kwargs.get("dim"))
    return _on_table(function, form, *args, **kwargs)


@_rule("layer_norm rms_norm", any_layout=True)
def _normalise(function: _Function, form: Any, shape: Any, *args: Any, **kwargs: Any) -> Form:
    _require(
        isinstance(form, Form) and isinstance(shape, Sequence) and len(shape) <= len(form.shape)
    )
    return _on_table(function, form, shape, *args, **kwargs)


@_rule("prelu")
def _prelu(function: _Function, form: Any, weight: Any) -> Form:
    _require(isinstance(form, Form) and isinstance(weight, Tensor))
    return _on_table(function, form, weight)


@_rule("repeat", any_layout=True)
def _repeat(function: _Function, form: Form, *counts: Any) -> Form:
    counts = tuple(counts[0]) if counts and isinstance(counts[0], Sequence) else counts
    _require(len(counts) == len(form.shape) + 1 and counts[0] == 1)
    return _on_table(function, form, counts)


@_rule("clone")
@_rule("contiguous", any_layout=True)
def _copy(function: _Function, form: Form) -> Form:
    return form


def _feature_axes(form: Any, dim: Any) -> list[int]:
    """Return the axes of the whole tensor that ``dim`` names, which must spare the edges' axis."""
    dims = list(dim) if isinstance(dim, Sequence) else [dim]
    _require(isinstance(form, Form) and dims and all(type(x) is int for x in dims))
    count = len(form.shape) + 1
    _require(all(-count < x < count and x for x in dims))
    return [x % count for x in dims]


# Arithmetic builds products and sums.


@_rule("add __add__ __radd__", _op="add")
@_rule("sub subtract __sub__", _op="sub")
@_rule("rsub __rsub__", _op="sub", _is_reflected=True)
@_rule("mul multiply __mul__ __rmul__", _op="mul")
@_rule("div divide true_divide __div__ __truediv__", _op="div")
@_rule("__rdiv__ __rtruediv__", _op="div", _is_reflected=True)
def _arithmetic(
    function: _Function, input: Any, other: Any, *, _op: str, _is_reflected: bool = False
) -> Form | Tensor:
    pair = (input, other)
    forms = [x for x in pair if isinstance(x, Form)]
    like = forms[0]
    _require(all(isinstance(x, Form | Tensor | int | float) for x in pair))
    _require(len(like.shape) == len(forms[-1].shape))
    if _share_a_place(forms) and all(isinstance(x, Form) or _is_constant(x, like) for x in pair):
        return _on_table(function, *pair)
    dtype = _probe(function, like, *pair).dtype
    _require(dtype.is_floating_point)
    # float16 has too little range to multiply in another order.
    _require(dtype != torch.float16 or all(isinstance(form, Rows) for form in forms))
    lhs, rhs = pair[::-1] if _is_reflected else pair
    if _op == "div" and isinstance(rhs, int | float):
        _require(rhs)
        _op, rhs = "mul", 1 / rhs
    _require(_op != "div" or dtype.itemsize >= 4)
    lhs, rhs = _as_form(lhs, like, dtype), _as_form(rhs, like, dtype)
    if _op == "div":
        rhs = algebra.settled(rhs)
        rhs = rhs if isinstance(rhs, Rows) else evaluation.on_edges(rhs)
        _op, rhs = "mul", rows(rhs.edges, rhs.place, rhs.table.reciprocal())
    if _op == "mul":
        return evaluation.product_of([lhs, rhs])
    total = algebra.added([lhs, _negative(rhs) if _op == "sub" else rhs])
    is_shift = any(isinstance(x, Rows) and x.place == EVERYWHERE for x in (lhs, rhs))
    if is_shift or (total.width >= NARROWEST_SUM and dtype.itemsize >= 4):
        return total
    return evaluation.stored(total)


@_rule("neg negative __neg__")
def _negated(function: _Function, form: Form) -> Form:
    return _negative(form)


def _negative(form: Form) -> Form:
    if isinstance(form, Rows):
        return rows(form.edges, form.place, -form.table)
    return algebra.multiplied([algebra.constant(form, -1, form.dtype)], form)


def _is_on_edges(value: Any, like: Form) -> bool:
    return (
        isinstance(value, Tensor)
        and value.ndim == len(like.shape) + 1
        and value.shape[0] == like.edges.count
        and value.device == like.edges.relation.device
    )


def _probe(function: _Function, like: Form, *args: Any) -> Tensor:
    """Run ``function`` on no edges, which checks the arguments and gives the result's dtype."""

    def without_edges(value: Any) -> Any:
        if isinstance(value, Form):
            return torch.empty(
                (0, *value.shape), dtype=value.dtype, device=like.edges.relation.device
            )
        if isinstance(value, Tensor):
            return value.detach()[:0] if _is_on_edges(value, like) else value.detach()
        return value

    return function(*map(without_edges, args))


def _as_form(value: Any, like: Form, dtype: torch.dtype) -> Form:
    """Return an operand that is broadcast against ``like`` as a form of ``dtype``."""
    if isinstance(value, Form):
        if value.dtype == dtype:
            return value
        return _on_table(Tensor.to, value, dtype)
    if isinstance(value, Tensor):
        _require(value.numel() and not is_permuted(value.shape, value.stride()))
        if _is_on_edges(value, like):
            return rows(like.edges, "e", copy_of(value, dtype))
        _require(_is_constant(value, like) and (dtype.itemsize >= 4 or value.dtype == dtype))
    elif dtype.itemsize < 4:
        # PyTorch does not round a number to half before it uses it.
        _require(torch.tensor(value, dtype=dtype, device="cpu").item() == value)
    return algebra.constant(like, value, dtype)


@_rule("cat concat concatenate")
def _concatenate(function: _Function, tensors: Sequence[Any], dim: Any = 0) -> Form:
    like = next(x for x in tensors if isinstance(x, Form))
    (axis,) = _feature_axes(like, dim)
    _require(
        len(tensors) > 1 and all(isinstance(x, Form) or _is_on_edges(x, like) for x in tensors)
    )

    def join(*parts: Tensor) -> Tensor:
        return function(parts, axis)

    if _share_a_place(tensors):
        return _on_table(join, *tensors)
    dtype = _probe(join, like, *tensors).dtype
    _require(dtype.is_floating_point and all(len(x.shape) > isinstance(x, Tensor) for x in tensors))
    return algebra.joined([_as_form(x, like, dtype) for x in tensors], axis - 1)


# Sums over the last axis are dot products.


@_rule("sum", any_layout=True, _is_mean=False)
@_rule("mean", any_layout=True, _is_mean=True)
def _sum(
    function: _Function, form: Any, dim: Any, keepdim: Any = False, *, _is_mean: bool
) -> Form | Tensor:
    axes = _feature_axes(form, dim)
    if algebra.is_mappable(algebra.settled(form)):
        return _on_table(function, form, dim, keepdim)
    dtype = _probe(function, form, form, dim, keepdim).dtype
    _require(axes == [len(form.shape)] and torch.float16 not in (dtype, form.dtype))
    scale = [_as_form(1 / form.shape[-1], form, form.dtype)] if _is_mean else []
    total = _summed(form)
    total = evaluation.product_of([total, *scale])
    total = total if keepdim else algebra.reshaped(total, form.shape[:-1])
    return total if dtype == form.dtype else evaluation.stored(total).to(dtype)


def _summed(form: Form) -> Form:
    total = evaluation.summed(form)
    if total is None:
        raise NoRuleError
    return total


@_rule("cosine_similarity", any_layout=True)
def _cosine(function: _Function, x1: Any, x2: Any, dim: Any = 1, eps: Any = 1e-8) -> Form:
    def unit(table: Tensor) -> Tensor:
        norms = torch.linalg.vector_norm(table, dim=-1, keepdim=True)
        # PyTorch's floor on the norm lets the gradient pass.
        return table / (norms + (norms.clamp(min=eps) - norms).detach())

    _require(_feature_axes(x1, dim) == _feature_axes(x2, dim) == [len(x1.shape)])
    _require(x1.shape == x2.shape and x1.dtype == x2.dtype and x1.dtype.itemsize >= 4)
    _probe(function, x1, x1, x2, dim, eps)
    total = _summed(evaluation.product_of([_on_table(unit, x1), _on_table(unit, x2)]))
    return algebra.reshaped(total, x1.shape[:-1])


# Matrix products.


@_rule("linear", any_layout=True)
def _linear(function: _Function, input: Any, weight: Any, bias: Any = None) -> Form:
    _require(isinstance(input, Form) and input.shape and isinstance(weight, Tensor))
    _require(weight.ndim == 2 and weight.numel())
    _require(bias is None or (isinstance(bias, Tensor) and bias.shape == weight.shape[:1]))
    # Detached, or autocast would keep casts of the weights that carry no gradient.
    fixed = [None if x is None else x.detach() for x in (weight, bias)]
    dtype = _probe(lambda x: function(x, *fixed), input, input).dtype
    own_bias = None if bias is None else bias.to(dtype, copy=True)
    return algebra.mapped(input, weight.to(dtype, copy=True), own_bias)


@_rule("bmm matmul __matmul__ mm mv", any_layout=True)
def _matmul(function: _Function, lhs: Any, rhs: Any) -> Form | Tensor:
    if isinstance(lhs, Form) and isinstance(rhs, Tensor) and rhs.ndim == 2:
        return _linear(lambda x, weight, _: function(x, weight.T), lhs, rhs.T)
    if isinstance(lhs, Form) and isinstance(rhs, Tensor) and rhs.ndim == 1:
        column = _linear(lambda x, weight, _: function(x, weight[0]), lhs, rhs[None])
        assert isinstance(column, Form)
        return algebra.reshaped(column, lhs.shape[:-1])
    like = lhs if isinstance(lhs, Form) else rhs
    _require(len(like.shape) >= 2)
    _require(
        all(
            len(x.shape) == len(like.shape) if isinstance(x, Form) else _is_on_edges(x, like)
            for x in (lhs, rhs)
        )
    )
    result = _probe(function, like, lhs, rhs)
    if result.shape[-2:] == (1, 1):
        _require(result.dtype != torch.float16)
        row, column = (_as_form(x, like, result.dtype) for x in (lhs, rhs))
        turned = algebra.reshaped(column, (*column.shape[:-2], 1, column.shape[-2]))
        return _summed(evaluation.product_of([row, turned]))
    _require(result.ndim == 3)
    if _is_looked_up(rhs) and result.shape[1] == 1:
        values = _by_kind(lhs, rhs.place, rhs.table, like.edges, result.dtype)
    else:
        _require(_is_looked_up(lhs) and result.shape[2] == 1)
        values = _by_kind(rhs, lhs.place, lhs.table.mT, like.edges, result.dtype)
    return values.view(-1, *result.shape[1:])


def _is_looked_up(value: Any) -> bool:
    return isinstance(value, Rows) and isinstance(value.place, Lookup)


def _by_kind(x: Any, lookup: Lookup, matrices: Tensor, edges: Edges, dtype: torch.dtype) -> Tensor:
    """Return each edge's vector times its one of the ``matrices`` (T, I, O), as (E, O)."""
    values = evaluation.values_of(x) if isinstance(x, Form) else x
    groups = groups_at(edges.relation, lookup)
    vectors = values.reshape(edges.count, -1).to(dtype)
    return typed_matmul(Segments(groups.indptr, groups.eids), vectors, matrices[:, None].to(dtype))


@_rule("einsum", any_layout=True)
def _einsum(function: _Function, equation: str, *operands: Any) -> Form | Tensor:
    operands = tuple(operands[0]) if isinstance(operands[0], Sequence) else operands
    sides, arrow, out = equation.replace(" ", "").partition("->")
    _require(arrow and len(operands) == 2 and sides.count(",") == 1 and "." not in sides)
    (first, second), (lhs, rhs) = sides.split(","), operands
    _require(isinstance(lhs, Form) and lhs.shape and len(set(first)) == len(first))
    run = functools.partial(function, equation)
    if second == first[-1] + out[-1:] and out[:-1] == first[:-1] and out[-1] not in first:
        _require(isinstance(rhs, Tensor) and rhs.ndim == 2 and len(rhs) == lhs.shape[-1])
        return _matmul(run, lhs, rhs)
    _require(second == first and out == first[:-1])
    _require(isinstance(rhs, Form) or _is_on_edges(rhs, lhs))
    dtype = _probe(run, lhs, lhs, rhs).dtype
    _require(dtype != torch.float16)
    product = evaluation.product_of([_as_form(x, lhs, dtype) for x in operands])
    return algebra.reshaped(_summed(product), product.shape[:-1])


# Whole numbers on the edges look rows up.


LOOKUPS = (Tensor.__getitem__, functional.embedding, torch.index_select, Tensor.index_select)


def look_up(function: _Function, /, *args: Any, **kwargs: Any) -> Form:
    """Return the rows that ``function`` reads by the ``Ids`` among its arguments."""
    if function is Tensor.__getitem__:
        table, index = args
        ids, *others = index if type(index) is tuple else [index]
        _require(isinstance(table, Tensor) and len(others) < table.ndim)
        _require(all(type(x) is slice and x == slice(None) for x in others))
    elif function is functional.embedding:
        ids, table = args
        options = ("padding_idx", "max_norm", "scale_grad_by_freq", "sparse")
        _require(all(kwargs[name] is None or kwargs[name] is False for name in options))
        _require(isinstance(table, Tensor) and table.ndim == 2)
    else:
        named = {**dict(zip(("input", "dim", "index"), args, strict=False)), **kwargs}
        _require(set(named) == {"input", "dim", "index"} and named["dim"] == 0)
        table, ids = named["input"], named["index"]
        _require(isinstance(ids, Ids) and ids.values.ndim == 1)
    _require(
        isinstance(ids, Ids) and isinstance(table, Tensor) and is_worth_deferring(ids.edges, table)
    )
    _require(table.device == ids.values.device and not is_permuted(table.shape, table.stride()))
    lookup = find_lookup(ids.edges.relation, ids.values.reshape(-1), table.shape[0])
    if lookup is None:
        raise NoRuleError
    form = borrowed_rows(ids.edges, lookup, table)
    return algebra.reshaped(form, (*ids.values.shape[1:], *form.shape))


def is_worth_deferring(edges: Edges, table: Tensor) -> bool:
    """Say whether the edges' rows of ``table`` (rows, ...) are many, and it is no larger."""
    return (
        table.dtype in FLOATS
        and table.ndim > 0
        and edges.count * math.prod(table.shape[1:]) >= FEWEST_VALUES
        # A sampled block has a few more sources than edges at worst.
        and 0 < table.shape[0] <= 1.25 * edges.count
        and table.device == edges.relation.device
    )
