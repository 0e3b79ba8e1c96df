"""Say which part of a model cannot be exported."""

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

import torch
from torch import nn

from khop.errors import DGLError

Frames = list[tuple[FrameType, int]]
_KHOP, _TORCH = Path(__file__).parents[1], Path(torch.__file__).parent
_UNREADABLE = ("GuardOnDataDependentSymNode", "DataDependentOutputException")


def refusal(model: nn.Module, reason: str, place: str = "") -> DGLError:
    """Return the error that refuses ``model``."""
    return DGLError(f"Cannot export {type(model).__name__}{place}: {reason}")


def place_of(model: nn.Module, frames: Frames) -> str:
    """Describe a stack, outermost first, by its layer, its line and the function of khop."""
    words = [*_layer(model, frames), *_call(frames)]
    return "".join(f", {part}" for part in words)


@contextlib.contextmanager
def blaming(model: nn.Module) -> Iterator[None]:
    """Turn a failure to trace ``model`` into a refusal that names the layer and the call."""
    try:
        yield
    except Exception as error:
        frames = list(traceback.walk_tb(error.__traceback__))
        if isinstance(error, DGLError):
            reason = str(error)
        elif type(error).__name__ in _UNREADABLE:
            reason = "what it does next depends on the values in a tensor."
        else:
            reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        raise refusal(model, reason, place_of(model, frames)) from error


def _layer(model: nn.Module, frames: Frames) -> list[str]:
    paths = {id(module): path for path, module in model.named_modules() if path}
    for frame, _ in reversed(frames):
        if path := paths.get(id(module := frame.f_locals.get("self"))):
            return [f'in "{path}" ({type(module).__name__})']
    return []


def _call(frames: Frames) -> list[str]:
    """Describe the last line outside khop and PyTorch, with the function of khop that it calls."""
    found: list[str] = []
    is_inside = False
    for frame, line in frames:
        path = Path(frame.f_code.co_filename)
        if path.parent == Path(__file__).parent:
            if frame.f_code.co_name == "call":
                # The model is called from here, and what came before is not part of it.
                found, is_inside = [], True
        elif not is_inside or path.is_relative_to(_TORCH) or path.name == "contextlib.py":
            continue
        elif not path.is_relative_to(_KHOP):
            found = [f"at {path}:{line}"]
        elif len(found) == 1 and frame.f_code.co_name not in ("forward", "call"):
            found.append(f"in {frame.f_code.co_name}()")
    return found
