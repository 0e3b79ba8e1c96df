"""PyTorch's operators on the pretend devices: where results go, what is refused and what waits."""

import contextlib
import functools
import importlib.resources
import re
import sys

import torch
from torch import Tensor
from torch.utils import _python_dispatch
from torch.utils._pytree import tree_leaves

from gpu.pretend import capture, machine, memory
from gpu.pretend.machine import DeviceError
from gpu.pretend.memory import CPU, is_on_gpu, tag_of
from khop.runtime import watchers

_WAITING = {
    *("_local_scalar_dense", "item", "is_nonzero", "equal", "allclose", "nonzero", "bincount"),
    *("masked_select", "_unique", "_unique2", "unique_dim", "unique_consecutive", "_coalesce"),
}
_FLOATS_ONLY = {"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot", "_sparse_addmm"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_MIXING = {"copy_", "set_", "is_same_size", "_has_compatible_shallow_copy_type"}
_MIXING |= {"_pack_padded_sequence"}
_NO_WORK = ("new_empty", "empty", "resize_", "set_")
_gpu_generators = {}


class Devices(_python_dispatch.TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if not machine.is_pretending():
            return operator(*args, **kwargs)
        tensors = _tensors_in((args, kwargs))
        tags = [tag_of(tensor) for tensor in tensors]
        gpus = {tag.device for tag in tags if tag and tag.home and not tag.is_open}
        if not gpus:
            return _on_host(operator, args, kwargs, tensors, tags)
        device = _settle(tags, next(iter(gpus)))
        _check(operator, args, kwargs, tensors, device)
        if types:
            # The subclass may do other work on the device first.
            with Devices():
                results = types[0].__torch_dispatch__(operator, types, args, kwargs)
        else:
            results = operator(*args, **kwargs)
        fresh = [memory.place(x, device) for x in _unplaced(results) if not _is_among(x, tensors)]
        name = operator._opname
        if not operator.is_view and not name.startswith(_NO_WORK):
            memory.use(device, tensors, fresh + _written(operator, args, kwargs))
            capture.record(operator, args, kwargs, results)
        if _waits(name, args, kwargs):
            machine.wait(name, device)
        return results


def _tensors_in(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _unplaced(results):
    return [x for x in _tensors_in(results) if not x.is_meta and tag_of(x) is None]


def _is_among(tensor, others):
    return any(tensor is other for other in others)


def _settle(tags, device):
    machine.thread.latest_device = device
    for tag in tags:
        if tag and tag.is_open:
            tag.__init__(device)
    return device


def _on_host(operator, args, kwargs, tensors, tags):
    results = operator(*args, **kwargs)
    if all(tag and tag.is_open for tag in tags):
        for result in _unplaced(results):
            memory.place(result, machine.thread.latest_device or CPU, is_open=True)
        if machine.thread.latest_device != CPU:
            capture.record(operator, args, kwargs, results)
    elif any(tensor.ndim for tensor in tensors):
        _settle(tags, CPU)
    if any(map(memory.is_being_uploaded, _written(operator, args, kwargs))):
        machine.report_hazard("written by the host while a GPU may still copy it")
    if not operator.is_view:
        memory.use_on_host(
            [x for x, tag in zip(tensors, tags, strict=True) if tag and not tag.home]
        )
    return results


def _written(operator, args, kwargs):
    declared = operator._schema.arguments
    given = dict(zip([argument.name for argument in declared], args, strict=False)) | kwargs
    return _tensors_in([given.get(x.name) for x in declared if x.alias_info and x.is_write])


def _check(operator, args, kwargs, tensors, device):
    name = operator._opname
    if name in _MIXING or operator.namespace != "aten":
        return
    # A GPU takes single numbers from the host, and indices too, by a copy.
    free = _tensors_in(args[1]) if name in _INDEXING and is_on_gpu(args[0]) else []
    written = _written(operator, args, kwargs)
    for tensor in tensors:
        is_free = _is_among(tensor, free) or not (tensor.ndim or _is_among(tensor, written))
        if memory.device_of(tensor) != device and (is_on_gpu(tensor) or not is_free):
            places = [str(memory.device_of(x)) for x in tensors]
            raise DeviceError(f"{operator} got tensors on {places}")
    check_generator(kwargs.get("generator"), device)
    if name in _FLOATS_ONLY and not (tensors[-1].is_floating_point() or tensors[-1].is_complex()):
        raise DeviceError(f"{operator} is not implemented on CUDA for {tensors[-1].dtype}")
    if operator.name().removeprefix("aten::") in _only_on_cpus():
        raise DeviceError(f"{operator} is not implemented on CUDA")


def _waits(name, args, kwargs):
    if name in _INDEXING:
        ids = _tensors_in(args[1])
        is_number = name != "index" and args[2].numel() == 1 and not is_on_gpu(args[2])
        is_masked = any(x.dtype == torch.bool for x in ids)
        if is_masked and is_number and len(ids) == 1 and is_on_gpu(ids[0]):
            return False
        return is_masked or is_number or not all(map(is_on_gpu, ids))
    if name == "copy_":
        crosses = is_on_gpu(args[0]) != is_on_gpu(args[1]) and (args[1].ndim or is_on_gpu(args[1]))
        return crosses and not (args[2:] or [kwargs.get("non_blocking")])[0]
    return name in _WAITING or (name == "repeat_interleave" and not kwargs.get("output_size"))


@functools.cache
def _only_on_cpus():
    listing = importlib.resources.files("torchgen") / "packaged/ATen/native/native_functions.yaml"
    found = set()
    for entry in listing.read_text().split("\n- func: ")[1:]:
        keys = " ".join(re.findall(r"^    ([A-Za-z, ]+):", entry, re.M))
        has_others = "CUDA" in keys or "Composite" in keys or "structured_delegate" in entry
        if "CPU" in keys and not has_others:
            found.add(entry.partition("(")[0])
    # PyTorch chooses its attention in C++, where it sees the real device.
    return {name for name in found if "_for_cpu" not in name}


def check_generator(generator, device):
    if generator is not None and (generator._cdata in _gpu_generators) != (device.type == "cuda"):
        raise DeviceError(f"The generator is not on {device}")


class _GeneratorType(type):
    def __instancecheck__(cls, value):
        return isinstance(value, torch._C.Generator)

    def __call__(cls, device="cpu"):
        made = torch._C.Generator()
        if torch.device(device).type == "cuda":
            _gpu_generators[made._cdata] = made
        return made


def _count_other_modes():
    modes = _python_dispatch._get_current_dispatch_mode_stack()
    return sum(not isinstance(mode, Devices) for mode in modes)


@contextlib.contextmanager
def _without_other_modes(disable=_python_dispatch._disable_current_modes):
    with disable(), Devices():
        yield


def install(patch):
    patch(torch, "Generator", _GeneratorType("Generator", (), {}))
    # khop's fast paths stand aside for a dispatch mode, and must not for this one.
    count_modes = watchers.count_modes
    for name, module in list(sys.modules.items()):
        if name.startswith("khop.") and vars(module).get("count_modes") is count_modes:
            patch(module, "count_modes", _count_other_modes)
    patch(_python_dispatch, "_disable_current_modes", _without_other_modes)
