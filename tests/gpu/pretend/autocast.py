"""CUDA's autocast: that of the CPU, with the operators that CUDA widens, from PyTorch's header."""

import functools
import importlib.resources
import re
import warnings

import torch
from torch import Tensor

from gpu.pretend import machine

_KEY = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)
_HALVES = (torch.float16, torch.bfloat16)


@functools.cache
def _widened_operators():
    header = (importlib.resources.files("torch") / "include/ATen/autocast_mode.h").read_text()
    found = []
    for macro in ("FP32", "FP32_SET_OPT_DTYPE"):
        listed = re.search(rf"#define AT_FORALL_{macro}\(_\)(.*?)\n\n", header, re.S)[1]
        for name, overload in re.findall(r"_\((\w+)(?:, (\w+))?\)", listed):
            found.append(getattr(getattr(torch.ops.aten, name), overload or "default"))
    has_rule = torch._C._dispatch_has_kernel_for_dispatch_key
    return [operator for operator in found if not has_rule(operator.name(), "AutocastCPU")]


def _in_float32(operator, *args, **kwargs):
    with torch._C._ExcludeDispatchKeyGuard(_KEY):
        if not any(isinstance(x, torch.dtype) for x in (*args, *kwargs.values())):
            args = [x.float() if isinstance(x, Tensor) and x.dtype in _HALVES else x for x in args]
        return operator(*args, **kwargs)


def install(patch, stack):
    @functools.cache
    def register_rules():
        library = stack.enter_context(torch.library._scoped_library("aten", "IMPL"))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for operator in _widened_operators():
                library.impl(operator, functools.partial(_in_float32, operator), "AutocastCPU")
            # Only the CPU's autocast mends its mixed dtypes.
            library.impl("index_copy", torch.library.fallthrough_kernel, "AutocastCPU")

    def begin(
        self, device_type, dtype=None, enabled=True, *rest, real=torch.autocast.__init__, **more
    ):
        if device_type == "cuda":
            device_type, dtype = "cpu", dtype or torch.float16
            if enabled:
                register_rules()
        real(self, device_type, dtype, enabled, *rest, **more)

    patch(torch.autocast, "__init__", begin)
    for name in ("is_autocast_enabled", "get_autocast_dtype"):
        real = getattr(torch, name)
        patch(torch, name, machine.while_pretending(lambda kind=None, real=real: real("cpu"), real))
