"""The conditions under which one call of a message function may use the rules."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from types import CodeType, FrameType

import torch

from khop.fusion.forms import Edges
from khop.runtime.watchers import is_plain
from khop.structure import Relation

# A rule takes a tensor out of the autograd graph. Code that uses one of these names may ask for
# that tensor's gradient, or compute it twice. PyTorch calls a module through code that uses the
# last only if the module has hooks.
_WATCHING_NAMES = frozenset(
    [
        "backward",
        "checkpoint",
        "grad",
        "grad_fn",
        "register_hook",
        "retain_grad",
        "setup_input_hook",
    ]
)
_BELOW_FUSION = ("khop.autograd", "khop.kernels", "khop.runtime", "khop.storage", "khop.structure")
IN_AN_OPERATOR = "one of khop's operators"


class Scope(Edges):
    """One call of a message function.

    Attributes:
        frame: The Python frame that made the call, or ``None`` once that has returned.
        steps: The operations that had a rule.
    """

    def __init__(self, relation: Relation) -> None:
        super().__init__(relation)
        self.frame: FrameType | None = None
        self.steps: list[str] = []
        self.modes = _modes()

    def obstacle(self) -> str | None:
        """Return why no rule may be used just now, if there is a reason."""
        if self.frame is None or _modes() != self.modes or not is_plain():
            return "a change of gradient mode, or a transform"
        frame: FrameType | None = sys._getframe(1)
        while frame is not self.frame:
            if frame is None:
                return "another thread"
            module = frame.f_globals.get("__name__", "")
            if module.startswith(_BELOW_FUSION):
                return IN_AN_OPERATOR
            if not module.startswith(__package__):
                name = _watching_name(frame.f_code)
                if name is not None:
                    return name
            frame = frame.f_back
        return None

    def as_at_the_start(self) -> contextlib.AbstractContextManager[object]:
        """Return a context with the call's gradient mode, and without autocast."""
        kind = self.relation.device.type
        if _modes() == self.modes and not torch.is_autocast_enabled(kind):
            return contextlib.nullcontext()
        return self._restored(kind)

    @contextlib.contextmanager
    def _restored(self, kind: str) -> Iterator[None]:
        is_recording, is_inference = self.modes
        with (
            torch.inference_mode(is_inference),
            torch.set_grad_enabled(is_recording),
            torch.autocast(kind, enabled=False),
        ):
            yield


def _modes() -> tuple[bool, bool]:
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled()


@functools.lru_cache(4096)
def _watching_name(code: CodeType) -> str | None:
    if code.co_name == "checkpoint":
        return "checkpoint"
    name = min(_WATCHING_NAMES.intersection(code.co_names), default=None)
    return "a module's hook" if name == "setup_input_hook" else name
