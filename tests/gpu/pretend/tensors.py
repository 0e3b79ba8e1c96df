"""The methods and factories that take or tell a device, which no dispatch mode can replace."""

import sys

import torch
from torch import Tensor

from gpu.pretend import capture, machine, memory
from gpu.pretend.machine import DeviceError, hidden, resolved
from gpu.pretend.memory import CPU, Base, device_of, is_on_gpu
from gpu.pretend.operators import check_generator

_FROM_DATA = ("tensor", "as_tensor", "asarray", "new_tensor")
_SPARSE = ("sparse_coo_tensor", "sparse_csr_tensor", "sparse_csc_tensor")
_FACTORIES = (
    *("empty", "empty_strided", "zeros", "ones", "full", "arange", "linspace", "logspace", "eye"),
    *("rand", "randn", "randint", "randperm", "triu_indices", "tril_indices", "scalar_tensor"),
    *(f"{name}_like" for name in ("empty", "zeros", "ones", "full", "rand", "randn", "randint")),
    *_FROM_DATA[:-1],
)
_METHODS = [f"new_{x}" for x in ("empty", "empty_strided", "zeros", "ones", "full", "tensor")]
locked = {}
"""The end of each range of addresses that is registered with CUDA, by its start."""


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, target, non_blocking):
        ctx.source = source = device_of(tensor)
        with hidden():
            moved = tensor.detach().clone()
        gpu = target if target.type == "cuda" else source
        memory.use(gpu, [tensor], [memory.place(moved, target)])
        if machine.state.tape is not None and source == CPU and not is_pinned(tensor):
            raise DeviceError("Only pinned memory can be copied while a stream is capturing")
        capture.record(torch.clone, (tensor,), {}, moved)
        if source.type != target.type and not non_blocking and tensor.numel():
            machine.wait(f"a copy to {target.type}", gpu)
        return moved

    @staticmethod
    def backward(ctx, grad):
        return _Move.apply(grad, ctx.source, False), None, None


def _to(tensor, *args, copy=False, **kwargs):
    if args and isinstance(args[0], Tensor):
        args = (device_of(args[0]), args[0].dtype, *args[1:])
    elif args and isinstance(args[0], int):
        args = (resolved(args[0]), *args[1:])
    device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
    if device is not None and device.type == "meta":
        return Base.to(tensor, device, dtype)
    layout = layout or torch.preserve_format
    cast = Base.to(tensor, dtype=dtype or tensor.dtype, copy=copy, memory_format=layout)
    if device is None or resolved(device) == device_of(tensor):
        return cast
    if type(cast) not in (Tensor, torch.nn.Parameter):
        cast = cast.clone()
    return _Move.apply(cast, resolved(device), non_blocking)


def _factory(make, name):
    follows_first = name in _FROM_DATA or name.startswith("new_") or name.endswith("_like")

    def made_on_device(*args, device=None, pin_memory=False, **kwargs):
        first = args[0] if follows_first and args and isinstance(args[0], Tensor) else None
        target = resolved(device) if device is not None else CPU
        target = device_of(first) if device is None and first is not None else target
        if kwargs.get("out") is not None or target.type == "meta":
            return make(*args, **kwargs, device="meta" if target.type == "meta" else None)
        if first is not None and name in _FROM_DATA[:-1]:
            return _to(make(*args, **kwargs), target)
        check_generator(kwargs.get("generator"), target)
        with hidden():
            made = make(*args, **kwargs)
            made = made.clone() if name.startswith("as") and target != CPU else made
        machine.thread.latest_device = target
        memory.place(made, target)
        if pin_memory:
            _lock(made)
        if target != CPU and "empty" not in name:
            memory.use(target, [], [made])
            capture.record(make, args, kwargs, made)
            if name in _FROM_DATA and made.numel():
                machine.wait("a copy to cuda", target)
        return made

    return made_on_device


def _sparse_factory(make):
    def made_on_device(*args, device=None, **kwargs):
        if device is not None:
            args = [_to(x, device) if isinstance(x, Tensor) else x for x in args]
        return make(*args, **kwargs)

    return made_on_device


def _wrapper(kind, shape, *, device, make=Tensor._make_wrapper_subclass, **layout):
    return memory.place(make(kind, shape, device=CPU, **layout), resolved(device))


def _numpy(tensor, force=False):
    if is_on_gpu(tensor) and not force:
        raise DeviceError("can't convert a cuda tensor to numpy")
    tensor = _to(tensor, CPU)
    memory.use_on_host([tensor])
    with hidden():
        return Base.numpy(tensor, force=force)


def _tolist(tensor):
    tensor = _to(tensor.detach(), CPU)
    memory.use_on_host([tensor])
    with hidden():
        return Base.tolist(tensor)


def _data_ptr(tensor):
    if "/kernels/cpu/" in sys._getframe(2).f_code.co_filename and is_on_gpu(tensor):
        raise DeviceError("A kernel for the CPU took the address of a cuda tensor")
    return Base.data_ptr(tensor)


def _lock(tensor):
    machine.state.log.contexts.add(machine.thread.index)
    memory.storage_of(tensor)._is_locked = True
    return memory.place(tensor, CPU)


def is_pinned(tensor):
    address = Base.data_ptr(tensor)
    is_registered = any(start <= address < stop for start, stop in list(locked.items()))
    is_locked = is_registered or hasattr(memory.storage_of(tensor), "_is_locked")
    return is_locked and not is_on_gpu(tensor)


def _record_stream(tensor, stream):
    if not is_on_gpu(tensor) or memory.tag_of(tensor).is_borrowed:
        raise DeviceError("record_stream needs memory from CUDA's allocator")
    memory.tag_of(tensor).recorded.add(stream)


def _deepcopy(tensor, memo, copy=Tensor.__deepcopy__):
    with hidden():
        copied = copy(tensor, memo)
    return memory.place(copied, device_of(tensor)) if is_on_gpu(tensor) else copied


def install(patch):
    for name, tell in {
        "device": device_of,
        "is_cuda": is_on_gpu,
        "is_cpu": lambda tensor: device_of(tensor) == CPU,
    }.items():
        patch(Tensor, name, property(machine.while_pretending(tell, getattr(Base, name).__get__)))
    methods = {
        "to": _to,
        "cpu": lambda tensor: _to(tensor, CPU),
        "cuda": lambda x, device=None, **how: _to(x, "cuda" if device is None else device, **how),
        "type_as": _to,
        "get_device": lambda tensor: device_of(tensor).index if is_on_gpu(tensor) else -1,
        "numpy": _numpy,
        "tolist": _tolist,
        "data_ptr": _data_ptr,
        "pin_memory": lambda tensor: _lock(tensor.clone()),
        "is_pinned": is_pinned,
        "record_stream": _record_stream,
        "__deepcopy__": _deepcopy,
        "_make_wrapper_subclass": _wrapper,
    } | {name: _factory(getattr(Tensor, name), name) for name in _METHODS}
    functions = {name: _factory(getattr(torch, name), name) for name in _FACTORIES}
    functions |= {name: _sparse_factory(getattr(torch, name)) for name in _SPARSE}
    for owner, replacements in ((Tensor, methods), (torch, functions)):
        for name, new in replacements.items():
            patch(owner, name, machine.while_pretending(new, getattr(owner, name)))
