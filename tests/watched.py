"""Ways to run a function of one tensor that only work if PyTorch sees each of its steps.

Each takes a function and a float64 input, and compares with plain calls and backward passes.
"""

import warnings

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode


def value_and_gradient(function, x):
    x = x.detach().requires_grad_()
    y = function(x)
    return y.detach(), torch.autograd.grad(y.sin().sum(), x)[0]


def check_tangent(function, x, direction, found):
    weights = torch.randn_like(found)
    gradient = torch.autograd.functional.vjp(function, x, weights)[1]
    assert_close((found * weights).sum(), (gradient * direction).sum())


def dual(function, x):
    direction = torch.randn_like(x)
    with forward_ad.dual_level():
        found = forward_ad.unpack_dual(function(forward_ad.make_dual(x, direction))).tangent
    check_tangent(function, x, direction, found)


def func_jvp(function, x):
    direction = torch.randn_like(x)
    check_tangent(function, x, direction, torch.func.jvp(function, (x,), (direction,))[1])


def func_grad(function, x):
    found = torch.func.grad(lambda x: function(x).sin().sum())(x)
    assert_close(found, value_and_gradient(function, x)[1])


def func_vmap(function, x):
    found = torch.vmap(function)(torch.stack([x, x.cos()]))
    assert_close(found, torch.stack([function(x), function(x.cos())]))


def batched_gradients(function, x):
    x = x.detach().requires_grad_()
    y = function(x)
    grads = torch.randn(2, *y.shape, dtype=y.dtype)
    (found,) = torch.autograd.grad(y, x, grads, retain_graph=True, is_grads_batched=True)
    assert_close(found[1], torch.autograd.grad(y, x, grads[1])[0])


def check_replay(traced, function, x):
    first, _ = traced(x.cos()), traced(x.sin())
    assert_close(first, function(x.cos()))
    assert_close(value_and_gradient(traced, x.cos()), value_and_gradient(function, x.cos()))


def fx_trace(function, x):
    check_replay(make_fx(lambda x: function(x))(x), function, x)


def fx_trace_before_dispatch(function, x):
    check_replay(make_fx(lambda x: function(x), pre_dispatch=True)(x), function, x)


def need_torchscript():
    if not hasattr(torch.jit, "script"):
        pytest.skip("This PyTorch has no TorchScript.", allow_module_level=True)


def jit_trace(function, x):
    need_torchscript()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        traced = torch.jit.trace(lambda x: function(x), x, check_trace=False)
        with torch.jit.optimized_execution(False):
            check_replay(traced, function, x)


def exported(function, x):
    class Module(torch.nn.Module):
        def forward(self, x):
            return function(x)

    program = torch.export.export(Module(), (x,), strict=False)
    assert not [node for node in program.graph.nodes if str(node.target).startswith("khop")]
    check_replay(program.module(), function, x)


def func_hessian(function, x):
    def loss(x):
        return function(x).sin().sum()

    direction = torch.randn_like(x)
    found = torch.tensordot(torch.func.hessian(loss)(x), direction, x.ndim)
    assert_close(found, torch.autograd.functional.vhp(loss, x, direction)[1])


def negative_bit(function, x):
    assert_close(function(torch._neg_view(x)), function(-x))
    x = x.detach().requires_grad_()
    y = function(x)
    grad = torch.randn_like(y)
    found = torch.autograd.grad(y, x, torch._neg_view(grad), retain_graph=True)
    assert_close(found, torch.autograd.grad(y, x, -grad))


class Marked(torch.Tensor):
    pass


def subclass(function, x):
    found = value_and_gradient(lambda x: function(x.as_subclass(Marked)), x)
    assert_close([torch.Tensor(part) for part in found], value_and_gradient(function, x))


class Observer(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


def observer(function, x):
    with Observer():
        found = value_and_gradient(function, x)
    assert_close(found, value_and_gradient(function, x))


def selective_checkpoint(function, x):
    def contexts():
        kept = [torch.ops.aten.mul.Tensor, torch.ops.aten.pow.Tensor_Scalar]
        return checkpoint.create_selective_checkpoint_contexts(kept, True)

    def run(x):
        return checkpoint.checkpoint(function, x, use_reentrant=False, context_fn=contexts)

    assert_close(value_and_gradient(run, x), value_and_gradient(function, x))


WATCHERS = [
    dual,
    func_jvp,
    func_grad,
    func_vmap,
    batched_gradients,
    fx_trace,
    fx_trace_before_dispatch,
    jit_trace,
    negative_bit,
    subclass,
    observer,
    selective_checkpoint,
]
