"""Choose a kernel's back end from its arguments."""

import functools
import importlib
import importlib.util
import os
import shutil
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from khop.errors import DGLWarning
from khop.runtime.readback import Asking, steps_of
from khop.runtime.watchers import is_plain, unwatched

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])
_Value = TypeVar("_Value")
_OLDEST_TRITON, _OLDEST_CARD = (3, 6), (7, 0)
_verdicts: dict[torch.device, str | None] = {}


def triton_problem(device: torch.device) -> str | None:
    """Say why khop's Triton kernels cannot run on the GPU ``device``, or return ``None``."""
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed"
    if (capability := torch.cuda.get_device_capability(device)) < _OLDEST_CARD:
        return "Triton needs a card of capability 7.0, and this has {}.{}".format(*capability)
    try:
        version = importlib.import_module("triton").__version__
        if tuple(map(int, version.split(".")[:2])) < _OLDEST_TRITON:
            return f"khop needs Triton 3.6 or later, and this is {version}"
        # The trial alone could be served from Triton's cache.
        if not any(
            map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])
        ):
            return "Triton needs a C compiler: install gcc or clang, or name one in CC"
        count_ids = importlib.import_module("khop.kernels.gpu.compress").count_ids
        with unwatched():
            count_ids(torch.zeros(1, dtype=torch.int32, device=device), 1)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # A missing header, library or driver can raise anything.
        return f"Triton cannot build a kernel ({error!r:.300})"
    return None


def has_triton(device: torch.device) -> bool:
    """Say whether Triton's kernels serve ``device``. Warn once about a GPU that they do not."""
    if device.type != "cuda":
        return False
    if device not in _verdicts:
        problem = _verdicts[device] = triton_problem(device)
        if problem is not None:
            message = f"{problem}. On {device}, khop uses plain PyTorch, which is far slower."
            warnings.warn(message, DGLWarning, 2)
    return _verdicts[device] is None


# Imported on first use, since Numba and Triton each take longer to import than all of khop.
@functools.cache
def _module(reference: str, back_end: str) -> ModuleType | None:
    name = reference.replace(".reference.", f".{back_end}.")
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


def _gpu_twin(reference: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    module = _module(reference.__module__, "gpu") if has_triton(device) else None
    return getattr(module, reference.__name__, reference)


def _gpu_among(values: tuple[Any, ...]) -> torch.device | None:
    for value in values:
        if isinstance(value, Tensor) and value.is_cuda:
            return value.device
    return None


def dispatched(reference: _Kernel) -> _Kernel:
    """Wrap a reference kernel so that plain tensors go to its twin for their device.

    One CUDA tensor among the positional arguments chooses the GPU, so the others may be pinned.
    """

    @functools.cache
    def on_cpu() -> Callable[..., Any]:
        return getattr(_module(reference.__module__, "cpu"), reference.__name__, reference)

    @functools.wraps(reference)
    def kernel(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(kernel)(*args, **kwargs)
        if not ((args[0].is_cpu or args[0].is_cuda) and is_plain(*args)):
            return reference(*args, **kwargs)
        if (device := _gpu_among(args)) is None:
            return on_cpu()(*args, **kwargs)
        if not torch.is_autocast_enabled("cuda"):
            return _gpu_twin(reference, device)(*args, **kwargs)
        # A kernel's dtypes are those of its arguments, also in the steps that PyTorch takes for it.
        with torch.autocast("cuda", enabled=False):
            return _gpu_twin(reference, device)(*args, **kwargs)

    return cast(_Kernel, kernel)


def asking(kernel: Callable[..., _Value], *args: Any) -> Asking[_Value]:
    """Call a dispatched kernel that picks or numbers, and leave a GPU's waits to the caller."""
    if (device := _gpu_among(args)) is None or not is_plain(*args):
        return kernel(*args)
    twin = _gpu_twin(kernel.__wrapped__, device)  # type: ignore[attr-defined]
    return (yield from steps_of(twin, *args))
