"""Make Triton's interpreter as unforgiving as a GPU, and quicker.

Every access must fall inside a tensor that the launch was given. Lanes that are masked off hold
rubbish unless ``other`` is given, programs run last to first, scalars have their annotated types,
and bfloat16 is rounded, not truncated.
"""

import dataclasses
import functools

import numpy as np
import torch
import triton.language as tl
from torch.utils._pytree import tree_leaves
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from khop.kernels.gpu._launch import Kernel

_SCALARS = {"int32": np.int32, "int64": np.int64, "fp32": np.float32, "fp64": np.float64}
_spans, _written = [], set()
_patched_languages = {}


def _replaces(owner, name):
    def replace(function):
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: function(original, *args, **kwargs))

    return replace


def _span(tensor):
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def _check_bounds(pointers, mask):
    """Return the span that an access falls in, if any lane is live."""
    used = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
    if not used.size:
        return None
    low, high = int(used.min()), int(used.max())
    for start, stop in _spans:
        if start <= low and high < stop:
            return start, stop
    raise IndexError("A kernel reached outside its tensors.")


def written_among(tensors):
    """Return those of its ``tensors`` that the latest launch wrote to."""
    return [x for x in tensors if x.numel() and _span(x) in _written]


def _typed(value, kind):
    if not isinstance(kind, tl.dtype):
        return value
    return tl.tensor(TensorHandle(np.array([value], _SCALARS[kind.name]), kind), kind)


def _widened(bits):
    return (bits.astype(np.uint32) << 16).view(np.float32)


@functools.cache
def make_strict():
    """Patch the interpreter, once."""
    # The checks for overflow take much time, and report nothing outside Triton's debug mode.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    _patch_launches()
    _patch_memory()
    _patch_bfloat16()


def _patch_launches():
    @_replaces(Kernel, "launch")
    def _(launch, kernel, grid, *args, **kwargs):
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        _spans[:] = [_span(x) for x in tensors if x.numel()]
        _written.clear()
        args = map(_typed, args, kernel.types.values())
        kwargs = {name: _typed(x, kernel.types.get(name)) for name, x in kwargs.items()}
        try:
            with np.errstate(all="ignore"):
                launch(kernel, grid, *args, **kwargs)
        finally:
            _patched_languages.clear()

    @_replaces(InterpreterBuilder, "set_grid_idx")
    def _(set_index, builder, x, y, z):
        set_index(builder, builder.grid_dim[0] - 1 - x, y, z)

    # Triton 3.6 cannot loop up to a scalar under NumPy 2.4.
    @_replaces(interpreter, "_patch_lang_tensor")
    def _(patch, tensor, scope):
        patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    # Triton patches its language anew for each call of a helper, which takes most of the time.
    @_replaces(interpreter, "_patch_lang")
    def _(patch, function):
        key = function.__module__.partition(".")[0]
        if key not in _patched_languages:
            _patched_languages[key] = patch(function)
        return _patched_languages[key]


def _patch_memory():
    @_replaces(InterpreterBuilder, "create_masked_load")
    def _(load, builder, pointers, mask, other, *rest):
        _check_bounds(pointers, mask)
        if other is None:
            kind = pointers.get_element_ty()
            dtype = np.dtype(interpreter._get_np_dtype(kind))
            rubbish = np.nan if dtype.kind == "f" else np.array(0x7FC17FC17FC17FC1).astype(dtype)
            other = TensorHandle(np.full(pointers.data.shape, rubbish, dtype), kind)
        return load(builder, pointers, mask, other, *rest)

    @_replaces(InterpreterBuilder, "create_masked_store")
    def _(store, builder, pointers, values, mask, *rest):
        _written.add(_check_bounds(pointers, mask))
        return store(builder, pointers, values, mask, *rest)

    @_replaces(InterpreterBuilder, "create_atomic_rmw")
    def _(update, builder, op, pointers, values, mask, *rest):
        _written.add(_check_bounds(pointers, mask))
        return update(builder, op, pointers, values, mask, *rest)


def _patch_bfloat16():
    @_replaces(InterpreterBuilder, "cast_impl")
    def _(cast, builder, values, kind):
        if (values.dtype.scalar, kind.scalar) == (tl.bfloat16, tl.float32):
            return TensorHandle(_widened(values.data), tl.float32)
        if (values.dtype.scalar, kind.scalar) == (tl.float32, tl.bfloat16):
            rounded = torch.tensor(values.data).bfloat16().view(torch.uint16).numpy()
            return TensorHandle(rounded, tl.bfloat16)
        return cast(builder, values, kind)

    @_replaces(InterpreterBuilder, "create_dot")
    def _(dot, builder, left, right, *rest):
        if left.dtype.scalar == tl.bfloat16:
            left, right = (TensorHandle(_widened(x.data), tl.float32) for x in (left, right))
        return dot(builder, left, right, *rest)
