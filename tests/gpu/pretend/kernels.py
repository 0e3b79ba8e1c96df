"""khop's GPU kernels on the pretend devices: in Triton's interpreter, or by their references."""

import functools
import importlib
import pkgutil
import threading

import torch
from torch.utils._pytree import tree_leaves

from gpu.pretend import capture, machine, memory
from gpu.pretend.machine import DeviceError, hidden
from gpu.pretend.tensors import is_pinned
from khop.kernels import dispatch, gpu, reference

_one_at_a_time = threading.Lock()


def _checked(name, values):
    """Return the tensors among a kernel's arguments, and their GPU."""
    tensors = [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]
    gpus = {memory.device_of(x) for x in tensors if memory.is_on_gpu(x)}
    if len(gpus) != 1 or any(x.numel() and not (x.is_cuda or is_pinned(x)) for x in tensors):
        raise DeviceError(f"{name} got tensors on {[str(x.device) for x in tensors]}")
    if not all(x.is_contiguous() for x in tensors):
        raise DeviceError(f"{name} got a tensor that is not contiguous")
    return tensors, gpus.pop()


def _interpreted(launch):
    from gpu import interpreter

    def launch_on_device(kernel, grid, *args, **kwargs):
        if 0 not in grid:
            tensors, device = _checked(kernel.name, (args, kwargs))
            with hidden(), _one_at_a_time:
                launch(kernel, grid, *args, **kwargs)
                written = interpreter.written_among(tensors)
            memory.use(device, tensors, written)
            capture.record(functools.partial(launch, kernel, grid), args, kwargs, None)

    return launch_on_device


def _on_device(function):
    def run(*args, **kwargs):
        # A walk's plan stays on the host.
        on_device = (args[0], *args[3:]) if function.__name__ == "walk_paths" else args
        tensors, device = _checked(function.__name__, (on_device, kwargs))
        with hidden(), torch.no_grad():
            results = function(*args, **kwargs)
            fresh = [x for x in tree_leaves(results) if isinstance(x, torch.Tensor)]
        fresh = [memory.place(x, device) for x in fresh if not memory.is_on_gpu(x)]
        memory.use(device, tensors, fresh)
        capture.record(function, args, kwargs, results)
        return results

    return run


@functools.cache
def _twins():
    """List each launcher's module and name, with its reference."""
    from khop.kernels.cpu import walk

    found = [
        (importlib.import_module(f"{gpu.__name__}.walk"), name, getattr(walk, name))
        for name in ("walk_paths", "walk_second_order")
    ]
    for module in pkgutil.iter_modules(gpu.__path__):
        if not module.name.startswith("_"):
            own, plain = (
                importlib.import_module(f"{x.__name__}.{module.name}") for x in (gpu, reference)
            )
            for name, function in vars(plain).items():
                is_kernel = callable(function) and not isinstance(function, type)
                if is_kernel and getattr(vars(own).get(name), "__module__", "") == own.__name__:
                    found.append((own, name, function))
    return found


def install(patch, interpreted):
    from gpu import interpreter
    from khop.kernels.gpu._launch import Kernel

    interpreter.make_strict()
    patch(Kernel, "launch", machine.while_pretending(_interpreted(Kernel.launch), Kernel.launch))
    patch(
        dispatch, "_verdicts", {torch.device("cuda", x): None for x in range(machine.NUM_DEVICES)}
    )
    if not interpreted:
        for module, name, function in _twins():
            patch(module, name, _on_device(function))
