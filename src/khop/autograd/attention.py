"""Fused attention on a relation, and the same function composed of the other operators."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from khop.autograd.composite import narrowed
from khop.autograd.functions import combine_on_edges, softmax_on_edges, sum_messages
from khop.autograd.operators import autocast, checked, edge_softmax, sddmm
from khop.errors import DGLError
from khop.kernels.dispatch import dispatched
from khop.kernels.reference import attention as reference
from khop.kernels.reference._shared import widened
from khop.kernels.reference.attention import Operands, Settings
from khop.runtime.watchers import is_transformed, unwatched
from khop.structure import Relation, relation_op
from khop.structure.tracing import Sizes

_attend = dispatched(reference.attend)
_attend_backward = dispatched(reference.attend_backward)
_INPUTS = (
    "str score, float constant, float dropout, Tensor? key, "
    "Tensor src, Tensor dst, Tensor? values, Tensor? attn, Tensor? weights"
)


def attention(
    relation: Relation,
    score: str,
    constant: float,
    src: Tensor,
    dst: Tensor,
    values: Tensor | None = None,
    attn: Tensor | None = None,
    weights: Tensor | None = None,
    dropout: float = 0.0,
    get_attention: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return the attended values (num_dst, H, D) and the attention (E, H, 1), if asked for.

    ``kernels.reference.attention`` defines the arguments, whose shapes and dtypes are checked here.
    """
    if not 0 <= dropout <= 1:
        raise DGLError(f'"dropout" must be between 0 and 1, not {dropout}.')
    operands = _checked(relation, score, src, dst, values, attn, weights)
    # From PyTorch's generator, so that activation checkpointing draws it again, and on a GPU from
    # that device's, so that each replay of a CUDA graph draws a new one.
    key = (
        torch.randint(2**63 - 1, (), device=src.device if src.is_cuda else "cpu")
        if dropout
        else None
    )
    settings = (score, float(constant), float(dropout), key)
    if is_transformed(*operands):
        return _composed(relation, *settings, *operands)
    return _Attend.apply(relation, get_attention, *settings, *operands)


def _checked(
    relation: Relation,
    score: str,
    src: Tensor,
    dst: Tensor,
    values: Tensor | None,
    attn: Tensor | None,
    weights: Tensor | None,
) -> tuple[Tensor | None, ...]:
    """Return contiguous operands in the kernels' dtypes, no two of them the same object."""
    is_shared = score != "additive" and (values is None or values is src)
    src, dst = checked(relation, src, "u"), checked(relation, dst, "v")
    values = src if is_shared else checked(relation, values, "u")
    if not (src.ndim == values.ndim == 3 and src.shape[1:] == dst.shape[1:]) or (
        src.shape[1] != values.shape[1] or not (src.shape[2] and values.shape[2])
    ):
        raise DGLError(
            "Attention needs the shapes (num_src, H, K), (num_dst, H, K) and (num_src, H, D), with "
            f"K, D > 0, but got {tuple(src.shape)}, {tuple(dst.shape)} and {tuple(values.shape)}."
        )
    wide = torch.promote_types(values.dtype, torch.float32)
    if score == "additive":
        src, dst = src.to(wide), dst.to(wide)
    elif not src.dtype == dst.dtype == values.dtype:
        src, dst, values = autocast(src), autocast(dst), autocast(values)
        if not src.dtype == dst.dtype == values.dtype:
            raise DGLError(
                f"Operands must share a dtype, but are {src.dtype}, {dst.dtype} and {values.dtype}."
            )
    if score == "gatv2":
        attn = _checked_attn(attn, src).to(wide).contiguous()
    if weights is not None:
        weights = _checked_weights(relation, weights, src.shape[1]).to(wide).contiguous()
    src, dst = src.contiguous(), dst.contiguous()
    # Dynamo cannot trace a Function that is given one tensor twice.
    return src, _alias(dst), None if is_shared else _alias(values.contiguous()), attn, weights


def _alias(x: Tensor) -> Tensor:
    return x.view_as(x) if torch.compiler.is_dynamo_compiling() else x


def _checked_attn(attn: Tensor | None, src: Tensor) -> Tensor:
    shape = tuple(src.shape[1:])
    if not isinstance(attn, Tensor) or tuple(attn.shape) not in (shape, (1, *shape)):
        found = tuple(attn.shape) if isinstance(attn, Tensor) else attn
        raise DGLError(f'"attn" must be a tensor of shape {shape}, not {found}.')
    if attn.device != src.device:
        raise DGLError(f'"attn" is on {attn.device}, but the graph is on {src.device}.')
    return attn.reshape(shape)


def _checked_weights(relation: Relation, weights: Tensor, heads: int) -> Tensor:
    if isinstance(weights, Tensor) and not weights.is_floating_point() and not weights.is_complex():
        weights = weights.float()
    weights = checked(relation, weights, "e")
    if tuple(weights.shape[1:]) not in ((), (1,), (1, 1), (heads,), (heads, 1)):
        raise DGLError(
            f'"edge_weight" must have the shape ({relation.num_edges},) or '
            f"({relation.num_edges}, {heads}), but has {tuple(weights.shape)}."
        )
    return weights[:, None] if weights.ndim == 1 else weights.flatten(1)


def _unpacked(
    score: str, constant: float, dropout: float, key: Tensor | None, *operands: Any
) -> tuple[Operands, Settings]:
    return Operands(*operands), Settings(score, constant, dropout, _as_key(key))


def _as_key(key: Tensor | None) -> int | Tensor:
    return 0 if key is None else key if key.is_cuda else int(key)


def _contiguous(operands: Operands) -> Operands:
    # A compiler, or a hook on saved tensors, may have chosen other strides.
    return Operands._make(x if x is None else x.contiguous() for x in operands)


def _fake_forward(sizes: Sizes, get_attention: bool, *inputs: Any) -> tuple[Tensor, Tensor]:
    values = Operands(*inputs[4:]).messages()
    return (
        values.new_empty((sizes.num_dst, *values.shape[1:])),
        values.new_empty((sizes.num_edges if get_attention else 0, values.shape[1], 1)),
    )


@relation_op(f"(bool get_attention, {_INPUTS}) -> (Tensor, Tensor)", _fake_forward)
def _attention_forward(
    relation: Relation, get_attention: bool, *inputs: Any
) -> tuple[Tensor, Tensor]:
    operands, settings = _unpacked(*inputs)
    return _attend(*relation.csc(), _contiguous(operands), settings, get_attention)


def _fake_backward(sizes: Sizes, grad: Tensor, _: Tensor | None, *inputs: Any) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in inputs[4:] if x is not None]


@relation_op(f"(Tensor grad, Tensor? grad_attention, {_INPUTS}) -> Tensor[]", _fake_backward)
def _attention_backward(
    relation: Relation, grad: Tensor, grad_attention: Tensor | None, *inputs: Any
) -> list[Tensor]:
    operands, settings = _unpacked(*inputs)
    grads = (grad.contiguous(), None if grad_attention is None else grad_attention.contiguous())
    found = _attend_backward(
        *grads, relation.csc(), relation.csr(), _contiguous(operands), settings
    )
    return [x for x in found if x is not None]


class _Attend(torch.autograd.Function):
    """Saves only its inputs, so that its results may be changed in place."""

    @staticmethod
    def forward(
        ctx: Any,
        relation: Relation,
        get_attention: bool,
        score: str,
        constant: float,
        dropout: float,
        key: Tensor | None,
        src: Tensor,
        dst: Tensor,
        values: Tensor | None,
        attn: Tensor | None,
        weights: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        tensors = (key, src, dst, values, attn, weights)
        ctx.relation, ctx.get_attention = relation, get_attention
        ctx.settings = (score, constant, dropout)
        ctx.save_for_backward(*tensors)
        return _attention_forward(relation, get_attention, score, constant, dropout, *tensors)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, grad_attention: Tensor) -> Any:
        inputs = (*ctx.settings, *ctx.saved_tensors)
        grads = (grad, grad_attention if ctx.get_attention else None)
        if (
            torch.is_grad_enabled() or is_transformed(*grads)
        ) and not torch.compiler.is_compiling():
            return (None,) * 6 + _differentiable_grads(ctx.relation, *grads, *inputs)
        found = iter(_attention_backward(ctx.relation, *grads, *inputs))
        return (None,) * 6 + tuple([x if x is None else next(found) for x in inputs[4:]])


def composed_softmax(
    relation: Relation,
    src: Tensor,
    dst: Tensor,
    activation: Callable[[Tensor], Tensor],
    attn: Tensor | None = None,
) -> Tensor:
    """Return the softmax (E, H, 1) of ``activation(src + dst)``, or of its dot with ``attn``."""
    scores = activation(sddmm(relation, "add", src, dst))
    return edge_softmax(relation, scores if attn is None else (scores * attn).sum(-1, keepdim=True))


def _composed(
    relation: Relation, score: str, constant: float, dropout: float, key: Tensor | None, *given: Any
) -> tuple[Tensor, Tensor]:
    operands = Operands._make(x if x is None else widened(x) for x in given)
    src, dst, _, attn, weights = operands
    if score == "dot":
        scores = constant * combine_on_edges(relation, "dot", src, "u", dst, "v")
    else:
        sums = combine_on_edges(relation, "add", src, "u", dst, "v")
        scores = torch.nn.functional.leaky_relu(sums, constant)
        scores = scores if attn is None else (scores * attn).sum(-1, keepdim=True)
    shares = softmax_on_edges(relation, scores, "v")
    if key is not None and is_transformed():
        # A tracer would keep the key's value, and with it one draw for all later calls.
        shares = torch.nn.functional.dropout(shares, dropout)
    elif key is not None:
        eids = torch.arange(relation.num_edges, device=relation.device)
        settings = Settings(score, constant, dropout, _as_key(key))
        shares = shares * reference.dropout_factors(eids, shares, settings)[..., None]
    shares = shares if weights is None else shares * weights[..., None]
    out = sum_messages(relation, "v", "mul", operands.messages(), shares, False)
    dtype = Operands(*given).messages().dtype
    return narrowed(out, dtype), narrowed(shares, dtype)


def _differentiable_grads(
    relation: Relation, grad: Tensor, grad_attention: Tensor | None, *inputs: Any
) -> tuple[Tensor | None, ...]:
    # Unwatched, so that the dropout of the forward pass is drawn again.
    with torch.enable_grad(), unwatched():
        # Views, so that an operand computed from another adds nothing to that one's gradient.
        views = [x if x is None else x.view_as(x) for x in inputs[4:]]
        out, shares = _composed(relation, *inputs[:4], *views)
    results, grads = [out], [grad]
    if grad_attention is not None and shares.requires_grad:
        results, grads = [out, shares], [grad, grad_attention]
    wanted = [x for x in views if x is not None and x.requires_grad]
    found = iter(torch.autograd.grad(results, wanted, grads, create_graph=torch.is_grad_enabled()))
    return tuple(next(found) if x is not None and x.requires_grad else None for x in views)
